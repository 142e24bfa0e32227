//! The leader's workers: starting and retiring them, and feeding their queues without waiting.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use schedule::{Scheduler, WorkerId};

use super::body::Body;
use super::spool::Spool;
use crate::pg::process::{self, Child, ChildState, Launch};
use crate::pg::queue::{Detached, Sender};
use crate::pg::{Oid, subscription};
use crate::settings::Settings;
use crate::shared::job::{FRAGMENT_BYTES, Message};
use crate::shared::pool::WorkerSlot;
use crate::shared::session::{Shortage, Ticket};

/// A worker has exited that was not asked to.
pub struct WorkerLost;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Duty {
    Starting,
    Idle,
    Busy,
}

struct Member {
    child: Child,
    /// Closing the queue retires the worker.
    queue: Option<Sender>,
    duty: Duty,
    jobs: u64,
    outbox: VecDeque<Vec<u8>>,
    /// How much of the first message has gone into the queue.
    sent: usize,
    /// The file that its job reads.
    spool: Option<Box<Spool>>,
}

pub struct Crew {
    ticket: Ticket,
    subscription: Oid,
    members: Vec<Option<Member>>,
    /// The workers from this one on are to be retired.
    size: usize,
}

impl Crew {
    pub fn new(ticket: Ticket, subscription: Oid) -> Self {
        Self { ticket, subscription, members: Vec::new(), size: 0 }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn slot(&self, worker: WorkerId) -> &'static WorkerSlot {
        self.ticket.slot.pool.get(worker)
    }

    fn with_duty(&self, duty: Duty) -> impl Iterator<Item = WorkerId> {
        let has_duty = move |member: &Option<Member>| {
            member.as_ref().is_some_and(|member| member.duty == duty)
        };
        self.members
            .iter()
            .enumerate()
            .filter(move |(_, member)| has_duty(member))
            .map(|(index, _)| WorkerId(index))
    }

    pub fn busy(&self) -> impl Iterator<Item = WorkerId> {
        self.with_duty(Duty::Busy)
    }

    pub fn is_starting(&self) -> bool {
        self.with_duty(Duty::Starting).next().is_some()
    }

    /// Moves towards the number of workers wanted, and says why it falls short, if it does.
    /// `is_syncing` says that table sync may be using the process slots that are kept for it.
    pub fn resize(
        &mut self,
        settings: &Settings,
        queue_bytes: usize,
        is_syncing: bool,
    ) -> Option<Shortage> {
        let starting =
            self.members.iter().flatten().filter(|member| member.duty == Duty::Starting).count();
        let free = process::free_slots().saturating_sub(starting);
        let reserve = subscription::max_sync_workers().max(1);
        let room = match (self.size, free) {
            (0, 2..) => free.saturating_sub(reserve).max(1),
            // Someone else has taken the last slots, and the next to need one would find none.
            (2.., 0) if !is_syncing && starting == 0 => self.size - 1,
            _ => self.size + free.saturating_sub(reserve),
        };
        let possible = settings.workers.min(room);
        let granted = self.ticket.slot.grant_workers(possible, settings.max_workers);
        self.members.resize_with(self.members.len().max(granted), || None);
        self.size = (0..granted)
            .take_while(|index| self.ensure_started(WorkerId(*index), queue_bytes))
            .count();
        if self.size == settings.workers {
            None
        } else if self.size == granted && granted < possible {
            Some(Shortage::MaxWorkers)
        } else {
            Some(Shortage::ProcessSlots)
        }
    }

    fn ensure_started(&mut self, worker: WorkerId, queue_bytes: usize) -> bool {
        // One that is on its way out is replaced once it has gone.
        if self.members[worker.0].is_some() {
            return true;
        }
        let queue = Sender::create(queue_bytes);
        self.ticket.slot.pool.prepare(worker, queue.handle());
        let kind = "parallel_apply worker";
        let name = format!("{kind} for subscription {}", self.subscription.to_u32());
        let argument = self.ticket.to_argument(worker);
        let child = Launch { kind, name: &name, symbol: crate::worker::SYMBOL, argument }.start();
        self.members[worker.0] = child.map(|child| Member {
            child,
            queue: Some(queue),
            duty: Duty::Starting,
            jobs: 0,
            outbox: VecDeque::new(),
            sent: 0,
            spool: None,
        });
        self.members[worker.0].is_some()
    }

    /// Tells the scheduler of workers that have become ready or free, and retires spare ones.
    pub fn collect(&mut self, scheduler: &mut Scheduler<Body>) {
        for (index, member) in self.members.iter_mut().enumerate() {
            let Some(member) = member.as_mut().filter(|member| member.queue.is_some()) else {
                continue;
            };
            let (worker, slot) = (WorkerId(index), self.ticket.slot.pool.get(WorkerId(index)));
            match member.duty {
                Duty::Starting if slot.ready.load(SeqCst) => scheduler.add_worker(worker),
                Duty::Busy if slot.jobs_done() == member.jobs => {
                    scheduler.done(worker, slot.last_effort());
                    slot.set_turn(None);
                    member.spool = None;
                }
                Duty::Idle => {}
                Duty::Starting | Duty::Busy => continue,
            }
            member.duty = Duty::Idle;
            if index >= self.size && scheduler.retire(worker) {
                member.queue = None;
            }
        }
    }

    /// Forgets the retired workers that have exited.
    pub fn reap(&mut self) -> Result<(), WorkerLost> {
        for member in &mut self.members {
            let exited = member.take_if(|member| member.child.state() == ChildState::Exited);
            if exited.is_some_and(|member| member.queue.is_some()) {
                return Err(WorkerLost);
            }
        }
        Ok(())
    }

    /// Counts a job, unless the worker has one that the next message continues.
    pub fn engage(&mut self, worker: WorkerId, spool: Option<Box<Spool>>) {
        let member = self.member(worker);
        member.jobs += u64::from(std::mem::replace(&mut member.duty, Duty::Busy) != Duty::Busy);
        member.spool = spool;
    }

    pub fn send(&mut self, worker: WorkerId, message: &Message<'_>) {
        let mut bytes = Vec::new();
        message.encode(&mut bytes);
        self.send_encoded(worker, bytes);
    }

    pub fn send_encoded(&mut self, worker: WorkerId, message: Vec<u8>) {
        self.member(worker).outbox.push_back(message);
    }

    pub fn has_unsent(&mut self, worker: WorkerId) -> bool {
        !self.member(worker).outbox.is_empty()
    }

    /// Puts as much into the queues as fits. The latch is set when more will.
    pub fn flush(&mut self) -> Result<(), WorkerLost> {
        for Member { queue, outbox, sent, .. } in self.members.iter_mut().flatten() {
            while let Some((queue, message)) = queue.as_mut().zip(outbox.front()) {
                let fragment = &message[*sent..message.len().min(*sent + FRAGMENT_BYTES)];
                let is_last = fragment.len() < FRAGMENT_BYTES;
                if !queue.try_send(fragment, is_last).map_err(|Detached| WorkerLost)? {
                    break;
                }
                *sent += fragment.len();
                if is_last {
                    outbox.pop_front();
                    *sent = 0;
                }
            }
        }
        Ok(())
    }

    fn member(&mut self, worker: WorkerId) -> &mut Member {
        self.members[worker.0].as_mut().expect("the scheduler knows only workers that run")
    }
}
