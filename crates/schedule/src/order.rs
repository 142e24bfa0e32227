//! How far the workers have committed. It lives in memory that they and the leader share.

use std::ops::RangeInclusive;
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
    pub(crate) fn recall(&self, turn: Turn) {
        self.recalled.fetch_max(!turn.0, SeqCst);
    }

    /// The first turn that is recalled, if any is.
    pub fn recalled(&self) -> Option<Turn> {
        Some(Turn(!self.recalled.load(SeqCst))).filter(|turn| turn.0 != u64::MAX)
    }

    pub(crate) fn is_recalled(&self, turn: Turn) -> bool {
        self.recalled().is_some_and(|first| first <= turn)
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

    #[inline]
    pub fn has_finished(&self, turn: Turn) -> bool {
        turn == Turn::NONE || self.finished() >= turn
    }

    /// All turns up to this one have also had the wait that `synchronous_commit` asks for.
    pub fn settled(&self) -> Turn {
        Turn(self.settled.load(SeqCst))
    }

    /// The commit records of all turns that had finished before the call end at or before this.
    pub fn local_end(&self) -> Lsn {
        Lsn(self.local_end.load(SeqCst))
    }

    pub(crate) fn finish(&self, turns: RangeInclusive<Turn>, local_end: Lsn) {
        self.local_end.fetch_max(local_end.0, SeqCst);
        let before = self.finished.swap(turns.end().0, SeqCst);
        assert_eq!(Turn(before), turns.start().previous(), "each turn finishes once, and in order");
    }

    /// A wait for a later turn's log covers every earlier turn's, whoever gets through it first.
    pub fn settle(&self, turn: Turn) {
        assert!(turn <= self.finished(), "a turn settles only once it has finished");
        self.settled.fetch_max(turn.0, SeqCst);
    }
}

/// A worker's wait for a turn to finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub turn: Turn,
    /// A worker with no turn of its own has none to give back, so it waits through a recall.
    pub(crate) has_turn: bool,
}

impl Wait {
    pub fn is_over(self, order: &CommitOrder) -> bool {
        order.has_finished(self.turn) || self.is_in_vain(order)
    }

    /// Whether the turn is not to be assigned again until this worker has given its own back.
    pub(crate) fn is_in_vain(self, order: &CommitOrder) -> bool {
        self.has_turn && order.is_recalled(self.turn)
    }
}
