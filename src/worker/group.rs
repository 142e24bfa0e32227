//! Jobs whose transactions come through the queue, whole.

use std::ops::Range;

use pgoutput::{ChangeKind, Finish};
use schedule::resolution::clock_to_pass;
use schedule::{Event, Job, Mode, Step, Task, Turn};

use super::applier::Applier;
use super::driver;
use super::ending::Covered;
use super::scout::Upcoming;
use super::state::Worker;
use crate::failpoint;
use crate::pg::memory;
use crate::pg::transaction::Transaction;
use crate::shared::record::{Record, TableVersion, records};

/// How many rows one transaction looks up. Its snapshot keeps the worker whose turn it is from
/// pruning, and its locks are in the way of DDL.
const LOOKUPS_AT_ONCE: usize = 16;

/// A longer change costs more to decode twice than looking it up early saves.
const LONGEST_LOOKED_UP: usize = 1024;

struct Group<'a> {
    members: Vec<Member>,
    /// The changes and truncations of them all.
    changes: Vec<Record<'a>>,
}

/// One of the publisher's transactions.
struct Member {
    changes: Range<usize>,
    finish: Finish,
}

pub fn apply(
    worker: &mut Worker,
    transaction: &mut Transaction,
    turns: Vec<Turn>,
    mode: Mode,
    steps: &[Step],
    bytes: &[u8],
) {
    let group = Group::read(worker, bytes);
    driver::run(worker, transaction, Job::new(mode, turns, steps), |worker, transaction, task| {
        match task {
            Task::Planned { count } => group.follow_plan(worker, transaction, steps, 0..count),
            Task::Ahead { index } => {
                let steps = &steps[group.members[index].changes.clone()];
                if mode == Mode::Separate {
                    let Worker { attempt, known, scout, .. } = worker;
                    scout.read_first(attempt, known, group.upcoming(steps));
                }
                group.follow_plan(worker, transaction, steps, index..index + 1);
            }
            Task::Part { index, count } => {
                let members = index..index + count;
                group.follow_plan(
                    worker,
                    transaction,
                    &group.plain_steps(members.clone()),
                    members,
                );
            }
            Task::InOrder { index } => group.apply_one(worker, transaction, index),
            Task::ReadAhead => group.read_ahead(worker, transaction, steps),
            Task::Follow => unreachable!("a group is no stream"),
        }
    });
}

impl<'a> Group<'a> {
    fn read(worker: &mut Worker, bytes: &'a [u8]) -> Self {
        let mut group = Self { members: Vec::new(), changes: Vec::new() };
        for record in records(bytes) {
            match record {
                Record::Table { declared, relation } => worker.known.declare(declared, relation),
                Record::Finish(finish) => {
                    let start = group.members.last().map_or(0, |last| last.changes.end);
                    let changes = start..group.changes.len();
                    memory::push(&mut group.members, Member { changes, finish });
                }
                Record::Begin(_) => {}
                _ => memory::push(&mut group.changes, record),
            }
        }
        group
    }

    fn apply_one(&self, worker: &mut Worker, transaction: &mut Transaction, index: usize) {
        let Member { changes, finish } = &self.members[index];
        worker.begin(transaction, (*finish).into());
        let mut applier = Applier::new(worker, transaction);
        for position in changes.clone() {
            applier.apply(&self.changes[position]);
            applier.look_ahead(|| self.changes[position + 1..].iter().filter_map(Record::change));
        }
        applier.finish();
        worker.end(transaction, finish, Covered::one(finish));
    }

    #[inline]
    fn change(&self, step: &Step) -> (&Member, TableVersion, ChangeKind, &'a [u8]) {
        let member = &self.members[step.transaction as usize];
        let change = self.changes[member.changes.start + step.change as usize].change();
        let (table, kind, body) = change.expect("a transaction that truncates runs alone");
        (member, table, kind, body)
    }

    /// All the changes of some transactions, in the publisher's order.
    fn plain_steps(&self, members: Range<usize>) -> Vec<Step> {
        let mut steps = Vec::new();
        for member in members {
            for change in 0..self.members[member].changes.len() {
                let (transaction, change, after) = (member as u32, change as u32, Turn::NONE);
                let step = Step { transaction, change, after, folded: 0, is_first: false };
                memory::push(&mut steps, step);
            }
        }
        steps
    }

    fn upcoming(&self, steps: &[Step]) -> impl Iterator<Item = Upcoming<'a>> {
        steps.iter().map(|step| self.change(step)).map(|(_, table, kind, body)| (table, kind, body))
    }

    fn read_ahead(&self, worker: &mut Worker, transaction: &mut Transaction, steps: &[Step]) {
        let firsts = steps.iter().filter(|step| step.is_first).map(|step| self.change(step));
        let mut wanted = firsts
            .filter(|(_, _, kind, body)| {
                *kind != ChangeKind::Insert && body.len() <= LONGEST_LOOKED_UP
            })
            .peekable();
        let is_wanted = worker.attempt.view.settings.read_ahead;
        while is_wanted && wanted.peek().is_some() && worker.attempt.has_time_to_read() {
            let mut applier = Applier::new(worker, transaction);
            for (member, table, kind, body) in wanted.by_ref().take(LOOKUPS_AT_ONCE) {
                applier.attempt().location.transaction.set(member.finish.into());
                applier.look_up(table, kind, body);
            }
            failpoint::reach("read_ahead");
            applier.finish();
            transaction.commit();
        }
        worker.attempt.has_read();
    }

    /// Applies some of the transactions as the leader planned, and ends them as one.
    fn follow_plan(
        &self,
        worker: &mut Worker,
        transaction: &mut Transaction,
        steps: &[Step],
        members: Range<usize>,
    ) {
        let members = &self.members[members];
        worker.begin(transaction, members[0].finish.into());
        worker.attempt.await_clock(clock_to_pass(members.iter().map(|member| member.finish.time)));
        let mut applier = Applier::new(worker, transaction);
        for (position, step) in steps.iter().enumerate() {
            let (member, table, kind, body) = self.change(step);
            applier.attempt().keep_time();
            applier.attempt().take_step(step, member.finish.into());
            if !applier.attempt().slot().order.has_finished(step.after) {
                applier.write_staged();
                applier
                    .attempt()
                    .meet(Event::Dependency(step.after), "an earlier group has been given back");
            }
            applier.change(table, kind, body, step.folded);
            applier.look_ahead(|| self.upcoming(&steps[position + 1..]));
        }
        let covered = members.iter().map(|member| Covered::one(&member.finish).transactions).sum();
        let finish = &members[members.len() - 1].finish;
        applier.finish();
        worker.end(transaction, finish, Covered { transactions: covered, ..Covered::one(finish) });
    }
}
