//! Hands runs of consecutive transactions to workers.
//!
//! Assignments are made in turn order and a worker has one at a time, so the oldest unfinished
//! turn always has a worker, and that worker waits for no other. To keep that true, work is given
//! back only together with all that was assigned after it.

use std::collections::VecDeque;

use crate::assignment::{Assignment, Mode};
use crate::ids::{Turn, WorkerId};
use crate::pace::{Effort, Pace};
use crate::plan::{Planner, Rewrites};
use crate::transaction::{Commit, Footprint, Payload, Source, Transaction};

/// A transaction that need not run alone joins a serial run if another that must follows within
/// this many: stopping and starting the pool around it would cost more than it gains.
const SERIAL_LOOKAHEAD: usize = 8;

/// A group is closed once it has rewritten one row this often. No version can be pruned before the
/// commit, so each write steps over all the earlier ones.
const MOST_REWRITES: u16 = 127;

/// An insert does that through the index, which costs far more.
const MOST_REINSERTS: u16 = 15;

/// Versions that cannot be pruned also fill their pages. A group may have this many changes that
/// [need room](crate::Target::needs_room) there.
const MOST_NEEDING_ROOM: usize = 8;

/// A group that reaches either of the last two with fewer transactions than this costs more than
/// their commits would. The next `SINGLE_COMMITS` transactions then commit one by one.
const WORTH_THE_VERSIONS: usize = 80;
const SINGLE_COMMITS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Whether a group may be one local commit.
    pub merge: bool,
    /// A group is closed once it holds this much memory.
    pub group_bytes: usize,
    /// A group is closed once it may take this many heavyweight locks.
    pub group_locks: u32,
    /// All assignments together may take this many, unless there is only one transaction in them.
    pub pool_locks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Worker {
    Absent,
    Idle,
    Lent,
    /// `work` is unknown for a transaction whose changes the scheduler has not seen.
    Busy {
        bytes: usize,
        locks: u32,
        work: Option<u64>,
    },
}

#[derive(Debug)]
pub struct Scheduler<P> {
    pub limits: Limits,
    /// While set, nothing is assigned.
    pub paused: bool,
    /// While set, a backlog is not shared out among idle workers. That costs latency, but larger
    /// groups fold more and wait for each other less.
    pub is_catching_up: bool,
    queue: VecDeque<Transaction<P>>,
    queued_bytes: usize,
    queued_work: u64,
    assigned_bytes: usize,
    assigned_locks: u32,
    is_recalling: bool,
    workers: Vec<Worker>,
    assigned: Turn,
    finished: Turn,
    /// Nothing is assigned until this turn has finished.
    barrier: Turn,
    /// No groups are merged until this turn has been assigned.
    singly_until: Turn,
    planner: Planner,
    pace: Pace,
}

impl<P: Payload> Scheduler<P> {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            paused: false,
            is_catching_up: false,
            queue: VecDeque::new(),
            queued_bytes: 0,
            queued_work: 0,
            assigned_bytes: 0,
            assigned_locks: 0,
            is_recalling: false,
            workers: Vec::new(),
            assigned: Turn::NONE,
            finished: Turn::NONE,
            barrier: Turn::NONE,
            singly_until: Turn::NONE,
            planner: Planner::default(),
            pace: Pace::default(),
        }
    }

    pub fn enqueue(&mut self, mut transaction: Transaction<P>) -> Turn {
        transaction.turn = self.last_enqueued().plus(1);
        transaction.count_locks();
        self.queued_bytes += transaction.bytes();
        self.queued_work += transaction.work();
        self.queue.push_back(transaction);
        self.last_enqueued()
    }

    pub fn last_enqueued(&self) -> Turn {
        self.assigned.plus(self.queue.len())
    }

    pub fn last_assigned(&self) -> Turn {
        self.assigned
    }

    /// The number of transactions that wait for a worker.
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// The memory of all transactions that are queued or with a worker.
    pub fn held_bytes(&self) -> usize {
        self.queued_bytes + self.assigned_bytes
    }

    /// Whether a transaction that runs alone is holding up the rest.
    pub fn is_serial(&self) -> bool {
        self.finished < self.barrier
    }

    /// Records that all turns up to this one have committed.
    pub fn finished(&mut self, turn: Turn) {
        assert!(turn <= self.assigned, "a turn finishes only once it has been assigned");
        self.finished = self.finished.max(turn);
    }

    pub fn add_worker(&mut self, worker: WorkerId) {
        if self.workers.len() <= worker.0 {
            self.workers.resize(worker.0 + 1, Worker::Absent);
        }
        assert_eq!(self.workers[worker.0], Worker::Absent, "a worker joins the pool once");
        self.workers[worker.0] = Worker::Idle;
    }

    /// Takes a worker out of the pool, unless it has work.
    pub fn retire(&mut self, worker: WorkerId) -> bool {
        match self.workers.get_mut(worker.0) {
            Some(Worker::Lent | Worker::Busy { .. }) => return false,
            Some(state) => *state = Worker::Absent,
            None => {}
        }
        true
    }

    /// Sets an idle worker aside, if one is spare, for work that has no turn, such as following a
    /// stream that has not ended.
    pub fn lend(&mut self) -> Option<WorkerId> {
        let index = self.workers.iter().rposition(|worker| *worker == Worker::Idle)?;
        (index != WorkerId::FIRST.0).then(|| {
            self.workers[index] = Worker::Lent;
            WorkerId(index)
        })
    }

    /// Records that a worker is through with its assignment, or with what it was lent for.
    pub fn done(&mut self, worker: WorkerId, effort: Effort) {
        match std::mem::replace(&mut self.workers[worker.0], Worker::Idle) {
            Worker::Busy { bytes, locks, work } => {
                self.assigned_bytes -= bytes;
                self.assigned_locks -= locks;
                if let Some(work) = work.filter(|_| !self.is_recalling) {
                    self.pace.observe(work, effort);
                }
            }
            Worker::Lent => {}
            Worker::Absent | Worker::Idle => unreachable!("{worker:?} had no work"),
        }
    }

    /// Records that a worker has given up the rest of its assignment, which was too large. Those
    /// with later ones must give them up too. Once no worker is busy, it is time to
    /// [take back](Self::take_back) what they have left.
    pub fn recall(&mut self) {
        self.is_recalling = true;
    }

    /// Queues again, for smaller groups, those of `assigned` that have not finished. They come in
    /// commit order, and none that is unfinished may be missing.
    pub fn take_back(&mut self, assigned: impl DoubleEndedIterator<Item = Transaction<P>>) {
        assert!(self.is_recalling && !self.has_busy_worker(), "a worker may still commit");
        for transaction in assigned.rev().take_while(|next| next.turn > self.finished) {
            assert_eq!(transaction.turn, self.assigned, "turns come back without a gap");
            self.queued_bytes += transaction.bytes();
            self.queued_work += transaction.work();
            self.queue.push_front(transaction);
            self.assigned = self.assigned.previous();
        }
        assert_eq!(self.assigned, self.finished, "each turn is finished or taken back");
        self.planner = Planner::default();
        self.pace.distrust();
        self.is_recalling = false;
    }

    pub fn has_busy_worker(&self) -> bool {
        self.workers.iter().any(|worker| matches!(worker, Worker::Busy { .. }))
    }

    /// The next assignment, if one can be made now. It never waits for a group to fill.
    pub fn assign(&mut self) -> Option<Assignment<P>> {
        let Transaction { commit, footprint, source, turn, locks, .. } = *self.queue.front()?;
        if self.paused || self.is_recalling || self.is_serial() {
            return None;
        }
        let first_idle = self.workers.iter().position(|worker| *worker == Worker::Idle);
        let first_idle = first_idle.map(WorkerId);
        let (worker, mode, transactions) = match (footprint, source) {
            (Footprint::Named, _) => {
                let may_lock = self.assigned_locks == 0 || self.has_locks_for(locks);
                let worker = first_idle.filter(|_| may_lock)?;
                let merge = self.may_merge(commit);
                self.planner.begin(turn, self.finished, merge);
                if !self.planner.try_reserve(&self.queue[0]) {
                    // What runs alone needs no plan.
                    self.queue[0].run_alone();
                    return self.assign();
                }
                (worker, if merge { Mode::Merged } else { Mode::Separate }, self.take_group(merge))
            }
            // These cannot be given back, so nothing that can may be ahead of them.
            _ if self.finished < self.assigned => return None,
            (_, Source::Follower(worker)) => {
                assert_eq!(self.workers[worker.0], Worker::Lent, "a follower waits for the end");
                (worker, Mode::Alone, vec![self.take()])
            }
            _ if first_idle != Some(WorkerId::FIRST) => return None,
            (_, Source::Memory) => (WorkerId::FIRST, Mode::Alone, self.take_serial_run()),
            (_, Source::Stream) => (WorkerId::FIRST, Mode::Alone, vec![self.take()]),
        };
        if mode == Mode::Alone {
            self.barrier = self.assigned;
        }
        let bytes = transactions.iter().map(Transaction::bytes).sum();
        let work =
            (source == Source::Memory).then(|| transactions.iter().map(Transaction::work).sum());
        let locks = if mode == Mode::Alone { 0 } else { self.planner.locks() };
        self.assigned_bytes += bytes;
        self.assigned_locks += locks;
        self.workers[worker.0] = Worker::Busy { bytes, locks, work };
        Some(Assignment { worker, mode, transactions, steps: self.planner.finish() })
    }

    fn may_merge(&self, commit: Commit) -> bool {
        commit == Commit::Shared && self.limits.merge && self.assigned >= self.singly_until
    }

    fn has_locks_for(&self, locks: u32) -> bool {
        self.assigned_locks.saturating_add(locks) <= self.limits.pool_locks
    }

    fn take(&mut self) -> Transaction<P> {
        let transaction = self.queue.pop_front().expect("the caller has seen the transaction");
        self.queued_bytes -= transaction.bytes();
        self.queued_work -= transaction.work();
        self.assigned = self.assigned.plus(1);
        debug_assert_eq!(transaction.turn, self.assigned, "work is handed out in commit order");
        transaction
    }

    fn take_group(&mut self, merge: bool) -> Vec<Transaction<P>> {
        let idle = self.workers.iter().filter(|worker| **worker == Worker::Idle).count();
        let share = self.pace.share(self.queued_work, if self.is_catching_up { 1 } else { idle });
        let (bytes_before, work_before) = (self.queued_bytes, self.queued_work);
        let mut group = Vec::new();
        loop {
            group.push(self.take());
            self.planner.add(&group);
            let Rewrites { all, inserts } = self.planner.rewrites();
            let is_costly =
                inserts >= MOST_REINSERTS || self.planner.needing_room() >= MOST_NEEDING_ROOM;
            if merge && (all >= MOST_REWRITES || is_costly) {
                if is_costly && (2..WORTH_THE_VERSIONS).contains(&group.len()) {
                    self.singly_until = self.assigned.plus(SINGLE_COMMITS);
                }
                return group;
            }
            let Some(next) = self.queue.front() else { return group };
            let belongs = match next.footprint {
                Footprint::Named if self.may_merge(next.commit) => merge,
                Footprint::Named => !merge && !self.pace.is_worth_a_handover(next.work()),
                Footprint::Anything => false,
            };
            if !belongs
                || work_before - self.queued_work + next.work() > share
                || bytes_before - self.queued_bytes >= self.limits.group_bytes
                || self.planner.locks() >= self.limits.group_locks
                || !self.has_locks_for(self.planner.locks() + next.locks)
                || !self.planner.try_reserve(next)
            {
                return group;
            }
        }
    }

    fn take_serial_run(&mut self) -> Vec<Transaction<P>> {
        let share = self.pace.share(self.queued_work, 1);
        let (bytes_before, work_before) = (self.queued_bytes, self.queued_work);
        let mut run = vec![self.take()];
        while work_before - self.queued_work < share
            && bytes_before - self.queued_bytes < self.limits.group_bytes
            && self.serial_run_goes_on()
        {
            run.push(self.take());
        }
        run
    }

    fn serial_run_goes_on(&self) -> bool {
        let mut ahead = self.queue.iter().take(SERIAL_LOOKAHEAD);
        ahead.find(|next| next.footprint == Footprint::Anything).is_some_and(Transaction::is_serial)
    }
}
