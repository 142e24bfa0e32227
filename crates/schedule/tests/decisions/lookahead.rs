//! When a worker names the changes to come, and which.

use schedule::{Lookahead, Span, WIDEST_WINDOW};

const MANY_BUFFERS: usize = 1 << 20;

/// Applies `count` changes, with a wait for one in `changes_per_wait`. Returns the ranges of those
/// that were named, each with the change after which that was.
fn apply(lookahead: &mut Lookahead, count: usize, changes_per_wait: usize) -> Vec<[usize; 3]> {
    let (mut named, mut waits) = (Vec::new(), 0);
    lookahead.restart();
    for next in 1..=count {
        waits += u64::from(next % changes_per_wait == 0);
        if !lookahead.advance() {
            continue;
        }
        lookahead.observe(std::mem::take(&mut waits));
        if let Some(Span { skip, take, at_least }) = lookahead.wanted(MANY_BUFFERS) {
            let at_hand = (count - next - skip).min(take);
            let at_hand = if at_hand < at_least { 0 } else { at_hand };
            lookahead.named(at_hand);
            named.extend((at_hand > 0).then_some([next, next + skip, next + skip + at_hand]));
        }
    }
    named
}

fn cold() -> Lookahead {
    let mut lookahead = Lookahead::default();
    apply(&mut lookahead, 100, 1);
    lookahead
}

#[test]
fn nothing_is_named_while_waits_are_rare() {
    assert_eq!(apply(&mut Lookahead::default(), 10_000, 40), [[0; 3]; 0]);
}

#[test]
fn each_change_is_named_once_in_time_and_within_the_window() {
    let named = apply(&mut cold(), 1000, 4);
    assert_eq!((named[0][1], named[named.len() - 1][2]), (1, 1000));
    for pair in named.windows(2) {
        let [[_, _, end], [next, start, further]] = [pair[0], pair[1]];
        assert!(start == end && next + WIDEST_WINDOW / 2 < start, "{pair:?}");
        assert!(further <= next + WIDEST_WINDOW, "{pair:?}");
    }
}

#[test]
fn it_stops_once_the_pages_are_there_and_not_before() {
    let mut lookahead = cold();
    apply(&mut lookahead, 10_000, 25);
    assert!(lookahead.is_on());
    let named = apply(&mut lookahead, 10_000, usize::MAX);
    assert!(!lookahead.is_on() && named.iter().all(|[next, ..]| *next <= 4 * WIDEST_WINDOW));
}

#[test]
fn a_few_changes_are_not_worth_naming() {
    assert_eq!(apply(&mut cold(), 6, 1), [[0; 3]; 0]);
}

#[test]
fn the_window_is_one_that_the_buffers_can_hold() {
    let mut lookahead = cold();
    lookahead.restart();
    let window = |buffers| lookahead.wanted(buffers).map(|span| span.take);
    assert_eq!([128, 4096, MANY_BUFFERS].map(window), [None, Some(128), Some(WIDEST_WINDOW)]);
}
