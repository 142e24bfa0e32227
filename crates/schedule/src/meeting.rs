//! Stops apply where the subscriber has what one snapshot of the publisher sees.
//!
//! Commits become visible on the publisher in nearly the order of its log, but not quite: one that
//! waits for the disk or for a standby is passed by one that does not. So near the snapshot the stream
//! falls into runs that it sees, and runs that it does not. Apply stops at the end of each, until
//! all that the snapshot could see has arrived. Most often there is one run.

use std::collections::VecDeque;

use pgoutput::{Lsn, Xid};

use crate::ids::Turn;

/// How many of the applied commits are remembered, to tell whether a snapshot sees them.
const REMEMBERED: usize = 1 << 16;

/// A snapshot of the publisher.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Visibility {
    /// It sees no transaction from this one on.
    pub xmax: Xid,
    /// The earlier ones that it does not see.
    pub running: Vec<Xid>,
    /// No transaction had this ID or a later one, a moment after it was taken.
    pub unassigned: Xid,
    /// All that it sees has ended by here.
    pub end: Lsn,
}

impl Visibility {
    fn sees(&self, xid: Xid) -> bool {
        xid.0.wrapping_sub(self.xmax.0).cast_signed() < 0 && !self.running.contains(&xid)
    }

    /// For a commit of any age. IDs wrap around, so an old one can look as if it were yet to come.
    fn misses(&self, xid: Xid) -> bool {
        let ahead = |xid: Xid| xid.0.wrapping_sub(self.xmax.0);
        ahead(xid) < ahead(self.unassigned) || self.running.contains(&xid)
    }
}

/// Which of the publisher's transactions each recent turn commits, if any.
#[derive(Debug, Default)]
pub struct Commits {
    xids: VecDeque<Xid>,
    last: Turn,
}

impl Commits {
    /// Records the next turn, as soon as it begins to arrive.
    pub fn push(&mut self, xid: Xid) {
        self.xids.push_back(xid);
        self.last = self.last.plus(1);
    }

    /// Records that the last turn commits nothing: it prepares a transaction, or rolls one back.
    pub fn withdraw_last(&mut self) {
        *self.xids.back_mut().expect("a turn has begun") = Xid::INVALID;
    }

    pub fn forget_old(&mut self, settled: Turn) {
        let pending = (self.last.0 - settled.0) as usize;
        self.xids.drain(..self.xids.len().saturating_sub(pending + REMEMBERED));
    }

    fn split_after(&self, turn: Turn) -> usize {
        self.xids.len() - (self.last.0 - turn.0) as usize
    }
}

/// Where apply stands still, or need no longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It waits to be given a snapshot.
    Start,
    /// A run has ended. The next is of the other kind.
    Between,
    /// A run that the snapshot sees has ended, and it sees nothing later.
    End,
    /// The snapshot sees nothing of the present run, or after it.
    Passed,
}

#[derive(Debug)]
pub struct Meeting {
    /// The last turn that is known to belong to the present run.
    limit: Turn,
    snapshot: Option<Visibility>,
    is_run_seen: bool,
}

impl Meeting {
    /// Begins by stopping after the turns that are assigned already.
    pub fn begin(assigned: Turn) -> Self {
        Self { limit: assigned, snapshot: None, is_run_seen: true }
    }

    /// No later turn may be assigned.
    pub fn limit(&self) -> Turn {
        self.limit
    }

    /// Goes on from [`Stop::Start`], unless the snapshot misses a commit that is applied already. Such
    /// a one is about to become visible, so a later snapshot will do.
    pub fn accept(&mut self, snapshot: Visibility, commits: &Commits) -> bool {
        let mut applied = commits.xids.range(..commits.split_after(self.limit));
        let is_early = applied.any(|xid| *xid != Xid::INVALID && snapshot.misses(*xid));
        self.snapshot = (!is_early).then_some(snapshot);
        !is_early
    }

    /// Goes on from [`Stop::Between`].
    pub fn begin_next_run(&mut self) {
        self.is_run_seen = !self.is_run_seen;
    }

    /// Extends the run over the turns that have arrived. All up to `settled` and `applied` is applied.
    pub fn advance(&mut self, commits: &Commits, settled: Turn, applied: Lsn) -> Option<Stop> {
        let Some(snapshot) = &self.snapshot else {
            return (settled == self.limit).then_some(Stop::Start);
        };
        if applied >= snapshot.end {
            return Some(if self.is_run_seen { Stop::End } else { Stop::Passed });
        }
        let belongs =
            |xid: &&Xid| **xid == Xid::INVALID || snapshot.sees(**xid) == self.is_run_seen;
        let arrived = commits.xids.range(commits.split_after(self.limit)..);
        self.limit = self.limit.plus(arrived.take_while(belongs).count());
        (settled == self.limit && self.limit < commits.last).then_some(Stop::Between)
    }
}
