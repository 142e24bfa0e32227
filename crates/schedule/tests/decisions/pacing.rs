//! How large groups are, given the speed of earlier ones.

use std::time::Duration;

use schedule::{Limits, Scheduler};

use crate::fixture::{
    FAST, Kind, MERGING, NOT_MERGING, Updates, complete, enqueue, group_sizes, insert, train,
    trained, transaction, untrained,
};

/// Divides neither the longest time for a group, 20 ms, nor the shortest, 2 ms, so that rounding
/// cannot tip a result: they hold 666 and 66 transactions.
const BRISK: Duration = Duration::from_micros(30);
const SLOW: Duration = Duration::from_millis(6);

fn share_out(mut scheduler: Scheduler<Updates>, backlog: usize) -> Vec<usize> {
    enqueue(&mut scheduler, &vec![Kind::Ordinary; backlog]);
    group_sizes(&mut scheduler)
}

fn on_four_workers(limits: Limits, per_change: Duration, backlog: usize) -> Vec<usize> {
    share_out(trained(limits, 4, per_change), backlog)
}

#[test]
fn the_first_groups_are_small() {
    assert_eq!(share_out(untrained(MERGING, 2), 1_000), [20, 20]);
}

#[test]
fn a_backlog_is_shared_evenly() {
    assert_eq!(on_four_workers(MERGING, BRISK, 400), [100; 4]);
}

#[test]
fn while_catching_up_groups_are_filled_instead() {
    let mut scheduler = trained(MERGING, 4, BRISK);
    scheduler.is_catching_up = true;
    assert_eq!(share_out(scheduler, 800), [666, 134]);
}

#[test]
fn a_small_backlog_wakes_few_workers() {
    assert_eq!(on_four_workers(MERGING, BRISK, 100), [66, 34]);
}

#[test]
fn a_group_is_capped_by_time() {
    assert_eq!(on_four_workers(MERGING, BRISK, 5_000), [666; 4]);
    assert_eq!(on_four_workers(MERGING, SLOW, 5_000), [3; 4]);
}

#[test]
fn a_transaction_counts_for_its_changes_and_one_more() {
    let mut scheduler = trained(MERGING, 1, BRISK);
    for row in (0..1_000).step_by(2) {
        scheduler.enqueue(transaction(Kind::Ordinary, &[insert(row), insert(row + 1)]));
    }
    assert_eq!(group_sizes(&mut scheduler), [666 / 3]);
}

#[test]
fn a_serial_run_is_capped_by_time() {
    let mut scheduler = trained(MERGING, 1, BRISK);
    enqueue(&mut scheduler, &[Kind::Alone; 5_000]);
    assert_eq!(group_sizes(&mut scheduler), [666]);
}

#[test]
fn a_transaction_slower_than_the_cap_still_gets_a_worker() {
    assert_eq!(on_four_workers(MERGING, Duration::from_secs(60), 10), [1; 4]);
}

#[test]
fn an_effort_of_zero_leaves_groups_bounded() {
    let sizes = on_four_workers(MERGING, Duration::ZERO, 30_000);
    assert!(matches!(sizes[..], [19_000..=20_000, _]), "{sizes:?}");
}

#[test]
fn separate_commits_get_a_worker_each_only_if_they_are_slow() {
    assert_eq!(on_four_workers(NOT_MERGING, BRISK, 400), [100; 4]);
    assert_eq!(on_four_workers(NOT_MERGING, Duration::from_micros(500), 400), [1; 4]);
}

#[test]
fn groups_shrink_soon_after_rows_turn_slow() {
    let mut scheduler = trained(MERGING, 1, FAST);
    train(&mut scheduler, SLOW, 10);
    let sizes = share_out(scheduler, 1_000);
    assert!(matches!(sizes[..], [3..=6]), "{sizes:?}");
}

#[test]
fn one_stalled_group_does_not_throw_the_pace_far() {
    let mut scheduler = trained(MERGING, 1, BRISK);
    train(&mut scheduler, 100 * BRISK, 1);
    let sizes = share_out(scheduler, 1_000);
    assert!(matches!(sizes[..], [200..666]), "{sizes:?}");
}

#[test]
fn a_transaction_of_unknown_size_says_nothing_about_the_pace() {
    let mut scheduler = trained(MERGING, 1, BRISK);
    enqueue(&mut scheduler, &[Kind::Unbounded]);
    let unbounded = scheduler.assign().unwrap();
    complete(&mut scheduler, &unbounded, Duration::from_secs(600));
    assert_eq!(share_out(scheduler, 1_000), [666]);
}
