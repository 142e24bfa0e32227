//! Enters many new rows into each B-tree in its own key order.
//!
//! Most of the cost of a random key is in reaching its leaf page. In order, one key's way there is
//! mostly that of the last.

use std::mem::MaybeUninit;
use std::ptr::null_mut;

use hashbrown::HashSet;

use super::index::Index;
use super::relation::ResultRelation;
use super::row::{FormatId, Kind, Place, Row, StoredSlot};
use crate::pg::context::new_memory_context;
use crate::pg::{memory, signals, sys};

/// The caller bounds the memory, so no sort is to use a file.
const SORT_KB: i32 = 1 << 20;

/// Rows that are in a table, and missing from its B-trees. No search of this transaction finds them,
/// and it must not commit, until they are [entered](ResultRelation::index_sorted).
pub struct Unindexed {
    relation: FormatId,
    /// It lies below the executor's, and has the sorts.
    memory: sys::MemoryContext,
    sorts: Vec<Sort>,
    /// In the order in which the rows came.
    places: Vec<Place>,
}

/// The entries for an index that [took them sorted](Index::takes_sorted) when the first row came.
/// That is not asked again: `REINDEX CONCURRENTLY` makes an open index cease to be deferrable.
struct Sort {
    /// Among the table's indexes.
    position: usize,
    is_unique: bool,
    entries: *mut sys::Tuplesortstate,
}

impl Unindexed {
    pub fn rows(&self) -> usize {
        self.places.len()
    }

    pub fn bytes(&self) -> usize {
        // SAFETY: the context lasts until this is consumed, or its executor is gone.
        let sorts = unsafe { sys::MemoryContextMemAllocated(self.memory, true) };
        sorts + self.places.capacity() * size_of::<Place>()
    }
}

impl ResultRelation {
    /// `None` if no index would gain.
    pub fn defer_indexes(&self) -> Option<Unindexed> {
        let sorted =
            Vec::from_iter(self.indexes().enumerate().filter(|(_, each)| each.takes_sorted()));
        sorted.first()?;
        // SAFETY: the indexes are open B-trees of this table, and the sorts are made in the new context.
        unsafe {
            let memory =
                new_memory_context((*self.format.state.0).es_query_cxt, c"parallel_apply sorts");
            sys::CurrentMemoryContext = memory;
            let begin = |(position, index): (usize, Index<'_>)| {
                let (table, is_unique) = (self.format.relation, (*index.info).ii_Unique);
                let entries = sys::tuplesort_begin_index_btree(
                    table,
                    index.relation,
                    false,
                    false,
                    SORT_KB,
                    null_mut(),
                    0,
                );
                Sort { position, is_unique, entries }
            };
            let sorts = sorted.into_iter().map(begin).collect();
            self.format.state.enter();
            Some(Unindexed { relation: self.format.id, memory, sorts, places: Vec::new() })
        }
    }

    /// As [`insert_staged`](Self::insert_staged), but leaves the B-trees for later. Any other index
    /// raises an error of its own for a duplicate.
    pub fn insert_unindexed(&self, slots: &[StoredSlot], unindexed: &mut Unindexed) {
        assert_eq!(unindexed.relation, self.format.id, "the rows are another table's");
        let sorted: Vec<Index<'_>> =
            unindexed.sorts.iter().map(|sort| self.index_of(sort)).collect();
        let has_others = self.indexes().count() > sorted.len();
        for row in self.store_staged(slots) {
            for (index, sort) in sorted.iter().zip(&unindexed.sorts) {
                let Some(mut entry) = index.entry(row) else { continue };
                let (values, nulls) = entry.as_mut_ptrs();
                // SAFETY: the values are the index's, and are copied into the sort's own memory.
                unsafe {
                    sys::tuplesort_putindextuplevalues(
                        sort.entries,
                        index.relation,
                        row.tid(),
                        values,
                        nulls,
                    )
                };
            }
            if has_others {
                assert!(!self.index_except(row, &sorted, None).may_clash);
            }
            memory::push(&mut unindexed.places, row.place());
            row.clear();
        }
    }

    /// Enters the rows, and then passes `examine` each that may have a duplicate, in the order in
    /// which they came.
    pub fn index_sorted(
        &self,
        unindexed: Unindexed,
        slot: &StoredSlot,
        mut examine: impl FnMut(Row<'_>),
    ) {
        let Unindexed { relation, memory, sorts, places } = unindexed;
        assert_eq!(relation, self.format.id, "the rows are another table's");
        let mut suspects = HashSet::new();
        self.format.state.enter();
        // SAFETY: each sort has the tuples that `btinsert` would form for its index, which is open.
        unsafe {
            for sort in sorts {
                let (table, index) = (self.format.relation, self.index_of(&sort).relation);
                let check = match sort.is_unique {
                    true => sys::IndexUniqueCheck::UNIQUE_CHECK_PARTIAL,
                    false => sys::IndexUniqueCheck::UNIQUE_CHECK_NO,
                };
                drain(sort.entries, |tuple| {
                    let is_unique = sys::_bt_doinsert(index, tuple, check, false, table);
                    if sort.is_unique && !is_unique {
                        suspects.insert(Place::from_tid((*tuple).t_tid));
                    }
                });
            }
            sys::MemoryContextDelete(memory);
        }
        for place in places.into_iter().filter(|place| suspects.contains(place)) {
            let (table, row) = (self.format.relation, self.format.receive(slot, Kind::Found));
            let (tid, any) = (&mut place.to_tid(), &raw mut sys::SnapshotAnyData);
            // SAFETY: the row is in this table, and the slot is for its rows.
            let is_found =
                unsafe { sys::table_tuple_fetch_row_version(table, tid, any, row.slot()) };
            assert!(is_found, "a row stays where it was inserted");
            examine(row);
            row.clear();
        }
    }

    fn index_of(&self, sort: &Sort) -> Index<'_> {
        self.indexes().nth(sort.position).expect("an executor keeps its indexes")
    }
}

/// Passes `enter` a copy of each tuple in order, and ends the sort.
///
/// Sorted tuples lie scattered in memory, so the next one is fetched while `enter` runs. That is
/// the end of the last one's life, hence the copy.
///
/// # Safety
/// `entries` is a sort of index tuples that has not been performed, and is not used again.
unsafe fn drain(entries: *mut sys::Tuplesortstate, mut enter: impl FnMut(sys::IndexTuple)) {
    const SIZE_MASK: usize = sys::INDEX_SIZE_MASK as usize;
    let mut room = MaybeUninit::<[u64; SIZE_MASK.div_ceil(size_of::<u64>())]>::uninit();
    let copy = room.as_mut_ptr().cast::<u8>();
    // SAFETY: by the caller's promise. There is room for a tuple of any size, and it is aligned.
    unsafe {
        sys::tuplesort_performsort(entries);
        let mut next = sys::tuplesort_getindextuple(entries, true);
        while !next.is_null() {
            signals::check_for_interrupts();
            copy.copy_from_nonoverlapping(next.cast(), usize::from((*next).t_info) & SIZE_MASK);
            next = sys::tuplesort_getindextuple(entries, true);
            #[cfg(target_arch = "x86_64")]
            std::arch::x86_64::_mm_prefetch(next.cast(), std::arch::x86_64::_MM_HINT_T0);
            enter(copy.cast());
        }
        sys::tuplesort_end(entries);
    }
}
