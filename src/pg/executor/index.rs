//! A relation's open indexes, and the entries that rows have in them.

use super::row::{Format, Loan, Row};
use super::scan::{Cursor, DirtySnapshot, Keys, index_column};
use crate::pg::catalog::relation_name;
use crate::pg::text::Text;
use crate::pg::{Oid, compat, context, sys};

const MAX_KEYS: usize = sys::INDEX_MAX_KEYS as usize;

#[derive(Clone, Copy)]
pub struct Index<'c> {
    pub(super) format: &'c Format,
    pub(super) relation: sys::Relation,
    pub(super) info: *mut sys::IndexInfo,
}

impl<'c> Index<'c> {
    /// Room for the values and the NULL flags of any index.
    const NO_VALUES: ([sys::Datum; MAX_KEYS], [bool; MAX_KEYS]) =
        ([sys::Datum::null(); _], [false; _]);

    pub fn oid(self) -> Oid {
        // SAFETY: the index is open.
        unsafe { (*self.relation).rd_id }
    }

    pub fn name(self) -> Text {
        // SAFETY: the index is open.
        unsafe { relation_name(self.relation) }
    }

    /// One that is not is being built or dropped, and may lack rows.
    pub fn is_valid(self) -> bool {
        // SAFETY: the index is open.
        unsafe { (*(*self.relation).rd_index).indisvalid }
    }

    /// Whether it is a unique B-tree that is checked at once. A write reports that it may have a
    /// duplicate there, where any other index raises an error.
    pub fn reports_duplicates(self) -> bool {
        // SAFETY: the index is open, and `info` describes it.
        unsafe {
            (*self.info).ii_Unique
                && (*self.info).ii_ReadyForInserts
                && (*self.info).ii_Am == sys::BTREE_AM_OID
                && (*(*self.relation).rd_index).indimmediate
        }
    }

    /// Whether it is the B-tree of a deferrable primary key.
    pub fn is_deferrable_key(self) -> bool {
        // SAFETY: the index is open, and `info` describes it.
        let (index, info) = unsafe { (&*(*self.relation).rd_index, &*self.info) };
        index.indisprimary
            && !index.indimmediate
            && index.indisvalid
            && info.ii_Am == sys::BTREE_AM_OID
    }

    /// Whether it is a B-tree in use, for which nothing but [duplicates](Self::reports_duplicates) has
    /// to be checked.
    pub(super) fn takes_sorted(self) -> bool {
        // SAFETY: `info` describes the index.
        let info = unsafe { &*self.info };
        info.ii_Am == sys::BTREE_AM_OID
            && info.ii_ReadyForInserts
            && info.ii_ExclusionOps.is_null()
            && (!info.ii_Unique || self.reports_duplicates())
    }

    pub fn has_distinct_nulls(self) -> bool {
        // SAFETY: `info` describes the index.
        unsafe { !(*self.info).ii_NullsNotDistinct }
    }

    /// The table's columns that are keys of it.
    pub fn columns(self) -> impl Iterator<Item = usize> {
        // SAFETY: the index is open, and has that many keys.
        (0..self.key_count()).filter_map(move |key| unsafe { index_column(self.relation, key) })
    }

    fn key_count(self) -> usize {
        // SAFETY: `info` describes the index.
        unsafe { (*self.info).ii_NumIndexKeyAttrs as usize }
    }

    /// Whether `new`, which has just replaced `old`, cannot be a duplicate here, and cannot be missed
    /// by whoever is inserting one.
    ///
    /// `old` has the same value, and holds it for as long as this transaction lasts. Another's check
    /// goes through equal entries in the order of their places, and a check of our own would wait
    /// for that to end. Without one, `new` must come later: the other then either meets `old` in
    /// time to wait for us, or goes on to an entry that is there already.
    pub(super) fn takes_over(self, old: Row<'_>, new: Row<'_>) -> bool {
        self.format.found(old);
        self.format.values(new);
        // SAFETY: `info` describes the index, and both values are of their column's type.
        self.format.state.per_change(|_| unsafe {
            let is_same = |column| match (old.get(column), new.get(column)) {
                (Some(old), Some(new)) => {
                    let attribute = compat::attribute((*self.format.relation).rd_att, column);
                    sys::datum_image_eq(old, new, attribute.attbyval, attribute.attlen.into())
                }
                (old, new) => old == new,
            };
            self.reports_duplicates()
                && self.is_valid()
                && (*self.info).ii_Expressions.is_null()
                && (*self.info).ii_Predicate.is_null()
                && new.place().page() > old.place().page()
                && self.columns().all(is_same)
        })
    }

    /// Enters a row that has just been stored, and that [takes over](Self::takes_over) its value.
    /// With `may_clean`, a full page is searched for dead versions before it is split.
    pub(super) fn insert_unchecked(self, row: Row<'_>, may_clean: bool) {
        let mut entry = self.entry(row).expect("it is not partial");
        let ((values, nulls), check) =
            (entry.as_mut_ptrs(), sys::IndexUniqueCheck::UNIQUE_CHECK_NO);
        let (index, table, tid) = (self.relation, self.format.relation, row.tid());
        // SAFETY: the values are the index's, and the row has its place in the table.
        unsafe { sys::index_insert(index, values, nulls, tid, table, check, may_clean, self.info) };
    }

    /// `None` if the index is partial and leaves the row out.
    pub fn entry(self, row: Row<'_>) -> Option<Entry<'c>> {
        let (slot, state, info) = (self.format.readable(row), self.format.state, self.info);
        // SAFETY: the row has the table's format, and the arrays are as long as any index needs.
        state.per_change(|context| unsafe {
            (*context).ecxt_scantuple = slot;
            if !(*info).ii_Predicate.is_null() && (*info).ii_PredicateState.is_null() {
                (*info).ii_PredicateState = sys::ExecPrepareQual((*info).ii_Predicate, state.0);
            }
            sys::ExecQual((*info).ii_PredicateState, context).then(|| {
                let (mut values, mut nulls) = Self::NO_VALUES;
                sys::FormIndexDatum(info, slot, state.0, values.as_mut_ptr(), nulls.as_mut_ptr());
                Entry { index: self, row: row.lend(), values, nulls }
            })
        })
    }
}

/// What a row has, or would have, in an index.
pub struct Entry<'c> {
    index: Index<'c>,
    row: Loan,
    values: [sys::Datum; MAX_KEYS],
    nulls: [bool; MAX_KEYS],
}

impl<'c> Entry<'c> {
    pub(super) fn as_mut_ptrs(&mut self) -> (*mut sys::Datum, *mut bool) {
        assert!(self.row.holds(), "the row's values are gone");
        (self.values.as_mut_ptr(), self.nulls.as_mut_ptr())
    }

    pub fn has_null_key(&self) -> bool {
        self.nulls[..self.index.key_count()].contains(&true)
    }

    /// Scans the rows that have an equal entry, committed or not.
    pub fn scan<T>(&self, body: impl FnOnce(&Cursor<'_, 'c>, &DirtySnapshot) -> T) -> T {
        assert!(self.index.reports_duplicates(), "other indexes may store values of another type");
        // SAFETY: the snapshot, the keys and the memory last until the scan has ended.
        context::with_scratch_memory(|| unsafe {
            let (keys, snapshot) = (Keys::new(self.index.relation, |_| true), DirtySnapshot::new());
            keys.set(|key| (!self.nulls[key]).then_some(self.values[key]));
            Cursor::lend(self.index.format, Some(&keys), self.row, snapshot.as_ptr(), |cursor| {
                body(cursor, &snapshot)
            })
        })
    }

    /// `(id)=(1)`, if the current user may see it.
    pub fn describe(mut self) -> Option<Text> {
        let (values, nulls) = self.as_mut_ptrs();
        // SAFETY: the values are the index's.
        let described = self.index.format.state.per_change(|_| unsafe {
            Text::from_ptr(sys::BuildIndexValueDescription(self.index.relation, values, nulls))
        });
        (!described.is_empty()).then_some(described)
    }
}
