//! Rows and keys as text, for the log and for the `conflicts` view.

use super::leaf::Leaf;
use super::unique::Clash;
use crate::pg::error::Report;
use crate::pg::executor::{ColumnKind, Index, Row, json_string};
use crate::pg::text::{Text, text};
use crate::pg::{SqlState, compat};

/// How much of a value the log shows, as in PostgreSQL's own messages.
const LOG_VALUE_BYTES: usize = 64;
const JSON_VALUE_BYTES: usize = 256;

impl<'c> Leaf<'c> {
    pub fn qualified_name(self) -> Text {
        text![self.relation.namespace(), ".", self.relation.name()]
    }

    /// `(1, null, text)`, if the current user may see the row.
    pub fn describe_row(self, row: Row<'_>) -> Option<Text> {
        self.relation.describe(row, LOG_VALUE_BYTES, || {
            let mut described = Text::default();
            for column in self.stored_columns() {
                described.push(if described.is_empty() { "(" } else { ", " });
                let value = self.output(row, column, LOG_VALUE_BYTES);
                described.push(&value.unwrap_or_else(|| text!["null"]));
            }
            text![described, ")"]
        })
    }

    /// `(id)=(1)`, if the table has a key and the current user may see it.
    pub fn describe_key(self, row: Row<'_>) -> Option<Text> {
        self.key_index()?.entry(row)?.describe()
    }

    /// The row as a JSON object of at most `limit` bytes. Long values end in `...`, and columns
    /// that do not fit are left out.
    pub fn row_json(self, row: Row<'_>, limit: usize) -> Text {
        self.json(row, self.stored_columns(), limit)
    }

    /// As [`row_json`](Self::row_json), for the columns of the index that clashed, or else those
    /// that identify the row.
    pub fn key_json(self, row: Row<'_>, clash: Option<&Clash<'c>>, limit: usize) -> Text {
        let Some(index) = clash.map(|clash| clash.index).or_else(|| self.key_index()) else {
            return self.row_json(row, limit);
        };
        let is_key = |column: &usize| index.columns().any(|key| key == *column);
        self.json(row, self.stored_columns().filter(is_key), limit)
    }

    /// Each column's name, and all that its type's output function makes of its value.
    pub fn spell(self, row: Row<'_>) -> impl Iterator<Item = (Text, Option<Text>)> {
        self.stored_columns().map(move |column| {
            (self.relation.column_name(column), self.relation.output(row, column, usize::MAX))
        })
    }

    /// The error that stock apply raises for a duplicate, on versions where that is an ordinary
    /// unique violation. Later ones report a conflict.
    pub fn duplicate_key(self, row: Row<'_>, clash: &Clash<'_>) -> Option<Report> {
        (!compat::REPORTS_CONFLICTS).then(|| self.unique_violation(row, clash))
    }

    pub fn unique_violation(self, row: Row<'_>, Clash { index, .. }: &Clash<'_>) -> Report {
        let message =
            text!["duplicate key value violates unique constraint \"", index.name(), "\""];
        let mut report = Report::new(SqlState::ERRCODE_UNIQUE_VIOLATION, message);
        if let Some(key) = index.entry(row).and_then(|entry| entry.describe()) {
            report = report.detail(text!["Key ", key, " already exists."]);
        }
        let (schema, table) = (self.relation.namespace(), self.relation.name());
        report.names = [schema, table, Text::default(), Text::default(), index.name()];
        report
    }

    fn key_index(self) -> Option<Index<'c>> {
        if let Some(key) = self.deferrable_index() {
            return self.relation.indexes().find(|index| index.oid() == key);
        }
        let key = self.relation.identity_index()?;
        self.relation.indexes().find(|index| index.oid() == key && index.reports_duplicates())
    }

    /// It uses output functions, since a cast to JSON could run a user's code and fail.
    fn json(self, row: Row<'_>, columns: impl Iterator<Item = usize>, limit: usize) -> Text {
        let mut members = Text::default();
        for column in columns {
            let value = match self.output(row, column, JSON_VALUE_BYTES) {
                None => text!["null"],
                Some(value) => json_value(self.relation.column_kind(column), value),
            };
            let name = json_string(&self.relation.column_name(column).to_c_string());
            let member = text![if members.is_empty() { "" } else { "," }, name, ":", value];
            if members.as_bytes().len() + member.as_bytes().len() + "{}".len() <= limit {
                members.push(&member);
            }
        }
        text!["{", members, "}"]
    }

    fn stored_columns(self) -> impl Iterator<Item = usize> {
        self.relation.columns().filter(|column| !column.is_virtual).map(|column| column.position)
    }

    fn output(self, row: Row<'_>, column: usize, limit: usize) -> Option<Text> {
        let start = self.relation.output(row, column, 2 * limit)?;
        let is_long = start.as_bytes().len() > limit;
        Some(if is_long { text![start.clipped(limit), "..."] } else { start })
    }
}

impl Clash<'_> {
    /// `(id)=(1)`, if the current user may see it.
    pub fn describe(&self) -> Option<Text> {
        self.index.entry(self.holder)?.describe()
    }
}

fn json_value(kind: ColumnKind, value: Text) -> Text {
    let bytes = value.as_bytes();
    match kind {
        ColumnKind::Boolean => text![if bytes == b"t" { "true" } else { "false" }],
        // NaN, the infinities and a number that was cut short all end in something else.
        ColumnKind::Number if bytes.last().is_some_and(u8::is_ascii_digit) => value,
        ColumnKind::Jsonb if !bytes.ends_with(b"...") => value,
        _ => json_string(&value.to_c_string()),
    }
}
