//! Giving back work that was sized by a speed that no longer holds.

use std::time::Duration;

use schedule::{Scheduler, Turn};

use crate::fixture::{FAST, Kind, MERGING, Updates, enqueue, trained, transaction, update};

/// Has a worker give back the next assignment, and returns how many transactions that had.
fn give_back(scheduler: &mut Scheduler<Updates>) -> usize {
    let assignment = scheduler.assign().unwrap();
    let count = assignment.transactions.len();
    scheduler.recall();
    assert!(scheduler.has_busy_worker());
    scheduler.done(assignment.worker, Duration::ZERO);
    scheduler.take_back(assignment.transactions.into_iter());
    count
}

#[test]
fn groups_shrink_until_they_cannot_be_given_back() {
    let mut scheduler = trained(MERGING, 1, FAST);
    enqueue(&mut scheduler, &[Kind::Ordinary; 1000]);
    assert_eq!([(); 4].map(|()| give_back(&mut scheduler)), [1000, 20, 2, 1]);
    assert_eq!(scheduler.queued(), 1000);
}

#[test]
fn nothing_is_assigned_until_the_work_is_back() {
    let mut scheduler = trained(MERGING, 2, FAST);
    enqueue(&mut scheduler, &[Kind::Ordinary; 3]);
    let group = scheduler.assign().unwrap();
    let first = group.first();
    enqueue(&mut scheduler, &[Kind::Ordinary]);
    scheduler.recall();
    assert!(scheduler.assign().is_none());

    scheduler.finished(first);
    scheduler.done(group.worker, FAST);
    scheduler.take_back(group.transactions.into_iter());
    assert_eq!(scheduler.last_enqueued(), first.plus(3));
    assert_eq!(scheduler.assign().unwrap().first(), first.plus(1));
}

#[test]
fn a_change_does_not_wait_for_its_own_earlier_plan() {
    let mut scheduler = trained(MERGING, 1, FAST);
    for _ in 0..2 {
        scheduler.enqueue(transaction(Kind::Ordinary, &[update(1)]));
    }
    give_back(&mut scheduler);
    let steps = scheduler.assign().unwrap().steps;
    assert_eq!(
        steps.iter().map(|step| (step.after, step.folded)).collect::<Vec<_>>(),
        [(Turn::NONE, 1)]
    );
}
