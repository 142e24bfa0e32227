//! Jobs whose transactions come through the queue.

use std::ops::Range;

use pgoutput::Finish;
use schedule::{Mode, Step, Turn};

use super::applier::{Applier, StartOver};
use super::attempt::Footing;
use super::ending::Covered;
use super::inbox::Inbox;
use crate::pg::wait::WaitEvent;
use crate::shared::job::Message;
use crate::shared::pool::WorkerState;
use crate::shared::record::{Record, records};

/// Of transactions that commit one by one, only the first can run ahead of its turn. That pays if
/// it is at least one part in this many of the group.
const WORTH_A_HEAD_START: usize = 4;

struct Group<'a> {
    transactions: Vec<Transaction>,
    /// The changes and truncations of them all.
    changes: Vec<Record<'a>>,
}

struct Transaction {
    changes: Range<usize>,
    finish: Finish,
}

/// Returns the last turn.
pub fn apply(applier: &mut Applier, first: Turn, mode: Mode, steps: &[Step], bytes: &[u8]) -> Turn {
    let group = Group::read(applier, bytes);
    let (count, predecessor) = (group.transactions.len(), first.previous());
    // What is tried ahead of its turn. The rest is the oldest by the time that it starts.
    let ahead = match mode {
        Mode::Merged if count > 1 => Some((Footing::Merged(predecessor), count)),
        Mode::Merged
            if steps.iter().enumerate().any(|(index, step)| step.change as usize != index) =>
        {
            Some((Footing::Merged(predecessor), 1))
        }
        _ if mode == Mode::Alone || applier.attempt.has_finished(predecessor) => None,
        // Waiting in an open transaction keeps the earlier workers from pruning their hot rows.
        _ if group.transactions[0].changes.len() * WORTH_A_HEAD_START < group.changes.len() => None,
        _ => Some((Footing::Ahead(predecessor), 1)),
    };
    let done = ahead.map_or(0, |(footing, count)| {
        match applier.try_as(footing, |applier| group.follow(applier, steps, first, count)) {
            Ok(()) => count,
            Err(StartOver) => 0,
        }
    });
    for (index, transaction) in group.transactions.iter().enumerate().skip(done) {
        let turn = first.plus(index);
        applier.exactly(turn, |applier| {
            applier.begin(transaction.finish.into());
            group.changes[transaction.changes.clone()]
                .iter()
                .for_each(|change| applier.apply(change));
            applier.end(&transaction.finish, Covered::one(turn, &transaction.finish));
        });
    }
    first.plus(count - 1)
}

impl<'a> Group<'a> {
    fn read(applier: &mut Applier, bytes: &'a [u8]) -> Self {
        let mut group = Self { transactions: Vec::new(), changes: Vec::new() };
        for record in records(bytes) {
            match record {
                Record::Table { .. } => applier.apply(&record),
                Record::Finish(finish) => {
                    let start = group.transactions.last().map_or(0, |last| last.changes.end);
                    group
                        .transactions
                        .push(Transaction { changes: start..group.changes.len(), finish });
                }
                Record::Begin(_) => {}
                _ => group.changes.push(record),
            }
        }
        group
    }

    /// Applies the first `count` transactions as the leader planned, and ends them as one.
    fn follow(&self, applier: &mut Applier, steps: &[Step], first: Turn, count: usize) {
        let transactions = &self.transactions[..count];
        applier.begin(transactions[0].finish.into());
        for step in steps.iter().take_while(|step| (step.transaction as usize) < count) {
            let transaction = &transactions[step.transaction as usize];
            let Record::Change { table, kind, body } =
                self.changes[transaction.changes.start + step.change as usize]
            else {
                unreachable!("a transaction that truncates runs alone");
            };
            applier.attempt.location.transaction.set(transaction.finish.into());
            if !applier.attempt.has_finished(step.after) {
                applier.write_all_staged();
                applier.attempt.await_turn(step.after, WorkerState::Dependency);
            }
            applier.change(table, kind, body, step.folded);
        }
        let turn = first.plus(count - 1);
        let covered = transactions
            .iter()
            .map(|transaction| Covered::one(turn, &transaction.finish).transactions)
            .sum();
        let finish = &transactions[count - 1].finish;
        applier.end(finish, Covered { transactions: covered, ..Covered::one(turn, finish) });
    }
}

/// Applies a transaction as its parts arrive, starting with the one in the inbox. It is the
/// oldest, and cannot be redone. Returns `turn`.
pub fn apply_large(applier: &mut Applier, turn: Turn, inbox: &mut Inbox) -> Turn {
    let result = applier.try_as(Footing::Exact, |applier| {
        loop {
            let Message::Large { records: part, .. } = inbox.message() else {
                unreachable!("nothing is assigned until a large transaction has ended");
            };
            for record in records(part) {
                if let Record::Finish(finish) = record {
                    return applier.end(&finish, Covered::one(turn, &finish));
                }
                applier.apply(&record);
            }
            applier.attempt.wait_until(WorkerState::Input, WaitEvent::WorkerInput, || inbox.poll());
        }
    });
    assert!(result.is_ok(), "an exact attempt does not start over");
    turn
}
