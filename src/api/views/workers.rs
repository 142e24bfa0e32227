//! The `workers` view.

use pgoutput::Timestamp;

use crate::pg::function::{Call, sql_function};
use crate::pg::locks;
use crate::pg::process::{self, Pid, Process};
use crate::shared::pool::{Pool, WorkerSlot, WorkerState};
use crate::shared::registry;

sql_function!(parallel_apply_workers, workers);

fn workers(call: &mut Call) {
    let mut rows = call.rows();
    for subscription in super::open(c"workers") {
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
            ]);
        }
    }
}

fn running(pool: &Pool) -> impl Iterator<Item = (&WorkerSlot, Process)> {
    pool.slots().iter().filter_map(|worker| Some((worker, worker.process()?)))
}

/// The worker that is next to commit.
fn oldest(pool: &Pool) -> Option<Process> {
    let busy = running(pool).filter_map(|(worker, process)| Some((worker.turn()?, process)));
    busy.min_by_key(|(turn, _)| *turn).map(|(_, process)| process)
}

/// Since when the worker that is next to commit has been waiting for a lock, and for whom.
pub(in crate::api) fn lock_holders(pool: &Pool) -> Option<(Timestamp, Vec<Pid>)> {
    let wait = Wait::for_lock(oldest(pool)?)?;
    Some((wait.since, wait.blockers))
}

struct Wait {
    cause: &'static str,
    since: Timestamp,
    blockers: Vec<Pid>,
}

impl Wait {
    fn of(
        pool: &Pool,
        worker: &WorkerSlot,
        process: Process,
        state: WorkerState,
        since: Timestamp,
    ) -> Option<Self> {
        let cause = match state {
            WorkerState::Idle | WorkerState::Applying => return Self::for_lock(process),
            WorkerState::Dependency => "dependency",
            WorkerState::CommitOrder => "commit order",
            WorkerState::Input => "input",
            WorkerState::Flush => "flush",
            WorkerState::Clock => "clock",
        };
        // A job's turns are consecutive, so the awaited one is in the last job to start by then.
        let holder = worker.awaited().and_then(|awaited| {
            let jobs = running(pool).filter_map(|(other, process)| Some((other.turn()?, process)));
            jobs.filter(|(turn, _)| *turn <= awaited).max_by_key(|(turn, _)| *turn)
        });
        Some(Self { cause, since, blockers: Vec::from_iter(holder.map(|(_, holder)| holder.pid)) })
    }

    fn for_lock(process: Process) -> Option<Self> {
        locks::is_blocked(process).then(|| Self {
            cause: "lock",
            since: locks::blocked_since(process).unwrap_or_else(process::now),
            blockers: locks::blockers(process.pid),
        })
    }
}
