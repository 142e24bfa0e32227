//! The `workers` view.

use crate::api::subscriptions;
use crate::monitor::waits::{Wait, oldest, running};
use crate::pg::function::{Call, sql_function};
use crate::pg::process;
use crate::shared::pool::WorkerState;
use crate::shared::registry;

sql_function!(parallel_apply_workers, workers);

fn workers(call: &mut Call) {
    let mut rows = call.rows();
    for subscription in subscriptions::shown_in(c"workers") {
        let Some(pool) = registry::find(subscription.oid).map(|slot| &slot.pool) else { continue };
        let (now, oldest) = (process::now(), oldest(pool));
        for (worker, process) in running(pool) {
            let (state, since) = worker.state();
            let wait = Wait::of(pool, worker, process, state, since);
            let is_busy = state != WorkerState::Idle;
            let activity = match (&wait, is_busy) {
                (Some(_), _) => "waiting",
                (None, true) => "applying",
                (None, false) => "idle",
            };
            let time_in = |state| worker.time_in(state, now);
            rows.push(&[
                ("subname", &subscription.name),
                ("pid", &process.pid),
                ("state", &activity),
                ("is_oldest", &(oldest == Some(process))),
                ("remote_xid", &worker.remote_xid().filter(|_| is_busy)),
                ("relid", &worker.table().filter(|_| is_busy)),
                ("waiting_for", &wait.as_ref().map(|wait| wait.cause)),
                ("waiting_since", &wait.as_ref().map(|wait| wait.since)),
                ("blocked_by", &wait.map(|wait| wait.blockers).unwrap_or_default()),
                ("transactions", &worker.transactions.get()),
                ("changes", &worker.changes.get()),
                ("apply_time", &time_in(WorkerState::Applying)),
                ("idle_time", &time_in(WorkerState::Idle)),
                ("dependency_wait_time", &time_in(WorkerState::Dependency)),
                ("commit_order_wait_time", &time_in(WorkerState::CommitOrder)),
                ("input_wait_time", &time_in(WorkerState::Input)),
                ("flush_wait_time", &time_in(WorkerState::Flush)),
                ("clock_wait_time", &time_in(WorkerState::Clock)),
                ("pages_read_ahead", &worker.pages_read_ahead.get()),
            ]);
        }
    }
}
