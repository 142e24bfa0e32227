//! When a leader that is behind holds off reading, against a model of a TCP connection.

use std::collections::VecDeque;

use pgoutput::Timestamp;
use schedule::{Gathering, Traffic};

/// Times are in microseconds, and sizes in messages.
const TICK: i64 = 100;
const MS: i64 = 1000;
const MESSAGE_BYTES: u64 = 80;
const PACKET: usize = 800;
const GULP: usize = 200;

#[derive(Clone, Copy)]
struct Path {
    per_tick: usize,
    /// How many messages the walsender writes at once.
    per_write: usize,
    send_buffer: usize,
    receive_buffer: usize,
    clock_offset: i64,
}

const LOOPBACK: Path = Path {
    per_tick: 15,
    per_write: 1,
    send_buffer: 50_000,
    receive_buffer: 8_000,
    clock_offset: 0,
};

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    written: usize,
    packets: usize,
    holds: usize,
    longest_delay: i64,
}

fn run(path: Path, length: i64) -> Outcome {
    let (mut gathering, mut outcome) = (Gathering::default(), Outcome::default());
    let (mut unsent, mut unread) = (VecDeque::new(), VecDeque::new());
    let (mut arrived, mut decoded, mut wake_at) = (0, 0, 0);
    for now in (0..length).step_by(TICK as usize) {
        let is_joining = !unsent.is_empty();
        decoded += path.per_tick;
        let whole_writes = decoded - decoded % path.per_write;
        decoded -= whole_writes;
        let written = whole_writes.min(path.send_buffer - unsent.len());
        unsent.extend(std::iter::repeat_n(now, written));
        outcome.written += written;

        let sent = unsent.len().min(path.receive_buffer - unread.len());
        unread.extend(unsent.drain(..sent));
        arrived += sent as u64;
        outcome.packets += sent.div_ceil(if is_joining { PACKET } else { path.per_write });

        if now < wake_at {
            continue;
        }
        let traffic = Traffic {
            bytes: arrived * MESSAGE_BYTES,
            packets: (outcome.packets as u32).wrapping_sub(100),
            packet_size: PACKET as u32 * MESSAGE_BYTES as u32,
        };
        if let Some(pause) = gathering.hold(traffic, Timestamp(now)) {
            wake_at = now + pause.as_micros() as i64;
            outcome.holds += 1;
            continue;
        }
        for sent_at in unread.drain(..GULP.min(unread.len())) {
            gathering.received(Timestamp(sent_at + path.clock_offset));
            outcome.longest_delay = outcome.longest_delay.max(now - sent_at);
        }
        if unread.is_empty() {
            wake_at = now + gathering.rest(Timestamp(now)).as_micros() as i64;
        }
    }
    outcome
}

fn unhindered(path: Path, length: i64) -> usize {
    path.per_tick * (length / TICK) as usize
}

#[test]
fn a_long_backlog_comes_in_few_packets_and_the_walsender_never_waits() {
    let outcome = run(LOOPBACK, 10_000 * MS);
    assert!(outcome.packets * 10 < outcome.written, "{outcome:?}");
    assert_eq!(outcome.written, unhindered(LOOPBACK, 10_000 * MS));
}

#[test]
fn no_message_waits_long_for_a_window_that_is_slow_to_shut() {
    for path in [Path { receive_buffer: 400_000, ..LOOPBACK }, Path { per_tick: 1, ..LOOPBACK }] {
        let outcome = run(path, 10_000 * MS);
        assert!((200 * MS..=250 * MS).contains(&outcome.longest_delay), "{outcome:?}");
    }
}

#[test]
fn a_short_burst_is_delayed_by_a_quarter_of_its_length_at_most() {
    for length in [10 * MS, 40 * MS, 400 * MS] {
        let outcome = run(LOOPBACK, length);
        assert!(outcome.longest_delay <= length / 4, "{length}: {outcome:?}");
    }
}

#[test]
fn pauses_shrink_to_what_the_publishers_buffer_holds() {
    let path = Path { send_buffer: 1_000, receive_buffer: 1_600, ..LOOPBACK };
    let outcome = run(path, 10_000 * MS);
    assert!(outcome.written * 4 > unhindered(path, 10_000 * MS) * 3, "{outcome:?}");
}

#[test]
fn a_publisher_that_joins_its_own_writes_is_not_held() {
    let outcome = run(Path { per_write: 90, ..LOOPBACK }, 10_000 * MS);
    assert_eq!(outcome.holds, 0);
    assert!((20 * MS..=30 * MS).contains(&outcome.longest_delay), "{outcome:?}");
}

#[test]
fn the_clocks_need_not_agree() {
    for clock_offset in [-3_600_000 * MS, 3_600_000 * MS] {
        assert_eq!(run(Path { clock_offset, ..LOOPBACK }, 2000 * MS), run(LOOPBACK, 2000 * MS));
    }
}

#[test]
fn catching_up_or_a_break_starts_it_afresh() {
    let holds_at = |gathering: &mut Gathering, now: i64| {
        let (bytes, packets) = (now as u64, (now / 10) as u32);
        gathering.received(Timestamp(now));
        gathering.hold(Traffic { bytes, packets, packet_size: 1448 }, Timestamp(now)).is_some()
    };
    for (is_caught_up, next) in [(true, 101), (false, 300)] {
        let mut gathering = Gathering::default();
        let first = (0..=100).filter(|ms| holds_at(&mut gathering, ms * MS)).min();
        assert_eq!(first, Some(8));
        if is_caught_up {
            gathering.caught_up();
        }
        assert_eq!((next..next + 20).find(|ms| holds_at(&mut gathering, ms * MS)), Some(next + 8));
    }
}
