//! A table that holds rows, open in an executor: the target itself, or one of its partitions.

use std::cell::{Cell, OnceCell};
use std::ptr::null_mut;

use super::compare::Comparison;
use super::index::Index;
use super::row::{Format, Row, Slot, StoredSlot};
use super::scan::Search;
use super::target::{MapEntry, check_privilege};
use crate::pg::catalog::fires_on_replica;
use crate::pg::text::Text;
use crate::pg::{Oid, compat, datum, sys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Access {
    Insert = sys::ACL_INSERT,
    Select = sys::ACL_SELECT,
    Update = sys::ACL_UPDATE,
    Delete = sys::ACL_DELETE,
}

pub struct ResultRelation {
    pub(super) format: Format,
    pub(super) info: *mut sys::ResultRelInfo,
    root: Format,
    root_entry: MapEntry,
    /// For each column, the root's, if the two are laid out differently.
    from_root: *mut sys::AttrMap,
    has_triggers: bool,
    pub(super) search: OnceCell<Search>,
    pub(super) written: StoredSlot,
    pub(super) locked: StoredSlot,
    /// The OIDs of the indexes that report duplicates.
    pub(super) arbiters: OnceCell<*mut sys::List>,
    /// Whether the executor has found that updates recompute no generated column.
    pub(super) updates_generate_nothing: Cell<bool>,
}

/// What core has worked out about applying the publisher's table to a relation.
pub struct StockMapping {
    /// For each of the publisher's columns, the root's.
    pub root_columns: Vec<usize>,
    /// The index with which stock would find rows.
    pub index: Option<Oid>,
    /// Whether what the publisher sends is enough to find a row.
    pub is_updatable: bool,
}

/// A column that has not been dropped.
#[derive(Clone, Copy)]
pub struct Column {
    pub position: usize,
    pub is_generated: bool,
    pub is_virtual: bool,
}

impl ResultRelation {
    /// # Safety
    /// `info` belongs to the state of `root`, and describes either that table, whose entry is
    /// `root_entry`, or a partition that routing has opened. The state's memory is current.
    pub(super) unsafe fn new(
        root: &Format,
        root_entry: MapEntry,
        info: *mut sys::ResultRelInfo,
    ) -> Self {
        // SAFETY: by the caller's promise. The count of triggers is that of the array beside it.
        unsafe {
            let relation = (*info).ri_RelationDesc;
            let (mut format, mut from_root) = (*root, null_mut());
            if relation == root.relation {
                sys::ExecOpenIndices(info, false);
            } else {
                let class = &*(*relation).rd_rel;
                let (schema, name) =
                    (sys::get_namespace_name(class.relnamespace), class.relname.data.as_ptr());
                sys::CheckSubscriptionRelkind(class.relkind, schema, name);
                let map = sys::ExecGetRootToChildMap(info, root.state.0).as_ref();
                from_root = map.map_or(from_root, |map| map.attrMap);
                format = Format::new(root.state, relation, map.is_none().then_some(root));
            }
            let has_triggers = (*relation).trigdesc.as_ref().is_some_and(|all| {
                let triggers = std::slice::from_raw_parts(all.triggers, all.numtriggers as usize);
                triggers.iter().any(|trigger| fires_on_replica(trigger.tgtype, trigger.tgenabled))
            });
            Self {
                format,
                info,
                root: *root,
                root_entry,
                from_root,
                has_triggers,
                search: OnceCell::new(),
                written: StoredSlot::default(),
                locked: StoredSlot::default(),
                arbiters: OnceCell::new(),
                updates_generate_nothing: Cell::new(false),
            }
        }
    }

    #[inline]
    pub fn relid(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.format.relation).rd_id }
    }

    /// Whether it is a partition below the target.
    #[inline]
    pub fn is_routed(&self) -> bool {
        self.format.id != self.root.id
    }

    /// Whether any row trigger fires when `session_replication_role` is `replica`.
    #[inline]
    pub fn has_triggers(&self) -> bool {
        self.has_triggers
    }

    pub fn columns(&self) -> impl Iterator<Item = Column> {
        (0..self.width()).filter_map(|position| {
            let attribute = self.attribute(position);
            let generated = attribute.attgenerated as u8;
            let (is_generated, is_virtual) = (generated != 0, generated == b'v');
            (!attribute.attisdropped).then_some(Column { position, is_generated, is_virtual })
        })
    }

    fn width(&self) -> usize {
        // SAFETY: the relation is open.
        unsafe { (*(*self.format.relation).rd_att).natts as usize }
    }

    /// A copy, since an invalidation may replace the descriptor.
    pub(super) fn attribute(&self, column: usize) -> sys::FormData_pg_attribute {
        assert!(column < self.width());
        // SAFETY: the relation is open, and has that column.
        unsafe { *compat::attribute((*self.format.relation).rd_att, column) }
    }

    /// That of a row's values in some columns, as [`datum::digest`] has it.
    pub fn digest(&self, row: Row<'_>, columns: &[usize]) -> u64 {
        self.format.readable(row);
        assert!(columns.iter().all(|column| *column < self.width()));
        // SAFETY: the relation is open, and the row has its format.
        self.format.state.per_change(|_| unsafe {
            datum::digest((*self.format.relation).rd_att, columns, |column| row.get(column))
        })
    }

    pub fn indexes(&self) -> impl Iterator<Item = Index<'_>> {
        // SAFETY: the arrays have an element for each open index.
        unsafe {
            (0..(*self.info).ri_NumIndices as usize).map(|position| Index {
                format: &self.format,
                relation: *(*self.info).ri_IndexRelationDescs.add(position),
                info: *(*self.info).ri_IndexRelationInfo.add(position),
            })
        }
    }

    /// The replica identity index or the primary key.
    pub fn identity_index(&self) -> Option<Oid> {
        // SAFETY: the relation is open.
        Some(unsafe { sys::GetRelationIdentityOrPK(self.format.relation) })
            .filter(|oid| *oid != Oid::INVALID)
    }

    pub fn is_heap(&self) -> bool {
        // SAFETY: the relation is open.
        let slots = unsafe { sys::table_slot_callbacks(self.format.relation) };
        std::ptr::eq(slots, &raw const sys::TTSOpsBufferHeapTuple)
    }

    /// Raises stock's error unless the current user may do that here.
    pub fn check_access(&self, access: Access) {
        let relation = self.format.relation;
        self.format.state.enter();
        // SAFETY: the relation is open.
        unsafe {
            check_privilege(relation, access as u32);
            match access {
                Access::Update => sys::CheckCmdReplicaIdentity(relation, sys::CmdType::CMD_UPDATE),
                Access::Delete => sys::CheckCmdReplicaIdentity(relation, sys::CmdType::CMD_DELETE),
                Access::Insert | Access::Select => {}
            }
        }
    }

    /// The name by which the publisher knows the target.
    pub fn remote_name(&self) -> Text {
        self.root_entry.remote_name()
    }

    pub fn stock_mapping(&self) -> StockMapping {
        // SAFETY: the entry is valid until the map is next used.
        let entry = unsafe { &*self.map_entry() };
        StockMapping {
            // A partition's entry can still describe a former table of the publisher's.
            root_columns: self.root_entry.local_columns(),
            index: Some(entry.localindexoid).filter(|oid| *oid != Oid::INVALID),
            is_updatable: entry.updatable,
        }
    }

    /// Whether one of its indexes, if valid, can find rows under `REPLICA IDENTITY FULL`.
    pub fn finds_whole_rows(&self, index: Index<'_>) -> bool {
        assert_eq!(index.format.id, self.format.id, "the index is another table's");
        // SAFETY: the index is open, and the entry is its table's.
        unsafe { compat::finds_whole_rows(index.relation, index.info, (*self.map_entry()).attrmap) }
    }

    fn map_entry(&self) -> *mut sys::LogicalRepRelMapEntry {
        let root = self.root_entry.get();
        if !self.is_routed() {
            return root;
        }
        self.format.state.enter();
        // SAFETY: the root's entry is valid, and the relation is an open partition of its table.
        unsafe { sys::logicalrep_partition_open(root, self.format.relation, self.from_root) }
    }

    /// Opens the one search that it can have, by one of its indexes or by none.
    pub fn open_search(&self, index: Option<Oid>) -> &Search {
        assert!(self.search.get().is_none(), "the search is open already");
        self.format.state.enter();
        // SAFETY: the index is locked, and is checked to be this relation's.
        self.search.get_or_init(|| unsafe {
            let index = index.map(|oid| {
                let is_locked = self.indexes().any(|open| open.oid() == oid);
                let lock = if is_locked { sys::NoLock } else { sys::RowExclusiveLock };
                let index = sys::index_open(oid, lock as i32);
                assert_eq!((*(*index).rd_index).indrelid, self.relid());
                index
            });
            Search::begin(&self.format, index)
        })
    }

    #[inline]
    pub fn search(&self) -> Option<&Search> {
        self.search.get()
    }

    pub fn comparison(&self, columns: impl Iterator<Item = usize>) -> Comparison {
        Comparison::new(&self.format, columns)
    }

    /// Empties a slot, and unpins the page of its row.
    #[inline]
    pub fn clear(&self, slot: &StoredSlot) {
        self.format.clear(slot);
    }

    /// If not, the root's rows can be used as they are.
    #[inline]
    pub fn differs_from_root(&self) -> bool {
        !self.from_root.is_null()
    }

    /// The root's column for one of its own, unless that was dropped.
    pub fn root_column(&self, column: usize) -> Option<usize> {
        // SAFETY: the map, if any, has `maplen` elements, and lies in the state's memory.
        unsafe {
            let Some(map) = self.from_root.as_ref() else { return Some(column) };
            let numbers = std::slice::from_raw_parts(map.attnums, map.maplen as usize);
            usize::try_from(numbers[column] - 1).ok()
        }
    }

    /// A row of the root in this relation's format. It shares that row's values.
    pub fn convert<'c>(&'c self, row: Row<'c>, slot: &Slot) -> Row<'c> {
        self.root.readable(row);
        let value = |column| row.get(self.root_column(column)?);
        // SAFETY: a partition's columns have the types of the root's.
        unsafe { self.format.fill(slot, [Some(row.lend()), None], value) }
    }

    /// A copy of one of its rows in the root's format.
    pub fn lift(&self, row: Row<'_>, slot: &Slot) -> Row<'_> {
        self.format.readable(row);
        // SAFETY: a partition's columns have the types of the root's.
        unsafe {
            let lifted = self.root.fill(slot, [Some(row.lend()), None], |_| None);
            for column in 0..row.width() {
                if let Some(root_column) = self.root_column(column) {
                    lifted.set(root_column, row.get(column));
                }
            }
            lifted.materialize();
            lifted
        }
    }

    /// `base` with some columns taken from `other`. It shares the values of both.
    #[inline]
    pub fn combine<'c>(
        &'c self,
        base: Row<'c>,
        other: Row<'c>,
        columns: impl Iterator<Item = usize>,
        slot: &Slot,
    ) -> Row<'c> {
        self.format.readable(base);
        self.format.readable(other);
        let lenders = [Some(base.lend()), Some(other.lend())];
        // SAFETY: all three have one layout. If the iterator fills the slot again, that is noticed.
        unsafe {
            let combined = self.format.fill(slot, lenders, |column| base.get(column));
            let filled = combined.lend();
            columns.for_each(|column| combined.set(column, other.get(column)));
            assert!(filled.holds(), "the row's values are gone");
            combined
        }
    }
}
