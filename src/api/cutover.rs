//! `wait_for_lsn`.

use std::time::{Duration, Instant};

use super::checks::{require_preloaded, required};
use super::subscriptions;
use crate::monitor::progress::has_reached;
use crate::pg::error::Report;
use crate::pg::function::{Call, sql_function};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{context, invalidation, xact};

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

fn cutover(_: &mut Call) {
    unimplemented!()
}

sql_function!(parallel_apply_sync_sequences, sync_sequences);

fn sync_sequences(_: &mut Call) {
    unimplemented!()
}
