//! Steps that may fail without ending their transaction.

use std::time::Duration;

use super::error::{self, Report};
use super::text::text;
use super::{context, guc, sys, xact};

/// Runs `body` in a subtransaction. It must change nothing of Rust's that outlasts it.
pub(super) fn attempt(body: impl FnOnce()) -> Result<(), Box<Report>> {
    run(true, || error::catch(|| guc::within_level(body)))
}

/// As [`attempt`], but the subtransaction is rolled back even if it succeeds.
pub(super) fn undone<T>(body: impl FnOnce() -> T) -> Result<T, Box<Report>> {
    run(false, || error::catch(|| guc::within_level(body)))
}

/// Runs a user's statement in a subtransaction, in any process. The caller raises any error again.
pub(super) fn nested(body: impl FnOnce()) -> Result<(), Box<Report>> {
    // SAFETY: reads and writes a global. The caller's memory outlasts the subtransaction.
    unsafe {
        let memory = sys::CurrentMemoryContext;
        run(true, || {
            sys::CurrentMemoryContext = memory;
            error::intercept(body)
        })
    }
}

fn run<T>(
    may_commit: bool,
    body: impl FnOnce() -> Result<T, Box<Report>>,
) -> Result<T, Box<Report>> {
    xact::assert_open();
    // SAFETY: the subtransaction is ended on either way out, which also ends the level of settings.
    unsafe {
        let (memory, owner) = (sys::CurrentMemoryContext, sys::CurrentResourceOwner);
        sys::BeginInternalSubTransaction(std::ptr::null());
        let result = body();
        match may_commit && result.is_ok() {
            true => sys::ReleaseCurrentSubTransaction(),
            false => sys::RollbackAndReleaseCurrentSubTransaction(),
        }
        (sys::CurrentMemoryContext, sys::CurrentResourceOwner) = (memory, owner);
        result
    }
}

/// Sets it for the rest of an [`attempt`], or puts the configured one back.
pub(super) fn set_lock_timeout(timeout: Option<Duration>) {
    let millis = timeout.map(|timeout| text![timeout.as_millis().max(1).to_string()].to_c_string());
    guc::set_for_level(c"lock_timeout", millis.as_deref());
}

/// Runs `body` as a statement of its own.
pub(super) fn with_new_snapshot(body: impl FnOnce()) {
    xact::assert_open();
    // SAFETY: a transaction is open, and the snapshot is copied.
    unsafe {
        sys::CommandCounterIncrement();
        sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
        context::with_scratch_memory(body);
        sys::PopActiveSnapshot();
        sys::CommandCounterIncrement();
    }
}
