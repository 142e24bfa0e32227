//! Puts the publisher's rows into a table that has rows of its own.

use std::cell::Cell;

use hashbrown::HashMap;
use pgoutput::{Timestamp, Tuple};
use schedule::resolution::copied_row_wins;

use super::peer::Clock;
use super::rest::Matched;
use crate::pg::error::Report;
use crate::pg::executor::Place;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, origin, xact};
use crate::table::{Clash, Holder, Leaf, Row, Side, Table};

/// About what it takes to remember one row of a table without a key.
const KEYLESS_ROW_BYTES: usize = 128;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub inserted: u64,
    pub equal: u64,
    pub replaced: u64,
    pub newer_here: u64,
    pub evicted: u64,
}

pub struct Merger {
    label: Text,
    /// `None` if the publisher's row always wins, even over others that hold its unique values.
    clock: Option<Clock>,
    is_pair: bool,
    /// For each leaf without a key, the local rows that have found no twin yet, by their fingerprints.
    unmatched: HashMap<Oid, HashMap<u128, Vec<Place>>>,
    /// How many more such rows there is memory for.
    room: usize,
    /// Kept only in a pair.
    pub matched: Matched,
    pub counts: Counts,
}

impl Merger {
    pub fn new(label: Text, clock: Option<Clock>, is_pair: bool, memory_limit: usize) -> Self {
        let (unmatched, matched, counts) = Default::default();
        let room = memory_limit / KEYLESS_ROW_BYTES;
        Self { label, clock, is_pair, unmatched, room, matched, counts }
    }

    /// `time` is when the row was written. While a value is being read, `column` says which.
    pub fn merge(
        &mut self,
        table: &Table<'_>,
        tuple: Tuple<'_>,
        time: Option<Timestamp>,
        column: &Cell<Option<usize>>,
    ) {
        let row = table.decode(Side::New, tuple.into(), column);
        table.fill_defaults(row);
        let leaf = table.route(row);
        let row = leaf.convert(Side::New, row);
        let deferrable = leaf.deferrable_key();
        let find = || match deferrable {
            Some(key) => key.holder(row, Holder::Other, |_| ()).map(|holder| key.clash(holder)),
            None => leaf.key_clash(row),
        };
        if self.is_pair && !leaf.has_key() && deferrable.is_none() && self.find_twin(leaf, row) {
            return;
        }
        // A trigger may change the key. In a pair, the other node's row has been through it already, and
        // it fires only for a row that is to be inserted.
        let mut is_prepared = !self.is_pair && leaf.has_triggers_before_inserts();
        if is_prepared && !leaf.prepare_insert(row) {
            return;
        }
        loop {
            if let Some(clash) = find() {
                if self.weigh(table, leaf, clash, row, time) {
                    return;
                }
                continue;
            }
            if !std::mem::replace(&mut is_prepared, true) && !leaf.prepare_insert(row) {
                return;
            }
            if let Some(written) = leaf.insert_tentatively(row, || true) {
                self.counts.inserted += 1;
                return leaf.finish_insert(written, || self.settle_clashes(leaf, row));
            }
        }
    }

    /// Leaves the better of two rows with one key. False if the local one is no longer current.
    fn weigh<'c>(
        &mut self,
        table: &Table<'_>,
        leaf: Leaf<'c>,
        clash: Clash<'c>,
        remote: Row<'c>,
        time: Option<Timestamp>,
    ) -> bool {
        let local = clash.holder;
        // The publisher has both rows, and one would be lost.
        if xact::is_own(local.writer()) && self.clock.is_some() {
            leaf.unique_violation(remote, &clash).raise();
        }
        if leaf.fingerprint(local) == leaf.fingerprint(remote) {
            self.counts.equal += 1;
        } else if !self.wins(time, local) {
            self.counts.newer_here += 1;
        } else {
            table.declare_updated_columns(None);
            let is_replaced = leaf.lock(local) && {
                let new = leaf.merge(local, remote, None);
                leaf.update(local, new, false, false, || self.settle_clashes(leaf, new))
            };
            if !is_replaced {
                return false;
            }
            self.counts.replaced += 1;
        }
        if self.is_pair {
            self.matched.add(leaf.relid(), local.place());
        }
        true
    }

    /// Of the local row, it goes by just what the publisher would read if it were merging.
    fn wins(&self, time: Option<Timestamp>, local: Row<'_>) -> bool {
        let Some(clock) = self.clock else { return true };
        clock.require_times(&self.label);
        let local_time = origin::commit_of(local.writer()).map(|(time, _)| time);
        copied_row_wins(time, local_time, clock.wins_ties)
    }

    /// Deals with the other rows that hold a unique value of one that has just been written.
    fn settle_clashes(&mut self, leaf: Leaf<'_>, row: Row<'_>) {
        let mut evicted = None;
        while let Some(clash) = leaf.clashes(row, true).first() {
            // A trigger may have kept a row from being deleted.
            if self.clock.is_some() || evicted == Some(clash.holder.place()) {
                leaf.unique_violation(row, clash).raise();
            }
            if leaf.lock(clash.holder) && leaf.delete(clash.holder) {
                evicted = Some(clash.holder.place());
                self.counts.evicted += 1;
            }
        }
    }

    /// Pairs a row off with a local one that holds the same, if any is left.
    fn find_twin(&mut self, leaf: Leaf<'_>, row: Row<'_>) -> bool {
        let unmatched = self.unmatched.entry(leaf.relid()).or_insert_with(|| {
            let mut rows = HashMap::<_, Vec<_>>::new();
            leaf.scan_rows(row, |local| {
                self.room = self.room.checked_sub(1).unwrap_or_else(|| too_large(&self.label));
                rows.entry(leaf.fingerprint(local)).or_default().push(local.place());
            });
            rows
        });
        let Some(twin) = unmatched.get_mut(&leaf.fingerprint(row)).and_then(Vec::pop) else {
            return false;
        };
        self.matched.add(leaf.relid(), twin);
        self.counts.equal += 1;
        true
    }
}

fn too_large(label: &Text) -> ! {
    let message = text!["table \"", label, "\" has too many rows to be merged without a key"];
    Report::new(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, message)
        .hint("Add a primary key on both nodes, or increase the subscription's \"memory_limit\".")
        .raise()
}
