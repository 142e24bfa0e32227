//! Inserts, updates and deletes. With `overwrite` the change wins, and without it the local row has
//! a say.

use std::cell::Cell;

use pgoutput::Tuple;

use super::age::{Age, Ages};
use super::change::{Change, has_binary};
use super::history;
use super::refusal::Objections;
use super::stored::Stored;
use super::tables::Touched;
use crate::pg::error::Report;
use crate::pg::privilege::{self, Right};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, stand_in};
use crate::table::{Holder, Incoming, Leaf, Row, Side, Stamp, Table};

/// Makes one change to an open table.
pub struct RowWriter<'a, 's> {
    pub stored: &'s Stored<'s>,
    pub change: &'a Change,
    pub table: &'a Table<'a>,
    pub touched: &'a mut Touched,
    /// `None` with `overwrite`.
    pub ages: Option<&'a Ages>,
    pub objections: &'a mut Objections<'s>,
    pub caller: Oid,
    /// The publisher's column whose value is being read.
    pub column: &'a Cell<Option<usize>>,
}

impl<'a> RowWriter<'a, '_> {
    pub fn insert(&mut self, new: Incoming<'_>) {
        let row = self.decode(Side::New, new);
        self.table.fill_defaults(row);
        self.place(row);
    }

    pub fn update(&mut self, old: Option<Tuple<'_>>, new: Incoming<'_>) {
        self.table.declare_updated_columns(Some(new));
        let aimed = old.map(|old| self.aim(self.decode(Side::Old, old.into())));
        let decoded = self.decode(Side::New, new);
        let (leaf, search) = aimed.unwrap_or_else(|| self.aim(decoded));
        let remote = if old.is_some() { leaf.convert(Side::New, decoded) } else { search };
        loop {
            let Some(found) = self.find(leaf, search) else {
                self.update_missing(decoded, new);
                break;
            };
            let merged = leaf.merge(found, remote, Some(new));
            if !leaf.admits(merged) {
                let moved = self.table.lift(leaf, merged);
                if leaf.delete(found) {
                    self.place(moved);
                    break;
                }
            } else if (!leaf.same_key(found, merged) && !self.clear_key(leaf, merged))
                || leaf.update(found, merged, true, false, || refuse_duplicate(leaf, merged))
            {
                // Without a key, the values are all that a row is known by.
                self.touched.has_new_keys |= !leaf.has_key();
                break;
            }
        }
        leaf.let_go();
    }

    pub fn delete(&mut self, old: Tuple<'_>) {
        let (leaf, search) = self.aim(self.decode(Side::Old, old.into()));
        loop {
            let Some(found) = self.find(leaf, search) else {
                self.touched.may_reuse_keys = true;
                break;
            };
            if leaf.delete(found) {
                break;
            }
        }
        leaf.let_go();
    }

    /// Sees to any other row that has the deferrable key of a change's new one. The publisher may have
    /// had both for a while, so this is for when all changes are made.
    pub fn settle_key(&mut self, new: Incoming<'_>) {
        let row = self.decode(Side::New, new);
        let leaf = self.table.route(row);
        let Some(key) = leaf.deferrable_key() else { return };
        let row = leaf.convert(Side::New, row);
        if key.holder(row, Holder::Own, |_| ()).is_none() {
            return;
        }
        key.await_writers(row);
        while let Some(holder) = key.holder(row, Holder::Other, |_| ()) {
            if !self.may_take_key(Right::Delete) {
                return;
            }
            // A trigger may keep it from being deleted.
            if leaf.lock(holder) && leaf.delete(holder) && leaf.is_current(holder) {
                leaf.unique_violation(row, &key.clash(holder)).raise();
            }
        }
    }

    fn decode(&self, side: Side, incoming: Incoming<'_>) -> Row<'a> {
        let decode = || self.table.decode(side, incoming, self.column);
        let is_binary = has_binary(incoming.tuple) || incoming.spare.is_some_and(has_binary);
        if is_binary { stand_in::reading_binary(decode) } else { decode() }
    }

    /// The leaf in which to look for a row, and the row in its format.
    fn aim(&self, row: Row<'a>) -> (Leaf<'a>, Row<'a>) {
        let leaf = self.table.route(row);
        leaf.require_searchable();
        (leaf, leaf.convert(Side::Old, row))
    }

    /// The row to update or delete. If that write fails, another has come first, and it is to be
    /// found and judged again.
    fn find(&mut self, leaf: Leaf<'a>, search: Row<'a>) -> Option<Row<'a>> {
        let found = loop {
            let found = leaf.find(search, |_| false)?;
            if !leaf.has_triggers_before_changes() || leaf.lock(found) {
                break found;
            }
        };
        match self.ages.map(|ages| ages.of(self.touched, leaf.relid(), Stamp::of(found))) {
            None | Some(Age::Older) => {}
            Some(Age::Newer(reason)) => self.object(false, reason),
            Some(Age::Unknown) => self.touched.has_replaced_in_doubt = true,
        }
        Some(found)
    }

    fn update_missing(&mut self, decoded: Row<'a>, new: Incoming<'_>) {
        if self.objections.is_about(&self.subject(false)) {
            return;
        }
        if self.ages.is_some() {
            let reason =
                match history::earlier_unsettled(self.stored, self.touched, self.change.position) {
                    Some(earlier) => {
                        text!["is missing, and transaction ", earlier, " has yet to be replayed"]
                    }
                    None => text!["is missing"],
                };
            return self.object(false, reason);
        }
        if !new.is_whole() {
            Report::unfit(text!["could not restore a row of table ", self.touched.name])
                .detail(text![self.subject(false), " is missing, and the update left a TOASTed value unchanged, so the publisher did not send it."])
                .hint("Add the value to \"new_row\" in the log table.")
                .raise();
        }
        self.require(Right::Insert);
        self.table.fill_defaults(decoded);
        self.place(decoded);
    }

    /// Inserts a row in the table's format, in place of any that has its key.
    fn place(&mut self, row: Row<'a>) {
        let leaf = self.table.route(row);
        let row = leaf.convert(Side::New, row);
        if !leaf.prepare_insert(row) {
            return;
        }
        self.touched.has_new_keys = true;
        loop {
            if let Some(holder) = leaf.key_holder(row) {
                if !self.may_take_key(Right::Update) || self.replace(leaf, holder, row) {
                    return;
                }
            } else if let Some(written) = leaf.insert_tentatively(row, || true) {
                return leaf.finish_insert(written, || refuse_duplicate(leaf, row));
            }
        }
    }

    /// False if `holder` is no longer current.
    fn replace(&self, leaf: Leaf<'a>, holder: Row<'a>, row: Row<'a>) -> bool {
        leaf.lock(holder) && {
            self.table.declare_updated_columns(None);
            let merged = leaf.merge(holder, row, None);
            leaf.update(holder, merged, false, false, || refuse_duplicate(leaf, merged))
        }
    }

    /// Deletes the row that has the key to which another is to move. False if that is objected to.
    fn clear_key(&mut self, leaf: Leaf<'a>, moved: Row<'a>) -> bool {
        self.touched.has_new_keys = true;
        while let Some(holder) = leaf.key_holder(moved) {
            if !self.may_take_key(Right::Delete) {
                return false;
            }
            if leaf.lock(holder) && leaf.delete(holder) {
                break;
            }
        }
        true
    }

    /// Whether the row that has the change's new key gives way, for which the caller needs `right`.
    fn may_take_key(&mut self, right: Right) -> bool {
        match self.ages {
            Some(_) => self.object(true, text!["exists already"]),
            None => self.require(right),
        }
        self.ages.is_none()
    }

    fn require(&self, right: Right) {
        privilege::require_right(self.caller, self.touched.relid, right);
    }

    fn object(&mut self, is_new: bool, reason: Text) {
        self.objections.add(self.subject(is_new), reason);
    }

    fn subject(&self, is_new: bool) -> Text {
        self.touched.row(&self.change.show(&self.touched.key, is_new))
    }
}

/// Raises an error if another row has a unique value of one that has just been written.
fn refuse_duplicate(leaf: Leaf<'_>, row: Row<'_>) {
    if let Some(clash) = leaf.clashes(row, true).first() {
        leaf.unique_violation(row, clash).raise();
    }
}
