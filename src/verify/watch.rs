//! Follows apply from outside, so that nothing waits for a subscription that will not come.

use std::time::{Duration, Instant};

use pgoutput::Lsn;

use crate::monitor::progress::{NO_WORKER, Progress, State};
use crate::pg::error::{Level, Report};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{Oid, context, invalidation, origin};
use crate::settings::Settings;
use crate::shared::slot::SubscriptionSlot;

/// Long enough for apply to start again after a passing error.
const PATIENCE: Duration = Duration::from_secs(10);

const POLL: Duration = Duration::from_millis(10);
const NOTICE_INTERVAL: Duration = Duration::from_secs(10);

pub enum Applier {
    Leader(&'static SubscriptionSlot),
    Stock,
    /// With the reason.
    Nobody(Text),
}

pub struct Watch {
    subscription: Oid,
    stalled_since: Option<Instant>,
    noticed_at: Instant,
}

impl Watch {
    pub fn new(subscription: Oid) -> Self {
        Self { subscription, stalled_since: None, noticed_at: Instant::now() }
    }

    /// Who applies the subscription, once that is settled.
    pub fn applier(&mut self) -> Applier {
        self.wait_for(Lsn::INVALID)
    }

    /// Returns once all up to `target` is applied, or nobody is going to.
    pub fn wait_for(&mut self, target: Lsn) -> Applier {
        self.noticed_at = Instant::now();
        loop {
            match context::with_scratch_memory(|| self.look()) {
                Some((nobody @ Applier::Nobody(_), _)) => return nobody,
                Some((applier, applied)) if applied >= target => return applier,
                _ => self.tell_of_wait(),
            }
            wait::wait(WaitEvent::Verify, POLL);
        }
    }

    /// Call it again and again during a wait.
    pub fn tell_of_wait(&mut self) {
        if self.noticed_at.elapsed() >= NOTICE_INTERVAL {
            self.noticed_at = Instant::now();
            Report::plain("waiting for apply to catch up")
                .hint("See \"lag\" and \"bottleneck\" in parallel_apply.status.")
                .log(Level::Notice);
        }
    }

    /// `None` while apply may be about to start.
    fn look(&mut self) -> Option<(Applier, Lsn)> {
        invalidation::accept();
        let Some(subscription) = Subscription::read(self.subscription) else {
            return Some((Applier::Nobody(text!["the subscription was dropped"]), Lsn::INVALID));
        };
        let Progress { slot, state, reason, status, .. } =
            Progress::of(&subscription, &Settings::load(subscription.oid));
        let applier = match (state, slot) {
            (State::Applying, Some(slot)) => Applier::Leader(slot),
            (State::Stock, _) if reason.as_bytes() != NO_WORKER.as_bytes() => Applier::Stock,
            (State::Disabled, _) => Applier::Nobody(text!["the subscription is disabled"]),
            _ if self.stalled_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE => {
                return None;
            }
            _ => Applier::Nobody(text!["the subscription applies nothing"]),
        };
        let applied = match applier {
            Applier::Leader(_) => status.applied,
            Applier::Stock => status.applied.max(origin::durable_progress_of(subscription.oid)),
            Applier::Nobody(_) => return Some((applier, Lsn::INVALID)),
        };
        self.stalled_since = None;
        Some((applier, applied))
    }
}
