//! What a run of single commits looks up while it waits for its turn, and for how long.

use schedule::failure::{ErrorKind, Response};
use schedule::{Class, Command, CommitOrder, Event, Job, Mode, Reaction, Step, Task, Turn};

use crate::fixture::{
    Change, FAST, Kind, NOT_MERGING, assert_awaits, finish, in_order, job, order_after, overrun,
    step, trained, transaction, update,
};

/// Too many transactions for a head start, from turn 3 on.
fn run() -> Job {
    let steps = [0, 1, 2, 3, 4].map(|index| Step { is_first: index == 4, ..step(index, 0) });
    Job::new(Mode::Separate, (3..8).map(Turn).collect(), &steps)
}

fn reader(order: &CommitOrder) -> Job {
    let mut job = run();
    assert_eq!(job.next(order), Command::Attempt(Task::ReadAhead));
    job
}

#[test]
fn a_step_is_first_if_it_has_keys_and_no_earlier_change_of_its_group_has_any_of_them() {
    let mut scheduler = trained(NOT_MERGING, 3, FAST);
    let mut firsts = |changes: &[Change]| {
        scheduler.enqueue(transaction(Kind::Ordinary, changes));
        Vec::from_iter(scheduler.assign().unwrap().steps.iter().map(|step| step.is_first))
    };
    assert_eq!(firsts(&[update(1), update(1), update(2)]), [true, false, true]);
    let (moved, keyless) = (update(3).keys(&[2, 3]), update(5).class(Class::Ordered));
    assert_eq!(firsts(&[update(2), moved, update(4), keyless]), [true, false, true, false]);
}

#[test]
fn a_run_reads_only_once_its_turn_is_near() {
    let steps = [0, 1, 2, 3, 4, 5].map(|index| Step { is_first: true, ..step(index, 0) });
    let (order, mut job) =
        (order_after(0), Job::new(Mode::Separate, (11..17).map(Turn).collect(), &steps));
    assert_awaits(&mut job, &order, 6);
    assert_eq!(job.next(&order_after(6)), Command::Attempt(Task::ReadAhead));
}

#[test]
fn a_run_whose_turn_has_come_reads_nothing() {
    assert_eq!(run().next(&order_after(2)), in_order(0));
}

#[test]
fn a_run_reads_once_and_then_waits() {
    let order = order_after(0);
    let mut job = reader(&order);
    job.has_read();
    assert_awaits(&mut job, &order, 2);
}

#[test]
fn reading_stops_when_the_turn_comes() {
    let order = order_after(1);
    let mut job = reader(&order);
    assert!(job.has_time_to_read(&order));
    finish(&order, 2);
    assert!(!job.has_time_to_read(&order));
    job.has_read();
    assert_eq!(job.next(&order), in_order(0));
}

#[test]
fn reading_stops_on_a_recall() {
    let order = order_after(0);
    let (mut slow, mut job) = (job(Mode::Merged, &[1, 2]), reader(&order));
    slow.next(&order);
    overrun(&mut slow);
    assert!(slow.cut_short(&order) && !job.has_time_to_read(&order));
    job.has_read();
    assert_eq!(job.next(&order), Command::Done);
}

#[test]
fn a_reader_can_yield_and_gives_up_at_anything() {
    let order = order_after(0);
    assert!(reader(&order).is_tentative());
    for event in [Event::Dependency(Turn(1)), Event::Surprise, Event::StalePlan, Event::End] {
        assert_eq!(reader(&order).meet(event, &order), Reaction::StartOver, "{event:?}");
    }
}

#[test]
fn the_errors_of_a_reader_are_discarded() {
    let order = order_after(0);
    for kind in [ErrorKind::Interrupt, ErrorKind::Deadlock, ErrorKind::Other] {
        let mut job = reader(&order);
        assert_eq!(job.failed(kind, &order), Response::Discard);
        assert_awaits(&mut job, &order, 2);
    }
}
