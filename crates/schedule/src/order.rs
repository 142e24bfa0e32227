//! How far the workers have committed. It lives in memory that they and the leader share.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use pgoutput::Lsn;

use crate::ids::Turn;

#[derive(Debug, Default)]
#[repr(align(64))]
pub struct CommitOrder {
    finished: AtomicU64,
    settled: AtomicU64,
    local_end: AtomicU64,
    /// The first of the turns that are being given back to the leader, with its bits inverted. So
    /// zero is none, and the greatest is the earliest.
    recalled: AtomicU64,
    is_closed: AtomicBool,
}

impl CommitOrder {
    /// Starts a session whose origin is durable in local log that ends at `local_end`.
    pub fn reset(&self, local_end: Lsn) {
        self.finished.store(0, SeqCst);
        self.settled.store(0, SeqCst);
        self.local_end.store(local_end.0, SeqCst);
        self.end_recall();
        self.is_closed.store(false, SeqCst);
    }

    /// Has every worker that waits for `turn`, or for a later one, give up its job. The caller may
    /// still finish `turn` itself, so that even a pool that keeps overrunning makes progress.
    pub fn recall(&self, turn: Turn) {
        self.recalled.fetch_max(!turn.0, SeqCst);
    }

    /// The first turn that is recalled, if any is.
    pub fn recalled(&self) -> Option<Turn> {
        Some(Turn(!self.recalled.load(SeqCst))).filter(|turn| turn.0 != u64::MAX)
    }

    /// Call it while no worker has a turn.
    pub fn end_recall(&self) {
        self.recalled.store(0, SeqCst);
    }

    /// Tells the session's members that no turn is worth waiting for any more.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// All turns up to this one have committed.
    pub fn finished(&self) -> Turn {
        Turn(self.finished.load(SeqCst))
    }

    /// All turns up to this one have also had the wait that `synchronous_commit` asks for.
    pub fn settled(&self) -> Turn {
        Turn(self.settled.load(SeqCst))
    }

    /// The commit records of all turns that had finished before the call end at or before this.
    pub fn local_end(&self) -> Lsn {
        Lsn(self.local_end.load(SeqCst))
    }

    pub fn finish(&self, turn: Turn, local_end: Lsn) {
        self.local_end.fetch_max(local_end.0, SeqCst);
        let before = self.finished.swap(turn.0, SeqCst);
        assert!(before < turn.0, "each turn finishes once, and in order");
    }

    /// A wait for a later turn's log covers every earlier turn's, whoever gets through it first.
    pub fn settle(&self, turn: Turn) {
        assert!(turn <= self.finished(), "a turn settles only once it has finished");
        self.settled.fetch_max(turn.0, SeqCst);
    }
}
