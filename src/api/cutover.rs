//! `wait_for_lsn`, `cutover` and `sync_sequences`.

use std::time::{Duration, Instant};

use pgoutput::Lsn;

use super::checks::{require_preloaded, require_primary, required};
use super::subscriptions;
use crate::compare::sequences::{self, Plan, Synced};
use crate::monitor::cutover;
use crate::monitor::progress::has_reached;
use crate::pg::error::Report;
use crate::pg::function::{Call, sql_function};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{SqlState, context, invalidation, privilege};

const POLL: Duration = Duration::from_millis(10);

sql_function!(parallel_apply_wait_for_lsn, wait_for_lsn);

fn wait_for_lsn(call: &mut Call) -> bool {
    require_preloaded();
    let subscription = subscriptions::named(&required(call.text(0), "subscription"));
    let (target, timeout) = (required(call.lsn(1), "lsn"), required(call.duration(2), "timeout"));
    require_primary("wait_for_lsn");
    let began = Instant::now();
    loop {
        invalidation::accept();
        if context::with_scratch_memory(|| {
            has_reached(&subscriptions::reread(&subscription), target)
        }) {
            return true;
        }
        match timeout.checked_sub(began.elapsed()) {
            Some(left) => wait::wait(WaitEvent::WaitForLsn, left.min(POLL)),
            None => return false,
        }
    }
}

sql_function!(parallel_apply_cutover, cutover);

fn cutover(call: &mut Call) -> Lsn {
    require_preloaded();
    privilege::require_writable(c"cutover()");
    let subscription = subscriptions::owned(&required(call.text(0), "subscription"));
    let timeout = required(call.duration(1), "timeout");
    cutover::run(timeout, || subscriptions::reread(&subscription))
}

sql_function!(parallel_apply_sync_sequences, sync_sequences);

fn sync_sequences(call: &mut Call) {
    require_preloaded();
    privilege::require_writable(c"sync_sequences()");
    let subscription = subscriptions::owned(&required(call.text(0), "subscription"));
    let margin = u64::try_from(required(call.bigint(1), "margin")).unwrap_or_else(|_| {
        let message = "argument \"margin\" must not be negative";
        Report::new(SqlState::ERRCODE_INVALID_PARAMETER_VALUE, message).raise()
    });
    let mut rows = call.rows();
    let plan = sequences::connect(&subscription, c"parallel_apply sync_sequences")
        .and_then(|mut session| Plan::make(&mut session, &subscription, margin))
        .unwrap_or_else(|failure| failure.raise());
    for Synced { sequence, old_value, new_value } in plan.carry_out() {
        rows.push(&[("sequence", &sequence), ("old_value", &old_value), ("new_value", &new_value)]);
    }
}
