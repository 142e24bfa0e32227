//! Keeps one bad transaction from costing its whole group.
//!
//! A merged attempt that fails is redone one transaction at a time, which is several times slower.
//! Where bad transactions are set aside, apply goes on to meet the next, so the healthy ones around
//! each still commit together, and groups are kept small enough that little is thrown away.

use crate::ids::Turn;

/// Nothing is folded in a part, and no version of a hot row can be pruned before its commit.
const MOST_IN_A_PART: usize = 128;

/// Where a job stands that redoes a merged group in parts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Salvage {
    /// The transaction that the failed attempt was at. One that it had passed may be at fault, since
    /// rows are written late. Then the part before this fails, and names that.
    pub(crate) suspect: usize,
}

impl Salvage {
    /// How many transactions to try together, of `count` of which `finished` are.
    pub(crate) fn part(self, finished: usize, count: usize) -> usize {
        let end = if finished <= self.suspect { self.suspect } else { count };
        (end - finished).clamp(1, MOST_IN_A_PART)
    }
}

/// How far apart bad transactions have been.
#[derive(Debug, Default)]
pub(crate) struct Spacing {
    last: Option<Turn>,
    gap: u64,
}

impl Spacing {
    /// Records that `count` more have been set aside, by the time that `finished` had finished.
    pub(crate) fn observe(&mut self, count: u64, finished: Turn) {
        let gap = (finished.0 - self.last.unwrap_or(Turn::NONE).0) / count;
        self.gap = if self.last.is_some() { (3 * self.gap + gap) / 4 } else { gap };
        self.last = Some(finished);
    }

    /// The most transactions for a merged group that starts after `assigned`. The cost of starting
    /// groups falls with their size, and that of redoing them rises, so the best goes by the root of
    /// the gap. It grows again once no more are met.
    pub(crate) fn most_in_a_group(&self, assigned: Turn) -> usize {
        let gap = |last: Turn| self.gap.max(assigned.0 - last.0);
        self.last.map_or(usize::MAX, |last| 3 * gap(last).isqrt() as usize)
    }
}
