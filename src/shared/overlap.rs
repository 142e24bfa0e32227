//! Tells a process that has merely started too early from one whose origin or slot is taken.
//!
//! A replication worker gives up its place, and so has its successor started, before it lets go of
//! the origin. Its walsender may hold the slot for longer still. The successor's error says nothing
//! of the subscription, and must not take the place of the one that ended the predecessor.

use std::time::Duration;

use pgoutput::Timestamp;

use crate::pg::error::Report;
use crate::pg::text::split_first;
use crate::pg::{process, subscription};

/// How long a process may take to exit. It is less than the default `wal_retrieve_retry_interval`,
/// so that a holder who stays is shown at the second attempt.
const GRACE: Duration = Duration::from_secs(3);

/// The first and the last of the attempts in a row that have found a holder in their way.
#[derive(Default)]
pub(super) struct Overlap(Option<(Timestamp, Timestamp)>);

impl Overlap {
    /// Whether `error` says only that a process, which may be exiting, has the origin or the slot.
    /// Call it for each attempt that fails.
    pub fn excuses(&mut self, error: &Report) -> bool {
        let earlier = self.0.take();
        if !names_a_holder(error) {
            return false;
        }
        let now = process::now();
        // After a longer gap, an attempt between the two has succeeded.
        let in_a_row = |last| now.since(last) < subscription::retry_interval() + GRACE;
        let first = earlier.filter(|(_, last)| in_a_row(*last)).map_or(now, |(first, _)| first);
        self.0 = Some((first, now));
        now.since(first) < GRACE
    }
}

/// The publisher's SQLSTATE does not reach us, which leaves the words. An error with a CONTEXT is
/// about a row or a user's code, whatever it says.
fn names_a_holder(error: &Report) -> bool {
    error.context.is_empty() && split_first(error.message.as_bytes(), " active for PID ").is_some()
}
