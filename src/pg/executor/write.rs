//! The steps of writing a row. Callers take them in the executor's order: BEFORE triggers,
//! [`complete`](Leaf::complete), the write, AFTER triggers.

use std::cell::{Cell, OnceCell};
use std::ptr::null_mut;

use super::leaf::Leaf;
use super::row::{LazySlot, Row, SlotKind};
use crate::pg::error::Report;
use crate::pg::sys::unguarded;
use crate::pg::text::text;
use crate::pg::{SqlState, compat, sys};

/// A batch fills a few pages, each of which then needs one lock and one WAL record.
const BATCH_ROWS: usize = 256;
const BATCH_BYTES: usize = 64 << 10;

/// Rows that wait to be inserted together.
#[derive(Default)]
pub(super) struct Staging {
    slots: OnceCell<Box<[LazySlot]>>,
    rows: Cell<usize>,
    bytes: Cell<usize>,
    pub(super) has_inserted: Cell<bool>,
}

/// The unique indexes in which a row that was just written may have a duplicate.
pub struct Suspects {
    /// Also holds deferrable constraints, whose triggers need to know.
    recheck: *mut sys::List,
    pub any: bool,
}

impl Leaf {
    /// Computes generated columns, and checks constraints. With `is_update`, a generated column
    /// keeps its value unless it depends on one that was declared to be updated.
    #[inline]
    pub fn complete(&self, row: Row<'_>, is_update: bool) {
        self.state.enter();
        let command = if is_update { sys::CmdType::CMD_UPDATE } else { sys::CmdType::CMD_INSERT };
        // SAFETY: the row is in this leaf's format.
        unsafe {
            (*row.0).tts_tableOid = self.relid();
            if let Some(constraints) = (*(*self.relation).rd_att).constr.as_ref() {
                if constraints.has_generated_stored
                    && !(is_update && self.updates_generate_nothing.get())
                {
                    sys::ExecComputeStoredGenerated(self.info, self.state.0, row.0, command);
                    // It would work that out again for each row, in memory that is not freed.
                    let is_none_needed = (*self.info).ri_NumGeneratedNeededU == 0;
                    self.updates_generate_nothing
                        .update(|known| known || is_update && is_none_needed);
                }
                sys::ExecConstraints(self.info, row.0, self.state.0);
            }
            if (*(*self.relation).rd_rel).relispartition {
                sys::ExecPartitionCheck(self.info, row.0, self.state.0, true);
            }
        }
    }

    pub fn insert(&self, row: Row<'_>) -> Suspects {
        self.state.enter();
        self.staging.has_inserted.set(true);
        // SAFETY: the slot holds a row in this leaf's format.
        self.store(row, |slot| unsafe { sys::simple_table_tuple_insert(self.relation, slot) });
        self.index(row)
    }

    /// Has `write` store a row, and gives that its place. Passed as it is, a virtual row would be
    /// copied twice on its way into a heap.
    #[inline]
    fn store<T>(&self, row: Row<'_>, write: impl FnOnce(*mut sys::TupleTableSlot) -> T) -> T {
        let written = self.slot(&self.written, SlotKind::Stored);
        // SAFETY: both slots are in this leaf's format.
        unsafe {
            sys::ExecCopySlot(written.0, row.0);
            let result = write(written.0);
            *row.tid() = *written.tid();
            written.clear();
            result
        }
    }

    /// Inserts a row that others wait for and do not see, and keeps it only if its key is free
    /// and `confirm` agrees. A row that is withdrawn leaves no trace, for decoding or as a dead
    /// row. `confirm` must not wait for another transaction.
    pub fn insert_tentatively(
        &self,
        row: Row<'_>,
        confirm: impl FnOnce() -> bool,
    ) -> Option<Suspects> {
        self.state.enter();
        // SAFETY: the row is in this leaf's format. After an error, the abort releases the token.
        unsafe {
            let (xid, command) =
                (sys::GetCurrentTransactionId(), unguarded::GetCurrentCommandId(true));
            let token = sys::SpeculativeInsertionLockAcquire(xid);
            sys::table_tuple_insert_speculative(
                self.relation,
                row.0,
                command,
                0,
                null_mut(),
                token,
            );
            let suspects = self.index(row);
            let key_is_taken = self
                .identity_index()
                .is_some_and(|key| sys::list_member_oid(suspects.recheck, key));
            let keep = !key_is_taken && confirm();
            sys::table_tuple_complete_speculative(self.relation, row.0, token, keep);
            sys::SpeculativeInsertionLockRelease(xid);
            keep.then_some(suspects)
        }
    }

    /// Whether staging pays: a transaction often has only one row for a table.
    pub fn has_inserted(&self) -> bool {
        self.staging.has_inserted.get()
    }

    /// Records that the next row goes elsewhere, so that one for this leaf starts a new run.
    pub fn end_run(&self) {
        self.staging.has_inserted.set(false);
    }

    pub(super) fn has_ever_staged(&self) -> bool {
        self.staging.slots.get().is_some()
    }

    pub(super) fn has_staged_rows(&self) -> bool {
        self.staging.rows.get() > 0
    }

    /// Copies a row of about `bytes` into the batch, and says whether that is now full.
    #[inline]
    pub fn stage(&self, row: Row<'_>, bytes: usize) -> bool {
        let Staging { slots, rows, bytes: total, .. } = &self.staging;
        let slots = slots.get_or_init(|| (0..BATCH_ROWS).map(|_| LazySlot::default()).collect());
        // SAFETY: both slots are in this leaf's format.
        unsafe { sys::ExecCopySlot(self.slot(&slots[rows.get()], SlotKind::Stored).0, row.0) };
        rows.update(|rows| rows + 1);
        total.update(|total| total + bytes);
        rows.get() == BATCH_ROWS || total.get() >= BATCH_BYTES
    }

    /// Inserts the batch, and passes each row to `examine`, with whether it may have a duplicate.
    #[inline]
    pub fn insert_staged(&self, mut examine: impl FnMut(Row<'_>, bool)) {
        let count = self.staging.rows.take();
        let Some(slots) = self.staging.slots.get().filter(|_| count > 0) else { return };
        self.staging.bytes.set(0);
        let rows = || slots[..count].iter().filter_map(LazySlot::existing);
        let mut batch: Vec<*mut sys::TupleTableSlot> = rows().map(|row| row.0).collect();
        // SAFETY: the slots hold rows in this leaf's format. The function leaks, hence the memory.
        self.state.per_change(|_| unsafe {
            let command = unguarded::GetCurrentCommandId(true);
            sys::table_multi_insert(
                self.relation,
                batch.as_mut_ptr(),
                count as i32,
                command,
                0,
                null_mut(),
            );
        });
        for row in rows() {
            examine(row, self.index(row).any);
            row.clear();
        }
    }

    /// `None` if `old` is no longer the current version.
    #[inline]
    pub fn update(&self, old: Row<'_>, new: Row<'_>) -> Option<Suspects> {
        let command = self.command_after(old);
        let (mut failure, mut lock, mut indexes) = Default::default();
        // SAFETY: `old` was found in this leaf, and `new` is in its format.
        let result = self.store(new, |slot| unsafe {
            let (snapshot, crosscheck) = (unguarded::GetActiveSnapshot(), null_mut());
            sys::table_tuple_update(
                self.relation,
                old.tid(),
                slot,
                command,
                snapshot,
                crosscheck,
                true,
                &mut failure,
                &mut lock,
                &mut indexes,
            )
        });
        succeeded(result).then(|| match indexes {
            sys::TU_UpdateIndexes::TU_None => Suspects { recheck: null_mut(), any: false },
            _ => self.insert_index_entries(
                new,
                true,
                indexes == sys::TU_UpdateIndexes::TU_Summarizing,
            ),
        })
    }

    /// False if `old` is no longer the current version.
    #[inline]
    pub fn delete(&self, old: Row<'_>) -> bool {
        let command = self.command_after(old);
        // SAFETY: `old` was found in this leaf.
        succeeded(unsafe {
            let (snapshot, failure) = (unguarded::GetActiveSnapshot(), &mut Default::default());
            sys::table_tuple_delete(
                self.relation,
                old.tid(),
                command,
                snapshot,
                null_mut(),
                true,
                failure,
                false,
            )
        })
    }

    /// False if `row` is no longer the current version. Writing a row locks it too, so this is
    /// needed only before doing something that cannot be done twice.
    pub fn lock(&self, row: Row<'_>) -> bool {
        let command = self.command_after(row);
        let (mode, wait) =
            (sys::LockTupleMode::LockTupleExclusive, sys::LockWaitPolicy::LockWaitBlock);
        // SAFETY: `row` was found in this leaf, and gets the version that is locked.
        succeeded(unsafe {
            let (mut tid, snapshot) = (*row.tid(), unguarded::GetActiveSnapshot());
            sys::table_tuple_lock(
                self.relation,
                &mut tid,
                snapshot,
                row.0,
                command,
                mode,
                wait,
                0,
                &mut Default::default(),
            )
        })
    }

    /// Whether this transaction has left alone a row that it has locked.
    pub fn is_current(&self, row: Row<'_>) -> bool {
        // SAFETY: `row` was found in this leaf.
        unsafe {
            sys::table_tuple_satisfies_snapshot(
                self.relation,
                row.0,
                &raw mut sys::SnapshotSelfData,
            )
        }
    }

    /// A command that can see `row`. Starting one for every change would cost a combo command ID
    /// for each row that a large transaction writes twice.
    #[inline]
    fn command_after(&self, row: Row<'_>) -> sys::CommandId {
        self.state.enter();
        // SAFETY: the row is pinned, and `cmin` is asked only of this transaction's own.
        unsafe {
            let command = unguarded::GetCurrentCommandId(true);
            let may_be_this_commands = unguarded::TransactionIdIsCurrentTransactionId(row.xmin())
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

    #[inline]
    fn index(&self, row: Row<'_>) -> Suspects {
        self.insert_index_entries(row, false, false)
    }

    #[inline]
    fn insert_index_entries(
        &self,
        row: Row<'_>,
        is_update: bool,
        only_summarizing: bool,
    ) -> Suspects {
        let mut suspects = Suspects { recheck: null_mut(), any: false };
        // SAFETY: the row has just been stored in this leaf.
        unsafe {
            if (*self.info).ri_NumIndices > 0 {
                let unique = self.unique_indexes().oids;
                self.state.enter();
                suspects.recheck = sys::ExecInsertIndexTuples(
                    self.info,
                    row.0,
                    self.state.0,
                    is_update,
                    !unique.is_null(),
                    &mut suspects.any,
                    unique,
                    only_summarizing,
                );
            }
        }
        suspects
    }

    /// False if a trigger cancelled the insert.
    #[inline]
    pub fn before_insert(&self, row: Row<'_>) -> bool {
        // SAFETY: the row is in this leaf's format.
        !self.fires(|all| all.trig_insert_before_row)
            || unsafe { sys::ExecBRInsertTriggers(self.state.0, self.info, row.0) }
    }

    #[inline]
    pub fn after_insert(&self, row: Row<'_>, suspects: Suspects) {
        if self.fires(|all| all.trig_insert_after_row) {
            // SAFETY: the row has just been stored in this leaf.
            unsafe {
                sys::ExecARInsertTriggers(
                    self.state.0,
                    self.info,
                    row.0,
                    suspects.recheck,
                    null_mut(),
                )
            };
        }
    }

    /// False if a trigger cancelled the update. If there are triggers, `old` must be locked.
    #[inline]
    pub fn before_update(&self, old: Row<'_>, new: Row<'_>) -> bool {
        // SAFETY: `old` was found in this leaf, and `new` is in its format.
        !self.fires(|all| all.trig_update_before_row)
            || self.with_recheck_state(|epq| unsafe {
                compat::before_update_triggers(self.state.0, epq, self.info, old.tid(), new.0)
            })
    }

    #[inline]
    pub fn after_update(&self, old: Row<'_>, new: Row<'_>, suspects: Suspects) {
        if self.fires(|all| all.trig_update_after_row) {
            let (estate, info, none) = (self.state.0, self.info, null_mut());
            // SAFETY: `new` has just replaced `old` in this leaf.
            unsafe {
                sys::ExecARUpdateTriggers(
                    estate,
                    info,
                    none,
                    none,
                    old.tid(),
                    null_mut(),
                    new.0,
                    suspects.recheck,
                    null_mut(),
                    false,
                );
            }
        }
    }

    /// False if a trigger cancelled the delete. If there are triggers, `old` must be locked.
    #[inline]
    pub fn before_delete(&self, old: Row<'_>) -> bool {
        // SAFETY: `old` was found in this leaf.
        !self.fires(|all| all.trig_delete_before_row)
            || self.with_recheck_state(|epq| unsafe {
                compat::before_delete_triggers(self.state.0, epq, self.info, old.tid())
            })
    }

    #[inline]
    pub fn after_delete(&self, old: Row<'_>) {
        if self.fires(|all| all.trig_delete_after_row) {
            // SAFETY: `old` has just been deleted from this leaf.
            unsafe {
                sys::ExecARDeleteTriggers(
                    self.state.0,
                    self.info,
                    old.tid(),
                    null_mut(),
                    null_mut(),
                    false,
                )
            };
        }
    }

    /// Whether there may be triggers of some kind. If so, readies the state for them.
    #[inline]
    fn fires(&self, has_kind: impl FnOnce(&sys::TriggerDesc) -> bool) -> bool {
        // SAFETY: the description is the state's own copy, and exists if there are triggers.
        unsafe {
            if !self.has_triggers || !has_kind(&*(*self.info).ri_TrigDesc) {
                return false;
            }
            self.state.enter();
            (*self.state.0).es_output_cid = unguarded::GetCurrentCommandId(true);
        }
        true
    }

    fn with_recheck_state(&self, body: impl FnOnce(*mut sys::EPQState) -> bool) -> bool {
        let mut epq = sys::EPQState::default();
        // SAFETY: the state has no plan, which is enough as the row is locked and needs no recheck.
        unsafe {
            sys::EvalPlanQualInit(&mut epq, self.state.0, null_mut(), null_mut(), -1, null_mut());
            let result = body(&mut epq);
            sys::EvalPlanQualEnd(&mut epq);
            result
        }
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
