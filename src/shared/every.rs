//! Chores that are done every so often.

use std::time::{Duration, Instant};

pub struct Every {
    period: Duration,
    last: Option<Instant>,
}

impl Every {
    /// It is due at once.
    pub const fn new(period: Duration) -> Self {
        Self { period, last: None }
    }

    pub fn is_due(&mut self, now: Instant) -> bool {
        let is_due = self.last.is_none_or(|last| now - last >= self.period);
        if is_due {
            self.last = Some(now);
        }
        is_due
    }
}
