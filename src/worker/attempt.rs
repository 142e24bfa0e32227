//! Does the waiting that a [`Job`] asks for, and tells others what they need to know.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pgoutput::{Lsn, Timestamp, Xid};
use schedule::failure::Response;
use schedule::resolution::Resolution;
use schedule::retention::Standstill;
use schedule::{Command, Effort, Event, Job, Lookahead, Reaction, Step, Task, Turn, Wait};

use super::conflict::{Finding, Stop};
use super::doubts::Doubts;
use super::location::Location;
use super::logbook::Logbook;
use super::reader::Reader;
use crate::failpoint;
use crate::pg::compat::OnTimeout;
use crate::pg::error::Report;
use crate::pg::text::Text;
use crate::pg::transaction::{Open, Transaction};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{Oid, SqlState, compat, locks, origin, process, row_wait, signals, xact};
use crate::settings::Settings;
use crate::shared::conflicts;
use crate::shared::pool::{WorkerSlot, WorkerState};
use crate::shared::record::Begin;
use crate::shared::session::SessionHandle;
use crate::shared::slot::SubscriptionSlot;
use crate::shared::view::SubscriptionView;

/// Waits end by the latch. This only bounds the harm of a lost wake-up.
const NAP: Duration = Duration::from_secs(1);

/// How long a hand of a deal spins at most, and how often it looks before it offers its core to
/// others. To sleep and be woken takes longer than a short transaction does.
const SPIN: Duration = Duration::from_micros(300);
const LOOKS: u32 = 128;

/// No group is too old to go on before this, however short `deadlock_timeout` is.
const YOUNG_GROUP: Duration = Duration::from_millis(100);

/// How to look up rows for a busy worker while this one waits, if it can.
type Read<'a> = Option<&'a mut dyn FnMut(Reader)>;

pub struct Attempt {
    pub session: SessionHandle,
    pub me: &'static WorkerSlot,
    pub view: SubscriptionView,
    pub location: Rc<Location>,
    pub origin_name: Rc<Text>,
    /// Whether the subscription allows groups, and so rows that are written out of order.
    pub is_grouping: bool,
    /// Whether the attempt may have begun before earlier transactions had committed.
    pub began_ahead: bool,
    pub standstill: Standstill,
    pub lookahead: Lookahead,
    pub logbook: Option<Rc<Logbook>>,
    /// The conflict that ended the last attempt to apply, if one did and there is a log.
    pub stop: Option<Stop>,
    pub doubts: Doubts,
    job: Job,
    /// The error that ended it, if its transaction is to be set aside.
    last_error: Option<Box<Report>>,
    /// The conflicts that a redo would meet again.
    held: Vec<(Finding, Location)>,
    /// The latest that have been logged. The view gets them with the commit, and so only once.
    logged: VecDeque<conflicts::Conflict>,
    /// How many of all that have been logged are lost writes, which are counted in the same way.
    lost_writes: u64,
    effort: Effort,
    step_began: Instant,
    /// The attempt took no lock before this.
    began: Instant,
}

impl Attempt {
    pub fn new(session: SessionHandle, me: &'static WorkerSlot, view: SubscriptionView) -> Self {
        Self {
            session,
            me,
            origin_name: Rc::new(origin::name_for(view.subscription.oid)),
            logbook: Logbook::of(&view),
            stop: None,
            doubts: Doubts::default(),
            last_error: None,
            logged: VecDeque::new(),
            lost_writes: 0,
            view,
            location: Rc::default(),
            is_grouping: false,
            began_ahead: false,
            standstill: Standstill::default(),
            lookahead: Lookahead::default(),
            job: Job::default(),
            held: Vec::new(),
            effort: Effort::ZERO,
            step_began: Instant::now(),
            began: Instant::now(),
        }
    }

    pub fn slot(&self) -> &'static SubscriptionSlot {
        self.session.slot
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn reader(&self) -> Reader {
        Reader { slot: self.slot(), me: self.me }
    }

    /// As [`SubscriptionView::refresh`].
    #[inline]
    pub fn refresh_view(&mut self) -> bool {
        let has_changed = self.view.refresh();
        if has_changed {
            self.logbook = Logbook::of(&self.view);
        }
        has_changed
    }

    pub fn may_set_aside(&self) -> bool {
        self.view.settings.sets_aside(&self.view.subscription)
    }

    /// The error for which this attempt is to store its transaction, if it is.
    #[inline]
    pub fn failure(&self) -> Option<&Report> {
        self.last_error.as_deref().filter(|_| self.job.is_setting_aside())
    }

    pub fn resolution(&self) -> Resolution {
        self.view.settings.conflict_resolution
    }

    /// The memory for index entries that wait to be sorted. A group has to keep time, a conflict has
    /// to be resolved before the next row, and pages that were read ahead have to be used soon.
    pub fn room_for_sorting(&self) -> usize {
        let Settings { memory_limit, workers, .. } = self.view.settings;
        if self.job.is_merged() || self.resolution().upserts() || self.lookahead.is_on() {
            return 0;
        }
        // Only one worker at a time can have more than its share.
        let is_alone = self.slot().pool.busy_count() <= 1;
        memory_limit / 8 / if is_alone { 1 } else { workers.max(1) }
    }

    pub fn begin_job(&mut self) {
        self.enter(WorkerState::Applying);
        self.lookahead.restart();
        self.is_grouping = self.view.settings.why_not_grouping().is_none();
        self.step_began = Instant::now();
    }

    pub fn take(&mut self, job: Job) {
        self.job = job;
    }

    /// Waits until there is something to attempt, unless the job is done.
    pub fn next_task(&mut self, transaction: &mut Transaction) -> Option<Task> {
        loop {
            match self.job.next(&self.slot().order) {
                Command::Await(wait) => {
                    let mut read = |reader: Reader| reader.read_apart(transaction);
                    self.sleep_through(wait, WorkerState::CommitOrder, Some(&mut read));
                }
                Command::Attempt(task @ Task::ReadAhead) => {
                    self.enter(WorkerState::CommitOrder);
                    return Some(task);
                }
                Command::Attempt(task) => return Some(task),
                Command::GiveBack => self.slot().pool.wake_all_waiters(),
                Command::Done => return None,
            }
        }
    }

    /// Call it where errors are caught, as a request to yield is one.
    pub fn start(&mut self) {
        self.held.clear();
        self.logged.clear();
        self.lost_writes = 0;
        if !self.job.is_setting_aside() {
            (self.stop, self.last_error) = (None, None);
        }
        self.job.allow_setting_aside(self.may_set_aside());
        (self.began, self.began_ahead) = (self.step_began, self.job.is_tentative());
        self.prepare_for_locks();
        self.allow_yield(self.job.is_tentative());
    }

    /// Comes to a step of the plan, which belongs to `transaction`.
    #[inline]
    pub fn take_step(&mut self, step: &Step, transaction: Begin) {
        self.job.take_step(step);
        self.location.transaction.set(transaction);
        self.location.position.set(step.change.into());
    }

    /// Waits until an ordered trigger may fire.
    #[inline]
    pub fn await_triggers_turn(&mut self) {
        self.meet(Event::NeedsToBeOldest, "an earlier group has been given back");
        self.prepare_for_locks();
    }

    #[inline]
    fn prepare_for_locks(&self) {
        row_wait::set_patience(self.job.patience().map(|patience| (patience, &self.slot().order)));
        self.me.describe_attempt(&self.job);
    }

    /// Begins the local transaction, unless it is open.
    #[inline]
    pub fn open<'x>(&self, transaction: &'x Transaction) -> Open<'x> {
        let is_new = !transaction.is_open();
        let open = transaction.open();
        // Its time includes waits and other transactions, so only a redo can tell.
        if is_new && self.job.is_tentative() {
            compat::time_transaction(OnTimeout::Yield);
        }
        open
    }

    pub fn allow_yield(&self, allow: bool) {
        signals::allow_yield(allow);
        self.me.allow_yield(allow);
    }

    /// Gives up this attempt, for the work to be done again in order.
    #[track_caller]
    pub fn start_over(&self, why: &str) -> ! {
        assert!(self.job.is_tentative(), "{why}");
        Report::new(SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE, why).raise()
    }

    /// Returns once the attempt may go on from `event`. If it must start over, `why` is logged.
    #[inline]
    #[track_caller]
    pub fn meet(&mut self, event: Event, why: &str) {
        self.react(event, why);
    }

    /// The result of `look`. If that is a surprise, it may be the doing of an earlier transaction
    /// that has yet to commit, so this may wait for them all and look again.
    #[inline]
    pub fn believe<T>(&mut self, look: impl Fn() -> T, is_surprise: impl Fn(&T) -> bool) -> T {
        let seen = look();
        let why = "the rows are not as the change expects";
        if is_surprise(&seen) && self.react(Event::Surprise, why) == Reaction::LookAgain {
            look()
        } else {
            seen
        }
    }

    /// Logs and counts a conflict, once it is known to be real.
    pub fn report(&mut self, finding: Finding, is_folded: bool) {
        let hides_others = is_folded && self.resolution().reports_each_conflict();
        let event = Event::Conflict { hides_others, bytes: finding.bytes() };
        self.meet(event, "the transaction meets conflicts");
        if self.job.is_tentative() {
            self.held.push((finding, Location::clone(&self.location)));
        } else {
            self.log(finding);
        }
    }

    fn log(&mut self, finding: Finding) {
        if self.logged.len() == conflicts::MOST {
            self.logged.pop_front();
        }
        let conflict = finding.log(self.slot());
        self.lost_writes += u64::from(conflict.is_lost_write);
        self.logged.push_back(conflict);
    }

    /// Gives the stream that is being followed its place in the commit order.
    pub fn end_stream(&mut self, turn: Turn) {
        self.job.end_stream(turn, &self.slot().order);
    }

    pub fn drop_stream(&mut self) {
        self.job.drop_stream();
    }

    pub fn has_time_to_read(&self) -> bool {
        self.job.has_time_to_read(&self.slot().order)
    }

    /// The time that it took says nothing of how long the job will.
    pub fn has_read(&mut self) {
        self.job.has_read();
        self.enter(WorkerState::Applying);
        self.step_began = Instant::now();
    }

    /// Does what says nothing of how long such a job takes.
    pub fn uncounted(&mut self, work: impl FnOnce()) {
        self.enter(WorkerState::Applying);
        work();
        self.me.enter(WorkerState::Applying, process::now());
        self.step_began = Instant::now();
    }

    /// Waits for the attempt's turn, and makes all that it has met final.
    pub fn seal(&mut self) {
        if self.job.is_tentative() {
            failpoint::reach("ahead");
        }
        self.meet(Event::End, "an earlier group has been given back");
        self.logged.drain(..).for_each(|conflict| conflicts::record(&conflict));
        if self.lost_writes > 0 {
            self.slot().counters.lost_writes.add(std::mem::take(&mut self.lost_writes));
        }
    }

    pub fn committed(&mut self, local_end: Lsn) {
        if self.job.is_setting_aside() {
            self.slot().newly_set_aside.fetch_add(1, Relaxed);
        }
        let turn = self.job.committed(local_end, &self.slot().order);
        self.slot().pool.wake_waiters(turn);
        self.job.turn().into_iter().for_each(|next| self.me.reach_turn(next));
        self.end_step();
    }

    pub fn failed(&mut self, error: &Report) -> Response {
        if self.job.is_reading() {
            failpoint::reach("reader_failed");
            self.step_began = Instant::now();
        }
        let response = self.job.failed(error.kind(), &self.slot().order);
        if response == Response::SetAside {
            self.last_error = Some(error.clone().into());
        }
        response
    }

    /// Gives a group back if it has overrun.
    #[inline]
    pub fn keep_time(&mut self) {
        if self.job.is_timed() {
            self.end_step();
            if self.job.cut_short(&self.slot().order) {
                self.slot().pool.wake_all_waiters();
                self.start_over("the group takes too long");
            }
            self.mind_age();
        }
    }

    /// A group that has held its locks for long goes on singly: a local session may be about to look
    /// for a deadlock, which a wait for a table or in an exclusion constraint would complete.
    #[inline]
    fn mind_age(&self) {
        let age = self.step_began - self.began;
        if age > YOUNG_GROUP && age > locks::deadlock_timeout() / 2 {
            self.start_over("the group has held its locks for too long");
        }
    }

    /// Under `last_update_wins`, whatever is written locally after a transaction must count as
    /// later than its commit `time`. Call it before the first change.
    pub fn await_clock(&mut self, time: Timestamp) {
        if self.resolution() != Resolution::LastUpdateWins {
            return;
        }
        self.meet(Event::NeedsTurn, "conflicts are resolved by commit time");
        if process::now() > time {
            return;
        }
        self.enter(WorkerState::Clock);
        while process::now() <= time {
            wait::wait(WaitEvent::ClockSkew, time.since(process::now()).min(NAP));
        }
        self.enter(WorkerState::Applying);
        (self.began, self.step_began) = (Instant::now(), Instant::now());
    }

    #[track_caller]
    fn react(&mut self, event: Event, why: &str) -> Reaction {
        let was_tentative = self.job.is_tentative();
        if was_tentative && signals::is_to_yield() {
            self.start_over("it was asked to yield");
        }
        let state =
            if event == Event::End { WorkerState::CommitOrder } else { WorkerState::Dependency };
        let reaction = loop {
            match self.job.meet(event, &self.slot().order) {
                Reaction::Await(wait) => {
                    // Any other event is met in the middle of a change. An error in a lookup has
                    // the attempt redone, which for a stream would cost too much.
                    let may_read = matches!(event, Event::Dependency(_) | Event::End)
                        && !self.job.is_following();
                    self.sleep_through(wait, state, may_read.then_some(&mut Reader::read));
                    if event != Event::End && self.job.is_timed() {
                        self.mind_age();
                    }
                }
                Reaction::StartOver => self.start_over(why),
                reaction @ (Reaction::Proceed | Reaction::LookAgain) => break reaction,
            }
        };
        if was_tentative && !self.job.is_tentative() {
            self.become_final();
        }
        reaction
    }

    fn become_final(&mut self) {
        self.allow_yield(false);
        if self.job.is_in_order() && xact::is_open() {
            compat::time_transaction(OnTimeout::Terminate);
        }
        for (finding, location) in std::mem::take(&mut self.held) {
            self.location.swap(&location);
            self.log(finding);
            self.location.swap(&location);
        }
    }

    #[inline]
    fn end_step(&mut self) {
        let began = std::mem::replace(&mut self.step_began, Instant::now());
        self.job.spend(self.step_began - began);
    }

    fn sleep_through(&mut self, wait: Wait, state: WorkerState, read: Read<'_>) {
        let event = if state == WorkerState::Dependency {
            WaitEvent::Dependency
        } else {
            WaitEvent::CommitOrder
        };
        let order = &self.slot().order;
        if self.job.is_in_a_deal() && spin_until(|| wait.is_over(order)) {
            return;
        }
        self.me.set_awaited(Some(wait.turn));
        self.pass_time(state, event, read, || wait.is_over(order));
        self.me.set_awaited(None);
    }

    /// Sleeps until whoever makes `is_over` true sets the latch.
    pub fn wait_until(
        &mut self,
        state: WorkerState,
        event: WaitEvent,
        is_over: impl FnMut() -> bool,
    ) {
        self.pass_time(state, event, None, is_over);
    }

    fn pass_time(
        &mut self,
        state: WorkerState,
        event: WaitEvent,
        mut read: Read<'_>,
        mut is_over: impl FnMut() -> bool,
    ) {
        self.end_step();
        self.enter(state);
        while !is_over() {
            if self.slot().order.is_closed() {
                process::exit();
            }
            match &mut read {
                Some(read) if self.reader().wait(event, NAP) && !is_over() => read(self.reader()),
                Some(_) => {}
                None => wait::wait(event, NAP),
            }
            self.step_began = Instant::now();
        }
        self.enter(WorkerState::Applying);
    }

    pub fn enter(&mut self, state: WorkerState) {
        let (left, spent) = self.me.enter(state, process::now());
        let was_waiting = matches!(left, WorkerState::Dependency | WorkerState::CommitOrder);
        if left == WorkerState::Applying || (was_waiting && self.job.is_in_a_deal()) {
            self.effort += spent;
        }
    }

    pub fn finish_job(&mut self) {
        self.me.set_position(Xid::INVALID, Oid::INVALID);
        self.me.finish_job(std::mem::take(&mut self.effort));
        self.slot().wake_leader();
    }
}

fn spin_until(is_over: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while began.elapsed() < SPIN {
        for _ in 0..LOOKS {
            if is_over() {
                return true;
            }
            std::hint::spin_loop();
        }
        std::thread::yield_now();
    }
    false
}
