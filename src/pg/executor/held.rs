//! The references of an executor that is used for one transaction after another.
//!
//! Each slot has one to the table's descriptor, and a search has two more to its index. To give them
//! all back and take them again would cost as much as a row, so one of each stands in for the rest.

use super::relation::ResultRelation;
use crate::pg::sys::unguarded;
use crate::pg::{Oid, list, sys};

const INDEX_LOCK: i32 = sys::RowExclusiveLock as i32;

pub(super) struct Held {
    indexes: Vec<(Oid, sys::Relation)>,
    descriptor: sys::TupleDesc,
    slots: Vec<*mut sys::TupleTableSlot>,
    searched: Option<sys::Relation>,
}

impl Held {
    /// Leaves one of each reference, if the table is a plain heap with plain B-trees, and no
    /// trigger has a condition. Anything else may hold on to more than is known here.
    ///
    /// # Safety
    /// `table` is its executor's only relation. That is not closed before [`restore`](Self::restore).
    pub(super) unsafe fn reduce(table: &ResultRelation) -> Option<Self> {
        let (relation, search) = (table.format.relation, table.search());
        let searched = search.and_then(|search| search.index());
        // SAFETY: the relations are open, and the list holds the state's slots.
        unsafe {
            let slots: Vec<*mut sys::TupleTableSlot> =
                list::pointers((*table.format.state.0).es_tupleTable);
            let descriptor = (*relation).rd_att;
            let is_plain = (*(*relation).rd_rel).relam == sys::HEAP_TABLE_AM_OID
                && !table.has_trigger_conditions()
                && slots.iter().all(|slot| (**slot).tts_tupleDescriptor == descriptor)
                && table
                    .indexes()
                    .all(|each| (*(*each.relation).rd_rel).relam == sys::BTREE_AM_OID)
                && (search.is_none()
                    || table.indexes().any(|each| searched == Some(each.relation)));
            if !is_plain {
                return None;
            }
            sys::IncrTupleDescRefCount(descriptor);
            slots.iter().for_each(|_| sys::DecrTupleDescRefCount(descriptor));
            for index in [searched; 2].into_iter().flatten() {
                sys::RelationDecrementReferenceCount(index);
            }
            let indexes = table.indexes().map(|index| (index.oid(), index.relation)).collect();
            Some(Self { indexes, descriptor, slots, searched })
        }
    }

    /// # Safety
    /// The references are held.
    pub(super) unsafe fn restore(self) {
        // SAFETY: by the caller's promise.
        unsafe {
            for index in [self.searched; 2].into_iter().flatten() {
                sys::RelationIncrementReferenceCount(index);
            }
            self.slots.iter().for_each(|_| sys::IncrTupleDescRefCount(self.descriptor));
            sys::DecrTupleDescRefCount(self.descriptor);
        }
    }

    /// Slots and the search are added as they are first needed.
    #[inline]
    pub(super) fn covers(&self, table: &ResultRelation) -> bool {
        // SAFETY: the state is live, and its list is null or valid.
        let slots = unsafe { (*table.format.state.0).es_tupleTable.as_ref() };
        slots.map_or(0, |slots| slots.length as usize) == self.slots.len()
            && table.search().is_some() == self.searched.is_some()
    }

    /// Empties the slots, and gives back the references and the indexes' locks. As under stock
    /// apply, only the table's lock is held until the commit.
    ///
    /// # Safety
    /// The references are held, and the executor is not used until they are [again](Self::take).
    #[inline]
    pub(super) unsafe fn give_back(&self) {
        // SAFETY: by the caller's promise. The closure has nothing to drop.
        unsafe {
            sys::ffi::pg_guard_ffi_boundary(|| {
                for &slot in &self.slots {
                    if u32::from((*slot).tts_flags) & sys::TTS_FLAG_EMPTY == 0 {
                        (*(*slot).tts_ops).clear.into_iter().for_each(|clear| clear(slot));
                    }
                }
                unguarded::DecrTupleDescRefCount(self.descriptor);
                self.indexes
                    .iter()
                    .for_each(|(_, index)| unguarded::index_close(*index, INDEX_LOCK));
            });
        }
    }

    /// False, with nothing taken, unless each index is where it was and all `is_current` once they
    /// are locked.
    ///
    /// # Safety
    /// The table is open, and unchanged. No index is dropped without an invalidation of its table.
    #[inline]
    pub(super) unsafe fn take(&self, is_current: impl Fn() -> bool) -> bool {
        // SAFETY: by the caller's promise.
        unsafe {
            let is_in_place = |&&(oid, known): &&(Oid, sys::Relation)| {
                let index = sys::index_open(oid, INDEX_LOCK);
                if index != known {
                    sys::index_close(index, INDEX_LOCK);
                }
                index == known
            };
            let opened = &self.indexes[..self.indexes.iter().take_while(is_in_place).count()];
            if opened.len() < self.indexes.len() || !is_current() {
                opened.iter().for_each(|(_, index)| sys::index_close(*index, INDEX_LOCK));
                return false;
            }
            sys::IncrTupleDescRefCount(self.descriptor);
        }
        true
    }
}
