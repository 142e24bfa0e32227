//! A table that holds rows: the target itself, or one of its partitions.

use std::cell::{Cell, OnceCell};

use pgoutput::Value;
use schedule::retention::LocalXid;

use super::batch::Batch;
use super::find::Finder;
use super::incoming::{Incoming, Side};
use super::mapping::Mapping;
use super::past::Past;
use super::stamp::Stamp;
use super::unique::{Clash, Holders};
use crate::pg::executor::{Access, Comparison, ResultRelation, Row, Search, Slot, StoredSlot};
use crate::pg::{Oid, xact};

#[derive(Clone, Copy)]
pub struct Leaf<'c> {
    pub(super) relation: &'c ResultRelation,
    pub(super) state: &'c LeafState,
}

/// What is remembered of a leaf from one change to the next.
#[derive(Default)]
pub(super) struct LeafState {
    /// The kinds of access that have been checked.
    granted: Cell<u32>,
    mapping: OnceCell<Mapping>,
    pub(super) finder: OnceCell<Finder>,
    past: OnceCell<Past>,
    pub(super) deferrable_key: OnceCell<Option<KeyState>>,
    holders: Holders,
    converted: [Slot; 2],
    merged: Slot,
    pub(super) batch: Batch,
    /// Whether a row has been inserted, in this transaction and since any went elsewhere.
    pub(super) is_in_run: Cell<bool>,
}

/// What is remembered of a leaf whose rows are found by its deferrable key.
pub(super) struct KeyState {
    pub(super) index: Oid,
    /// Compares the columns that the publisher sends.
    pub(super) sent: Comparison,
    pub(super) scanned: StoredSlot,
    pub(super) holders: [StoredSlot; 2],
    pub(super) versions: [StoredSlot; 2],
}

impl<'c> Leaf<'c> {
    #[inline]
    pub fn relid(self) -> Oid {
        self.relation.relid()
    }

    /// Whether any row trigger fires on a replica.
    #[inline]
    pub fn has_triggers(self) -> bool {
        self.relation.has_triggers()
    }

    /// If so, a row must be [locked](Self::lock) before it is updated or deleted.
    #[inline]
    pub fn has_triggers_before_changes(self) -> bool {
        self.relation.has_triggers_before_changes()
    }

    pub fn has_triggers_before_inserts(self) -> bool {
        self.relation.has_triggers_before_inserts()
    }

    pub fn has_key(self) -> bool {
        self.relation.identity_index().is_some()
    }

    /// Raises stock's error unless the current user may do that here.
    #[inline]
    pub(super) fn require(self, access: Access) {
        if self.state.granted.get() & access as u32 == 0 {
            self.relation.check_access(access);
            self.state.granted.update(|granted| granted | access as u32);
        }
    }

    /// Raises stock's error unless rows may be looked for here, by what the publisher sends.
    #[inline]
    pub fn require_searchable(self) {
        self.mapping().require_identity(self.relation);
        self.require(Access::Select);
    }

    /// A row of the root in this leaf's format.
    #[inline]
    pub fn convert(self, side: Side, row: Row<'c>) -> Row<'c> {
        if !self.relation.differs_from_root() {
            return row;
        }
        self.relation.convert(row, &self.state.converted[side as usize])
    }

    /// `local` with the publisher's columns taken from `remote`, except those that `sent`, if
    /// given, left out. It shares the values of both.
    #[inline]
    pub fn merge(self, local: Row<'c>, remote: Row<'c>, sent: Option<Incoming<'_>>) -> Row<'c> {
        let mut values = sent.map(Incoming::values);
        let columns = self.mapping().columns.iter().copied();
        let changed =
            columns.filter(|_| values.as_mut().and_then(Iterator::next) != Some(Value::Unchanged));
        self.relation.combine(local, remote, changed, &self.state.merged)
    }

    /// Whether a row may stay in this leaf.
    #[inline]
    pub fn admits(self, row: Row<'_>) -> bool {
        !self.relation.is_routed() || self.relation.admits(row)
    }

    /// See [`Finder::find`].
    #[inline]
    pub fn find(self, like: Row<'c>, will_do: impl Fn(Row<'_>) -> bool) -> Option<Row<'c>> {
        let (finder, search) = self.finder();
        finder.find(search, like, will_do)
    }

    /// Who wrote a row that was found here. A rewrite of the table does not count.
    #[inline]
    pub fn stamp(self, found: Row<'_>) -> Stamp {
        let stamp = Stamp::of(found);
        if !self.past().is_rewrite(stamp.xid) {
            return stamp;
        }
        self.past().last(self.relation, found, false).unwrap_or(Stamp { commit: None, ..stamp })
    }

    /// The same, if it [is foreign](Stamp::is_foreign).
    #[inline]
    pub fn foreign_stamp(self, found: Row<'_>) -> Option<Stamp> {
        xact::tracks_commit_timestamps().then(|| self.stamp(found)).filter(Stamp::is_foreign)
    }

    /// See [`Finder::find_deleted`]. It also knows the deletes from before a rewrite.
    pub fn find_deleted(self, like: Row<'_>, horizon: LocalXid) -> Option<Stamp> {
        let (finder, search) = self.finder();
        let retained = finder.find_deleted(search, like, horizon, self.indexes_dead_rows(horizon));
        Stamp::latest(retained.into_iter().chain(self.past().last(self.relation, like, true)))
    }

    /// An index has no entries for rows that were dead when it was built. A rewrite leaves none.
    pub(super) fn indexes_dead_rows(self, horizon: LocalXid) -> bool {
        self.finder().1.index_predates(horizon, |xid| self.past().is_rewrite(xid))
    }

    pub fn same_key(self, left: Row<'_>, right: Row<'_>) -> bool {
        self.finder().0.same_key(left, right)
    }

    /// Call it once the row that was found has been dealt with.
    #[inline]
    pub fn let_go(self) {
        if let Some((finder, search)) = self.state.finder.get().zip(self.relation.search()) {
            finder.let_go(search);
        }
    }

    /// See [`Holders::clashes`].
    pub fn clashes(self, row: Row<'_>, is_stored: bool) -> Vec<Clash<'c>> {
        self.state.holders.clashes(self.relation, row, is_stored)
    }

    #[inline]
    fn past(self) -> &'c Past {
        self.state.past.get_or_init(|| Past::of(self.relation))
    }

    #[inline]
    pub(super) fn mapping(self) -> &'c Mapping {
        self.state.mapping.get_or_init(|| Mapping::new(self.relation))
    }

    /// That of its [deferrable key](Self::deferrable_key), if rows are sought by one.
    pub(super) fn deferrable_index(self) -> Option<Oid> {
        Some(self.state.deferrable_key.get()?.as_ref()?.index)
    }

    #[inline]
    pub(super) fn finder(self) -> (&'c Finder, &'c Search) {
        let open = || Finder::new(self.relation, self.mapping().index, self.deferrable_index());
        (self.state.finder.get_or_init(open), self.relation.search().expect("the finder opens it"))
    }
}
