//! The retention cycle: proving that rows deleted before some point are needed no longer.
//!
//! A deleted row is needed until every publisher transaction that committed before the delete did,
//! by the two clocks, is applied and durable here. A round proves that for all local transactions
//! that had ended when it began:
//!
//! 1. The oldest running local transaction, and the time, are the candidate.
//! 2. Once the publisher's clock has passed that time, its next transaction ID bounds the
//!    transactions that can have committed earlier.
//! 3. Once all of those have ended, the publisher's insert position bounds their commit records.
//! 4. Once that position is durable here, with no table left to table sync, the candidate holds.
//!
//! Only what others wrote can be in conflict with the stream, so the horizon
//! [passes](Horizon::past) all other transactions without a round.

use pgoutput::{Lsn, Timestamp};

/// No page header is longer, and no record that starts on a page ends this early on it.
const LONGEST_PAGE_HEADER: u64 = 40;

/// The transaction IDs before this one are special, and are passed over when IDs wrap around.
const FIRST_NORMAL_XID: u32 = 3;

/// How many transactions a horizon passes at a time, so that its caller is never held up for long.
const MOST_PASSED: usize = 1 << 14;

/// A horizon that has not moved for this many of a worker's writes is not about to.
const WRITES_IN_A_STANDSTILL: u64 = 8192;

/// A transaction of the subscriber. These wrap around, so they have no total order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalXid(pub u32);

impl LocalXid {
    pub fn precedes(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() < 0
    }

    pub fn older(self, other: Self) -> Self {
        if other.precedes(self) { other } else { self }
    }

    pub fn newer(self, other: Self) -> Self {
        if self.precedes(other) { other } else { self }
    }

    fn next(self) -> Self {
        Self(self.0.wrapping_add(1).max(FIRST_NORMAL_XID))
    }
}

/// Tells a worker that it is no use to look for dead versions that can be removed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standstill {
    horizon: Option<LocalXid>,
    writes: u64,
}

impl Standstill {
    /// Takes note of where the horizon is, if there is one, after some more `writes`.
    pub fn observe(&mut self, horizon: Option<LocalXid>, writes: u64) {
        let is_held = horizon.is_some() && horizon == self.horizon;
        *self = Self { horizon, writes: if is_held { self.writes + writes } else { 0 } };
    }

    #[inline]
    pub fn has_lasted(self) -> bool {
        self.writes >= WRITES_IN_A_STANDSTILL
    }
}

/// Rows deleted by transactions before `xid` are not needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Horizon {
    pub xid: LocalXid,
    /// When it was last known to hold nothing back, or else when retention began.
    pub time: Timestamp,
}

impl Horizon {
    /// A round may have begun before retention did, when older rows were not being kept.
    pub fn advanced_to(self, proven: Self) -> Self {
        if proven.xid.precedes(self.xid) {
            return self;
        }
        Self { xid: proven.xid, time: self.time.max(proven.time) }
    }

    /// Moves towards `oldest_running`, as far as the first transaction that `is_foreign`: one that
    /// may have written a subscribed table, and was committed by any but this subscription.
    pub fn past(self, oldest_running: Self, mut is_foreign: impl FnMut(LocalXid) -> bool) -> Self {
        let mut xid = self.xid;
        for _ in 0..MOST_PASSED {
            if !xid.precedes(oldest_running.xid) || is_foreign(xid) {
                break;
            }
            xid = xid.next();
        }
        if xid == oldest_running.xid && xid != self.xid {
            oldest_running
        } else {
            Self { xid, ..self }
        }
    }
}

/// What one query learns of the publisher, in the order in which it must be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub clock: Timestamp,
    /// All transactions before this one have ended. It includes the epoch.
    pub oldest_running: u64,
    /// The next transaction ID to be assigned. It includes the epoch.
    pub next_xid: u64,
    /// See [`reachable`].
    pub inserted: Lsn,
}

/// The position that a stream reports no sooner than it has passed every record before `insert`.
/// On a fresh page the insert position is past the header, where an idle stream never gets.
pub fn reachable(insert: Lsn, page_size: u64) -> Lsn {
    match insert.0.checked_rem(page_size) {
        Some(offset @ ..=LONGEST_PAGE_HEADER) => Lsn(insert.0 - offset),
        _ => insert,
    }
}

/// What a round needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Any sample.
    Begun,
    /// A sample from when the publisher's clock has passed the candidate's time.
    Clock,
    /// A sample from when the transactions before this one have ended.
    Transactions(u64),
    /// This position to be durable on the subscriber.
    Flush(Lsn),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round {
    candidate: Horizon,
    stage: Stage,
}

impl Round {
    /// The candidate's time must be read after its transaction ID.
    pub fn begin(candidate: Horizon) -> Self {
        Self { candidate, stage: Stage::Begun }
    }

    pub fn candidate(&self) -> Horizon {
        self.candidate
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Takes in a sample of the primary that the stream comes from.
    pub fn observe(&mut self, sample: Sample) {
        let bound = match self.stage {
            Stage::Begun | Stage::Clock if sample.clock <= self.candidate.time => {
                self.stage = Stage::Clock;
                return;
            }
            Stage::Begun | Stage::Clock => sample.next_xid,
            Stage::Transactions(bound) => bound,
            Stage::Flush(_) => return,
        };
        self.stage = if sample.oldest_running >= bound {
            Stage::Flush(sample.inserted)
        } else {
            Stage::Transactions(bound)
        };
    }

    /// The new horizon, if the round is over. All before `flushed` is applied and durable.
    pub fn conclude(&self, flushed: Lsn, all_tables_ready: bool) -> Option<Horizon> {
        let is_flushed = matches!(self.stage, Stage::Flush(position) if position <= flushed);
        (is_flushed && all_tables_ready).then_some(self.candidate)
    }
}
