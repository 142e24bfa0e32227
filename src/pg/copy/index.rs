//! The two ways to bring an index up to date that a loader has left out.

use std::time::{Duration, Instant};

use super::files::{self, FileId};
use super::leaf::{DeferredIndex, HeapLeaf};
use crate::pg::error::Report;
use crate::pg::executor::State;
use crate::pg::subtransaction::{attempt, set_lock_timeout, with_new_snapshot};
use crate::pg::{Oid, SqlState, compat, locks, sys};

/// How long a rebuild waits for its locks.
#[derive(Clone, Copy)]
pub struct Patience {
    /// For each that only keeps VACUUM and DDL out.
    pub for_vacuum: Duration,
    /// For all those together that keep queries waiting.
    pub for_queries: Duration,
}

/// Builds the indexes anew, each as its table's owner, and reports each new file. No loader may have
/// them open. After an error the transaction goes on, with the old indexes and without the locks.
pub fn try_rebuild(
    indexes: &[DeferredIndex],
    patience: Patience,
    report: fn(FileId),
) -> Result<(), Box<Report>> {
    attempt(|| {
        for index in indexes {
            lock(index.table, sys::ShareUpdateExclusiveLock, Instant::now() + patience.for_vacuum);
        }
        let deadline = Instant::now() + patience.for_queries;
        for index in indexes {
            lock(index.table, sys::ShareLock, deadline);
            lock(index.oid, sys::AccessExclusiveLock, deadline);
        }
        set_lock_timeout(None);
        // SAFETY: takes no pointers.
        if indexes.iter().any(|index| unsafe { !sys::get_index_isvalid(index.oid) }) {
            // A rebuild would make it valid again.
            Report::unfit("one of them has become invalid").raise();
        }
        for DeferredIndex { oid, is_immediate, .. } in indexes {
            with_new_snapshot(|| {
                files::watch(*oid, report, || compat::reindex(*oid, *is_immediate))
            });
        }
    })
}

fn lock(relation: Oid, mode: u32, deadline: Instant) {
    // SAFETY: these take no pointers.
    unsafe {
        if !sys::ConditionalLockRelationOid(relation, mode as i32) {
            // It may be waiting for this transaction, and be just about to look for a deadlock.
            if locks::has_blocked_holder(relation) {
                Report::new(SqlState::ERRCODE_LOCK_NOT_AVAILABLE, "could not obtain lock").raise();
            }
            set_lock_timeout(Some(deadline.saturating_duration_since(Instant::now())));
            sys::LockRelationOid(relation, mode as i32);
        }
    }
}

/// Enters the rows that this transaction has stored into the indexes, one by one. They are in the
/// order of their tables, and no loader may have them open.
pub fn fill(indexes: &[DeferredIndex]) {
    for indexes in indexes.chunk_by(|one, other| one.table == other.table) {
        // SAFETY: the loader has left the heap locked, and the relation outlasts the state.
        with_new_snapshot(|| unsafe {
            let relation = sys::table_open(indexes[0].table, sys::NoLock as i32);
            let (state, info, _) = State::begin(relation);
            sys::ExecOpenIndices(info, false);
            HeapLeaf::new(state, info).fill_indexes(state, indexes);
            state.end(None);
            sys::table_close(relation, sys::NoLock as i32);
        });
    }
}
