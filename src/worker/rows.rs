//! Inserts, updates and deletes, as stock apply does them.

use pgoutput::{Change, Tuple};
use schedule::resolution::{ConflictKind, Outcome, Resolution};

use super::conflict::{Conflict, Local};
use super::deferrable::Old;
use super::resolve::Update;
use super::writer::RowWriter;
use crate::pg::compat;
use crate::table::{Incoming, Leaf, Row, Side};

/// The values that a change sets, if it is an update.
#[inline]
pub fn updated_values<'a>(row: &pgoutput::Row<'a>, resolution: Resolution) -> Option<Incoming<'a>> {
    let pgoutput::Row::Update { old, new } = *row else { return None };
    // When the publisher's row is to win, the local row's value of a column will not do.
    Some(Incoming { tuple: new, spare: old.filter(|_| resolution.upserts()) })
}

impl<'a> RowWriter<'a> {
    #[inline]
    pub fn apply(mut self, change: &Change<'a>, is_folded: bool) {
        (self.is_folded, self.sent) = (is_folded, Some(*change));
        match change.row {
            pgoutput::Row::Insert { new } => self.insert(new, change.body.len()),
            pgoutput::Row::Update { old, .. } => {
                let incoming = updated_values(&change.row, self.attempt.resolution());
                self.update(old, incoming.expect("it is an update"));
            }
            pgoutput::Row::Delete { old } => self.delete(old),
        }
    }

    pub fn look_up(mut self, change: &Change<'_>) {
        let tuple = change.row.old_tuple().or(change.row.new_tuple()).expect("a change has a row");
        let (leaf, search) = self.aim(self.decode(Side::Old, tuple.into()));
        if self.deferrable_key(leaf).is_none() {
            leaf.find(search, |_| true);
            leaf.let_go();
        }
    }

    pub fn write_batches(mut self) {
        self.table.leaves().for_each(|leaf| self.write_batch(leaf));
    }

    fn insert(&mut self, new: Tuple<'_>, bytes: usize) {
        let row = self.decode(Side::New, new.into());
        self.table.fill_defaults(row);
        let Some((leaf, row)) = self.prepare_insert(row) else { return };
        if self.table.is_partitioned() && !self.attempt.is_grouping {
            self.end_other_runs(leaf);
        }
        if !self.may_insert_first(leaf) {
            self.upsert(leaf, row, None);
        } else if self.local.runs_queries()
            || !leaf.takes_batches()
            || self.attempt.job().is_salvaging()
        {
            leaf.insert(row, |may_clash| self.vet(leaf, row, may_clash));
        } else if leaf.stage(row, bytes) {
            self.make_room(leaf);
        }
    }

    /// Empties a full batch. If it can, it leaves the rows to be indexed with those that follow.
    fn make_room(&mut self, leaf: Leaf<'a>) {
        let room = self.attempt.room_for_sorting();
        if room > 0 && self.table.unindexed_bytes() >= room {
            self.table.leaves().for_each(|leaf| self.write_batch(leaf));
        } else if room == 0 || !leaf.defer_staged() {
            self.write_batch(leaf);
        }
    }

    fn write_batch(&mut self, leaf: Leaf<'a>) {
        let sent = self.sent.take();
        leaf.insert_staged(|row, may_clash| {
            self.vet(leaf, row, may_clash);
            self.attempt.keep_time();
        });
        self.sent = sent;
    }

    /// Writes what is staged for other partitions, so that decoding sees the publisher's order.
    fn end_other_runs(&mut self, next: Leaf<'a>) {
        for leaf in self.table.leaves().filter(|leaf| leaf.relid() != next.relid()) {
            self.write_batch(leaf);
            leaf.end_run();
        }
    }

    fn update(&mut self, old: Option<Tuple<'_>>, incoming: Incoming<'_>) {
        let resolution = self.attempt.resolution();
        self.table.declare_updated_columns(Some(incoming));
        let old = old.map(|old| self.decode(Side::Old, old.into()));
        let aimed = old.map(|old| self.aim(old));
        // Where stock has no conflict to describe, it never reads the new values of a missing row,
        // and so cannot fail on them.
        let mut found = None;
        if let Some((leaf, search)) =
            aimed.filter(|_| !compat::REPORTS_CONFLICTS && !resolution.upserts())
        {
            found = self.find(leaf, search);
            if found.is_none() {
                self.skip_missing(leaf, search);
                return leaf.let_go();
            }
        }
        let decoded = self.decode(Side::New, incoming);
        let (leaf, search) = aimed.unwrap_or_else(|| self.aim(decoded));
        let remote = if old.is_some() { leaf.convert(Side::New, decoded) } else { search };
        let update = Update { leaf, search, remote, decoded, incoming };

        if let Some(key) = self.deferrable_key(leaf) {
            self.update_by(key, update);
        } else if resolution == Resolution::LastUpdateWins
            && old.is_some()
            && !leaf.same_key(search, remote)
        {
            self.change_key(update);
        } else {
            while !self.try_update(update, found.take()) {}
        }
        leaf.let_go();
    }

    /// False if someone else changed the row first.
    #[inline]
    fn try_update(&mut self, update: Update<'a, '_>, found: Option<Row<'a>>) -> bool {
        let Update { leaf, search, remote, incoming, .. } = update;
        let Some(found) = found.or_else(|| self.find(leaf, search)) else {
            self.update_missing(update);
            return true;
        };
        match self.contest(leaf, found, search, Some(remote)) {
            Some(true) => {}
            lost_or_changed => return lost_or_changed.is_some(),
        }
        let merged = leaf.merge(found, remote, Some(incoming));
        if leaf.admits(merged) {
            return self.overwrite(leaf, found, merged, true);
        }
        let moved = self.table.lift(leaf, merged);
        if !leaf.delete(found) {
            return false;
        }
        if let Some((leaf, row)) = self.prepare_insert(moved) {
            if self.attempt.resolution().upserts() {
                self.upsert(leaf, row, None);
            } else {
                leaf.insert(row, |may_clash| self.vet(leaf, row, may_clash));
            }
        }
        true
    }

    fn delete(&mut self, old: Tuple<'_>) {
        let old = self.decode(Side::Old, old.into());
        let (leaf, search) = self.aim(old);
        if let Some(key) = self.deferrable_key(leaf) {
            return match self.find_old(key, search, None) {
                Old::Yields(found) => _ = leaf.delete(found),
                Old::Stays(_) => {}
                Old::Missing(_) => self.skip_delete(leaf, search),
            };
        }
        loop {
            let Some(found) = self.find(leaf, search) else {
                self.skip_delete(leaf, search);
                break;
            };
            if self
                .contest(leaf, found, search, None)
                .is_some_and(|wins| !wins || leaf.delete(found))
            {
                break;
            }
        }
        leaf.let_go();
    }

    fn skip_delete(&mut self, leaf: Leaf<'a>, search: Row<'a>) {
        let (kind, outcome, search) = (ConflictKind::DeleteMissing, Outcome::Skipped, Some(search));
        self.report(Conflict { kind, outcome, leaf, search, remote: None, local: Local::Missing });
    }
}
