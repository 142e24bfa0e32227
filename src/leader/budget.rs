//! Shares `memory_limit` out.
//!
//! A third of it may be taken by transactions that are queued or with a worker, and a third by the
//! workers' copies of them. The rest covers the queues, the transaction that is arriving, copies
//! that are on their way, and index entries that wait to be sorted.

use std::sync::LazyLock;

use schedule::{Limits, Scheduler};

use super::body::Body;
use crate::failpoint;
use crate::pg::locks;
use crate::settings::Settings;
use crate::shared::job::FRAGMENT_BYTES;

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub limits: Limits,
    /// A transaction that grows past this is passed through and not kept.
    pub large_bytes: usize,
    /// So is one with a single change of this size, of which a few at once would be too much.
    pub large_change_bytes: usize,
    /// How much of such a transaction to pass on at a time.
    pub part_bytes: usize,
    /// The size of a new worker's queue.
    pub queue_bytes: usize,
    held_bytes: usize,
    /// Reading further ahead than a group for each worker gains nothing.
    queued_bytes: usize,
    workers: usize,
}

impl Budget {
    pub fn new(settings: &Settings) -> Self {
        let (limit, workers) = (settings.memory_limit, settings.workers.max(1));
        let group_bytes = (limit / 8 / workers).min(2 << 20);
        let always_deals = failpoint::is_armed("deal");
        Self {
            limits: Limits {
                merge: settings.why_not_grouping().is_none(),
                group_bytes,
                group_locks: locks::budget() / workers as u32,
                pool_locks: locks::budget(),
                cores: if always_deals { 2.max(*CORES) } else { *CORES },
                always_deals,
            },
            large_bytes: limit / 16,
            large_change_bytes: (limit / 64).max(1 << 20).min(limit / 16),
            part_bytes: (limit / 32).min(512 << 10),
            queue_bytes: group_bytes.clamp(FRAGMENT_BYTES, 512 << 10),
            held_bytes: limit / 3,
            queued_bytes: group_bytes * workers,
            workers,
        }
    }

    #[inline]
    pub fn has_room(&self, scheduler: &Scheduler<Body>) -> bool {
        scheduler.held_bytes() < self.held_bytes
            && (scheduler.queued_bytes() < self.queued_bytes || scheduler.queued() < self.workers)
    }
}
