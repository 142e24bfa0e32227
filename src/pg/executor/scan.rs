//! Scans for rows that equal given values, with or without an index.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::ptr::null_mut;

use schedule::retention::LocalXid;

use super::compare::is_true;
use super::row::{Format, Kind, Loan, Row, StoredSlot};
use crate::pg::{compat, context, row_wait, signals, sys};

pub(super) const FORWARD: sys::ScanDirection::Type = sys::ScanDirection::ForwardScanDirection;

/// The table column, counted from 0, that an index has as its key `key`. `None` for an expression.
///
/// # Safety
/// `index` is open, and has more than `key` columns.
#[inline]
pub(super) unsafe fn index_column(index: sys::Relation, key: usize) -> Option<usize> {
    // SAFETY: by the caller's promise.
    let number = unsafe { *(&raw const (*(*index).rd_index).indkey.values).cast::<i16>().add(key) };
    usize::try_from(number - 1).ok()
}

/// Equality conditions on some of an index's key columns.
pub(super) struct Keys {
    index: sys::Relation,
    keys: RefCell<Vec<sys::ScanKeyData>>,
}

impl Keys {
    /// # Safety
    /// `index` stays open, and the current memory context lives, as long as the result.
    pub(super) unsafe fn new(index: sys::Relation, wanted: impl Fn(usize) -> bool) -> Self {
        // SAFETY: the arrays have an element for each key column.
        unsafe {
            let columns = (0..(*(*index).rd_index).indnkeyatts as usize).filter(|key| wanted(*key));
            let keys = columns.map(|column| {
                let (family, input) =
                    (*(*index).rd_opfamily.add(column), *(*index).rd_opcintype.add(column));
                let strategy = compat::equality_strategy((*(*index).rd_rel).relam, family);
                let operator = sys::get_opfamily_member(family, input, input, strategy as i16);
                let (mut key, function) = (sys::ScanKeyData::default(), sys::get_opcode(operator));
                sys::ScanKeyInit(&mut key, column as i16 + 1, strategy, function, 0.into());
                key.sk_collation = *(*index).rd_indcollation.add(column);
                key
            });
            Self { index, keys: RefCell::new(keys.collect()) }
        }
    }

    /// Sets the value to look for in each key column.
    #[inline]
    pub(super) fn set(&self, value: impl Fn(usize) -> Option<sys::Datum>) {
        for key in self.keys.borrow_mut().iter_mut() {
            let value = value(key.sk_attno as usize - 1);
            key.sk_argument = value.unwrap_or(sys::Datum::null());
            key.sk_flags =
                if value.is_some() { 0 } else { (sys::SK_ISNULL | sys::SK_SEARCHNULL) as i32 };
        }
    }

    /// # Safety
    /// `scan` is a live scan of the index, begun for as many conditions.
    #[inline]
    pub(super) unsafe fn restart(&self, scan: sys::IndexScanDesc) {
        let mut keys = self.keys.borrow_mut();
        // SAFETY: by the caller's promise. The scan copies the conditions.
        unsafe { sys::index_rescan(scan, keys.as_mut_ptr(), keys.len() as i32, null_mut(), 0) };
    }

    /// What `row` has in a key column, unless that is an expression.
    #[inline]
    fn value(&self, row: Row<'_>, key: usize) -> Option<sys::Datum> {
        // SAFETY: the index is open, and `key` is the number of one of these conditions.
        row.get(unsafe { index_column(self.index, key) }?)
    }
}

struct Scan {
    descriptor: Descriptor,
    /// The row that the values it looks for point into. `None` until it is started.
    sought: Cell<Option<Loan>>,
    /// An index allocates in the current context as it goes.
    memory: sys::MemoryContext,
}

enum Descriptor {
    Index(sys::IndexScanDesc),
    Table(sys::TableScanDesc),
}

impl Scan {
    /// # Safety
    /// `table` is open and `keys` are of one of its indexes. They, `snapshot` and the current
    /// memory context outlive the scan, and the same `keys` are passed to [`Scan::restart`].
    unsafe fn begin(table: sys::Relation, keys: Option<&Keys>, snapshot: sys::Snapshot) -> Self {
        // SAFETY: by the caller's promise.
        unsafe {
            let descriptor = match keys {
                Some(Keys { index, keys }) => {
                    let count = keys.borrow().len();
                    Descriptor::Index(compat::begin_index_scan(table, *index, snapshot, count))
                }
                None => Descriptor::Table(sys::table_beginscan(table, snapshot, 0, null_mut())),
            };
            Self { descriptor, sought: None.into(), memory: sys::CurrentMemoryContext }
        }
    }

    #[inline]
    fn restart(&self, keys: Option<&Keys>, sought: Option<Loan>) {
        self.sought.set(sought);
        // SAFETY: the scan is live, and copies the keys.
        unsafe {
            sys::CurrentMemoryContext = self.memory;
            match (&self.descriptor, keys) {
                (Descriptor::Index(scan), Some(keys)) => keys.restart(*scan),
                (Descriptor::Table(scan), None) => sys::table_rescan(*scan, null_mut()),
                _ => unreachable!("a scan is restarted with the keys that it began with"),
            }
        }
    }

    /// # Safety
    /// The scan is not used again.
    unsafe fn end(&self) {
        // SAFETY: by the caller's promise.
        unsafe {
            match self.descriptor {
                Descriptor::Index(scan) => sys::index_endscan(scan),
                Descriptor::Table(scan) => sys::table_endscan(scan),
            }
        }
    }
}

/// A scan in progress. Its rows outlast it.
pub struct Cursor<'s, 'c> {
    scan: &'s Scan,
    format: &'c Format,
}

impl<'c> Cursor<'_, 'c> {
    /// Lends `body` a scan of its own.
    ///
    /// # Safety
    /// As for [`Scan::begin`]. The keys are set to values of `sought`, a row of this executor.
    pub(super) unsafe fn lend<T>(
        format: &'c Format,
        keys: Option<&Keys>,
        sought: Loan,
        snapshot: sys::Snapshot,
        body: impl FnOnce(&Cursor<'_, 'c>) -> T,
    ) -> T {
        // SAFETY: by the caller's promise.
        unsafe {
            let scan = Scan::begin(format.relation, keys, snapshot);
            scan.restart(keys, Some(sought));
            let result = body(&Cursor { scan: &scan, format });
            scan.end();
            result
        }
    }

    /// Whether it returns only rows whose indexed columns have the values sought.
    #[inline]
    pub fn uses_index(&self) -> bool {
        matches!(self.scan.descriptor, Descriptor::Index(_))
    }

    #[inline]
    pub fn next(&self, slot: &StoredSlot) -> Option<Row<'c>> {
        signals::check_for_interrupts();
        let row = self.format.receive(slot, Kind::Found);
        assert!(self.scan.sought.get().is_some_and(Loan::holds), "the values sought are gone");
        // SAFETY: the scan is live and started, and the slot is for its table's rows.
        let is_found = unsafe {
            sys::CurrentMemoryContext = self.scan.memory;
            match self.scan.descriptor {
                Descriptor::Index(scan) => sys::index_getnext_slot(scan, FORWARD, row.slot()),
                Descriptor::Table(scan) => sys::table_scan_getnextslot(scan, FORWARD, row.slot()),
            }
        };
        keep_if(is_found, row)
    }
}

#[inline]
pub(super) fn keep_if(is_found: bool, row: Row<'_>) -> Option<Row<'_>> {
    if !is_found {
        row.clear();
    }
    is_found.then_some(row)
}

/// A snapshot that also sees uncommitted work, and says whose it is.
pub struct DirtySnapshot(Box<UnsafeCell<sys::SnapshotData>>);

impl DirtySnapshot {
    pub(super) fn new() -> Self {
        let snapshot_type = sys::SnapshotType::SNAPSHOT_DIRTY;
        Self(Box::new(sys::SnapshotData { snapshot_type, ..Default::default() }.into()))
    }

    pub(super) fn as_ptr(&self) -> sys::Snapshot {
        self.0.get()
    }

    /// Whether the row last seen is being written by another transaction.
    #[inline]
    pub fn saw_writer(&self) -> bool {
        self.writer().is_some()
    }

    /// If so, waits for that to end, or at least for a while, and returns true: the scan must then
    /// start over.
    #[inline]
    pub fn await_writer(&self) -> bool {
        let Some((writer, token)) = self.writer() else { return false };
        // SAFETY: the row to name in an error is optional.
        unsafe {
            if !row_wait::may_queue() {
                row_wait::pause();
            } else if token != 0 {
                sys::SpeculativeInsertionWait(writer, token);
            } else {
                sys::XactLockTableWait(writer, null_mut(), null_mut(), sys::XLTW_Oper::XLTW_None);
            }
        }
        true
    }

    /// With the token of its insert, if that is speculative.
    #[inline]
    fn writer(&self) -> Option<(sys::TransactionId, u32)> {
        // SAFETY: no scan is running, so nothing else is using the snapshot.
        let sys::SnapshotData { xmin, xmax, speculativeToken, .. } = unsafe { *self.as_ptr() };
        let writer = if xmin != sys::InvalidTransactionId { xmin } else { xmax };
        (writer != sys::InvalidTransactionId).then_some((writer, speculativeToken))
    }
}

/// Looks for rows like a given one: by the plain columns of an index, or else among all rows.
/// Its scan stays open from one change to the next.
pub struct Search {
    pub(super) format: Format,
    keys: Option<Keys>,
    snapshot: DirtySnapshot,
    scan: Scan,
    /// Whether the scan has been started since it was last unpinned.
    is_started: Cell<bool>,
    is_in_heap: bool,
}

impl Search {
    /// # Safety
    /// `index` is an index of the relation, with a reference that the search takes over.
    pub(super) unsafe fn begin(format: &Format, index: Option<sys::Relation>) -> Self {
        format.state.enter();
        // SAFETY: the keys and the scan are made in the state's memory.
        unsafe {
            let keys =
                index.map(|index| Keys::new(index, |key| index_column(index, key).is_some()));
            let snapshot = DirtySnapshot::new();
            let scan = Scan::begin(format.relation, keys.as_ref(), snapshot.as_ptr());
            let slots = sys::table_slot_callbacks(format.relation);
            let is_in_heap = std::ptr::eq(slots, &raw const sys::TTSOpsBufferHeapTuple);
            Self { format: *format, keys, snapshot, scan, is_started: false.into(), is_in_heap }
        }
    }

    /// The columns by which the index is searched.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        // SAFETY: the index is open.
        self.index().into_iter().flat_map(|index| unsafe {
            (0..(*(*index).rd_index).indnkeyatts as usize)
                .filter_map(move |key| index_column(index, key))
        })
    }

    #[inline]
    pub fn is_in_heap(&self) -> bool {
        self.is_in_heap
    }

    /// That of [`start`](Self::start), and of rows that are fetched by their place.
    #[inline]
    pub fn snapshot(&self) -> &DirtySnapshot {
        &self.snapshot
    }

    #[inline]
    pub fn start<'c>(&'c self, like: Row<'c>) -> Cursor<'c, 'c> {
        self.aim(like);
        self.is_started.set(true);
        self.scan.restart(self.keys.as_ref(), Some(like.lend()));
        Cursor { scan: &self.scan, format: &self.format }
    }

    /// Whether there is an index, and it takes the rows as equal, with no NULL in its columns.
    #[inline]
    pub fn have_same_key(&self, left: Row<'_>, right: Row<'_>) -> bool {
        let Some(keys) = &self.keys else { return false };
        self.format.readable(left);
        self.format.readable(right);
        self.format.state.per_change(|_| {
            keys.keys.borrow_mut().iter_mut().all(|key| {
                let column = key.sk_attno as usize - 1;
                let values = keys.value(left, column).zip(keys.value(right, column));
                // SAFETY: both values are of the operator's type.
                values.is_some_and(|(left, right)| unsafe {
                    is_true(&mut key.sk_func, key.sk_collation, left, right)
                })
            })
        })
    }

    /// Scans what has been committed by now, and all that this transaction has done.
    pub fn scan_latest<'c, T>(
        &'c self,
        like: Row<'_>,
        body: impl FnOnce(&Cursor<'_, 'c>) -> T,
    ) -> T {
        self.aim(like);
        // SAFETY: the snapshot is active, and the memory lives, until the scan has ended.
        context::with_scratch_memory(|| unsafe {
            sys::CommandCounterIncrement();
            sys::PushActiveSnapshot(sys::GetLatestSnapshot());
            let (keys, snapshot) = (self.keys.as_ref(), sys::GetActiveSnapshot());
            let result = Cursor::lend(&self.format, keys, like.lend(), snapshot, body);
            sys::PopActiveSnapshot();
            result
        })
    }

    /// Scans all versions, dead ones too: those of every row, unless it is to `use_index`.
    pub fn scan_all<'c, T>(
        &'c self,
        like: Row<'_>,
        use_index: bool,
        body: impl FnOnce(&Cursor<'_, 'c>) -> T,
    ) -> T {
        self.aim(like);
        let keys = self.keys.as_ref().filter(|_| use_index);
        // SAFETY: the snapshot is static, and the memory lives until the scan has ended.
        context::with_scratch_memory(|| unsafe {
            Cursor::lend(&self.format, keys, like.lend(), &raw mut sys::SnapshotAnyData, body)
        })
    }

    /// Whether there is an index, and it was last defined before `xid` began, or by a transaction
    /// that `will_do`.
    pub fn index_predates(&self, xid: LocalXid, will_do: impl Fn(LocalXid) -> bool) -> bool {
        // SAFETY: the index is open.
        self.index().is_some_and(|index| unsafe {
            let header = (*(*index).rd_indextuple).t_data;
            let created = sys::submodules::htup::HeapTupleHeaderGetXmin(header);
            sys::TransactionIdPrecedes(created, xid.0.into())
                || will_do(LocalXid(created.into_inner()))
        })
    }

    /// Empties a slot, and unpins the page of its row.
    #[inline]
    pub fn clear(&self, slot: &StoredSlot) {
        self.format.clear(slot);
    }

    /// Ends the scan that was started, and unpins the table's page.
    #[inline]
    pub fn let_go(&self) {
        if let (Some(_), &Descriptor::Index(scan)) =
            (self.scan.sought.take(), &self.scan.descriptor)
        {
            // SAFETY: the scan is live, and is restarted before its next use.
            unsafe { sys::table_index_fetch_reset((*scan).xs_heapfetch) };
        }
    }

    /// Unpins the index's page too.
    pub(super) fn unpin(&self) {
        if self.is_started.take() {
            self.keys.iter().for_each(|keys| keys.set(|_| None));
            self.scan.restart(self.keys.as_ref(), None);
        }
    }

    pub(super) fn index(&self) -> Option<sys::Relation> {
        self.keys.as_ref().map(|keys| keys.index)
    }

    /// # Safety
    /// The search is not used again.
    pub(super) unsafe fn end(&self) {
        // SAFETY: by the caller's promise.
        unsafe {
            self.scan.end();
            self.index().into_iter().for_each(|index| sys::index_close(index, sys::NoLock as i32));
        }
    }

    #[inline]
    fn aim(&self, like: Row<'_>) {
        self.format.readable(like);
        self.keys.iter().for_each(|keys| keys.set(|key| keys.value(like, key)));
    }
}
