//! Passes work from the intake to the workers.

use std::collections::VecDeque;

use pgoutput::{Lsn, Xid};
use schedule::{Assignment, CommitOrder, Mode, Transaction, Turn, WorkerId};

use super::body::Body;
use super::intake::Intake;
use super::link::Sink;
use super::spool::{Follower, Spool};
use super::workers::{WorkerLost, Workers};
use crate::pg::{memory, signals};
use crate::shared::job::Message;

pub struct Dispatcher {
    pub intake: Intake,
    pub workers: Workers,
    /// Whether streams may be applied as they arrive.
    pub follows_streams: bool,
    /// Whether the last assignment was of transactions that must run alone.
    pub is_serial: bool,
    /// The assignments that a worker may yet give back.
    unfinished: VecDeque<Vec<Transaction<Body>>>,
}

impl Sink for Dispatcher {
    #[inline]
    fn wants_more(&self) -> bool {
        self.intake.wants_more()
    }

    #[inline]
    fn take_more_of(&mut self, last_frame: &[u8]) -> usize {
        self.intake.take_more_of(last_frame)
    }

    #[inline]
    fn message(&mut self, message: pgoutput::Message<'_>) {
        match message {
            pgoutput::Message::StreamAbort { xid, subxid } if xid == subxid => self.discard(xid),
            pgoutput::Message::Decide(finish) => {
                self.discard(finish.xid);
                self.intake.accept(message);
            }
            // A follower must have been told of all the spool, before its end takes a turn.
            pgoutput::Message::StreamFinish(finish) => {
                let after = self.intake.scheduler.last_enqueued();
                announce(&self.workers, &self.intake.streams[&finish.xid], after);
                self.intake.accept(message);
            }
            _ => self.intake.accept(message),
        }
    }

    fn keepalive(&mut self, position: Lsn) {
        self.intake.progress.keepalive(position);
    }
}

impl Dispatcher {
    pub fn new(intake: Intake, workers: Workers) -> Self {
        Self {
            intake,
            workers,
            follows_streams: false,
            is_serial: false,
            unfinished: VecDeque::new(),
        }
    }

    /// Tells the scheduler which workers are free, and which turns have finished or come back.
    pub fn collect(&mut self, order: &CommitOrder) {
        let scheduler = &mut self.intake.scheduler;
        let is_recalled = order.recalled().is_some();
        if is_recalled {
            scheduler.recall();
        }
        // In this order, the turns cover all that the free workers did.
        self.workers.collect(scheduler);
        let finished = order.finished();
        scheduler.finished(finished);
        self.unfinished.retain(|group| group.last().is_some_and(|last| last.turn() > finished));
        if is_recalled && !scheduler.has_busy_worker() {
            scheduler.take_back(self.unfinished.drain(..).flatten());
            order.end_recall();
        }
    }

    pub fn dispatch(&mut self) -> Result<(), WorkerLost> {
        self.tend_streams();
        while let Some(assignment) = self.intake.scheduler.assign() {
            self.hand_over(assignment);
            self.workers.flush()?;
        }
        self.workers.flush()?;
        if self.pass_on_large() {
            self.workers.flush()?;
        }
        Ok(())
    }

    /// Drops the stream of a transaction, if it has one, and what a worker has applied of it.
    fn discard(&mut self, xid: Xid) {
        if let Some(spool) = self.intake.streams.remove(&xid)
            && let Follower::Worker(worker) = spool.follower
        {
            self.workers.send(worker, &Message::Release);
        }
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
                    self.workers.engage(worker, Some(spool));
                }
                _ => self.workers.engage(worker, None),
            };
        }
        let size = transactions.iter().map(|transaction| transaction.payload_bytes).sum();
        let (batch, mut message) = (self.intake.tables.new_batch(), Vec::new());
        memory::reserve(&mut message, size);
        Message::Group { turns, mode, steps, records: &[] }.encode(&mut message);
        for transaction in &transactions {
            if let Body::Kept(kept) = &transaction.payload {
                kept.write(batch, &mut message);
            }
        }
        self.workers.send_encoded(worker, message);
        self.workers.engage(worker, None);
        if mode != Mode::Alone {
            self.unfinished.push_back(transactions);
        }
    }

    /// Sends the next part of a large transaction, if its worker is ready for one.
    fn pass_on_large(&mut self) -> bool {
        let (assigned, worker) = (self.intake.scheduler.last_assigned(), WorkerId::FIRST);
        let Some(large) = self.intake.large.as_mut() else { return false };
        if large.turn > assigned || large.records.is_empty() || self.workers.has_unsent(worker) {
            return false;
        }
        self.workers.send(worker, &Message::Large { turn: large.turn, records: &large.records });
        large.records.clear();
        large.records.shrink_to(2 * self.intake.budget.part_bytes);
        self.intake.large.take_if(|large| large.has_ended);
        true
    }

    /// Finds workers for open streams, tells them of what has been spooled, and takes back those
    /// that have given up.
    fn tend_streams(&mut self) {
        let after = self.intake.scheduler.last_enqueued();
        let (scheduler, streams) = self.intake.open_streams();
        for (xid, spool) in streams {
            match spool.follower {
                Follower::NotYet if self.follows_streams => {
                    let Some(worker) = scheduler.lend() else { continue };
                    self.workers.slot(worker).stream.reset();
                    self.workers.send(
                        worker,
                        &Message::Stream { xid, path: spool.file().path().to_owned() },
                    );
                    self.workers.engage(worker, None);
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

    /// Has those workers give up their streams that may no longer have one.
    pub fn recall_followers(&self) {
        for worker in self
            .workers
            .busy()
            .filter(|worker| !self.follows_streams || worker.0 >= self.workers.size())
        {
            let slot = self.workers.slot(worker);
            if let Some(process) = slot.process().filter(|_| slot.turn().is_none()) {
                signals::ask_to_yield(process);
            }
        }
    }
}

fn announce(workers: &Workers, spool: &Spool, after: Turn) {
    if let Follower::Worker(worker) = spool.follower {
        workers.slot(worker).extend_stream(spool.file().written(), after);
    }
}
