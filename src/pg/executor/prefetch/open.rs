//! Opens a relation without waiting for its lock, and holds that only while it is open.

use crate::pg::{Oid, compat, sys};

const LOCK: i32 = sys::AccessShareLock as i32;

/// It is dropped before its transaction ends, or else left to the abort.
pub(super) struct Opened(sys::Relation);

impl Opened {
    /// `None` if it is gone, or if anyone has or awaits a lock that shuts readers out.
    pub(super) fn new(oid: Oid) -> Option<Self> {
        // SAFETY: these take no pointers.
        unsafe {
            if !sys::ConditionalLockRelationOid(oid, LOCK) {
                return None;
            }
            let relation = sys::try_relation_open(oid, sys::NoLock as i32);
            if relation.is_null() {
                sys::UnlockRelationOid(oid, LOCK);
                return None;
            }
            Some(Self(relation))
        }
    }

    pub(super) fn get(&self) -> sys::Relation {
        self.0
    }

    pub(super) fn oid(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.0).rd_id }
    }

    /// A copy, since an invalidation may replace it.
    pub(super) fn class(&self) -> sys::FormData_pg_class {
        // SAFETY: the relation is open.
        unsafe { *(*self.0).rd_rel }
    }

    pub(super) fn kind(&self) -> u8 {
        self.class().relkind as u8
    }

    pub(super) fn attribute(&self, column: usize) -> sys::FormData_pg_attribute {
        assert!(column < self.class().relnatts as usize);
        // SAFETY: the relation is open, and has that column.
        unsafe { *compat::attribute((*self.0).rd_att, column) }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: `self` holds a reference, and the lock.
            unsafe { sys::relation_close(self.0, LOCK) };
        }
    }
}
