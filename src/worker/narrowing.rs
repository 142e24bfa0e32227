//! Takes the columns that the option `dropped_columns` covers out of a table's description and out of
//! its changes. What applies a change then knows only the columns that are left.
//!
//! The leader's keys, read-ahead and a transaction that is set aside go by the changes as they came.

use hashbrown::HashSet;
use pgoutput::{Column, OwnedTuple, Relation, Row, Tuple};

use crate::pg::catalog::{DroppedColumns, TableFacts};
use crate::pg::error::Report;
use crate::pg::memory;
use crate::pg::text::{Text, text};
use crate::settings::dropped;

pub struct Narrowing {
    /// For each of the publisher's columns.
    is_kept: Vec<bool>,
}

impl Narrowing {
    /// `None` if the table, which must be locked, has all the columns. It is an error if it lacks one
    /// that cannot be passed over.
    pub fn new(facts: &TableFacts, remote: &Relation<'_>) -> Option<Self> {
        let local: HashSet<_> = facts.columns.iter().map(|local| local.name.as_bytes()).collect();
        let is_local = |sent: &Column<'_>| local.contains(sent.name.to_bytes());
        if remote.columns.iter().all(is_local) {
            return None;
        }
        let listed = DroppedColumns::listed(facts.relid);
        let is_missing = |sent: &&Column<'_>| {
            !is_local(sent)
                && !listed.covers(sent.name.to_bytes(), sent.in_identity && !remote.full_identity)
        };
        let missing =
            Vec::from_iter(remote.columns.iter().filter(is_missing).map(|sent| text![sent.name]));
        if !missing.is_empty() {
            refuse(facts, remote, &missing);
        }
        Some(Self { is_kept: remote.columns.iter().map(is_local).collect() })
    }

    /// The Relation message of the columns that are left.
    pub fn message(&self, remote: &Relation<'_>) -> Vec<u8> {
        Relation { columns: self.kept(remote.columns.iter().copied()), ..*remote }.to_bytes()
    }

    /// Lends `body` a copy of `row` that has the values of those columns.
    #[cold]
    pub fn with_row<T>(&self, row: &Row<'_>, body: impl FnOnce(Row<'_>) -> T) -> T {
        let copy = |tuple: Tuple<'_>| {
            OwnedTuple::new(&self.kept(tuple.values())).unwrap_or_else(|| memory::exhausted())
        };
        match *row {
            Row::Insert { new } => body(Row::Insert { new: copy(new).as_tuple() }),
            Row::Update { old, new } => {
                let (old, new) = (old.map(copy), copy(new));
                body(Row::Update {
                    old: old.as_ref().map(OwnedTuple::as_tuple),
                    new: new.as_tuple(),
                })
            }
            Row::Delete { old } => body(Row::Delete { old: copy(old).as_tuple() }),
        }
    }

    fn kept<T>(&self, all: impl Iterator<Item = T>) -> Vec<T> {
        all.zip(&self.is_kept).filter_map(|(item, is_kept)| is_kept.then_some(item)).collect()
    }
}

/// Raises stock's error, with a hint.
fn refuse(facts: &TableFacts, remote: &Relation<'_>, missing: &[Text]) -> ! {
    let message = text![
        "logical replication target relation \"",
        remote.namespace,
        ".",
        remote.name,
        "\" is missing replicated ",
        if missing.len() == 1 { "column: " } else { "columns: " },
        Text::join(missing.iter().map(|name| text!["\"", name, "\""]), ", ")
    ];
    Report::unfit(message).hint(dropped::offer(facts.relid, missing).unwrap_or_default()).raise()
}
