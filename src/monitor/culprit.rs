//! The table and the columns that an apply error is about.
//!
//! Few errors have those in their fields, so the rest is read from their text. A name there is not
//! escaped, and only the catalog can tell where it ends.

use crate::pg::error::Report;
use crate::pg::text::{NAME_BYTES, Text, split_first, splits, text};
use crate::pg::{Oid, SqlState, catalog, error_context, query};

/// How stock's message goes on, if it could not map the publisher's columns to the table's.
const UNMAPPED: [&str; 2] =
    ["\" is missing replicated column", "\" has incompatible generated column"];

pub struct Culprit {
    table: Table,
    columns: Vec<Text>,
    /// The name of the constraint or the unique index that is violated, if any.
    constraint: Text,
}

struct Table {
    relid: Oid,
    /// `schema.table`, as in PostgreSQL's messages.
    name: Text,
}

impl Table {
    fn find(schema: &[u8], name: &[u8]) -> Option<Self> {
        if schema.len().max(name.len()) > NAME_BYTES {
            return None;
        }
        let relid = catalog::find_relation(&text![schema], &text![name])?;
        Some(Self { relid, name: text![schema, ".", name] })
    }

    fn named(qualified: &[u8]) -> Option<Self> {
        splits(qualified, ".").find_map(|(schema, name)| Self::find(schema, name))
    }

    /// The table whose name `text` starts with, and what follows the `mark` after that.
    fn before<'t>(text: &'t [u8], mark: &str) -> Option<(Self, &'t [u8])> {
        splits(text, mark).find_map(|(name, rest)| Some((Self::named(name)?, rest)))
    }

    /// The key columns of one of its indexes.
    fn index_columns(&self, index: &Text) -> Vec<Text> {
        self.columns(text![
            "SELECT indkey[:indnkeyatts - 1] FROM pg_index JOIN pg_class c ON c.oid = indexrelid
             WHERE indrelid = attrelid AND relname = ",
            query::literal(index)
        ])
    }

    fn constraint_columns(&self, constraint: &Text) -> Vec<Text> {
        self.columns(text![
            "SELECT conkey FROM pg_constraint WHERE conrelid = attrelid AND conname = ",
            query::literal(constraint)
        ])
    }

    /// The columns whose numbers are in the array that `numbers` selects, in that order.
    fn columns(&self, numbers: Text) -> Vec<Text> {
        let names = query::rows(text![
            "SELECT attname FROM pg_attribute, array_position((",
            numbers,
            "), attnum) place WHERE place IS NOT NULL AND attrelid = ",
            self.relid.to_u32(),
            " ORDER BY place"
        ]);
        names.into_iter().map(|[name]| name).collect()
    }
}

impl Culprit {
    /// `None` if the error names no table, or none has that name now.
    pub fn of(error: &Report) -> Option<Self> {
        let sources = [Self::in_fields, Self::in_conflict, Self::in_mapping, Self::in_context];
        sources.into_iter().find_map(|source| source(error))
    }

    /// `None` unless the error is that a table lacks columns of the publisher's.
    pub fn of_missing_columns(error: &Report) -> Option<Self> {
        split_first(error.message.as_bytes(), UNMAPPED[0]).and_then(|_| Self::in_mapping(error))
    }

    pub fn relid(&self) -> Oid {
        self.table.relid
    }

    /// The first, if there are several.
    pub fn column(&self) -> Option<Text> {
        self.columns.first().cloned()
    }

    pub fn columns(&self) -> &[Text] {
        &self.columns
    }

    pub fn constraint(&self) -> &Text {
        &self.constraint
    }

    /// The violation of a constraint, perhaps by a partition or by a trigger's own statement.
    fn in_fields(error: &Report) -> Option<Self> {
        let [schema, table, column, _, constraint] = &error.names;
        let table = Table::find(schema.as_bytes(), table.as_bytes())?;
        let names_index = error.is(SqlState::ERRCODE_UNIQUE_VIOLATION)
            || error.is(SqlState::ERRCODE_EXCLUSION_VIOLATION);
        let columns = if !column.is_empty() {
            vec![column.clone()]
        } else if names_index {
            table.index_columns(constraint)
        } else {
            table.constraint_columns(constraint)
        };
        Some(Self { table, columns, constraint: constraint.clone() })
    }

    /// A duplicate key, as PostgreSQL 18 reports it.
    fn in_conflict(error: &Report) -> Option<Self> {
        let rest = error.message.as_bytes().strip_prefix(b"conflict detected on relation \"")?;
        let (table, _) = Table::before(rest, "\": conflict=")?;
        let (_, rest) = split_first(error.detail.as_bytes(), "unique index \"").unwrap_or_default();
        let indexes = splits(rest, "\", modified ").map(|(index, _)| text![index]);
        let indexes = Vec::from_iter(indexes.take_while(|it| it.as_bytes().len() <= NAME_BYTES));
        let columns = indexes.iter().flat_map(|index| table.index_columns(index)).collect();
        Some(Self { table, columns, constraint: indexes.into_iter().next().unwrap_or_default() })
    }

    /// These are met as the table is opened, before the CONTEXT names it.
    fn in_mapping(error: &Report) -> Option<Self> {
        let message = error.message.as_bytes();
        let rest = message.strip_prefix(b"logical replication target relation \"")?;
        let (table, rest) = UNMAPPED.into_iter().find_map(|mark| Table::before(rest, mark))?;
        let (plural, mut list) = split_first(rest, ": \"")?;
        let mut columns = Vec::new();
        while let Some((column, more)) = split_first(list, "\", \"").filter(|_| plural == b"s") {
            columns.push(text![column]);
            list = more;
        }
        columns.extend(list.strip_suffix(b"\"").map(|last| text![last]));
        Some(Self { table, columns, constraint: Text::default() })
    }

    /// The table that was being changed, and the column whose value was being read.
    fn in_context(error: &Report) -> Option<Self> {
        let target = error_context::target(error)?;
        let (table, columns) = match Table::before(target, "\" column \"") {
            Some((table, column)) => (table, vec![text![column]]),
            None => (Table::named(target)?, Vec::new()),
        };
        Some(Self { table, columns, constraint: Text::default() })
    }

    /// `(table "public.item", column "val")`.
    pub fn describe(&self) -> Text {
        let label = match self.columns.len() {
            0 => "",
            1 => ", column ",
            _ => ", columns ",
        };
        let columns = Text::join(self.columns.iter().map(|name| text!["\"", name, "\""]), ", ");
        text!["(table \"", self.table.name, "\"", label, columns, ")"]
    }
}
