//! `wait_for_lsn`.

use std::time::{Duration, Instant};

use pgoutput::Lsn;

use super::progress::{Progress, State};
use super::{require_preloaded, required, subscriptions};
use crate::pg::error::Report;
use crate::pg::function::{Call, sql_function};
use crate::pg::subscription::{Subscription, TableSync};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{invalidation, origin, xact};
use crate::settings::Settings;

const POLL: Duration = Duration::from_millis(10);

sql_function!(parallel_apply_wait_for_lsn, wait_for_lsn);

fn wait_for_lsn(call: &mut Call) -> bool {
    require_preloaded();
    let subscription = subscriptions::named(&required(call.text(0), "subscription"));
    let (target, timeout) = (required(call.lsn(1), "lsn"), required(call.duration(2), "timeout"));
    if xact::is_in_recovery() {
        Report::unfit("recovery is in progress")
            .hint("Call parallel_apply.wait_for_lsn() on the primary.")
            .raise();
    }
    let began = Instant::now();
    loop {
        invalidation::accept();
        if xact::with_scratch_memory(|| has_reached(&subscriptions::reread(&subscription), target))
        {
            return true;
        }
        match timeout.checked_sub(began.elapsed()) {
            Some(left) => wait::wait(WaitEvent::WaitForLsn, left.min(POLL)),
            None => return false,
        }
    }
}

fn has_reached(subscription: &Subscription, target: Lsn) -> bool {
    if subscription.table_sync() != TableSync::Done {
        return false;
    }
    let Progress { state, status, .. } =
        Progress::of(subscription, &Settings::load(subscription.oid));
    match state {
        // Only the leader knows when the subscriber's synchronous standbys have a commit too.
        State::Applying | State::Error => status.flushed >= target,
        // Reading the origin flushes all that had been applied before.
        State::Stock => origin::durable_progress_of(subscription.oid).max(status.applied) >= target,
        State::Disabled | State::Starting | State::Waiting => {
            origin::durable_progress_of(subscription.oid).max(status.flushed) >= target
        }
    }
}
