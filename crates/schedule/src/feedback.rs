//! Works out which of the publisher's positions are applied, and which are durable.

use std::collections::VecDeque;

use pgoutput::{Lsn, Timestamp};

use crate::ids::Turn;

/// Positions in the publisher's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Positions {
    /// Every transaction that ends at or before this is applied.
    pub applied: Lsn,
    /// Every transaction that ends at or before this is durable.
    pub flushed: Lsn,
}

#[derive(Debug)]
struct Pending {
    /// The turn's end, or a keepalive that came before the next turn.
    reach: Lsn,
    time: Timestamp,
}

#[derive(Debug, Default)]
pub struct Progress {
    positions: Positions,
    settled: Turn,
    /// The turns after `settled`.
    pending: VecDeque<Pending>,
    /// Remote positions that are durable once the local log is flushed to the paired position.
    unflushed: VecDeque<(Lsn, Lsn)>,
}

impl Progress {
    pub fn positions(&self) -> Positions {
        self.positions
    }

    /// Records the next turn, which ends at `end` and committed at `time`.
    pub fn push(&mut self, end: Lsn, time: Timestamp) {
        self.pending.push_back(Pending { reach: end, time });
    }

    /// Records that the publisher has sent all up to `position`. That is applied when the last
    /// turn before it is, and durable when that turn is.
    pub fn keepalive(&mut self, position: Lsn) {
        if let Some(last) = self.pending.back_mut() {
            last.reach = last.reach.max(position);
        } else if position > self.positions.applied {
            self.positions.applied = position;
            match self.unflushed.back_mut() {
                Some((_, remote)) => *remote = position,
                None => self.positions.flushed = position,
            }
        }
    }

    /// Records that all turns up to `turn` are committed, in local log that ends at or before
    /// `local_end`, and have had any wait that the subscription's `synchronous_commit` asks for.
    pub fn settled(&mut self, turn: Turn, local_end: Lsn) {
        if turn <= self.settled {
            return;
        }
        for done in self.pending.drain(..(turn.0 - self.settled.0) as usize) {
            self.positions.applied = self.positions.applied.max(done.reach);
        }
        self.settled = turn;
        self.unflushed.push_back((local_end, self.positions.applied));
    }

    /// Records how far the local log is flushed.
    pub fn flushed(&mut self, local: Lsn) {
        while let Some((_, remote)) = self.unflushed.pop_front_if(|(end, _)| *end <= local) {
            self.positions.flushed = remote;
        }
    }

    pub fn last_settled(&self) -> Turn {
        self.settled
    }

    pub fn awaits_flush(&self) -> bool {
        !self.unflushed.is_empty()
    }

    /// When the oldest transaction that is not yet applied committed on the publisher.
    pub fn oldest_pending(&self) -> Option<Timestamp> {
        self.pending.front().map(|pending| pending.time)
    }
}
