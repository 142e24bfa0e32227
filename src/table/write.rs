//! Writing a row, in the executor's order: privileges, BEFORE triggers, generated columns and
//! constraints, the table and its indexes, duplicates, AFTER triggers.
//!
//! A duplicate may be only a matter of timing, so it raises no error here. Where a row may have
//! one, the caller's `settle` is run to deal with it.

use super::leaf::Leaf;
use crate::pg::executor::{Access, DeadVersions, Row, Written};

impl<'c> Leaf<'c> {
    /// Takes a row as far as it goes before it is stored. False if a trigger cancels the insert.
    #[inline]
    pub fn prepare_insert(self, row: Row<'_>) -> bool {
        self.require(Access::Insert);
        let goes_ahead = self.relation.before_insert(row);
        if goes_ahead {
            self.relation.complete(row, false);
        }
        goes_ahead
    }

    /// Inserts a prepared row, and tells `examine` whether it may have a duplicate.
    pub fn insert(self, row: Row<'c>, examine: impl FnOnce(bool)) {
        self.state.is_in_run.set(true);
        let written = self.relation.insert(row);
        examine(written.may_clash);
        self.relation.after_insert(written);
    }

    /// Inserts a prepared row, and keeps it only if its key is free and `confirm`, which must not
    /// wait for another transaction, agrees. The insert is then to be [finished](Self::finish_insert).
    pub fn insert_tentatively(
        self,
        row: Row<'c>,
        confirm: impl FnOnce() -> bool,
    ) -> Option<Written<'c>> {
        self.insert_if(row, |written| {
            !self.relation.identity_index().is_some_and(|key| written.may_clash_in(key))
                && confirm()
        })
    }

    /// The same, whether or not its key is free.
    pub fn insert_if(
        self,
        row: Row<'c>,
        confirm: impl FnOnce(&Written<'c>) -> bool,
    ) -> Option<Written<'c>> {
        self.relation.insert_speculatively(row, confirm)
    }

    pub fn finish_insert(self, written: Written<'_>, settle: impl FnOnce()) {
        if written.may_clash {
            settle();
        }
        self.relation.after_insert(written);
    }

    /// Whether a row may be staged, and that pays: a transaction often has only one for a table.
    #[inline]
    pub fn takes_batches(self) -> bool {
        !self.has_triggers() && self.state.is_in_run.get()
    }

    /// Records that the next row goes elsewhere, so that one for this leaf starts a new run.
    pub fn end_run(self) {
        self.state.is_in_run.set(false);
    }

    /// Copies a prepared row of about `bytes` into the batch, and says whether that is now full.
    #[inline]
    pub fn stage(self, row: Row<'_>, bytes: usize) -> bool {
        self.state.batch.add(self.relation, row, bytes)
    }

    /// See [`Batch::defer`](super::batch::Batch::defer).
    pub fn defer_staged(self) -> bool {
        self.state.batch.defer(self.relation)
    }

    /// See [`Batch::insert`](super::batch::Batch::insert).
    #[inline]
    pub fn insert_staged(self, examine: impl FnMut(Row<'_>, bool)) {
        self.state.batch.insert(self.relation, examine);
    }

    /// False if `found` is no longer current. Unless `is_update`, the change was an insert. For a
    /// BEFORE trigger, `found` must be locked. `is_retained` says that no dead version can be removed.
    #[inline]
    pub fn update(
        self,
        found: Row<'_>,
        new: Row<'c>,
        is_update: bool,
        is_retained: bool,
        settle: impl FnOnce(),
    ) -> bool {
        self.require(Access::Update);
        if !self.relation.before_update(found, new) {
            return true;
        }
        self.relation.complete(new, is_update);
        let finder = self.state.finder.get();
        let dead = match finder {
            _ if is_retained => DeadVersions::Retained,
            Some(finder) if finder.is_hot(found) => DeadVersions::Many,
            _ => DeadVersions::Few,
        };
        let Some(written) = self.relation.update(found, new, dead) else { return false };
        finder.into_iter().for_each(|finder| finder.moved(found, new.place()));
        if written.may_clash {
            settle();
        }
        self.relation.after_update(found, written);
        true
    }

    /// False if `found` is no longer current. For a BEFORE trigger, it must be locked.
    #[inline]
    pub fn delete(self, found: Row<'_>) -> bool {
        self.require(Access::Delete);
        if !self.relation.before_delete(found) {
            return true;
        }
        let is_deleted = self.relation.delete(found);
        if is_deleted {
            self.relation.after_delete(found);
        }
        is_deleted
    }

    /// False if `found` is no longer current. Writing a row locks it too, so this is needed only
    /// before doing something that cannot be done twice.
    pub fn lock(self, found: Row<'_>) -> bool {
        self.relation.lock(found)
    }

    /// Whether this transaction has left alone a row that it has locked.
    pub fn is_current(self, found: Row<'_>) -> bool {
        self.relation.is_current(found)
    }
}
