//! Tells what holds apply back.

use std::time::{Duration, Instant};

use schedule::{Scheduler, WorkerId};

use super::body::Body;
use super::lock_watch::LockWatch;
use super::workers::Workers;
use crate::shared::pool::WorkerState;
use crate::shared::stats::Bottleneck;

/// The bottleneck is what has held apply back most, over about this long.
const MEMORY: Duration = Duration::from_millis(300);

const BOTTLENECKS: [Bottleneck; 6] = [
    Bottleneck::Publisher,
    Bottleneck::Workers,
    Bottleneck::Dependencies,
    Bottleneck::SerialTable,
    Bottleneck::Lock,
    Bottleneck::Flush,
];

/// What holds it back at this instant. `is_serial` says that the last assignment must run alone.
pub fn sample(
    workers: &Workers,
    lock_watch: &LockWatch,
    scheduler: &Scheduler<Body>,
    is_serial: bool,
    now: Instant,
) -> Bottleneck {
    let state = |worker: WorkerId| workers.slot(worker).state().0;
    let with_turn = || workers.busy().filter(|worker| workers.slot(*worker).turn().is_some());
    let Some(oldest) = with_turn().min_by_key(|worker| workers.slot(*worker).turn()) else {
        return Bottleneck::Publisher;
    };
    let dependent = with_turn().filter(|worker| state(*worker) == WorkerState::Dependency).count();
    if with_turn().any(|worker| {
        state(worker) == WorkerState::Applying && lock_watch.sees_lock_wait(worker, now)
    }) {
        Bottleneck::Lock
    } else if state(oldest) == WorkerState::Flush {
        Bottleneck::Flush
    } else if is_serial {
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

/// Each bottleneck's share of the recent past.
pub struct Shares {
    shares: [f64; BOTTLENECKS.len()],
    last_sample: (Bottleneck, Instant),
}

impl Shares {
    pub fn new(now: Instant) -> Self {
        Self { shares: Default::default(), last_sample: (Bottleneck::Publisher, now) }
    }

    /// Takes the last sample to have held until this one, and returns the largest share's cause.
    pub fn add(&mut self, sample: Bottleneck, now: Instant) -> Bottleneck {
        let (held, since) = std::mem::replace(&mut self.last_sample, (sample, now));
        let weight = ((now - since).as_secs_f64() / MEMORY.as_secs_f64()).min(1.0);
        for (share, bottleneck) in self.shares.iter_mut().zip(BOTTLENECKS) {
            *share += weight * (f64::from(bottleneck == held) - *share);
        }
        let largest = self
            .shares
            .iter()
            .zip(BOTTLENECKS)
            .max_by(|(left, _), (right, _)| left.total_cmp(right));
        largest.filter(|(share, _)| **share > 0.0).map_or(held, |(_, bottleneck)| bottleneck)
    }
}
