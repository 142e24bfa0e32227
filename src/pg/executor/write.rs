//! Checking a row, and storing it in a table and its indexes.

use std::ptr::null_mut;

use super::index::Index;
use super::relation::ResultRelation;
use super::row::{Format, FormatId, Kind, Loan, Row, StoredSlot};
use crate::pg::error::Report;
use crate::pg::sys::unguarded;
use crate::pg::text::text;
use crate::pg::{Oid, SqlState, row_wait, sys};

type LockMode = sys::LockTupleMode::Type;

const EXCLUSIVE: LockMode = sys::LockTupleMode::LockTupleExclusive;
const NO_KEY_EXCLUSIVE: LockMode = sys::LockTupleMode::LockTupleNoKeyExclusive;

/// What an update may expect of its row's earlier versions. It affects only the cost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeadVersions {
    Few,
    Many,
    /// There may be many, and an index would search a full page in vain for some to remove.
    Retained,
}

/// A row that has just been written.
pub struct Written<'c> {
    row: Row<'c>,
    version: Loan,
    relation: FormatId,
    /// The indexes in which it may have a duplicate, and deferrable constraints, whose triggers
    /// need to know.
    recheck: *mut sys::List,
    /// Whether it may have a duplicate in an index that reports them.
    pub may_clash: bool,
}

impl Written<'_> {
    pub fn may_clash_in(&self, index: Oid) -> bool {
        // SAFETY: the list holds OIDs, and lies in the state's memory.
        unsafe { sys::list_member_oid(self.recheck, index) }
    }

    pub(super) fn parts(&self, format: &Format) -> (*mut sys::TupleTableSlot, *mut sys::List) {
        assert!(self.relation == format.id && self.version.holds(), "it is not the row written");
        (self.row.slot(), self.recheck)
    }
}

impl ResultRelation {
    /// Whether a row satisfies the partition constraint.
    pub fn admits(&self, row: Row<'_>) -> bool {
        let (state, row) = (self.format.state, self.format.values(row));
        state.enter();
        // SAFETY: the row has this relation's format.
        unsafe { sys::ExecPartitionCheck(self.info, row, state.0, false) }
    }

    /// Computes generated columns, and checks constraints. With `is_update`, a generated column
    /// keeps its value unless it depends on one that was declared to be updated.
    #[inline]
    pub fn complete(&self, row: Row<'_>, is_update: bool) {
        let (Format { state, relation, .. }, slot) = (self.format, self.format.values(row));
        state.enter();
        let command = if is_update { sys::CmdType::CMD_UPDATE } else { sys::CmdType::CMD_INSERT };
        // SAFETY: the row has this relation's format.
        unsafe {
            (*slot).tts_tableOid = self.relid();
            if let Some(constraints) = (*(*relation).rd_att).constr.as_ref() {
                if constraints.has_generated_stored
                    && !(is_update && self.updates_generate_nothing.get())
                {
                    row.end_loans();
                    sys::ExecComputeStoredGenerated(self.info, state.0, slot, command);
                    // It would work that out again for each row, in memory that is not freed.
                    let is_none_needed = (*self.info).ri_NumGeneratedNeededU == 0;
                    self.updates_generate_nothing
                        .update(|known| known || is_update && is_none_needed);
                }
                // It leaks a list of the virtual columns.
                state.per_change(|_| sys::ExecConstraints(self.info, slot, state.0));
            }
            if (*(*relation).rd_rel).relispartition {
                sys::ExecPartitionCheck(self.info, slot, state.0, true);
            }
        }
    }

    pub fn insert<'c>(&'c self, row: Row<'c>) -> Written<'c> {
        self.format.state.enter();
        let relation = self.format.relation;
        // SAFETY: the slot holds a row in this relation's format.
        self.store(row, |slot| unsafe { sys::simple_table_tuple_insert(relation, slot) });
        self.index(row, None)
    }

    /// Inserts a row that others wait for and do not see, and keeps it only if `confirm` agrees. A
    /// row that is withdrawn leaves no trace, for decoding or as a dead row. `confirm` must not wait
    /// for another transaction.
    pub fn insert_speculatively<'c>(
        &'c self,
        row: Row<'c>,
        confirm: impl FnOnce(&Written<'c>) -> bool,
    ) -> Option<Written<'c>> {
        let (relation, slot) = (self.format.relation, self.format.values(row));
        self.format.state.enter();
        // SAFETY: the row has this relation's format. After an error, the abort releases the token.
        unsafe {
            let (xid, command) =
                (sys::GetCurrentTransactionId(), unguarded::GetCurrentCommandId(true));
            let token = sys::SpeculativeInsertionLockAcquire(xid);
            sys::table_tuple_insert_speculative(relation, slot, command, 0, null_mut(), token);
            let written = self.index(row, None);
            let keep = confirm(&written);
            let (slot, _) = written.parts(&self.format);
            sys::table_tuple_complete_speculative(relation, slot, token, keep);
            sys::SpeculativeInsertionLockRelease(xid);
            keep.then_some(written)
        }
    }

    /// Copies a row into a slot, where it outlasts the change, for
    /// [`insert_staged`](Self::insert_staged).
    #[inline]
    pub fn stage(&self, row: Row<'_>, slot: &StoredSlot) {
        // In this order, a row that shares values with the slot's last one is refused.
        let (copy, row) = (self.format.receive(slot, Kind::Staged), self.format.values(row));
        // SAFETY: both slots have this relation's format.
        unsafe { sys::ExecCopySlot(copy.slot(), row) };
    }

    /// Inserts staged rows together. Each is then indexed, passed to `examine`, and cleared.
    #[inline]
    pub fn insert_staged(&self, slots: &[StoredSlot], mut examine: impl FnMut(Row<'_>, bool)) {
        for row in self.store_staged(slots) {
            examine(row, self.index(row, None).may_clash);
            row.clear();
        }
    }

    /// Stores staged rows together, and returns them to be indexed and cleared.
    #[inline]
    pub(super) fn store_staged(&self, slots: &[StoredSlot]) -> impl Iterator<Item = Row<'_>> {
        let take = |slot| {
            self.format.held(slot, Kind::Staged);
            self.format.receive(slot, Kind::Inserted).slot()
        };
        let mut batch: Vec<*mut sys::TupleTableSlot> = slots.iter().map(take).collect();
        let (relation, rows, count) = (self.format.relation, batch.as_mut_ptr(), slots.len());
        // SAFETY: the slots hold rows of this relation. The function leaks, hence the memory.
        let insert = |_| unsafe {
            let command = unguarded::GetCurrentCommandId(true);
            sys::table_multi_insert(relation, rows, count as i32, command, 0, null_mut());
        };
        if count > 0 {
            self.format.state.per_change(insert);
        }
        slots.iter().map(|slot| self.format.held(slot, Kind::Inserted))
    }

    /// `None` if `old` is no longer the current version.
    #[inline]
    pub fn update<'c>(
        &'c self,
        old: Row<'_>,
        new: Row<'c>,
        dead: DeadVersions,
    ) -> Option<Written<'c>> {
        let (place, command) = (self.place_of(old), self.command_after(old));
        let mut indexes = Default::default();
        if dead == DeadVersions::Retained {
            self.aim_beyond(old);
        }
        let is_updated = self.change(old, NO_KEY_EXCLUSIVE, || {
            // SAFETY: `old` was found in this relation, and `new` has its format.
            self.store(new, |slot| unsafe {
                let (snapshot, crosscheck) = (unguarded::GetActiveSnapshot(), null_mut());
                sys::table_tuple_update(
                    self.format.relation,
                    place,
                    slot,
                    command,
                    snapshot,
                    crosscheck,
                    true,
                    &mut Default::default(),
                    &mut Default::default(),
                    &mut indexes,
                )
            })
        });
        is_updated.then(|| match (dead, indexes) {
            (DeadVersions::Many | DeadVersions::Retained, sys::TU_UpdateIndexes::TU_All) => {
                self.index_hot_row(old, new, dead == DeadVersions::Many)
            }
            _ => self.index(new, Some(indexes)),
        })
    }

    /// Each process fills a page of its own. It gives that up if another has taken the row further,
    /// since only a version on a later page [takes over](Index::takes_over) without a check.
    #[inline]
    fn aim_beyond(&self, old: Row<'_>) {
        // SAFETY: the relation is open, and its file handle is null or live. The page is a hint.
        if let Some(file) = unsafe { (*self.format.relation).rd_smgr.as_mut() }
            && file.smgr_targblock < old.place().page()
        {
            file.smgr_targblock = sys::InvalidBlockNumber;
        }
    }

    /// False if `old` is no longer the current version.
    #[inline]
    pub fn delete(&self, old: Row<'_>) -> bool {
        let (place, command) = (self.place_of(old), self.command_after(old));
        // SAFETY: `old` was found in this relation.
        self.change(old, EXCLUSIVE, || unsafe {
            let (snapshot, failure) = (unguarded::GetActiveSnapshot(), &mut Default::default());
            let (table, crosscheck) = (self.format.relation, null_mut());
            sys::table_tuple_delete(
                table, place, command, snapshot, crosscheck, true, failure, false,
            )
        })
    }

    /// False if `row` is no longer the current version.
    pub fn lock(&self, row: Row<'_>) -> bool {
        let is_locked = self.lock_into(row, EXCLUSIVE, row);
        row.set_locked(is_locked);
        is_locked
    }

    /// Has `write` update or delete a row, which it cannot do without waiting for whoever holds that.
    /// So a process that may not queue first takes a lock of `mode`, if the row has a holder. The lock
    /// watch sees to one that comes just then, or that shares a key which the update changes.
    #[inline]
    fn change(
        &self,
        old: Row<'_>,
        mode: LockMode,
        write: impl FnOnce() -> sys::TM_Result::Type,
    ) -> bool {
        let is_free = || {
            // SAFETY: the row is pinned, and its flags are written in one piece.
            old.in_heap().is_some_and(|(tuple, _)| unsafe {
                let flags = (&raw const (*(*tuple).t_data).t_infomask).read_volatile();
                u32::from(flags) & sys::HEAP_XMAX_INVALID != 0
            })
        };
        let may_write = old.is_locked() || row_wait::may_queue() || is_free() || {
            let copy = self.format.receive(&self.locked, Kind::Found);
            let is_locked = self.lock_into(old, mode, copy);
            copy.clear();
            is_locked
        };
        may_write && succeeded(write())
    }

    /// Locks a row that was found, and reads it again into `copy`.
    fn lock_into(&self, row: Row<'_>, mode: LockMode, copy: Row<'_>) -> bool {
        use sys::LockWaitPolicy::{LockWaitBlock, LockWaitSkip};
        // SAFETY: the slot is live.
        let (tid, command) = (unsafe { *self.place_of(row) }, self.command_after(row));
        let (table, slot) = (self.format.relation, copy.slot());
        let wait = if row_wait::may_queue() { LockWaitBlock } else { LockWaitSkip };
        copy.end_loans();
        loop {
            // SAFETY: `row` was found in this relation, and the slot is for its rows.
            let result = unsafe {
                let (snapshot, failure) = (unguarded::GetActiveSnapshot(), &mut Default::default());
                let tid = &mut tid.clone();
                sys::table_tuple_lock(table, tid, snapshot, slot, command, mode, wait, 0, failure)
            };
            if result != sys::TM_Result::TM_WouldBlock {
                return succeeded(result);
            }
            row_wait::pause();
        }
    }

    /// Whether this transaction has left alone a row that it has locked.
    pub fn is_current(&self, row: Row<'_>) -> bool {
        let (table, slot) = (self.format.relation, self.format.found(row));
        // SAFETY: `row` was found in this relation.
        unsafe { sys::table_tuple_satisfies_snapshot(table, slot, &raw mut sys::SnapshotSelfData) }
    }

    #[inline]
    pub(super) fn place_of(&self, found: Row<'_>) -> sys::ItemPointer {
        self.format.found(found);
        found.tid()
    }

    /// The slot of a row whose values may be replaced.
    pub(super) fn to_change(&self, row: Row<'_>) -> *mut sys::TupleTableSlot {
        row.end_loans();
        self.format.values(row)
    }

    /// Has `write` store a row, and gives that its place. Passed as it is, a row of values would be
    /// copied twice on its way into a heap.
    #[inline]
    fn store<T>(&self, row: Row<'_>, write: impl FnOnce(*mut sys::TupleTableSlot) -> T) -> T {
        let (slot, copy) =
            (self.format.values(row), self.format.receive(&self.written, Kind::Staged));
        // SAFETY: both slots have this relation's format.
        unsafe {
            sys::ExecCopySlot(copy.slot(), slot);
            let result = write(copy.slot());
            *row.tid() = *copy.tid();
            copy.clear();
            result
        }
    }

    /// A command that can see a row that was found. Starting one for every change would cost a combo
    /// command ID for each row that a large transaction writes twice.
    #[inline]
    fn command_after(&self, row: Row<'_>) -> sys::CommandId {
        self.format.state.enter();
        // SAFETY: the row is pinned, and `cmin` is asked only of this transaction's own.
        unsafe {
            let command = unguarded::GetCurrentCommandId(true);
            let may_be_this_commands =
                unguarded::TransactionIdIsCurrentTransactionId(row.writer().0.into())
                    && row.in_heap().is_none_or(|(tuple, _)| {
                        sys::HeapTupleHeaderGetCmin((*tuple).t_data) == command
                    });
            if !may_be_this_commands {
                return command;
            }
            sys::CommandCounterIncrement();
            unguarded::GetCurrentCommandId(true)
        }
    }

    /// A check for duplicates visits every dead version of the row. It is left out where the row
    /// [keeps its value](Index::takes_over). Unless `may_clean`, the indexes take it for a new row.
    fn index_hot_row<'c>(&'c self, old: Row<'_>, new: Row<'c>, may_clean: bool) -> Written<'c> {
        let unchecked: Vec<Index<'_>> =
            self.indexes().filter(|index| index.takes_over(old, new)).collect();
        unchecked.iter().for_each(|index| index.insert_unchecked(new, may_clean));
        self.index_except(new, &unchecked, may_clean.then_some(sys::TU_UpdateIndexes::TU_All))
    }

    /// As [`index`](Self::index), less some indexes that are ready for inserts.
    pub(super) fn index_except<'c>(
        &'c self,
        row: Row<'c>,
        left_out: &[Index<'_>],
        update: Option<sys::TU_UpdateIndexes::Type>,
    ) -> Written<'c> {
        // SAFETY: the descriptions are this executor's own, which an error puts an end to.
        let set_ready = |is_ready| unsafe {
            left_out.iter().for_each(|index| (*index.info).ii_ReadyForInserts = is_ready);
        };
        self.arbiters();
        set_ready(false);
        let written = self.index(row, update);
        set_ready(true);
        written
    }

    #[inline]
    fn arbiters(&self) -> *mut sys::List {
        *self.arbiters.get_or_init(|| {
            self.format.state.enter();
            let reporting = self.indexes().filter(|index| index.reports_duplicates());
            // SAFETY: the list is made in the state's memory.
            reporting.fold(null_mut(), |list, index| unsafe { sys::lappend_oid(list, index.oid()) })
        })
    }

    /// Indexes a row that has just been stored. For an update, the table says which indexes need it.
    #[inline]
    fn index<'c>(
        &'c self,
        row: Row<'c>,
        update: Option<sys::TU_UpdateIndexes::Type>,
    ) -> Written<'c> {
        let (mut recheck, mut may_clash) = (null_mut(), false);
        // SAFETY: the row has this relation's format, and the list is made in the state's memory.
        unsafe {
            if (*self.info).ri_NumIndices > 0 && update != Some(sys::TU_UpdateIndexes::TU_None) {
                self.format.state.enter();
                let arbiters = self.arbiters();
                recheck = sys::ExecInsertIndexTuples(
                    self.info,
                    row.slot(),
                    self.format.state.0,
                    update.is_some(),
                    !arbiters.is_null(),
                    &mut may_clash,
                    arbiters,
                    update == Some(sys::TU_UpdateIndexes::TU_Summarizing),
                );
            }
        }
        Written { row, version: row.lend(), relation: self.format.id, recheck, may_clash }
    }
}

fn succeeded(result: sys::TM_Result::Type) -> bool {
    let message = match result {
        sys::TM_Result::TM_Ok => return true,
        sys::TM_Result::TM_Updated | sys::TM_Result::TM_Deleted => return false,
        sys::TM_Result::TM_SelfModified => text!["tuple already updated by self"],
        other => text!["unexpected status of a row to be written: ", other],
    };
    Report::new(SqlState::ERRCODE_INTERNAL_ERROR, message).raise()
}
