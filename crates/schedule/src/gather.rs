//! Decides when a leader that is behind holds off reading.
//!
//! A walsender writes each message by itself. While the receiver's TCP window is open, each becomes
//! a packet, which costs the walsender more than decoding does. While it is shut, the publisher's
//! kernel joins the writes. So the leader reads as long as large packets replace what it takes, and
//! stops, with its buffer still full, when small ones show that the publisher's queue is empty.

use std::time::Duration;

use pgoutput::Timestamp;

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

/// What a TCP connection has received since it was made, whether read or not.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub bytes: u64,
    /// Wraps around.
    pub packets: u32,
    /// The most that one packet can carry.
    pub packet_size: u32,
}

/// The publisher's stamps on the messages that were read, and what has come of them.
#[derive(Debug, Default)]
pub struct Gathering {
    last_sent: Timestamp,
    longest_silence: Duration,
    spell: Option<Spell>,
}

/// An unbroken time of being behind.
#[derive(Debug)]
struct Spell {
    began: Timestamp,
    looked_at: Timestamp,
    traffic: Traffic,
    small_packets: u64,
    /// The least that the local clock has been ahead of a stamp, in microseconds. It stands for
    /// no delay, so the two clocks need not agree.
    least_lead: i64,
    longest_pause: Duration,
    was_stalled: bool,
    is_holding: bool,
}

impl Gathering {
    /// Records the publisher's stamp on a message.
    #[inline]
    pub fn received(&mut self, sent_at: Timestamp) {
        let previous = std::mem::replace(&mut self.last_sent, sent_at);
        self.longest_silence = self.longest_silence.max(sent_at.since(previous));
    }

    /// How long to wait before asking again, or `None` to read a little.
    ///
    /// Pauses follow each other until one passes with the window shut. They and the delay that
    /// they cause are a share of the time spent behind, so one large transaction loses little.
    pub fn hold(&mut self, traffic: Traffic, now: Timestamp) -> Option<Duration> {
        let Some(spell) = self.spell.as_mut().filter(|spell| now.since(spell.looked_at) < BREAK)
        else {
            self.spell = Some(Spell::new(traffic, now));
            self.longest_silence = Duration::ZERO;
            return None;
        };
        spell.looked_at = now;
        let (delay, pause) = (spell.delay(self.last_sent, now), spell.pause(now));
        let allowed = (now.since(spell.began) / 4).min(LONGEST_DELAY);
        let holds = spell.is_trickling(traffic) && delay + pause <= allowed;
        if holds && !spell.is_holding {
            spell.adapt(std::mem::take(&mut self.longest_silence));
        }
        spell.is_holding = holds;
        holds.then_some(pause)
    }

    /// How long to wait, now that all has been read and more is expected.
    ///
    /// Waking for each packet would cost the sender the wake-ups, and make groups small.
    pub fn rest(&mut self, now: Timestamp) -> Duration {
        let Some(spell) = &mut self.spell else { return SHORTEST_PAUSE };
        if spell.delay(self.last_sent, now) > SHORTEST_PAUSE {
            // What was sent since is on its way already.
            return SHORTEST_PAUSE;
        }
        spell.adapt(std::mem::take(&mut self.longest_silence));
        spell.pause(now)
    }

    pub fn caught_up(&mut self) {
        self.spell = None;
    }
}

impl Spell {
    fn new(traffic: Traffic, now: Timestamp) -> Self {
        Self {
            began: now,
            looked_at: now,
            traffic,
            small_packets: 0,
            least_lead: i64::MAX,
            longest_pause: LONGEST_PAUSE,
            was_stalled: false,
            is_holding: false,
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
