//! What may be confirmed to the publisher. Remote positions are hundreds, and local ones units.

use pgoutput::{Lsn, Timestamp};
use schedule::{Progress, Turn};

/// The turns end at 100, 200 and so on, and committed at times 1, 2 and so on.
fn with_turns(count: u32) -> Progress {
    let mut progress = Progress::default();
    for turn in 1..=count {
        progress.push(Lsn(100 * u64::from(turn)), Timestamp(turn.into()));
    }
    progress
}

fn applied_and_flushed(progress: &Progress) -> (u64, u64) {
    (progress.positions().applied.0, progress.positions().flushed.0)
}

#[test]
fn a_turn_is_applied_when_settled_and_flushed_when_its_local_end_is() {
    let mut progress = with_turns(3);
    progress.flushed(Lsn(1));
    assert_eq!(applied_and_flushed(&progress), (0, 0));
    progress.settled(Turn(1), Lsn(2));
    progress.settled(Turn(3), Lsn(4));
    for (local, remote) in [(1, 0), (2, 100), (3, 100), (4, 300)] {
        assert!(progress.awaits_flush());
        progress.flushed(Lsn(local));
        assert_eq!(applied_and_flushed(&progress), (300, remote));
    }
    assert!(!progress.awaits_flush());
}

#[test]
fn a_keepalive_waits_for_the_turns_before_it_and_no_others() {
    let mut progress = with_turns(2);
    progress.keepalive(Lsn(250));
    progress.push(Lsn(300), Timestamp(3));
    progress.settled(Turn(1), Lsn(1));
    assert_eq!(applied_and_flushed(&progress), (100, 0));
    progress.settled(Turn(2), Lsn(2));
    progress.flushed(Lsn(2));
    assert_eq!(applied_and_flushed(&progress), (250, 250));
}

#[test]
fn a_keepalive_is_durable_only_when_the_last_commit_is() {
    let mut progress = with_turns(1);
    progress.settled(Turn(1), Lsn(1));
    progress.keepalive(Lsn(150));
    assert_eq!(applied_and_flushed(&progress), (150, 0));
    progress.flushed(Lsn(1));
    assert_eq!(applied_and_flushed(&progress), (150, 150));
    progress.keepalive(Lsn(160));
    assert_eq!(applied_and_flushed(&progress), (160, 160));
}

#[test]
fn a_turn_that_wrote_nothing_is_durable_only_when_the_one_before_is() {
    let mut progress = with_turns(2);
    progress.settled(Turn(1), Lsn(5));
    progress.settled(Turn(2), Lsn::INVALID);
    progress.flushed(Lsn(4));
    assert_eq!(applied_and_flushed(&progress), (200, 0));
    progress.flushed(Lsn(5));
    assert_eq!(applied_and_flushed(&progress), (200, 200));
}

#[test]
fn stale_news_moves_nothing_back() {
    let mut progress = with_turns(2);
    progress.keepalive(Lsn(50));
    progress.settled(Turn(2), Lsn(2));
    progress.flushed(Lsn(2));
    progress.settled(Turn(1), Lsn(1));
    progress.keepalive(Lsn(150));
    progress.flushed(Lsn(1));
    assert_eq!(applied_and_flushed(&progress), (200, 200));
    assert_eq!(progress.last_settled(), Turn(2));
}

#[test]
fn lag_counts_from_the_oldest_turn_that_is_not_settled() {
    let mut progress = with_turns(3);
    progress.settled(Turn(1), Lsn(1));
    assert_eq!(progress.oldest_pending(), Some(Timestamp(2)));
    progress.settled(Turn(3), Lsn(2));
    assert_eq!(progress.oldest_pending(), None);
}
