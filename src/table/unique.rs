//! Finding the rows that another row collides with in unique indexes.

use std::cell::OnceCell;

use crate::pg::executor::{Index, ResultRelation, Row, StoredSlot};

/// A row that holds a value in a unique index.
#[derive(Clone, Copy)]
pub struct Clash<'c> {
    pub index: Index<'c>,
    /// Whether the index is the one that identifies rows.
    pub on_key: bool,
    pub holder: Row<'c>,
}

/// For each index, a slot for the holder that a row meets before it is written, and another for
/// after. The first may be the row that is updated, and whose values the new version shares.
#[derive(Default)]
pub struct Holders(OnceCell<Vec<[StoredSlot; 2]>>);

impl Holders {
    /// The other rows that hold one of `row`'s unique values, once no transaction is writing them.
    /// `row` has been written if `is_stored`.
    pub fn clashes<'c>(
        &self,
        relation: &'c ResultRelation,
        row: Row<'_>,
        is_stored: bool,
    ) -> Vec<Clash<'c>> {
        let key = relation.identity_index();
        let slots = self.0.get_or_init(|| relation.indexes().map(|_| Default::default()).collect());
        let unique = relation.indexes().zip(slots).filter(|(index, _)| index.reports_duplicates());
        let clashes = unique.filter_map(|(index, slots)| {
            let slot = &slots[usize::from(is_stored)];
            relation.clear(slot);
            let holder = holder(index, row, is_stored, slot)?;
            Some(Clash { index, on_key: key == Some(index.oid()), holder })
        });
        clashes.collect()
    }
}

fn holder<'c>(
    index: Index<'c>,
    row: Row<'_>,
    is_stored: bool,
    slot: &StoredSlot,
) -> Option<Row<'c>> {
    let entry = index.entry(row)?;
    if entry.has_null_key() && index.has_distinct_nulls() {
        return None;
    }
    loop {
        let (holder, has_waited) = entry.scan(|rows, snapshot| {
            let is_another = |other: &Row<'_>| !is_stored || other.place() != row.place();
            let holder = std::iter::from_fn(|| rows.next(slot)).find(is_another)?;
            Some((holder, snapshot.await_writer()))
        })?;
        if !has_waited {
            return Some(holder);
        }
    }
}
