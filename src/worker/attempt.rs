//! One try at applying some transactions: what it may assume, and how it waits for others.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use pgoutput::Xid;
use schedule::resolution::Resolution;
use schedule::{Effort, Overrun, Turn};

use super::conflict::Finding;
use super::location::Location;
use crate::failpoint;
use crate::pg::compat::OnTimeout;
use crate::pg::error::Report;
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{Oid, SqlState, compat, process, signals, xact};
use crate::shared::pool::{WorkerSlot, WorkerState};
use crate::shared::registry::Slot;
use crate::shared::session::Ticket;
use crate::shared::view::SubscriptionView;

/// Waits end by the latch. This only bounds the harm of a lost wake-up.
const NAP: Duration = Duration::from_secs(1);

/// How many conflicts may wait to be reported until they are known to be final.
const MAX_PENDING: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Footing {
    /// One transaction, in order, with all earlier ones committed. What it meets is real.
    Exact,
    /// One transaction, in order, ahead of its turn. It becomes exact by waiting for this turn.
    Ahead(Turn),
    /// Several transactions, reordered and folded, to commit after this turn. Never exact.
    Merged(Turn),
    /// A stream whose place in the commit order is not known yet.
    Early,
}

/// An earlier turn has gone back to the leader, and so must the rest of the job.
pub struct Recalled;

pub struct Attempt {
    pub ticket: Ticket,
    pub me: &'static WorkerSlot,
    pub view: SubscriptionView,
    pub location: Rc<Location>,
    footing: Footing,
    /// Whether all earlier transactions are known to have committed.
    is_oldest: bool,
    /// Whether the commit has begun, after which redoing the work could double it.
    is_sealed: bool,
    pending: Vec<(Finding, Location)>,
    effort: Effort,
    /// Whether the subscription allows groups, and so rows that are written out of order.
    pub is_grouping: bool,
    /// Whether the attempt is to be given up if the job overruns.
    has_time_limit: bool,
    overrun: Overrun,
    step_began: Instant,
}

impl Attempt {
    pub fn new(ticket: Ticket, me: &'static WorkerSlot, view: SubscriptionView) -> Self {
        Self {
            ticket,
            me,
            view,
            location: Rc::default(),
            footing: Footing::Exact,
            is_oldest: false,
            is_sealed: false,
            pending: Vec::new(),
            effort: Effort::ZERO,
            is_grouping: false,
            has_time_limit: false,
            overrun: Overrun::default(),
            step_began: Instant::now(),
        }
    }

    pub fn slot(&self) -> &'static Slot {
        self.ticket.slot
    }

    pub fn footing(&self) -> Footing {
        self.footing
    }

    pub fn resolution(&self) -> Resolution {
        self.view.settings.conflict_resolution
    }

    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    pub fn begin_job(&mut self) {
        self.enter(WorkerState::Applying);
        self.is_grouping = self.view.settings.why_not_grouping().is_none();
        (self.overrun, self.step_began) = (Overrun::default(), Instant::now());
    }

    pub fn start(&mut self, footing: Footing) {
        self.has_time_limit = false;
        self.footing = footing;
        self.is_oldest = footing == Footing::Exact;
        self.is_sealed = false;
        self.pending.clear();
        self.allow_yield(footing != Footing::Exact);
    }

    pub fn allow_yield(&self, allow: bool) {
        signals::allow_yield(allow);
        self.me.can_yield.store(allow, SeqCst);
    }

    /// Gives up this attempt, for the work to be done again exactly.
    #[track_caller]
    pub fn start_over(&self, why: &str) -> ! {
        assert_ne!(self.footing, Footing::Exact, "{why}");
        Report::new(SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE, why).raise()
    }

    /// Waits until all earlier transactions have committed. Returns whether that is news, in
    /// which case what was seen before may no longer hold.
    pub fn become_oldest(&mut self, state: WorkerState) -> bool {
        if self.is_oldest {
            return false;
        }
        match self.footing {
            Footing::Exact => {}
            Footing::Ahead(predecessor) => {
                self.await_turn(predecessor, state);
                self.footing = Footing::Exact;
                self.allow_yield(false);
                if xact::is_open() {
                    compat::time_transaction(OnTimeout::Terminate);
                }
                self.report_pending();
            }
            Footing::Merged(predecessor) => self.await_turn(predecessor, state),
            Footing::Early => self.start_over("an open stream cannot wait for its turn"),
        }
        self.is_oldest = true;
        true
    }

    /// Goes on only if this is, or can become, an exact attempt.
    #[track_caller]
    pub fn require_exact(&mut self, why: &str) {
        if matches!(self.footing, Footing::Merged(_) | Footing::Early) {
            self.start_over(why);
        }
        self.become_oldest(WorkerState::Dependency);
    }

    /// The result of `look`. If that is a surprise, it may be the doing of an earlier transaction
    /// that has yet to commit, so this waits for them all and looks again.
    #[inline]
    pub fn believe<T>(&mut self, look: impl Fn() -> T, is_surprise: impl Fn(&T) -> bool) -> T {
        let seen = look();
        if is_surprise(&seen) && self.become_oldest(WorkerState::Dependency) {
            look()
        } else {
            seen
        }
    }

    /// Gives an open stream its place in the commit order, and waits for it.
    pub fn take_turn(&mut self, turn: Turn) {
        self.await_turn(turn.previous(), WorkerState::CommitOrder);
        self.is_oldest = true;
    }

    /// Waits for the attempt's turn, and makes all that it has met final.
    pub fn seal(&mut self) {
        if self.footing != Footing::Exact {
            failpoint::reach("ahead");
        }
        self.become_oldest(WorkerState::CommitOrder);
        self.allow_yield(false);
        self.is_sealed = true;
        self.report_pending();
    }

    /// Logs and counts a conflict, once it is certain not to be met again by a retry.
    pub fn report(&mut self, finding: Finding) {
        if self.footing == Footing::Early || self.pending.len() >= MAX_PENDING {
            self.require_exact("the transaction meets conflicts");
        }
        if self.footing == Footing::Exact {
            finding.log(self.slot());
        } else {
            self.pending.push((finding, Location::clone(&self.location)));
        }
    }

    fn report_pending(&mut self) {
        for (finding, location) in self.pending.drain(..) {
            self.location.swap(&location);
            finding.log(self.ticket.slot);
            self.location.swap(&location);
        }
    }

    #[inline]
    pub fn has_finished(&self, turn: Turn) -> bool {
        turn == Turn::NONE || self.slot().order.finished() >= turn
    }

    /// Ends a step of the job, and says whether that has taken far longer than the leader meant.
    #[inline]
    pub fn has_overrun(&mut self) -> bool {
        let began = std::mem::replace(&mut self.step_began, Instant::now());
        self.overrun.after(self.step_began - began)
    }

    /// Has [`keep_time`](Self::keep_time) cut this attempt short, which is one at a group.
    pub fn limit_time(&mut self) {
        self.has_time_limit = true;
    }

    /// Gives a group back if it has overrun.
    #[inline]
    pub fn keep_time(&mut self) {
        if self.has_time_limit
            && self.has_overrun()
            && let Footing::Merged(predecessor) = self.footing
        {
            self.recall(predecessor.plus(1));
            self.start_over("the group takes too long");
        }
    }

    /// Gives `turn` and all later ones back to the leader.
    pub fn recall(&self, turn: Turn) {
        self.slot().order.recall(turn);
        self.slot().pool.wake_all_waiters();
    }

    /// Whether a turn of this job, or of an earlier one, has been recalled.
    pub fn is_recalled(&self) -> bool {
        self.me.turn().zip(self.slot().order.recalled()).is_some_and(|(own, first)| first <= own)
    }

    /// Waits, within an attempt, until `turn` has finished.
    pub fn await_turn(&mut self, turn: Turn, state: WorkerState) {
        if self.try_await_turn(turn, state).is_err() {
            self.start_over("an earlier group has been given back");
        }
    }

    /// An open stream has no turn to give back, and waits until `turn` has been assigned anew.
    pub fn try_await_turn(&mut self, turn: Turn, state: WorkerState) -> Result<(), Recalled> {
        if self.has_finished(turn) {
            return Ok(());
        }
        let event = if state == WorkerState::Dependency {
            WaitEvent::Dependency
        } else {
            WaitEvent::CommitOrder
        };
        self.me.set_awaited(Some(turn));
        let (order, has_turn) = (&self.slot().order, self.me.turn().is_some());
        let is_recalled = || has_turn && order.recalled().is_some_and(|first| first <= turn);
        self.wait_until(state, event, || order.finished() >= turn || is_recalled());
        self.me.set_awaited(None);
        if self.has_finished(turn) { Ok(()) } else { Err(Recalled) }
    }

    /// Sleeps until whoever makes `is_over` true sets the latch.
    pub fn wait_until(
        &mut self,
        state: WorkerState,
        event: WaitEvent,
        mut is_over: impl FnMut() -> bool,
    ) {
        // The wait is no part of any step.
        self.has_overrun();
        self.enter(state);
        while !is_over() {
            if self.slot().order.is_closed() {
                process::exit();
            }
            wait::wait(event, NAP);
            self.step_began = Instant::now();
        }
        self.enter(WorkerState::Applying);
    }

    pub fn enter(&mut self, state: WorkerState) {
        if let (WorkerState::Applying, spent) = self.me.enter(state, process::now()) {
            self.effort += spent;
        }
    }

    pub fn finish_job(&mut self) {
        self.me.set_position(Xid::INVALID, Oid::INVALID);
        self.me.finish_job(std::mem::take(&mut self.effort));
        self.slot().leader.wake();
    }
}
