//! Fetches rows from a heap by their place, with no index.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::row::{Kind, Place, Row, StoredSlot};
use super::scan::{Search, keep_if};
use crate::pg::sys::submodules::htup::HeapTupleHeaderGetXmin;
use crate::pg::{compat, signals, sys};

const MAIN_FORK: sys::ForkNumber::Type = sys::ForkNumber::MAIN_FORKNUM;

impl Search {
    /// The live row at a place, if there is one.
    #[inline]
    pub fn fetch(&self, place: Place, slot: &StoredSlot) -> Option<Row<'_>> {
        // SAFETY: the snapshot is this search's own.
        unsafe { self.fetch_as_of(self.snapshot().as_ptr(), place, slot) }
    }

    /// The version at a place, whether or not it is live.
    pub fn fetch_version(&self, place: Place, slot: &StoredSlot) -> Option<Row<'_>> {
        // SAFETY: the snapshot is static.
        unsafe { self.fetch_as_of(&raw mut sys::SnapshotAnyData, place, slot) }
    }

    /// # Safety
    /// `snapshot` is live.
    #[inline]
    unsafe fn fetch_as_of(
        &self,
        snapshot: sys::Snapshot,
        place: Place,
        slot: &StoredSlot,
    ) -> Option<Row<'_>> {
        if !self.has_page(place) {
            return None;
        }
        let row = self.format.receive(slot, Kind::Found);
        let (table, tid) = (self.format.relation, &mut place.to_tid());
        // SAFETY: the page exists, a heap accepts any offset, and the slot is for its rows.
        keep_if(
            unsafe { sys::table_tuple_fetch_row_version(table, tid, snapshot, row.slot()) },
            row,
        )
    }

    /// Makes room on a page if that is needed, as an index scan would on its way to a row.
    #[inline]
    pub fn prune(&self, place: Place) {
        if self.has_page(place) {
            // SAFETY: the page exists. Nothing is pruned if this process has another pin on it.
            unsafe {
                let buffer = sys::ReadBuffer(self.format.relation, place.page());
                sys::heap_page_prune_opt(self.format.relation, buffer);
                sys::ReleaseBuffer(buffer);
            }
        }
    }

    /// Where committed updates, and this transaction's, have taken the row that was at a place.
    ///
    /// `heap_get_latest_tid` would fail on a dead version that points to a page which is gone.
    pub fn follow(&self, mut place: Place) -> Place {
        let mut updater = None;
        while let Some((next, xid)) = self.successor(place, updater) {
            (place, updater) = (next, Some(xid));
            signals::check_for_interrupts();
        }
        place
    }

    /// Where the version at a place was updated to, and by whom. `None` if it is live, was deleted,
    /// or is not the work of `writer`.
    fn successor(
        &self,
        place: Place,
        writer: Option<sys::TransactionId>,
    ) -> Option<(Place, sys::TransactionId)> {
        let mut tuple = sys::HeapTupleData { t_self: place.to_tid(), ..Default::default() };
        let (table, mut buffer) = (self.format.relation, sys::InvalidBuffer as sys::Buffer);
        // SAFETY: the page exists. A tuple that is found is pinned, and is read under the page's lock.
        unsafe {
            let any = &raw mut sys::SnapshotAnyData;
            if !self.has_page(place) || !sys::heap_fetch(table, any, &mut tuple, &mut buffer, false)
            {
                return None;
            }
            sys::LockBuffer(buffer, sys::BUFFER_LOCK_SHARE as i32);
            let (header, now) = (tuple.t_data, &raw mut sys::SnapshotSelfData);
            let (next, flags) =
                (Place::from_tid((*header).t_ctid), u32::from((*header).t_infomask));
            let is_replaced = next != place
                && writer.is_none_or(|xid| xid == HeapTupleHeaderGetXmin(header))
                && !sys::HeapTupleSatisfiesVisibility(&mut tuple, now, buffer)
                && flags & (sys::HEAP_XMAX_INVALID | sys::HEAP_XMAX_LOCK_ONLY) == 0;
            let updater = is_replaced.then(|| match flags & sys::HEAP_XMAX_IS_MULTI {
                0 => (*header).t_choice.t_heap.t_xmax,
                _ => sys::HeapTupleGetUpdateXid(header),
            });
            sys::UnlockReleaseBuffer(buffer);
            updater.map(|xid| (next, xid))
        }
    }

    /// Covers the table, and the bytes of a row's values in the index's columns.
    #[inline]
    pub fn hash_key(&self, row: Row<'_>) -> u64 {
        self.format.readable(row);
        let table = self.format.relation;
        // SAFETY: the relation is open, and each value is of its column's type.
        unsafe {
            self.columns().fold((*table).rd_id.to_u32().into(), |hash, column| {
                let attribute = compat::attribute((*table).rd_att, column);
                let word = row.get(column).map_or(0, |value| match attribute.attbyval {
                    true => value.value(),
                    false => self.format.state.per_change(|_| {
                        sys::datum_image_hash(value, false, attribute.attlen.into()) as usize
                    }),
                });
                xxh3_64_with_seed(&word.to_ne_bytes(), hash)
            })
        }
    }

    /// The size that this process last saw is forgotten when the table is truncated or rewritten,
    /// and neither can happen while it is locked. So only a page beyond that needs a system call.
    #[inline]
    fn has_page(&self, place: Place) -> bool {
        assert!(self.is_in_heap());
        let table = self.format.relation;
        // SAFETY: the relation is open, and its file handle is null or live.
        unsafe {
            let seen =
                (*table).rd_smgr.as_ref().map(|file| file.smgr_cached_nblocks[MAIN_FORK as usize]);
            seen.is_some_and(|pages| pages != sys::InvalidBlockNumber && place.page() < pages)
                || place.page() < sys::RelationGetNumberOfBlocksInFork(table, MAIN_FORK)
        }
    }
}
