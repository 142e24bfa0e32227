//! The rows of the model's tables.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey {
    pub table: u8,
    pub id: u8,
}

impl RowKey {
    pub fn hash(self, hashes: u64) -> u64 {
        (u64::from(self.id) % hashes) << 8 | u64::from(self.table)
    }
}

/// Tells a change from all others of the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangeId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub key: RowKey,
    /// The column that a row filter may look at.
    pub side: bool,
    pub value: ChangeId,
}
