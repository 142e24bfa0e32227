//! Makes a change of a row of the log. Anyone who can write there may have put anything into it.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use pgoutput::{OwnedTuple, Tuple, Value};

use crate::log_table::{RAW_BINARY, RAW_TEXT};
use crate::pg::catalog::DroppedColumns;
use crate::pg::cursor::Field;
use crate::pg::error::Report;
use crate::pg::query::{self, is_true};
use crate::pg::statement::Member;
use crate::pg::text::{Piece, Text, text};
use crate::pg::{Oid, SqlState, catalog, memory};
use crate::table::Incoming;

/// What [`Change::read`] takes.
pub const COLUMNS: &str = "\"position\", table_name, operation, identity_columns, full_identity, \
    old_row, new_row, unchanged_columns, raw_values, restart_identity, \
    array_to_string(local_files, ' ')";
pub const COLUMN_COUNT: usize = 11;

/// No table has more.
const MOST_COLUMNS: usize = 1600;

/// How much of a value a message shows, as in PostgreSQL's own.
pub const SHOWN_BYTES: usize = 64;

pub struct Change {
    pub position: u64,
    pub table: RemoteTable,
    pub action: Action,
    /// Only the first change of each table has any.
    pub local_files: Vec<Oid>,
}

/// As much of the publisher's table as one change shows.
#[derive(Clone, PartialEq, Eq)]
pub struct RemoteTable {
    /// Its `table_name`.
    pub spelling: Text,
    pub schema: Text,
    pub name: Text,
    /// Those of the change's tuples, in order.
    pub columns: Vec<Text>,
    pub identity: Vec<Text>,
    pub has_full_identity: bool,
}

pub enum Action {
    Insert { new: OwnedTuple },
    Update { old: Option<OwnedTuple>, new: OwnedTuple },
    Delete { old: OwnedTuple },
    Truncate { restart_identity: bool },
}

/// The dropped columns of each `table_name`, as they were when it was first met.
#[derive(Default)]
pub struct Dropped(HashMap<Text, DroppedColumns>);

type Image<'r> = BTreeMap<&'r [u8], Value<'r>>;

impl Change {
    /// It leaves out the columns that apply would pass over now.
    pub fn read(fields: [Field<'_>; COLUMN_COUNT], dropped: &mut Dropped) -> Self {
        let [
            position,
            table,
            operation,
            identity,
            is_full,
            old,
            new,
            unchanged,
            raw,
            restart,
            files,
        ] = fields;
        let mut reader = Reader { position: position.text(), raw: raw.strings() };
        let Some([schema, name]) = catalog::split_qualified(&table.text()) else {
            reader.refuse("Column \"table_name\" must hold a name with its schema.");
        };
        let (mut old, mut new) = (reader.image(old, "old_row"), reader.image(new, "new_row"));
        let mut identity = BTreeSet::from_iter(identity.strings().into_iter().flatten());
        if let Some(new) = &mut new {
            let left_out = unchanged.strings().into_iter().flatten();
            for column in left_out.chain(old.iter().flat_map(Image::keys).copied()) {
                new.entry(column).or_insert(Value::Unchanged);
            }
        }
        let has_full_identity = is_true(&is_full.text());
        let dropped = dropped.0.entry(table.text()).or_insert_with(|| {
            catalog::find_relation(&schema, &name).map(DroppedColumns::of).unwrap_or_default()
        });
        identity.retain(|column| !dropped.covers(column, !has_full_identity));
        for image in old.iter_mut().chain(&mut new) {
            image.retain(|column, _| !dropped.covers(column, identity.contains(column)));
        }
        let columns = Vec::from_iter(new.iter().chain(&old).take(1).flat_map(Image::keys).copied());
        if columns.len() > MOST_COLUMNS {
            reader.refuse("It has more columns than a table can have.");
        }

        let tuple = |image: &Image<'_>| {
            let values = columns.iter().map(|column| *image.get(column).unwrap_or(&Value::Null));
            OwnedTuple::new(&Vec::from_iter(values)).unwrap_or_else(|| memory::exhausted())
        };
        let action = match (operation.text().as_bytes(), &old, &new) {
            (b"INSERT", None, Some(new)) => Action::Insert { new: tuple(new) },
            (b"UPDATE", _, Some(new)) if old.is_some() || !has_full_identity => {
                reader.require_identity(old.as_ref().unwrap_or(new), &identity);
                Action::Update { old: old.as_ref().map(tuple), new: tuple(new) }
            }
            (b"DELETE", Some(old), None) => {
                reader.require_identity(old, &identity);
                Action::Delete { old: tuple(old) }
            }
            (b"TRUNCATE", None, None) => {
                Action::Truncate { restart_identity: is_true(&restart.text()) }
            }
            (b"INSERT" | b"UPDATE" | b"DELETE" | b"TRUNCATE", ..) => {
                reader.refuse("Columns \"old_row\" and \"new_row\" do not suit its operation.")
            }
            _ => reader.refuse("Column \"operation\" must be INSERT, UPDATE, DELETE or TRUNCATE."),
        };
        Self {
            position: query::number(&reader.position).unwrap_or(0),
            table: RemoteTable {
                spelling: table.text(),
                schema,
                name,
                columns: columns.into_iter().map(|column| text![column]).collect(),
                identity: identity.into_iter().map(|column| text![column]).collect(),
                has_full_identity,
            },
            action,
            local_files: query::numbers::<u32>(&files.text()).map(Oid::from).collect(),
        }
    }

    pub fn operation(&self) -> &'static str {
        match self.action {
            Action::Insert { .. } => "INSERT",
            Action::Update { .. } => "UPDATE",
            Action::Delete { .. } => "DELETE",
            Action::Truncate { .. } => "TRUNCATE",
        }
    }

    /// Each column with its value in the row that the change leaves or, unless `is_new`, looks for.
    pub fn values(&self, is_new: bool) -> impl Iterator<Item = (&Text, Value<'_>)> {
        let (first, second) = match (&self.action, is_new) {
            (Action::Update { old: Some(old), new }, true) => (Some(new), Some(old)),
            (Action::Update { old: Some(old), .. } | Action::Delete { old }, _) => {
                (Some(old), None)
            }
            (Action::Insert { new } | Action::Update { new, .. }, _) => (Some(new), None),
            (Action::Truncate { .. }, _) => (None, None),
        };
        let values = first.into_iter().flat_map(move |first| {
            let spare = second.map(OwnedTuple::as_tuple);
            Incoming { tuple: first.as_tuple(), spare }.values()
        });
        self.table.columns.iter().zip(values)
    }

    /// The values of `key` in one of those rows, as a message lists them.
    pub fn show(&self, key: &[Text], is_new: bool) -> Text {
        let show = |column| match self.values(is_new).find(|(name, _)| *name == column) {
            Some((_, Value::Text(bytes))) => shortened(bytes),
            Some((_, Value::Binary(bytes))) => {
                shortened(hex(&bytes[..bytes.len().min(SHOWN_BYTES)]).as_bytes())
            }
            _ => text!["null"],
        };
        Text::join(key.iter().map(show), ", ")
    }
}

pub fn has_binary(tuple: Tuple<'_>) -> bool {
    tuple.values().any(|value| matches!(value, Value::Binary(_)))
}

/// As a `bytea` is printed.
pub fn hex(bytes: &[u8]) -> Text {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    let digits = digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    Vec::from_iter(b"\\x".iter().copied().chain(digits)).into()
}

fn shortened(value: &[u8]) -> Text {
    let start = text![value[..value.len().min(2 * SHOWN_BYTES)]];
    text![start.clipped(SHOWN_BYTES), if value.len() > SHOWN_BYTES { "..." } else { "" }]
}

struct Reader<'r> {
    position: Text,
    /// Each is taken out when it is referred to.
    raw: Vec<Option<&'r [u8]>>,
}

impl<'r> Reader<'r> {
    fn image(&mut self, field: Field<'r>, name: &str) -> Option<Image<'r>> {
        if field.is_null() {
            return None;
        }
        let Some(members) = field.members(&[RAW_TEXT, RAW_BINARY]) else {
            self.refuse(text!["Column \"", name, "\" must hold a JSON object."]);
        };
        Some(members.into_iter().map(|(column, member)| (column, self.value(&member))).collect())
    }

    fn value(&mut self, member: &Member<'r>) -> Value<'r> {
        let (tag, number) = match *member {
            Member::Null => return Value::Null,
            Member::String(bytes) => return Value::Text(bytes),
            Member::Tagged(tag, number) => (tag, number),
        };
        match number.checked_sub(1).and_then(|index| self.raw.get_mut(index)?.take()) {
            None => self.refuse(text![
                "Each \"",
                tag,
                "\" must refer to its own element of \"raw_values\"."
            ]),
            Some(bytes) if tag == RAW_BINARY => Value::Binary(bytes),
            Some(bytes) if bytes.contains(&0) => self.refuse("A value in text has a zero byte."),
            Some(bytes) => Value::Text(bytes),
        }
    }

    fn require_identity(&self, image: &Image<'_>, identity: &BTreeSet<&[u8]>) {
        let is_lacking =
            |column: &&&[u8]| image.get(**column).is_none_or(|it| *it == Value::Unchanged);
        if let Some(column) = identity.iter().find(is_lacking) {
            self.refuse(text![
                "It has no value for column \"",
                column,
                "\" of the replica identity."
            ]);
        }
    }

    fn refuse(&self, detail: impl Piece) -> ! {
        let message = text!["invalid change at position ", self.position, " in the log table"];
        Report::new(SqlState::ERRCODE_DATA_EXCEPTION, message).detail(detail).raise()
    }
}
