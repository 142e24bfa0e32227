//! What table sync workers tell of their copies, for the views and `diagnose()`.
//!
//! A record outlasts its worker, so that a failure is still there between two attempts. When all are
//! taken, the oldest of a finished copy gives way, and failing that the oldest of a failed one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pgoutput::Timestamp;

use super::overlap::Overlap;
use crate::pg::error::Report;
use crate::pg::shmem::{SharedMutex, SharedSlice};
use crate::pg::text::FixedText;
use crate::pg::{Oid, process, subscription};

/// How many records to keep beyond those of running workers.
const PAST_COPIES: usize = 1024;

static RECORDS: SharedSlice<CopyRecord> = SharedSlice::new(c"parallel_apply copies", || {
    subscription::max_replication_workers() + PAST_COPIES
});

/// Held to give a record to a table, or copy workers to a copy.
static ALLOCATION: SharedSlice<SharedMutex<()>> =
    SharedSlice::new(c"parallel_apply copy allocation", || 1);

pub(super) fn reserve() {
    RECORDS.reserve();
    ALLOCATION.reserve();
}

/// What a table sync worker is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// It has exited.
    #[default]
    Gone,
    Copying,
    /// It has all the rows, and builds the indexes or analyzes the table.
    Indexing,
}

/// What keeps a copy from having a copy worker for each that it could use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The publisher's `max_wal_senders`, which is `setting`, and would have to be `needed`.
    WalSenders { setting: usize, needed: usize },
    /// `max_worker_processes`, which would have to be `needed`.
    ProcessSlots { needed: usize },
    /// A copy worker could not connect to the publisher, or could not lock the table there.
    Publisher,
}

/// The error that ended the last attempt.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    /// How many attempts in a row have failed.
    pub attempts: u32,
    code: i32,
    message: FixedText<512>,
    hint: FixedText<192>,
    /// The column at fault, if that is known.
    pub column: FixedText<64>,
}

impl Failure {
    /// It has only the SQLSTATE, the primary message and the hint.
    pub fn report(&self) -> Report {
        Report {
            code: self.code,
            message: self.message.get(),
            hint: self.hint.get(),
            ..Report::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CopyStatus {
    pub subscription: Oid,
    pub relid: Oid,
    pub stage: Stage,
    /// Those of the attempt under way, or else of the last.
    pub rows_copied: u64,
    /// From the publisher's statistics, and without regard to row filters.
    pub rows_estimated: Option<u64>,
    /// The copy workers that are reading now.
    pub workers: usize,
    /// Those that are about to take a process slot and a walsender.
    pub workers_starting: usize,
    pub limit: Option<Limit>,
    /// The `maintenance_work_mem`, in bytes, with which the indexes would be sorted in memory. It is
    /// zero if none is built last.
    pub sort_bytes: u64,
    /// It stays during later attempts, until one of them gets further.
    pub failure: Option<Failure>,
    pub begun: Timestamp,
}

#[derive(Default)]
pub struct CopyRecord {
    status: SharedMutex<CopyStatus>,
    /// Stock's copy counts each row.
    rows: AtomicU64,
    overlap: SharedMutex<Overlap>,
}

impl CopyRecord {
    /// For the table's sync worker, which is the only one to write to the record until it says that
    /// it is [gone](Stage::Gone).
    pub fn claim(subscription: Oid, relid: Oid) -> &'static Self {
        let _allocating = ALLOCATION.get()[0].lock();
        let is_own =
            |status: &CopyStatus| (status.subscription, status.relid) == (subscription, relid);
        let worth = |record: &&Self| {
            let status = record.status.lock();
            (!is_own(&status), status.stage != Stage::Gone, status.failure.is_some(), status.begun)
        };
        let record = RECORDS.get().iter().min_by_key(worth).expect("there are records");
        let mut status = record.status.lock();
        if !is_own(&status) {
            record.rows.store(0, Relaxed);
        }
        *status = CopyStatus {
            subscription,
            relid,
            stage: Stage::Copying,
            failure: status.failure.filter(|_| is_own(&status)),
            begun: process::now(),
            ..CopyStatus::default()
        };
        record
    }

    pub fn update(&self, change: impl FnOnce(&mut CopyStatus)) {
        change(&mut self.status.lock());
    }

    /// Notes that as many copy workers are starting as `decide` says, and the limit that it has met.
    /// It is told how many are starting for all other copies of the subscription.
    pub fn claim_workers(&self, decide: impl FnOnce(usize) -> (usize, Option<Limit>)) -> usize {
        let _allocating = ALLOCATION.get()[0].lock();
        let CopyStatus { subscription, relid, .. } = *self.status.lock();
        let others = of(subscription).filter(|other| other.relid != relid);
        let (count, limit) = decide(others.map(|other| other.workers_starting).sum());
        self.update(|status| {
            (status.workers_starting, status.limit) = (status.workers_starting + count, limit)
        });
        count
    }

    /// Counts rows from zero, and returns how far the last attempt got.
    pub fn restart(&self) -> u64 {
        self.rows.swap(0, Relaxed)
    }

    pub fn rows(&self) -> u64 {
        self.rows.load(Relaxed)
    }

    #[inline]
    pub fn count_rows(&self, more: u64) {
        self.rows.store(self.rows() + more, Relaxed);
    }

    pub fn fail(&self, error: &Report) {
        let (message, column) = (FixedText::new(&error.message), FixedText::new(&error.names[2]));
        let is_excused = self.overlap.lock().excuses(error);
        self.update(|status| {
            let attempts = status.failure.map_or(0, |last| last.attempts).saturating_add(1);
            // A taken origin trips `disable_on_error` here, so a first failure is always kept.
            let cause = status.failure.filter(|_| is_excused);
            status.failure = Some(match cause {
                Some(cause) => Failure { attempts, ..cause },
                None => Failure {
                    attempts,
                    code: error.code,
                    message,
                    hint: FixedText::new(&error.hint),
                    column,
                },
            });
        });
    }
}

/// In no order. A table that has left the subscription may be among them.
pub fn of(subscription: Oid) -> impl Iterator<Item = CopyStatus> {
    RECORDS.get().iter().filter_map(move |record| {
        let status = record.status.lock();
        (status.subscription == subscription)
            .then(|| CopyStatus { rows_copied: record.rows(), ..*status })
    })
}
