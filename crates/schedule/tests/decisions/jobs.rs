//! Which attempts a job makes, and when it gives up.

use std::time::Duration;

use pgoutput::Lsn;
use schedule::failure::{ErrorKind, Response};
use schedule::{Command, Event, Job, Mode, Task, Turn};

use crate::fixture::{
    ahead, assert_awaits, commit, finish, in_order, job, order_after, overrun, step,
};

fn planned(count: usize) -> Command {
    Command::Attempt(Task::Planned { count })
}

#[test]
fn a_group_that_fails_is_redone_one_transaction_at_a_time_as_the_oldest() {
    let (order, mut job) = (order_after(0), job(Mode::Merged, &[2, 3]));
    assert_eq!(job.next(&order), planned(2));
    assert_eq!(job.failed(ErrorKind::Other, &order), Response::Redo);
    assert_awaits(&mut job, &order, 1);
    finish(&order, 1);
    assert_eq!(job.next(&order), in_order(0));
    assert_eq!(commit(&mut job, &order), Turn(2));
    assert_eq!(job.next(&order), in_order(1));
    assert_eq!(job.failed(ErrorKind::Other, &order), Response::Raise);
    assert_eq!((order.finished(), job.last_finished()), (Turn(2), Some(Turn(2))));
}

#[test]
fn a_merged_commit_finishes_all_its_turns() {
    let (order, mut job) = (order_after(0), job(Mode::Merged, &[1, 2, 3]));
    assert_eq!(job.next(&order), planned(3));
    job.meet(Event::End, &order);
    assert_eq!(job.committed(Lsn(7), &order), Turn(3));
    assert_eq!((order.finished(), order.local_end()), (Turn(3), Lsn(7)));
    assert_eq!(job.next(&order), Command::Done);
}

#[test]
fn one_transaction_is_merged_only_if_its_plan_rearranges_it() {
    let first_command = |changes: &[u32]| {
        let steps: Vec<_> = changes.iter().map(|change| step(0, *change)).collect();
        Job::new(Mode::Merged, vec![Turn(1)], &steps).next(&order_after(0))
    };
    assert_eq!(first_command(&[0, 1]), in_order(0));
    assert_eq!(first_command(&[1, 0]), planned(1));
    assert_eq!(first_command(&[1]), planned(1));
}

#[test]
fn only_a_good_part_of_a_run_of_single_commits_starts_ahead() {
    let order = order_after(0);
    assert_eq!(job(Mode::Separate, &[2, 3, 4, 5]).next(&order), ahead(0));
    assert_awaits(&mut job(Mode::Separate, &[2, 3, 4, 5, 6]), &order, 1);
}

#[test]
fn single_commits_need_not_be_consecutive() {
    let (order, mut job) = (order_after(0), job(Mode::Separate, &[1, 3]));
    assert_eq!(job.next(&order), in_order(0));
    commit(&mut job, &order);
    assert_awaits(&mut job, &order, 2);
    finish(&order, 2);
    assert_eq!(job.next(&order), in_order(1));
    assert_eq!(commit(&mut job, &order), Turn(3));
}

#[test]
fn each_transaction_is_forgiven_two_deadlocks() {
    let (order, mut job) = (order_after(0), job(Mode::Alone, &[1, 2]));
    let deadlock = |job: &mut Job| {
        job.next(&order);
        job.failed(ErrorKind::Deadlock, &order)
    };
    assert_eq!(deadlock(&mut job), Response::RedoAfterPause);
    job.next(&order);
    commit(&mut job, &order);
    let responses = [(); 3].map(|()| deadlock(&mut job));
    assert_eq!(responses, [Response::RedoAfterPause, Response::RedoAfterPause, Response::Raise]);
}

#[test]
fn nothing_is_redone_that_cannot_be_read_again_or_may_have_committed() {
    let order = order_after(0);
    let (mut passing, mut sealed) = (Job::passing(Turn(1)), job(Mode::Merged, &[1, 2]));
    passing.next(&order);
    sealed.next(&order);
    sealed.meet(Event::End, &order);
    for mut job in [passing, sealed] {
        assert_eq!(job.failed(ErrorKind::Deadlock, &order), Response::Raise);
    }
}

#[test]
fn a_group_that_overruns_commits_one_transaction_and_gives_back_the_rest() {
    let order = order_after(0);
    let (mut slow, mut later) = (job(Mode::Merged, &[1, 2, 3]), job(Mode::Separate, &[4]));
    slow.next(&order);
    later.next(&order);
    overrun(&mut slow);
    assert!(slow.cut_short(&order));
    assert_eq!(slow.failed(ErrorKind::Other, &order), Response::Discard);
    assert_eq!(later.failed(ErrorKind::Other, &order), Response::Discard);
    assert_eq!(slow.next(&order), in_order(0));
    assert!(!slow.cut_short(&order));
    commit(&mut slow, &order);
    assert_eq!([slow.next(&order), slow.next(&order)], [Command::GiveBack, Command::Done]);
    assert_eq!(later.next(&order), Command::Done);
    assert_eq!([slow.last_finished(), later.last_finished()], [Some(Turn(1)), None]);
    assert_eq!(order.recalled(), Some(Turn(1)));
}

#[test]
fn what_runs_alone_is_never_given_back() {
    let (order, mut job) = (order_after(0), job(Mode::Alone, &[1, 2]));
    job.next(&order);
    overrun(&mut job);
    commit(&mut job, &order);
    assert_eq!(job.next(&order), in_order(1));
}

#[test]
fn many_slow_steps_are_an_overrun_and_one_stall_is_not() {
    let steps_allowed = |millis: &[u64]| {
        let (order, mut job) = (order_after(0), job(Mode::Merged, &[1, 2]));
        job.next(&order);
        let is_allowed = |step: &&u64| {
            job.spend(Duration::from_millis(**step));
            !job.cut_short(&order)
        };
        millis.iter().take_while(is_allowed).count()
    };
    assert_eq!(steps_allowed(&[10; 100]), 9);
    assert_eq!(steps_allowed(&[1, 5000, 1, 1]), 4);
    assert_eq!(steps_allowed(&[5000, 1, 5000, 1]), 2);
}

#[test]
fn a_follower_commits_in_the_turn_that_it_is_given_or_else_has_nothing_to_redo() {
    let (order, mut job) = (order_after(1), Job::following());
    assert_eq!(job.next(&order), Command::Attempt(Task::Follow));
    job.end_stream(Turn(2), &order);

    let mut failing = job.clone();
    assert_eq!(failing.failed(ErrorKind::Other, &order), Response::Redo);
    assert_eq!((failing.next(&order), failing.last_finished()), (Command::Done, None));
    assert_eq!(commit(&mut job, &order), Turn(2));
}

#[test]
fn a_new_session_starts_with_nothing_of_the_last() {
    let order = order_after(2);
    order.settle(Turn(2));
    assert!(!order.is_closed());
    order.close();
    assert!(order.is_closed());

    order.reset(Lsn(7));

    assert_eq!((order.finished(), order.settled()), (Turn::NONE, Turn::NONE));
    assert_eq!((order.local_end(), order.is_closed()), (Lsn(7), false));
}
