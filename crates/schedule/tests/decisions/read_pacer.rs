//! When a leader that is behind pauses between reads, against a model of a TCP connection.

use std::cell::Cell;
use std::collections::VecDeque;

use pgoutput::Timestamp;
use schedule::{ReadPacer, ReceiveBuffer, Traffic};

/// Times are in microseconds, and sizes in messages.
const TICK: i64 = 100;
const MS: i64 = 1000;
const MESSAGE_BYTES: u64 = 80;
const PACKET: usize = 800;
const READ: usize = 200;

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

#[derive(Default)]
struct Kernel {
    /// A Unix socket has none.
    traffic: Cell<Option<Traffic>>,
    is_frozen: Cell<bool>,
}

impl ReceiveBuffer for &Kernel {
    fn traffic(&self) -> Option<Traffic> {
        self.traffic.get()
    }

    fn freeze(&self, is_frozen: bool) {
        assert_ne!(self.is_frozen.replace(is_frozen), is_frozen, "a system call for nothing");
    }
}

fn connect(kernel: &Kernel) -> ReadPacer<&Kernel> {
    let mut pacer = ReadPacer::new(true);
    assert_eq!(pacer.pause_after_draining(kernel), None);
    pacer
}

/// Reads the end of a transaction that committed a second before it was sent.
fn read_late_commit(pacer: &mut ReadPacer<&Kernel>, sent_at: i64) {
    pacer.received(MESSAGE_BYTES as usize, Timestamp(sent_at));
    pacer.transaction_ended(Timestamp(sent_at - 1000 * MS));
}

fn run(path: Path, length: i64) -> Outcome {
    let kernel = Kernel::default();
    let (mut pacer, mut outcome) = (connect(&kernel), Outcome::default());
    read_late_commit(&mut pacer, path.clock_offset);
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
        kernel.traffic.set(Some(Traffic {
            as_of: Timestamp(now),
            bytes: arrived * MESSAGE_BYTES,
            packets: (outcome.packets as u32).wrapping_sub(100),
            packet_size: PACKET as u32 * MESSAGE_BYTES as u32,
        }));
        pacer.begin_pass();
        let pause = pacer.pause_before_read();
        assert_eq!(kernel.is_frozen.get(), pause.is_some());
        if let Some(pause) = pause {
            wake_at = now + pause.as_micros() as i64;
            outcome.holds += 1;
            continue;
        }
        for sent_at in unread.drain(..READ.min(unread.len())) {
            read_late_commit(&mut pacer, sent_at + path.clock_offset);
            outcome.longest_delay = outcome.longest_delay.max(now - sent_at);
        }
        if unread.is_empty()
            && let Some(pause) = pacer.pause_after_draining(&kernel)
        {
            wake_at = now + pause.as_micros() as i64;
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

/// Begins a pass at `ms`, with small packets arriving all the time, and says whether it must pause.
fn holds_at(pacer: &mut ReadPacer<&Kernel>, kernel: &Kernel, ms: i64) -> bool {
    let (as_of, bytes, packets) = (Timestamp(ms * MS), 1000 * ms as u64, 100 * ms as u32);
    kernel.traffic.set(Some(Traffic { as_of, bytes, packets, packet_size: 1448 }));
    read_late_commit(pacer, ms * MS);
    pacer.begin_pass();
    pacer.pause_before_read().is_some()
}

#[test]
fn catching_up_or_a_break_starts_it_afresh() {
    for (is_caught_up, next) in [(true, 101), (false, 300)] {
        let kernel = Kernel::default();
        let mut pacer = connect(&kernel);
        assert_eq!((0..=100).filter(|ms| holds_at(&mut pacer, &kernel, *ms)).min(), Some(8));
        if is_caught_up {
            pacer.publisher_ran_out_of_log();
            pacer.begin_pass();
            assert_eq!(pacer.pause_before_read(), None);
        }
        assert_eq!((next..next + 20).find(|ms| holds_at(&mut pacer, &kernel, *ms)), Some(next + 8));
    }
}

#[test]
fn turning_it_off_ends_a_hold_and_frees_the_buffer() {
    let kernel = Kernel::default();
    let mut pacer = connect(&kernel);
    assert!((0..=8).any(|ms| holds_at(&mut pacer, &kernel, ms)));
    assert!(kernel.is_frozen.get() && pacer.is_catching_up());

    pacer.is_enabled = false;
    assert!(!(9..100).any(|ms| holds_at(&mut pacer, &kernel, ms)));
    read_late_commit(&mut pacer, 100 * MS);
    assert_eq!(pacer.pause_after_draining(&kernel), None);
    assert!(!kernel.is_frozen.get() && !pacer.is_catching_up());
}

#[test]
fn it_decides_once_for_each_16_kb() {
    let kernel = Kernel::default();
    let mut pacer = connect(&kernel);
    assert!(!(0..8).any(|ms| holds_at(&mut pacer, &kernel, ms)));
    let (as_of, packets) = (Timestamp(8 * MS), 800);
    kernel.traffic.set(kernel.traffic.get().map(|last| Traffic { as_of, packets, ..last }));
    let first_pause = (1..100).find(|_| {
        pacer.received(1 << 10, as_of);
        pacer.pause_before_read().is_some()
    });
    assert_eq!(first_pause, Some(16));
}

#[test]
fn only_a_tcp_stream_that_is_late_or_within_a_large_transaction_is_paced() {
    let pauses = |traffic: Option<Traffic>, age: i64, bytes: Option<usize>| {
        let kernel = Kernel { traffic: traffic.into(), ..Kernel::default() };
        let mut pacer = connect(&kernel);
        pacer.received(1 << 20, Timestamp(age));
        pacer.transaction_ended(Timestamp(0));
        pacer.begin_pass();
        bytes.into_iter().for_each(|bytes| pacer.received(bytes, Timestamp(age)));
        pacer.pause_after_draining(&kernel).is_some()
    };
    let tcp = Some(Traffic::default());
    assert!(!pauses(tcp, 100 * MS, Some(256 << 10)));
    assert!(pauses(tcp, 101 * MS, Some(1)));
    assert!(pauses(tcp, 0, Some(257 << 10)));
    assert!(!pauses(tcp, 101 * MS, None), "the last pause gathered nothing");
    assert!(!pauses(None, 101 * MS, Some(257 << 10)));
}
