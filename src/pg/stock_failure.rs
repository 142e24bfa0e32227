//! Sees the error that ends a stock apply worker, or one of stock's own parallel workers.

use std::cell::Cell;

use pgoutput::Lsn;

use super::error::Report;
use super::process::Pid;
use super::{Oid, sys};

pub struct StockFailure {
    pub subscription: Oid,
    /// The process itself, or the one that it works for.
    pub apply_worker: Pid,
    pub report: Report,
    /// How far the process has read a stream of its own.
    pub received: Lsn,
}

type Hook = fn(&StockFailure);

thread_local! {
    static HOOK: Cell<Option<Hook>> = const { Cell::new(None) };
}

static mut NEXT_LOG_HOOK: sys::emit_log_hook_type = None;

/// `hook` is called as the error is logged, and must not raise another.
pub fn install(hook: Hook) {
    HOOK.set(Some(hook));
    // SAFETY: this global is there for preloaded libraries to chain into.
    unsafe {
        NEXT_LOG_HOOK = sys::emit_log_hook;
        sys::emit_log_hook = Some(on_log);
    }
}

unsafe extern "C-unwind" fn on_log(data: *mut sys::ErrorData) {
    // SAFETY: the error is the one that is being logged.
    unsafe {
        if let Some((failure, hook)) = failure(&*data).zip(HOOK.get()) {
            hook(&failure);
        }
        if let Some(next) = NEXT_LOG_HOOK {
            next(data);
        }
    }
}

/// # Safety
/// Each string of `data` is null or valid.
unsafe fn failure(data: &sys::ErrorData) -> Option<StockFailure> {
    // SAFETY: by the caller's promise. The pointer is null or to a slot, which is never unmapped.
    unsafe {
        let worker = sys::MyLogicalRepWorker.as_ref()?;
        // A process that is exiting may have given its slot up. Only table sync has a relation.
        let applies =
            !sys::MyProc.is_null() && worker.proc_ == sys::MyProc && worker.relid == Oid::INVALID;
        if !applies || ![sys::PGERROR, sys::FATAL].contains(&(data.elevel as u32)) {
            return None;
        }
        let has_stream = !sys::LogRepWorkerWalRcvConn.is_null();
        let is_parallel = worker.leader_pid != sys::InvalidPid;
        Some(StockFailure {
            subscription: worker.subid,
            apply_worker: Pid(if is_parallel { worker.leader_pid } else { sys::MyProcPid }),
            report: Report::copy(data),
            received: if has_stream { Lsn(worker.last_lsn) } else { Lsn::INVALID },
        })
    }
}
