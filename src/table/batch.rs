//! Rows that wait to be inserted together.

use std::cell::{Cell, OnceCell};

use crate::pg::executor::{ResultRelation, Row, StoredSlot};

/// A batch fills a few pages, each of which then needs one lock and one WAL record.
const MAX_ROWS: usize = 256;
const MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Batch {
    slots: OnceCell<Box<[StoredSlot]>>,
    rows: Cell<usize>,
    bytes: Cell<usize>,
}

impl Batch {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rows.get() == 0
    }

    pub fn was_ever_used(&self) -> bool {
        self.slots.get().is_some()
    }

    /// Copies a row of about `bytes`, and says whether the batch is now full.
    #[inline]
    pub fn add(&self, relation: &ResultRelation, row: Row<'_>, bytes: usize) -> bool {
        let slots = self.slots.get_or_init(|| (0..MAX_ROWS).map(|_| Default::default()).collect());
        relation.stage(row, &slots[self.rows.get()]);
        self.rows.update(|rows| rows + 1);
        self.bytes.update(|total| total + bytes);
        self.rows.get() == MAX_ROWS || self.bytes.get() >= MAX_BYTES
    }

    #[inline]
    pub fn insert(&self, relation: &ResultRelation, examine: impl FnMut(Row<'_>, bool)) {
        let count = self.rows.take();
        if let Some(slots) = self.slots.get().filter(|_| count > 0) {
            self.bytes.set(0);
            relation.insert_staged(&slots[..count], examine);
        }
    }
}
