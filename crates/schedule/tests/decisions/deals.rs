//! How a run of short transactions that commit one by one is dealt out.

use schedule::{Assignment, Limits, Mode, Scheduler, Turn};

use crate::fixture::{
    FAST, Kind, NOT_MERGING, Updates, assign_all, complete, enqueue, group_sizes, trained,
    transaction, update,
};

const DEALING: Limits = Limits { cores: 2, always_deals: true, ..NOT_MERGING };

/// Has so many transactions queued, and no changes in them.
fn with_backlog(limits: Limits, workers: usize, count: usize) -> Scheduler<Updates> {
    let mut scheduler = trained(limits, workers, FAST);
    enqueue(&mut scheduler, &vec![Kind::Ordinary; count]);
    scheduler
}

fn is_dealt(assignment: &Assignment<Updates>) -> bool {
    matches!(assignment.mode, Mode::Dealt { .. })
}

/// The places in the queue of each hand's transactions.
fn hands(scheduler: &mut Scheduler<Updates>) -> Vec<Vec<u64>> {
    let after = scheduler.last_assigned();
    let hands = assign_all(scheduler).into_iter().filter(|next| next.mode == Mode::Dealt { after });
    hands.map(|hand| hand.turns().map(|turn| turn.0 - after.0 - 1).collect()).collect()
}

#[test]
fn the_hands_take_turns() {
    assert_eq!(hands(&mut with_backlog(DEALING, 2, 8)), [[0, 2, 4, 6], [1, 3, 5, 7]]);
}

#[test]
fn short_transactions_stay_with_a_long_one_until_they_match_it() {
    let mut scheduler = trained(DEALING, 2, FAST);
    for changes in [2, 0, 0, 0, 0, 2, 1, 1] {
        scheduler.enqueue(transaction(Kind::Ordinary, &vec![update(1); changes]));
    }
    assert_eq!(hands(&mut scheduler), [&[0, 1, 2, 3, 5, 7][..], &[4, 6]]);
}

#[test]
fn there_are_no_more_hands_than_cores_or_workers() {
    let count =
        |(cores, workers)| hands(&mut with_backlog(Limits { cores, ..DEALING }, workers, 40)).len();
    assert_eq!([(1, 4), (2, 4), (3, 4), (8, 4), (8, 1)].map(count), [0, 2, 3, 4, 0]);
}

#[test]
fn neither_a_few_transactions_nor_those_that_can_merge_are_dealt() {
    assert_eq!(hands(&mut with_backlog(DEALING, 2, 7)).len(), 0);
    assert_eq!(hands(&mut with_backlog(Limits { merge: true, ..DEALING }, 2, 40)).len(), 0);
}

#[test]
fn a_deal_ends_before_a_transaction_that_is_long_or_runs_alone() {
    for end in [transaction(Kind::Ordinary, &vec![update(1); 400]), transaction(Kind::Alone, &[])] {
        let mut scheduler = with_backlog(DEALING, 2, 8);
        scheduler.enqueue(end);
        assert_eq!(group_sizes(&mut scheduler), [4, 4]);
    }
}

#[test]
fn a_deal_waits_until_each_hand_has_a_worker() {
    let mut scheduler = with_backlog(DEALING, 2, 1);
    let earlier = scheduler.assign().unwrap();
    enqueue(&mut scheduler, &[Kind::Ordinary; 8]);
    assert!(scheduler.assign().is_none());
    complete(&mut scheduler, &earlier, FAST);
    assert_eq!(hands(&mut scheduler).len(), 2);
}

#[test]
fn a_change_waits_for_the_last_one_to_its_row_in_any_hand() {
    let mut scheduler = trained(DEALING, 2, FAST);
    let start = scheduler.last_assigned();
    for row in [1, 1, 2, 3, 2, 1, 3, 4] {
        scheduler.enqueue(transaction(Kind::Ordinary, &[update(row)]));
    }
    let place = |turn: Turn| turn.0.checked_sub(start.0 + 1);
    let waits = [(); 2].map(|()| {
        Vec::from_iter(scheduler.assign().unwrap().steps.iter().map(|step| place(step.after)))
    });
    assert_eq!(waits, [[None, None, Some(2), Some(3)], [Some(0), None, Some(1), None]]);
}

#[test]
fn each_hand_counts_for_the_locks_of_the_largest_transaction() {
    let mut change = update(1);
    (change.target.locks_per_change, change.target.locks_at_most) = (10, 10);
    let modes = |pool_locks| {
        let mut scheduler = trained(Limits { pool_locks, ..DEALING }, 3, FAST);
        scheduler.enqueue(transaction(Kind::Ordinary, &[change.clone()]));
        enqueue(&mut scheduler, &[Kind::Ordinary; 7]);
        let mut assignments = assign_all(&mut scheduler);
        assignments.retain(is_dealt);
        scheduler.enqueue(transaction(Kind::Ordinary, &[change.clone()]));
        (assignments.len(), scheduler.assign().is_some())
    };
    assert_eq!([19, 20, 29, 30].map(modes), [(0, false), (2, false), (2, false), (2, true)]);
}

#[test]
fn each_hand_may_have_the_memory_of_a_group() {
    let group_bytes = 5 * transaction(Kind::Ordinary, &[]).bytes();
    let mut scheduler = with_backlog(Limits { group_bytes, ..DEALING }, 2, 40);
    let held = scheduler.held_bytes();
    assert_eq!(group_sizes(&mut scheduler), [5, 5]);
    assert_eq!(scheduler.held_bytes(), held);
}

#[test]
fn hands_that_are_taken_back_are_queued_in_commit_order() {
    let mut scheduler = with_backlog(DEALING, 2, 8);
    let hands = assign_all(&mut scheduler);
    let finished = hands[0].first().plus(2);
    enqueue(&mut scheduler, &[Kind::Ordinary]);
    scheduler.recall();
    scheduler.finished(finished);
    hands.iter().for_each(|hand| scheduler.done(hand.worker, FAST));
    scheduler.take_back(hands.into_iter().flat_map(|hand| hand.transactions));

    let mut turns = Vec::new();
    while let Some(assignment) = scheduler.assign() {
        turns.extend(assignment.turns());
        complete(&mut scheduler, &assignment, FAST);
    }
    assert_eq!(turns, [1, 2, 3, 4, 5, 6].map(|count| finished.plus(count)));
}
