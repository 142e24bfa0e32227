//! Sizes groups by time, from the speed at which earlier ones were applied.

use std::time::Duration;

/// The longest that a group should take. It bounds how long rows stay locked, and what a retry
/// throws away.
const LONGEST_GROUP: Duration = Duration::from_millis(20);

/// Work that has taken this long was sized by a speed that no longer holds.
const OVERRUN: Duration = Duration::from_millis(80);

/// Less work than this is not worth waking another worker for.
const SMALLEST_SHARE: Duration = Duration::from_millis(2);

/// A transaction that commits by itself gets an assignment of its own if it takes this long.
const WORTH_A_HANDOVER: Duration = Duration::from_micros(300);

/// What a worker spent on an assignment. Waits for other workers count only within a
/// [deal](crate::Mode::Dealt).
pub type Effort = Duration;

#[derive(Debug)]
pub(crate) struct Pace {
    nanos_per_change: f64,
}

impl Default for Pace {
    /// Assumes slow rows, so that the first groups are small.
    fn default() -> Self {
        Self { nanos_per_change: 1e6 }
    }
}

impl Pace {
    /// A geometric mean follows a change by orders of magnitude within a few groups, and is not
    /// thrown far by one that was descheduled.
    pub(crate) fn observe(&mut self, work: u64, effort: Effort) {
        let sample = (effort.as_nanos() as f64 / work as f64).max(100.0);
        self.nanos_per_change *= (sample / self.nanos_per_change).powf(0.25);
    }

    /// Starts cautiously again. Each call slows the pace, so that groups shrink until they fit.
    pub(crate) fn distrust(&mut self) {
        let slower = (self.nanos_per_change * 8.0).min(LONGEST_GROUP.as_nanos() as f64);
        self.nanos_per_change = slower.max(Self::default().nanos_per_change);
    }

    pub(crate) fn work_in(&self, time: Duration) -> u64 {
        (time.as_nanos() as f64 / self.nanos_per_change) as u64
    }

    /// The work that one of `idle` workers should take from a backlog.
    pub(crate) fn share(&self, backlog: u64, idle: usize) -> u64 {
        let fair = backlog.div_ceil(idle as u64);
        fair.clamp(self.work_in(SMALLEST_SHARE), self.work_in(LONGEST_GROUP))
    }

    /// Whether a backlog gives each of so many workers enough to be worth waking it.
    pub(crate) fn is_worth_sharing(&self, backlog: u64, workers: usize) -> bool {
        backlog >= self.work_in(SMALLEST_SHARE) * workers as u64
    }

    pub(crate) fn is_worth_a_handover(&self, work: u64) -> bool {
        work >= self.work_in(WORTH_A_HANDOVER)
    }
}

/// Tells a worker when its assignment has turned out far too large, from the times of its steps.
///
/// The slowest step does not count. One wait for a lock, the disk or a core says nothing about the
/// steps to come, and giving the work back would throw away what has been done.
#[derive(Clone, Debug, Default)]
pub(crate) struct Overrun {
    total: Effort,
    slowest: Effort,
}

impl Overrun {
    #[inline]
    pub(crate) fn add(&mut self, step: Effort) {
        self.total += step;
        self.slowest = self.slowest.max(step);
    }

    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        self.total - self.slowest > OVERRUN
    }
}
