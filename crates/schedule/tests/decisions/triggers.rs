//! Transactions that fire declared triggers: their commits, and the order of their changes.

use std::time::Duration;

use schedule::{Class, Limits, Mode, Scheduler, Triggers};

use crate::fixture::{
    Change, FAST, Kind, MERGING, NOT_MERGING, Updates, assign_all, complete, insert, trained,
    transaction, update,
};

/// Slow enough that each transaction is worth a worker of its own.
const SLOW: Duration = Duration::from_millis(5);

fn ordered(table: u32, row: u64) -> Change {
    let mut change = update(row).table(table).class(Class::Ordered);
    change.target.triggers = Some(Triggers::Ordered);
    change
}

fn independent(table: u32, row: u64) -> Change {
    let mut change = update(row).table(table).class(Class::Keyed);
    change.target.triggers = Some(Triggers::Independent);
    change
}

/// Plans a slow transaction behind the unfinished `earlier` ones. For each step it returns the
/// change, and the one of those that it waits for, counted from 1.
fn plan(limits: Limits, earlier: &[Change], changes: &[Change]) -> Vec<(u32, u64)> {
    let mut scheduler = trained(limits, 8, SLOW);
    let start = scheduler.last_assigned();
    for change in earlier.chunks(1) {
        scheduler.enqueue(transaction(Kind::Ordinary, change));
        scheduler.assign().expect("a worker is idle");
    }
    scheduler.enqueue(transaction(Kind::Ordinary, changes));
    let steps = scheduler.assign().expect("a worker is idle").steps;
    assert!(steps.iter().all(|step| step.folded == 0));
    steps.iter().map(|step| (step.change, step.after.0.saturating_sub(start.0))).collect()
}

fn enqueue_each(scheduler: &mut Scheduler<Updates>, changes: &[Change]) {
    changes.chunks(1).for_each(|change| _ = scheduler.enqueue(transaction(Kind::Ordinary, change)));
}

#[test]
fn a_transaction_that_fires_a_trigger_shares_no_commit() {
    for fires in [ordered(1, 9), independent(1, 9)] {
        let mut scheduler = trained(MERGING, 1, FAST);
        let changes = [insert(1), insert(2), fires.clone(), fires, insert(3), insert(4)];
        enqueue_each(&mut scheduler, &changes);
        let next = || {
            let assignment = scheduler.assign()?;
            complete(&mut scheduler, &assignment, FAST);
            Some((assignment.mode, assignment.transactions.len()))
        };
        let groups: Vec<_> = std::iter::from_fn(next).collect();
        assert_eq!(groups, [(Mode::Merged, 2), (Mode::Separate, 2), (Mode::Merged, 2)]);
    }
}

#[test]
fn a_slow_one_has_a_worker_to_itself_beside_the_others() {
    let mut scheduler = trained(MERGING, 3, Duration::from_micros(400));
    enqueue_each(&mut scheduler, &[ordered(1, 1), independent(2, 2), insert(3)]);
    let groups = assign_all(&mut scheduler);
    let groups: Vec<_> =
        groups.iter().map(|group| (group.mode, group.transactions.len())).collect();
    assert_eq!(groups, [(Mode::Merged, 1); 3]);
}

#[test]
fn an_ordered_trigger_waits_for_all_earlier_turns_and_goes_last_only_with_groups() {
    let (earlier, changes) = ([insert(1), insert(2)], [ordered(1, 3), insert(4)]);
    assert_eq!(plan(MERGING, &earlier, &changes), [(1, 0), (0, 2)]);
    assert_eq!(plan(NOT_MERGING, &earlier, &changes), [(0, 2), (1, 0)]);
}

#[test]
fn the_oldest_transaction_keeps_its_own_order() {
    assert_eq!(plan(MERGING, &[], &[ordered(1, 1), insert(2)]), [(0, 0), (1, 0)]);
}

#[test]
fn a_prepared_transaction_keeps_its_own_order() {
    let mut scheduler = trained(MERGING, 2, SLOW);
    enqueue_each(&mut scheduler, &[insert(1)]);
    scheduler.enqueue(transaction(Kind::Separate, &[ordered(1, 2), insert(3)]));
    let prepared = assign_all(&mut scheduler).pop().unwrap();
    assert_eq!(prepared.steps.iter().map(|step| step.change).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn an_independent_trigger_waits_only_for_its_key_and_is_not_folded() {
    let earlier = [independent(1, 1), independent(1, 2)];
    let changes = [independent(1, 3), independent(1, 3), independent(1, 1)];
    assert_eq!(plan(MERGING, &earlier, &changes), [(0, 1), (1, 0), (2, 1)]);
}

#[test]
fn triggers_keep_their_order_across_tables() {
    for waits in [ordered(1, 1), independent(1, 1)] {
        let changes = [independent(2, 2), waits.clone(), independent(3, 3), insert(4)];
        assert_eq!(plan(MERGING, &[waits], &changes), [(0, 1), (3, 0), (1, 1), (2, 0)]);
    }
}
