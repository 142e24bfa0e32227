//! Finding the row that an update or a delete means, alive or dead.

use std::cell::{Cell, RefCell};

use schedule::Places;
use schedule::retention::LocalXid;

use super::stamp::Stamp;
use crate::pg::Oid;
use crate::pg::executor::{Comparison, Cursor, Place, ResultRelation, Row, Search, StoredSlot};

thread_local! {
    static PLACES: RefCell<Places<Place>> = RefCell::default();
}

/// Takes the memory for the places of hot rows, which does not grow.
pub fn reserve_places() {
    PLACES.with(|_| {});
}

/// Each method takes the search that [`Finder::new`] has opened.
pub struct Finder {
    /// Whether the index is the table's key. If not, only the whole row tells rows apart.
    by_key: bool,
    /// Compares the columns that identify a row.
    identity: Comparison,
    found: StoredSlot,
    other: StoredSlot,
    walk: Cell<Walk>,
    last: Cell<Option<Sighting>>,
}

/// Where the row is that the change under way has found.
#[derive(Clone, Copy)]
struct Sighting {
    key: u64,
    place: Place,
    /// Whether it was found by way of its remembered place.
    is_hot: bool,
}

/// A bulk statement changes rows in the order in which they are stored, which is often the same
/// here.
#[derive(Clone, Copy, Default)]
struct Walk {
    /// The place after that of the last row found.
    next: Place,
    /// Whether that row was in such a place too.
    is_under_way: bool,
}

impl Finder {
    /// With a `deferrable` key, which is not unique at all times, [`find`](Self::find) will not do.
    pub fn new(relation: &ResultRelation, index: Option<Oid>, deferrable: Option<Oid>) -> Self {
        let search = relation.open_search(deferrable.or(index));
        // Core picks the key if there is one. Their OIDs differ if it has just been reindexed.
        let by_key = deferrable.is_some() || index.is_some() && relation.identity_index().is_some();
        let identity = if by_key {
            relation.comparison(search.columns())
        } else {
            let sendable = relation.columns().filter(|column| !column.is_generated);
            relation.comparison(sendable.map(|column| column.position))
        };
        let (found, other, walk, last) = Default::default();
        Self { by_key, identity, found, other, walk, last }
    }

    /// The current version of the row that `like` identifies, once no other transaction is writing
    /// it, or sooner if it `will_do` whatever becomes of it. It is not locked.
    #[inline]
    pub fn find<'c>(
        &self,
        search: &'c Search,
        like: Row<'c>,
        will_do: impl Fn(Row<'_>) -> bool,
    ) -> Option<Row<'c>> {
        let is_settled = |row: &Row<'_>| {
            let snapshot = search.snapshot();
            !snapshot.saw_writer() || will_do(*row) || !snapshot.await_writer()
        };
        let has_places = self.by_key && search.is_in_heap();
        let Walk { next, is_under_way } = self.walk.get();
        let walked = is_under_way.then(|| self.at(search, next, like)).flatten().filter(is_settled);
        let key = (has_places && walked.is_none()).then(|| search.hash_key(like));
        let (found, is_hot) = match walked {
            Some(row) => (row, false),
            None => loop {
                search.clear(&self.found);
                let remembered = key.and_then(|key| self.remembered(search, key, like));
                let seen =
                    remembered.or_else(|| self.next_match(&search.start(like), like, &self.found));
                match seen {
                    Some(row) if is_settled(&row) => break (row, remembered.is_some()),
                    None if !self.exists(search, like) => return None,
                    _ => {}
                }
            },
        };
        if has_places {
            let place = found.place();
            self.walk.set(Walk { next: place.next(), is_under_way: place == next });
            self.last.set(key.map(|key| Sighting { key, place, is_hot }));
        }
        Some(found)
    }

    /// Whether `found` has been written before, and so may have many dead versions.
    #[inline]
    pub fn is_hot(&self, found: Row<'_>) -> bool {
        self.last.get().is_some_and(|last| last.is_hot && last.place == found.place())
    }

    /// Records that an update has put a new version of `found` in `place`.
    #[inline]
    pub fn moved(&self, found: Row<'_>, place: Place) {
        let last = self.last.get().filter(|last| last.place == found.place());
        self.last.set(last.map(|last| Sighting { place, ..last }));
    }

    #[inline]
    fn remembered<'c>(&self, search: &'c Search, key: u64, like: Row<'_>) -> Option<Row<'c>> {
        let place = PLACES.with_borrow(|places| places.get(key))?;
        search.prune(place);
        self.at(search, place, like).or_else(|| {
            let latest = Some(search.follow(place)).filter(|latest| *latest != place)?;
            search.prune(latest);
            self.at(search, latest, like)
        })
    }

    /// A place may have been given to any other row since. But the key is unique, so a live row
    /// that has it needs no index to confirm it.
    #[inline]
    fn at<'c>(&self, search: &'c Search, place: Place, like: Row<'_>) -> Option<Row<'c>> {
        let row = search.fetch(place, &self.found).filter(|row| search.have_same_key(*row, like));
        if row.is_none() {
            search.clear(&self.found);
        }
        row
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
    pub fn find_deleted(
        &self,
        search: &Search,
        like: Row<'_>,
        horizon: LocalXid,
        use_index: bool,
    ) -> Option<Stamp> {
        if !search.is_in_heap() {
            return None;
        }
        search.scan_all(like, use_index, |versions| {
            let versions = std::iter::from_fn(|| self.next_match(versions, like, &self.other));
            let deleters = versions.filter_map(|version| version.retained_deleter(horizon));
            Stamp::latest(deleters.map(Stamp::of_delete))
        })
    }

    /// Without a key, a row keeps its identity whatever changes.
    pub fn same_key(&self, left: Row<'_>, right: Row<'_>) -> bool {
        !self.by_key || self.identity.are_equal(left, right)
    }

    /// Remembers where the last row found is now, and unpins it, so that its page can be pruned.
    #[inline]
    pub fn let_go(&self, search: &Search) {
        if let Some(Sighting { key, place, .. }) = self.last.take() {
            PLACES.with_borrow_mut(|places| places.set(key, place));
        }
        search.clear(&self.found);
        search.let_go();
    }

    /// From one transaction to the next, it is hot rows that follow each other, and a walk would
    /// never prune their pages.
    pub fn end_walk(&self) {
        self.walk.take();
    }

    #[inline]
    pub fn next_match<'c>(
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
