//! Decides whether to deal short transactions that commit one by one out to several workers.
//!
//! Each then applies its next while another commits, and spins for its turn. That is faster only
//! where they all have a core, and where few changes wait for the transaction just before. Neither
//! can be known in advance, so dealing is tried, and kept up as long as it measures faster.

use crate::pace::{Effort, Pace};

/// A deal must take at most this share of the time that one worker would, to be worth the cores
/// and the gaps between deals.
const WORTH_THE_CORES: f64 = 0.75;

/// A trial ends once this many more deals have been too slow than have not, or the reverse.
const VERDICT: i8 = 2;

/// After so many deals, so many runs go to one worker each, to keep that speed known.
const DEALS_BETWEEN_RUNS: u8 = 48;
const RUNS_BETWEEN_DEALS: u16 = 4;

/// How many runs go to one worker each before a trial. It grows while trials keep failing.
const SHORTEST_BREAK: u16 = 32;
const LONGEST_BREAK: u16 = 512;

#[derive(Debug)]
pub(crate) struct Dealer {
    /// Goes up with each deal that was fast enough, and down with each that was not.
    score: i8,
    deals: u8,
    runs_due: u16,
    last_break: u16,
}

impl Default for Dealer {
    fn default() -> Self {
        Self::after_break(SHORTEST_BREAK)
    }
}

impl Dealer {
    fn after_break(runs: u16) -> Self {
        Self { score: 0, deals: 0, runs_due: runs, last_break: runs }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.runs_due == 0
    }

    /// Deals are kept small until they have proved faster.
    pub(crate) fn is_on_trial(&self) -> bool {
        self.score < VERDICT
    }

    pub(crate) fn count_run(&mut self) {
        self.runs_due = self.runs_due.saturating_sub(1);
    }

    pub(crate) fn count_deal(&mut self) {
        self.deals += 1;
        if self.deals == DEALS_BETWEEN_RUNS {
            *self = Self { deals: 0, runs_due: RUNS_BETWEEN_DEALS, last_break: 0, ..*self };
        }
    }

    /// Takes note of how long a whole deal took. `pace` is that of one worker.
    pub(crate) fn observe(&mut self, work: u64, elapsed: Effort, pace: &Pace) {
        if self.runs_due > RUNS_BETWEEN_DEALS {
            return;
        }
        let is_faster = pace.work_in(elapsed) as f64 <= work as f64 * WORTH_THE_CORES;
        self.score = (self.score + if is_faster { 1 } else { -1 }).min(VERDICT);
        if self.score == -VERDICT {
            *self = Self::after_break((4 * self.last_break).clamp(SHORTEST_BREAK, LONGEST_BREAK));
        }
    }
}
