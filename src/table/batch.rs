//! Rows that wait to be inserted together, and then to be indexed together.

use std::cell::{Cell, OnceCell, RefCell};

use crate::pg::executor::{ResultRelation, Row, StoredSlot, Unindexed};

/// A batch fills a few pages, each of which then needs one lock and one WAL record.
const MAX_ROWS: usize = 256;
const MAX_BYTES: usize = 64 << 10;

/// This many times the rows that have been indexed may be left unindexed. Only indexing them shows
/// whether their pages have to be read, and so had better be read ahead.
const UNINDEXED_FACTOR: usize = 8;

#[derive(Default)]
pub struct Batch {
    slots: OnceCell<Box<[StoredSlot]>>,
    rows: Cell<usize>,
    bytes: Cell<usize>,
    unindexed: RefCell<Option<Unindexed>>,
    indexed_rows: Cell<usize>,
    suspect: StoredSlot,
}

impl Batch {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rows.get() == 0 && self.unindexed.borrow().is_none()
    }

    pub fn was_ever_used(&self) -> bool {
        self.slots.get().is_some()
    }

    pub fn unindexed_bytes(&self) -> usize {
        self.unindexed.borrow().as_ref().map_or(0, Unindexed::bytes)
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

    /// Makes room for more rows without indexing these, unless it is time to [insert](Self::insert)
    /// them all. Says whether it did.
    pub fn defer(&self, relation: &ResultRelation) -> bool {
        let mut unindexed = self.unindexed.borrow_mut();
        let rows = unindexed.as_ref().map_or(0, Unindexed::rows);
        if rows >= self.indexed_rows.get() * UNINDEXED_FACTOR {
            return false;
        }
        *unindexed = unindexed.take().or_else(|| relation.defer_indexes());
        unindexed
            .as_mut()
            .map(|unindexed| relation.insert_unindexed(self.take(), unindexed))
            .is_some()
    }

    /// Passes `examine` the rows that may have a duplicate, and all others too unless some were
    /// [deferred](Self::defer).
    #[inline]
    pub fn insert(&self, relation: &ResultRelation, mut examine: impl FnMut(Row<'_>, bool)) {
        let staged = self.take();
        match self.unindexed.take() {
            Some(mut unindexed) => {
                relation.insert_unindexed(staged, &mut unindexed);
                self.indexed_rows.update(|rows| rows + unindexed.rows());
                relation.index_sorted(unindexed, &self.suspect, |row| examine(row, true));
            }
            None => {
                self.indexed_rows.update(|rows| rows + staged.len());
                relation.insert_staged(staged, examine);
            }
        }
    }

    #[inline]
    fn take(&self) -> &[StoredSlot] {
        self.bytes.set(0);
        self.slots.get().map_or(&[], |slots| &slots[..self.rows.take()])
    }
}
