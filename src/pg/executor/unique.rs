//! Finding the rows that another row collides with in unique indexes.

use std::ptr::null_mut;

use super::leaf::Leaf;
use super::row::{LazySlot, Row, SlotKind};
use super::scan::{DirtySnapshot, IndexKeys, Scan};
use crate::pg::{Oid, context, sys};

pub(super) type IndexValues =
    ([sys::Datum; sys::INDEX_MAX_KEYS as usize], [bool; sys::INDEX_MAX_KEYS as usize]);

/// The unique B-trees that are checked at once. Writing to one reports a possible duplicate
/// instead of raising an error, so that the duplicate can be told from a conflict of timing.
pub(super) struct UniqueIndexes {
    pub(super) oids: *mut sys::List,
    indexes: Vec<UniqueIndex>,
}

pub(super) struct UniqueIndex {
    pub(super) relation: sys::Relation,
    info: *mut sys::IndexInfo,
    holder: LazySlot,
}

/// A row that holds a value in a unique index.
#[derive(Clone, Copy)]
pub struct Clash<'t> {
    pub(super) index: &'t UniqueIndex,
    /// Whether the index is the one that identifies rows.
    pub on_key: bool,
    pub holder: Row<'t>,
}

impl Leaf {
    #[inline]
    pub(super) fn unique_indexes(&self) -> &UniqueIndexes {
        // SAFETY: the arrays have an element for each open index, and the list is made in the
        // state's memory.
        self.unique.get_or_init(|| unsafe {
            self.state.enter();
            let mut unique = UniqueIndexes { oids: null_mut(), indexes: Vec::new() };
            for position in 0..(*self.info).ri_NumIndices as usize {
                let relation = *(*self.info).ri_IndexRelationDescs.add(position);
                let info = *(*self.info).ri_IndexRelationInfo.add(position);
                if (*info).ii_Unique
                    && (*info).ii_ReadyForInserts
                    && (*info).ii_Am == sys::BTREE_AM_OID
                    && (*(*relation).rd_index).indimmediate
                {
                    unique.oids = sys::lappend_oid(unique.oids, (*relation).rd_id);
                    unique.indexes.push(UniqueIndex {
                        relation,
                        info,
                        holder: LazySlot::default(),
                    });
                }
            }
            unique
        })
    }

    /// The other rows that hold one of `row`'s unique values, once no transaction is writing them.
    /// `row` has been written if `is_stored`.
    pub fn clashes(&self, row: Row<'_>, is_stored: bool) -> Vec<Clash<'_>> {
        let key = self.identity_index();
        let clashes = self.unique_indexes().indexes.iter().filter_map(|index| {
            let holder = self.holder(index, row, is_stored)?;
            Some(Clash { index, on_key: key == Some(index.oid()), holder })
        });
        clashes.collect()
    }

    fn holder<'t>(
        &'t self,
        index: &'t UniqueIndex,
        row: Row<'_>,
        is_stored: bool,
    ) -> Option<Row<'t>> {
        let holder = self.slot(&index.holder, SlotKind::Stored);
        holder.clear();
        let (values, nulls) = self.index_values(index, row)?;
        // SAFETY: the snapshot, the keys and the memory last until the scan has ended.
        unsafe {
            let key_nulls = &nulls[..(*index.info).ii_NumIndexKeyAttrs as usize];
            if key_nulls.contains(&true) && !(*index.info).ii_NullsNotDistinct {
                return None;
            }
            context::with_scratch_memory(|| {
                let (keys, snapshot) =
                    (IndexKeys::new(index.relation, |_| true), DirtySnapshot::new());
                keys.set(|key| (!nulls[key]).then_some(values[key]));
                let scan = Scan::begin(self.relation, Some(&keys), snapshot.as_ptr());
                scan.restart(Some(&keys));
                let mut found = false;
                while !found && scan.next(holder) {
                    if is_stored && holder.is(row) {
                        continue;
                    }
                    found = !snapshot.await_writer();
                    if !found {
                        scan.restart(Some(&keys));
                    }
                }
                scan.end();
                found.then_some(holder)
            })
        }
    }

    /// `None` if the index is partial and leaves the row out.
    pub(super) fn index_values(&self, index: &UniqueIndex, row: Row<'_>) -> Option<IndexValues> {
        let (estate, info) = (self.state.0, index.info);
        // SAFETY: the row is in this leaf's format, and the arrays are as long as any index needs.
        self.state.per_change(|context| unsafe {
            (*context).ecxt_scantuple = row.0;
            if !(*info).ii_Predicate.is_null() && (*info).ii_PredicateState.is_null() {
                (*info).ii_PredicateState = sys::ExecPrepareQual((*info).ii_Predicate, estate);
            }
            sys::ExecQual((*info).ii_PredicateState, context).then(|| {
                let (mut values, mut nulls): IndexValues = ([sys::Datum::null(); _], [false; _]);
                sys::FormIndexDatum(info, row.0, estate, values.as_mut_ptr(), nulls.as_mut_ptr());
                (values, nulls)
            })
        })
    }

    pub(super) fn key_index(&self) -> Option<&UniqueIndex> {
        let key = self.identity_index()?;
        self.unique_indexes().indexes.iter().find(|index| index.oid() == key)
    }
}

impl UniqueIndex {
    pub(super) fn oid(&self) -> Oid {
        // SAFETY: the index is open.
        unsafe { (*self.relation).rd_id }
    }
}
