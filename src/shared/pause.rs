//! The host's request that the leader finish what it has assigned, and assign no more.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use schedule::Positions;

use crate::pg::shmem::SharedMutex;

/// Tells one request from the next, so that a late grant is not taken for that of a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PauseRequest(u64);

#[derive(Default)]
pub(super) struct Pause {
    /// Odd while a pause is wanted.
    requested: AtomicU64,
    granted: AtomicU64,
    positions: SharedMutex<Positions>,
}

impl Pause {
    pub fn request(&self) {
        self.requested.fetch_or(1, SeqCst);
    }

    pub fn lift(&self) {
        self.requested.store(self.requested.load(SeqCst).next_multiple_of(2), SeqCst);
    }

    pub fn wanted(&self) -> Option<PauseRequest> {
        Some(self.requested.load(SeqCst)).filter(|request| request % 2 == 1).map(PauseRequest)
    }

    /// Says whether that is news.
    pub fn grant(&self, request: PauseRequest, positions: Positions) -> bool {
        let last = self.granted.load(SeqCst);
        assert!(last <= request.0, "pauses are granted in order");
        if last < request.0 {
            *self.positions.lock() = positions;
            self.granted.store(request.0, SeqCst);
        }
        last < request.0
    }

    /// Where the leader stands, once it has granted the request in force.
    pub fn granted(&self) -> Option<Positions> {
        let is_granted = self.wanted() == Some(PauseRequest(self.granted.load(SeqCst)));
        is_granted.then(|| *self.positions.lock())
    }
}
