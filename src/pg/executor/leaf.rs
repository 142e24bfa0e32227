//! A table that holds rows: the target itself, or one of its partitions.

use std::cell::{Cell, OnceCell};

use hashbrown::HashMap;
use pgoutput::Value;

use super::input::Incoming;
use super::lookup::Finder;
use super::row::{LazySlot, Row, SlotKind};
use super::table::{ExecutorState, Side, remote_name};
use super::target::column_positions;
use super::unique::UniqueIndexes;
use super::write::Staging;
use crate::pg::catalog::relation_name;
use crate::pg::error::Report;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, compat, sys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Access {
    Insert = sys::ACL_INSERT,
    Select = sys::ACL_SELECT,
    Update = sys::ACL_UPDATE,
    Delete = sys::ACL_DELETE,
}

pub struct Leaf {
    pub(super) state: ExecutorState,
    pub(super) info: *mut sys::ResultRelInfo,
    pub(super) relation: sys::Relation,
    root_entry: *mut sys::LogicalRepRelMapEntry,
    is_routed: bool,
    /// For each column, the root's, if the two are laid out differently.
    from_root: *mut sys::AttrMap,
    mapping: OnceCell<Mapping>,
    granted: Cell<u32>,
    pub(super) has_triggers: bool,
    converted: [LazySlot; 2],
    merged: LazySlot,
    pub(super) written: LazySlot,
    /// Whether the executor has found that updates recompute no generated column.
    pub(super) updates_generate_nothing: Cell<bool>,
    pub(super) finder: OnceCell<Finder>,
    pub(super) unique: OnceCell<UniqueIndexes>,
    pub(super) staging: Staging,
}

/// How the publisher's table maps onto the leaf, as core works it out.
pub(super) struct Mapping {
    positions: Vec<usize>,
    /// The index to find rows with, if any.
    pub(super) index: Oid,
    is_updatable: bool,
}

impl Leaf {
    /// # Safety
    /// `info` belongs to `state`, and describes the table of `root_entry` or, if `is_routed`, a
    /// partition that routing has opened. All three outlive the leaf.
    pub(super) unsafe fn new(
        state: ExecutorState,
        root_entry: *mut sys::LogicalRepRelMapEntry,
        info: *mut sys::ResultRelInfo,
        is_routed: bool,
    ) -> Self {
        // SAFETY: by the caller's promise.
        unsafe {
            let relation = (*info).ri_RelationDesc;
            let mut from_root = std::ptr::null_mut();
            if is_routed {
                let class = &*(*relation).rd_rel;
                let namespace = sys::get_namespace_name(class.relnamespace);
                sys::CheckSubscriptionRelkind(
                    class.relkind,
                    namespace,
                    class.relname.data.as_ptr(),
                );
                from_root = sys::ExecGetRootToChildMap(info, state.0)
                    .as_ref()
                    .map_or(from_root, |map| map.attrMap);
            } else {
                sys::ExecOpenIndices(info, false);
            }
            Self {
                state,
                info,
                relation,
                root_entry,
                is_routed,
                from_root,
                mapping: OnceCell::new(),
                granted: Cell::new(0),
                has_triggers: super::has_replica_trigger(relation),
                converted: Default::default(),
                merged: LazySlot::default(),
                written: LazySlot::default(),
                updates_generate_nothing: Cell::new(false),
                finder: OnceCell::new(),
                unique: OnceCell::new(),
                staging: Staging::default(),
            }
        }
    }

    pub fn relid(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.relation).rd_id }
    }

    pub(super) fn indexes(&self) -> impl Iterator<Item = sys::Relation> {
        // SAFETY: the array has an element for each open index.
        unsafe {
            let (all, count) = ((*self.info).ri_IndexRelationDescs, (*self.info).ri_NumIndices);
            (0..count as usize).map(move |position| *all.add(position))
        }
    }

    /// Whether any row trigger fires on a replica.
    pub fn has_triggers(&self) -> bool {
        self.has_triggers
    }

    /// Raises stock's error unless the current user may do that here.
    #[inline]
    pub fn require(&self, access: Access) {
        if self.granted.get() & access as u32 != 0 {
            return;
        }
        self.state.enter();
        // SAFETY: the relation is open.
        unsafe {
            check_privilege(self.relation, access as u32);
            match access {
                Access::Update => {
                    sys::CheckCmdReplicaIdentity(self.relation, sys::CmdType::CMD_UPDATE)
                }
                Access::Delete => {
                    sys::CheckCmdReplicaIdentity(self.relation, sys::CmdType::CMD_DELETE)
                }
                Access::Insert | Access::Select => {}
            }
        }
        self.granted.update(|granted| granted | access as u32);
    }

    /// Raises stock's error unless what the publisher sends is enough to find a row.
    #[inline]
    pub fn require_identity(&self) {
        if self.mapping().is_updatable {
            return;
        }
        // SAFETY: the entry is defined.
        let name = unsafe { remote_name(self.root_entry) };
        let message = if self.identity_index().is_some() {
            text![
                "publisher did not send replica identity column expected by the logical replication target relation \"",
                name,
                "\""
            ]
        } else {
            text![
                "logical replication target relation \"",
                name,
                "\" has neither REPLICA IDENTITY index nor PRIMARY KEY and published relation does not have REPLICA IDENTITY FULL"
            ]
        };
        Report::unfit(message).raise();
    }

    /// The replica identity index or the primary key.
    pub(super) fn identity_index(&self) -> Option<Oid> {
        // SAFETY: the relation is open.
        Some(unsafe { sys::GetRelationIdentityOrPK(self.relation) })
            .filter(|oid| *oid != Oid::INVALID)
    }

    pub fn has_key(&self) -> bool {
        self.identity_index().is_some()
    }

    #[inline]
    pub(super) fn mapping(&self) -> &Mapping {
        // SAFETY: the root's entry is valid, and what is needed of a partition's is copied at once.
        self.mapping.get_or_init(|| unsafe {
            self.state.enter();
            let entry = match self.is_routed {
                true => {
                    sys::logicalrep_partition_open(self.root_entry, self.relation, self.from_root)
                }
                false => self.root_entry,
            };
            let (mut index, is_updatable) = ((*entry).localindexoid, (*entry).updatable);
            // Without a key, core would also take an index that is being built, and lacks rows.
            if index != Oid::INVALID && !self.has_key() {
                let infos = (*self.info).ri_IndexRelationInfo;
                let usable = self.indexes().enumerate().find(|&(position, index)| {
                    (*(*index).rd_index).indisvalid
                        && compat::finds_whole_rows(index, *infos.add(position), (*entry).attrmap)
                });
                index = usable.map_or(Oid::INVALID, |(_, index)| (*index).rd_id);
            }
            // A partition's entry can still describe a former table of the publisher's.
            let mut positions = column_positions(self.root_entry);
            if !self.from_root.is_null() {
                let own: HashMap<usize, usize> = (0..(*(*self.relation).rd_att).natts as usize)
                    .filter_map(|column| Some((self.root_column(column)?, column)))
                    .collect();
                positions.iter_mut().for_each(|position| *position = own[position]);
            }
            Mapping { positions, index, is_updatable }
        })
    }

    /// The root's column for one of the leaf's, unless that was dropped.
    pub(super) fn root_column(&self, column: usize) -> Option<usize> {
        // SAFETY: the map has an element for each of the leaf's columns.
        match unsafe { self.from_root.as_ref() } {
            None => Some(column),
            // SAFETY: as above.
            Some(map) => usize::try_from(unsafe { *map.attnums.add(column) } - 1).ok(),
        }
    }

    /// A row of the root in this leaf's format.
    #[inline]
    pub fn convert<'t>(&'t self, side: Side, row: Row<'t>) -> Row<'t> {
        if self.from_root.is_null() {
            return row;
        }
        let converted = self.slot(&self.converted[side as usize], SlotKind::Virtual);
        converted.fill(|column| row.get(self.root_column(column)?))
    }

    /// `local` with the publisher's columns taken from `remote`, except those that `sent`, if
    /// given, left out. It borrows values from both.
    #[inline]
    pub fn merge<'t>(
        &'t self,
        local: Row<'t>,
        remote: Row<'t>,
        sent: Option<Incoming<'_>>,
    ) -> Row<'t> {
        let merged = self.slot(&self.merged, SlotKind::Virtual).fill(|column| local.get(column));
        let mut values = sent.map(Incoming::values);
        for position in &self.mapping().positions {
            if values.as_mut().and_then(Iterator::next) != Some(Value::Unchanged) {
                merged.set(*position, remote.get(*position));
            }
        }
        merged
    }

    /// Whether a row may stay in this partition.
    pub fn admits(&self, row: Row<'_>) -> bool {
        self.state.enter();
        // SAFETY: the row is in this leaf's format.
        !self.is_routed || unsafe { sys::ExecPartitionCheck(self.info, row.0, self.state.0, false) }
    }

    #[inline]
    pub(super) fn slot<'t>(&'t self, slot: &'t LazySlot, kind: SlotKind) -> Row<'t> {
        // SAFETY: the state and the relation outlive the leaf.
        unsafe { slot.get(self.state.0, self.relation, kind) }
    }
}

/// Stock refuses any table with row security that applies to the user, whatever its policies.
///
/// # Safety
/// `relation` is open.
pub(super) unsafe fn check_privilege(relation: sys::Relation, privilege: u32) {
    // SAFETY: by the caller's promise.
    unsafe {
        let (relid, class, user) = ((*relation).rd_id, &*(*relation).rd_rel, sys::GetUserId());
        let verdict = sys::pg_class_aclcheck(relid, user, privilege.into());
        sys::aclcheck_error(
            verdict,
            sys::get_relkind_objtype(class.relkind),
            class.relname.data.as_ptr(),
        );
        if sys::check_enable_rls(relid, Oid::INVALID, false)
            == sys::CheckEnableRlsResult::RLS_ENABLED as i32
        {
            let message = text![
                "user \"",
                Text::from_ptr(sys::GetUserNameFromId(user, true)),
                "\" cannot replicate into relation with row-level security enabled: \"",
                relation_name(relation),
                "\""
            ];
            Report::new(SqlState::ERRCODE_FEATURE_NOT_SUPPORTED, message).raise();
        }
    }
}
