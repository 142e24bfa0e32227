//! Counts what is in use that the end of a transaction would take away, and that is not tied to
//! one by a lifetime: scratch memory, and LWLocks.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

static HOLDS: AtomicU32 = AtomicU32::new(0);

pub(super) struct Hold(());

impl Hold {
    #[inline]
    pub(super) fn new() -> Self {
        // With one thread, the addition need not be atomic.
        HOLDS.store(HOLDS.load(Relaxed) + 1, Relaxed);
        Self(())
    }

    #[inline]
    #[track_caller]
    pub(super) fn assert_none() {
        assert_eq!(HOLDS.load(Relaxed), 0, "scratch memory or an LWLock is in use");
    }
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        HOLDS.store(HOLDS.load(Relaxed) - 1, Relaxed);
    }
}
