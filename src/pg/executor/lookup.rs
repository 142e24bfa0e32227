//! Finding the row that an update or a delete means, alive or dead.

use std::cell::Cell;

use super::index_column;
use super::leaf::Leaf;
use super::row::{LazySlot, Row, SlotKind, Stamp};
use super::scan::{DirtySnapshot, Equality, IndexKeys, Scan};
use crate::pg::{Oid, compat, context, sys};

pub(super) struct Finder {
    keys: Option<IndexKeys>,
    /// Whether the index is the table's key. If not, only the whole row tells rows apart.
    by_key: bool,
    /// The columns that identify a row.
    columns: Vec<Equality>,
    snapshot: DirtySnapshot,
    scan: Scan,
    found: LazySlot,
    other: LazySlot,
    /// The place after that of the last row found, and whether that row was in such a place too.
    walk: Cell<(sys::ItemPointerData, bool)>,
}

impl Leaf {
    #[inline]
    fn finder(&self) -> &Finder {
        let index = self.mapping().index;
        self.state.enter();
        // SAFETY: the index and the scan are made in the state's memory, and are closed with it.
        self.finder.get_or_init(|| unsafe {
            let keys = (index != Oid::INVALID).then(|| {
                let is_locked = self.indexes().any(|open| (*open).rd_id == index);
                let lock = if is_locked { sys::NoLock } else { sys::RowExclusiveLock };
                let index = sys::index_open(index, lock as i32);
                IndexKeys::new(index, |key| index_column(index, key).is_some())
            });
            // Core picks the key if there is one. Their OIDs differ if it has just been reindexed.
            let by_key = keys.is_some() && self.has_key();
            let columns: Vec<usize> = match keys.as_ref().filter(|_| by_key) {
                Some(IndexKeys { index, .. }) => (0..(*(**index).rd_index).indnkeyatts as usize)
                    .filter_map(|key| index_column(*index, key))
                    .collect(),
                None => (0..(*(*self.relation).rd_att).natts as usize)
                    .filter(|column| {
                        let attribute = compat::attribute((*self.relation).rd_att, *column);
                        !attribute.attisdropped && attribute.attgenerated == 0
                    })
                    .collect(),
            };
            let equality =
                |column| Equality::new(column, compat::attribute((*self.relation).rd_att, column));
            let columns = columns.into_iter().map(equality).collect();
            let snapshot = DirtySnapshot::new();
            let scan = Scan::begin(self.relation, keys.as_ref(), snapshot.as_ptr());
            Finder {
                keys,
                by_key,
                columns,
                snapshot,
                scan,
                found: LazySlot::default(),
                other: LazySlot::default(),
                walk: Cell::default(),
            }
        })
    }

    /// The current version of the row that `search` identifies, once no other transaction is
    /// writing it. It is not locked.
    #[inline]
    pub fn find(&self, search: Row<'_>) -> Option<Row<'_>> {
        let finder = self.finder();
        let found = self.slot(&finder.found, SlotKind::Stored);
        let keys = self.aim(search);
        let (mut next, is_walking) = finder.walk.get();
        let mut is_found = is_walking && keys.is_some_and(|keys| self.is_at(next, keys, found));
        while !is_found || finder.snapshot.await_writer() {
            found.clear();
            finder.scan.restart(keys);
            is_found = self.next_match(&finder.scan, search, found);
            if !is_found && !self.exists(search) {
                return None;
            }
        }
        if finder.by_key && found.in_heap().is_some() {
            let place =
                |tid: sys::ItemPointerData| (tid.ip_blkid.bi_hi, tid.ip_blkid.bi_lo, tid.ip_posid);
            // SAFETY: the slot is live.
            let expected = std::mem::replace(&mut next, unsafe { *found.tid() });
            let is_walking = place(expected) == place(next);
            next.ip_posid += 1;
            finder.walk.set((next, is_walking));
        }
        Some(found)
    }

    /// A bulk statement changes rows in the order in which they are stored, which is often the same
    /// here. Since the key is unique, a live row that has it needs no index to confirm it.
    #[inline]
    fn is_at(&self, mut place: sys::ItemPointerData, keys: &IndexKeys, found: Row<'_>) -> bool {
        let snapshot = self.finder().snapshot.as_ptr();
        // SAFETY: the page exists, since the table has been locked from when a row was found on it.
        // A heap accepts any offset. The keys are on plain columns of the open index.
        unsafe {
            sys::table_tuple_fetch_row_version(self.relation, &mut place, snapshot, found.0)
                && self
                    .state
                    .per_change(|_| keys.hold(|key| found.get(index_column(keys.index, key)?)))
        }
    }

    /// A dirty scan misses a row if an update commits after it has passed the place of the new
    /// version and before it reaches the old. An MVCC scan sees exactly one of the two.
    fn exists(&self, search: Row<'_>) -> bool {
        let finder = self.finder();
        let other = self.slot(&finder.other, SlotKind::Stored);
        // SAFETY: the snapshot is active, and the memory current, until the scan has ended.
        context::with_scratch_memory(|| unsafe {
            sys::CommandCounterIncrement();
            sys::PushActiveSnapshot(sys::GetLatestSnapshot());
            let scan = Scan::begin(self.relation, finder.keys.as_ref(), sys::GetActiveSnapshot());
            scan.restart(finder.keys.as_ref());
            let exists = self.next_match(&scan, search, other);
            other.clear();
            scan.end();
            sys::PopActiveSnapshot();
            exists
        })
    }

    /// Who last deleted a row that `search` identifies, among the deletes that `horizon` retains.
    pub fn find_deleted(&self, search: Row<'_>, horizon: u32) -> Option<Stamp> {
        let finder = self.finder();
        let other = self.slot(&finder.other, SlotKind::Stored);
        other.in_heap()?;
        let horizon = sys::TransactionId::from(horizon);
        // SAFETY: the memory is current until the scan has ended. A row's visibility is judged
        // under its buffer's lock.
        unsafe {
            // An index has no entries for rows that were dead when it was built.
            let is_old = |keys: &&IndexKeys| {
                let created = sys::submodules::htup::HeapTupleHeaderGetXmin(
                    (*(*keys.index).rd_indextuple).t_data,
                );
                sys::TransactionIdPrecedes(created, horizon)
            };
            let keys = self.aim(search).filter(is_old);
            context::with_scratch_memory(|| {
                let scan = Scan::begin(self.relation, keys, &raw mut sys::SnapshotAnyData);
                scan.restart(keys);
                let mut latest: Option<Stamp> = None;
                while self.next_match(&scan, search, other) {
                    let (tuple, buffer) = other.in_heap()?;
                    sys::LockBuffer(buffer, sys::BUFFER_LOCK_SHARE as i32);
                    let is_retained = sys::HeapTupleSatisfiesVacuum(tuple, horizon, buffer)
                        == sys::HTSV_Result::HEAPTUPLE_RECENTLY_DEAD;
                    let deleter = is_retained.then(|| deleter((*tuple).t_data));
                    sys::LockBuffer(buffer, sys::BUFFER_LOCK_UNLOCK as i32);
                    let stamps = latest.into_iter().chain(deleter.map(Stamp::of));
                    latest = stamps.max_by_key(|stamp| stamp.commit.map(|(time, _)| time));
                }
                other.clear();
                scan.end();
                latest
            })
        }
    }

    /// Whether two rows have one key. Without a key, a row keeps its identity whatever changes.
    pub fn same_key(&self, left: Row<'_>, right: Row<'_>) -> bool {
        !self.finder().by_key || self.identical(left, right)
    }

    /// Unpins the last row found, so that others can prune its page.
    #[inline]
    pub fn let_go(&self) {
        if let Some(finder) = self.finder.get() {
            finder.found.existing().into_iter().for_each(Row::clear);
            finder.scan.let_go();
        }
    }

    pub(super) fn searched_index(&self) -> Option<sys::Relation> {
        Some(self.finder.get()?.keys.as_ref()?.index)
    }

    /// Unpins the index's page too, and forgets all that holds only while the table is locked.
    pub(super) fn unpin(&self) {
        self.end_run();
        if let Some(finder) = self.finder.get() {
            finder.walk.take();
            finder.scan.restart(finder.keys.as_ref());
        }
    }

    /// # Safety
    /// The leaf is not used again.
    pub(super) unsafe fn end_scans(&self) {
        if let Some(finder) = self.finder.get() {
            // SAFETY: by the caller's promise.
            unsafe {
                finder.scan.end();
                finder
                    .keys
                    .iter()
                    .for_each(|keys| sys::index_close(keys.index, sys::NoLock as i32));
            }
        }
    }

    #[inline]
    fn aim(&self, search: Row<'_>) -> Option<&IndexKeys> {
        let keys = self.finder().keys.as_ref()?;
        // SAFETY: the keys are on plain columns of the open index.
        keys.set(|key| search.get(unsafe { index_column(keys.index, key) }?));
        Some(keys)
    }

    #[inline]
    fn next_match(&self, scan: &Scan, search: Row<'_>, row: Row<'_>) -> bool {
        let is_exact =
            matches!(scan, Scan::Index(_)) && self.finder.get().is_some_and(|finder| finder.by_key);
        while scan.next(row) {
            if is_exact || self.identical(row, search) {
                return true;
            }
        }
        false
    }

    fn identical(&self, left: Row<'_>, right: Row<'_>) -> bool {
        let columns = &self.finder.get().expect("callers have made the finder").columns;
        self.state.per_change(|_| columns.iter().all(|column| column.holds(left, right)))
    }
}

/// # Safety
/// `header` is that of a deleted or updated tuple, whose buffer is locked.
unsafe fn deleter(header: sys::HeapTupleHeader) -> sys::TransactionId {
    // SAFETY: by the caller's promise.
    unsafe {
        if u32::from((*header).t_infomask) & sys::HEAP_XMAX_IS_MULTI != 0 {
            sys::HeapTupleGetUpdateXid(header)
        } else {
            (*header).t_choice.t_heap.t_xmax
        }
    }
}
