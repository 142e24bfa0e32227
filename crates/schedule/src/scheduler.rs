//! Hands runs of consecutive transactions to workers: each to one, or dealt out to several.
//!
//! Assignments are made in turn order and a worker has one at a time, so the oldest unfinished
//! turn always has a worker, and that worker waits for no other. To keep that true, work is given
//! back only together with all that was assigned after it.

use std::collections::VecDeque;

use crate::assignment::{Assignment, Mode};
use crate::deal::Deal;
use crate::dealer::Dealer;
use crate::ids::{Turn, WorkerId};
use crate::pace::{Effort, Pace};
use crate::plan::{Planner, Rewrites};
use crate::salvage::Spacing;
use crate::transaction::{Commit, Footprint, Payload, Source, Transaction};

/// A transaction that need not run alone joins a serial run if another that must follows within
/// this many: stopping and starting the pool around it would cost more than it gains. The same goes
/// for one that need not commit by itself.
const LOOKAHEAD: usize = 8;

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

/// In a backlog, a serial run is as long as this many groups. It holds no lock from one transaction
/// to the next, and the whole pool is idle between two runs.
const LONG_SERIAL_RUN: u64 = 4;

/// A deal with fewer transactions for each hand is over before the workers have woken.
const FEWEST_IN_A_HAND: usize = 4;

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
    /// How many processes can run at once. No deal goes to more workers.
    pub cores: usize,
    /// For tests: whether to deal whatever can be, however fast that measures.
    pub always_deals: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Worker {
    Absent,
    Idle,
    Lent,
    Busy { bytes: usize, locks: u32, measure: Measure },
}

/// What a worker's effort tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Measure {
    Nothing,
    /// How long one worker takes for this much work.
    Own(u64),
    /// How long a whole deal takes, since the worker has its last turn.
    Deal(u64),
}

#[derive(Debug)]
pub struct Scheduler<P> {
    pub limits: Limits,
    /// While set, nothing is assigned.
    pub paused: bool,
    /// While set, no later turn is assigned.
    pub last_allowed: Option<Turn>,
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
    dealer: Dealer,
    spacing: Spacing,
    /// The hands of the last deal that the caller has yet to fetch.
    hands: VecDeque<Assignment<P>>,
}

impl<P: Payload> Scheduler<P> {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            paused: false,
            last_allowed: None,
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
            dealer: Dealer::default(),
            spacing: Spacing::default(),
            hands: VecDeque::new(),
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

    /// Records that `count` more of the transactions that have finished were set aside.
    pub fn set_aside(&mut self, count: u64) {
        if count > 0 {
            self.spacing.observe(count, self.finished);
        }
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
            Worker::Busy { bytes, locks, measure } => {
                self.assigned_bytes -= bytes;
                self.assigned_locks -= locks;
                match measure {
                    _ if self.is_recalling => {}
                    Measure::Nothing => {}
                    Measure::Own(work) => self.pace.observe(work, effort),
                    Measure::Deal(work) => self.dealer.observe(work, effort, &self.pace),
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

    /// Queues again, for smaller groups, those of `assigned` that have not finished. None
    /// that is unfinished may be missing.
    pub fn take_back(&mut self, assigned: impl Iterator<Item = Transaction<P>>) {
        assert!(self.is_recalling && !self.has_busy_worker(), "a worker may still commit");
        let queued = self.queue.len();
        for transaction in assigned.filter(|next| next.turn > self.finished) {
            self.queued_bytes += transaction.bytes();
            self.queued_work += transaction.work();
            self.queue.push_front(transaction);
        }
        let taken = self.queue.len() - queued;
        assert_eq!(self.finished.plus(taken), self.assigned, "each turn is finished or taken back");
        self.queue.make_contiguous()[..taken].sort_unstable_by_key(Transaction::turn);
        self.assigned = self.finished;
        self.planner = Planner::default();
        self.pace.distrust();
        self.is_recalling = false;
    }

    pub fn has_busy_worker(&self) -> bool {
        self.workers.iter().any(|worker| matches!(worker, Worker::Busy { .. }))
    }

    /// The next assignment, if one can be made now. It never waits for a group to fill. Call it
    /// until there is none, since the hands of a deal wait for each other.
    pub fn assign(&mut self) -> Option<Assignment<P>> {
        if let Some(hand) = self.hands.pop_front() {
            return Some(hand);
        }
        let Transaction { footprint, source, turn, locks, .. } = *self.allowed(0)?;
        if self.paused || self.is_recalling || self.is_serial() {
            return None;
        }
        let first_idle = self.idle_workers().next();
        let (worker, mode, transactions) = match (footprint, source) {
            (Footprint::Named, _) => {
                let may_lock = self.assigned_locks == 0 || self.has_locks_for(locks);
                let worker = first_idle.filter(|_| may_lock)?;
                let merge = self.may_merge(&self.queue[0]) || self.may_rearrange(&self.queue[0]);
                self.planner.begin(turn, self.finished, merge);
                if !self.planner.try_reserve(&self.queue[0]) {
                    // What runs alone needs no plan.
                    self.queue[0].run_alone();
                    return self.assign();
                }
                if !merge && let Some(hands) = self.hands_to_deal() {
                    self.deal(hands);
                    return self.hands.pop_front();
                }
                if !merge {
                    self.dealer.count_run();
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
        let measure = match source {
            Source::Memory => Measure::Own(transactions.iter().map(Transaction::work).sum()),
            Source::Stream | Source::Follower(_) => Measure::Nothing,
        };
        let locks = if mode == Mode::Alone { 0 } else { self.planner.locks() };
        let assignment = Assignment { worker, mode, transactions, steps: self.planner.finish() };
        self.book(&assignment, locks, measure);
        Some(assignment)
    }

    fn book(&mut self, assignment: &Assignment<P>, locks: u32, measure: Measure) {
        let bytes = assignment.transactions.iter().map(Transaction::bytes).sum();
        self.assigned_bytes += bytes;
        self.assigned_locks += locks;
        self.workers[assignment.worker.0] = Worker::Busy { bytes, locks, measure };
    }

    /// A queued transaction, if it may be assigned.
    fn allowed(&self, position: usize) -> Option<&Transaction<P>> {
        self.queue
            .get(position)
            .filter(|next| self.last_allowed.is_none_or(|last| next.turn <= last))
    }

    fn idle_workers(&self) -> impl Iterator<Item = WorkerId> + use<'_, P> {
        (0..self.workers.len()).map(WorkerId).filter(|id| self.workers[id.0] == Worker::Idle)
    }

    /// Whether a queued transaction belongs in a run of short ones that commit one by one.
    fn is_in_run(&self, position: usize) -> bool {
        let is_single = |next: &Transaction<P>| !self.may_merge(next);
        let is_named = |next: &&Transaction<P>| next.footprint == Footprint::Named;
        self.allowed(position).is_some_and(|next| !self.pace.is_worth_a_handover(next.work()))
            && self.queue.range(position..).take(LOOKAHEAD).take_while(is_named).any(is_single)
    }

    fn may_merge(&self, next: &Transaction<P>) -> bool {
        self.may_reorder(next) && !next.fires_triggers && self.assigned >= self.singly_until
    }

    /// A slow transaction that fires triggers is a merged group by itself, so that its other rows
    /// need not wait with those.
    fn may_rearrange(&self, next: &Transaction<P>) -> bool {
        self.may_reorder(next) && next.fires_triggers && self.pace.is_worth_a_handover(next.work())
    }

    fn may_reorder(&self, next: &Transaction<P>) -> bool {
        next.commit == Commit::Shared && self.limits.merge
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
        let idle = self.idle_workers().count();
        let share = self.pace.share(self.queued_work, if self.is_catching_up { 1 } else { idle });
        let (bytes_before, work_before) = (self.queued_bytes, self.queued_work);
        let most = if merge { self.spacing.most_in_a_group(self.assigned) } else { usize::MAX };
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
            if self.allowed(0).is_none() {
                return group;
            }
            let next = &self.queue[0];
            let belongs = match merge {
                true if group[0].fires_triggers => false,
                true => next.footprint == Footprint::Named && self.may_merge(next),
                false => self.is_in_run(0),
            };
            if !belongs
                || group.len() >= most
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

    /// Among how many workers the next run is to be dealt, if it is to be.
    fn hands_to_deal(&self) -> Option<usize> {
        let is_in_pool = |worker: &&Worker| matches!(worker, Worker::Idle | Worker::Busy { .. });
        let hands = self.workers.iter().filter(is_in_pool).count().min(self.limits.cores);
        let is_worthwhile =
            self.dealer.is_on() && self.pace.is_worth_sharing(self.queued_work, hands);
        let is_due = hands > 1
            && (is_worthwhile || self.limits.always_deals)
            && (0..hands * FEWEST_IN_A_HAND).all(|position| self.is_dealable(position, hands));
        is_due.then_some(hands)
    }

    /// Each hand holds the locks of one transaction at a time.
    fn is_dealable(&self, position: usize, hands: usize) -> bool {
        self.is_in_run(position)
            && self.has_locks_for(self.queue[position].locks.saturating_mul(hands as u32))
    }

    /// Does nothing until that many workers are idle.
    fn deal(&mut self, hands: usize) {
        if self.idle_workers().count() < hands {
            return;
        }
        let mut deal = Deal::new(self.idle_workers().take(hands), self.assigned);
        let backlog = if self.dealer.is_on_trial() { 0 } else { self.queued_work };
        let most_work = self.pace.share(backlog, hands) * hands as u64;
        let (mut work, mut bytes, mut locks) = (0, 0, 0);
        while work <= most_work
            && bytes / hands < self.limits.group_bytes
            && self.is_dealable(0, hands)
            && (deal.make_room(&self.queue[0], &mut self.planner) || work == 0)
        {
            let next = self.take();
            (work, bytes, locks) =
                (work + next.work(), bytes + next.bytes(), next.locks.max(locks));
            deal.add(next, &mut self.planner, self.finished);
        }
        self.dealer.count_deal();
        for hand in deal.into_hands() {
            let is_last = hand.last() == self.assigned;
            self.book(&hand, locks, if is_last { Measure::Deal(work) } else { Measure::Nothing });
            self.hands.push_back(hand);
        }
    }

    fn take_serial_run(&mut self) -> Vec<Transaction<P>> {
        let length = if self.is_catching_up { LONG_SERIAL_RUN } else { 1 };
        let share = self.pace.share(self.queued_work, 1) * length;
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
        let mut ahead = (0..LOOKAHEAD).map_while(|position| self.allowed(position));
        ahead.find(|next| next.footprint == Footprint::Anything).is_some_and(Transaction::is_serial)
    }
}
