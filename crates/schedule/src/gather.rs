//! Decides how long a leader that is behind lets data gather between reads.
//!
//! A walsender writes each message by itself. While its reader keeps up, each becomes a packet,
//! which costs the walsender more than decoding does. While the reader pauses, the kernel joins them.

use std::time::Duration;

use pgoutput::Timestamp;

/// The pause starts short, so that it adds little to the time of one large transaction.
const SHORTEST: Duration = Duration::from_millis(2);
const LONGEST: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub struct Gathering {
    /// Zero unless the leader is behind.
    pause: Duration,
    last_sent: Option<Timestamp>,
    longest_silence: Duration,
    was_stalled: bool,
}

impl Gathering {
    pub fn is_under_way(&self) -> bool {
        !self.pause.is_zero()
    }

    /// Records the publisher's stamp on a message.
    #[inline]
    pub fn received(&mut self, sent_at: Timestamp) {
        if let Some(previous) = self.last_sent.replace(sent_at) {
            self.longest_silence = self.longest_silence.max(sent_at.since(previous));
        }
    }

    /// How long to pause, now that all has been read.
    ///
    /// If the buffers on the way hold less than a pause's worth, the walsender stands still for the
    /// rest of each pause. That shows as a gap in its stamps every time, and shortens the pause.
    pub fn next_pause(&mut self) -> Duration {
        let is_stalled = std::mem::take(&mut self.longest_silence) > self.pause / 2;
        let factor = if is_stalled && self.was_stalled { 0.5 } else { 1.25 };
        self.was_stalled = is_stalled;
        self.pause = self.pause.mul_f64(factor).clamp(SHORTEST, LONGEST);
        self.pause
    }

    pub fn caught_up(&mut self) {
        *self = Self::default();
    }
}
