//! Rows in tuple table slots.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use schedule::retention::LocalXid;

use super::state::State;
use crate::pg::sys::unguarded;
use crate::pg::{sys, xact};

/// A place for one row of values. It belongs to the relation that first fills it.
#[derive(Default)]
pub struct Slot(LazySlot);

/// As [`Slot`], for a row as the table stores it.
#[derive(Default)]
pub struct StoredSlot(LazySlot);

#[derive(Default)]
struct LazySlot(Cell<Option<(FormatId, NonNull<Contents>)>>);

/// The row that a slot holds now. The next use of that slot replaces it.
#[derive(Clone, Copy)]
pub struct Row<'c>(&'c Contents);

/// It lies in the executor's memory.
struct Contents {
    slot: *mut sys::TupleTableSlot,
    format: FormatId,
    kind: Cell<Kind>,
    /// Whether this transaction has locked the version that was found.
    is_locked: Cell<bool>,
    /// Goes up whenever the values may have been freed.
    version: Cell<u64>,
    /// The rows whose values this one points to.
    lenders: Cell<[Option<Loan>; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Values,
    /// A version in the table, whose page is pinned.
    Found,
    /// A copy that is yet to be inserted.
    Staged,
    Inserted,
}

/// One version of a row's values. It is looked at only while their executor is open.
#[derive(Clone, Copy)]
pub(super) struct Loan(NonNull<Contents>, u64);

impl Loan {
    #[inline]
    pub(super) fn holds(self) -> bool {
        // SAFETY: the contents last as long as the executor.
        let lender = unsafe { self.0.as_ref() };
        lender.version.get() == self.1 && lender.loans_hold()
    }
}

impl Contents {
    #[inline]
    fn loans_hold(&self) -> bool {
        let [first, second] = self.lenders.get();
        first.is_none_or(Loan::holds) && second.is_none_or(Loan::holds)
    }
}

/// No two in a process are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FormatId(u64);

/// The rows of one relation in one executor.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub(super) state: State,
    pub(super) relation: sys::Relation,
    pub(super) id: FormatId,
    /// Another whose rows are laid out alike, or else `id` again.
    twin: FormatId,
}

impl Format {
    /// # Safety
    /// `relation` is open as long as `state` is, and `twin` is of the same state and layout.
    pub(super) unsafe fn new(state: State, relation: sys::Relation, twin: Option<&Self>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = FormatId(NEXT.fetch_add(1, Relaxed));
        Self { state, relation, id, twin: twin.map_or(id, |twin| twin.id) }
    }

    /// The slot of a row that can be read as one of this relation's.
    #[inline]
    #[track_caller]
    pub(super) fn readable(&self, row: Row<'_>) -> *mut sys::TupleTableSlot {
        assert!(row.0.format == self.id || row.0.format == self.twin, "the row is another table's");
        row.intact()
    }

    /// The same, for a row that is to be changed or written.
    #[inline]
    #[track_caller]
    pub(super) fn values(&self, row: Row<'_>) -> *mut sys::TupleTableSlot {
        assert_eq!(row.0.kind.get(), Kind::Values);
        self.readable(row)
    }

    /// The same, for a row that was found in this very relation.
    #[inline]
    #[track_caller]
    pub(super) fn found(&self, row: Row<'_>) -> *mut sys::TupleTableSlot {
        assert_eq!((row.0.format, row.0.kind.get()), (self.id, Kind::Found));
        row.intact()
    }

    /// Makes a row of values in `slot`.
    ///
    /// # Safety
    /// Each value is of its column's type, and is one of a lender's or lasts as long as the change.
    /// The lenders are this executor's.
    #[inline]
    pub(super) unsafe fn fill(
        &self,
        slot: &Slot,
        lenders: [Option<Loan>; 2],
        value: impl Fn(usize) -> Option<sys::Datum>,
    ) -> Row<'_> {
        // SAFETY: the state drops the slot with its others.
        let row = self.bind(&slot.0, || unsafe {
            let (layout, kind) = ((*self.relation).rd_att, &raw const sys::TTSOpsVirtual);
            sys::ExecInitExtraTupleSlot(self.state.0, layout, kind)
        });
        row.clear();
        row.0.lenders.set(lenders);
        // SAFETY: by the caller's promise. The slot is empty until all its columns are set.
        unsafe {
            (0..row.width()).for_each(|column| row.set(column, value(column)));
            unguarded::ExecStoreVirtualTuple(row.0.slot);
        }
        row
    }

    /// Readies `slot` for PostgreSQL to put a row of that kind in it.
    #[inline]
    pub(super) fn receive(&self, slot: &StoredSlot, kind: Kind) -> Row<'_> {
        // SAFETY: the state drops the slot with its others.
        let row = self.bind(&slot.0, || unsafe {
            sys::table_slot_create(self.relation, &raw mut (*self.state.0).es_tupleTable)
        });
        row.0.kind.set(kind);
        row.0.is_locked.set(false);
        row.end_loans();
        row
    }

    /// The row in `slot`, which must be of that kind.
    #[inline]
    pub(super) fn held(&self, slot: &StoredSlot, kind: Kind) -> Row<'_> {
        let row = self.bound(&slot.0).expect("the slot has been filled");
        assert_eq!(row.0.kind.get(), kind);
        row.intact();
        row
    }

    #[inline]
    pub(super) fn clear(&self, slot: &StoredSlot) {
        self.bound(&slot.0).into_iter().for_each(Row::clear);
    }

    #[inline]
    fn bound(&self, slot: &LazySlot) -> Option<Row<'_>> {
        let (format, contents) = slot.0.get()?;
        assert_eq!(format, self.id, "the slot is another table's");
        // SAFETY: the contents are in this executor's memory.
        Some(Row(unsafe { contents.as_ref() }))
    }

    #[inline]
    fn bind(&self, slot: &LazySlot, make: impl FnOnce() -> *mut sys::TupleTableSlot) -> Row<'_> {
        // SAFETY: the allocation is large enough and aligned, and lasts as long as the state.
        self.bound(slot).unwrap_or_else(|| unsafe {
            let previous = sys::MemoryContextSwitchTo((*self.state.0).es_query_cxt);
            let contents = NonNull::new_unchecked(sys::palloc(size_of::<Contents>()).cast());
            contents.write(Contents {
                slot: make(),
                format: self.id,
                kind: Kind::Values.into(),
                is_locked: false.into(),
                version: 0.into(),
                lenders: Cell::default(),
            });
            sys::MemoryContextSwitchTo(previous);
            slot.0.set(Some((self.id, contents)));
            Row(contents.as_ref())
        })
    }
}

/// Where in its table a row version is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    block: [u16; 2],
    offset: u16,
}

impl Place {
    /// The one after it on the same page.
    pub fn next(self) -> Self {
        Self { offset: self.offset + 1, ..self }
    }

    pub fn page_and_item(self) -> (u32, u16) {
        (self.page(), self.offset)
    }

    #[inline]
    pub(super) fn page(self) -> sys::BlockNumber {
        u32::from(self.block[0]) << 16 | u32::from(self.block[1])
    }

    #[inline]
    pub(in crate::pg) fn from_tid(tid: sys::ItemPointerData) -> Self {
        Self { block: [tid.ip_blkid.bi_hi, tid.ip_blkid.bi_lo], offset: tid.ip_posid }
    }

    pub(super) fn to_tid(self) -> sys::ItemPointerData {
        let [bi_hi, bi_lo] = self.block;
        sys::ItemPointerData { ip_blkid: sys::BlockIdData { bi_hi, bi_lo }, ip_posid: self.offset }
    }
}

/// What has become of a row version.
#[derive(Clone, Copy)]
pub struct Fate {
    /// The transaction that deleted or updated it.
    pub remover: Option<LocalXid>,
    /// Where an update put the next version.
    pub successor: Option<Place>,
}

impl Row<'_> {
    /// It means something once the row has been found or written.
    #[inline]
    pub fn place(self) -> Place {
        // SAFETY: the slot is live.
        Place::from_tid(unsafe { *self.tid() })
    }

    /// The transaction that wrote a row that was found.
    #[inline]
    pub fn writer(self) -> LocalXid {
        let column = sys::MinTransactionIdAttributeNumber;
        // SAFETY: the slot holds a stored row; one without system columns raises an error.
        LocalXid(unsafe {
            match self.in_heap() {
                Some((tuple, _)) => (*(*tuple).t_data).t_choice.t_heap.t_xmin.into_inner(),
                None => sys::slot_getsysattr(self.0.slot, column, &mut false).value() as u32,
            }
        })
    }

    /// The transaction that deleted or updated a row that was found in a heap, if that has
    /// committed and `horizon` keeps the row from being removed.
    pub fn retained_deleter(self, horizon: LocalXid) -> Option<LocalXid> {
        self.fate(Some(horizon))?.remover.filter(|remover| !xact::is_own(*remover))
    }

    /// What committed transactions, and this one, have done to a row that was found in a heap. `None`
    /// if none of them made it, or if it is dead and `horizon` does not keep it from being removed.
    pub fn fate(self, horizon: Option<LocalXid>) -> Option<Fate> {
        use sys::HTSV_Result as State;
        let (tuple, buffer) = self.in_heap()?;
        let horizon = horizon.map_or(sys::InvalidTransactionId, |xid| xid.0.into());
        // SAFETY: the page is pinned, and the header is read under its lock.
        let (state, remover, next) = unsafe {
            sys::LockBuffer(buffer, sys::BUFFER_LOCK_SHARE as i32);
            let (header, state) =
                ((*tuple).t_data, sys::HeapTupleSatisfiesVacuum(tuple, horizon, buffer));
            let is_removed = matches!(
                state,
                State::HEAPTUPLE_RECENTLY_DEAD | State::HEAPTUPLE_DELETE_IN_PROGRESS
            );
            let remover = is_removed.then(|| remover(header));
            let next = Place::from_tid((*header).t_ctid);
            sys::LockBuffer(buffer, sys::BUFFER_LOCK_UNLOCK as i32);
            (state, remover, next)
        };
        let remover = match state {
            State::HEAPTUPLE_DEAD => return None,
            State::HEAPTUPLE_INSERT_IN_PROGRESS if !xact::is_own(self.writer()) => return None,
            State::HEAPTUPLE_DELETE_IN_PROGRESS => remover.filter(|xid| xact::is_own(*xid)),
            _ => remover,
        };
        Some(Fate {
            remover,
            successor: remover.and(Some(next)).filter(|next| *next != self.place()),
        })
    }

    /// The tuple and its buffer, if the row was found in a heap.
    #[inline]
    pub(super) fn in_heap(self) -> Option<(sys::HeapTuple, sys::Buffer)> {
        assert_eq!(self.0.kind.get(), Kind::Found);
        let slot = self.intact();
        // SAFETY: the operations identify the kind of slot.
        unsafe {
            let heap = slot.cast::<sys::BufferHeapTupleTableSlot>();
            std::ptr::eq((*slot).tts_ops, &raw const sys::TTSOpsBufferHeapTuple)
                .then(|| ((*heap).base.tuple, (*heap).buffer))
        }
    }

    #[inline]
    #[track_caller]
    fn intact(self) -> *mut sys::TupleTableSlot {
        assert!(!self.is_empty() && self.0.loans_hold(), "the row's values are gone");
        self.0.slot
    }

    /// The slot, whatever it holds.
    #[inline]
    pub(super) fn slot(self) -> *mut sys::TupleTableSlot {
        self.0.slot
    }

    #[inline]
    pub(super) fn tid(self) -> sys::ItemPointer {
        // SAFETY: the slot is live.
        unsafe { &raw mut (*self.0.slot).tts_tid }
    }

    #[inline]
    pub(super) fn width(self) -> usize {
        // SAFETY: the slot is live.
        unsafe { (*(*self.0.slot).tts_tupleDescriptor).natts as usize }
    }

    #[inline]
    fn is_empty(self) -> bool {
        // SAFETY: the slot is live.
        u32::from(unsafe { (*self.0.slot).tts_flags }) & sys::TTS_FLAG_EMPTY != 0
    }

    #[inline]
    pub(super) fn lend(self) -> Loan {
        Loan(self.0.into(), self.0.version.get())
    }

    pub(super) fn is_locked(self) -> bool {
        self.0.is_locked.get()
    }

    pub(super) fn set_locked(self, is_locked: bool) {
        self.0.is_locked.set(is_locked);
    }

    /// Call it before anything that may free the values.
    #[inline]
    pub(super) fn end_loans(self) {
        self.0.version.update(|version| version + 1);
    }

    /// The value may be followed only while the row is intact.
    #[inline]
    pub(super) fn get(self, column: usize) -> Option<sys::Datum> {
        assert!(column < self.width());
        let slot = self.0.slot;
        // SAFETY: the arrays have an element for each column, valid once it is deformed.
        unsafe {
            if (*slot).tts_nvalid as usize <= column {
                assert!(!self.is_empty(), "the row's values are gone");
                sys::slot_getsomeattrs_int(slot, self.width() as i32);
            }
            (!*(*slot).tts_isnull.add(column)).then(|| *(*slot).tts_values.add(column))
        }
    }

    /// # Safety
    /// This is a row of values, and the new one is as [`Format::fill`] needs them.
    #[inline]
    pub(super) unsafe fn set(self, column: usize, value: Option<sys::Datum>) {
        assert!(column < self.width());
        // SAFETY: the arrays have an element for each column.
        unsafe {
            *(*self.0.slot).tts_values.add(column) = value.unwrap_or(sys::Datum::null());
            *(*self.0.slot).tts_isnull.add(column) = value.is_none();
        }
    }

    /// Gives a row that has just been filled copies of its values.
    pub(super) fn materialize(self) {
        // SAFETY: the values can be read, and the slot copies them into its own memory.
        unsafe { sys::ExecMaterializeSlot(self.intact()) };
        self.0.lenders.take();
    }

    #[inline]
    pub(super) fn clear(self) {
        self.end_loans();
        if !self.is_empty() {
            // SAFETY: the slot is live.
            unsafe { sys::ExecClearTuple(self.0.slot) };
        }
    }
}

/// The transaction that deleted or updated a row version.
///
/// # Safety
/// One has, and the version's page is locked.
pub(in crate::pg) unsafe fn remover(header: sys::HeapTupleHeader) -> LocalXid {
    // SAFETY: by the caller's promise.
    let xid = unsafe {
        if u32::from((*header).t_infomask) & sys::HEAP_XMAX_IS_MULTI != 0 {
            sys::HeapTupleGetUpdateXid(header)
        } else {
            (*header).t_choice.t_heap.t_xmax
        }
    };
    LocalXid(xid.into_inner())
}
