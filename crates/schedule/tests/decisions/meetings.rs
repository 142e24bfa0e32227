//! Stopping at a snapshot of the publisher.

use pgoutput::{Lsn, Xid};
use schedule::meeting::{Commits, Meeting, Stop, Visibility};
use schedule::{Limits, Turn};

use crate::fixture::{FAST, Kind, MERGING, NOT_MERGING, assign_all, enqueue, trained};

const BEFORE: Lsn = Lsn(1);
const END: Lsn = Lsn(2);

fn commits(xids: impl IntoIterator<Item = u32>) -> Commits {
    let mut commits = Commits::default();
    xids.into_iter().for_each(|xid| commits.push(Xid(xid)));
    commits
}

/// Ten more IDs are in use.
fn snapshot(xmax: u32, running: &[u32]) -> Visibility {
    let running = running.iter().copied().map(Xid).collect();
    Visibility { xmax: Xid(xmax), running, unassigned: Xid(xmax.wrapping_add(10)), end: END }
}

#[test]
fn no_kind_of_assignment_goes_past_the_last_allowed_turn() {
    let dealing = Limits { cores: 2, always_deals: true, ..NOT_MERGING };
    for (limits, kind) in [
        (MERGING, Kind::Ordinary),
        (NOT_MERGING, Kind::Ordinary),
        (dealing, Kind::Ordinary),
        (MERGING, Kind::Alone),
    ] {
        let mut scheduler = trained(limits, 4, FAST);
        let last = scheduler.last_assigned().plus(11);
        scheduler.last_allowed = Some(last);
        enqueue(&mut scheduler, &[kind; 40]);

        assign_all(&mut scheduler);

        assert_eq!(scheduler.last_assigned(), last, "{limits:?}, {kind:?}");
    }
}

#[test]
fn a_snapshot_is_refused_if_it_misses_what_is_applied() {
    let commits = commits([u32::MAX / 2 + 500, 100, 105]);
    let mut meeting = Meeting::begin(Turn(2));
    assert_eq!(meeting.advance(&commits, Turn(1), END), None);

    for early in [snapshot(100, &[]), snapshot(104, &[100])] {
        assert!(!meeting.accept(early, &commits));
        assert_eq!(meeting.advance(&commits, Turn(2), END), Some(Stop::Start));
    }
    assert!(meeting.accept(snapshot(101, &[]), &commits), "an ancient ID is not a future one");
}

#[test]
fn apply_stops_between_runs_across_a_wraparound() {
    let mut commits = commits([u32::MAX - 1, u32::MAX]);
    commits.withdraw_last();
    [3, u32::MAX, 9, 4, 8].into_iter().for_each(|xid| commits.push(Xid(xid)));
    let mut meeting = Meeting::begin(Turn::NONE);
    assert!(meeting.accept(snapshot(5, &[u32::MAX]), &commits));

    for end in [3, 5, 6].map(Turn) {
        assert_eq!(meeting.advance(&commits, end.previous(), BEFORE), None);
        assert_eq!(
            (meeting.advance(&commits, end, BEFORE), meeting.limit()),
            (Some(Stop::Between), end)
        );
        meeting.begin_next_run();
    }

    assert_eq!(meeting.advance(&commits, Turn(7), BEFORE), None, "more may be on its way");
    assert_eq!(meeting.advance(&commits, Turn(7), END), Some(Stop::Passed));
}

#[test]
fn only_applied_commits_are_forgotten() {
    let mut commits = commits(10..200_010);
    commits.forget_old(Turn(100_000));
    let mut meeting = Meeting::begin(Turn(100_000));

    assert!(!meeting.accept(snapshot(300_000, &[40_000]), &commits));
    assert!(meeting.accept(snapshot(300_000, &[20]), &commits));
    assert_eq!(meeting.advance(&commits, Turn(100_000), BEFORE), None);
    assert_eq!(meeting.limit(), Turn(200_000));
    assert_eq!(meeting.advance(&commits, Turn(200_000), END), Some(Stop::End));
}
