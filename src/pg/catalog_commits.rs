//! Remembers the transactions that wrote nothing but catalogs, such as autovacuum's ANALYZE and
//! `ALTER SUBSCRIPTION`. In the commit log they look like any other local writer.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use schedule::retention::LocalXid;

use super::shmem::SharedSlice;
use super::{context, sys, xact};

/// The modes under which no row is written, as a mask.
const READERS_LOCKS: sys::LOCKMASK =
    1 << sys::AccessShareLock | 1 << sys::RowShareLock | 1 << sys::ShareUpdateExclusiveLock;

/// Each full ID is in the place that it names, until a later one takes that.
static RECENT: SharedSlice<AtomicU64> =
    SharedSlice::new(c"parallel_apply catalog commits", || 1024);
static IS_WANTED: OnceLock<fn() -> bool> = OnceLock::new();

/// Has every process note such commits while `is_wanted` says so. Call it while preloading.
pub fn watch(is_wanted: fn() -> bool) {
    RECENT.reserve();
    IS_WANTED.get_or_init(|| is_wanted);
    // SAFETY: the callback needs no argument.
    unsafe { sys::RegisterXactCallback(Some(on_event), std::ptr::null_mut()) };
}

/// It may have been forgotten.
pub fn includes(xid: LocalXid) -> bool {
    let xid = xact::with_epoch(xid);
    place(xid).load(SeqCst) == xid
}

fn place(xid: u64) -> &'static AtomicU64 {
    &RECENT.get()[xid as usize % RECENT.get().len()]
}

#[pgrx::pg_guard]
unsafe extern "C-unwind" fn on_event(event: sys::XactEvent::Type, _argument: *mut c_void) {
    if event != sys::XactEvent::XACT_EVENT_PRE_COMMIT {
        return;
    }
    // SAFETY: takes no pointers.
    let xid = unsafe { sys::GetTopFullTransactionIdIfAny() }.value;
    if xid != 0
        && has_counted_only_catalogs()
        && IS_WANTED.get().is_some_and(|is_wanted| is_wanted())
        && !has_lock_to_write()
    {
        place(xid).store(xid, SeqCst);
    }
}

/// The statistics are cheap to ask, but a superuser can turn them off for part of a transaction.
fn has_counted_only_catalogs() -> bool {
    // SAFETY: a transaction is open, and has no subtransaction. The list lasts as long as it does.
    unsafe {
        let first = (*sys::pgstat_get_xact_stack_level(1)).first.as_ref();
        let mut tables = std::iter::successors(first, |table| table.next.as_ref());
        first.is_some() && tables.all(|table| is_catalog((*table.parent).id.to_u32()))
    }
}

/// Whoever has written a row keeps the lock on its table until the end.
fn has_lock_to_write() -> bool {
    // SAFETY: the array has that many elements, and lies in the scratch context.
    context::with_scratch_memory(|| unsafe {
        let all = *sys::GetLockStatusData();
        std::slice::from_raw_parts(all.locks, all.nelements as usize).iter().any(|lock| {
            lock.pid == sys::MyProcPid
                && u32::from(lock.locktag.locktag_type) == sys::LockTagType::LOCKTAG_RELATION
                && !is_catalog(lock.locktag.locktag_field2)
                && lock.holdMask & !READERS_LOCKS != 0
        })
    })
}

fn is_catalog(relation: u32) -> bool {
    relation < sys::FirstUnpinnedObjectId
}
