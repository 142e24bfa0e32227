//! Runs a query over the row versions that some transactions have made or removed, live or dead.

use std::cell::Cell;
use std::ffi::c_char;
use std::ptr::null_mut;

use schedule::retention::LocalXid;

use super::sys::HTSV_Result as Status;
use super::sys::submodules::htup::HeapTupleHeaderGetXmin;
use super::text::Text;
use super::{Oid, compat, context, executor, query, signals, sys, xact};

/// Each query is given this many versions, or as many as make this many bytes.
const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

const LOCK: i32 = sys::AccessShareLock as i32;

pub struct Versions<'a> {
    /// It holds rows itself. No privilege is checked.
    pub table: Oid,
    /// The names of the columns that the query reads. All others are NULL.
    pub columns: &'a [Text],
    /// A snapshot that sees none of those transactions must be keeping their versions from VACUUM.
    pub is_by: &'a dyn Fn(LocalXid) -> bool,
    /// Set if one of them has updated a row with a TOASTed value, which may not have been logged.
    pub has_partial_update: &'a Cell<bool>,
}

impl Versions<'_> {
    /// Runs `sql` with some of them at a time as `$1`, an array of the table's rows, and passes its rows to
    /// `take`. False if that has returned false, or the table is no heap.
    pub fn query<const N: usize>(
        &self,
        sql: &Text,
        mut take: impl FnMut(Vec<[Text; N]>) -> bool,
    ) -> bool {
        xact::assert_open();
        // SAFETY: the relation is used only while it is open. Each batch is an array of its rows, in
        // memory that lasts until the query has run.
        unsafe {
            let relation = sys::table_open(self.table, LOCK);
            if (*relation).rd_tableam != sys::GetHeapamTableAmRoutine() {
                sys::table_close(relation, LOCK);
                return false;
            }
            let (row_type, slot) =
                ((*(*relation).rd_rel).reltype, sys::table_slot_create(relation, null_mut()));
            let scan = sys::table_beginscan(relation, &raw mut sys::SnapshotAnyData, 0, null_mut());
            let is_read = Vec::from_iter((0..(*(*relation).rd_att).natts as usize).map(|column| {
                let name = compat::attribute((*relation).rd_att, column).attname.data.as_ptr();
                self.columns.contains(&Text::from_ptr(name))
            }));
            let logs_whole_rows =
                (*(*relation).rd_rel).relreplident as u8 == sys::REPLICA_IDENTITY_FULL;
            let (mut has_more, mut goes_on) = (true, true);
            while has_more && goes_on {
                context::with_scratch_memory(|| {
                    let (mut rows, mut bytes) = (Vec::new(), 0);
                    while rows.len() < BATCH_ROWS && bytes < BATCH_BYTES {
                        signals::check_for_interrupts();
                        has_more = sys::table_scan_getnextslot(
                            scan,
                            sys::ScanDirection::ForwardScanDirection,
                            slot,
                        );
                        if !has_more {
                            break;
                        }
                        let [is_made, is_removed] =
                            writers(slot).map(|it| it.is_some_and(self.is_by));
                        if is_made && !logs_whole_rows && is_toasted_update(slot) {
                            self.has_partial_update.set(true);
                        }
                        if is_made || is_removed {
                            let row = copy_of(slot, &is_read);
                            bytes += pgrx::varsize_any(row.cast_mut_ptr());
                            rows.push(row);
                        }
                    }
                    if !rows.is_empty() {
                        let (count, alignment) =
                            (rows.len() as i32, sys::TYPALIGN_DOUBLE as c_char);
                        let array = sys::construct_array(
                            rows.as_mut_ptr(),
                            count,
                            row_type,
                            -1,
                            false,
                            alignment,
                        );
                        goes_on = take(query::rows_given(
                            sql,
                            Some((sys::get_array_type(row_type), array.into())),
                        ));
                    }
                });
            }
            sys::table_endscan(scan);
            sys::ExecDropSingleTupleTableSlot(slot);
            sys::table_close(relation, LOCK);
            goes_on
        }
    }
}

/// The transactions that made and removed a version, unless they are known to have aborted.
///
/// # Safety
/// The slot holds a tuple of a heap, whose page it pins.
unsafe fn writers(slot: *mut sys::TupleTableSlot) -> [Option<LocalXid>; 2] {
    let held = slot.cast::<sys::BufferHeapTupleTableSlot>();
    // SAFETY: by the caller's promise. The header is read under the page's lock.
    unsafe {
        let (tuple, buffer) = ((*held).base.tuple, (*held).buffer);
        sys::LockBuffer(buffer, sys::BUFFER_LOCK_SHARE as i32);
        let maker = Some(LocalXid(HeapTupleHeaderGetXmin((*tuple).t_data).into_inner()));
        let writers = match sys::HeapTupleSatisfiesVacuum(tuple, sys::InvalidTransactionId, buffer)
        {
            Status::HEAPTUPLE_DEAD => [None; 2],
            Status::HEAPTUPLE_LIVE | Status::HEAPTUPLE_INSERT_IN_PROGRESS => [maker, None],
            _ => [maker, Some(executor::remover((*tuple).t_data))],
        };
        sys::LockBuffer(buffer, sys::BUFFER_LOCK_UNLOCK as i32);
        writers
    }
}

/// Whether an update made the version, and it has a value out of line.
///
/// # Safety
/// As for [`writers`].
unsafe fn is_toasted_update(slot: *mut sys::TupleTableSlot) -> bool {
    const BOTH: u32 = sys::HEAP_UPDATED | sys::HEAP_HASEXTERNAL;
    let held = slot.cast::<sys::BufferHeapTupleTableSlot>();
    // SAFETY: by the caller's promise. These bits never change.
    u32::from(unsafe { (*(*(*held).base.tuple).t_data).t_infomask }) & BOTH == BOTH
}

/// A row as a value, with only the columns that are read.
///
/// # Safety
/// The slot holds a row, with as many columns as `is_read` has, and whose TOAST values are there.
unsafe fn copy_of(slot: *mut sys::TupleTableSlot, is_read: &[bool]) -> sys::Datum {
    // SAFETY: by the caller's promise. The values are only read.
    unsafe {
        sys::slot_getsomeattrs_int(slot, is_read.len() as i32);
        let is_null = |column: usize| !is_read[column] || *(*slot).tts_isnull.add(column);
        let mut nulls = Vec::from_iter((0..is_read.len()).map(is_null));
        let tuple = sys::heap_form_tuple(
            (*slot).tts_tupleDescriptor,
            (*slot).tts_values,
            nulls.as_mut_ptr(),
        );
        sys::HeapTupleHeaderGetDatum((*tuple).t_data)
    }
}
