//! Keeps the leader's account of itself up to date, for the `status` view.

use std::time::{Duration, Instant};

use pgoutput::{Lsn, Timestamp};
use schedule::WorkerId;

use super::dispatch::Dispatcher;
use super::watch::Watch;
use crate::pg::process;
use crate::shared::pool::WorkerState;
use crate::shared::slot::SubscriptionSlot;
use crate::shared::stats::{Bottleneck, LeaderStatus};

/// The bottleneck is what has held apply back most, over about this long.
const MEMORY: Duration = Duration::from_millis(300);

/// An error that names no transaction is behind a session that has lasted this long.
const PROBATION: Duration = Duration::from_secs(1);

const BOTTLENECKS: [Bottleneck; 6] = [
    Bottleneck::Publisher,
    Bottleneck::Workers,
    Bottleneck::Dependencies,
    Bottleneck::SerialTable,
    Bottleneck::Lock,
    Bottleneck::Flush,
];

pub struct Reporter {
    slot: &'static SubscriptionSlot,
    status: LeaderStatus,
    shares: [f64; BOTTLENECKS.len()],
    sample: (Bottleneck, Instant),
    started: Instant,
    /// The transaction at which the last session failed, until this one is past it.
    failed_at: Option<Lsn>,
}

impl Reporter {
    pub fn new(slot: &'static SubscriptionSlot) -> Self {
        let now = Instant::now();
        let failed_at = slot.failing_at();
        let (status, sample) = (slot.leader_status(), (Bottleneck::Publisher, now));
        Self { slot, status, shares: Default::default(), sample, started: now, failed_at }
    }

    pub fn publish(&mut self, dispatcher: &Dispatcher, watch: &Watch, received: Lsn, now: Instant) {
        let intake = &dispatcher.intake;
        let positions = intake.progress.positions();
        let status = &mut self.status;
        if positions.applied > status.applied {
            status.last_progress = Some(process::now());
        }
        // Nothing is confirmed until the first turn has settled, but nothing was undone either.
        status.applied = status.applied.max(positions.applied);
        status.flushed = status.flushed.max(positions.flushed);
        status.received = received;
        status.oldest_pending = intake
            .progress
            .oldest_pending()
            .filter(|time| *time != Timestamp::default())
            .or(intake.arriving);
        status.newest_received = intake.newest.or(status.newest_received);
        status.grouping = intake.scheduler.limits.merge;

        let (held, since) =
            std::mem::replace(&mut self.sample, (sample(dispatcher, watch, now), now));
        let weight = ((now - since).as_secs_f64() / MEMORY.as_secs_f64()).min(1.0);
        for (share, bottleneck) in self.shares.iter_mut().zip(BOTTLENECKS) {
            *share += weight * (f64::from(bottleneck == held) - *share);
        }
        let largest = self
            .shares
            .iter()
            .zip(BOTTLENECKS)
            .max_by(|(left, _), (right, _)| left.total_cmp(right));
        status.bottleneck =
            largest.filter(|(share, _)| **share > 0.0).map_or(held, |(_, bottleneck)| bottleneck);
        self.slot.publish_leader_status(*status);

        let is_past = |lsn: &mut Lsn| {
            if lsn.is_valid() { positions.applied > *lsn } else { now - self.started > PROBATION }
        };
        if self.failed_at.take_if(is_past).is_some() {
            self.slot.recover();
        }
    }
}

fn sample(dispatcher: &Dispatcher, watch: &Watch, now: Instant) -> Bottleneck {
    let (workers, scheduler) = (&dispatcher.workers, &dispatcher.intake.scheduler);
    let state = |worker: WorkerId| workers.slot(worker).state().0;
    let with_turn = || workers.busy().filter(|worker| workers.slot(*worker).turn().is_some());
    let Some(oldest) = with_turn().min_by_key(|worker| workers.slot(*worker).turn()) else {
        return Bottleneck::Publisher;
    };
    let dependent = with_turn().filter(|worker| state(*worker) == WorkerState::Dependency).count();
    if with_turn()
        .any(|worker| state(worker) == WorkerState::Applying && watch.sees_lock_wait(worker, now))
    {
        Bottleneck::Lock
    } else if state(oldest) == WorkerState::Flush {
        Bottleneck::Flush
    } else if dispatcher.is_serial {
        Bottleneck::SerialTable
    } else if dependent * 2 >= workers.size().max(2) {
        Bottleneck::Dependencies
    } else if state(oldest) == WorkerState::Input
        || (scheduler.queued() == 0
            && !scheduler.is_serial()
            && with_turn().count() < workers.size())
    {
        Bottleneck::Publisher
    } else {
        Bottleneck::Workers
    }
}
