//! Signal handlers, and the interrupts that they leave pending.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::process::Process;
use super::sys;
#[cfg(any(feature = "pg16", feature = "pg17"))]
use super::sys::pqsignal;
#[cfg(feature = "pg18")]
use super::sys::pqsignal_be as pqsignal;

// Declared here because a signal handler cannot go through pgrx's guard. Core's `die`, unlike
// pgrx's handler for SIGTERM, interrupts a lock wait.
unsafe extern "C-unwind" {
    fn die(signal: c_int);
    fn SignalHandlerForConfigReload(signal: c_int);
    fn StatementCancelHandler(signal: c_int);
}

static IGNORE_CANCEL: AtomicBool = AtomicBool::new(false);
static MAY_YIELD: AtomicBool = AtomicBool::new(false);
static IS_TO_YIELD: AtomicBool = AtomicBool::new(false);

/// Sets up a background worker's handlers, and lets signals in.
pub fn install() {
    unsafe extern "C-unwind" fn cancel(signal: c_int) {
        if !IGNORE_CANCEL.load(SeqCst) {
            // SAFETY: it is a signal handler.
            unsafe { StatementCancelHandler(signal) };
        }
    }
    // SAFETY: the handlers only set flags and the latch.
    unsafe {
        pqsignal(libc::SIGTERM, Some(die));
        pqsignal(libc::SIGHUP, Some(SignalHandlerForConfigReload));
        pqsignal(libc::SIGINT, Some(cancel));
        pqsignal(libc::SIGUSR2, Some(cancel_if_allowed));
        sys::BackgroundWorkerUnblockSignals();
    }
}

unsafe extern "C-unwind" fn cancel_if_allowed(signal: c_int) {
    if MAY_YIELD.load(SeqCst) {
        IS_TO_YIELD.store(true, SeqCst);
        // SAFETY: it is a signal handler.
        unsafe { StatementCancelHandler(signal) };
    }
}

/// Has this process ask itself to yield, in place of any earlier such request.
#[cfg(any(feature = "pg17", feature = "pg18"))]
pub(super) fn yield_after(millis: c_int) {
    unsafe extern "C-unwind" fn expire() {
        // SAFETY: timers run in a signal handler.
        unsafe { cancel_if_allowed(libc::SIGALRM) };
    }
    static TIMER: std::sync::LazyLock<sys::TimeoutId::Type> = std::sync::LazyLock::new(|| {
        // SAFETY: the handler only sets flags and the latch.
        unsafe { sys::RegisterTimeout(sys::TimeoutId::USER_TIMEOUT, Some(expire)) }
    });
    // SAFETY: the timer is registered.
    unsafe { sys::enable_timeout_after(*TIMER, millis) };
}

/// Cancels what a worker is doing, if it has allowed that.
pub fn ask_to_yield(worker: Process) {
    worker.signal(libc::SIGUSR2);
}

/// Lets [`ask_to_yield`] cancel this process, or stops that and withdraws a pending cancel.
pub fn allow_yield(allow: bool) {
    if MAY_YIELD.swap(allow, SeqCst) && !allow {
        IS_TO_YIELD.store(false, SeqCst);
        // SAFETY: the flag is a `sig_atomic_t`.
        unsafe { (&raw mut sys::QueryCancelPending).write_volatile(0) };
    }
}

/// Whether it has been asked since it allowed that. A trigger may have caught the cancel.
#[inline]
pub fn is_to_yield() -> bool {
    IS_TO_YIELD.load(SeqCst)
}

/// Runs `body` deaf to cancel requests, and with other interrupts left pending.
pub(super) fn uninterrupted(body: impl FnOnce()) {
    IGNORE_CANCEL.store(true, SeqCst);
    // SAFETY: the flag is a `sig_atomic_t`, and an error resets the counter.
    unsafe {
        (&raw mut sys::QueryCancelPending).write_volatile(0);
        sys::InterruptHoldoffCount += 1;
        body();
        sys::InterruptHoldoffCount -= 1;
    }
    IGNORE_CANCEL.store(false, SeqCst);
}

/// Acts on a pending cancel, with an ERROR, or termination, by exiting.
#[inline]
pub fn check_for_interrupts() {
    // SAFETY: the flag is a `sig_atomic_t`.
    unsafe {
        if (&raw const sys::InterruptPending).read_volatile() != 0 {
            sys::ProcessInterrupts();
        }
    }
}

/// Rereads the configuration files if the server was reloaded.
#[inline]
pub fn reload_if_asked() {
    // SAFETY: the flag is a `sig_atomic_t`.
    unsafe {
        if (&raw const sys::ConfigReloadPending).read_volatile() != 0 {
            (&raw mut sys::ConfigReloadPending).write_volatile(0);
            sys::ProcessConfigFile(sys::GucContext::PGC_SIGHUP);
        }
    }
}

/// Differs after each rereading of the configuration files.
#[inline]
pub fn config_load_time() -> i64 {
    // SAFETY: reads a global.
    unsafe { sys::PgReloadTime }
}
