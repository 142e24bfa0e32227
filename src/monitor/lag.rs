//! How far apply is behind the publisher.

use std::time::Duration;

use pgoutput::{Lsn, Timestamp};

use super::progress::{Progress, State};

/// The leader asks more often on both connections, so an older answer means that one is silent.
const STALE_AFTER: Duration = Duration::from_secs(4);

/// What is `None` is unknown.
pub struct Lag {
    pub publisher: Option<Lsn>,
    pub bytes: Option<u64>,
    pub time: Option<Duration>,
}

impl Lag {
    pub fn of(progress: &Progress, now: Timestamp) -> Self {
        let Progress { slot, state, status, .. } = progress;
        let asked = slot.and_then(|slot| slot.retention.publisher_position());
        let is_fresh = |time: Timestamp| now.since(time) < STALE_AFTER;
        let fresh = asked.filter(|position| is_fresh(position.read_at));
        let publisher = fresh.map(|position| position.lsn.max(status.received));
        let bytes = publisher
            .filter(|_| status.applied.is_valid())
            .map(|publisher| publisher.0.saturating_sub(status.applied.0))
            // A stream that is silent can be behind, but is never caught up.
            .filter(|bytes| *bytes > 0 || status.last_message.is_some_and(is_fresh));
        let time = match (status.oldest_pending, bytes) {
            (Some(committed), _) => Some(now.since(committed)),
            _ if *state != State::Applying => None,
            (None, Some(0)) => Some(Duration::ZERO),
            // What has yet to arrive is newer than both of these.
            (None, Some(_)) => {
                let applied_as_of = fresh.and_then(|position| position.applied_as_of);
                status.newest_received.max(applied_as_of).map(|time| now.since(time))
            }
            (None, None) => None,
        };
        Self { publisher, bytes, time }
    }
}
