//! A worker: drives the real `Job` against the model's tables, one small thing each time it is run.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use pgoutput::Lsn;
use schedule::failure::{ErrorKind, Response};
use schedule::{
    Assignment, Class, Command, Event, Job, Mode, Reaction, Step, Task, Triggers, Turn, Wait,
    WorkerId,
};

use crate::bug::Bug;
use crate::change::{Change, Edit, Remote, Shape};
use crate::check::{Checkers, Situation};
use crate::database::{Obstacle, Owner};
use crate::server::Server;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Idle,
    BetweenAttempts,
    Attempting,
    /// Has rolled back a stream that has not ended.
    GaveUp,
    Flushing(Turn),
    Settling(Turn),
    /// Through with its job, which the leader has yet to notice.
    Done,
}

/// A change of the transaction at `index` in the publisher's order.
#[derive(Clone, Copy, Debug)]
struct Row<'a> {
    index: usize,
    change: &'a Change,
    is_folded: bool,
}

#[derive(Clone, Copy, Debug)]
enum Action<'a> {
    Meet(Event),
    Apply(Row<'a>),
    LookUp(Row<'a>),
    EndReading,
    Doubt(Row<'a>, Obstacle),
    Report(Row<'a>),
    Raise(usize),
    EndStream(Turn),
    /// Ends so many transactions, from this one of the assignment on.
    Commit {
        first: usize,
        count: usize,
    },
}

/// An error that stops apply.
pub enum Failure {
    /// It names this transaction.
    In(usize),
    Injected,
}

#[derive(Debug)]
pub struct Worker<'a> {
    pub id: WorkerId,
    pub phase: Phase,
    pub job: Job,
    pub blocked_by: Option<Owner>,
    /// The first turn of the assignment, if there is one.
    pub first: Option<Turn>,
    pub told_to_yield: bool,
    pub is_deadlock_victim: bool,
    pub bug: Option<Bug>,
    transactions: Vec<Remote<'a>>,
    steps: Vec<Step>,
    actions: VecDeque<Action<'a>>,
    wait: Option<Wait>,
    held_conflicts: Vec<Row<'a>>,
    logged_conflicts: usize,
    /// The transaction and the change for which the attempt has last fired declared triggers.
    last_fired: Option<(usize, usize)>,
}

impl<'a> Worker<'a> {
    pub fn new(id: WorkerId) -> Self {
        Self {
            id,
            phase: Phase::Idle,
            job: Job::default(),
            blocked_by: None,
            first: None,
            told_to_yield: false,
            is_deadlock_victim: false,
            bug: None,
            transactions: Vec::new(),
            steps: Vec::new(),
            actions: VecDeque::new(),
            wait: None,
            held_conflicts: Vec::new(),
            logged_conflicts: 0,
            last_fired: None,
        }
    }

    /// The turn that it shows to the leader.
    pub fn turn(&self) -> Option<Turn> {
        self.job.turn().or(self.first)
    }

    pub fn is_in_a_deal(&self) -> bool {
        self.job.is_in_a_deal() && self.job.turn().is_some()
    }

    pub fn is_reading(&self) -> bool {
        self.job.is_reading()
    }

    pub fn follow(&mut self, server: &Server) {
        assert_eq!(self.phase, Phase::Idle, "{:?} was lent", self.id);
        (self.job, self.phase) = (Job::following(), Phase::Attempting);
        assert_eq!(self.job.next(&server.order), Command::Attempt(Task::Follow));
    }

    pub fn take_chunk(&mut self, index: usize, changes: &'a [Change], after: Turn) {
        if self.job.is_following() {
            self.actions.push_back(Action::Meet(Event::Dependency(after)));
            changes.iter().for_each(|change| self.plan(Row { index, change, is_folded: false }));
        }
    }

    pub fn drop_stream(&mut self, server: &mut Server) {
        server.database.roll_back(Owner::Worker(self.id));
        if self.job.is_following() {
            self.job.drop_stream();
            assert_eq!(self.job.next(&server.order), Command::Done);
        }
    }

    /// With `is_passing`, the changes can be read only once.
    pub fn take(&mut self, assignment: Assignment<Remote<'a>>, is_passing: bool) {
        let (first, turns) = (assignment.first(), assignment.turns().collect());
        self.first = Some(first);
        self.transactions = assignment.transactions.iter().map(|next| next.payload).collect();
        if self.phase == Phase::Idle {
            self.phase = Phase::BetweenAttempts;
            self.job = match is_passing {
                true => Job::passing(first),
                false => Job::new(assignment.mode, turns, &assignment.steps),
            };
            self.steps = assignment.steps;
        } else if self.job.is_following() {
            self.actions.push_back(Action::EndStream(first));
            self.plan_commit(0, 1);
        } else {
            assert!(self.job.last_finished().is_none(), "{:?} has another job", self.id);
            self.phase = Phase::BetweenAttempts;
        }
    }

    /// Has the attempt meet something that the model's tables cannot bring about.
    pub fn interpose(&mut self, event: Event) {
        if matches!(self.actions.front(), Some(Action::Apply(_) | Action::LookUp(_))) {
            self.actions.push_front(Action::Meet(event));
        }
    }

    pub fn run(&mut self, server: &mut Server, checkers: &mut Checkers<'_>) -> Result<(), Failure> {
        let was_blocked = self.blocked_by.take().is_some();
        if std::mem::take(&mut self.told_to_yield) && self.job.is_tentative() {
            checkers.saw_if(was_blocked && self.is_reading(), Situation::ReaderYielded);
            checkers.saw_if(self.is_in_a_deal(), Situation::HandYielded);
            return self.fail(ErrorKind::Interrupt, Failure::Injected, server, checkers);
        }
        let can_wait_for_lock = was_blocked || self.job.is_in_order();
        if std::mem::take(&mut self.is_deadlock_victim) && can_wait_for_lock {
            return self.fail(ErrorKind::Deadlock, Failure::Injected, server, checkers);
        }
        self.wait.take_if(|wait| wait.is_over(&server.order));
        match self.phase {
            _ if self.wait.is_some() => {}
            Phase::Idle | Phase::GaveUp | Phase::Done => {}
            Phase::BetweenAttempts => self.obey(server, checkers),
            Phase::Attempting => {
                if let Some(action) = self.actions.pop_front() {
                    return self.act(action, server, checkers);
                }
            }
            Phase::Flushing(turn) => {
                server.flushed = server.flushed.max(server.order.local_end().0 as usize);
                self.phase = Phase::Settling(turn);
            }
            Phase::Settling(turn) => {
                server.order.settle(turn);
                self.phase = Phase::Done;
            }
        }
        Ok(())
    }

    /// Has its job take far longer than the leader meant.
    pub fn dawdle(&mut self) {
        (0..2).for_each(|_| self.job.spend(Duration::from_secs(1)));
    }

    fn obey(&mut self, server: &Server, checkers: &mut Checkers<'_>) {
        match self.job.next(&server.order) {
            Command::Await(wait) => self.wait = Some(wait),
            Command::Attempt(task) => self.start(task, checkers),
            Command::GiveBack => checkers.saw(Situation::RestGivenBack),
            Command::Done => {
                self.phase = match (self.job.last_finished(), self.first) {
                    (Some(turn), _) if server.synchronous => Phase::Flushing(turn),
                    (Some(turn), _) => Phase::Settling(turn),
                    (None, None) => Phase::GaveUp,
                    (None, Some(turn)) if self.transactions[0].was_followed => {
                        checkers.saw(Situation::StreamRedone);
                        self.job = Job::new(Mode::Alone, vec![turn], &[]);
                        Phase::BetweenAttempts
                    }
                    (None, Some(_)) => Phase::Done,
                };
            }
        }
    }

    fn start(&mut self, task: Task, checkers: &mut Checkers<'_>) {
        (self.phase, self.logged_conflicts, self.last_fired) = (Phase::Attempting, 0, None);
        match task {
            Task::Planned { count } => self.plan_steps(0..count),
            Task::Ahead { index } => {
                checkers.saw_if(index > 0, Situation::HandRanAhead);
                self.plan_steps(index..index + 1);
            }
            Task::ReadAhead => {
                let firsts = self.steps.iter().filter(|step| step.is_first);
                let rows = firsts.map(|step| self.row(step));
                let sought = rows.filter(|row| !matches!(row.change.edit, Edit::Insert(_)));
                self.actions = sought.map(Action::LookUp).chain([Action::EndReading]).collect();
            }
            Task::InOrder { index } => {
                let remote = self.transactions[index];
                (0..remote.changes.len()).for_each(|change| self.plan(remote.row(change, false)));
                self.plan_commit(index, 1);
            }
            Task::Part { .. } => unreachable!("nothing is set aside"),
            Task::Follow => unreachable!("a stream is followed once"),
        }
    }

    fn row(&self, step: &Step) -> Row<'a> {
        self.transactions[step.transaction as usize].row(step.change as usize, step.folded > 0)
    }

    fn plan_steps(&mut self, members: Range<usize>) {
        for step in self.steps.clone() {
            if members.contains(&(step.transaction as usize)) {
                self.actions.push_back(Action::Meet(Event::Dependency(step.after)));
                self.plan(self.row(&step));
            }
        }
        self.plan_commit(members.start, members.len());
    }

    fn plan(&mut self, row: Row<'a>) {
        let Shape { class, triggers, .. } = row.change.shape;
        if class == Class::Serial || triggers.is_some() {
            self.actions.push_back(Action::Meet(Event::NeedsTurn));
        }
        if triggers == Some(Triggers::Ordered) && self.bug != Some(Bug::IgnoresDeclaredTriggers) {
            self.actions.push_back(Action::Meet(Event::NeedsToBeOldest));
        }
        self.actions.push_back(Action::Apply(row));
    }

    fn plan_commit(&mut self, first: usize, count: usize) {
        self.actions.extend([Action::Meet(Event::End), Action::Commit { first, count }]);
    }

    fn act(
        &mut self,
        action: Action<'a>,
        server: &mut Server,
        checkers: &mut Checkers<'_>,
    ) -> Result<(), Failure> {
        let event = match action {
            Action::Meet(event) => event,
            Action::Doubt(..) => Event::Surprise,
            Action::Report(row) => Event::Conflict { hides_others: row.is_folded, bytes: 8 << 10 },
            Action::Apply(row) => return self.apply(row, server, checkers),
            Action::LookUp(row) => return self.look_up(row, server, checkers),
            Action::EndReading => {
                self.job.has_read();
                self.phase = Phase::BetweenAttempts;
                return Ok(());
            }
            Action::Raise(index) => {
                return self.fail(ErrorKind::Other, Failure::In(index), server, checkers);
            }
            Action::EndStream(turn) => {
                self.job.end_stream(turn, &server.order);
                return Ok(());
            }
            Action::Commit { first, count } => {
                self.commit(first, count, server, checkers);
                return Ok(());
            }
        };
        match (self.job.meet(event, &server.order), action) {
            (Reaction::Await(wait), _) => {
                let is_dependency = matches!(event, Event::Dependency(_));
                checkers.saw_if(is_dependency && self.is_in_a_deal(), Situation::HandAwaitedAHand);
                self.wait = Some(wait);
                self.actions.push_front(action);
            }
            (Reaction::StartOver, _) => {
                return self.fail(ErrorKind::Other, Failure::Injected, server, checkers);
            }
            (Reaction::LookAgain, Action::Doubt(row, obstacle))
                if self.bug != Some(Bug::BelievesWhatItFirstSees) =>
            {
                checkers.saw(match obstacle {
                    Obstacle::Missing => Situation::EarlyMissingRow,
                    _ => Situation::EarlyClash,
                });
                self.actions.push_front(Action::Apply(row));
            }
            (_, Action::Doubt(row, Obstacle::Missing)) => {
                self.actions.push_front(Action::Report(row));
            }
            (_, Action::Doubt(row, _)) => {
                checkers.clash_as_oldest(row.index, row.change);
                self.actions.push_front(Action::Raise(row.index));
                self.actions.push_front(Action::Meet(Event::NeedsOrder));
            }
            (_, Action::Report(row)) => {
                self.held_conflicts.push(row);
                if self.job.is_tentative() {
                    checkers.saw(Situation::ConflictHeld);
                }
            }
            _ => {}
        }
        if !self.job.is_tentative() {
            self.logged_conflicts += self.held_conflicts.len();
            self.held_conflicts.drain(..).for_each(|row| checkers.conflict(row.index, row.change));
        }
        Ok(())
    }

    fn apply(
        &mut self,
        row: Row<'a>,
        server: &mut Server,
        checkers: &mut Checkers<'_>,
    ) -> Result<(), Failure> {
        if self.job.cut_short(&server.order) {
            checkers.saw(Situation::GroupCutShort);
            return self.fail(ErrorKind::Other, Failure::Injected, server, checkers);
        }
        if self.job.is_following() {
            assert_ne!(row.change.shape.class, Class::Serial, "a trigger is never run in a stream");
        } else {
            let first = self.transactions.iter().find_map(|remote| remote.index);
            let first = first.filter(|_| self.job.is_merged()).unwrap_or(row.index);
            checkers.change(server, self.id, first, row.index, row.change);
        }
        if row.change.shape.triggers.is_some() {
            assert!(!self.job.is_following(), "a trigger is never run in a stream");
            checkers.saw_if(self.job.is_merged(), Situation::TriggerRearranged);
            checkers.saw_if(self.is_in_a_deal(), Situation::TriggerInADeal);
            checkers.trigger(server, row.index, row.change, &mut self.last_fired);
        }
        if server.failing == Some(row.index) {
            self.actions.push_front(Action::Raise(row.index));
            return Ok(());
        }
        match server.database.apply(Owner::Worker(self.id), row.change) {
            Ok(()) => {}
            Err(Obstacle::Locked(holder)) => {
                self.blocked_by = Some(holder);
                checkers.saw(match holder {
                    Owner::Worker(_) => Situation::LockWait,
                    Owner::Prepared(_) => Situation::WaitOnPrepared,
                });
                self.actions.push_front(Action::Apply(row));
            }
            Err(obstacle) => self.actions.push_front(Action::Doubt(row, obstacle)),
        }
        Ok(())
    }

    fn look_up(
        &mut self,
        row: Row<'a>,
        server: &mut Server,
        checkers: &mut Checkers<'_>,
    ) -> Result<(), Failure> {
        checkers.saw(Situation::RowLookedUp);
        // What is wrong for one transaction may be so for any look at its tables.
        let failing = server.failing.map_or(&[][..], |index| &checkers.history[index].changes);
        if failing.iter().any(|change| change.table == row.change.table) {
            if self.bug == Some(Bug::RaisesWhatAReaderMeets) {
                return Err(Failure::In(row.index));
            }
            checkers.saw(Situation::ReadErrorDiscarded);
            return self.fail(ErrorKind::Other, Failure::In(row.index), server, checkers);
        }
        let found = server.database.look_up(Owner::Worker(self.id), row.change);
        if let Err(Obstacle::Locked(holder)) = found {
            checkers.saw(Situation::ReaderWaited);
            self.blocked_by = Some(holder);
            self.actions.push_front(Action::LookUp(row));
        } else if self.actions.len() > 1 && !self.job.has_time_to_read(&server.order) {
            checkers.saw(match server.order.recalled() {
                Some(_) => Situation::RecallEndedReading,
                None => Situation::TurnEndedReading,
            });
            self.actions = [Action::EndReading].into();
        }
        Ok(())
    }

    fn fail(
        &mut self,
        kind: ErrorKind,
        failure: Failure,
        server: &mut Server,
        checkers: &mut Checkers<'_>,
    ) -> Result<(), Failure> {
        let was_in_order = self.job.is_in_order();
        server.database.roll_back(Owner::Worker(self.id));
        self.actions.clear();
        self.held_conflicts.clear();
        (self.phase, self.wait) = (Phase::BetweenAttempts, None);
        match self.job.failed(kind, &server.order) {
            Response::Restart | Response::Raise => {
                let is_deadlock = kind == ErrorKind::Deadlock;
                assert!(is_deadlock || matches!(failure, Failure::In(_)), "{kind:?} was invented");
                checkers.saw_if(self.is_in_a_deal(), Situation::ErrorInADeal);
                return Err(failure);
            }
            Response::Discard => {}
            _ if was_in_order => checkers.saw(Situation::DeadlockForgiven),
            _ if self.is_in_a_deal() => checkers.saw(Situation::HandRedone),
            _ => checkers.saw(Situation::Redone),
        }
        Ok(())
    }

    fn commit(&mut self, first: usize, count: usize, server: &mut Server, checkers: &mut Checkers) {
        let indexes = self.transactions[first..][..count].iter().filter_map(|remote| remote.index);
        let mut local_end = Lsn::INVALID;
        if let Some((first, last)) = indexes.clone().next().zip(indexes.clone().next_back()) {
            for index in indexes {
                checkers.history[index].end(index, Owner::Worker(self.id), &mut server.database);
            }
            checkers.commit(server, &(first..last + 1), self.logged_conflicts);
            if count > 1 {
                checkers.saw(Situation::MergedCommit);
            } else if self.job.is_following() {
                checkers.saw(Situation::StreamCommitted);
            }
            local_end = server.write(first..last + 1);
        }
        self.job.committed(local_end, &server.order);
        self.phase = Phase::BetweenAttempts;
    }
}

impl<'a> Remote<'a> {
    fn row(self, change: usize, is_folded: bool) -> Row<'a> {
        let index = self.index.expect("the first turn has no changes");
        Row { index, change: &self.changes[change], is_folded }
    }
}
