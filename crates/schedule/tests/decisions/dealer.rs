//! Dealing is tried, and kept up for as long as it measures faster.

use std::time::Duration;

use schedule::{Limits, Mode, Scheduler};

use crate::fixture::{Kind, MERGING, Updates, assign_all, complete, enqueue, trained};

/// What one worker takes for a transaction.
const ALONE: Duration = Duration::from_micros(100);
const FASTER: Duration = Duration::from_micros(60);
const HARDLY_FASTER: Duration = Duration::from_micros(85);

struct Pool(Scheduler<Updates>);

impl Pool {
    fn new() -> Self {
        Self(trained(Limits { cores: 2, ..MERGING }, 2, ALONE))
    }

    /// Applies one run or one deal of `backlog`, and returns the size of a deal. That takes `dealt`
    /// for each transaction.
    fn advance(&mut self, backlog: usize, dealt: Duration) -> Option<usize> {
        let scheduler = &mut self.0;
        enqueue(scheduler, &vec![Kind::Separate; backlog - scheduler.queued()]);
        let first = scheduler.assign().unwrap();
        if first.mode == Mode::Separate {
            complete(scheduler, &first, ALONE);
            return None;
        }
        let hands: Vec<_> = [first].into_iter().chain(assign_all(scheduler)).collect();
        let count = hands.iter().map(|hand| hand.transactions.len()).sum();
        scheduler.finished(scheduler.last_assigned());
        hands.iter().for_each(|hand| scheduler.done(hand.worker, dealt * count as u32));
        Some(count)
    }

    /// How many runs come before each of the next deals, which take these times.
    fn breaks<const N: usize>(&mut self, deals: [Duration; N]) -> [usize; N] {
        deals.map(|dealt| (0..1000).take_while(|_| self.advance(500, dealt).is_none()).count())
    }
}

#[test]
fn a_trial_that_fails_is_repeated_after_ever_longer_breaks() {
    assert_eq!(Pool::new().breaks([HARDLY_FASTER; 8]), [32, 0, 128, 0, 512, 0, 512, 0]);
}

#[test]
fn deals_are_small_until_they_have_proved_faster() {
    let mut pool = Pool::new();
    let sizes: Vec<_> = (0..36).filter_map(|_| pool.advance(500, FASTER)).collect();
    let is_large: Vec<_> = sizes.iter().map(|size| *size > 100).collect();
    assert_eq!(is_large, [false, false, true, true], "{sizes:?}");
}

#[test]
fn a_few_runs_between_deals_keep_the_pace_of_one_worker_known() {
    let mut pool = Pool::new();
    pool.breaks([FASTER]);
    assert_eq!(pool.breaks([FASTER; 47]), [0; 47]);
    assert_eq!(pool.breaks([FASTER; 2]), [4, 0]);
}

#[test]
fn dealing_that_has_paid_off_outlasts_a_few_slow_deals_and_returns_soon() {
    let mut pool = Pool::new();
    pool.breaks([FASTER; 50]);
    assert_eq!(pool.breaks([ALONE; 5]), [0, 0, 0, 0, 32]);
}

#[test]
fn a_small_backlog_is_not_dealt() {
    let mut pool = Pool::new();
    assert!((0..100).all(|_| pool.advance(30, FASTER).is_none()));
    assert!(pool.advance(50, FASTER).is_some());
}
