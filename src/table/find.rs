//! Finding the row that an update or a delete means, alive or dead.

use std::cell::Cell;

use schedule::retention::LocalXid;

use super::stamp::Stamp;
use crate::pg::Oid;
use crate::pg::executor::{Comparison, Cursor, Place, ResultRelation, Row, Search, StoredSlot};

/// Each method takes the search that [`Finder::new`] has opened.
pub struct Finder {
    /// Whether the index is the table's key. If not, only the whole row tells rows apart.
    by_key: bool,
    /// Compares the columns that identify a row.
    identity: Comparison,
    found: StoredSlot,
    other: StoredSlot,
    walk: Cell<Walk>,
}

/// A bulk statement changes rows in the order in which they are stored, which is often the same
/// here. Since the key is unique, a live row that has it needs no index to confirm it.
#[derive(Clone, Copy, Default)]
struct Walk {
    /// The place after that of the last row found.
    next: Place,
    /// Whether that row was in such a place too.
    is_under_way: bool,
}

impl Finder {
    pub fn new(relation: &ResultRelation, index: Option<Oid>) -> Self {
        let search = relation.open_search(index);
        // Core picks the key if there is one. Their OIDs differ if it has just been reindexed.
        let by_key = index.is_some() && relation.identity_index().is_some();
        let identity = if by_key {
            relation.comparison(search.columns())
        } else {
            let sendable = relation.columns().filter(|column| !column.is_generated);
            relation.comparison(sendable.map(|column| column.position))
        };
        let (found, other, walk) = Default::default();
        Self { by_key, identity, found, other, walk }
    }

    /// The current version of the row that `like` identifies, once no other transaction is writing
    /// it. It is not locked.
    #[inline]
    pub fn find<'c>(&self, search: &'c Search, like: Row<'c>) -> Option<Row<'c>> {
        let Walk { next, is_under_way } = self.walk.get();
        let guessed = is_under_way.then(|| search.fetch(next, &self.found)).flatten();
        let mut seen = guessed.filter(|row| search.have_same_key(*row, like));
        let found = loop {
            if let Some(row) = seen.filter(|_| !search.snapshot().await_writer()) {
                break row;
            }
            search.clear(&self.found);
            seen = self.next_match(&search.start(like), like, &self.found);
            if seen.is_none() && !self.exists(search, like) {
                return None;
            }
        };
        if self.by_key && search.is_in_heap() {
            let place = found.place();
            self.walk.set(Walk { next: place.next(), is_under_way: place == next });
        }
        Some(found)
    }

    /// A dirty scan misses a row if an update commits after it has passed the place of the new
    /// version and before it reaches the old. An MVCC scan sees exactly one of the two.
    fn exists(&self, search: &Search, like: Row<'_>) -> bool {
        let exists =
            search.scan_latest(like, |rows| self.next_match(rows, like, &self.other).is_some());
        search.clear(&self.other);
        exists
    }

    /// Who last deleted a row that `like` identifies, among the deletes that `horizon` retains.
    pub fn find_deleted(&self, search: &Search, like: Row<'_>, horizon: LocalXid) -> Option<Stamp> {
        if !search.is_in_heap() {
            return None;
        }
        // An index has no entries for rows that were dead when it was built.
        search.scan_all(like, search.index_predates(horizon), |versions| {
            std::iter::from_fn(|| self.next_match(versions, like, &self.other))
                .filter_map(|version| version.retained_deleter(horizon))
                .map(Stamp::of_transaction)
                .max_by_key(|stamp| stamp.commit.map(|(time, _)| time))
        })
    }

    /// Without a key, a row keeps its identity whatever changes.
    pub fn same_key(&self, left: Row<'_>, right: Row<'_>) -> bool {
        !self.by_key || self.identity.are_equal(left, right)
    }

    /// Unpins the last row found, so that others can prune its page.
    #[inline]
    pub fn let_go(&self, search: &Search) {
        search.clear(&self.found);
        search.let_go();
    }

    /// A page is known to exist only as long as the table has been locked since a row was on it.
    pub fn forget_places(&self) {
        self.walk.take();
    }

    #[inline]
    fn next_match<'c>(
        &self,
        rows: &Cursor<'_, 'c>,
        like: Row<'_>,
        slot: &StoredSlot,
    ) -> Option<Row<'c>> {
        let is_exact = self.by_key && rows.uses_index();
        std::iter::from_fn(|| rows.next(slot))
            .find(|row| is_exact || self.identity.are_equal(*row, like))
    }
}
