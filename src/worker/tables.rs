//! The tables that a worker has open, and those that it keeps ready to open again.

use std::rc::Rc;

use pgoutput::{ChangeKind, RelationId};

use super::attempt::Attempt;
use super::known::LocalTable;
use super::writer::RowWriter;
use crate::failpoint;
use crate::pg::Oid;
use crate::pg::transaction::{Snapshot, Transaction, UserSwitch};
use crate::shared::record::TableVersion;
use crate::table::{Incoming, KeptTable, Leaf, Table, Target};

/// How many tables and partitions to have open, or to keep. An open one may pin buffers and hold a
/// batch.
const MAX_TABLES: usize = 32;

/// After this many changes the executor state is made afresh, which frees whatever it has leaked.
const MAX_CHANGES: u32 = 1 << 16;

/// Inserts may go on to this many: the more rows are indexed together, the less each costs.
const MAX_CHANGES_WHILE_STAGING: u32 = 1 << 18;

pub struct OpenTable<'x> {
    pub local: Rc<LocalTable>,
    pub table: Table<'x>,
}

impl OpenTable<'_> {
    #[inline]
    fn is_current(&self) -> bool {
        self.local.validity.is_current() && self.table.is_current()
    }

    fn has_triggers(&self) -> bool {
        self.table.leaves().any(Leaf::has_triggers)
    }
}

#[derive(Default)]
pub struct KeptTables {
    /// The most recently used is last.
    tables: Vec<(Rc<LocalTable>, KeptTable)>,
    /// It is empty, and spares each transaction an allocation.
    room: Vec<OpenTable<'static>>,
}

impl KeptTables {
    pub fn clear(&mut self) {
        self.tables.clear();
    }

    fn take(&mut self, local: &Rc<LocalTable>) -> Option<KeptTable> {
        let position = self.tables.iter().position(|(other, _)| other.relid == local.relid)?;
        let (other, kept) = self.tables.remove(position);
        Rc::ptr_eq(&other, local).then_some(kept)
    }

    fn close(&mut self, OpenTable { local, table }: OpenTable<'_>, may_keep: bool) {
        failpoint::may_invalidate("before_close");
        if !may_keep || !local.is_inert {
            return table.close();
        }
        self.tables.extend(table.keep().map(|kept| (local, kept)));
        if self.tables.len() > MAX_TABLES {
            self.tables.remove(0);
        }
        failpoint::may_invalidate("after_close");
    }
}

/// With the snapshot and the user under which they are written.
pub struct OpenTables<'x> {
    transaction: &'x Transaction,
    open: Vec<OpenTable<'x>>,
    /// The position of the one that the last change went to.
    last: Option<usize>,
    changes: u32,
    snapshot: Option<Snapshot<'x>>,
    user: Option<UserSwitch<'x>>,
}

impl<'x> OpenTables<'x> {
    pub fn new(transaction: &'x Transaction, kept: &mut KeptTables) -> Self {
        let open = std::mem::take(&mut kept.room);
        Self { transaction, open, last: None, changes: 0, snapshot: None, user: None }
    }

    /// All must have been closed.
    pub fn retire(self, kept: &mut KeptTables) {
        // Collecting reuses the allocation, under another lifetime.
        kept.room = self.open.into_iter().map(|_| unreachable!("a table is still open")).collect();
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    #[inline]
    pub fn get(&self, position: usize) -> &OpenTable<'x> {
        &self.open[position]
    }

    #[inline]
    pub fn position(&self, version: TableVersion) -> Option<usize> {
        self.open.iter().position(|open| open.local.remote.declared.version == version)
    }

    /// The tables and partitions that rows have been routed to.
    pub fn leaves(&self) -> impl Iterator<Item = Oid> {
        self.open.iter().flat_map(|open| open.table.leaves().map(Leaf::relid))
    }

    /// Counts a change, and says whether all must be closed before it.
    #[inline]
    pub fn is_due_for_closing(&mut self) -> bool {
        self.changes += 1;
        let is_staging = || self.open.iter().any(|open| open.table.has_staged_rows());
        !self.open.iter().all(OpenTable::is_current)
            || (self.changes > MAX_CHANGES
                && (self.changes > MAX_CHANGES_WHILE_STAGING || !is_staging()))
            || self.open.iter().map(|open| open.table.leaf_count().max(1)).sum::<usize>()
                > MAX_TABLES
    }

    /// Whether any version of one of the publisher's tables is open.
    pub fn has_open(&self, id: RelationId) -> bool {
        self.open.iter().any(|open| open.local.remote.id == id)
    }

    /// Two of the publisher's tables may lead to the same local rows, and neither would see the
    /// rows that the other has staged.
    pub fn is_in_the_way(&self, local: &LocalTable) -> bool {
        local.runs_queries() || self.open.iter().any(|open| open.local.overlaps(local))
    }

    /// Opens a table that has just been locked, and returns its position. `update` is the change that
    /// it is opened for, if that is one.
    pub fn add(
        &mut self,
        local: Rc<LocalTable>,
        target: Target<'x>,
        update: Option<Incoming<'_>>,
        kept: &mut KeptTables,
    ) -> usize {
        failpoint::may_invalidate("before_open");
        self.snapshot.get_or_insert_with(|| Snapshot::take(self.transaction.open()));
        // What was kept would tell triggers that all columns are updated.
        let suits = local.triggers.is_none() || update.is_none_or(Incoming::is_whole);
        let kept = kept.take(&local).filter(|_| suits);
        self.open.push(OpenTable { table: Table::open(target, kept), local });
        failpoint::may_invalidate("after_open");
        self.open.len() - 1
    }

    pub fn renew_snapshot(&self) {
        self.snapshot.iter().for_each(Snapshot::renew);
    }

    /// Writes the staged rows that must come before a change to the table at `position`.
    #[inline]
    pub fn keep_order(&mut self, attempt: &mut Attempt, position: usize, kind: ChangeKind) {
        // Only a merged commit may write the rows of different tables out of order.
        let previous = self.last.replace(position).filter(|previous| *previous != position);
        if let Some(previous) = previous.filter(|_| !attempt.job().is_merged()) {
            self.write_staged(attempt, previous);
        }
        if kind != ChangeKind::Insert {
            self.write_staged(attempt, position);
        }
    }

    /// Has `write` make one change, as the user that the table's code runs as.
    #[inline]
    pub fn write(
        &mut self,
        attempt: &mut Attempt,
        position: usize,
        kind: ChangeKind,
        write: impl FnOnce(RowWriter<'_>),
    ) {
        let owner = self.open[position].table.owner();
        attempt.location.at(kind.name(), None);
        self.run_as((!attempt.view.subscription.run_as_owner).then_some(owner));
        let OpenTable { local, table } = &mut self.open[position];
        attempt.location.at(kind.name(), Some(&local.remote));
        write(RowWriter::new(attempt, table, local));
        table.end_change();
    }

    #[inline]
    fn write_staged(&mut self, attempt: &mut Attempt, position: usize) {
        if self.open[position].table.has_staged_rows() {
            self.write(attempt, position, ChangeKind::Insert, |writer| writer.write_batches());
        }
    }

    pub fn write_all_staged(&mut self, attempt: &mut Attempt) {
        (0..self.open.len()).for_each(|position| self.write_staged(attempt, position));
    }

    pub fn close_all(&mut self, attempt: &mut Attempt, kept: &mut KeptTables) {
        self.write_all_staged(attempt);
        // A partition that has just been given a trigger leaves its events to the table on top.
        let may_keep = self.open.len() == 1 || !self.open.iter().any(OpenTable::has_triggers);
        while let Some(open) = self.open.pop() {
            if open.has_triggers() && !attempt.view.subscription.run_as_owner {
                self.run_as(Some(open.table.owner()));
            }
            kept.close(open, may_keep);
        }
        self.run_as(None);
        self.snapshot.take().into_iter().for_each(Snapshot::release);
        (self.last, self.changes) = (None, 0);
    }

    /// Runs what follows as a table's owner or, given `None`, as the subscription's.
    #[inline]
    pub fn run_as(&mut self, user: Option<Oid>) {
        if self.user.as_ref().map(|switch| switch.user) != user {
            self.user.take().into_iter().for_each(UserSwitch::end);
            self.user = user.map(|user| UserSwitch::to(user, self.transaction.open()));
        }
    }
}
