//! One connection's leader: the real `Scheduler`, `Progress` and `must_yield`, between a model of
//! the walsender and models of the workers.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use pgoutput::{Lsn, Timestamp};
use schedule::{
    Assignment, Blocked, Commit, Limits, Mode, Positions, Progress, Scheduler, Source, Transaction,
    Watched, WorkerId, must_yield,
};

use crate::bug::Bug;
use crate::change::Remote;
use crate::check::{Checkers, Situation};
use crate::database::Owner;
use crate::server::Server;
use crate::worker::{Phase, Worker};
use crate::workload::{Delivery, Ending, Published, count_through, percent, pick, position_after};

pub const MOST_WORKERS: usize = 6;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub workers: usize,
    /// Whether the seed favours runs of short transactions that commit one by one. Only those are
    /// dealt or read ahead.
    pub is_backlog: bool,
    pub limits: Limits,
    pub hashes: u64,
    /// The usual effort of an assignment, from which the scheduler sizes groups.
    pub effort: Duration,
    pub bug: Option<Bug>,
}

pub fn limits(rng: &mut Rng, is_backlog: bool) -> Limits {
    Limits {
        merge: percent(rng, if is_backlog { 15 } else { 70 }),
        group_bytes: pick(rng, &[1, 2_000, usize::MAX, usize::MAX]),
        group_locks: pick(rng, &[2, 6, u32::MAX, u32::MAX]),
        pool_locks: pick(rng, &[4, 12, u32::MAX, u32::MAX]),
        cores: pick(rng, &[1, 2, 2, 3, MOST_WORKERS]),
        always_deals: percent(rng, 60),
    }
}

/// A streamed transaction that has not ended.
struct Stream {
    sent: usize,
    worker: Option<WorkerId>,
}

pub struct Leader<'a> {
    pub scheduler: Scheduler<Remote<'a>>,
    /// By `WorkerId`, with `None` for one that is not in the pool.
    pub workers: [Option<Worker<'a>>; MOST_WORKERS],
    progress: Progress,
    settings: Settings,
    history: &'a [Published],
    /// The next transaction that the publisher will end.
    next: usize,
    streams: BTreeMap<usize, Stream>,
    assigned: Vec<Transaction<Remote<'a>>>,
}

impl<'a> Leader<'a> {
    /// The publisher sends nothing that it was told is flushed, whatever the origin says.
    pub fn connect(
        history: &'a [Published],
        settings: Settings,
        origin: Lsn,
        confirmed: Lsn,
    ) -> Self {
        let start = if settings.bug == Some(Bug::IgnoresTheOrigin) { confirmed } else { origin };
        let mut leader = Self {
            scheduler: Scheduler::new(settings.limits),
            workers: Default::default(),
            progress: Progress::default(),
            settings,
            history,
            next: count_through(start.max(confirmed)),
            streams: BTreeMap::new(),
            assigned: Vec::new(),
        };
        (0..settings.workers).for_each(|worker| leader.add_worker(WorkerId(worker)));
        if settings.bug != Some(Bug::OmitsTheFirstTurn) {
            leader.enqueue(Commit::Own, Source::Memory, Remote::default(), start);
        }
        leader
    }

    /// Whether every transaction has been received, and nothing of any is still held.
    pub fn is_idle(&self) -> bool {
        self.next == self.history.len()
            && self.scheduler.held_bytes() == 0
            && self.progress.oldest_pending().is_none()
            && self.workers.iter().flatten().all(|worker| worker.phase == Phase::Idle)
    }

    pub fn any_worker(&self, test: impl Fn(&Worker<'a>) -> bool) -> bool {
        self.workers.iter().flatten().any(test)
    }

    pub fn receive(&mut self, rng: &mut Rng, server: &Server) {
        if self.next == self.history.len() || percent(rng, 15) {
            // A walsender that is catching up reports positions before the start, too.
            let unsent = position_after(self.next + 1).0;
            self.progress.keepalive(Lsn(unsent - pick(rng, &[1, 1, 5, 15])));
            return;
        }
        let ahead = self.next + rng.usize(..4);
        match self.history.get(ahead) {
            Some(published) if published.delivery == Delivery::Streamed && percent(rng, 70) => {
                self.receive_chunk(ahead, rng.usize(1..=2), server);
            }
            _ => self.receive_end(server),
        }
    }

    fn receive_chunk(&mut self, index: usize, most: usize, server: &Server) {
        let published = &self.history[index];
        let stream = self.streams.entry(index).or_insert_with(|| {
            let worker = self.scheduler.lend();
            if let Some(id) = worker {
                self.workers[id.0].as_mut().expect("a lent worker is in the pool").follow(server);
            }
            Stream { sent: 0, worker }
        });
        let unsent = &published.changes[stream.sent..];
        let chunk = &unsent[..most.min(unsent.len())];
        stream.sent += chunk.len();
        if let Some(worker) = stream.worker.and_then(|id| self.workers[id.0].as_mut()) {
            worker.take_chunk(index, chunk, self.scheduler.last_enqueued());
        }
    }

    fn receive_end(&mut self, server: &Server) {
        let (index, published) = (self.next, &self.history[self.next]);
        let commit = if published.ending == Ending::Commit { Commit::Shared } else { Commit::Own };
        let source = match published.delivery {
            Delivery::Whole => Source::Memory,
            Delivery::Unbounded => Source::Stream,
            Delivery::Streamed => {
                self.receive_chunk(index, usize::MAX, server);
                let worker = self.streams.remove(&index).and_then(|stream| stream.worker);
                worker.map_or(Source::Stream, Source::Follower)
            }
        };
        let remote = Remote {
            index: Some(index),
            changes: &published.changes,
            was_followed: matches!(source, Source::Follower(_)),
            folds_blindly: self.settings.bug == Some(Bug::FoldsOnAHash),
            hides_triggers: self.settings.bug == Some(Bug::RunsTriggersBesideOthers),
            hides_declared_triggers: self.settings.bug == Some(Bug::IgnoresDeclaredTriggers),
        };
        self.next += 1;
        self.enqueue(commit, source, remote, position_after(self.next));
    }

    fn enqueue(&mut self, commit: Commit, source: Source, remote: Remote<'a>, end: Lsn) {
        self.scheduler.enqueue(remote.describe(commit, source, self.settings.hashes));
        self.progress.push(end, Timestamp::default());
    }

    /// Aborts an open stream. Its changes come again later, as if from another transaction.
    pub fn abort_stream(&mut self, server: &mut Server, checkers: &mut Checkers<'_>) {
        if let Some((_, Stream { worker: Some(id), .. })) = self.streams.pop_last() {
            checkers.saw(Situation::StreamAborted);
            self.workers[id.0].as_mut().expect("a lent worker is in the pool").drop_stream(server);
            self.release(id, Duration::ZERO);
        }
    }

    pub fn read_finished(&mut self, server: &Server) {
        let finished = server.order.finished();
        self.scheduler.finished(finished);
        self.assigned.retain(|next| next.turn() > finished);
    }

    pub fn collect(&mut self, rng: &mut Rng, server: &mut Server, checkers: &mut Checkers<'_>) {
        if server.order.recalled().is_some() {
            self.scheduler.recall();
            if !self.scheduler.has_busy_worker() {
                self.read_finished(server);
                checkers.saw(Situation::TakenBack);
                checkers.saw_if(
                    !self.assigned.is_sorted_by_key(Transaction::turn),
                    Situation::DealTakenBack,
                );
                self.scheduler.take_back(self.assigned.drain(..));
                server.order.end_recall();
            }
        }
        for id in (0..MOST_WORKERS).map(WorkerId) {
            match self.workers[id.0].as_ref().map(|worker| worker.phase) {
                Some(Phase::Done) => self.release(id, self.settings.effort * rng.u32(..4)),
                Some(Phase::GaveUp) => {
                    // If the stream has ended, the worker is still owed its turn.
                    let mut streams = self.streams.values_mut();
                    if let Some(stream) = streams.find(|stream| stream.worker == Some(id)) {
                        stream.worker = None;
                        checkers.saw(Situation::StreamGivenUp);
                        self.release(id, Duration::ZERO);
                    }
                }
                _ => {}
            }
        }
    }

    fn release(&mut self, id: WorkerId, effort: Duration) {
        self.workers[id.0] = Some(Worker::new(id));
        self.scheduler.done(id, effort);
    }

    pub fn dispatch(&mut self, checkers: &mut Checkers<'_>) {
        while let Some(mut assignment) = self.scheduler.assign() {
            assert!(!self.scheduler.paused, "assigned during a pause");
            note_situations(&assignment, checkers);
            self.assigned.extend(assignment.transactions.iter().cloned());
            if let Some(bug) = self.settings.bug {
                bug.corrupt_assignment(&mut assignment);
            }
            let index = assignment.transactions[0].payload.index;
            let is_passing =
                index.is_some_and(|index| self.history[index].delivery == Delivery::Unbounded);
            let worker = self.workers[assignment.worker.0].as_mut();
            let worker = worker.expect("an assigned worker is in the pool");
            worker.bug = self.settings.bug;
            worker.take(assignment, is_passing);
        }
    }

    pub fn feedback(&mut self, server: &Server) -> Positions {
        self.progress.settled(server.order.settled(), server.order.local_end());
        self.progress.flushed(Lsn(server.flushed as u64));
        let mut positions = self.progress.positions();
        if let Some(bug) = self.settings.bug {
            bug.corrupt_feedback(&mut positions, position_after(self.next));
        }
        positions
    }

    pub fn watch(&mut self, server: &Server, overdue: bool, checkers: &mut Checkers<'_>) {
        if !self.any_worker(|worker| worker.blocked_by.is_some()) {
            return;
        }
        let busy = self.workers.iter().flatten().filter(|worker| worker.phase != Phase::Idle);
        let watched: Vec<_> = busy
            .map(|worker| Watched {
                worker: worker.id,
                turn: match self.settings.bug {
                    Some(Bug::WatchesTheFirstTurn) => worker.first,
                    _ => worker.turn(),
                },
                can_yield: worker.job.is_tentative(),
                is_reading: worker.is_reading() && self.settings.bug != Some(Bug::ReadersWait),
                is_firing: worker.job.is_firing(),
                blocked: worker.blocked_by.map(|_| Blocked { by: self.blockers(worker), overdue }),
            })
            .collect();
        for id in must_yield(&watched, &server.order) {
            let worker = self.workers[id.0].as_mut().expect("a watched worker is in the pool");
            if !overdue {
                checkers.saw(Situation::WatchFoundCycle);
            }
            worker.told_to_yield = !is_spared(worker, self.settings.bug);
        }
    }

    fn blockers(&self, waiter: &Worker<'_>) -> Vec<WorkerId> {
        let mut blockers = Vec::new();
        let mut next = waiter.blocked_by;
        while let Some(Owner::Worker(id)) = next
            && !blockers.contains(&id)
        {
            blockers.push(id);
            next = self.workers[id.0].as_ref().and_then(|worker| worker.blocked_by);
        }
        blockers
    }

    /// Starts the worker if it is absent, and otherwise tries to stop it.
    pub fn resize(&mut self, id: WorkerId, checkers: &mut Checkers<'_>) {
        match &self.workers[id.0] {
            None => self.add_worker(id),
            Some(worker) if self.scheduler.retire(id) => {
                assert_eq!(worker.phase, Phase::Idle, "{id:?} was retired");
                checkers.saw(Situation::WorkerRetired);
                self.workers[id.0] = None;
            }
            Some(_) => return,
        }
        checkers.saw_if(self.any_worker(Worker::is_in_a_deal), Situation::ResizedInADeal);
        checkers.saw_if(self.any_worker(Worker::is_reading), Situation::ResizedWhileReading);
    }

    fn add_worker(&mut self, id: WorkerId) {
        self.workers[id.0] = Some(Worker::new(id));
        self.scheduler.add_worker(id);
    }
}

/// Whether a bug leaves the worker alone when it should be told to yield.
fn is_spared(worker: &Worker<'_>, bug: Option<Bug>) -> bool {
    match bug {
        Some(Bug::GroupsNeverYield) => {
            !worker.job.is_following() && !worker.is_in_a_deal() && !worker.is_reading()
        }
        Some(Bug::StreamsNeverYield) => worker.job.is_following(),
        Some(Bug::HandsNeverYield) => worker.is_in_a_deal(),
        _ => false,
    }
}

fn note_situations(assignment: &Assignment<Remote<'_>>, checkers: &mut Checkers<'_>) {
    if assignment.steps.iter().any(|step| step.folded > 0) {
        checkers.saw(Situation::Folded);
    }
    if !assignment.steps.is_sorted_by_key(|step| (step.transaction, step.change)) {
        checkers.saw(Situation::Deferred);
    }
    match assignment.mode {
        Mode::Separate if assignment.transactions.len() > 1 => {
            checkers.saw(Situation::SeparateGroup);
        }
        Mode::Alone if assignment.transactions.len() > 1 => checkers.saw(Situation::SerialRun),
        _ => {}
    }
}
