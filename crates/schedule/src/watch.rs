//! Decides which workers must roll back, so that applying ahead never causes a deadlock.
//!
//! A worker waits for its turn on a latch, which PostgreSQL's deadlock detector cannot see, and it
//! holds locks meanwhile that stock apply would not have taken yet. The cycles are:
//!
//! ```text
//! oldest -lock-> later -turn-> oldest
//! oldest -lock-> local session -lock-> later -turn-> oldest
//! oldest -lock-> open stream -its commit, later in the stream-> oldest
//! group  -lock-> local session -lock-> group      (stock would have committed in between)
//! recalled -lock-> prepared transaction -its end, not assigned until the recall is over-> recalled
//! reader -lock-> anything that waits for an earlier transaction of its run -turn-> reader
//! oldest -lock-> anything else that waits unseen for a later worker
//! ```
//!
//! The first four show in the lock manager and are broken at once. So are the next two, whoever holds
//! the lock, since those waits hold up earlier turns that may not need it. The last covers, for
//! one, the workers of another subscription, and is broken by running out of patience.

use crate::ids::{Turn, WorkerId};
use crate::order::CommitOrder;

/// A worker that has work.
#[derive(Clone, Debug)]
pub struct Watched {
    pub worker: WorkerId,
    /// The turn that it is at, or `None` for a stream that has not ended.
    pub turn: Option<Turn>,
    /// Whether it can roll back and redo its work as stock apply would have done it.
    pub can_yield: bool,
    /// Whether it is [reading ahead](crate::Task::ReadAhead).
    pub is_reading: bool,
    /// Whether it is [firing](crate::Job::is_firing), and so yields only in a cycle that shows.
    pub is_firing: bool,
    pub blocked: Option<Blocked>,
}

/// A wait for a heavyweight lock.
#[derive(Clone, Debug)]
pub struct Blocked {
    /// The workers that it waits for, directly or through any other processes.
    pub by: Vec<WorkerId>,
    /// Whether it has lasted a good part of `deadlock_timeout`.
    pub overdue: bool,
}

pub fn must_yield(workers: &[Watched], order: &CommitOrder) -> Vec<WorkerId> {
    let holds_up_earlier = |waiter: &Watched| {
        waiter.blocked.is_some()
            && (waiter.is_reading || waiter.turn.is_some_and(|turn| order.is_recalled(turn)))
    };
    let is_in_the_way = |holder: &Watched, waiter: &Watched| {
        let Some(blocked) = &waiter.blocked else { return false };
        let is_later = waiter.turn.is_some_and(|turn| holder.turn.is_none_or(|other| other > turn));
        (is_later || holder.worker == waiter.worker)
            && ((blocked.overdue && !holder.is_firing) || blocked.by.contains(&holder.worker))
    };
    workers
        .iter()
        .filter(|holder| holder.can_yield)
        .filter(|holder| {
            holds_up_earlier(holder) || workers.iter().any(|waiter| is_in_the_way(holder, waiter))
        })
        .map(|holder| holder.worker)
        .collect()
}
