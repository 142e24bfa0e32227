//! The tables that a worker has open, and the executor state that it keeps for others.

use std::rc::Rc;

use pgoutput::RelationId;

use super::known::LocalTable;
use crate::failpoint;
use crate::pg::Oid;
use crate::pg::executor::{Shelved, Snapshot, Table, Target, UserSwitch};
use crate::shared::record::TableVersion;

/// How many tables and partitions to keep open, or on the shelf. An open one may pin buffers and
/// hold a batch.
const MAX_OPEN: usize = 32;

/// After this many changes the executor state is made afresh, which frees whatever it has leaked.
const MAX_CHANGES: u32 = 1 << 16;

pub struct OpenTable {
    pub local: Rc<LocalTable>,
    pub table: Table,
}

impl OpenTable {
    #[inline]
    fn is_current(&self) -> bool {
        self.local.validity.is_current() && self.table.is_current()
    }
}

#[derive(Default)]
pub struct Tables {
    pub open: Vec<OpenTable>,
    /// The most recently used is last.
    shelf: Vec<(Rc<LocalTable>, Shelved)>,
    changes: u32,
    snapshot: Option<Snapshot>,
    user: Option<UserSwitch>,
}

impl Tables {
    #[inline]
    pub fn position(&self, version: TableVersion) -> Option<usize> {
        self.open.iter().position(|open| open.local.remote.declared.version == version)
    }

    /// Counts a change, and says whether all must be closed before it.
    #[inline]
    pub fn is_due_for_closing(&mut self) -> bool {
        self.changes += 1;
        !self.open.iter().all(OpenTable::is_current)
            || self.changes > MAX_CHANGES
            || self.open.iter().map(|open| open.table.leaf_count().max(1)).sum::<usize>() > MAX_OPEN
    }

    /// Whether any version of one of the publisher's tables is open.
    pub fn has_open(&self, id: RelationId) -> bool {
        self.open.iter().any(|open| open.local.remote.id == id)
    }

    /// Two of the publisher's tables may lead to the same local rows, and neither would see the
    /// rows that the other has staged.
    pub fn is_in_the_way(&self, local: &LocalTable) -> bool {
        local.is_serial || self.open.iter().any(|open| open.local.overlaps(local))
    }

    /// Opens a table that has just been locked, and returns its position.
    pub fn add(&mut self, local: Rc<LocalTable>, target: Target) -> usize {
        failpoint::may_invalidate("before_open");
        self.snapshot.get_or_insert_with(Snapshot::take);
        let shelved = self.shelf.iter().position(|(other, _)| other.relid == local.relid);
        let resumed = match shelved.map(|position| self.shelf.remove(position)) {
            Some((other, shelved)) if Rc::ptr_eq(&other, &local) => shelved.resume(target),
            _ => Err(target),
        };
        self.open.push(OpenTable { local, table: resumed.unwrap_or_else(Table::new) });
        failpoint::may_invalidate("after_open");
        self.open.len() - 1
    }

    /// Closes a table that was taken from `open`.
    pub fn close(&mut self, OpenTable { local, table }: OpenTable, may_keep: bool) {
        failpoint::may_invalidate("before_close");
        if !may_keep || local.is_serial || !local.is_inert {
            return table.close();
        }
        self.shelf.extend(table.shelve().map(|shelved| (local, shelved)));
        if self.shelf.len() > MAX_OPEN {
            self.shelf.remove(0);
        }
        failpoint::may_invalidate("after_close");
    }

    /// Runs what follows as a table's owner or, given `None`, as the subscription's.
    #[inline]
    pub fn run_as(&mut self, user: Option<Oid>) {
        if self.user.as_ref().map(|switch| switch.user) != user {
            self.user.take().into_iter().for_each(UserSwitch::end);
            self.user = user.map(UserSwitch::to);
        }
    }

    /// Call it once every table has been closed.
    pub fn all_closed(&mut self) {
        self.run_as(None);
        self.snapshot.take().into_iter().for_each(Snapshot::release);
        self.changes = 0;
    }

    /// Executor state remembers which privileges it has checked, and not for whom.
    pub fn forget_privileges(&mut self) {
        assert!(self.open.is_empty(), "settings change only between transactions");
        self.shelf.clear();
    }
}
