//! Short ways to write transactions and to read assignments.

use std::time::Duration;

use pgoutput::Lsn;
use schedule::{
    Assignment, Class, Command, Commit, CommitOrder, Event, Job, Key, Limits, Mode, Payload,
    Reaction, Scheduler, Scope, Source, Step, TableId, Target, Task, Transaction, Turn, WorkerId,
};

pub const MERGING: Limits = Limits {
    merge: true,
    group_bytes: usize::MAX,
    group_locks: u32::MAX,
    pool_locks: u32::MAX,
    cores: 1,
    always_deals: false,
};
pub const NOT_MERGING: Limits = Limits { merge: false, ..MERGING };

/// Fast enough that only a limit under test closes a group.
pub const FAST: Duration = Duration::from_micros(1);

/// The kinds of transaction that a leader makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ordinary,
    /// A step of two-phase commit.
    Separate,
    /// One that truncates.
    Alone,
    Unbounded,
    Streamed(WorkerId),
}

/// For each change, the row that it updates in full, if it does.
#[derive(Clone, Debug)]
pub struct Updates(Vec<Option<u64>>);

impl Payload for Updates {
    fn supersedes(&self, later: usize, other: &Self, earlier: usize) -> bool {
        self.0[later].is_some() && self.0[later] == other.0[earlier]
    }

    fn inserts(&self, change: usize) -> bool {
        self.0[change].is_none()
    }
}

#[derive(Clone, Debug)]
pub struct Change {
    pub target: Target,
    pub keys: Vec<u64>,
    pub updated_row: Option<u64>,
}

impl Change {
    pub fn class(mut self, class: Class) -> Self {
        self.target.class = class;
        self
    }

    pub fn table(mut self, table: u32) -> Self {
        (self.target.scope, self.target.table) = (Scope(table), TableId(table));
        self
    }

    pub fn signature(mut self, signature: u64) -> Self {
        self.target.signature = signature;
        self
    }

    pub fn keys(self, keys: &[u64]) -> Self {
        Self { keys: keys.to_vec(), ..self }
    }
}

pub fn insert(row: u64) -> Change {
    let target = Target {
        scope: Scope(0),
        table: TableId(0),
        class: Class::Free,
        triggers: None,
        signature: 0,
        needs_room: false,
        locks_per_change: 0,
        locks_at_most: 0,
    };
    Change { target, keys: vec![row], updated_row: None }
}

pub fn update(row: u64) -> Change {
    Change { updated_row: Some(row), ..insert(row) }
}

pub fn transaction(kind: Kind, changes: &[Change]) -> Transaction<Updates> {
    let updates = Updates(changes.iter().map(|change| change.updated_row).collect());
    let (commit, source) = match kind {
        Kind::Ordinary | Kind::Alone => (Commit::Shared, Source::Memory),
        Kind::Separate => (Commit::Own, Source::Memory),
        Kind::Unbounded => (Commit::Own, Source::Stream),
        Kind::Streamed(worker) => (Commit::Own, Source::Follower(worker)),
    };
    let mut transaction = Transaction::new(commit, source, updates);
    if kind == Kind::Alone {
        transaction.run_alone();
    }
    for change in changes {
        let keys: Vec<_> = change.keys.iter().copied().map(Key).collect();
        transaction.push(change.target, &keys);
    }
    transaction
}

/// Queues one transaction without changes for each kind.
pub fn enqueue(scheduler: &mut Scheduler<Updates>, kinds: &[Kind]) {
    for kind in kinds {
        scheduler.enqueue(transaction(*kind, &[]));
    }
}

pub fn untrained(limits: Limits, workers: usize) -> Scheduler<Updates> {
    let mut scheduler = Scheduler::new(limits);
    (0..workers).for_each(|worker| scheduler.add_worker(WorkerId(worker)));
    scheduler
}

/// An idle scheduler that has seen each unit of work take `per_change`.
pub fn trained(limits: Limits, workers: usize, per_change: Duration) -> Scheduler<Updates> {
    let mut scheduler = untrained(limits, workers);
    train(&mut scheduler, per_change, 60);
    scheduler
}

pub fn train(scheduler: &mut Scheduler<Updates>, per_change: Duration, rounds: usize) {
    for _ in 0..rounds {
        enqueue(scheduler, &[Kind::Ordinary]);
        let assignment = scheduler.assign().expect("a worker is idle");
        complete(scheduler, &assignment, per_change);
    }
}

pub fn complete(
    scheduler: &mut Scheduler<Updates>,
    assignment: &Assignment<Updates>,
    per_transaction: Duration,
) {
    let count = assignment.transactions.len();
    scheduler.finished(assignment.last());
    scheduler.done(assignment.worker, per_transaction * count as u32);
}

pub fn assign_all(scheduler: &mut Scheduler<Updates>) -> Vec<Assignment<Updates>> {
    std::iter::from_fn(|| scheduler.assign()).collect()
}

/// Makes every assignment that can be made now, and returns how many transactions each has.
pub fn group_sizes(scheduler: &mut Scheduler<Updates>) -> Vec<usize> {
    assign_all(scheduler).iter().map(|group| group.transactions.len()).collect()
}

/// A commit order in which the first `count` turns have finished.
pub fn order_after(count: u64) -> CommitOrder {
    let order = CommitOrder::default();
    (1..=count).for_each(|turn| finish(&order, turn));
    order
}

/// Has another worker finish a turn.
pub fn finish(order: &CommitOrder, turn: u64) {
    let mut job = Job::passing(Turn(turn));
    job.next(order);
    commit(&mut job, order);
}

pub fn commit(job: &mut Job, order: &CommitOrder) -> Turn {
    assert_eq!(job.meet(Event::End, order), Reaction::Proceed);
    job.committed(Lsn::INVALID, order)
}

pub fn step(transaction: u32, change: u32) -> Step {
    Step { transaction, change, after: Turn::NONE, folded: 0, is_first: false }
}

/// A job whose transactions have one change each.
pub fn job(mode: Mode, turns: &[u64]) -> Job {
    let steps: Vec<_> = (0..turns.len() as u32).map(|transaction| step(transaction, 0)).collect();
    Job::new(mode, turns.iter().copied().map(Turn).collect(), &steps)
}

pub fn ahead(index: usize) -> Command {
    Command::Attempt(Task::Ahead { index })
}

pub fn in_order(index: usize) -> Command {
    Command::Attempt(Task::InOrder { index })
}

#[track_caller]
pub fn assert_awaits(job: &mut Job, order: &CommitOrder, turn: u64) {
    assert!(matches!(job.next(order), Command::Await(wait) if wait.turn == Turn(turn)));
}

/// Has a job find that it is taking too long.
pub fn overrun(job: &mut Job) {
    (0..2).for_each(|_| job.spend(Duration::from_secs(1)));
}
