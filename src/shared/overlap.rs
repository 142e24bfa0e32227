//! Tells a process that has merely started too early from one whose origin or slot is taken.
//!
//! A replication worker gives up its place, and so has its successor started, before it lets go of
//! the origin. Its walsender may hold the slot for longer still. The successor's error says nothing
//! of the subscription, and must not take the place of the one that ended the predecessor.

use std::time::Duration;

use pgoutput::Timestamp;

use crate::pg::error::Report;
use crate::pg::process::{self, Pid};
use crate::pg::text::split_last;

/// How long a process may take to exit. It is less than the default `wal_retrieve_retry_interval`,
/// so that a holder who stays is shown at the second attempt.
const GRACE: Duration = Duration::from_secs(3);

/// The holder that was last in the way, and since when.
#[derive(Default)]
pub(super) struct Overlap(Option<(Pid, Timestamp)>);

impl Overlap {
    /// Whether `error` says only that a process, which may be exiting, has the origin or the slot.
    pub fn excuses(&mut self, error: &Report) -> bool {
        let Some(holder) = holder(error) else { return false };
        let now = process::now();
        self.0.take_if(|(last, _)| *last != holder);
        let (_, since) = self.0.get_or_insert((holder, now));
        now.since(*since) < GRACE
    }
}

/// The publisher's SQLSTATE does not reach us, which leaves the words. An error with a CONTEXT is
/// about a row or a user's code, whatever it says.
fn holder(error: &Report) -> Option<Pid> {
    let (_, pid) = split_last(error.message.as_bytes(), " active for PID ")?;
    str::from_utf8(pid).ok()?.parse().ok().map(Pid).filter(|_| error.context.is_empty())
}
