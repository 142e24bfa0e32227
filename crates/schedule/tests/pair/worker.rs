//! A worker: drives the real `Job`, one small thing each time it is run.

use std::collections::VecDeque;
use std::time::Duration;

use schedule::failure::{ErrorKind, Response};
use schedule::{
    Assignment, Command, CommitOrder, Event, Job, Patience, Places, Reaction, Task, Turn, Wait,
};

use crate::bug::Bug;
use crate::change::{Finish, Remote};
use crate::check::Situation;
use crate::database::{Database, Origin, Place, Record, Stamp, Xid};
use crate::plan::{Action, Work, actions};
use crate::resolve::{Met, Obstacle, Resolver};
use crate::row::RowKey;
use crate::run::Run;

/// What a worker has of its node and its subscription.
pub struct Surroundings<'a> {
    pub origin: Origin,
    pub horizon: Xid,
    pub places: &'a mut Places<Place>,
    pub database: &'a mut Database,
    pub run: &'a mut Run,
}

/// An error that ends the subscription's session.
pub struct Raised;

struct Attempt {
    xid: Xid,
    actions: VecDeque<Action>,
    patience: Option<Patience>,
    inserts_first: bool,
    is_reading: bool,
    conflicts: Vec<Work>,
}

/// A worker that has work.
pub struct Worker {
    pub job: Job,
    pub is_done: bool,
    pub told_to_yield: bool,
    assignment: Assignment<Remote>,
    attempt: Option<Attempt>,
    wait: Option<Wait>,
}

impl Worker {
    pub fn new(assignment: Assignment<Remote>) -> Self {
        let job = Job::new(assignment.mode, assignment.turns().collect(), &assignment.steps);
        Self { job, is_done: false, told_to_yield: false, assignment, attempt: None, wait: None }
    }

    pub fn first(&self) -> Turn {
        self.assignment.first()
    }

    pub fn is_in_a_deal(&self) -> bool {
        self.job.is_in_a_deal() && self.job.turn().is_some()
    }

    pub fn is_reading(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.is_reading)
    }

    pub fn xid(&self) -> Option<Xid> {
        self.attempt.as_ref().map(|attempt| attempt.xid)
    }

    /// Has its job take far longer than the leader meant.
    pub fn dawdle(&mut self) {
        (0..2).for_each(|_| self.job.spend(Duration::from_secs(1)));
    }

    pub fn step(&mut self, order: &CommitOrder, around: &mut Surroundings) -> Result<(), Raised> {
        if self.xid().is_some_and(|xid| !around.database.is_running(xid)) {
            around.run.checkers.saw_if(self.is_in_a_deal(), Situation::ErrorInADeal);
            around.run.checkers.saw_if(self.is_reading(), Situation::ErrorWhileReading);
            return self.fail(ErrorKind::Deadlock, order, around);
        }
        if std::mem::take(&mut self.told_to_yield) && self.job.is_tentative() {
            around.run.checkers.saw(Situation::Yielded);
            around.run.checkers.saw_if(self.is_in_a_deal(), Situation::HandYielded);
            around.run.checkers.saw_if(self.is_reading(), Situation::ReaderYielded);
            return self.fail(ErrorKind::Interrupt, order, around);
        }
        self.wait.take_if(|wait| wait.is_over(order));
        if self.is_done || self.wait.is_some() {
            return Ok(());
        }
        let Some(attempt) = &mut self.attempt else {
            self.obey(order, around);
            return Ok(());
        };
        if attempt.is_reading && attempt.actions.is_empty() {
            around.database.abort(attempt.xid);
            self.attempt = None;
            self.job.has_read();
            return Ok(());
        }
        let action = attempt.actions.pop_front().expect("an attempt ends with its commit");
        if let Action::Commit(finish) = action {
            self.commit(finish, order, around);
            return Ok(());
        }
        match attempt.act(action, &mut self.job, order, around) {
            Reaction::Proceed => return Ok(()),
            Reaction::StartOver => return self.fail(ErrorKind::Other, order, around),
            Reaction::Await(wait) => self.wait = Some(wait),
            Reaction::LookAgain => {}
        }
        attempt.actions.push_front(action);
        Ok(())
    }

    fn obey(&mut self, order: &CommitOrder, around: &mut Surroundings) {
        match self.job.next(order) {
            Command::Await(wait) => self.wait = Some(wait),
            Command::Attempt(task) => {
                let Surroundings { origin, database, run, .. } = around;
                self.attempt = Some(Attempt {
                    xid: database.begin(*origin, self.job.is_merged()),
                    actions: actions(task, &self.assignment, run),
                    patience: self.job.patience().filter(|_| !run.settings.has(Bug::GroupQueues)),
                    inserts_first: self.job.is_merged() && run.rng.u8(..4) == 0,
                    is_reading: task == Task::ReadAhead,
                    conflicts: Vec::new(),
                });
            }
            Command::GiveBack => {}
            Command::Done => {
                self.job.last_finished().into_iter().for_each(|turn| order.settle(turn));
                self.is_done = true;
            }
        }
    }

    fn commit(&mut self, finish: Finish, order: &CommitOrder, around: &mut Surroundings) {
        let Surroundings { origin, database, run, .. } = around;
        let Attempt { xid, conflicts, .. } = self.attempt.take().expect("an attempt commits");
        for work in conflicts {
            let is_misplaced = run.settings.has(Bug::ReportsTheGroupsPosition);
            run.checkers.reported(work.change, if is_misplaced { finish } else { work.finish });
            run.checkers.saw_if(work.is_folded, Situation::FoldInConflict);
        }
        let stamp = Stamp { time: finish.time, origin: *origin };
        let end = database.append(Record { xid, stamp, changes: Vec::new(), reaches: finish.end });
        database.reveal(end);
        run.checkers.committed(database, xid, &run.settings);
        let is_merged = self.job.is_merged();
        let last = self.job.committed(end, order);
        run.checkers.saw_if(is_merged && last > self.first(), Situation::MergedCommit);
    }

    fn fail(
        &mut self,
        kind: ErrorKind,
        order: &CommitOrder,
        around: &mut Surroundings,
    ) -> Result<(), Raised> {
        around.database.abort(self.attempt.take().expect("an attempt fails").xid);
        self.wait = None;
        match self.job.failed(kind, order) {
            Response::Raise | Response::Restart => {
                assert_eq!(kind, ErrorKind::Deadlock, "nothing else stops apply in a pair");
                Err(Raised)
            }
            _ => Ok(()),
        }
    }
}

impl Attempt {
    fn act(
        &mut self,
        action: Action,
        job: &mut Job,
        order: &CommitOrder,
        around: &mut Surroundings,
    ) -> Reaction {
        let Surroundings { database, run, .. } = around;
        match action {
            Action::AwaitClock(time) if database.clock > time => Reaction::Proceed,
            Action::AwaitClock(time) => {
                run.checkers.saw_if(database.clock < time, Situation::ClockWait);
                Reaction::LookAgain
            }
            Action::Meet(event) => {
                let reaction = job.meet(event, order);
                let is_split = (event, reaction) == (Event::NeedsOwnCommit, Reaction::StartOver);
                run.checkers.saw_if(is_split, Situation::GroupMetASharedTable);
                reaction
            }
            Action::Report(work) => {
                let hides_others =
                    work.is_folded && run.settings.resolution().reports_each_conflict();
                let reaction = job.meet(Event::Conflict { hides_others, bytes: 1 << 10 }, order);
                self.conflicts.extend((reaction == Reaction::Proceed).then_some(work));
                reaction
            }
            Action::Apply(_) if job.cut_short(order) => Reaction::StartOver,
            Action::Apply(work) => self.apply(work, job, order, around),
            Action::LookUp(key) => self.look_up(key, job, order, around),
            Action::Commit(_) => unreachable!("a commit is the worker's"),
        }
    }

    fn look_up(
        &mut self,
        key: RowKey,
        job: &Job,
        order: &CommitOrder,
        around: &mut Surroundings,
    ) -> Reaction {
        let Surroundings { places, database, run, .. } = around;
        let writer = database.writer(key, self.xid);
        database.queue(self.xid, writer);
        if writer.is_some() {
            run.checkers.saw(Situation::ReaderWaited);
            return Reaction::LookAgain;
        }
        if let Some(place) = database.live(key, self.xid).next() {
            run.checkers.saw(Situation::RowLookedUp);
            places.set(key.hash(run.settings.hashes), place);
        }
        if !job.has_time_to_read(order) {
            run.checkers.saw_if(!self.actions.is_empty(), Situation::ReadingCutShort);
            self.actions.clear();
        }
        Reaction::Proceed
    }

    fn apply(
        &mut self,
        work: Work,
        job: &mut Job,
        order: &CommitOrder,
        around: &mut Surroundings,
    ) -> Reaction {
        let Surroundings { origin, horizon, places, database, run } = around;
        let (xid, inserts_first, origin, horizon) =
            (self.xid, self.inserts_first, *origin, *horizon);
        database.queue(xid, None);
        let resolver = Resolver {
            work,
            xid,
            origin,
            horizon,
            inserts_first,
            job,
            order,
            places,
            database,
            run,
        };
        match (resolver.apply(), &mut self.patience) {
            (Ok(Met::Nothing), _) => Reaction::Proceed,
            (Ok(Met::Conflict), _) => {
                self.actions.push_front(Action::Report(work));
                Reaction::Proceed
            }
            (Err(Obstacle::Told(reaction)), _) => reaction,
            (Err(Obstacle::HeldBy(holder)), None) => {
                database.queue(xid, Some(holder));
                Reaction::LookAgain
            }
            (Err(Obstacle::HeldBy(holder)), Some(patience)) => {
                if patience.lasts(order) || run.settings.has(Bug::GroupNeverGivesWay) {
                    return Reaction::LookAgain;
                }
                let is_cycle = database.blockers(holder).contains(&xid);
                run.checkers.saw_if(is_cycle, Situation::GaveWayInACycle);
                Reaction::StartOver
            }
        }
    }
}
