//! What happens when the local rows are not as the publisher's change expects.

use std::time::{Duration, Instant};

use schedule::Event;
use schedule::resolution::{ConflictKind, Outcome, Resolution};
use schedule::retention::LocalXid;

use super::conflict::{Conflict, Local};
use super::deferrable::Old;
use super::referee::Referee;
use super::writer::RowWriter;
use crate::pg::error::{Level, Report};
use crate::pg::text::text;
use crate::table::{Clash, DeferrableKey, Incoming, Leaf, Row, Stamp};

/// For this long after a group has had to take an insert back, that table's are all upserts.
const WARINESS: Duration = Duration::from_secs(10);

/// An update, decoded and in the format of the leaf where its row should be.
#[derive(Clone, Copy)]
pub struct Update<'a, 'b> {
    pub leaf: Leaf<'a>,
    pub search: Row<'a>,
    pub remote: Row<'a>,
    /// `remote` in the table's own format.
    pub decoded: Row<'a>,
    pub incoming: Incoming<'b>,
}

/// An update whose row was not there, and which is being applied as an insert.
#[derive(Clone, Copy)]
pub struct Revival {
    deleted: Option<Stamp>,
}

impl<'a> RowWriter<'a> {
    /// Whether the change goes ahead on the row that it found. `None` if that is no longer
    /// current. `remote` is the new row of an update.
    #[inline]
    pub fn contest(
        &mut self,
        leaf: Leaf<'a>,
        found: Row<'a>,
        search: Row<'a>,
        remote: Option<Row<'a>>,
    ) -> Option<bool> {
        let foreign = leaf.foreign_stamp(found);
        let wins = foreign.is_none_or(|stamp| self.overrides(stamp));
        if wins && (foreign.is_some() || leaf.has_triggers_before_changes()) && !leaf.lock(found) {
            return None;
        }
        let Some(stamp) = foreign else { return Some(true) };
        let kind = if remote.is_some() {
            ConflictKind::UpdateOriginDiffers
        } else {
            ConflictKind::DeleteOriginDiffers
        };
        let (outcome, search, local) = (outcome(wins), Some(search), Local::Row(found, stamp));
        self.report(Conflict { kind, outcome, leaf, search, remote, local });
        Some(wins)
    }

    /// Reports an update of a missing row, whose new values have not been read.
    pub fn skip_missing(&mut self, leaf: Leaf<'a>, search: Row<'a>) {
        let revival = Revival { deleted: self.find_deleted(leaf, search) };
        self.report(Conflict {
            remote: None,
            ..revival.conflict(leaf, search, search, Outcome::Skipped)
        });
    }

    pub fn update_missing(&mut self, update: Update<'a, '_>) {
        let Update { leaf, search, remote, decoded, incoming } = update;
        let revival = Revival { deleted: self.find_deleted(leaf, search) };
        let is_revived = self.attempt.resolution().upserts()
            && revival.deleted.is_none_or(|stamp| self.overrides(stamp))
            && self.can_insert(leaf, incoming.is_whole());
        if !is_revived {
            return self.report(revival.conflict(leaf, search, remote, Outcome::Skipped));
        }
        self.table.fill_defaults(decoded);
        if let Some((leaf, row)) = self.prepare_insert(decoded) {
            self.upsert(leaf, row, Some(revival));
        }
    }

    /// Under `last_update_wins` each key has its own history, so a new key is a delete and an
    /// insert, which win or lose by themselves.
    pub fn change_key(
        &mut self,
        Update { leaf, search, remote, decoded, incoming }: Update<'a, '_>,
    ) {
        let (row, revival) = loop {
            let Some(found) = self.find(leaf, search) else {
                let revival = Revival { deleted: self.find_deleted(leaf, search) };
                if !self.can_insert(leaf, incoming.is_whole()) {
                    return self.report(revival.conflict(leaf, search, remote, Outcome::Skipped));
                }
                self.table.fill_defaults(decoded);
                break (decoded, Some(revival));
            };
            let Some(wins) = self.contest(leaf, found, search, Some(remote)) else { continue };
            let row = self.table.lift(leaf, leaf.merge(found, remote, Some(incoming)));
            if !wins || leaf.delete(found) {
                break (row, None);
            }
        };
        if let Some((leaf, row)) = self.prepare_insert(row) {
            self.upsert(leaf, row, revival);
        }
    }

    /// An update that keeps such a key stays one. Any other is a delete and an insert, as above.
    pub fn update_by(&mut self, key: DeferrableKey<'a>, update: Update<'a, '_>) {
        let Update { leaf, search, remote, decoded, incoming } = update;
        let keeps_key = leaf.same_key(search, remote);
        let (row, revival) = match self.find_old(key, search, Some(remote)) {
            Old::Yields(found) => {
                let merged = leaf.merge(found, remote, Some(incoming));
                if keeps_key && leaf.admits(merged) {
                    self.overwrite(leaf, found, merged, true);
                    return;
                }
                let row = self.table.lift(leaf, merged);
                leaf.delete(found);
                (row, None)
            }
            Old::Stays(_) if keeps_key => return,
            Old::Stays(found) => {
                (self.table.lift(leaf, leaf.merge(found, remote, Some(incoming))), None)
            }
            Old::Missing(later) => {
                let revival =
                    Revival { deleted: later.or_else(|| self.find_deleted(leaf, search)) };
                if (keeps_key && later.is_some()) || !self.can_insert(leaf, incoming.is_whole()) {
                    return self.report(revival.conflict(leaf, search, remote, Outcome::Skipped));
                }
                self.table.fill_defaults(decoded);
                (decoded, Some(revival))
            }
        };
        if let Some((leaf, row)) = self.prepare_insert(row) {
            self.upsert(leaf, row, revival);
        }
    }

    /// An update that lacks a value cannot become an insert: NULL must never stand in for it.
    fn can_insert(&mut self, leaf: Leaf<'a>, is_whole: bool) -> bool {
        if !is_whole {
            self.attempt.meet(Event::NeedsOrder, "an update cannot become an insert");
            Report::plain(text![
                "could not restore a row of relation \"",
                leaf.qualified_name(),
                "\""
            ])
            .detail("The update left a TOASTed value unchanged, so the publisher did not send it.")
            .hint(
                "Set REPLICA IDENTITY FULL on the published table, and on each of its partitions.",
            )
            .log(Level::Warning);
        }
        is_whole
    }

    /// Inserts a complete row, or resolves its conflict with the row that has or had its key.
    pub fn upsert(&mut self, leaf: Leaf<'a>, row: Row<'a>, revival: Option<Revival>) {
        if let Some(key) = self.deferrable_key(leaf) {
            if let (true, Some(revival)) = (self.add(key, row), revival) {
                self.report(revival.conflict(leaf, row, row, Outcome::Applied));
            }
            return;
        }
        loop {
            let clashes =
                self.attempt.believe(|| leaf.clashes(row, false), |clashes| !clashes.is_empty());
            if let Some(existing) = clashes.iter().find(|clash| clash.on_key) {
                if self.try_replace(leaf, row, existing, &clashes) {
                    return;
                }
                continue;
            }
            // The check is made again once the key is held: in between, a local transaction may
            // insert and delete it.
            let newer_delete = |writer: &Self| {
                let is_timed =
                    writer.attempt.resolution() == Resolution::LastUpdateWins && leaf.has_key();
                is_timed
                    .then(|| writer.find_deleted(leaf, row))?
                    .filter(|stamp| !writer.overrides(*stamp))
            };
            if let deleted @ Some(_) = newer_delete(self) {
                return self.report(Revival { deleted }.conflict(leaf, row, row, Outcome::Skipped));
            }
            if let Some(written) = leaf.insert_tentatively(row, || newer_delete(self).is_none()) {
                if let Some(revival) = revival {
                    self.report(revival.conflict(leaf, row, row, Outcome::Applied));
                }
                return leaf.finish_insert(written, || self.settle_clashes(leaf, row, None));
            }
        }
    }

    /// Turns an insert into an update of the row that has its key, if it wins. False if any of the
    /// rows in its way is no longer current.
    fn try_replace(
        &mut self,
        leaf: Leaf<'a>,
        row: Row<'a>,
        existing: &Clash<'a>,
        clashes: &[Clash<'a>],
    ) -> bool {
        if !clashes.iter().all(|clash| leaf.lock(clash.holder)) {
            return false;
        }
        let others: Vec<Clash<'a>> = clashes
            .iter()
            .filter(|clash| clash.holder.place() != existing.holder.place())
            .copied()
            .collect();
        let wins = leaf.foreign_stamp(existing.holder).is_none_or(|stamp| self.overrides(stamp));
        let (kind, local) = match wins && !others.is_empty() {
            true => (ConflictKind::MultipleUniqueConflicts, Local::Clashes(clashes)),
            false => (ConflictKind::InsertExists, Local::Clashes(std::slice::from_ref(existing))),
        };
        let conflict =
            Conflict { kind, outcome: outcome(wins), leaf, search: None, remote: Some(row), local };
        if kind == ConflictKind::MultipleUniqueConflicts {
            self.evict_or_fail(conflict, row, &others);
        } else {
            self.report(conflict);
        }
        self.table.declare_updated_columns(None);
        !wins
            || self.overwrite(leaf, existing.holder, leaf.merge(existing.holder, row, None), false)
    }

    /// Whether an insert may be made as if there were no conflicts to resolve, and be
    /// [vetted](Self::vet) afterwards. That is far cheaper than an [upsert](Self::upsert), but only a
    /// group can take it back.
    #[inline]
    pub fn may_insert_first(&self, leaf: Leaf<'a>) -> bool {
        let is_calm = || self.local.contested_at.get().is_none_or(|at| at.elapsed() > WARINESS);
        !self.attempt.resolution().upserts()
            || match leaf.has_key() {
                true => self.attempt.job().is_merged() && is_calm(),
                false => self.deferrable_key(leaf).is_none(),
            }
    }

    /// Deals with whatever is in the way of a row that was inserted first.
    #[inline]
    pub fn vet(&mut self, leaf: Leaf<'a>, row: Row<'_>, may_clash: bool) {
        let resolution = self.attempt.resolution();
        if resolution.upserts() && leaf.has_key() {
            let is_timed = resolution == Resolution::LastUpdateWins;
            if may_clash || (is_timed && self.find_deleted(leaf, row).is_some()) {
                self.local.contested_at.set(Some(Instant::now()));
                self.attempt.start_over("the key of an insert is in conflict");
            }
        } else if may_clash {
            self.settle_clashes(leaf, row, None);
        }
    }

    fn find_deleted(&self, leaf: Leaf<'a>, search: Row<'_>) -> Option<Stamp> {
        let horizon = self.attempt.slot().retention.horizon()?;
        leaf.find_deleted(search, LocalXid(horizon)).filter(Stamp::is_foreign)
    }

    fn overrides(&self, stamp: Stamp) -> bool {
        Referee::of(self.attempt).overrides(stamp)
    }
}

impl Revival {
    fn conflict<'t>(
        self,
        leaf: Leaf<'t>,
        search: Row<'t>,
        remote: Row<'t>,
        outcome: Outcome,
    ) -> Conflict<'t> {
        let (kind, local) = match self.deleted {
            Some(stamp) => (ConflictKind::UpdateDeleted, Local::Deleted(stamp)),
            None => (ConflictKind::UpdateMissing, Local::Missing),
        };
        Conflict { kind, outcome, leaf, search: Some(search), remote: Some(remote), local }
    }
}

fn outcome(wins: bool) -> Outcome {
    if wins { Outcome::Applied } else { Outcome::Skipped }
}
