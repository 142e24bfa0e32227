//! A table that a loader stores rows in: the target itself, or one of its partitions.

use std::cell::Cell;
use std::ffi::c_char;
use std::ptr::null_mut;

use crate::pg::catalog::is_enabled_on_replica;
use crate::pg::executor::State;
use crate::pg::{Oid, compat, signals, sys};

/// A partition that was attached or altered since the copy began needs stock's copy.
#[derive(Debug)]
pub struct UnfitPartition;

/// An index that has not been told of the rows.
#[derive(Clone, Copy, Debug)]
pub struct DeferredIndex {
    pub oid: Oid,
    pub table: Oid,
    /// On a replica, nothing checks a deferrable constraint.
    pub is_immediate: bool,
}

/// What the leaves of one loader share.
pub(super) struct Writer {
    pub(super) state: State,
    bulk: sys::BulkInsertState,
    /// The leaf that `bulk` was last used for.
    last: Oid,
    /// Slots that only carry tuples to the heap, and so need no columns.
    carriers: Vec<*mut sys::TupleTableSlot>,
}

impl Writer {
    /// # Safety
    /// The state is live for as long as this and its leaves are used.
    pub(super) unsafe fn new(state: State) -> Self {
        state.enter();
        // SAFETY: takes no pointers.
        let bulk = unsafe { sys::GetBulkInsertState() };
        Self { state, bulk, last: Oid::INVALID, carriers: Vec::new() }
    }

    /// # Safety
    /// It is not used again.
    pub(super) unsafe fn end(&mut self) {
        // SAFETY: by the caller's promise.
        unsafe { sys::FreeBulkInsertState(self.bulk) };
    }

    fn prepare(&mut self, leaf: Oid, rows: usize) {
        self.state.enter();
        // SAFETY: the state and `bulk` are live.
        unsafe {
            if std::mem::replace(&mut self.last, leaf) != leaf {
                sys::ReleaseBulkInsertStatePin(self.bulk);
                // Or each small partition would be extended as far at a time as a large one.
                self.bulk.byte_add(sys::BulkExtensionOffset).cast::<u32>().write(0);
            }
            while self.carriers.len() < rows {
                self.carriers.push(heap_slot(self.state, sys::CreateTemplateTupleDesc(0)));
            }
        }
    }
}

/// # Safety
/// The state is live, and its memory is current.
pub(super) unsafe fn heap_slot(
    state: State,
    descriptor: sys::TupleDesc,
) -> *mut sys::TupleTableSlot {
    // SAFETY: by the caller's promise.
    unsafe { sys::ExecInitExtraTupleSlot(state.0, descriptor, &raw const sys::TTSOpsHeapTuple) }
}

pub(super) struct HeapLeaf {
    pub(super) info: *mut sys::ResultRelInfo,
    pub(super) relation: sys::Relation,
    /// From the target's format to its own, if they differ.
    pub(super) map: *mut sys::AttrMap,
    slot: *mut sys::TupleTableSlot,
    /// The positions of the indexes that are deferred.
    deferred: Vec<usize>,
    /// Tuples in the executor's memory, each with its line.
    staged: Vec<(sys::HeapTuple, u64)>,
    pub(super) staged_bytes: usize,
    pub(super) rows: u64,
}

impl HeapLeaf {
    /// # Safety
    /// `info` is a result relation of the state, with its indexes open, and a snapshot is active.
    pub(super) unsafe fn open(
        state: State,
        info: *mut sys::ResultRelInfo,
    ) -> Result<Self, UnfitPartition> {
        // SAFETY: by the caller's promise. The count of triggers is that of the array beside it.
        unsafe {
            let relation = (*info).ri_RelationDesc;
            let has_triggers = (*relation).trigdesc.as_ref().is_some_and(|all| {
                let triggers = std::slice::from_raw_parts(all.triggers, all.numtriggers as usize);
                triggers.iter().any(|trigger| is_enabled_on_replica(trigger.tgenabled))
            });
            if has_triggers || (*relation).rd_tableam != sys::GetHeapamTableAmRoutine() {
                return Err(UnfitPartition);
            }
            let mut leaf = Self::new(state, info);
            if (*info).ri_NumIndices > 0 && leaf.is_empty() {
                // A rebuild would make an invalid index valid, and gains nothing for an exclusion
                // constraint, which it has to check row by row.
                let may_wait = |position: &usize| {
                    let form = leaf.index_form(*position);
                    form.indisvalid && form.indisready && !form.indisexclusion
                };
                leaf.deferred = (0..(*info).ri_NumIndices as usize).filter(may_wait).collect();
                leaf.write_to_indexes(|position| !leaf.deferred.contains(&position));
            }
            Ok(leaf)
        }
    }

    /// # Safety
    /// As for [`open`](Self::open), and the relation is a heap.
    pub(super) unsafe fn new(state: State, info: *mut sys::ResultRelInfo) -> Self {
        state.enter();
        // SAFETY: by the caller's promise.
        unsafe {
            let (relation, is_routed) =
                ((*info).ri_RelationDesc, !(*info).ri_RootResultRelInfo.is_null());
            let map =
                is_routed.then(|| sys::ExecGetRootToChildMap(info, state.0).as_ref()).flatten();
            Self {
                info,
                relation,
                map: map.map_or(null_mut(), |map| map.attrMap),
                slot: heap_slot(state, (*relation).rd_att),
                deferred: Vec::new(),
                staged: Vec::new(),
                staged_bytes: 0,
                rows: 0,
            }
        }
    }

    fn index_form(&self, position: usize) -> sys::FormData_pg_index {
        // SAFETY: callers pass the position of an open index. Its row is copied up to the vector.
        unsafe { (**(*self.info).ri_IndexRelationDescs.add(position)).rd_index.read() }
    }

    /// The executor passes over an index that is not ready.
    fn write_to_indexes(&self, is_wanted: impl Fn(usize) -> bool) {
        // SAFETY: the array has an element for each open index.
        unsafe {
            for position in
                (0..(*self.info).ri_NumIndices as usize).filter(|each| !is_wanted(*each))
            {
                (**(*self.info).ri_IndexRelationInfo.add(position)).ii_ReadyForInserts = false;
            }
        }
    }

    fn is_empty(&self) -> bool {
        let mut is_empty = true;
        self.scan(|_| {
            is_empty = false;
            false
        });
        is_empty
    }

    /// Passes `visit` the rows that the active snapshot sees, for as long as it says yes.
    fn scan(&self, mut visit: impl FnMut(sys::HeapTuple) -> bool) {
        // SAFETY: the relation is an open heap, and a tuple is lent only until the next is fetched.
        unsafe {
            let scan = sys::table_beginscan(self.relation, sys::GetActiveSnapshot(), 0, null_mut());
            let forward = sys::ScanDirection::ForwardScanDirection;
            while sys::heap_getnext(scan, forward).as_mut().is_some_and(|tuple| visit(tuple)) {}
            sys::heap_endscan(scan);
        }
    }

    pub(super) fn deferred_indexes(&self) -> impl Iterator<Item = DeferredIndex> {
        self.deferred.iter().map(|position| {
            let form = self.index_form(*position);
            DeferredIndex {
                oid: form.indexrelid,
                table: form.indrelid,
                is_immediate: form.indimmediate,
            }
        })
    }

    /// # Safety
    /// `tuple` is a whole allocation in the executor's memory, in this leaf's format.
    #[inline]
    pub(super) unsafe fn stage(&mut self, tuple: sys::HeapTuple, line: u64) {
        // SAFETY: by the caller's promise.
        self.staged_bytes += sys::HeapTupleHeaderOffset + unsafe { (*tuple).t_len } as usize;
        self.staged.push((tuple, line));
    }

    /// Its own positions for some of the target's columns.
    #[inline]
    pub(super) fn columns_for(&self, columns: impl Iterator<Item = usize>) -> Vec<usize> {
        // SAFETY: the map, if any, has `maplen` elements, and lies in the state's memory.
        let numbers = unsafe {
            self.map
                .as_ref()
                .map(|map| std::slice::from_raw_parts(map.attnums, map.maplen as usize))
        };
        let own = |column: usize| match numbers {
            Some(numbers) => numbers.iter().position(|number| *number as usize == column + 1),
            None => Some(column),
        };
        columns.filter_map(own).collect()
    }

    #[inline]
    pub(super) fn staged_rows(&self) -> usize {
        self.staged.len()
    }

    /// Stores the staged rows, and frees them. Their values in the `incompressible` columns are
    /// stored as they are.
    pub(super) fn write(
        &mut self,
        writer: &mut Writer,
        incompressible: &[usize],
        line: &Cell<u64>,
    ) {
        let (state, count) = (writer.state, self.staged.len());
        if count == 0 {
            return;
        }
        // SAFETY: the relation is an open heap, and each carrier owns its tuple until it is cleared.
        unsafe {
            writer.prepare((*self.relation).rd_id, count);
            for ((tuple, _), carrier) in self.staged.iter().zip(&writer.carriers) {
                sys::ExecStoreHeapTuple(*tuple, *carrier, true);
            }
            let (carriers, command) =
                (writer.carriers.as_mut_ptr(), sys::GetCurrentCommandId(true));
            without_compression((*self.relation).rd_att, incompressible, || {
                state.per_change(|_| {
                    sys::heap_multi_insert(
                        self.relation,
                        carriers,
                        count as i32,
                        command,
                        0,
                        writer.bulk,
                    );
                });
            });
            let has_live_index = self.deferred.len() < (*self.info).ri_NumIndices as usize;
            for ((tuple, number), carrier) in
                std::mem::take(&mut self.staged).into_iter().zip(&writer.carriers)
            {
                if has_live_index {
                    line.set(number);
                    (*tuple).t_self = (**carrier).tts_tid;
                    self.index(state, tuple);
                }
                sys::ExecClearTuple(*carrier);
            }
            state.end_change();
        }
        (self.rows, self.staged_bytes) = (self.rows + count as u64, 0);
    }

    /// Enters the rows that this transaction has stored, and the active snapshot sees, into these of
    /// its indexes.
    pub(super) fn fill_indexes(self, state: State, indexes: &[DeferredIndex]) {
        let is_wanted = |position| {
            indexes.iter().any(|index| index.oid == self.index_form(position).indexrelid)
        };
        self.write_to_indexes(is_wanted);
        // SAFETY: the scan lends stored tuples.
        unsafe {
            self.scan(|tuple| {
                signals::check_for_interrupts();
                if sys::TransactionIdIsCurrentTransactionId(
                    (*(*tuple).t_data).t_choice.t_heap.t_xmin,
                ) {
                    self.index(state, tuple);
                }
                true
            });
        }
    }

    /// # Safety
    /// `tuple` is stored at its `t_self`, and nothing of the last change is used again.
    unsafe fn index(&self, state: State, tuple: sys::HeapTuple) {
        // SAFETY: by the caller's promise. The rechecks that it asks for are a trigger's, which does
        // not fire on a replica.
        unsafe {
            sys::ExecStoreHeapTuple(tuple, self.slot, false);
            let (info, slot, no_arbiters) = (self.info, self.slot, null_mut());
            let rechecks = sys::ExecInsertIndexTuples(
                info,
                slot,
                state.0,
                false,
                false,
                null_mut(),
                no_arbiters,
                false,
            );
            sys::list_free(rechecks);
            sys::ExecClearTuple(self.slot);
            state.end_change();
        }
    }
}

/// Runs `store` with those columns' storage as EXTERNAL. Failing to compress a value takes nearly as
/// long as succeeding, and the heap has no other way to be told that it has been tried.
///
/// # Safety
/// `descriptor` is a relation's, and has those columns.
unsafe fn without_compression(descriptor: sys::TupleDesc, columns: &[usize], store: impl FnOnce()) {
    struct Restore(*mut c_char);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the descriptor stays pinned until after this, or until the abort.
            unsafe { self.0.write(sys::TYPSTORAGE_EXTENDED as c_char) };
        }
    }
    // SAFETY: an invalidation may replace the descriptor meanwhile, but the pin keeps it in memory.
    // Nothing but the storing of these rows runs meanwhile.
    unsafe {
        sys::IncrTupleDescRefCount(descriptor);
        let changed = columns.iter().filter_map(|column| {
            let storage = &raw mut (*compat::attribute_ptr(descriptor, *column)).attstorage;
            (*storage as u8 == sys::TYPSTORAGE_EXTENDED).then(|| {
                storage.write(sys::TYPSTORAGE_EXTERNAL as c_char);
                Restore(storage)
            })
        });
        let changed: Vec<_> = changed.collect();
        store();
        drop(changed);
        sys::DecrTupleDescRefCount(descriptor);
    }
}
