//! A worker, which does one small thing each time that it is run.

use std::collections::VecDeque;
use std::ops::Range;

use pgoutput::Lsn;
use schedule::{Assignment, Class, Mode, Turn, WorkerId};

use crate::change::{Change, Remote};
use crate::check::{Checkers, Situation};
use crate::database::{Obstacle, Owner};
use crate::server::Server;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Idle,
    /// Applying a stream, before or after its end.
    Streaming,
    /// Has rolled its stream back.
    GaveUp,
    Merged,
    Separate,
    /// Applying as stock does: it cannot yield, and its errors are real.
    InOrder,
    Settling,
    /// Through with its assignment, which the leader has yet to notice.
    Done,
}

#[derive(Clone, Copy, Debug)]
enum Action<'a> {
    Await(Turn),
    Apply {
        index: usize,
        change: &'a Change,
        after: Turn,
    },
    /// Ends this many transactions in one local commit.
    End(usize),
    Flush,
    Settle(Turn),
}

/// The error that stops apply, with the transaction that it names.
pub struct Failure(pub usize);

#[derive(Debug)]
pub struct Worker<'a> {
    pub id: WorkerId,
    pub phase: Phase,
    pub told_to_yield: bool,
    pub blocked_by: Option<Owner>,
    /// The first turn of the assignment, if there is one.
    pub first: Option<Turn>,
    unfinished: VecDeque<(Turn, Remote<'a>)>,
    actions: VecDeque<Action<'a>>,
    commit_end: Lsn,
    runs_alone: bool,
}

impl<'a> Worker<'a> {
    pub fn new(id: WorkerId) -> Self {
        Self {
            id,
            phase: Phase::Idle,
            told_to_yield: false,
            blocked_by: None,
            first: None,
            unfinished: VecDeque::new(),
            actions: VecDeque::new(),
            commit_end: Lsn::INVALID,
            runs_alone: false,
        }
    }

    pub fn can_yield(&self, server: &Server) -> bool {
        match self.phase {
            Phase::Streaming | Phase::Merged => true,
            Phase::Separate => !self.is_oldest(server),
            _ => false,
        }
    }

    pub fn take_chunk(&mut self, index: usize, changes: &'a [Change], after: Turn) {
        if self.phase == Phase::Streaming {
            self.actions.extend(changes.iter().map(|change| Action::Apply {
                index,
                change,
                after,
            }));
        }
    }

    pub fn take(&mut self, assignment: Assignment<Remote<'a>>, checkers: &mut Checkers<'_>) {
        let remotes = assignment.transactions.iter().map(|transaction| transaction.payload);
        self.unfinished = remotes
            .enumerate()
            .map(|(at, remote)| (assignment.transactions[at].turn(), remote))
            .collect();
        self.first = Some(assignment.first());
        self.runs_alone = assignment.mode == Mode::Alone;
        let apply = |step: &schedule::Step| {
            let remote = assignment.transactions[step.transaction as usize].payload;
            let index = remote.index.expect("the first turn has no changes");
            Action::Apply {
                index,
                change: &remote.changes[step.change as usize],
                after: step.after,
            }
        };
        match (self.phase, assignment.mode) {
            (Phase::Idle, Mode::Merged) => {
                self.phase = Phase::Merged;
                self.actions.extend(assignment.steps.iter().map(apply));
                self.actions.push_back(Action::End(self.unfinished.len()));
            }
            (Phase::Idle, Mode::Separate) => {
                self.phase = Phase::Separate;
                let mut steps = assignment.steps.iter().peekable();
                for at in 0..self.unfinished.len() as u32 {
                    while let Some(step) = steps.next_if(|step| step.transaction == at) {
                        self.actions.push_back(apply(step));
                    }
                    self.actions.push_back(Action::End(1));
                }
            }
            (Phase::Idle, Mode::Alone) => self.apply_in_order(),
            (Phase::Streaming, Mode::Alone) => self.actions.push_back(Action::End(1)),
            (Phase::GaveUp, Mode::Alone) => {
                checkers.saw(Situation::StreamRedone);
                self.redo();
            }
            (phase, mode) => panic!("{:?} was assigned {mode:?} while {phase:?}", self.id),
        }
    }

    pub fn run(&mut self, server: &mut Server, checkers: &mut Checkers<'_>) -> Result<(), Failure> {
        self.blocked_by = None;
        if std::mem::take(&mut self.told_to_yield) && self.can_yield(server) {
            self.back_out(server, checkers);
            return Ok(());
        }
        let Some(&action) = self.actions.front() else { return Ok(()) };
        let awaited = match action {
            Action::Await(turn) | Action::Apply { after: turn, .. } => turn,
            Action::End(_) => self.unfinished[0].0.previous(),
            Action::Flush | Action::Settle(_) => Turn::NONE,
        };
        if server.shared.finished < awaited {
            let is_recalled = server.shared.recalled.is_some_and(|first| first <= awaited);
            if is_recalled && self.phase != Phase::Streaming {
                self.give_back(server);
            }
            return Ok(());
        }
        self.actions.pop_front();
        match action {
            Action::Await(_) => {}
            Action::Apply { index, change, .. } => self.apply(index, change, server, checkers)?,
            Action::End(count) => self.end(count, server, checkers),
            Action::Flush => server.flushed = server.flushed.max(self.commit_end.0 as usize),
            Action::Settle(turn) => {
                server.shared.settled = server.shared.settled.max(turn);
                server.shared.settled_end = server.shared.settled_end.max(self.commit_end);
                self.phase = Phase::Done;
            }
        }
        Ok(())
    }

    /// Finds that its assignment is taking too long.
    pub fn overrun(&mut self, server: &mut Server) {
        if self.unfinished.len() > 1 && !self.runs_alone {
            let turn = self.unfinished[0].0;
            server.shared.recalled = Some(server.shared.recalled.map_or(turn, |old| old.min(turn)));
            self.give_back(server);
        }
    }

    fn give_back(&mut self, server: &mut Server) {
        server.database.roll_back(Owner::Worker(self.id));
        let (next, _) = self.unfinished[0];
        self.unfinished.clear();
        self.actions.clear();
        self.blocked_by = None;
        if self.first == Some(next) {
            self.phase = Phase::Done
        } else {
            self.settle(next.previous(), server)
        }
    }

    fn is_oldest(&self, server: &Server) -> bool {
        self.unfinished.front().is_some_and(|(turn, _)| server.shared.finished >= turn.previous())
    }

    fn apply(
        &mut self,
        index: usize,
        change: &'a Change,
        server: &mut Server,
        checkers: &mut Checkers<'_>,
    ) -> Result<(), Failure> {
        if self.phase == Phase::Streaming {
            assert_ne!(change.shape.class, Class::Serial, "a trigger is never run in a stream");
        } else {
            let first = self.unfinished.iter().find_map(|(_, remote)| remote.index);
            checkers.change(server, self.id, first.unwrap_or(index), index, change);
        }
        if server.failing == Some(index) {
            return self.fail(index, server, checkers);
        }
        let Err(obstacle) = server.database.apply(Owner::Worker(self.id), change) else {
            return Ok(());
        };
        let mut after = Turn::NONE;
        match obstacle {
            Obstacle::Locked(holder) => {
                self.blocked_by = Some(holder);
                checkers.saw(match holder {
                    Owner::Worker(_) => Situation::LockWait,
                    Owner::Prepared(_) => Situation::WaitOnPrepared,
                });
            }
            _ if self.phase == Phase::Streaming => return self.fail(index, server, checkers),
            _ if !self.is_oldest(server) => {
                after = self.unfinished[0].0.previous();
                checkers.saw(match obstacle {
                    Obstacle::Missing => Situation::EarlyMissingRow,
                    _ => Situation::EarlyClash,
                });
            }
            Obstacle::Missing => {
                checkers.saw(Situation::RowReallyMissing);
                return Ok(());
            }
            Obstacle::Clash => {
                checkers.clash_as_oldest(index, change);
                return self.fail(index, server, checkers);
            }
        }
        self.actions.push_front(Action::Apply { index, change, after });
        Ok(())
    }

    fn fail(
        &mut self,
        index: usize,
        server: &mut Server,
        checkers: &mut Checkers<'_>,
    ) -> Result<(), Failure> {
        if !self.can_yield(server) {
            return Err(Failure(index));
        }
        self.back_out(server, checkers);
        Ok(())
    }

    fn back_out(&mut self, server: &mut Server, checkers: &mut Checkers<'_>) {
        server.database.roll_back(Owner::Worker(self.id));
        self.actions.clear();
        if self.unfinished.is_empty() {
            self.phase = Phase::GaveUp;
        } else {
            checkers.saw(Situation::Redone);
            self.redo();
        }
    }

    fn redo(&mut self) {
        self.actions.push_back(Action::Await(self.unfinished[0].0.previous()));
        self.apply_in_order();
    }

    fn apply_in_order(&mut self) {
        self.phase = Phase::InOrder;
        for (_, remote) in &self.unfinished {
            if let Some(index) = remote.index {
                let apply = |change| Action::Apply { index, change, after: Turn::NONE };
                self.actions.extend(remote.changes.iter().map(apply));
            }
            self.actions.push_back(Action::End(1));
        }
    }

    fn end(&mut self, count: usize, server: &mut Server, checkers: &mut Checkers<'_>) {
        let turn = self.unfinished[count - 1].0;
        let mut ended: Option<Range<usize>> = None;
        for index in self.unfinished.drain(..count).filter_map(|(_, remote)| remote.index) {
            checkers.history[index].end(index, Owner::Worker(self.id), &mut server.database);
            ended.get_or_insert(index..index).end = index + 1;
        }
        if let Some(transactions) = ended {
            checkers.commit(server, &transactions);
            if transactions.len() > 1 {
                checkers.saw(Situation::MergedCommit);
            } else if self.phase == Phase::Streaming {
                checkers.saw(Situation::StreamCommitted);
            }
            server.write(transactions);
        }
        server.shared.finished = turn;
        // A turn that wrote nothing is as durable as the last commit before it.
        self.commit_end = Lsn(server.log.len() as u64);
        if self.unfinished.is_empty() {
            self.settle(turn, server);
        }
    }

    fn settle(&mut self, turn: Turn, server: &Server) {
        self.phase = Phase::Settling;
        self.actions.extend(server.synchronous.then_some(Action::Flush));
        self.actions.push_back(Action::Settle(turn));
    }
}
