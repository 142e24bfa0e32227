//! Keeps the leader's account of itself up to date, for the `status` view.

use std::time::{Duration, Instant};

use pgoutput::{Lsn, Timestamp};
use schedule::WorkerId;

use super::dispatch::Dispatcher;
use super::watch::Watch;
use crate::pg::process;
use crate::shared::pool::WorkerState;
use crate::shared::registry::Slot;
use crate::shared::stats::{Bottleneck, Readings};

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
    slot: &'static Slot,
    readings: Readings,
    shares: [f64; BOTTLENECKS.len()],
    sample: (Bottleneck, Instant),
    started: Instant,
    /// The transaction at which the last session failed, until this one is past it.
    failed_at: Option<Lsn>,
}

impl Reporter {
    pub fn new(slot: &'static Slot) -> Self {
        let now = Instant::now();
        let failed_at = {
            let control = slot.control.lock();
            control.last_error.as_ref().filter(|_| control.failing).map(|error| error.lsn)
        };
        let (readings, sample) = (slot.gauges.get(), (Bottleneck::Publisher, now));
        Self { slot, readings, shares: Default::default(), sample, started: now, failed_at }
    }

    pub fn publish(&mut self, dispatcher: &Dispatcher, watch: &Watch, received: Lsn, now: Instant) {
        let intake = &dispatcher.intake;
        let positions = intake.progress.positions();
        let readings = &mut self.readings;
        if positions.applied > readings.applied {
            readings.last_progress = Some(process::now());
        }
        // Nothing is confirmed until the first turn has settled, but nothing was undone either.
        readings.applied = readings.applied.max(positions.applied);
        readings.flushed = readings.flushed.max(positions.flushed);
        readings.received = received;
        readings.oldest_pending = intake
            .progress
            .oldest_pending()
            .filter(|time| *time != Timestamp::default())
            .or(intake.arriving);
        readings.newest_received = intake.newest.or(readings.newest_received);
        readings.grouping = intake.scheduler.limits.merge;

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
        readings.bottleneck =
            largest.filter(|(share, _)| **share > 0.0).map_or(held, |(_, bottleneck)| bottleneck);
        self.slot.gauges.set(*readings);

        let is_past = |lsn: &mut Lsn| {
            if lsn.is_valid() { positions.applied > *lsn } else { now - self.started > PROBATION }
        };
        if self.failed_at.take_if(is_past).is_some() {
            self.slot.control.lock().recover();
        }
    }
}

fn sample(dispatcher: &Dispatcher, watch: &Watch, now: Instant) -> Bottleneck {
    let (crew, scheduler) = (&dispatcher.crew, &dispatcher.intake.scheduler);
    let state = |worker: WorkerId| crew.slot(worker).state().0;
    let with_turn = || crew.busy().filter(|worker| crew.slot(*worker).turn().is_some());
    let Some(oldest) = with_turn().min_by_key(|worker| crew.slot(*worker).turn()) else {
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
    } else if dependent * 2 >= crew.size().max(2) {
        Bottleneck::Dependencies
    } else if state(oldest) == WorkerState::Input
        || (scheduler.queued() == 0 && !scheduler.is_serial() && with_turn().count() < crew.size())
    {
        Bottleneck::Publisher
    } else {
        Bottleneck::Workers
    }
}
