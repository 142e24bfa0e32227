//! One session of a subscription: the real `Scheduler`, `Progress` and `must_yield`, between the
//! other node's log and the workers.

use pgoutput::Lsn;
use schedule::{
    Blocked, Commit, CommitOrder, Limits, Progress, Scheduler, Transaction, Watched, WorkerId,
    must_yield,
};

use crate::change::{Finish, Remote};
use crate::check::Situation;
use crate::database::{Database, Origin};
use crate::row::Row;
use crate::run::Run;
use crate::settings::{percent, pick};
use crate::worker::{Raised, Surroundings, Worker};

pub struct Leader {
    subscription: usize,
    scheduler: Scheduler<Remote>,
    progress: Progress,
    order: CommitOrder,
    /// By `WorkerId`, with `None` for one that is idle.
    workers: Vec<Option<Worker>>,
    /// An idle worker that is out of the pool.
    retired: Option<WorkerId>,
    assigned: Vec<Transaction<Remote>>,
    received: Lsn,
    /// Whether it has yet to learn that a table is shared, which leaves that to its workers.
    is_stale: bool,
}

impl Leader {
    pub fn connect(subscription: usize, database: &mut Database, run: &mut Run) -> Self {
        database.flush();
        let mut scheduler = Scheduler::new(Limits {
            merge: run.settings.merges(database.node),
            group_bytes: usize::MAX,
            group_locks: u32::MAX,
            pool_locks: u32::MAX,
            cores: pick(&mut run.rng, &[1, 2, 2, 3]),
            always_deals: percent(&mut run.rng, 70),
        });
        scheduler.is_catching_up = run.rng.bool();
        (0..run.settings.workers).for_each(|id| scheduler.add_worker(WorkerId(id)));
        Self {
            subscription,
            scheduler,
            progress: Progress::default(),
            order: CommitOrder::default(),
            workers: (0..run.settings.workers).map(|_| None).collect(),
            retired: None,
            assigned: Vec::new(),
            received: database.origin_position(Origin::Subscription(subscription)),
            is_stale: percent(&mut run.rng, 20),
        }
    }

    pub fn disconnect(self, database: &mut Database) {
        self.workers.iter().flatten().filter_map(Worker::xid).for_each(|xid| database.abort(xid));
    }

    pub fn receive(&mut self, publisher: &Database, run: &mut Run) {
        let Run { rng, settings, .. } = run;
        let filter = |row: &Row| settings.layout.subscription_of(*row) == self.subscription;
        let unsent = &publisher.log[self.received.0 as usize..publisher.flushed.0 as usize];
        for record in unsent.iter().take(rng.usize(1..40)) {
            self.received.0 += 1;
            let changes: Vec<_> =
                record.changes.iter().filter_map(|change| change.filtered(filter)).collect();
            if changes.is_empty() {
                continue;
            }
            let is_shared = changes.iter().any(|change| settings.needs_own_commits(change.table()));
            let commit = if is_shared && !self.is_stale { Commit::Own } else { Commit::Shared };
            let finish = Finish { time: record.stamp.time, end: self.received };
            self.scheduler.enqueue(Remote { finish, changes }.describe(commit, settings));
            self.progress.push(finish.end, finish.time);
        }
        self.progress.keepalive(self.received);
    }

    pub fn dispatch(&mut self, run: &mut Run) {
        self.scheduler.finished(self.order.finished());
        self.assigned.retain(|next| !self.order.has_finished(next.turn()));
        if self.order.recalled().is_some() {
            self.scheduler.recall();
        }
        for (id, worker) in self.workers.iter_mut().enumerate() {
            if worker.take_if(|worker| worker.is_done).is_some() {
                self.scheduler.done(WorkerId(id), run.settings.effort * run.rng.u32(..4));
            }
        }
        if self.order.recalled().is_some() && !self.scheduler.has_busy_worker() {
            run.checkers.saw(Situation::TakenBack);
            let is_dealt = !self.assigned.is_sorted_by_key(Transaction::turn);
            run.checkers.saw_if(is_dealt, Situation::DealTakenBack);
            self.scheduler.take_back(self.assigned.drain(..));
            self.order.end_recall();
        }
        while let Some(assignment) = self.scheduler.assign() {
            self.assigned.extend(assignment.transactions.iter().cloned());
            let id = assignment.worker.0;
            self.workers[id] = Some(Worker::new(assignment));
        }
    }

    pub fn run_worker(&mut self, around: &mut Surroundings) -> Result<(), Raised> {
        let id = around.run.rng.usize(..self.workers.len());
        self.workers[id].as_mut().map_or(Ok(()), |worker| worker.step(&self.order, around))
    }

    pub fn slow_down(&mut self) {
        self.workers.iter_mut().flatten().take(1).for_each(Worker::dawdle);
    }

    pub fn any_worker(&self, test: impl Fn(&Worker) -> bool) -> bool {
        self.workers.iter().flatten().any(test)
    }

    /// Stops the last worker if it is idle, or starts it again.
    pub fn resize(&mut self, run: &mut Run) {
        let last = WorkerId(self.workers.len() - 1);
        match self.retired.take() {
            Some(id) => self.scheduler.add_worker(id),
            None if last != WorkerId::FIRST && self.scheduler.retire(last) => {
                self.retired = Some(last)
            }
            None => return,
        }
        run.checkers.saw_if(self.any_worker(Worker::is_in_a_deal), Situation::ResizedInADeal);
    }

    pub fn watch(&mut self, database: &Database, overdue: bool) {
        let busy = || {
            (0..).map(WorkerId).zip(&self.workers).filter_map(|(id, at)| Some((id, at.as_ref()?)))
        };
        let blocked = |waiter: &Worker| {
            let blockers = database.blockers(waiter.xid()?);
            let by =
                busy().filter(|(_, other)| other.xid().is_some_and(|xid| blockers.contains(&xid)));
            (!blockers.is_empty()).then(|| Blocked { by: by.map(|(id, _)| id).collect(), overdue })
        };
        let watched: Vec<_> = busy()
            .map(|(id, worker)| Watched {
                worker: id,
                turn: worker.job.turn(),
                can_yield: worker.job.is_tentative(),
                is_reading: worker.job.is_reading(),
                is_firing: worker.job.is_firing(),
                blocked: blocked(worker),
            })
            .collect();
        for id in must_yield(&watched, &self.order) {
            self.workers[id.0].as_mut().expect("a watched worker is busy").told_to_yield = true;
        }
    }

    /// The publisher's position up to which all is applied and durable.
    pub fn flushed(&mut self, database: &Database) -> Lsn {
        self.progress.settled(self.order.settled(), self.order.local_end());
        self.progress.flushed(database.flushed);
        self.progress.positions().flushed
    }

    pub fn has_caught_up(&self, publisher: &Database) -> bool {
        self.received == publisher.log_end() && self.scheduler.held_bytes() == 0
    }
}
