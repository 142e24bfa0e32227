//! Takes transactions from the intake, through the scheduler, to the workers, and follows them until
//! they are applied and durable.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pgoutput::{Ending, Finish, Lsn, Timestamp, Xid};
use schedule::resolution::Resolution;
use schedule::{
    Assignment, CommitOrder, Mode, Positions, Progress, Scheduler, Transaction, Turn, WorkerId,
};

use super::body::Body;
use super::bottleneck;
use super::budget::Budget;
use super::intake::Intake;
use super::link::Sink;
use super::lock_watch::{self, LockWatch};
use super::meeting::Usher;
use super::spool::{Follower, Spool};
use super::tables::Tables;
use super::workers::{WorkerLost, Workers};
use crate::pg::subscription::Streaming;
use crate::pg::{memory, signals, xact};
use crate::settings::Settings;
use crate::shared::control::Shortage;
use crate::shared::job::Message;
use crate::shared::meeting::Place;
use crate::shared::session::SessionHandle;
use crate::shared::stats::Bottleneck;
use crate::shared::view::SubscriptionView;

pub struct Dispatcher {
    intake: Intake,
    scheduler: Scheduler<Body>,
    workers: Workers,
    order: &'static CommitOrder,
    newly_set_aside: &'static AtomicU64,
    progress: Progress,
    lock_watch: LockWatch,
    usher: Usher,
    /// Whether streams may be applied as they arrive.
    follows_streams: bool,
    /// Whether the last assignment was of transactions that must run alone.
    is_serial: bool,
    /// The assignments that a worker may yet give back.
    unfinished: VecDeque<Vec<Transaction<Body>>>,
}

impl Sink for Dispatcher {
    #[inline]
    fn wants_more(&self) -> bool {
        self.intake.wants_more(&self.scheduler)
    }

    #[inline]
    fn take_more_of(&mut self, last_frame: &[u8]) -> usize {
        self.intake.take_more_of(last_frame)
    }

    #[inline]
    fn message(&mut self, message: pgoutput::Message<'_>) {
        use pgoutput::Message::{Decide, Finish, StreamAbort, StreamFinish};
        self.usher.note(&message);
        let finish = match message {
            StreamAbort { xid, subxid } if xid == subxid => return self.discard_stream(xid),
            Finish(finish) => finish,
            Decide(finish) => {
                self.discard_stream(finish.xid);
                finish
            }
            // A follower must have been told of all the spool, before its end takes a turn.
            StreamFinish(finish) => {
                let after = self.scheduler.last_enqueued();
                announce(&self.workers, self.intake.stream(finish.xid), after);
                finish
            }
            _ => return self.intake.accept(message, &mut self.scheduler),
        };
        self.intake.accept(message, &mut self.scheduler);
        self.progress.push(finish.end_lsn, finish.time);
    }

    fn keepalive(&mut self, position: Lsn) {
        self.progress.keepalive(position);
    }
}

/// The settings, and the number of workers.
impl Dispatcher {
    /// It has no workers yet. Earlier sessions have applied all before `start`.
    pub fn new(session: SessionHandle, view: &SubscriptionView, start: Lsn) -> Self {
        let (subscription, budget) = (&view.subscription, Budget::new(&view.settings));
        let mut dispatcher = Self {
            intake: Intake::new(Tables::new(subscription.oid, subscription.binary), budget),
            scheduler: Scheduler::new(budget.limits),
            workers: Workers::new(session, subscription.oid),
            order: &session.slot.order,
            newly_set_aside: &session.slot.newly_set_aside,
            progress: Progress::default(),
            lock_watch: LockWatch::new(),
            usher: Usher::new(Place::of(session.slot)),
            follows_streams: false,
            is_serial: false,
            unfinished: VecDeque::new(),
        };
        // What earlier sessions applied may not have reached a synchronous standby. An empty first
        // turn has a worker wait for that, before any position is confirmed.
        let (ending, xid, time) = (Ending::Commit, Xid::INVALID, Timestamp::default());
        let finish = Finish { ending, xid, final_lsn: Lsn::INVALID, end_lsn: start, time };
        dispatcher.intake.finish_without_changes(finish, &mut dispatcher.scheduler);
        dispatcher.progress.push(start, time);
        dispatcher
    }

    pub fn follow_settings(&mut self, view: &SubscriptionView, all_tables_ready: bool) {
        let (subscription, budget) = (&view.subscription, Budget::new(&view.settings));
        self.intake.set_budget(budget);
        self.intake.tables().end_demotions();
        self.scheduler.limits = budget.limits;
        self.follows_streams = subscription.streaming == Streaming::Parallel
            && all_tables_ready
            && !subscription.skip_lsn.is_valid()
            && view.settings.conflict_resolution != Resolution::LastUpdateWins;
    }

    /// Moves towards the number of workers wanted, and says why it falls short, if it does.
    /// `is_syncing` says that table sync may be using the process slots that are kept for it.
    pub fn resize(&mut self, settings: &Settings, is_syncing: bool) -> Option<Shortage> {
        self.workers.resize(settings, Budget::new(settings).queue_bytes, is_syncing)
    }

    pub fn worker_count(&self) -> usize {
        self.workers.size()
    }

    /// Fails if a worker has exited that was not asked to.
    pub fn check_workers(&mut self) -> Result<(), WorkerLost> {
        self.workers.reap()
    }

    /// Takes on the workers that have become ready, and says whether that is all of them.
    pub fn are_workers_ready(&mut self) -> Result<bool, WorkerLost> {
        self.workers.reap()?;
        self.workers.collect(&mut self.scheduler);
        Ok(!self.workers.is_starting())
    }

    /// Has those workers give up their streams that may no longer have one.
    pub fn recall_followers(&self) {
        let may_not_follow =
            |worker: &WorkerId| !self.follows_streams || worker.0 >= self.workers.size();
        for slot in
            self.workers.busy().filter(may_not_follow).map(|worker| self.workers.slot(worker))
        {
            if let Some(process) = slot.process().filter(|_| slot.turn().is_none()) {
                signals::ask_to_yield(process);
            }
        }
    }
}

/// How far apply has got.
impl Dispatcher {
    /// Takes note of what the workers have done, and of how far the local log is flushed.
    pub fn observe(&mut self) {
        for table in
            self.workers.busy().filter_map(|worker| self.workers.slot(worker).take_culprit())
        {
            self.intake.tables().count_retry(table);
        }
        let is_recalled = self.order.recalled().is_some();
        if is_recalled {
            self.scheduler.recall();
        }
        // In this order, each reading covers the one before it.
        self.workers.collect(&mut self.scheduler);
        let finished = self.order.finished();
        self.scheduler.finished(finished);
        self.scheduler.set_aside(self.newly_set_aside.swap(0, Relaxed));
        self.unfinished.retain(|group| group.last().is_some_and(|last| last.turn() > finished));
        if is_recalled && !self.scheduler.has_busy_worker() {
            self.scheduler.take_back(self.unfinished.drain(..).flatten());
            self.order.end_recall();
        }
        let settled = self.order.settled();
        assert!(settled <= self.scheduler.last_assigned(), "only an assigned turn can settle");
        self.progress.settled(settled, self.order.local_end());
        if self.progress.awaits_flush() {
            self.progress.flushed(xact::flushed());
        }
    }

    pub fn positions(&self) -> Positions {
        self.progress.positions()
    }

    /// Whether a transaction has arrived whole and is not applied yet.
    pub fn has_pending(&self) -> bool {
        self.progress.last_settled() < self.intake.last_complete(&self.scheduler)
    }

    /// Whether all that was given to a worker is applied.
    pub fn is_drained(&self) -> bool {
        self.progress.last_settled() == self.scheduler.last_assigned()
    }

    /// When the oldest transaction that is known and not yet applied committed on the publisher.
    pub fn oldest_commit_time(&self) -> Option<Timestamp> {
        let is_real = |time: &Timestamp| *time != Timestamp::default();
        self.progress.oldest_pending().filter(is_real).or(self.intake.arriving())
    }

    /// When the last transaction that began to arrive committed on the publisher.
    pub fn newest_commit_time(&self) -> Option<Timestamp> {
        self.intake.newest()
    }

    pub fn is_grouping(&self) -> bool {
        self.scheduler.limits.merge
    }

    pub fn bottleneck(&self, now: Instant) -> Bottleneck {
        bottleneck::sample(&self.workers, &self.lock_watch, &self.scheduler, self.is_serial, now)
    }

    /// Shortens `timeout` for what sets no latch: a wait for a lock, or the WAL writer's flush.
    pub fn limit_sleep(&self, mut timeout: Duration) -> Duration {
        if self.workers.busy().any(|worker| self.workers.slot(worker).turn().is_some()) {
            timeout = timeout.min(lock_watch::INTERVAL);
        }
        if self.progress.awaits_flush() {
            timeout = timeout.min(xact::wal_writer_delay());
        }
        timeout
    }
}

/// Handing work out.
impl Dispatcher {
    /// While it is paused, no turn is given to a worker.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.scheduler.paused = is_paused;
    }

    /// Hands out all that can be, without waiting. `is_catching_up` says that more is on its way.
    pub fn dispatch(
        &mut self,
        publisher_time: Timestamp,
        is_catching_up: bool,
    ) -> Result<(), WorkerLost> {
        self.scheduler.is_catching_up = is_catching_up;
        let (assigned, settled) = (self.scheduler.last_assigned(), self.progress.last_settled());
        self.scheduler.last_allowed =
            self.usher.attend(assigned, settled, self.positions().applied);
        if !self.has_pending() {
            self.intake.start_early(publisher_time, &mut self.scheduler);
        }
        self.tend_streams();
        while let Some(assignment) = self.scheduler.assign() {
            self.hand_over(assignment);
            self.workers.flush()?;
        }
        self.workers.flush()?;
        if let Some((turn, records)) = self.intake.part_of_large()
            && turn <= self.scheduler.last_assigned()
            && !self.workers.has_unsent(WorkerId::FIRST)
        {
            self.workers.send(WorkerId::FIRST, &Message::Large { turn, records });
            self.intake.drop_part_of_large();
            self.workers.flush()?;
        }
        Ok(())
    }

    /// Has a worker roll back whose locks are in the way of an earlier one.
    pub fn break_lock_waits(&mut self, now: Instant) {
        self.lock_watch.look(&self.workers, self.order, self.intake.tables(), now);
    }

    fn hand_over(&mut self, assignment: Assignment<Body>) {
        let (first, turns) = (assignment.first(), assignment.turns().collect());
        let Assignment { worker, mode, mut transactions, steps } = assignment;
        self.workers.slot(worker).assign_turn(first);
        self.is_serial = transactions[0].is_serial();
        if !matches!(transactions[0].payload, Body::Kept(_)) {
            return match transactions.swap_remove(0).payload {
                Body::Spooled(spool, finish) => {
                    self.workers.send(worker, &Message::Replay(spool.replay(first, finish)));
                    self.workers.begin_job(worker, Some(spool));
                }
                _ => self.workers.begin_job(worker, None),
            };
        }
        let size = transactions.iter().map(|transaction| transaction.payload_bytes).sum();
        let (batch, mut message) = (self.intake.tables().new_batch(), Vec::new());
        memory::reserve(&mut message, size);
        Message::Group { turns, mode, steps, records: &[] }.encode(&mut message);
        for transaction in &transactions {
            if let Body::Kept(kept) = &transaction.payload {
                kept.write(batch, &mut message);
            }
        }
        self.workers.send_encoded(worker, message);
        self.workers.begin_job(worker, None);
        if mode != Mode::Alone {
            self.unfinished.push_back(transactions);
        }
    }

    /// Finds workers for open streams, tells them of what has been spooled, and takes back those
    /// that have given up.
    fn tend_streams(&mut self) {
        let after = self.scheduler.last_enqueued();
        for (xid, spool) in self.intake.open_streams() {
            match spool.follower {
                Follower::NotYet if self.follows_streams => {
                    let Some(worker) = self.scheduler.lend() else { continue };
                    let path = spool.file().path().to_owned();
                    self.workers.slot(worker).stream.reset();
                    self.workers.send(worker, &Message::Stream { xid, path });
                    self.workers.begin_job(worker, None);
                    spool.follower = Follower::Worker(worker);
                }
                Follower::Worker(worker) if self.workers.slot(worker).stream.is_abandoned() => {
                    self.workers.send(worker, &Message::Release);
                    spool.follower = Follower::Never;
                }
                _ => {}
            }
            announce(&self.workers, spool, after);
        }
    }

    /// Drops the stream of a transaction, if it has one, and what a worker has applied of it.
    fn discard_stream(&mut self, xid: Xid) {
        if let Some(Follower::Worker(worker)) = self.intake.discard_stream(xid) {
            self.workers.send(worker, &Message::Release);
        }
    }
}

fn announce(workers: &Workers, spool: &Spool, after: Turn) {
    if let Follower::Worker(worker) = spool.follower {
        workers.slot(worker).extend_stream(spool.file().written(), after);
    }
}
