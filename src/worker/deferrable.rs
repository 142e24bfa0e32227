//! `last_update_wins` by a deferrable primary key.
//!
//! Within one of the publisher's transactions, several rows may hold such a key for a while. So an
//! insert cannot replace the row that it meets: that may be about to move on, or the new one may be
//! only passing. A change therefore *removes* its old row and *adds* its new one, beside any other.
//! What is still in [doubt](Doubt) is settled when the transaction ends.
//!
//! Both nodes must agree on which keys a transaction has written, the one from its row versions and
//! the other from its changes. Those do not say which of two equal rows has left a key, nor what is
//! there once a row has passed. So only the net effect counts: a key that rows have left, and that
//! ends with the values that it began with or again with none, has not been written.
//!
//! The index makes nobody wait, and nothing checks it on a replica. A session does check, and waits
//! for this transaction, if its row met any other. So once this transaction has locked or written a
//! row with the key, no session can commit another. Only the first needs care.

use pgoutput::Change;
use schedule::Event;
use schedule::resolution::{ConflictKind, Outcome, Resolution};
use schedule::retention::LocalXid;

use super::conflict::{Conflict, Local};
use super::doubts::{Doubt, Doubted};
use super::referee::Referee;
use super::writer::RowWriter;
use crate::table::{DeferrableKey, Holder, Incoming, Leaf, Row, Side, Stamp};

/// How things stand with a key.
struct Claim<'a> {
    /// A row that had it before this transaction, and is now locked.
    holder: Option<Row<'a>>,
    /// A write of it that wins over this transaction.
    later: Option<Stamp>,
    /// Whether this transaction has yet to lock or write a row that has it.
    is_open: bool,
}

/// What stands here for the old row of a change.
pub enum Old<'a> {
    /// It is locked, and the change goes ahead.
    Yields(Row<'a>),
    Stays(Row<'a>),
    /// With the delete that wins over the change, if one does.
    Missing(Option<Stamp>),
}

impl<'a> RowWriter<'a> {
    /// The leaf's deferrable key, if conflicts are resolved by that.
    #[inline]
    pub fn deferrable_key(&self, leaf: Leaf<'a>) -> Option<DeferrableKey<'a>> {
        let is_wanted = self.local.has_deferrable_key
            && self.attempt.resolution() == Resolution::LastUpdateWins;
        is_wanted.then(|| leaf.deferrable_key())?
    }

    /// Finds the row that a change removes or updates, and reports any conflict with it. `remote` is
    /// the new row of an update.
    pub fn find_old(
        &mut self,
        key: DeferrableKey<'a>,
        search: Row<'a>,
        remote: Option<Row<'a>>,
    ) -> Old<'a> {
        let (leaf, is_alike) = (key.leaf, |row: Row<'_>| key.are_alike(row, search));
        self.take_turn();
        if let Some(own) = key.holder(search, Holder::Own, is_alike).filter(|own| is_alike(*own))
            && (!leaf.has_triggers_before_changes() || leaf.lock(own))
        {
            return Old::Yields(own);
        }
        let Claim { holder, later, .. } = self.claim(key, search);
        if later.is_none() && !holder.is_some_and(is_alike) {
            self.doubt(Doubt::Unexpected);
        }
        let Some(found) = holder else { return Old::Missing(later) };
        if let Some(stamp) = later.or_else(|| leaf.foreign_stamp(found)) {
            let kind = match remote {
                Some(_) => ConflictKind::UpdateOriginDiffers,
                None => ConflictKind::DeleteOriginDiffers,
            };
            let outcome = if later.is_none() { Outcome::Applied } else { Outcome::Skipped };
            let (search, local) = (Some(search), Local::Row(found, stamp));
            self.report(Conflict { kind, outcome, leaf, search, remote, local });
        }
        if later.is_none() { Old::Yields(found) } else { Old::Stays(found) }
    }

    /// Inserts a complete row unless a later write has its key, and says whether it did.
    pub fn add(&mut self, key: DeferrableKey<'a>, row: Row<'a>) -> bool {
        let leaf = key.leaf;
        self.take_turn();
        let written = loop {
            let Claim { holder, later, is_open } = self.claim(key, row);
            match (holder, later) {
                (Some(holder), Some(_)) => self.report_holder(key, holder, row, Outcome::Skipped),
                (None, Some(stamp)) => self.report(Conflict {
                    kind: ConflictKind::UpdateDeleted,
                    outcome: Outcome::Skipped,
                    leaf,
                    search: Some(row),
                    remote: Some(row),
                    local: Local::Deleted(stamp),
                }),
                (Some(holder), None) => self.join(key, holder, row),
                (None, None) => {}
            }
            if later.is_some() {
                return false;
            }
            // Meanwhile a session may have inserted the key, and even deleted it again.
            let written = leaf.insert_if(row, |written| {
                !is_open || (!key.is_shared(written) && self.later_write(key, row, None).is_none())
            });
            if let Some(written) = written {
                break written;
            }
        };
        leaf.finish_insert(written, || self.settle_clashes(leaf, row, None));
        true
    }

    /// Call it once all changes of the transaction have been made.
    pub fn settle(mut self, doubt: Doubt, change: &Change<'a>) {
        self.sent = Some(*change);
        let old = change.row.old_tuple().map(|old| self.decode(Side::Old, old.into()));
        let new = change
            .row
            .new_tuple()
            .map(|tuple| self.decode(Side::New, Incoming { tuple, spare: change.row.old_tuple() }));
        let (side, row) = if doubt == Doubt::Shared { (Side::New, new) } else { (Side::Old, old) };
        let Some(row) = row else { return };
        let leaf = self.table.route(row);
        let Some(key) = self.deferrable_key(leaf) else { return };
        let row = leaf.convert(side, row);
        let Some(own) = key.holder(row, Holder::Own, |_| ()) else { return };
        match doubt {
            Doubt::Shared => self.evict_others(key, own),
            Doubt::Unexpected if key.are_alike(own, row) => {
                let has_left =
                    new.is_none_or(|new| !leaf.same_key(row, leaf.convert(Side::New, new)));
                self.take_back(key, own, has_left);
            }
            Doubt::Unexpected => {}
        }
    }

    /// The rows of one transaction have to be told from those of all earlier ones.
    fn take_turn(&mut self) {
        self.attempt.meet(Event::NeedsOrder, "the table has a deferrable key");
    }

    fn claim(&self, key: DeferrableKey<'a>, like: Row<'a>) -> Claim<'a> {
        let rank =
            |row: Row<'_>| (self.later_stamp(key.leaf, row).is_some(), key.are_alike(row, like));
        loop {
            let holder = key.holder(like, Holder::Other, rank);
            let is_settled = match holder {
                Some(holder) => key.leaf.lock(holder),
                None if key.own_deed(like).is_some() => {
                    return Claim { holder, later: None, is_open: false };
                }
                None => !key.await_writers(like),
            };
            if is_settled {
                let later = self.later_write(key, like, holder);
                return Claim { holder, later, is_open: holder.is_none() };
            }
        }
    }

    fn later_write(
        &self,
        key: DeferrableKey<'a>,
        like: Row<'_>,
        holder: Option<Row<'_>>,
    ) -> Option<Stamp> {
        let stamp = match holder {
            Some(holder) => Some(self.later_stamp(key.leaf, holder)?),
            None => None,
        };
        let Some(horizon) = self.attempt.slot().retention.horizon() else { return stamp };
        let referee = Referee::of(self.attempt);
        key.last_write(like, LocalXid(horizon), |stamp| !referee.overrides(stamp))
    }

    fn later_stamp(&self, leaf: Leaf<'a>, row: Row<'_>) -> Option<Stamp> {
        leaf.foreign_stamp(row).filter(|stamp| !Referee::of(self.attempt).overrides(*stamp))
    }

    /// Prepares to put `row` beside `holder`. If they share another unique value, the publisher
    /// cannot have had both, and there is no doubt.
    fn join(&mut self, key: DeferrableKey<'a>, holder: Row<'a>, row: Row<'a>) {
        if key.leaf.clashes(row, false).iter().any(|clash| clash.holder.place() == holder.place()) {
            self.evict(key, holder, row);
        } else {
            self.doubt(Doubt::Shared);
        }
    }

    fn evict_others(&mut self, key: DeferrableKey<'a>, own: Row<'a>) {
        while let Some(holder) = key.holder(own, Holder::Other, |_| ()) {
            if key.leaf.lock(holder) {
                self.evict(key, holder, own);
            }
        }
    }

    /// Deletes a locked row that has the key of `row`. A trigger that prevents it stops apply.
    fn evict(&mut self, key: DeferrableKey<'a>, holder: Row<'a>, row: Row<'a>) {
        let (leaf, clash) = (key.leaf, [key.clash(holder)]);
        leaf.delete(holder);
        if leaf.is_current(holder) {
            let conflict = insert_exists(leaf, Local::Clashes(&clash), row, Outcome::Error);
            self.fail(conflict, leaf.duplicate_key(row, &clash[0]));
        }
        self.report_holder(key, holder, row, Outcome::Applied);
    }

    /// On the publisher the key has ended as it began, with the values of `own`. If a row `has_left`
    /// it on the way, that is no write, and what was here comes back.
    fn take_back(&mut self, key: DeferrableKey<'a>, own: Row<'a>, has_left: bool) {
        let leaf = key.leaf;
        let Some(deed) = key.own_deed(own).filter(|deed| has_left || deed.has_vacated) else {
            return;
        };
        leaf.lock(own);
        match deed.before.and_then(|place| key.version(place)) {
            Some(before) => {
                self.table.declare_updated_columns(None);
                self.overwrite(leaf, own, leaf.merge(before, before, None), false)
            }
            None => leaf.delete(own),
        };
    }

    fn doubt(&mut self, doubt: Doubt) {
        let change = self.sent.expect("rows with a deferrable key wait in no batch");
        let (position, table) =
            (self.attempt.location.position.get(), self.local.remote.declared.version);
        self.attempt.doubts.add(Doubted { doubt, position, table, change });
    }

    fn report_holder(
        &mut self,
        key: DeferrableKey<'a>,
        holder: Row<'a>,
        row: Row<'a>,
        outcome: Outcome,
    ) {
        self.report(insert_exists(key.leaf, Local::Clashes(&[key.clash(holder)]), row, outcome));
    }
}

fn insert_exists<'t>(
    leaf: Leaf<'t>,
    local: Local<'t>,
    row: Row<'t>,
    outcome: Outcome,
) -> Conflict<'t> {
    let kind = ConflictKind::InsertExists;
    Conflict { kind, outcome, leaf, search: None, remote: Some(row), local }
}
