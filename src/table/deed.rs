//! What a transaction has done to a key in all, going by the row versions that have had the key.

use std::cmp::Reverse;

use hashbrown::HashSet;

use super::stamp::Stamp;
use crate::pg::executor::Place;

/// A transaction has made the version at `place` or, if its stamp is of a delete, removed it.
#[derive(Clone, Copy)]
pub struct Mark {
    pub by: Stamp,
    pub place: Place,
    /// Where the row went, if it was removed by an update.
    pub successor: Option<Place>,
}

#[derive(Clone, Copy)]
pub struct Deed {
    /// The version that it found there and removed.
    pub before: Option<Place>,
    /// The version that it made and left there.
    pub after: Option<Place>,
    /// Whether it deleted a row with the key, or gave one another key.
    pub has_vacated: bool,
}

impl Deed {
    /// `marks` are all that one transaction has left on one key.
    pub(super) fn of(marks: &[Mark]) -> Self {
        let of_kind = |is_delete| marks.iter().filter(move |mark| mark.by.is_delete == is_delete);
        let places = |is_delete| HashSet::<_>::from_iter(of_kind(is_delete).map(|mark| mark.place));
        let (made, removed) = (places(false), places(true));
        let stays = |mark: &Mark| mark.successor.is_some_and(|next| made.contains(&next));
        Self {
            before: removed.difference(&made).next().copied(),
            after: made.difference(&removed).next().copied(),
            has_vacated: !of_kind(true).all(stays),
        }
    }

    /// The versions before and after, if a row has left the key and it is held again in the end.
    pub fn exchange(self) -> Option<[Place; 2]> {
        Some([self.before?, self.after?]).filter(|_| self.has_vacated)
    }

    /// Whether the key counts as written. `are_alike` compares the versions of an exchange.
    pub fn is_write(self, are_alike: impl FnOnce([Place; 2]) -> bool) -> bool {
        self.exchange().map_or(self.before.or(self.after).is_some(), |places| !are_alike(places))
    }
}

/// The deeds of the committed transactions that have left `marks` on one key. Subtransactions have
/// IDs of their own, so it is the commit that tells transactions apart.
pub fn latest_first(marks: &mut [Mark]) -> impl Iterator<Item = (Stamp, Deed)> {
    marks.sort_unstable_by_key(|mark| Reverse(mark.by.commit.map(|(time, by)| (time, by.0))));
    let transactions = marks.chunk_by(|left, right| left.by.commit == right.by.commit);
    transactions.map(|marks| {
        let deed = Deed::of(marks);
        (Stamp { is_delete: deed.after.is_none(), ..marks[0].by }, deed)
    })
}
