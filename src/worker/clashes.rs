//! Writing a row whose unique values others may hold.

use schedule::Event;
use schedule::resolution::{ConflictKind, Outcome};

use super::conflict::{Conflict, Local};
use super::writer::RowWriter;
use crate::pg::SqlState;
use crate::pg::error::Report;
use crate::table::{Clash, Leaf, Row};

impl<'a> RowWriter<'a> {
    /// False if `found` is no longer current. Unless `is_update`, the change was an insert.
    #[inline]
    pub fn overwrite(
        &mut self,
        leaf: Leaf<'a>,
        found: Row<'a>,
        new: Row<'a>,
        is_update: bool,
    ) -> bool {
        let is_retained = self.attempt.standstill.has_lasted();
        leaf.update(found, new, is_update, is_retained, || {
            self.settle_clashes(leaf, new, Some(found))
        })
    }

    /// Deals with any other row that holds a unique value of `row`, which has just been inserted,
    /// or has replaced `old`.
    pub fn settle_clashes(&mut self, leaf: Leaf<'a>, row: Row<'_>, old: Option<Row<'_>>) {
        let clashes = loop {
            let clashes =
                self.attempt.believe(|| leaf.clashes(row, true), |clashes| !clashes.is_empty());
            if !self.attempt.resolution().evicts()
                || clashes.iter().all(|clash| leaf.lock(clash.holder))
            {
                break clashes;
            }
        };
        let kind = match (clashes.len(), old) {
            (0, _) => return,
            (1, None) => ConflictKind::InsertExists,
            (1, Some(_)) => ConflictKind::UpdateExists,
            _ => ConflictKind::MultipleUniqueConflicts,
        };
        let (remote, local) = (Some(row), Local::Clashes(&clashes));
        self.evict_or_fail(
            Conflict { kind, outcome: Outcome::Applied, leaf, search: old, remote, local },
            row,
            &clashes,
        );
    }

    /// Deletes the locked rows in `row`'s way, where the resolution allows, or else stops apply.
    pub fn evict_or_fail(&mut self, conflict: Conflict<'_>, row: Row<'_>, clashes: &[Clash<'_>]) {
        let why = "a unique value is taken";
        // A group that fails for its data may be redone in parts, and not singly.
        if self.attempt.job().is_merged() && !self.attempt.resolution().evicts() {
            Report::new(SqlState::ERRCODE_UNIQUE_VIOLATION, why).raise();
        }
        self.attempt.meet(Event::NeedsOrder, why);
        let leaf = conflict.leaf;
        if self.attempt.resolution().evicts() {
            for (index, clash) in clashes.iter().enumerate() {
                if !clashes[..index]
                    .iter()
                    .any(|earlier| earlier.holder.place() == clash.holder.place())
                {
                    leaf.delete(clash.holder);
                }
            }
            // A trigger may have kept a row from being deleted.
            if !leaf.has_triggers() || clashes.iter().all(|clash| !leaf.is_current(clash.holder)) {
                return self.report(conflict);
            }
        }
        let conflict = Conflict { outcome: Outcome::Error, ..conflict };
        self.fail(conflict, leaf.duplicate_key(row, &clashes[0]))
    }
}
