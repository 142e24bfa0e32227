//! Finding the local table for one of the publisher's, through core's own relation map. That
//! gives stock's column mapping, its choice of index and its errors.

use std::ptr::null_mut;

use pgoutput::RelationId;

use super::leaf::check_privilege;
use crate::pg::{Oid, context, list, sys};

/// Enters a Relation message into the map, in place of any for the same table. That also makes
/// core forget all that it knew of the table, and that an error left it marked as open.
///
/// Given a `namespace`, the table is looked for there and not in the schema that the message names.
pub fn define(relation: &[u8], namespace: Option<Oid>) {
    // SAFETY: the scanner has checked the message, which is only read. The map copies it.
    context::with_scratch_memory(|| unsafe {
        let (data, len) = (relation.as_ptr().cast_mut().cast(), relation.len() as i32);
        let remote =
            sys::logicalrep_read_rel(&mut sys::StringInfoData { data, len, maxlen: 0, cursor: 0 });
        if let Some(name) = namespace.and_then(|oid| sys::get_namespace_name(oid).as_mut()) {
            (*remote).nspname = name;
        }
        sys::logicalrep_relmap_update(remote);
        sys::logicalrep_partmap_reset_relmap(remote);
    });
}

/// A local table, open. It stays locked until the transaction ends, unless it is passed over.
pub struct Target {
    pub(super) relation: sys::Relation,
    /// Valid until the next [`define`] of the same table.
    pub(super) entry: *mut sys::LogicalRepRelMapEntry,
    lock: u32,
}

impl Target {
    pub fn for_rows(remote: RelationId) -> Self {
        Self::open(remote, sys::RowExclusiveLock)
    }

    pub fn for_truncate(remote: RelationId) -> Self {
        Self::open(remote, sys::AccessExclusiveLock)
    }

    fn open(remote: RelationId, lock: u32) -> Self {
        // SAFETY: entries stay in place. The map allows one opener at a time, so this takes a
        // reference of its own and gives the map's back.
        unsafe {
            let entry = sys::logicalrep_rel_open(remote.0, lock as i32);
            let relation = (*entry).localrel;
            sys::RelationIncrementReferenceCount(relation);
            sys::logicalrep_rel_close(entry, sys::NoLock as i32);
            Self { relation, entry, lock }
        }
    }

    pub fn relid(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.relation).rd_id }
    }

    pub fn owner(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*(*self.relation).rd_rel).relowner }
    }

    pub(super) fn is_partitioned(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*(*self.relation).rd_rel).relkind as u8 == sys::RELKIND_PARTITIONED_TABLE }
    }

    pub(super) fn close(self) {
        // SAFETY: `self` holds a reference.
        unsafe { sys::relation_close(self.relation, sys::NoLock as i32) };
    }

    /// Closes a table to which nothing was done, and gives up the lock.
    pub fn pass_over(self) {
        // SAFETY: `self` holds a reference, and the lock.
        unsafe { sys::relation_close(self.relation, self.lock as i32) };
    }
}

/// For each of the publisher's columns, the index of the local one.
///
/// # Safety
/// `entry` is that of a [`Target`], which core has checked to have all of the publisher's columns.
pub(super) unsafe fn column_positions(entry: *const sys::LogicalRepRelMapEntry) -> Vec<usize> {
    // SAFETY: the map has `maplen` elements, each a remote column or negative.
    unsafe {
        let map = &*(*entry).attrmap;
        let mut positions = vec![0; (*entry).remoterel.natts as usize];
        for local in 0..map.maplen as usize {
            if let Ok(remote) = usize::try_from(*map.attnums.add(local)) {
                positions[remote] = local;
            }
        }
        positions
    }
}

/// Truncates the tables and their partitions, and closes them. It needs a snapshot.
pub fn truncate(targets: Vec<Target>, restart_identity: bool, as_table_owner: bool) {
    let mut members: Vec<Oid> = Vec::new();
    let mut seen = hashbrown::HashSet::new();
    // SAFETY: each relation is locked before it is opened, and stays open across the call.
    context::with_scratch_memory(|| unsafe {
        for target in &targets {
            let tree = if target.is_partitioned() {
                let lock = sys::AccessExclusiveLock as i32;
                list::oids(sys::find_all_inheritors(target.relid(), lock, null_mut()))
            } else {
                vec![target.relid()]
            };
            members.extend(tree.into_iter().filter(|relid| seen.insert(*relid)));
        }
        let (mut relations, mut relids, mut logged) = (null_mut(), null_mut(), null_mut());
        for relid in members {
            let relation = sys::table_open(relid, sys::NoLock as i32);
            check_privilege(relation, sys::ACL_TRUNCATE);
            relations = sys::lappend(relations, relation.cast());
            relids = sys::lappend_oid(relids, relid);
            let class = &*(*relation).rd_rel;
            if sys::wal_level >= sys::WalLevel::WAL_LEVEL_LOGICAL as i32
                && class.relpersistence as u8 == sys::RELPERSISTENCE_PERMANENT
                && class.relkind as u8 != sys::RELKIND_FOREIGN_TABLE
            {
                logged = sys::lappend_oid(logged, relid);
            }
        }
        // TRUNCATE refuses a table that has a second reference.
        targets.into_iter().for_each(Target::close);
        let behavior = sys::DropBehavior::DROP_RESTRICT;
        sys::ExecuteTruncateGuts(
            relations,
            relids,
            logged,
            behavior,
            restart_identity,
            as_table_owner,
        );
        for relation in list::pointers(relations) {
            sys::table_close(relation, sys::NoLock as i32);
        }
    });
}
