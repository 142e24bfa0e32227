//! Which failures set a transaction aside, and what becomes of its group.

use schedule::failure::{ErrorKind, Response};
use schedule::{Command, CommitOrder, Event, Job, Mode, Task, Turn};

use crate::fixture::Kind::Ordinary;
use crate::fixture::{
    FAST, MERGING, assert_awaits, commit, complete, enqueue, finish, in_order, job, order_after,
    overrun, step, trained,
};

fn lenient(mode: Mode, turns: impl IntoIterator<Item = u64>) -> Job {
    let mut job = job(mode, &Vec::from_iter(turns));
    job.allow_setting_aside(true);
    job
}

fn part(index: usize, count: usize) -> Command {
    Command::Attempt(Task::Part { index, count })
}

fn fail_at(job: &mut Job, transaction: u32, order: &CommitOrder) -> Response {
    job.take_step(&step(transaction, 0));
    job.failed(ErrorKind::Data, order)
}

#[test]
fn only_an_error_in_the_data_sets_a_transaction_aside() {
    let response = |sql_state| {
        let (order, mut job) = (order_after(0), lenient(Mode::Alone, [1]));
        job.next(&order);
        job.failed(ErrorKind::of(sql_state), &order)
    };
    for bad in ["22001", "22P02", "23505", "23514", "23P01", "P0001", "P0002", "45000", "U0001"] {
        assert_eq!(response(bad), Response::SetAside, "{bad}");
    }
    let passing = "55P03 40P01 40001 57014 57P01 08006 53100 53200 53400 58030 25P04 72000";
    for other in passing.split(' ').chain(["42501", "42P01", "55000", "0A000", "XX000", "XX001"]) {
        assert_ne!(response(other), Response::SetAside, "{other}");
    }
}

#[test]
fn an_error_ahead_of_the_turn_is_not_believed() {
    let (order, mut job) = (order_after(0), lenient(Mode::Separate, [2]));
    job.next(&order);
    assert_eq!(fail_at(&mut job, 0, &order), Response::Redo);
    assert!(!job.is_setting_aside());
}

#[test]
fn nor_is_one_that_is_met_after_the_turn_has_come() {
    let (order, mut job) = (order_after(0), lenient(Mode::Separate, [2]));
    job.next(&order);
    finish(&order, 1);
    job.meet(Event::Surprise, &order);
    assert!(job.is_in_order());
    assert_eq!(fail_at(&mut job, 0, &order), Response::Redo);
    assert_eq!(job.next(&order), in_order(0));
    assert_eq!(fail_at(&mut job, 0, &order), Response::SetAside);
}

#[test]
fn nothing_is_set_aside_that_is_gone_is_committing_or_is_being_stored() {
    let order = order_after(0);
    let mut passing = Job::passing(Turn(1));
    passing.allow_setting_aside(true);
    passing.next(&order);
    assert_eq!(fail_at(&mut passing, 0, &order), Response::Raise);

    let mut sealed = lenient(Mode::Alone, [1]);
    sealed.next(&order);
    sealed.meet(Event::End, &order);
    assert_eq!(fail_at(&mut sealed, 0, &order), Response::Raise);

    let mut stored = lenient(Mode::Alone, [1]);
    for expected in [Response::SetAside, Response::Raise] {
        stored.next(&order);
        assert_eq!(fail_at(&mut stored, 0, &order), expected);
    }
}

#[test]
fn the_neighbours_of_a_bad_transaction_still_commit_together() {
    let (order, mut job) = (order_after(0), lenient(Mode::Merged, 2..=11));
    job.next(&order);
    // The row at fault was in a batch, and so came to light late.
    assert_eq!(fail_at(&mut job, 7, &order), Response::Redo);
    assert_awaits(&mut job, &order, 1);
    finish(&order, 1);
    assert_eq!(job.next(&order), part(0, 7));
    assert_eq!(fail_at(&mut job, 4, &order), Response::Redo);
    assert_eq!(job.next(&order), part(0, 4));
    assert_eq!(commit(&mut job, &order), Turn(5));

    assert_eq!(job.next(&order), in_order(4));
    assert_eq!(fail_at(&mut job, 4, &order), Response::SetAside);
    assert_eq!((job.next(&order), job.is_setting_aside()), (in_order(4), true));
    commit(&mut job, &order);

    assert_eq!((job.next(&order), job.is_setting_aside()), (part(5, 5), false));
    assert_eq!(commit(&mut job, &order), Turn(11));
    assert_eq!(job.next(&order), Command::Done);
}

#[test]
fn a_part_that_fails_otherwise_is_redone_singly_and_one_that_overruns_is_given_back() {
    let (order, mut job) = (order_after(0), lenient(Mode::Merged, 1..=9));
    job.next(&order);
    fail_at(&mut job, 0, &order);
    assert_eq!(job.next(&order), in_order(0));
    commit(&mut job, &order);
    assert_eq!(job.next(&order), part(1, 8));

    let mut slow = job.clone();
    job.failed(ErrorKind::Other, &order);
    assert_eq!(job.next(&order), in_order(1));

    overrun(&mut slow);
    assert!(slow.cut_short(&order));
    assert_eq!(order.recalled(), Some(Turn(2)));
    assert_eq!(slow.failed(ErrorKind::Other, &order), Response::Discard);
    assert_eq!(slow.next(&order), Command::GiveBack);
}

#[test]
fn groups_shrink_while_bad_transactions_come_and_grow_again() {
    let mut scheduler = trained(MERGING, 1, FAST);
    let mut next_group = |bad| {
        scheduler.set_aside(bad);
        let missing = 5000 - scheduler.queued();
        enqueue(&mut scheduler, &vec![Ordinary; missing]);
        let group = scheduler.assign().unwrap();
        complete(&mut scheduler, &group, FAST);
        group.transactions.len()
    };
    assert_eq!(next_group(0), 5000);
    assert!((20..200).contains(&next_group(5)));
    assert!((0..1000).any(|_| next_group(0) > 1000));
}
