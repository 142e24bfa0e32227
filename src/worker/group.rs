//! Jobs whose transactions come through the queue.

use std::ops::Range;

use pgoutput::Finish;
use schedule::{Event, Job, Mode, Step, Task, Turn};

use super::applier::Applier;
use super::ending::Covered;
use super::inbox::Inbox;
use crate::pg::memory;
use crate::pg::wait::WaitEvent;
use crate::shared::job::Message;
use crate::shared::pool::WorkerState;
use crate::shared::record::{Record, records};

struct Group<'a> {
    transactions: Vec<Transaction>,
    /// The changes and truncations of them all.
    changes: Vec<Record<'a>>,
}

struct Transaction {
    changes: Range<usize>,
    finish: Finish,
}

pub fn apply(applier: &mut Applier, turns: Vec<Turn>, mode: Mode, steps: &[Step], bytes: &[u8]) {
    let group = Group::read(applier, bytes);
    applier.run(Job::new(mode, turns, steps), |applier, task| match task {
        Task::Planned { count } => group.follow_plan(applier, steps, count),
        Task::InOrder { index } => group.apply_one(applier, index),
        Task::Follow => unreachable!("a group is no stream"),
    });
}

impl<'a> Group<'a> {
    fn read(applier: &mut Applier, bytes: &'a [u8]) -> Self {
        let mut group = Self { transactions: Vec::new(), changes: Vec::new() };
        for record in records(bytes) {
            match record {
                Record::Table { .. } => applier.apply(&record),
                Record::Finish(finish) => {
                    let start = group.transactions.last().map_or(0, |last| last.changes.end);
                    let changes = start..group.changes.len();
                    memory::push(&mut group.transactions, Transaction { changes, finish });
                }
                Record::Begin(_) => {}
                _ => memory::push(&mut group.changes, record),
            }
        }
        group
    }

    fn apply_one(&self, applier: &mut Applier, index: usize) {
        let Transaction { changes, finish } = &self.transactions[index];
        applier.begin((*finish).into());
        self.changes[changes.clone()].iter().for_each(|change| applier.apply(change));
        applier.end(finish, Covered::one(finish));
    }

    /// Applies the first `count` transactions as the leader planned, and ends them as one.
    fn follow_plan(&self, applier: &mut Applier, steps: &[Step], count: usize) {
        let transactions = &self.transactions[..count];
        applier.begin(transactions[0].finish.into());
        for step in steps.iter().take_while(|step| (step.transaction as usize) < count) {
            let transaction = &transactions[step.transaction as usize];
            let Record::Change { table, kind, body } =
                self.changes[transaction.changes.start + step.change as usize]
            else {
                unreachable!("a transaction that truncates runs alone");
            };
            applier.attempt.keep_time();
            applier.attempt.location.transaction.set(transaction.finish.into());
            if !applier.attempt.slot().order.has_finished(step.after) {
                applier.write_all_staged();
                applier
                    .attempt
                    .meet(Event::Dependency(step.after), "an earlier group has been given back");
            }
            applier.change(table, kind, body, step.folded);
        }
        let covered = transactions
            .iter()
            .map(|transaction| Covered::one(&transaction.finish).transactions)
            .sum();
        let finish = &transactions[count - 1].finish;
        applier.end(finish, Covered { transactions: covered, ..Covered::one(finish) });
    }
}

/// Applies a transaction as its parts arrive, starting with the one in the inbox.
pub fn apply_large(applier: &mut Applier, turn: Turn, inbox: &mut Inbox) {
    applier.run(Job::passing(turn), |applier, _| {
        // The start of a record whose rest has yet to come.
        let mut cut = Vec::new();
        loop {
            let Message::Large { records: mut part, .. } = inbox.message() else {
                unreachable!("nothing is assigned until a large transaction has ended");
            };
            if let Some(len) = Record::len_at(&cut) {
                let rest;
                (rest, part) = part.split_at(part.len().min(len - cut.len()));
                cut.extend_from_slice(rest);
                if cut.len() == len {
                    records(&std::mem::take(&mut cut)).for_each(|record| applier.apply(&record));
                }
            }
            while let Some(record) = Record::read(&mut part) {
                if let Record::Finish(finish) = record {
                    return applier.end(&finish, Covered::one(&finish));
                }
                applier.apply(&record);
            }
            if let Some(len) = Record::len_at(part) {
                memory::reserve(&mut cut, len);
                cut.extend_from_slice(part);
            }
            applier.attempt.wait_until(WorkerState::Input, WaitEvent::WorkerInput, || inbox.poll());
        }
    });
}
