//! Lending, retiring and pausing.

use schedule::{Mode, Turn, WorkerId};

use crate::fixture::{FAST, Kind, MERGING, complete, enqueue, group_sizes, untrained};

#[test]
fn the_first_worker_is_never_lent() {
    let mut scheduler = untrained(MERGING, 3);
    let lent = [scheduler.lend(), scheduler.lend(), scheduler.lend()];
    assert_eq!(lent, [Some(WorkerId(2)), Some(WorkerId(1)), None]);

    enqueue(&mut scheduler, &[Kind::Ordinary, Kind::Separate]);
    assert_eq!(scheduler.assign().unwrap().worker, WorkerId::FIRST);
    assert!(scheduler.assign().is_none());
}

#[test]
fn the_end_of_a_stream_goes_to_its_worker_in_its_turn_and_holds_up_later_turns() {
    let mut scheduler = untrained(MERGING, 3);
    let lent = scheduler.lend().unwrap();
    enqueue(&mut scheduler, &[Kind::Ordinary, Kind::Streamed(lent), Kind::Ordinary]);
    let before = scheduler.assign().unwrap();
    assert!(scheduler.assign().is_none());

    complete(&mut scheduler, &before, FAST);
    let end = scheduler.assign().unwrap();
    assert_eq!((end.worker, end.first(), end.mode), (lent, Turn(2), Mode::Alone));
    assert!(scheduler.assign().is_none());
    complete(&mut scheduler, &end, FAST);
    assert_eq!(scheduler.assign().unwrap().first(), Turn(3));
}

#[test]
fn a_worker_with_work_cannot_be_retired() {
    let mut scheduler = untrained(MERGING, 3);
    let lent = scheduler.lend().unwrap();
    enqueue(&mut scheduler, &[Kind::Ordinary]);
    let busy = scheduler.assign().unwrap().worker;
    for worker in [lent, busy] {
        assert!(!scheduler.retire(worker));
        scheduler.done(worker, FAST);
        assert!(scheduler.retire(worker));
    }
}

#[test]
fn a_retired_worker_gets_nothing_until_it_is_added_again() {
    let mut scheduler = untrained(MERGING, 2);
    assert!(scheduler.retire(WorkerId(1)));
    assert_eq!(scheduler.lend(), None);
    enqueue(&mut scheduler, &[Kind::Ordinary, Kind::Separate]);
    assert_eq!(group_sizes(&mut scheduler), [1]);
    scheduler.add_worker(WorkerId(1));
    assert_eq!(scheduler.assign().unwrap().worker, WorkerId(1));
}

#[test]
fn a_pause_keeps_the_queue() {
    let mut scheduler = untrained(MERGING, 1);
    scheduler.paused = true;
    enqueue(&mut scheduler, &[Kind::Ordinary; 2]);
    assert!(scheduler.assign().is_none());
    assert_eq!((scheduler.last_assigned(), scheduler.last_enqueued()), (Turn::NONE, Turn(2)));
    assert_eq!(scheduler.queued(), 2);
    scheduler.paused = false;
    assert_eq!(group_sizes(&mut scheduler), [2]);
}

#[test]
fn a_stale_count_of_finished_turns_is_ignored() {
    let mut scheduler = untrained(MERGING, 1);
    enqueue(&mut scheduler, &[Kind::Unbounded]);
    let alone = scheduler.assign().unwrap();
    scheduler.finished(alone.first());
    scheduler.finished(Turn::NONE);
    assert!(!scheduler.is_serial());
}
