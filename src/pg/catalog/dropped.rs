//! The option `dropped_columns`: columns that the publisher may go on sending when they are gone here.

use super::family::ancestors;
use super::names::has_column;
use super::rows;
use crate::pg::text::{NAME_BYTES, Text, text};
use crate::pg::{Oid, encoding, label, xact};

/// The names in a table's own option, in the database's encoding and cut short as SQL cuts them.
pub fn listed_as_dropped(table: Oid) -> Vec<Text> {
    let options = label::table_options(table);
    let names = options.dropped_columns.iter().flat_map(|names| names.iter());
    names.filter_map(encoding::try_from_utf8).map(|name| text![name.clipped(NAME_BYTES)]).collect()
}

pub fn has_lost_a_column(table: Oid) -> bool {
    xact::assert_open();
    let mut has_lost = false;
    rows::COLUMNS.scan(table, |column| has_lost |= column.form.attisdropped);
    has_lost
}

/// The names that are listed for a table or for any above it, since all have the same columns.
#[derive(Clone, Debug, Default)]
pub struct DroppedColumns(Vec<Text>);

impl DroppedColumns {
    /// Whether or not the table still has them.
    pub fn listed(table: Oid) -> Self {
        Self([table].into_iter().chain(ancestors(table)).flat_map(listed_as_dropped).collect())
    }

    /// Those that the table lacks.
    pub fn of(table: Oid) -> Self {
        let mut columns = Self::listed(table);
        columns.0.retain(|name| !has_column(table, name));
        columns
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        self.0.iter().any(|own| own.as_bytes() == name)
    }

    /// Whether the values of one of the publisher's columns are passed over.
    ///
    /// The rest of a key could lead to another row, so a column that `is_in_key` never is. Under
    /// `REPLICA IDENTITY FULL` none counts as such. A table without a key then has rows that differed
    /// only in that column, but these have become alike, and any of them will do.
    pub fn covers(&self, name: &[u8], is_in_key: bool) -> bool {
        !is_in_key && self.contains(name)
    }
}
