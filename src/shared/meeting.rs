//! Where a backend, the guest, has a leader stop at a snapshot of the publisher.
//!
//! The two take turns to write the [`Step`]. Either may die at any time, so a guest holds the place
//! only for as long as it keeps looking, and a leader stands still only for a moment.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pgoutput::{Lsn, Timestamp, Xid};
use schedule::meeting::{Stop, Visibility};

use super::registry;
use super::slot::SubscriptionSlot;
use crate::pg::process::{self, Process, ProcessCell};
use crate::pg::shmem::{SharedMutex, SharedSlice};

/// The most transactions that a snapshot may list as running.
const MOST_RUNNING: usize = 4096;

/// A guest that has not looked for this long is taken to be gone.
const LEASE: Duration = Duration::from_secs(5);

static PLACES: SharedSlice<Place> =
    SharedSlice::new(c"parallel_apply meetings", registry::capacity);

pub(super) fn reserve() {
    PLACES.reserve();
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Step {
    /// There is no meeting, or the leader has given it up.
    #[default]
    Over,
    /// From the guest, as are the next two.
    Requested,
    /// There is a snapshot to take.
    Offered,
    Resumed,
    /// From the leader, as is the next.
    Applying,
    Stopped(Stand),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stand {
    pub stop: Stop,
    pub applied: Lsn,
    /// The leader knows of no commit that was applied longer ago than this.
    pub memory: Duration,
}

/// Tells one meeting from the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket(u64);

struct State {
    ticket: Ticket,
    step: Step,
    looked_at: Timestamp,
    xmax: Xid,
    unassigned: Xid,
    end: Lsn,
    running: [Xid; MOST_RUNNING],
    running_len: usize,
}

impl Default for State {
    fn default() -> Self {
        let (ticket, step, looked_at, xmax, unassigned, end, running_len) = Default::default();
        let running = [Xid::INVALID; _];
        Self { ticket, step, looked_at, xmax, unassigned, end, running, running_len }
    }
}

impl State {
    fn is_live(&self) -> bool {
        self.step != Step::Over && process::now().since(self.looked_at) < LEASE
    }
}

#[derive(Default)]
pub struct Place {
    /// Spares the leader the lock while there is no meeting.
    is_taken: AtomicBool,
    guest: ProcessCell,
    state: SharedMutex<State>,
}

impl Place {
    pub fn of(slot: &SubscriptionSlot) -> &'static Self {
        &PLACES.get()[registry::index_of(slot)]
    }

    /// For the leader: the meeting under way.
    pub fn current(&self) -> Option<(Ticket, Step)> {
        if !self.is_taken.load(SeqCst) {
            return None;
        }
        let mut state = self.state.lock();
        if !state.is_live() {
            state.step = Step::Over;
            self.is_taken.store(false, SeqCst);
            return None;
        }
        Some((state.ticket, state.step))
    }

    /// For the leader: what was last [offered](Step::Offered).
    pub fn offered(&self) -> Visibility {
        let state = self.state.lock();
        let State { xmax, unassigned, end, .. } = *state;
        Visibility { xmax, unassigned, end, running: state.running[..state.running_len].to_vec() }
    }

    /// For the leader.
    pub fn answer(&self, ticket: Ticket, step: Step) {
        self.update(ticket, |state| state.step = step);
        if step != Step::Applying {
            self.guest.wake();
        }
    }

    fn update<T>(&self, ticket: Ticket, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.state.lock();
        (state.ticket == ticket && state.step != Step::Over).then(|| change(&mut state))
    }
}

/// The guest's side of a meeting.
#[derive(Clone, Copy)]
pub struct Guest {
    slot: &'static SubscriptionSlot,
    ticket: Ticket,
    leader: Option<Process>,
}

impl Guest {
    /// Asks for a meeting, unless another backend has one.
    pub fn enter(slot: &'static SubscriptionSlot) -> Option<Self> {
        let place = Place::of(slot);
        let mut state = place.state.lock();
        if state.is_live() {
            return None;
        }
        let ticket = Ticket(state.ticket.0 + 1);
        (state.ticket, state.step, state.looked_at) = (ticket, Step::Requested, process::now());
        place.guest.set(Some(Process::current()));
        place.is_taken.store(true, SeqCst);
        slot.wake_leader();
        Some(Self { slot, ticket, leader: slot.leader() })
    }

    /// How the meeting stands. It renews the lease.
    pub fn look(self) -> Step {
        let look = |state: &mut State| {
            state.looked_at = process::now();
            state.step
        };
        self.update(look).unwrap_or_default()
    }

    /// `None`, as from the next two, if apply may have gone on by itself. A snapshot that lists too
    /// many transactions is refused in the same way.
    pub fn offer(self, snapshot: &Visibility) -> Option<()> {
        let Visibility { xmax, unassigned, end, ref running } = *snapshot;
        (running.len() <= MOST_RUNNING).then_some(())?;
        self.say(Step::Offered, |state| {
            (state.xmax, state.unassigned, state.end) = (xmax, unassigned, end);
            state.running[..running.len()].copy_from_slice(running);
            state.running_len = running.len();
        })
    }

    pub fn resume(self) -> Option<()> {
        self.say(Step::Resumed, |_| {})
    }

    pub fn leave(self) -> Option<()> {
        self.say(Step::Over, |_| {})
    }

    fn say(self, step: Step, fill: impl FnOnce(&mut State)) -> Option<()> {
        let heard = self.update(|state| {
            fill(state);
            state.step = step;
        });
        self.slot.wake_leader();
        heard
    }

    fn update<T>(self, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        let result = Place::of(self.slot).update(self.ticket, change);
        result.filter(|_| self.leader.is_some() && self.slot.leader() == self.leader)
    }
}
