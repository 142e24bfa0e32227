//! The shared state of one subscription, which outlasts its sessions.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use pgoutput::{Lsn, Timestamp};
use schedule::CommitOrder;

use super::control::{Control, End, ErrorSource, LastError, Phase};
use super::lookups::Lookups;
use super::pause::Pause;
use super::pool::{Pool, WorkerSlot};
use super::retention::{Retention, RetentionState};
use super::stats::{Counters, LeaderStatus};
use crate::pg::Oid;
use crate::pg::error::Report;
use crate::pg::hooks::StatisticsRow;
use crate::pg::process::{Pid, Process, ProcessCell};
use crate::pg::shmem::SharedMutex;
use crate::pg::stock_failure::StockFailure;
use crate::pg::text::{FixedText, Text};

#[derive(Default)]
pub struct SubscriptionSlot {
    subscription: AtomicU32,
    /// Its share of `max_workers`.
    pub(super) granted_workers: AtomicUsize,
    pub(super) control: SharedMutex<Control>,
    pub(super) host: ProcessCell,
    pub(super) leader: ProcessCell,
    pub(super) pause: Pause,
    leader_status: SharedMutex<LeaderStatus>,
    pub statistics_row: StatisticsRow,
    pub order: CommitOrder,
    pub pool: Pool,
    pub lookups: Lookups,
    pub counters: Counters,
    pub retention: Retention,
    /// The transactions that have failed and been stored since the leader last took the count.
    pub newly_set_aside: AtomicU64,
}

/// All of it held at one instant.
#[derive(Default)]
pub struct SessionStatus {
    pub phase: Phase,
    /// Why the subscription waits, was left to stock apply, or has fewer workers than it wants.
    pub reason: Text,
    pub last_error: Option<LastError>,
    /// Whether apply has yet to get past `last_error`.
    pub failing: bool,
    /// The last host to give up its connection. Its row of `pg_stat_subscription` is a leader's.
    pub last_host: Option<Process>,
}

impl SubscriptionSlot {
    pub fn subscription(&self) -> Option<Oid> {
        Some(Oid::from(self.subscription.load(SeqCst))).filter(|oid| *oid != Oid::INVALID)
    }

    /// The stock apply worker, for as long as it has a use for the slot.
    pub fn host(&self) -> Option<Process> {
        self.host.get()
    }

    pub fn leader(&self) -> Option<Process> {
        self.leader.get()
    }

    pub fn wake_leader(&self) {
        self.leader.wake();
    }

    /// The workers and the leader that have joined the session, and not left it.
    pub fn members(&self) -> impl Iterator<Item = Process> {
        self.pool.slots().iter().filter_map(WorkerSlot::process).chain(self.leader())
    }

    pub fn phase(&self) -> Phase {
        self.control.lock().phase
    }

    pub fn session_status(&self) -> SessionStatus {
        let control = self.control.lock();
        let Control { phase, last_error, failing, last_host, .. } = *control;
        SessionStatus { phase, reason: control.reason.get(), last_error, failing, last_host }
    }

    pub fn leader_status(&self) -> LeaderStatus {
        *self.leader_status.lock()
    }

    pub fn publish_leader_status(&self, status: LeaderStatus) {
        *self.leader_status.lock() = status;
    }

    /// For a stock apply worker that is exiting, and takes its statistics with it.
    pub fn keep_last_message(&self, time: Timestamp) {
        self.leader_status.lock().last_message = Some(time);
    }

    /// Known to a worker that has a job.
    pub fn publisher_system_id(&self) -> u64 {
        self.control.lock().publisher_system_id
    }

    /// Whether the caller is the session's first to warn that a table is not subscribed.
    pub fn is_first_to_warn_of(&self, table: Oid) -> bool {
        self.control.lock().unsubscribed.insert(table)
    }

    /// Shows what keeps the subscription from having all its workers, or that nothing does.
    pub fn explain(&self, problem: Option<&Report>) {
        let reason = problem.map(|problem| FixedText::new(&problem.message));
        self.control.lock().reason = reason.unwrap_or_default();
    }

    /// For a host that will apply nothing until `obstacle` is gone.
    pub fn begin_waiting(&self, obstacle: &Report) {
        self.enter(|control| {
            // It has connected, and no stream will show that it is past an error of that kind.
            control.failing &= control.last_error.as_ref().is_some_and(|last| last.lsn.is_valid());
            control.reason = FixedText::new(&obstacle.message);
            Some(Phase::Waiting)
        });
    }

    /// For the host: lets no process join any more, and tells the members to leave. Says no if
    /// there is nothing to stop.
    pub fn begin_stopping(&self) -> bool {
        let is_stopping = self
            .enter(|control| (control.phase != Phase::Idle).then_some(Phase::Ended(End::Stopped)));
        if is_stopping {
            self.order.close();
            self.members().for_each(Process::wake);
        }
        is_stopping
    }

    /// For the host, once the members have left.
    pub fn finish_stopping(&self) {
        assert!(self.members().next().is_none(), "no member outlives its session");
        self.granted_workers.store(0, SeqCst);
        self.lookups.clear();
        self.enter(|_| Some(Phase::Idle));
    }

    /// For a host that has stopped its session, and is exiting.
    pub fn detach_host(&self) {
        self.host.set(None);
    }

    /// The last error, if apply has yet to get past it.
    pub fn failure(&self) -> Option<LastError> {
        let control = self.control.lock();
        control.last_error.filter(|_| control.failing)
    }

    /// Records that `apply_worker` has got past the last error, unless that is the one ending it.
    pub fn recover(&self, apply_worker: Pid) {
        let mut control = self.control.lock();
        let ended = control.last_error.as_ref().and_then(|last| last.apply_worker);
        control.failing &= ended == Some(apply_worker);
    }

    /// Of the errors that end one apply worker, the first is the cause. It only passes on that of
    /// a session, or says that one of its parallel workers has failed.
    pub(super) fn record_stock_failure(&self, failure: &StockFailure, lsn: Lsn) {
        let (apply_worker, control) = (Some(failure.apply_worker), &mut *self.control.lock());
        match &mut control.last_error {
            Some(first) if control.failing && first.apply_worker == apply_worker => {
                if let ErrorSource::Stock { received } = &mut first.source {
                    *received = failure.received.max(*received);
                }
            }
            _ if control.overlap.excuses(&failure.report) => {}
            _ => {
                let source = ErrorSource::Stock { received: Lsn::INVALID };
                control.record_error(&failure.report, lsn, apply_worker, source);
            }
        }
    }

    pub fn reset_statistics(&self) {
        self.counters.reset();
        self.pool.slots().iter().for_each(WorkerSlot::reset_counters);
        // An error that apply has yet to get past is its state, and not its history.
        let mut control = self.control.lock();
        if !control.failing {
            control.last_error = None;
        }
    }

    /// Runs `step` under the lock, and enters the phase that it returns. Says whether it did.
    pub(super) fn enter(&self, step: impl FnOnce(&mut Control) -> Option<Phase>) -> bool {
        let mut control = self.control.lock();
        let Some(next) = step(&mut control) else { return false };
        let previous = std::mem::replace(&mut control.phase, next);
        // A panic would leave the lock held, and reporting it takes the lock again.
        drop(control);
        assert!(next.may_follow(previous), "a session cannot go from {previous:?} to {next:?}");
        true
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.host().is_some() || self.retention.state() != RetentionState::Off
    }

    pub(super) fn assign(&self, subscription: Oid) {
        {
            let mut control = self.control.lock();
            *control = Control { generation: control.generation, ..Control::default() };
        }
        self.counters.reset();
        self.publish_leader_status(LeaderStatus::default());
        self.retention.reset();
        self.subscription.store(subscription.to_u32(), SeqCst);
    }
}
