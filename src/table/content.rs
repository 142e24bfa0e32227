//! Comparing whole rows with the publisher's.

use super::leaf::Leaf;
use super::unique::Clash;
use crate::pg::executor::{Row, StoredSlot};

impl<'c> Leaf<'c> {
    /// Equal for rows that hold the same in each of the publisher's columns.
    pub fn fingerprint(self, row: Row<'_>) -> u128 {
        self.relation.fingerprint(row, &self.mapping().columns)
    }

    /// Passes `each` all its rows. `during` is the row of the change under way.
    pub fn scan_rows(self, during: Row<'_>, each: impl FnMut(Row<'_>)) {
        self.relation.scan_rows(during, &StoredSlot::default(), each);
    }

    /// The row that has the key of one that is not stored.
    pub fn key_holder(self, row: Row<'_>) -> Option<Row<'c>> {
        self.key_clash(row).map(|clash| clash.holder)
    }

    /// The same, with its index.
    pub fn key_clash(self, row: Row<'_>) -> Option<Clash<'c>> {
        let clashes = self.has_key().then(|| self.clashes(row, false))?;
        clashes.into_iter().find(|clash| clash.on_key)
    }
}
