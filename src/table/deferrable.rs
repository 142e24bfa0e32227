//! Finding rows by a deferrable primary key, which several may hold at once.

use schedule::retention::LocalXid;

use super::deed::{self, Deed, Mark};
use super::leaf::{KeyState, Leaf};
use super::stamp::Stamp;
use super::unique::Clash;
use crate::pg::executor::{Index, Place, Row, StoredSlot, Written};
use crate::pg::{memory, xact};

#[derive(Clone, Copy)]
pub struct DeferrableKey<'c> {
    pub leaf: Leaf<'c>,
    state: &'c KeyState,
}

/// Who wrote a row that holds a key. One of each kind can be held at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    /// This transaction.
    Own,
    Other,
}

impl<'c> Leaf<'c> {
    /// Its primary key, if that is deferrable, the publisher sends it, and there is no replica
    /// identity index. From then on rows are sought by it, so ask before any is sought.
    pub fn deferrable_key(self) -> Option<DeferrableKey<'c>> {
        let state = self.state.deferrable_key.get_or_init(|| {
            let index = self.relation.indexes().find(|index| index.is_deferrable_key())?;
            let sent = &self.mapping().columns;
            let is_usable = !self.has_key()
                && self.relation.is_heap()
                && self.state.finder.get().is_none()
                && index.columns().all(|column| sent.contains(&column));
            is_usable.then(|| KeyState {
                index: index.oid(),
                sent: self.relation.comparison(sent.iter().copied()),
                scanned: StoredSlot::default(),
                holders: Default::default(),
                versions: Default::default(),
            })
        });
        Some(DeferrableKey { leaf: self, state: state.as_ref()? })
    }
}

/// Each method is about the key that `like` has.
impl<'c> DeferrableKey<'c> {
    /// Whether the rows have the very same values in the columns that the publisher sends.
    pub fn are_alike(self, left: Row<'_>, right: Row<'_>) -> bool {
        self.state.sent.are_identical(left, right)
    }

    /// Of the committed or own rows of that kind, the one that ranks highest. It is not locked.
    pub fn holder<R: Ord>(
        self,
        like: Row<'_>,
        kind: Holder,
        rank: impl Fn(Row<'_>) -> R,
    ) -> Option<Row<'c>> {
        let (finder, search) = self.leaf.finder();
        let (_, place) = search.scan_latest(like, |rows| {
            std::iter::from_fn(|| finder.next_match(rows, like, &self.state.scanned))
                .filter(|row| xact::is_own(row.writer()) == (kind == Holder::Own))
                .map(|row| (rank(row), row.place()))
                .max_by(|(left, _), (right, _)| left.cmp(right))
        })?;
        search.fetch_version(place, &self.state.holders[kind as usize])
    }

    /// Waits until no other transaction is writing a row with the key. Says whether any row has it.
    pub fn await_writers(self, like: Row<'c>) -> bool {
        let (finder, search) = self.leaf.finder();
        loop {
            let (rows, mut is_held) = (search.start(like), false);
            let is_busy =
                std::iter::from_fn(|| finder.next_match(&rows, like, &self.state.scanned))
                    .inspect(|_| is_held = true)
                    .any(|_| search.snapshot().saw_writer());
            search.clear(&self.state.scanned);
            search.let_go();
            if !is_busy {
                return is_held;
            }
            search.snapshot().await_writer();
        }
    }

    /// Whether a row that has just been stored met another with its key, committed or not.
    pub fn is_shared(self, written: &Written<'_>) -> bool {
        written.may_clash_in(self.state.index)
    }

    pub fn clash(self, holder: Row<'c>) -> Clash<'c> {
        let is_key = |index: &Index<'_>| index.oid() == self.state.index;
        let index =
            self.leaf.relation.indexes().find(is_key).expect("an executor keeps its indexes");
        Clash { index, on_key: true, holder }
    }

    /// What this transaction has done to the key, if anything.
    pub fn own_deed(self, like: Row<'_>) -> Option<Deed> {
        let mut marks = self.marks(like, None);
        marks.retain(|mark| xact::is_own(mark.by.xid));
        (!marks.is_empty()).then(|| Deed::of(&marks))
    }

    /// The last of the foreign transactions that `counts` and that have written the key, as far as
    /// `horizon` retains them.
    pub fn last_write(
        self,
        like: Row<'_>,
        horizon: LocalXid,
        counts: impl Fn(Stamp) -> bool,
    ) -> Option<Stamp> {
        let mut marks = self.marks(like, Some(horizon));
        // Of a delete from before a rewrite, no version is left.
        let rewritten = self.leaf.find_deleted(like, horizon).filter(|delete| {
            delete.is_foreign() && !marks.iter().any(|mark| mark.by == *delete) && counts(*delete)
        });
        marks.retain(|mark| mark.by.is_foreign() && counts(mark.by));
        let is_write =
            |(_, deed): &(Stamp, Deed)| deed.is_write(|places| self.are_alike_at(places));
        deed::latest_first(&mut marks).find(is_write).map(|(stamp, _)| stamp).or(rewritten)
    }

    /// The version at a place that a [`Deed`] names.
    pub fn version(self, place: Place) -> Option<Row<'c>> {
        self.leaf.finder().1.fetch_version(place, &self.state.versions[0])
    }

    fn are_alike_at(self, places: [Place; 2]) -> bool {
        let search = self.leaf.finder().1;
        let fetch = |each: usize| search.fetch_version(places[each], &self.state.versions[each]);
        fetch(0).zip(fetch(1)).is_some_and(|(left, right)| self.are_alike(left, right))
    }

    /// Without a `horizon`, only those of this transaction are sure to be complete.
    fn marks(self, like: Row<'_>, horizon: Option<LocalXid>) -> Vec<Mark> {
        let (finder, search) = self.leaf.finder();
        let mut marks = Vec::new();
        let use_index = horizon.is_none_or(|horizon| self.leaf.indexes_dead_rows(horizon));
        search.scan_all(like, use_index, |versions| {
            while let Some(version) = finder.next_match(versions, like, &self.state.scanned) {
                let Some(fate) = version.fate(horizon) else { continue };
                let place = version.place();
                let made = Mark { by: self.leaf.stamp(version), place, successor: None };
                memory::push(&mut marks, made);
                if let Some(remover) = fate.remover {
                    let by = Stamp::of_delete(remover);
                    memory::push(&mut marks, Mark { by, place, successor: fate.successor });
                }
            }
        });
        marks
    }
}
