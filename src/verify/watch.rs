//! Follows apply from outside, so that nothing waits for a subscription that will not come.

use std::time::{Duration, Instant};

use pgoutput::Lsn;

use crate::monitor::progress::{NO_WORKER, Progress, State};
use crate::pg::error::{Level, Report};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{Oid, SqlState, context, invalidation, origin, query};
use crate::settings::Settings;
use crate::shared::every::Every;
use crate::shared::registry;
use crate::shared::slot::SubscriptionSlot;

/// Long enough for apply to start again after a passing error.
const PATIENCE: Duration = Duration::from_secs(10);

const POLL: Duration = Duration::from_millis(10);
const DEADLOCK_INTERVAL: Duration = Duration::from_secs(1);
const NOTICE_INTERVAL: Duration = Duration::from_secs(10);

pub enum Applier {
    Leader(&'static SubscriptionSlot),
    Stock,
    /// With the reason.
    Nobody(Text),
}

pub struct Watch {
    subscription: Oid,
    /// When apply was first found not to run, since it last got anywhere.
    stalled_since: Option<Instant>,
    applied: Lsn,
    notices: Every,
    deadlock_checks: Every,
}

impl Watch {
    pub fn new(subscription: Oid) -> Self {
        Self {
            subscription,
            stalled_since: None,
            applied: Lsn::INVALID,
            notices: Every::new(NOTICE_INTERVAL),
            deadlock_checks: Every::new(DEADLOCK_INTERVAL),
        }
    }

    /// Who applies the subscription, once that is settled.
    pub fn applier(&mut self) -> Applier {
        self.wait_for(Lsn::INVALID)
    }

    /// Returns once all up to `target` is applied, or nobody is going to.
    pub fn wait_for(&mut self, target: Lsn) -> Applier {
        // Neither is due for a wait that has just begun.
        self.notices.is_due(Instant::now());
        self.deadlock_checks.is_due(Instant::now());
        loop {
            match context::with_scratch_memory(|| self.look()) {
                Some((nobody @ Applier::Nobody(_), _)) => return nobody,
                Some((applier, applied)) if applied >= target => return applier,
                _ => self.keep_waiting(),
            }
            wait::wait(WaitEvent::Verify, POLL);
        }
    }

    /// Call it again and again during a wait for apply, which the deadlock detector cannot see.
    pub fn keep_waiting(&mut self) {
        let now = Instant::now();
        if self.deadlock_checks.is_due(now) && context::with_scratch_memory(|| self.blocks_apply())
        {
            Report::new(
                SqlState::ERRCODE_T_R_DEADLOCK_DETECTED,
                "apply waits for a lock that this session holds",
            )
            .hint("Call parallel_apply.verify() in a transaction of its own.")
            .raise();
        }
        if self.notices.is_due(now) {
            Report::plain("waiting for apply to catch up")
                .hint("See \"lag\" and \"bottleneck\" in parallel_apply.status.")
                .log(Level::Notice);
        }
    }

    fn blocks_apply(&self) -> bool {
        let members =
            registry::find(self.subscription).into_iter().flat_map(SubscriptionSlot::members);
        !query::rows::<0>(text![
            "WITH RECURSIVE awaited (pid) AS (
                 SELECT unnest('{",
            Text::join(members.map(|member| text![member.pid.0]), ","),
            "}'::int[] || ARRAY(SELECT pid FROM pg_stat_get_subscription(NULL) WHERE subid = ",
            self.subscription.to_u32(),
            ")) UNION SELECT unnest(pg_blocking_pids(pid)) FROM awaited
             )
             SELECT FROM awaited WHERE pid = pg_backend_pid()"
        ])
        .is_empty()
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
        // A worker that fails runs now and then too.
        if applied > self.applied {
            (self.stalled_since, self.applied) = (None, applied);
        }
        Some((applier, applied))
    }
}
