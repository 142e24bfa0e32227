//! Reads the keys of a heap's row versions, live and dead, even once the catalog describes other rows.

use std::ptr::null_mut;

use schedule::retention::LocalXid;

use super::context::Memory;
use super::executor::{Place, remover};
use super::sys::HTSV_Result as Status;
use super::sys::submodules::htup::HeapTupleHeaderGetXmin;
use super::text::Text;
use super::{Oid, catalog, compat, datum, signals, sys};

const NO_LOCK: i32 = sys::NoLock as i32;

/// A table's file, and the format of the rows in it. The table must be locked against all others.
pub struct KeyedHeap {
    pub table: Oid,
    /// Counted from 0. There are none if the table has no key, or is no heap.
    pub columns: Vec<usize>,
    pub is_deferrable: bool,
    file: sys::RelFileNumber,
    descriptor: sys::TupleDesc,
    _memory: Memory,
}

/// What a transaction has done to a row version.
#[derive(Clone, Copy)]
pub enum Deed {
    /// It wrote the version, which is the current one.
    Wrote(LocalXid),
    /// It deleted or replaced it.
    Removed(LocalXid),
}

/// A row version that is live or retained.
pub struct Version<'a> {
    pub place: Place,
    pub writer: LocalXid,
    pub remover: Option<LocalXid>,
    /// Where an update put the next version.
    pub successor: Option<Place>,
    heap: &'a KeyedHeap,
    /// Its page is pinned.
    tuple: sys::HeapTuple,
}

impl Version<'_> {
    /// The digest of its key.
    pub fn key(&self) -> u64 {
        self.digest(&self.heap.columns)
    }

    /// The digest of all its values but generated ones.
    pub fn content(&self) -> u64 {
        let descriptor = self.heap.descriptor;
        // SAFETY: the descriptor lasts as long as the heap, and has that many columns.
        let columns = unsafe {
            Vec::from_iter((0..(*descriptor).natts as usize).filter(|column| {
                let attribute = compat::attribute(descriptor, *column);
                !attribute.attisdropped && attribute.attgenerated == 0
            }))
        };
        self.digest(&columns)
    }

    fn digest(&self, columns: &[usize]) -> u64 {
        let descriptor = self.heap.descriptor;
        // SAFETY: the descriptor is the tuple's, and has these columns.
        unsafe {
            datum::digest(descriptor, columns, |column| {
                let mut is_null = false;
                let value =
                    sys::heap_getattr(self.tuple, column as i32 + 1, descriptor, &mut is_null);
                (!is_null).then_some(value)
            })
        }
    }
}

impl KeyedHeap {
    /// By the key that apply finds rows by.
    pub fn of(table: Oid) -> Self {
        Self::by(table, catalog::key_columns(table))
    }

    /// The table as the catalog describes it now, by the same columns.
    pub fn renewed(&self) -> Self {
        Self::by(self.table, self.columns.clone())
    }

    fn by(table: Oid, mut columns: Vec<usize>) -> Self {
        let memory = Memory::new(c"parallel_apply row format");
        // SAFETY: the relation is used only while it is open, and the copy is made in `memory`.
        unsafe {
            let relation = sys::table_open(table, NO_LOCK);
            let previous = sys::MemoryContextSwitchTo(memory.as_ptr());
            let descriptor = sys::CreateTupleDescCopyConstr((*relation).rd_att);
            sys::MemoryContextSwitchTo(previous);
            if (*relation).rd_tableam != sys::GetHeapamTableAmRoutine() {
                columns.clear();
            }
            let file = (*relation).rd_locator.relNumber;
            sys::table_close(relation, NO_LOCK);
            Self {
                table,
                columns,
                is_deferrable: catalog::is_key_deferrable(table),
                file,
                descriptor,
                _memory: memory,
            }
        }
    }

    pub fn column_names(&self) -> impl Iterator<Item = Text> {
        // SAFETY: a name is a C string.
        self.attributes().map(|column| unsafe { Text::from_ptr(column.attname.data.as_ptr()) })
    }

    /// Whether a value that stays the same has the same [digest](datum::digest) in both.
    pub fn has_types_like(&self, other: &Self) -> bool {
        let kind = |column: &sys::FormData_pg_attribute| {
            let mut modifier = column.atttypmod;
            // SAFETY: the function writes only the modifier.
            let find = || unsafe { sys::getBaseTypeAndTypmod(column.atttypid, &mut modifier) };
            match (!column.attisdropped).then(find)? {
                sys::INT2OID | sys::INT4OID | sys::INT8OID => Some((sys::INT8OID, -1)),
                sys::VARCHAROID | sys::TEXTOID => Some((sys::TEXTOID, -1)),
                base => Some((base, modifier)),
            }
        };
        self.attributes().map(kind).eq(other.attributes().map(kind))
    }

    fn attributes(&self) -> impl Iterator<Item = &sys::FormData_pg_attribute> {
        // SAFETY: the descriptor lasts as long as `self`, and a table never loses a column's place.
        self.columns.iter().map(|column| unsafe { compat::attribute(self.descriptor, *column) })
    }

    /// Passes `visit` each live version and each that `horizon` retains, with a way to get the digest
    /// of its key. Those of this transaction count as committed.
    pub fn scan(&self, horizon: LocalXid, mut visit: impl FnMut(Deed, &dyn Fn() -> u64)) {
        self.scan_versions(horizon, |version| {
            visit(version.remover.map_or(Deed::Wrote(version.writer), Deed::Removed), &|| {
                version.key()
            });
        });
    }

    /// The same, with all that is known of each.
    pub fn scan_versions(&self, horizon: LocalXid, mut visit: impl FnMut(&Version<'_>)) {
        assert!(!self.columns.is_empty());
        // SAFETY: the table is a heap whose file is still the one that the descriptor is for. The slot
        // pins the page of its tuple, whose header is read under the page's lock.
        unsafe {
            let relation = sys::table_open(self.table, NO_LOCK);
            assert_eq!((*relation).rd_locator.relNumber, self.file, "the table has been rewritten");
            let slot = sys::table_slot_create(relation, null_mut());
            let scan = sys::table_beginscan(relation, &raw mut sys::SnapshotAnyData, 0, null_mut());
            while sys::table_scan_getnextslot(scan, sys::ScanDirection::ForwardScanDirection, slot)
            {
                signals::check_for_interrupts();
                let held = slot.cast::<sys::BufferHeapTupleTableSlot>();
                let (tuple, buffer) = ((*held).base.tuple, (*held).buffer);
                sys::LockBuffer(buffer, sys::BUFFER_LOCK_SHARE as i32);
                let (header, place) = ((*tuple).t_data, Place::from_tid((*tuple).t_self));
                let is_removed =
                    match sys::HeapTupleSatisfiesVacuum(tuple, horizon.0.into(), buffer) {
                        Status::HEAPTUPLE_DEAD => None,
                        Status::HEAPTUPLE_LIVE | Status::HEAPTUPLE_INSERT_IN_PROGRESS => {
                            Some(false)
                        }
                        _ => Some(true),
                    };
                let version = is_removed.map(|is_removed| Version {
                    place,
                    writer: LocalXid(HeapTupleHeaderGetXmin(header).into_inner()),
                    remover: is_removed.then(|| remover(header)),
                    successor: Some(Place::from_tid((*header).t_ctid))
                        .filter(|next| is_removed && *next != place),
                    heap: self,
                    tuple,
                });
                sys::LockBuffer(buffer, sys::BUFFER_LOCK_UNLOCK as i32);
                version.iter().for_each(&mut visit);
            }
            sys::table_endscan(scan);
            sys::ExecDropSingleTupleTableSlot(slot);
            sys::table_close(relation, NO_LOCK);
        }
    }

    /// Rows that were removed before this transaction may be gone, whether or not any are retained.
    pub fn vacuum_horizon(&self) -> LocalXid {
        // SAFETY: the relation is used only while it is open.
        unsafe {
            let relation = sys::table_open(self.table, NO_LOCK);
            let horizon = sys::GetOldestNonRemovableTransactionId(relation);
            sys::table_close(relation, NO_LOCK);
            LocalXid(horizon.into_inner())
        }
    }
}
