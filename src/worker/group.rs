//! Jobs whose transactions come through the queue.

use std::ops::Range;

use pgoutput::Finish;
use schedule::{Mode, Step, Turn};

use super::applier::{Applier, StartOver};
use super::attempt::{Footing, Recalled};
use super::ending::Covered;
use super::inbox::Inbox;
use crate::pg::memory;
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

/// Returns the last turn that it has finished. The leader takes back any others.
pub fn apply(
    applier: &mut Applier,
    first: Turn,
    mode: Mode,
    steps: &[Step],
    bytes: &[u8],
) -> Option<Turn> {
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
    let mut done = ahead.map_or(0, |(footing, count)| {
        match applier.try_as(footing, |applier| group.follow(applier, steps, first, count)) {
            Ok(()) => count,
            Err(StartOver) => 0,
        }
    });
    for transaction in &group.transactions[done..] {
        let turn = first.plus(done);
        if mode != Mode::Alone && done > 0 && applier.attempt.has_overrun() {
            applier.attempt.recall(turn);
            break;
        }
        let result = applier.exactly(turn, |applier| {
            applier.begin(transaction.finish.into());
            group.changes[transaction.changes.clone()]
                .iter()
                .for_each(|change| applier.apply(change));
            applier.end(&transaction.finish, Covered::one(turn, &transaction.finish));
        });
        match result {
            Ok(()) => done += 1,
            Err(Recalled) => break,
        }
    }
    (done > 0).then(|| predecessor.plus(done))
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

    /// Applies the first `count` transactions as the leader planned, and ends them as one.
    fn follow(&self, applier: &mut Applier, steps: &[Step], first: Turn, count: usize) {
        let transactions = &self.transactions[..count];
        if count > 1 {
            applier.attempt.limit_time();
        }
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
                    return applier.end(&finish, Covered::one(turn, &finish));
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
    assert!(result.is_ok(), "an exact attempt does not start over");
    turn
}
