//! When to write what a walsender has queued.

use pgoutput::Lsn;

use crate::pg::walsender::Flush;

/// At this size the system call no longer shows beside the decoding. The server's buffer grows to
/// fit once, and stays so.
const MAX_BYTES: usize = 32 << 10;
const MAX_AGE_MICROSECONDS: i64 = 1000;

/// The tags with which pgoutput ends a transaction or a chunk of one. The walsender frees the
/// transaction before it asks for the next flush, which can take long. With another plugin a match
/// means nothing, and costs only a write.
const END_TAGS: &[u8] = b"CPEcp";

/// The last thing that was queued.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Queued {
    Nothing,
    /// Output after which more of the same transaction is likely to follow.
    Change,
    /// Output that ends a transaction, or fills the batch.
    End,
    /// A keepalive, or the end of the stream. Someone is waiting for the answer.
    Control,
}

pub struct Batch {
    /// Since the walsender last asked for a flush.
    queued: Queued,
    /// Since the last write.
    bytes: usize,
    /// The walsender's stamp on the first of those bytes, which saves reading a clock.
    started_at: i64,
    /// As of the last flush.
    decoded: Lsn,
    /// Whether there has been a write since the walsender last slept.
    is_busy: bool,
    messages: u64,
    writes: u64,
}

impl Batch {
    pub const fn new() -> Self {
        Self {
            queued: Queued::Nothing,
            bytes: 0,
            started_at: 0,
            decoded: Lsn(0),
            is_busy: false,
            messages: 0,
            writes: 0,
        }
    }

    pub fn add(&mut self, message: &[u8]) {
        let Some((sent_at, tag)) = plugin_output(message) else {
            self.queued = Queued::Control;
            return;
        };
        if self.bytes == 0 {
            self.started_at = sent_at;
        }
        self.bytes += message.len();
        self.messages += 1;
        if self.queued != Queued::Control {
            let is_young = (0..MAX_AGE_MICROSECONDS).contains(&(sent_at - self.started_at));
            let can_wait = is_young && self.bytes < MAX_BYTES && !END_TAGS.contains(&tag);
            self.queued = if can_wait { Queued::Change } else { Queued::End };
        }
    }

    pub fn flush(&mut self, decoded: Lsn) -> Flush {
        let has_moved = std::mem::replace(&mut self.decoded, decoded) != decoded;
        let flush = match std::mem::replace(&mut self.queued, Queued::Nothing) {
            Queued::Change => return Flush::Later,
            // The flush after a record has seen the position move, so one that has not is the last
            // before a sleep.
            Queued::Nothing if !has_moved => self.rest(),
            Queued::Control => self.rest(),
            Queued::End | Queued::Nothing if self.is_busy => Flush::Soon,
            Queued::End | Queued::Nothing => {
                self.is_busy = self.bytes > 0;
                Flush::Now
            }
        };
        self.writes += u64::from(std::mem::take(&mut self.bytes) > 0);
        flush
    }

    fn rest(&mut self) -> Flush {
        self.is_busy = false;
        Flush::Now
    }

    /// The plugin's messages so far, and the writes that they took.
    pub fn totals(&self) -> (u64, u64) {
        (self.messages, self.writes)
    }
}

/// The send time and the first byte of output, if `message` carries any.
fn plugin_output(message: &[u8]) -> Option<(i64, u8)> {
    let positions = 2 * size_of::<u64>();
    let (sent_at, output) = message.strip_prefix(b"w")?.get(positions..)?.split_first_chunk()?;
    Some((i64::from_be_bytes(*sent_at), *output.first()?))
}
