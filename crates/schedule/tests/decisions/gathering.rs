//! How long a leader that is behind pauses between reads.

use pgoutput::Timestamp;
use schedule::Gathering;

/// The pauses in milliseconds, if the walsender is silent for that share of each.
fn pauses(silent_shares: impl IntoIterator<Item = f64>) -> Vec<u128> {
    let (mut gathering, mut now) = (Gathering::default(), 0);
    gathering.received(Timestamp(now));
    let mut pause = gathering.next_pause();
    let pauses = silent_shares.into_iter().map(|share| {
        now += pause.mul_f64(share).as_micros() as i64;
        gathering.received(Timestamp(now));
        pause = gathering.next_pause();
        pause.as_millis()
    });
    pauses.collect()
}

#[test]
fn the_pause_starts_short_and_grows_to_its_cap() {
    assert_eq!(pauses([0.0; 12]), [2, 3, 3, 4, 6, 7, 9, 11, 14, 18, 20, 20]);
}

#[test]
fn a_walsender_that_stalls_every_time_shortens_it() {
    assert_eq!(pauses([[0.0; 12].as_slice(), &[0.9; 5]].concat())[12..], [20, 10, 5, 2, 2]);
}

#[test]
fn one_that_is_silent_now_and_then_does_not() {
    assert_eq!(pauses([0.0, 0.9].repeat(10))[12..], [20; 8]);
}

#[test]
fn catching_up_starts_it_afresh() {
    let mut gathering = Gathering::default();
    let first = gathering.next_pause();
    assert!(gathering.next_pause() > first && gathering.is_under_way());
    gathering.caught_up();
    assert!(!gathering.is_under_way());
    assert_eq!(gathering.next_pause(), first);
}
