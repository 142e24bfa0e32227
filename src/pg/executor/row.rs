//! Rows in tuple table slots.

use std::cell::Cell;
use std::marker::PhantomData;

use pgoutput::Timestamp;

use crate::pg::origin::OriginId;
use crate::pg::sys::unguarded;
use crate::pg::{sys, xact};

/// A row in one of a [`Table`](super::Table)'s slots. The next use of that slot replaces it.
#[derive(Clone, Copy)]
pub struct Row<'t>(pub(super) *mut sys::TupleTableSlot, PhantomData<&'t ()>);

/// The transaction that wrote or deleted a row version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub xid: u32,
    /// Unknown without `track_commit_timestamp`, before the commit, and long after it.
    pub commit: Option<(Timestamp, OriginId)>,
}

impl Stamp {
    pub(super) fn of(xid: sys::TransactionId) -> Self {
        let (mut time, mut origin) = (0, 0);
        // SAFETY: the function writes the two values.
        let is_known = xact::tracks_commit_timestamps()
            && unsafe { sys::TransactionIdGetCommitTsData(xid, &mut time, &mut origin) };
        Self {
            xid: xid.into_inner(),
            commit: is_known.then_some((Timestamp(time), OriginId(origin))),
        }
    }

    /// Whether it is known to have come from anywhere but this subscription.
    pub fn is_foreign(&self) -> bool {
        self.commit.is_some_and(|(_, origin)| origin != OriginId::current())
    }
}

impl Row<'_> {
    pub(super) fn of(slot: *mut sys::TupleTableSlot) -> Self {
        Self(slot, PhantomData)
    }

    /// Who wrote a row that was found in the table.
    pub fn stamp(self) -> Stamp {
        Stamp::of(self.xmin())
    }

    /// The same, if it is known to have come from anywhere but this subscription.
    #[inline]
    pub fn foreign_stamp(self) -> Option<Stamp> {
        xact::tracks_commit_timestamps().then(|| self.stamp()).filter(Stamp::is_foreign)
    }

    /// Whether both are the same stored version.
    pub fn is(self, other: Row<'_>) -> bool {
        // SAFETY: both slots are live.
        unsafe { sys::ItemPointerEquals(self.tid(), other.tid()) }
    }

    pub(super) fn xmin(self) -> sys::TransactionId {
        let column = sys::MinTransactionIdAttributeNumber;
        // SAFETY: the slot holds a stored row; one without system columns raises an error.
        unsafe {
            match self.in_heap() {
                Some((tuple, _)) => (*(*tuple).t_data).t_choice.t_heap.t_xmin,
                None => (sys::slot_getsysattr(self.0, column, &mut false).value() as u32).into(),
            }
        }
    }

    pub(super) fn tid(self) -> sys::ItemPointer {
        // SAFETY: the slot is live.
        unsafe { &raw mut (*self.0).tts_tid }
    }

    /// The tuple and its buffer, if the row was found in a heap.
    pub(super) fn in_heap(self) -> Option<(sys::HeapTuple, sys::Buffer)> {
        // SAFETY: the operations identify the kind of slot.
        unsafe {
            let slot = self.0.cast::<sys::BufferHeapTupleTableSlot>();
            std::ptr::eq((*self.0).tts_ops, &raw const sys::TTSOpsBufferHeapTuple)
                .then(|| ((*slot).base.tuple, (*slot).buffer))
        }
    }

    pub(super) fn width(self) -> usize {
        // SAFETY: the slot is live.
        unsafe { (*(*self.0).tts_tupleDescriptor).natts as usize }
    }

    #[inline]
    pub(super) fn get(self, column: usize) -> Option<sys::Datum> {
        assert!(column < self.width());
        // SAFETY: the arrays have an element for each column, valid once it is deformed.
        unsafe {
            if (*self.0).tts_nvalid as usize <= column {
                sys::slot_getsomeattrs_int(self.0, self.width() as i32);
            }
            (!*(*self.0).tts_isnull.add(column)).then(|| *(*self.0).tts_values.add(column))
        }
    }

    /// Changes a column of a virtual row.
    #[inline]
    pub(super) fn set(self, column: usize, value: Option<sys::Datum>) {
        assert!(column < self.width());
        // SAFETY: the arrays have an element for each column.
        unsafe {
            *(*self.0).tts_values.add(column) = value.unwrap_or(sys::Datum::null());
            *(*self.0).tts_isnull.add(column) = value.is_none();
        }
    }

    /// Makes this a virtual row with the given columns.
    #[inline]
    pub(super) fn fill(self, value: impl Fn(usize) -> Option<sys::Datum>) -> Self {
        self.clear();
        (0..self.width()).for_each(|column| self.set(column, value(column)));
        // SAFETY: the slot is empty, and all its columns are set.
        unsafe { unguarded::ExecStoreVirtualTuple(self.0) };
        self
    }

    #[inline]
    pub(super) fn clear(self) {
        // SAFETY: the slot is live.
        unsafe {
            if u32::from((*self.0).tts_flags) & sys::TTS_FLAG_EMPTY == 0 {
                sys::ExecClearTuple(self.0);
            }
        }
    }
}

/// A slot that is made on first use, and lasts as long as the executor state.
#[derive(Default)]
pub(super) struct LazySlot(Cell<*mut sys::TupleTableSlot>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SlotKind {
    Virtual,
    /// Can hold a row that is stored in the table.
    Stored,
}

impl LazySlot {
    /// # Safety
    /// The same `estate` and open `relation` are passed each time, and both outlive `self`.
    #[inline]
    pub(super) unsafe fn get(
        &self,
        estate: *mut sys::EState,
        relation: sys::Relation,
        kind: SlotKind,
    ) -> Row<'_> {
        if self.0.get().is_null() {
            // SAFETY: by the caller's promise. The executor state drops the slot with its others.
            unsafe {
                let previous = sys::MemoryContextSwitchTo((*estate).es_query_cxt);
                self.0.set(match kind {
                    SlotKind::Virtual => sys::ExecInitExtraTupleSlot(
                        estate,
                        (*relation).rd_att,
                        &raw const sys::TTSOpsVirtual,
                    ),
                    SlotKind::Stored => {
                        sys::table_slot_create(relation, &raw mut (*estate).es_tupleTable)
                    }
                });
                sys::MemoryContextSwitchTo(previous);
            }
        }
        Row::of(self.0.get())
    }

    pub(super) fn existing(&self) -> Option<Row<'_>> {
        (!self.0.get().is_null()).then_some(Row::of(self.0.get()))
    }
}
