//! Inserts, updates and deletes, as stock apply does them.

use pgoutput::{Change, Tuple};
use schedule::Event;
use schedule::resolution::{ConflictKind, Outcome, Resolution};

use super::attempt::Attempt;
use super::conflict::{Conflict, Local};
use super::known::LocalTable;
use super::tables::OpenTable;
use crate::failpoint;
use crate::pg::compat;
use crate::pg::executor::{Access, Incoming, Leaf, Row, Side, Table};
use crate::pg::invalidation::Source;

/// Writes to one open table, as the user that its code runs as.
pub struct RowWriter<'a> {
    pub(super) attempt: &'a mut Attempt,
    pub(super) table: &'a Table,
    local: &'a LocalTable,
    /// Whether the change stands in for others, whose conflicts would go unreported.
    is_folded: bool,
}

/// An update, decoded and in the format of the leaf where its row should be.
#[derive(Clone, Copy)]
pub(super) struct Update<'a, 'b> {
    pub(super) leaf: &'a Leaf,
    pub(super) search: Row<'a>,
    pub(super) remote: Row<'a>,
    /// `remote` in the table's own format.
    pub(super) decoded: Row<'a>,
    pub(super) incoming: Incoming<'b>,
}

/// The values that a change sets, if it is an update.
#[inline]
pub fn updated_values<'a>(row: &pgoutput::Row<'a>, resolution: Resolution) -> Option<Incoming<'a>> {
    let pgoutput::Row::Update { old, new } = *row else { return None };
    // When the publisher's row is to win, the local row's value of a column will not do.
    Some(Incoming { tuple: new, spare: old.filter(|_| resolution.upserts()) })
}

impl<'a> RowWriter<'a> {
    pub fn new(attempt: &'a mut Attempt, open: &'a OpenTable) -> Self {
        Self { attempt, table: &open.table, local: &open.local, is_folded: false }
    }

    #[inline]
    pub fn apply(mut self, change: &Change<'_>, is_folded: bool) {
        self.is_folded = is_folded;
        match change.row {
            pgoutput::Row::Insert { new } => self.insert(new, change.body.len()),
            pgoutput::Row::Update { old, .. } => {
                let incoming = updated_values(&change.row, self.attempt.resolution());
                self.update(old, incoming.expect("it is an update"));
            }
            pgoutput::Row::Delete { old } => self.delete(old),
        }
        self.table.end_change();
    }

    pub fn write_staged(mut self) {
        self.table.leaves().for_each(|leaf| self.write_batch(leaf));
        self.table.end_change();
    }

    fn insert(&mut self, new: Tuple<'_>, bytes: usize) {
        let row = self.decode(Side::New, new.into());
        self.table.fill_defaults(row);
        let Some((leaf, row)) = self.prepare_insert(row) else { return };
        if self.table.is_partitioned() && !self.attempt.is_grouping {
            self.end_other_runs(leaf);
        }
        if self.attempt.resolution().upserts() {
            self.upsert(leaf, row, None);
        } else if self.local.is_serial || leaf.has_triggers() || !leaf.has_inserted() {
            self.insert_now(leaf, row);
        } else if leaf.stage(row, bytes) {
            self.write_batch(leaf);
        }
    }

    /// Takes a row in the table's format as far as it goes before being stored, unless a trigger
    /// cancels the insert.
    #[inline]
    pub(super) fn prepare_insert(&mut self, row: Row<'a>) -> Option<(&'a Leaf, Row<'a>)> {
        let leaf = self.route(row);
        let row = leaf.convert(Side::New, row);
        leaf.require(Access::Insert);
        leaf.before_insert(row).then(|| {
            leaf.complete(row, false);
            (leaf, row)
        })
    }

    fn insert_now(&mut self, leaf: &'a Leaf, row: Row<'a>) {
        let suspects = leaf.insert(row);
        if suspects.any {
            self.settle_clashes(leaf, row, None);
        }
        leaf.after_insert(row, suspects);
    }

    fn write_batch(&mut self, leaf: &'a Leaf) {
        leaf.insert_staged(|row, may_clash| {
            if may_clash {
                self.settle_clashes(leaf, row, None);
            }
            self.attempt.keep_time();
        });
    }

    /// Writes what is staged for other partitions, so that decoding sees the publisher's order.
    fn end_other_runs(&mut self, next: &Leaf) {
        for leaf in self.table.leaves().filter(|leaf| !std::ptr::eq(*leaf, next)) {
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

        if resolution == Resolution::LastUpdateWins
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
        if !self.remove(leaf, found) {
            return false;
        }
        if let Some((leaf, row)) = self.prepare_insert(moved) {
            if self.attempt.resolution().upserts() {
                self.upsert(leaf, row, None);
            } else {
                self.insert_now(leaf, row);
            }
        }
        true
    }

    fn delete(&mut self, old: Tuple<'_>) {
        let old = self.decode(Side::Old, old.into());
        let (leaf, search) = self.aim(old);
        loop {
            let Some(found) = self.find(leaf, search) else {
                let (kind, search) = (ConflictKind::DeleteMissing, Some(search));
                self.report(Conflict {
                    kind,
                    outcome: Outcome::Skipped,
                    leaf,
                    search,
                    remote: None,
                    local: Local::Missing,
                });
                break;
            };
            if self
                .contest(leaf, found, search, None)
                .is_some_and(|wins| !wins || self.remove(leaf, found))
            {
                break;
            }
        }
        leaf.let_go();
    }

    /// False if `found` is no longer current. Unless `is_update`, the change was an insert.
    #[inline]
    pub(super) fn overwrite(
        &mut self,
        leaf: &'a Leaf,
        found: Row<'a>,
        new: Row<'a>,
        is_update: bool,
    ) -> bool {
        leaf.require(Access::Update);
        if !leaf.before_update(found, new) {
            return true;
        }
        leaf.complete(new, is_update);
        let Some(suspects) = leaf.update(found, new) else { return false };
        if suspects.any {
            self.settle_clashes(leaf, new, Some(found));
        }
        leaf.after_update(found, new, suspects);
        true
    }

    /// False if `found` is no longer current.
    pub(super) fn remove(&mut self, leaf: &Leaf, found: Row<'_>) -> bool {
        leaf.require(Access::Delete);
        if !leaf.before_delete(found) {
            return true;
        }
        let is_deleted = leaf.delete(found);
        if is_deleted {
            leaf.after_delete(found);
        }
        is_deleted
    }

    #[inline]
    pub(super) fn find(&mut self, leaf: &'a Leaf, search: Row<'_>) -> Option<Row<'a>> {
        self.attempt.believe(|| leaf.find(search), Option::is_none)
    }

    /// The leaf in which to look for a row, and the row in its format.
    #[inline]
    fn aim(&mut self, row: Row<'a>) -> (&'a Leaf, Row<'a>) {
        let leaf = self.route(row);
        leaf.require_identity();
        leaf.require(Access::Select);
        (leaf, leaf.convert(Side::Old, row))
    }

    #[inline]
    fn route(&mut self, row: Row<'_>) -> &'a Leaf {
        let leaf = self.table.route(row);
        failpoint::may_invalidate("after_route");
        // A partition is locked only now, and so may have been altered since it was described.
        let may_differ = || {
            self.table.is_partitioned()
                && self.local.validity.predates(Source::Relation(leaf.relid()))
        };
        if !self.local.is_serial && (leaf.has_triggers() || may_differ()) {
            self.attempt.meet(Event::NeedsOrder, "a partition has been altered");
        }
        leaf
    }

    #[inline]
    fn decode(&self, side: Side, incoming: Incoming<'_>) -> Row<'a> {
        self.table.decode(side, incoming, &self.attempt.location.column)
    }

    pub(super) fn report(&mut self, conflict: Conflict<'_>) {
        let finding = conflict.describe(self.attempt);
        self.attempt.report(finding, self.is_folded);
    }
}
