//! The figures behind the `status` view.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pgoutput::{Lsn, Timestamp};

use super::conflicts::ConflictKind;

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(super) fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}

/// These outlast sessions. Work is counted when it commits.
#[derive(Default)]
pub struct Counters {
    /// The publisher's transactions.
    pub transactions: Counter,
    /// Local commits.
    pub commits: Counter,
    pub changes: Counter,
    pub changes_folded: Counter,
    pub retries: Counter,
    /// Streamed transactions that were applied as they arrived, and committed that way.
    pub streams_applied_early: Counter,
    /// Changes that were skipped for a concurrent local write.
    pub lost_writes: Counter,
    conflicts: [Counter; ConflictKind::ALL.len()],
}

impl Counters {
    pub fn conflicts(&self, kind: ConflictKind) -> &Counter {
        &self.conflicts[kind as usize]
    }

    pub(super) fn reset(&self) {
        let Self {
            transactions,
            commits,
            changes,
            changes_folded,
            retries,
            streams_applied_early,
            lost_writes,
            conflicts,
        } = self;
        let plain = [
            transactions,
            commits,
            changes,
            changes_folded,
            retries,
            streams_applied_early,
            lost_writes,
        ];
        plain.into_iter().chain(conflicts).for_each(Counter::reset);
    }
}

/// What holds apply back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Bottleneck {
    #[default]
    Publisher,
    Workers,
    Dependencies,
    SerialTable,
    Lock,
    Flush,
}

/// The leader's latest account of itself. It stays as it was when the session ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeaderStatus {
    pub received: Lsn,
    pub applied: Lsn,
    pub flushed: Lsn,
    /// When the last message from the publisher was read, by a leader or by stock apply.
    pub last_message: Option<Timestamp>,
    /// When `applied` last moved.
    pub last_progress: Option<Timestamp>,
    /// When the oldest transaction that is known and not yet applied committed on the publisher.
    pub oldest_pending: Option<Timestamp>,
    /// When the last transaction that was received committed on the publisher.
    pub newest_received: Option<Timestamp>,
    pub grouping: bool,
    pub bottleneck: Bottleneck,
}
