//! Tells which transactions were autovacuum's. Its ANALYZE commits like any local writer, though it
//! writes only catalogs.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use schedule::retention::LocalXid;

use super::shmem::SharedSlice;
use super::{sys, xact};

/// Each full ID is in the place that it names, until a later one takes that.
static RECENT: SharedSlice<AtomicU64> = SharedSlice::new(c"parallel_apply autovacuum", || 1024);

/// Call it while preloading.
pub fn watch() {
    RECENT.reserve();
    // SAFETY: the callback needs no argument.
    unsafe { sys::RegisterXactCallback(Some(on_event), std::ptr::null_mut()) };
}

/// It may have been forgotten.
pub fn has_committed(xid: LocalXid) -> bool {
    let xid = xact::with_epoch(xid);
    place(xid).load(SeqCst) == xid
}

fn place(xid: u64) -> &'static AtomicU64 {
    &RECENT.get()[xid as usize % RECENT.get().len()]
}

unsafe extern "C-unwind" fn on_event(event: sys::XactEvent::Type, _: *mut c_void) {
    // SAFETY: reads globals, and raises no error.
    unsafe {
        let is_autovacuum = sys::MyBackendType == sys::BackendType::B_AUTOVAC_WORKER;
        if is_autovacuum && event == sys::XactEvent::XACT_EVENT_PRE_COMMIT {
            let xid = sys::GetTopFullTransactionIdIfAny().value;
            if xid != 0 {
                place(xid).store(xid, SeqCst);
            }
        }
    }
}
