//! Settles a transaction that was set aside, in the caller's backend and transaction.
//!
//! | File | Its part in a replay |
//! |---|---|
//! | `stored.rs` | finds the transaction in the log, and marks it there |
//! | `change.rs` | makes a change of each of its rows |
//! | `applier.rs`, `tables.rs`, `rows.rs` | apply those as a worker would |
//! | `deferred.rs` | fires the triggers that a worker would at its commit |
//! | `age.rs` | tells whether a local row is newer than the transaction |
//! | `history.rs` | finds what the log says of the same keys |
//! | `workers.rs` | waits for what apply has yet to put into the log |
//! | `witness.rs` | asks the publisher, where the local rows cannot tell |
//! | `refusal.rs` | collects what these object to |
//!
//! Rows are written first and judged by the log afterwards, since from then on apply has to wait for
//! them. A refusal is an error, which takes them back.

mod age;
mod applier;
mod change;
mod deferred;
mod history;
mod refusal;
mod rows;
mod stored;
mod tables;
mod witness;
mod workers;

use pgoutput::Lsn;

use self::applier::Applier;
use self::refusal::Objections;
use self::stored::Stored;
use self::tables::Touched;
use crate::log_table::LogTable;
use crate::pg::transaction::Open;
use crate::pg::{privilege, stand_in};

/// Call this or [`discard`] with the subscription [locked](stand_in::lock).
pub fn replay(log: &LogTable, finish_lsn: Lsn, overwrite: bool) {
    let caller = privilege::current_user();
    stand_in::run(log.subscription(), |open| {
        let stored = Stored::find(log, finish_lsn);
        let header = stored.header();
        let xid = open.subtransaction_id();
        let mut objections = Objections::new(&stored);
        let applier = Applier::new(open, &stored, &header, caller, overwrite);
        let tables = applier.run(&mut objections);
        if !overwrite {
            judge(open, &stored, &tables, &mut objections);
        }
        deferred::fire();
        stored.mark_replayed(xid, header.changes);
    });
}

pub fn discard(log: &LogTable, finish_lsn: Lsn) {
    stand_in::run(log.subscription(), |_| Stored::find(log, finish_lsn).mark_discarded());
}

/// Raises an error unless what has been written is the latest state of each row.
fn judge(open: Open<'_>, stored: &Stored<'_>, tables: &[Touched], objections: &mut Objections<'_>) {
    if objections.is_empty() {
        workers::await_conflicts(stored, tables);
    }
    tables.iter().for_each(|table| history::object_to_later(stored, table, objections));
    objections.raise_any();
    witness::ask(open, stored, tables, objections);
    objections.raise_any();
    tables.iter().for_each(Touched::warn_of_unseen_writes);
}
