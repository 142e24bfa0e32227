//! How far back a subscription needs deleted rows to be kept.
//!
//! The launcher alone starts and stops retention, since only it knows what the conflict slot
//! protects. The leader and the workers only ever move the horizon forward. So the slot's `xmin`,
//! which follows the least horizon, never passes one that a worker can read.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pgoutput::{Lsn, Timestamp};
use schedule::retention::Horizon;

use crate::pg::process;
use crate::pg::shmem::SharedMutex;

/// A healthy horizon is about a second old.
const STALLED_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RetentionState {
    /// Retention is not wanted, or the launcher has yet to see that it is.
    #[default]
    Off,
    /// The launcher has seen that it is wanted, and is about to start it.
    Starting,
    /// It is wanted, but the conflict slot cannot be had.
    Unprotected,
    Active(Horizon),
    /// The horizon grew older than `max_retention_duration`.
    Stopped {
        /// When the last round that has ended since then began.
        proven: Option<Timestamp>,
    },
}

impl RetentionState {
    /// Whether the leader has rounds to run. Stopped retention needs one to resume.
    pub fn is_in_force(self) -> bool {
        matches!(self, Self::Active(_) | Self::Stopped { .. })
    }
}

/// What keeps the horizon where it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WaitingFor {
    ConflictSlot,
    /// There is no leader.
    #[default]
    Leader,
    Connection,
    SameSystem,
    NewerPublisher,
    Primary,
    Answer,
    Clock,
    PublisherTransactions,
    TableSync,
    Apply,
    NextRound,
}

impl WaitingFor {
    /// Completes "waiting for".
    pub fn name(self) -> &'static str {
        match self {
            Self::ConflictSlot => "a replication slot",
            Self::Leader => "the subscription to run",
            Self::Connection => "a second connection to the publisher",
            Self::SameSystem => "both connections to reach the same publisher",
            Self::NewerPublisher => "a publisher of version 13 or later",
            Self::Primary => "a publisher that is not a standby",
            Self::Answer => "an answer from the publisher",
            Self::Clock => "the publisher's clock",
            Self::PublisherTransactions => "transactions on the publisher",
            Self::TableSync => "table sync",
            Self::Apply => "apply and flush",
            Self::NextRound => "the next round",
        }
    }

    pub fn hint(self) -> &'static str {
        match self {
            Self::ConflictSlot => {
                "Free a replication slot or increase \"max_replication_slots\". \"wal_level\" must \
                 be \"replica\" or higher."
            }
            Self::Leader => {
                "Enable or repair the subscription, turn off \"retain_dead_tuples\", or set \
                 \"max_retention_duration\"."
            }
            Self::Connection => {
                "Let the subscription's user make an ordinary connection to the published \
                 database, beside the replication connection."
            }
            Self::SameSystem => "Make the subscription's connection string lead to one server.",
            Self::NewerPublisher => "Upgrade the publisher, or turn off \"retain_dead_tuples\".",
            Self::Primary => "Subscribe to the primary, or turn off \"retain_dead_tuples\".",
            Self::Answer => "Check the publisher's load, and the network to it.",
            Self::Clock => "Synchronize the clocks of the publisher and the subscriber.",
            Self::PublisherTransactions => {
                "End the oldest transactions in pg_stat_activity and pg_prepared_xacts on the \
                 publisher."
            }
            Self::TableSync => {
                "See \"sync_error\" in parallel_apply.tables. A copy that is running needs only \
                 time, and for one that fails parallel_apply.diagnose() has the remedy."
            }
            Self::Apply => "See \"bottleneck\" in parallel_apply.status for what holds apply back.",
            Self::NextRound => "No action is needed.",
        }
    }

    /// Whether waiting alone will not help.
    pub fn is_fault(self) -> bool {
        use WaitingFor::*;
        matches!(self, ConflictSlot | Connection | SameSystem | NewerPublisher | Primary)
    }
}

/// The retention columns of the `status` view. The default is for a subscription without a slot.
#[derive(Clone, Copy, Debug, Default)]
pub struct RetentionStatus {
    pub active: bool,
    pub xmin: Option<u32>,
    pub age: Option<Duration>,
    /// Also set while retention is wanted and not active.
    pub waiting_for: Option<WaitingFor>,
    /// Whether retention is wanted, and either is not active or has a horizon that is stuck.
    pub stalled: bool,
}

/// The end of the publisher's log, as the publisher itself told it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublisherPosition {
    pub lsn: Lsn,
    /// By the local clock.
    pub read_at: Timestamp,
    /// All that the publisher had written by then is applied.
    pub applied_as_of: Option<Timestamp>,
    /// Whether its commits, by its settings, wait for this subscription to report them flushed.
    pub awaits_flush: bool,
}

#[derive(Default)]
struct Locked {
    state: RetentionState,
    waiting_for: WaitingFor,
    publisher: Option<PublisherPosition>,
}

#[derive(Default)]
pub struct Retention {
    locked: SharedMutex<Locked>,
    /// A copy of the active horizon, or 0, that workers can read without the lock.
    horizon: AtomicU32,
}

impl Retention {
    /// Rows deleted by this transaction or a later one are being kept.
    #[inline]
    pub fn horizon(&self) -> Option<u32> {
        Some(self.horizon.load(SeqCst)).filter(|xid| *xid != 0)
    }

    pub fn state(&self) -> RetentionState {
        self.locked.lock().state
    }

    pub fn status(&self) -> RetentionStatus {
        let locked = self.locked.lock();
        let inactive = |waiting_for| RetentionStatus {
            waiting_for: Some(waiting_for),
            stalled: true,
            ..RetentionStatus::default()
        };
        match locked.state {
            RetentionState::Off | RetentionState::Starting => RetentionStatus::default(),
            RetentionState::Unprotected => inactive(WaitingFor::ConflictSlot),
            RetentionState::Stopped { .. } => inactive(locked.waiting_for),
            RetentionState::Active(horizon) => {
                let age = process::now().since(horizon.time);
                RetentionStatus {
                    active: true,
                    xmin: Some(horizon.xid.0),
                    age: Some(age),
                    waiting_for: Some(locked.waiting_for),
                    stalled: age > STALLED_AFTER || locked.waiting_for.is_fault(),
                }
            }
        }
    }

    /// `None` while there is no leader, or it cannot ask.
    pub fn publisher_position(&self) -> Option<PublisherPosition> {
        self.locked.lock().publisher
    }

    /// For the leader.
    pub fn report(&self, waiting_for: WaitingFor, publisher: Option<PublisherPosition>) {
        let mut locked = self.locked.lock();
        (locked.waiting_for, locked.publisher) = (waiting_for, publisher);
    }

    /// For the end of a round, or a horizon that has passed what needs none.
    pub fn advance(&self, proven: Horizon) {
        self.update(|state| match state {
            RetentionState::Active(horizon) => RetentionState::Active(horizon.advanced_to(proven)),
            RetentionState::Stopped { .. } => RetentionState::Stopped { proven: Some(proven.time) },
            RetentionState::Off | RetentionState::Starting | RetentionState::Unprotected => state,
        });
    }

    /// For the launcher, as are the steps that follow. The conflict slot must protect `horizon`.
    pub fn start(&self, horizon: Horizon) {
        self.update(|_| RetentionState::Active(horizon));
    }

    pub fn stop(&self) {
        self.update(|_| RetentionState::Stopped { proven: None });
    }

    /// Has retention that was about to start count as stopped instead.
    pub fn stay_stopped(&self) {
        self.update(|state| match state {
            RetentionState::Starting => RetentionState::Stopped { proven: None },
            other => other,
        });
    }

    /// Records that the conflict slot cannot be maintained. It may still hold its last `xmin`.
    pub fn lose_conflict_slot(&self, holds_xmin: bool) {
        self.update(|state| match state {
            RetentionState::Active(_) if holds_xmin => state,
            RetentionState::Stopped { .. } => state,
            _ => RetentionState::Unprotected,
        });
    }

    pub fn turn_off(&self) {
        self.update(|_| RetentionState::Off);
    }

    pub(super) fn request(&self) {
        self.update(|state| match state {
            RetentionState::Off => RetentionState::Starting,
            other => other,
        });
    }

    fn update(&self, change: impl FnOnce(RetentionState) -> RetentionState) {
        let mut locked = self.locked.lock();
        locked.state = change(locked.state);
        let xid =
            if let RetentionState::Active(horizon) = locked.state { horizon.xid.0 } else { 0 };
        self.horizon.store(xid, SeqCst);
    }

    pub(super) fn reset(&self) {
        self.turn_off();
        self.report(WaitingFor::default(), None);
    }
}
