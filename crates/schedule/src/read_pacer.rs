//! Decides when a leader that is behind pauses between reads: the setting `pace_reads`.
//!
//! A walsender writes each message by itself. While the receiver's TCP window is open, each becomes
//! a packet, which costs the walsender more than decoding does. While it is shut, the publisher's
//! kernel joins the writes. So the leader reads as long as large packets replace what it takes, and
//! stops, with its buffer still full, when small ones show that the publisher's queue is empty.
//!
//! A pause is for reading only. Feedback goes out in the middle of one as at any other time.

use std::time::Duration;

use pgoutput::Timestamp;

/// The stream is behind if transactions are sent this long after they committed...
const BEHIND_TIME: Duration = Duration::from_millis(100);

/// ...or if this much has arrived since the last one ended.
const BEHIND_BYTES: usize = 256 << 10;

/// This much is read from one decision to the next. The window opens by as much.
const STEP_BYTES: usize = 16 << 10;

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(30);

/// No pause may leave a message unread for longer than this.
const LONGEST_DELAY: Duration = Duration::from_millis(250);

/// A stream that has not been looked at for this long has had a break, and starts afresh.
const BREAK: Duration = Duration::from_millis(100);

/// Packets of this size are too few to be worth joining, however large the path lets them be.
const LARGE_PACKET: u64 = 4096;

/// Every burst ends in a small packet, so it takes a few to mean anything.
const SMALL_PACKETS: u64 = 8;

/// The kernel's side of the replication connection.
pub trait ReceiveBuffer {
    /// `None` unless the connection is over TCP.
    fn traffic(&self) -> Option<Traffic>;
    /// Stops the kernel from enlarging the buffer, or lets it do so again.
    fn freeze(&self, is_frozen: bool);
}

/// What a TCP connection has received since it was made, whether read or not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// By the local clock.
    pub as_of: Timestamp,
    pub bytes: u64,
    /// Wraps around.
    pub packets: u32,
    /// The most that one packet can carry.
    pub packet_size: u32,
}

/// The leader reads in passes. Each ends in a pause, at an empty buffer, or for its own reasons.
#[derive(Debug)]
pub struct ReadPacer<B> {
    pub is_enabled: bool,
    /// Known once a read has found it empty.
    buffer: Option<B>,
    /// The publisher's stamp on the last message, and the longest gap between two of late.
    last_sent: Timestamp,
    longest_silence: Duration,
    is_late: bool,
    bytes_since_commit: usize,
    bytes_in_pass: usize,
    step_end: usize,
    /// Whether data is being left in the buffer, to keep the window shut.
    is_holding: bool,
    /// Whether reads go by the clock, and not by the arrival of data.
    is_pacing: bool,
    backlog: Option<Backlog>,
}

impl<B: ReceiveBuffer> ReadPacer<B> {
    pub fn new(is_enabled: bool) -> Self {
        Self {
            is_enabled,
            buffer: None,
            last_sent: Timestamp::default(),
            longest_silence: Duration::ZERO,
            is_late: false,
            bytes_since_commit: 0,
            bytes_in_pass: 0,
            step_end: 0,
            is_holding: false,
            is_pacing: false,
            backlog: None,
        }
    }

    pub fn begin_pass(&mut self) {
        (self.bytes_in_pass, self.step_end) = (0, 0);
    }

    /// Records a message other than a keepalive, and the publisher's stamp on it.
    #[inline]
    pub fn received(&mut self, bytes: usize, sent_at: Timestamp) {
        self.bytes_in_pass += bytes;
        self.bytes_since_commit += bytes;
        let previous = std::mem::replace(&mut self.last_sent, sent_at);
        self.longest_silence = self.longest_silence.max(sent_at.since(previous));
    }

    /// Records that the last message ended a transaction.
    #[inline]
    pub fn transaction_ended(&mut self, committed_at: Timestamp) {
        self.is_late = self.last_sent.since(committed_at) > BEHIND_TIME;
        self.bytes_since_commit = 0;
    }

    pub fn publisher_ran_out_of_log(&mut self) {
        self.is_late = false;
    }

    /// Whether the publisher has a backlog of committed transactions, which is read by the clock.
    pub fn is_catching_up(&self) -> bool {
        self.is_late && self.is_pacing
    }

    /// How long to leave the buffer unread, or `None` to read the next message.
    #[inline]
    pub fn pause_before_read(&mut self) -> Option<Duration> {
        if self.bytes_in_pass < self.step_end {
            return None;
        }
        self.step_end = self.bytes_in_pass + STEP_BYTES;
        let buffer = self.buffer.as_ref()?;
        let traffic = self.is_behind().then(|| buffer.traffic()).flatten();
        let pause = match traffic {
            Some(traffic) => self.hold(traffic),
            None => {
                self.backlog = None;
                None
            }
        };
        self.set_holding(pause.is_some());
        pause
    }

    /// How long to wait now that the buffer is empty, or `None` to read as soon as more arrives.
    ///
    /// Waking for each packet of a backlog would cost the sender the wake-ups, and make groups small.
    pub fn pause_after_draining(&mut self, buffer: B) -> Option<Duration> {
        let expects_more = self.bytes_in_pass > 0 && self.is_behind();
        // A Unix socket holds only a few hundred messages, so its sender would stall.
        let traffic = expects_more.then(|| buffer.traffic()).flatten();
        (self.buffer, self.is_pacing) = (Some(buffer), traffic.is_some());
        let now = traffic?.as_of;
        let Some(backlog) = &mut self.backlog else { return Some(SHORTEST_PAUSE) };
        if backlog.delay(self.last_sent, now) > SHORTEST_PAUSE {
            // What was sent since is on its way already.
            return Some(SHORTEST_PAUSE);
        }
        backlog.adapt(std::mem::take(&mut self.longest_silence));
        Some(backlog.pause(now))
    }

    fn is_behind(&self) -> bool {
        self.is_enabled && (self.is_late || self.bytes_since_commit > BEHIND_BYTES)
    }

    /// Pauses follow each other until one passes with the window shut. They and the delay that
    /// they cause are a share of the time spent behind, so one large transaction loses little.
    fn hold(&mut self, traffic: Traffic) -> Option<Duration> {
        let now = traffic.as_of;
        let is_unbroken = |backlog: &&mut Backlog| now.since(backlog.traffic.as_of) < BREAK;
        let Some(backlog) = self.backlog.as_mut().filter(is_unbroken) else {
            self.backlog = Some(Backlog::new(traffic));
            self.longest_silence = Duration::ZERO;
            return None;
        };
        let (delay, pause) = (backlog.delay(self.last_sent, now), backlog.pause(now));
        let allowed = (now.since(backlog.began) / 4).min(LONGEST_DELAY);
        let holds = backlog.is_trickling(traffic) && delay + pause <= allowed;
        if holds && !self.is_holding {
            backlog.adapt(std::mem::take(&mut self.longest_silence));
        }
        holds.then_some(pause)
    }

    /// Small packets can overfill the buffer. The kernel would enlarge it, and open the window.
    fn set_holding(&mut self, is_holding: bool) {
        if let Some(buffer) = self.buffer.as_ref().filter(|_| is_holding != self.is_holding) {
            buffer.freeze(is_holding);
        }
        self.is_holding = is_holding;
        self.is_pacing |= is_holding;
    }
}

/// An unbroken time of being behind.
#[derive(Debug)]
struct Backlog {
    began: Timestamp,
    /// At the last decision.
    traffic: Traffic,
    small_packets: u64,
    /// The least that the local clock has been ahead of a stamp, in microseconds. It stands for
    /// no delay, so the two clocks need not agree.
    least_lead: i64,
    longest_pause: Duration,
    was_stalled: bool,
}

impl Backlog {
    fn new(traffic: Traffic) -> Self {
        Self {
            began: traffic.as_of,
            traffic,
            small_packets: 0,
            least_lead: i64::MAX,
            longest_pause: LONGEST_PAUSE,
            was_stalled: false,
        }
    }

    fn pause(&self, now: Timestamp) -> Duration {
        (now.since(self.began) / 16).clamp(SHORTEST_PAUSE, self.longest_pause)
    }

    /// How much older a message with that stamp is than the freshest was when it was read.
    fn delay(&mut self, sent_at: Timestamp, now: Timestamp) -> Duration {
        let lead = now.0.saturating_sub(sent_at.0);
        self.least_lead = self.least_lead.min(lead);
        Duration::from_micros(lead.abs_diff(self.least_lead))
    }

    /// Whether the latest packets are more than their bytes call for.
    fn is_trickling(&mut self, traffic: Traffic) -> bool {
        let before = std::mem::replace(&mut self.traffic, traffic);
        let packets = u64::from(traffic.packets.wrapping_sub(before.packets));
        let large = u64::from(traffic.packet_size / 2).clamp(1, LARGE_PACKET);
        let called_for = traffic.bytes.saturating_sub(before.bytes) / large;
        self.small_packets = (self.small_packets + packets).saturating_sub(called_for);
        let is_trickling = self.small_packets >= SMALL_PACKETS;
        if is_trickling {
            self.small_packets = 0;
        }
        is_trickling
    }

    /// If the publisher's buffer holds less than a pause's worth, the walsender stands still for
    /// the rest of it. That shows as a gap in its stamps every time, and shortens the pauses.
    fn adapt(&mut self, silence: Duration) {
        let is_stalled = silence > self.longest_pause / 2;
        let factor = match (self.was_stalled, is_stalled) {
            (true, true) => 0.5,
            (false, true) => 1.0,
            (_, false) => 1.1,
        };
        self.was_stalled = is_stalled;
        self.longest_pause =
            self.longest_pause.mul_f64(factor).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    }
}
