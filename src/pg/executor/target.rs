//! Finding the local table for one of the publisher's, through core's own relation map. That
//! gives stock's column mapping, its choice of index and its errors.

use std::ptr::null_mut;

use pgoutput::{Relation, RelationId};

use crate::pg::catalog::relation_name;
use crate::pg::text::{Text, text};
use crate::pg::transaction::{Open, Snapshot};
use crate::pg::{Oid, context, list, privilege, sys};

/// Enters a Relation message into the map, in place of any for the same table. That also makes
/// core forget all that it knew of the table, and that an error left it marked as open.
///
/// Given a `namespace`, the table is looked for there and not in the schema that the message names.
pub fn define(_: Open<'_>, relation: &[u8], namespace: Option<Oid>) {
    // Core would look for the end of a string beyond that of the message.
    assert!(Relation::parse(relation).is_ok(), "a Relation message is well formed");
    // SAFETY: the message is whole, and is only read. The map copies it.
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

/// A table's entry in the map. It stays in place, but [`define`] empties it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MapEntry {
    entry: *mut sys::LogicalRepRelMapEntry,
    relid: Oid,
}

impl MapEntry {
    /// The entry, which must still lead to the same table. It is valid until the map is next used.
    pub(super) fn get(self) -> *mut sys::LogicalRepRelMapEntry {
        // SAFETY: entries are never removed.
        let entry = unsafe { &*self.entry };
        assert!(entry.localreloid == self.relid && !entry.attrmap.is_null(), "it was defined anew");
        self.entry
    }

    /// For each of the publisher's columns, the local one.
    pub(super) fn local_columns(self) -> Vec<usize> {
        // SAFETY: the map has `maplen` elements, each a remote column or negative. Core has checked
        // that none of the remote ones is missing.
        unsafe {
            let (entry, map) = (&*self.get(), &*(*self.entry).attrmap);
            let mut columns = vec![0; entry.remoterel.natts as usize];
            for local in 0..map.maplen as usize {
                if let Ok(remote) = usize::try_from(*map.attnums.add(local)) {
                    columns[remote] = local;
                }
            }
            columns
        }
    }

    pub(super) fn remote_name(self) -> Text {
        // SAFETY: the entry is defined.
        unsafe {
            let remote = &(*self.get()).remoterel;
            text![Text::from_ptr(remote.nspname), ".", Text::from_ptr(remote.relname)]
        }
    }
}

/// What a table is opened for, and so its lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Purpose {
    Rows = sys::RowExclusiveLock,
    Truncate = sys::AccessExclusiveLock,
}

/// A local table, open. It stays locked until the transaction ends, unless it is passed over.
pub struct Target<'x> {
    pub(super) open: Open<'x>,
    pub(super) relation: sys::Relation,
    pub(super) entry: MapEntry,
    lock: u32,
}

impl<'x> Target<'x> {
    pub fn open(open: Open<'x>, remote: RelationId, purpose: Purpose) -> Self {
        let lock = purpose as u32;
        // SAFETY: the map allows one opener at a time, so this takes a reference of its own and
        // gives the map's back.
        unsafe {
            assert!(!sys::MySubscription.is_null(), "the process has adopted a subscription");
            let entry = sys::logicalrep_rel_open(remote.0, lock as i32);
            let relation = (*entry).localrel;
            sys::RelationIncrementReferenceCount(relation);
            sys::logicalrep_rel_close(entry, sys::NoLock as i32);
            Self { open, relation, entry: MapEntry { entry, relid: (*relation).rd_id }, lock }
        }
    }

    /// Opens the table that an entry has led to, if that still `is_current` once it is locked. This
    /// spares the lookups of [`open`](Self::open). Core alone cannot tell, since it invalidates only
    /// the first of the entries that lead to a table.
    #[inline]
    pub fn reopen(
        open: Open<'x>,
        entry: MapEntry,
        purpose: Purpose,
        is_current: impl FnOnce() -> bool,
    ) -> Option<Self> {
        let lock = purpose as u32;
        // SAFETY: entries are never removed, and a table that is gone raises an error.
        unsafe {
            sys::LockRelationOid(entry.relid, lock as i32);
            let sys::LogicalRepRelMapEntry { localrelvalid, localreloid, .. } = *entry.entry;
            if !is_current() || !localrelvalid || localreloid != entry.relid {
                sys::UnlockRelationOid(entry.relid, lock as i32);
                return None;
            }
            let relation = sys::relation_open(entry.relid, sys::NoLock as i32);
            Some(Self { open, relation, entry, lock })
        }
    }

    pub fn entry(&self) -> MapEntry {
        self.entry
    }

    pub fn relid(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.relation).rd_id }
    }

    pub fn owner(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*(*self.relation).rd_rel).relowner }
    }

    #[inline]
    pub fn has_stored_generated_columns(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*(*self.relation).rd_att).constr.as_ref() }
            .is_some_and(|all| all.has_generated_stored)
    }

    #[inline]
    pub fn is_partitioned(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*(*self.relation).rd_rel).relkind as u8 == sys::RELKIND_PARTITIONED_TABLE }
    }

    /// Raises the error of TRUNCATE if one of the table's `leaves`, which must be locked, has an open
    /// query or pending triggers in this session.
    pub fn require_unused(&self, leaves: &[Oid]) {
        // SAFETY: each relation is locked, and is used only while it is open. The check allows for one
        // reference.
        unsafe {
            for &leaf in leaves {
                let other =
                    (leaf != self.relid()).then(|| sys::table_open(leaf, sys::NoLock as i32));
                sys::CheckTableNotInUse(other.unwrap_or(self.relation), c"TRUNCATE".as_ptr());
                other.into_iter().for_each(|other| sys::table_close(other, sys::NoLock as i32));
            }
        }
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

/// Truncates the tables and their partitions, and closes them.
pub fn truncate(
    _: &Snapshot<'_>,
    targets: Vec<Target<'_>>,
    restart_identity: bool,
    as_table_owner: bool,
) {
    let mut members: Vec<Oid> = Vec::new();
    let mut seen = hashbrown::HashSet::new();
    // SAFETY: each relation is locked before it is opened, and stays open across the call.
    context::with_scratch_memory(|| unsafe {
        for target in &targets {
            assert_eq!(target.lock, sys::AccessExclusiveLock, "it was opened to be truncated");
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
            privilege::refuse_row_security(user, &relation_name(relation));
        }
    }
}
