//! Who must yield.

use schedule::{Blocked, CommitOrder, Mode, Turn, Watched, WorkerId, must_yield};

use crate::fixture::{job, overrun};

fn at_turn(worker: usize, turn: u64) -> Watched {
    Watched { turn: Some(Turn(turn)), ..open_stream(worker) }
}

fn open_stream(worker: usize) -> Watched {
    Watched {
        worker: WorkerId(worker),
        turn: None,
        can_yield: true,
        is_reading: false,
        is_firing: false,
        blocked: None,
    }
}

fn blocked(waiter: Watched, by: &[usize]) -> Watched {
    let by = by.iter().copied().map(WorkerId).collect();
    Watched { blocked: Some(Blocked { by, overdue: false }), ..waiter }
}

fn overdue(waiter: Watched) -> Watched {
    Watched { blocked: Some(Blocked { by: Vec::new(), overdue: true }), ..waiter }
}

fn unyielding(worker: Watched) -> Watched {
    Watched { can_yield: false, ..worker }
}

fn yielders(workers: &[Watched]) -> Vec<usize> {
    must_yield(workers, &CommitOrder::default()).into_iter().map(|worker| worker.0).collect()
}

#[test]
fn only_the_later_worker_that_is_in_the_way_yields() {
    assert_eq!(yielders(&[at_turn(0, 3), at_turn(1, 2), blocked(at_turn(2, 1), &[0])]), [0]);
}

#[test]
fn waiting_for_an_earlier_turn_or_a_local_session_is_in_order() {
    let workers = [blocked(at_turn(0, 1), &[]), blocked(at_turn(1, 2), &[0]), at_turn(2, 3)];
    assert_eq!(yielders(&workers), []);
}

#[test]
fn an_open_stream_is_later_than_any_turn() {
    assert_eq!(yielders(&[blocked(at_turn(0, u64::MAX), &[1]), open_stream(1)]), [1]);
    assert_eq!(yielders(&[at_turn(0, u64::MAX), blocked(open_stream(1), &[0])]), []);
}

#[test]
fn open_streams_yield_to_each_other_only_in_a_cycle() {
    assert_eq!(yielders(&[blocked(open_stream(1), &[2]), open_stream(2)]), []);
    let cycle = [blocked(open_stream(1), &[2, 1]), blocked(open_stream(2), &[1, 2])];
    assert_eq!(yielders(&cycle), [1, 2]);
}

#[test]
fn a_group_that_waits_for_itself_through_a_local_session_yields() {
    assert_eq!(yielders(&[blocked(at_turn(0, 1), &[0]), at_turn(1, 2)]), [0]);
}

#[test]
fn an_overdue_wait_clears_the_waiter_and_all_after_it() {
    let workers = [at_turn(0, 1), overdue(at_turn(1, 2)), at_turn(2, 3), open_stream(3)];
    assert_eq!(yielders(&workers), [1, 2, 3]);
}

#[test]
fn a_worker_that_cannot_yield_is_never_told_to() {
    let oldest = unyielding(overdue(at_turn(0, 1)));
    assert_eq!(yielders(&[oldest, unyielding(at_turn(1, 2)), at_turn(2, 3)]), [2]);
}

#[test]
fn a_blocked_worker_yields_at_once_if_its_turn_is_recalled() {
    let (order, mut group) = (CommitOrder::default(), job(Mode::Merged, &[2, 3]));
    group.next(&order);
    overrun(&mut group);
    assert!(group.cut_short(&order));

    let stuck = |waiter| blocked(waiter, &[]);
    let workers =
        [stuck(at_turn(0, 1)), stuck(at_turn(1, 2)), at_turn(2, 3), stuck(open_stream(3))];
    assert_eq!(must_yield(&workers, &order), [WorkerId(1)]);
}

#[test]
fn a_blocked_reader_yields_at_once() {
    let reader = |worker, turn| Watched { is_reading: true, ..at_turn(worker, turn) };
    assert_eq!(yielders(&[at_turn(0, 1), blocked(reader(1, 2), &[]), reader(2, 3)]), [1]);
}

#[test]
fn a_worker_that_fires_ordered_triggers_yields_only_in_a_cycle() {
    let firing = || Watched { is_firing: true, ..at_turn(0, 1) };
    assert_eq!(yielders(&[overdue(firing()), at_turn(1, 2)]), [1]);
    assert_eq!(yielders(&[blocked(firing(), &[0]), at_turn(1, 2)]), [0]);
}
