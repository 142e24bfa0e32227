//! What each worker waits for, and for whom.

use pgoutput::Timestamp;

use crate::pg::locks;
use crate::pg::process::{self, Pid, Process};
use crate::shared::pool::{Pool, WorkerSlot, WorkerState};

pub fn running(pool: &Pool) -> impl Iterator<Item = (&WorkerSlot, Process)> {
    pool.slots().iter().filter_map(|worker| Some((worker, worker.process()?)))
}

/// The worker that is next to commit.
pub fn oldest(pool: &Pool) -> Option<Process> {
    let busy = running(pool).filter_map(|(worker, process)| Some((worker.turn()?, process)));
    busy.min_by_key(|(turn, _)| *turn).map(|(_, process)| process)
}

/// Since when the worker that is next to commit has been waiting for a lock, and for whom.
pub fn lock_holders(pool: &Pool) -> Option<(Timestamp, Vec<Pid>)> {
    let wait = Wait::for_lock(oldest(pool)?)?;
    Some((wait.since, wait.blockers))
}

pub struct Wait {
    pub cause: &'static str,
    pub since: Timestamp,
    pub blockers: Vec<Pid>,
}

impl Wait {
    pub fn of(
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
