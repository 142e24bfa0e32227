//! Looks for workers that are blocked, and has those in the way roll back.

use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use schedule::{Blocked, CommitOrder, Watched, WorkerId};

use super::tables::Tables;
use super::workers::Workers;
use crate::pg::process::{Pid, Process};
use crate::pg::{locks, signals};
use crate::shared::every::Every;

/// How often to look while any worker has a turn.
pub const INTERVAL: Duration = Duration::from_millis(5);

pub struct LockWatch {
    looks: Every,
    blocked_since: HashMap<WorkerId, Instant>,
}

impl LockWatch {
    pub fn new() -> Self {
        Self { looks: Every::new(INTERVAL), blocked_since: HashMap::new() }
    }

    /// Whether a worker has been blocked for more than a moment.
    pub fn sees_lock_wait(&self, worker: WorkerId, now: Instant) -> bool {
        self.blocked_since.get(&worker).is_some_and(|since| now - *since >= INTERVAL)
    }

    pub fn look(
        &mut self,
        workers: &Workers,
        order: &CommitOrder,
        tables: &mut Tables,
        now: Instant,
    ) {
        if !self.looks.is_due(now) {
            return;
        }
        let busy =
            workers.busy().filter_map(|worker| Some((worker, workers.slot(worker).process()?)));
        let busy: Vec<(WorkerId, Process)> = busy.collect();
        let blocked = busy.iter().filter(|(_, process)| locks::may_be_in_a_cycle(*process));
        self.blocked_since = blocked
            .map(|(worker, _)| (*worker, *self.blocked_since.get(worker).unwrap_or(&now)))
            .collect();
        // Asking who blocks whom takes every lock of the lock manager, and most waits end at once.
        let can_yield = |worker| workers.slot(worker).can_yield();
        if !busy.iter().any(|(worker, _)| self.sees_lock_wait(*worker, now))
            || !workers.busy().any(can_yield)
        {
            return;
        }

        let mut graph = WaitGraph::default();
        let watched = busy.iter().map(|&(worker, process)| {
            let blocked = self.sees_lock_wait(worker, now).then(|| {
                let blockers = graph.all_blockers(process.pid);
                let by = busy
                    .iter()
                    .filter(|(_, other)| blockers.contains(&other.pid))
                    .map(|(other, _)| *other);
                Blocked {
                    by: by.collect(),
                    overdue: now - self.blocked_since[&worker] > locks::deadlock_timeout() / 4,
                }
            });
            Watched {
                worker,
                turn: workers.slot(worker).turn(),
                can_yield: can_yield(worker),
                is_reading: workers.slot(worker).is_reading(),
                is_firing: workers.slot(worker).is_firing(),
                blocked,
            }
        });
        let watched: Vec<Watched> = watched.collect();
        let yielding = schedule::must_yield(&watched, order);
        for (_, process) in busy.iter().filter(|(worker, _)| yielding.contains(worker)) {
            signals::ask_to_yield(*process);
        }

        // A worker that was blocked by a later one has met a dependency that no key showed.
        let is_later = |other: &WorkerId, waiter: &Watched| {
            yielding.contains(other) && workers.slot(*other).turn() > waiter.turn
        };
        let overtaken = watched.iter().filter(|waiter| {
            waiter
                .blocked
                .iter()
                .flat_map(|blocked| &blocked.by)
                .any(|other| is_later(other, waiter))
        });
        overtaken
            .filter_map(|waiter| workers.slot(waiter.worker).table())
            .for_each(|table| tables.count_retry(table));
    }
}

#[derive(Default)]
struct WaitGraph(HashMap<Pid, Vec<Pid>>);

impl WaitGraph {
    /// The processes that `pid` waits for, directly or not.
    fn all_blockers(&mut self, pid: Pid) -> HashSet<Pid> {
        let (mut found, mut unvisited) = (HashSet::new(), vec![pid]);
        while let Some(waiter) = unvisited.pop() {
            let blockers = self.0.entry(waiter).or_insert_with(|| locks::blockers(waiter));
            unvisited.extend(blockers.iter().filter(|blocker| found.insert(**blocker)));
        }
        found
    }
}
