//! Has the server deliver its invalidations to this process's caches and callbacks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::sys;

/// How many of those [`received`] are known to have reached every callback.
static DELIVERED: AtomicU64 = AtomicU64::new(0);

/// Takes in what other processes have changed. Starting a transaction or taking a lock does too.
pub fn accept() {
    // SAFETY: takes no pointers.
    unsafe { sys::AcceptInvalidationMessages() };
    DELIVERED.store(received(), Relaxed);
}

/// Makes up for one that an error may have stopped. The server takes an invalidation off its queue,
/// and rebuilds its entries for open tables, before it calls anyone back. That can wait and fail.
pub(super) fn recover() {
    if DELIVERED.swap(received(), Relaxed) != received() {
        discard_all();
    }
}

/// How many invalidations the server has begun to deliver to this process.
fn received() -> u64 {
    // SAFETY: reads a global.
    unsafe { sys::SharedInvalidMessageCounter }
}

/// Does what the server does to a process that has fallen behind with its invalidations.
pub fn discard_all() {
    // SAFETY: takes no pointers.
    unsafe { sys::InvalidateSystemCaches() };
}
