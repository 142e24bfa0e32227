//! Decides whether to deal short transactions that commit one by one out to several workers.
//!
//! Each then applies its next while another commits, and spins for its turn. That is faster only
//! where they all have a core, and where few changes wait for the transaction just before. Neither
//! can be known in advance, so dealing is tried, and kept up as long as it measures faster.

use crate::pace::{Effort, Pace};

/// A deal must take at most this share of the time that one worker would, to be worth the cores.
const WORTH_THE_CORES: f64 = 0.9;

/// Dealing stops once this many more deals have been too slow than have not.
const MOST_MISSES: u8 = 3;

/// After this many deals, one worker has a run to itself, to keep that speed known.
const DEALS_BETWEEN_RUNS: u8 = 24;

/// How many runs go to one worker when dealing has stopped. It doubles while trials keep failing.
const SHORTEST_BREAK: u16 = 8;
const LONGEST_BREAK: u16 = 256;

#[derive(Debug, Default)]
pub(crate) struct Dealer {
    misses: u8,
    deals: u8,
    runs_due: u16,
    last_break: u16,
}

impl Dealer {
    pub(crate) fn is_on(&self) -> bool {
        self.runs_due == 0
    }

    pub(crate) fn count_run(&mut self) {
        self.runs_due = self.runs_due.saturating_sub(1);
    }

    pub(crate) fn count_deal(&mut self) {
        self.deals += 1;
        if self.deals == DEALS_BETWEEN_RUNS {
            *self = Self { misses: self.misses, runs_due: 1, ..Self::default() };
        }
    }

    /// Takes note of how long a whole deal took. `pace` is that of one worker.
    pub(crate) fn observe(&mut self, work: u64, elapsed: Effort, pace: &Pace) {
        if pace.work_in(elapsed) as f64 <= work as f64 * WORTH_THE_CORES {
            self.misses = self.misses.saturating_sub(1);
            return;
        }
        self.misses += 1;
        if self.misses == MOST_MISSES {
            let runs = (2 * self.last_break).clamp(SHORTEST_BREAK, LONGEST_BREAK);
            *self = Self { runs_due: runs, last_break: runs, ..Self::default() };
        }
    }
}
