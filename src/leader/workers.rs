//! The leader's workers: starting and retiring them, and feeding their queues without waiting.

use std::collections::VecDeque;

use schedule::{Scheduler, WorkerId};

use super::body::Body;
use super::spool::Spool;
use crate::pg::process::{self, Child, ChildState, Launch};
use crate::pg::queue::{Detached, Sender};
use crate::pg::{Oid, subscription};
use crate::settings::Settings;
use crate::shared::control::Shortage;
use crate::shared::job::{FRAGMENT_BYTES, Message};
use crate::shared::pool::WorkerSlot;
use crate::shared::registry;
use crate::shared::session::SessionHandle;

/// A worker has exited that was not asked to.
pub struct WorkerLost;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Starting,
    Idle,
    Busy,
}

struct Worker {
    child: Child,
    /// Closing the queue retires the worker.
    queue: Option<Sender>,
    state: State,
    jobs: u64,
    outbox: VecDeque<Vec<u8>>,
    /// How much of the first message has gone into the queue.
    sent: usize,
    /// The file that its job reads.
    spool: Option<Box<Spool>>,
}

pub struct Workers {
    session: SessionHandle,
    subscription: Oid,
    by_id: Vec<Option<Worker>>,
    /// The workers from this one on are to be retired.
    size: usize,
}

impl Workers {
    pub fn new(session: SessionHandle, subscription: Oid) -> Self {
        Self { session, subscription, by_id: Vec::new(), size: 0 }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn slot(&self, id: WorkerId) -> &'static WorkerSlot {
        self.session.slot.pool.get(id)
    }

    fn in_state(&self, state: State) -> impl Iterator<Item = WorkerId> {
        let is_in_state = move |worker: &Option<Worker>| {
            worker.as_ref().is_some_and(|worker| worker.state == state)
        };
        self.by_id
            .iter()
            .enumerate()
            .filter(move |(_, worker)| is_in_state(worker))
            .map(|(index, _)| WorkerId(index))
    }

    pub fn busy(&self) -> impl Iterator<Item = WorkerId> {
        self.in_state(State::Busy)
    }

    pub fn is_starting(&self) -> bool {
        self.in_state(State::Starting).next().is_some()
    }

    pub fn resize(
        &mut self,
        settings: &Settings,
        queue_bytes: usize,
        is_syncing: bool,
    ) -> Option<Shortage> {
        let starting =
            self.by_id.iter().flatten().filter(|worker| worker.state == State::Starting).count();
        let free = process::free_slots().saturating_sub(starting);
        let reserve = subscription::max_sync_workers().max(1);
        let room = match (self.size, free) {
            (0, 2..) => free.saturating_sub(reserve).max(1),
            // Someone else has taken the last slots, and the next to need one would find none.
            (2.., 0) if !is_syncing && starting == 0 => self.size - 1,
            _ => self.size + free.saturating_sub(reserve),
        };
        let possible = settings.workers.min(room);
        let granted = registry::grant_workers(self.session.slot, possible, settings.max_workers);
        self.by_id.resize_with(self.by_id.len().max(granted), || None);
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

    fn ensure_started(&mut self, id: WorkerId, queue_bytes: usize) -> bool {
        // One that is on its way out is replaced once it has gone.
        if self.by_id[id.0].is_some() {
            return true;
        }
        let queue = Sender::create(queue_bytes);
        self.session.slot.pool.prepare(id, queue.handle());
        let kind = "parallel_apply worker";
        let name = format!("{kind} for subscription {}", self.subscription.to_u32());
        let argument = self.session.to_argument(id);
        let child = Launch { kind, name: &name, symbol: crate::worker::SYMBOL, argument }.start();
        self.by_id[id.0] = child.map(|child| Worker {
            child,
            queue: Some(queue),
            state: State::Starting,
            jobs: 0,
            outbox: VecDeque::new(),
            sent: 0,
            spool: None,
        });
        self.by_id[id.0].is_some()
    }

    /// Tells the scheduler of workers that have become ready or free, and retires spare ones.
    pub fn collect(&mut self, scheduler: &mut Scheduler<Body>) {
        for (index, worker) in self.by_id.iter_mut().enumerate() {
            let Some(worker) = worker.as_mut().filter(|worker| worker.queue.is_some()) else {
                continue;
            };
            let (id, slot) = (WorkerId(index), self.session.slot.pool.get(WorkerId(index)));
            let jobs_done = slot.jobs_done();
            assert!(jobs_done <= worker.jobs, "a worker finishes only the jobs that it was sent");
            match worker.state {
                State::Starting if slot.is_ready() => scheduler.add_worker(id),
                State::Busy if jobs_done == worker.jobs => {
                    scheduler.done(id, slot.last_effort());
                    slot.clear_turn();
                    worker.spool = None;
                }
                State::Idle => {}
                State::Starting | State::Busy => continue,
            }
            worker.state = State::Idle;
            if index >= self.size && scheduler.retire(id) {
                worker.queue = None;
            }
        }
    }

    /// Forgets the retired workers that have exited.
    pub fn reap(&mut self) -> Result<(), WorkerLost> {
        for worker in &mut self.by_id {
            let exited = worker.take_if(|worker| worker.child.state() == ChildState::Exited);
            if exited.is_some_and(|worker| worker.queue.is_some()) {
                return Err(WorkerLost);
            }
        }
        Ok(())
    }

    /// Counts a job, unless the worker has one that the next message continues.
    pub fn begin_job(&mut self, id: WorkerId, spool: Option<Box<Spool>>) {
        let worker = self.worker(id);
        worker.jobs += u64::from(std::mem::replace(&mut worker.state, State::Busy) != State::Busy);
        worker.spool = spool;
    }

    pub fn send(&mut self, id: WorkerId, message: &Message<'_>) {
        let mut bytes = Vec::new();
        message.encode(&mut bytes);
        self.send_encoded(id, bytes);
    }

    pub fn send_encoded(&mut self, id: WorkerId, message: Vec<u8>) {
        self.worker(id).outbox.push_back(message);
    }

    pub fn has_unsent(&mut self, id: WorkerId) -> bool {
        !self.worker(id).outbox.is_empty()
    }

    /// Puts as much into the queues as fits. The latch is set when more will.
    pub fn flush(&mut self) -> Result<(), WorkerLost> {
        for Worker { queue, outbox, sent, .. } in self.by_id.iter_mut().flatten() {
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

    fn worker(&mut self, id: WorkerId) -> &mut Worker {
        self.by_id[id.0].as_mut().expect("the scheduler knows only workers that run")
    }
}
