//! What a row of the log says of one change.

use std::borrow::Cow;

use pgoutput::{Relation, Row, Tuple, Value};

use crate::pg::text::{Text, text};
use crate::pg::{binary, encoding, memory, query};

/// One value of a row.
#[derive(Clone)]
pub enum Cell<'a> {
    Null,
    Unchanged,
    Text(Cow<'a, [u8]>),
    Binary(Cow<'a, [u8]>),
}

/// The values of a row, each with the name of its column.
pub type Image<'a> = Vec<(Text, Cell<'a>)>;

#[derive(Clone, Default)]
pub struct Entry<'a> {
    /// The publisher's name for it, as SQL must spell it.
    pub(super) table: Text,
    pub(super) operation: &'static str,
    pub(super) identity: Vec<Text>,
    pub(super) has_full_identity: bool,
    pub(super) restart_identity: Option<bool>,
    pub(super) old: Option<Image<'a>>,
    pub(super) new: Option<Image<'a>>,
    pub(super) local: Option<Image<'a>>,
}

impl<'a> Entry<'a> {
    fn of(relation: &Relation<'_>, operation: &'static str) -> Self {
        let [schema, name] =
            [relation.namespace, relation.name].map(|part| query::identifier(&text![part]));
        let identity = relation.columns.iter().filter(|column| column.in_identity);
        Self {
            table: text![schema, ".", name],
            operation,
            identity: identity.map(|column| text![column.name]).collect(),
            has_full_identity: relation.full_identity,
            ..Self::default()
        }
    }

    pub fn change(relation: &Relation<'_>, row: &Row<'a>) -> Self {
        Self {
            old: row.old_tuple().map(|old| image(relation, old, true)),
            new: row.new_tuple().map(|new| image(relation, new, false)),
            ..Self::of(relation, row.kind().name())
        }
    }

    /// For an insert that has waited in a batch, where the publisher's spelling is gone.
    pub fn staged_insert(relation: &Relation<'_>, mut row: Image<'a>) -> Self {
        row.retain(|(name, _)| {
            relation.columns.iter().any(|sent| sent.name.to_bytes() == name.as_bytes())
        });
        Self { new: Some(row), ..Self::of(relation, "INSERT") }
    }

    pub fn truncate(relation: &Relation<'_>, restart_identity: bool) -> Self {
        Self { restart_identity: Some(restart_identity), ..Self::of(relation, "TRUNCATE") }
    }

    pub fn with_local_row(self, local: Option<Image<'a>>) -> Self {
        Self { local, ..self }
    }

    pub fn into_owned(self) -> Entry<'static> {
        let own = |image: Option<Image<'_>>| {
            Some(image?.into_iter().map(|(name, cell)| (name, cell.into_owned())).collect())
        };
        Entry {
            table: self.table,
            operation: self.operation,
            identity: self.identity,
            has_full_identity: self.has_full_identity,
            restart_identity: self.restart_identity,
            old: own(self.old),
            new: own(self.new),
            local: own(self.local),
        }
    }
}

impl Cell<'_> {
    fn into_owned(self) -> Cell<'static> {
        let own = |bytes: Cow<'_, [u8]>| {
            let mut copy = Vec::new();
            memory::append(&mut copy, &bytes);
            Cow::Owned(copy)
        };
        match self {
            Self::Null => Cell::Null,
            Self::Unchanged => Cell::Unchanged,
            Self::Text(bytes) => Cell::Text(own(bytes)),
            Self::Binary(bytes) => Cell::Binary(own(bytes)),
        }
    }
}

/// An old tuple has NULL for each column that is no part of the identity.
fn image<'a>(relation: &Relation<'_>, tuple: Tuple<'a>, is_old: bool) -> Image<'a> {
    let sent = relation.columns.iter().zip(tuple.values());
    let cells = sent.filter(|(column, _)| column.in_identity || !is_old).map(|(column, value)| {
        let cell = match value {
            Value::Null => Cell::Null,
            Value::Unchanged => Cell::Unchanged,
            Value::Text(bytes) => Cell::Text(bytes.into()),
            // Only the binary input functions would refuse bytes that are invalid as text.
            Value::Binary(bytes) => binary::spell(column.type_oid, bytes)
                .filter(|spelling| encoding::is_valid(spelling))
                .map_or(Cell::Binary(bytes.into()), Cell::Text),
        };
        (text![column.name], cell)
    });
    cells.collect()
}
