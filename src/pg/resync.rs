//! Takes a table back from apply, and gives it to table sync, in a user's transaction.
//!
//! An apply worker never asks again about a table that it has found READY, and a sync worker reads
//! its table's state only once. So both must go, and none may take their place before the
//! transaction has ended: a new apply worker waits for the lock on the subscription, and only that
//! worker starts sync workers. All else is undone by a rollback or a crash.

use std::time::Duration;

use super::subscription::{self, Readiness};
use super::wait::{self, WaitEvent};
use super::{Oid, list, sys, write_guard, xact};

const EXCLUSIVE: i32 = sys::AccessExclusiveLock as i32;

const EXIT_POLL: Duration = Duration::from_millis(2);

/// Stands in `srsublsn` until a sync worker has started the copy over. Stock's DATASYNC has none.
const INTERRUPTED: sys::XLogRecPtr = 1;

/// Locks the subscription as `ALTER SUBSCRIPTION` does. No table changes its state from then on.
pub fn begin(subscription: Oid) {
    lock_subscription(subscription, EXCLUSIVE);
}

/// Returns once no other transaction has [begun](begin).
pub fn await_end(subscription: Oid) {
    lock_subscription(subscription, sys::AccessShareLock as i32);
}

fn lock_subscription(subscription: Oid, mode: i32) {
    xact::assert_open();
    // SAFETY: takes no pointers.
    unsafe { sys::LockSharedObject(sys::SubscriptionRelationId.into(), subscription, 0, mode) };
}

/// Ends the apply worker and the table's sync worker, and waits until they are gone. That is no
/// error of theirs, and the next apply worker is started without the usual delay.
pub fn stop_workers(subscription: Oid, table: Oid) {
    xact::assert_open();
    let apply_worker = subscription::apply_worker_of(subscription);
    // SAFETY: these take no pointers, and the PGPROC is not read.
    unsafe {
        // The launcher looks as soon as the worker exits, and may have been starting one just now.
        sys::ApplyLauncherForgetWorkerStartTime(subscription);
        sys::logicalrep_worker_stop(subscription, Oid::INVALID);
        sys::ApplyLauncherForgetWorkerStartTime(subscription);
        sys::ApplyLauncherWakeupAtCommit();
        sys::logicalrep_worker_stop(subscription, table);
        // It gives up its slot before its origin, on which the next one would fail.
        while apply_worker.is_some_and(|pid| !sys::BackendPidGetProc(pid.0).is_null()) {
            wait::wait(WaitEvent::HostShutdown, EXIT_POLL);
        }
    }
}

/// Whether this is a sync worker that has yet to start over a copy that [`Locked::start_over`] cut short.
pub(super) fn has_interrupted_my_copy() -> bool {
    // SAFETY: the pointer is null or to this process's slot, whose mutex guards the state.
    unsafe {
        let worker = sys::MyLogicalRepWorker;
        !worker.is_null() && {
            sys::SpinLockAcquire(&raw mut (*worker).relmutex);
            let state = ((*worker).relstate as u8, (*worker).relstate_lsn);
            sys::SpinLockRelease(&raw mut (*worker).relmutex);
            state == (sys::SUBREL_STATE_DATASYNC, INTERRUPTED)
        }
    }
}

/// A table and its partitions, locked against all others.
pub struct Locked {
    table: Oid,
    leaves: Vec<Oid>,
}

impl Locked {
    pub fn acquire(table: Oid) -> Self {
        xact::assert_open();
        // SAFETY: the list holds OIDs, and the other functions take no pointers.
        unsafe {
            let kind = |relation| sys::get_rel_relkind(relation) as u8;
            sys::LockRelationOid(table, EXCLUSIVE);
            // A child by plain inheritance has its own rows, and its own place in a subscription.
            let mut leaves = match kind(table) {
                sys::RELKIND_PARTITIONED_TABLE => {
                    list::oids(sys::find_all_inheritors(table, EXCLUSIVE, std::ptr::null_mut()))
                }
                _ => vec![table],
            };
            leaves.retain(|leaf| kind(*leaf) == sys::RELKIND_RELATION);
            Self { table, leaves }
        }
    }

    pub fn leaves(&self) -> &[Oid] {
        &self.leaves
    }

    /// Gives each leaf new, empty files. `ExecuteTruncateGuts` would refuse a table that a foreign
    /// key points at. This fires no trigger, and logical decoding sees nothing of it.
    pub fn empty(&self) {
        // SAFETY: each relation is locked, and is used only while it is open.
        unsafe {
            for &leaf in &self.leaves {
                let heap = sys::table_open(leaf, sys::NoLock as i32);
                sys::CheckTableNotInUse(heap, c"resync".as_ptr());
                if (&raw const sys::object_access_hook).read().is_some() {
                    write_guard::lifted(|| sys::RunObjectTruncateHook(leaf));
                }
                sys::CheckTableForSerializableConflictIn(heap);
                let toast = Some((*(*heap).rd_rel).reltoastrelid).filter(|id| *id != Oid::INVALID);
                for relid in [leaf].into_iter().chain(toast) {
                    let relation = sys::table_open(relid, EXCLUSIVE);
                    sys::RelationSetNewRelfilenumber(
                        relation,
                        (*(*relation).rd_rel).relpersistence,
                    );
                    sys::table_close(relation, sys::NoLock as i32);
                }
                rebuild_indexes(leaf);
                sys::pgstat_count_truncate(heap);
                sys::table_close(heap, sys::NoLock as i32);
            }
        }
    }

    /// Has the table copied from its first row.
    pub fn start_over(&self, subscription: Oid) {
        // An unfinished copy may have a slot and an origin, whose drop no rollback could undo. In
        // this state the next sync worker drops them.
        let (state, position) = match Readiness::of(subscription, self.table) {
            Readiness::Ready => (sys::SUBREL_STATE_INIT, 0),
            _ => (sys::SUBREL_STATE_DATASYNC, INTERRUPTED),
        };
        let (table, state) = (self.table, state as std::ffi::c_char);
        // SAFETY: these take no pointers.
        unsafe {
            cfg_select! {
                feature = "pg18" => {
                    sys::UpdateSubscriptionRelState(subscription, table, state, position, false);
                }
                any(feature = "pg16", feature = "pg17") => {
                    sys::UpdateSubscriptionRelState(subscription, table, state, position);
                }
            }
            sys::CommandCounterIncrement();
        }
    }
}

fn rebuild_indexes(table: Oid) {
    let (flags, mut parameters) =
        (sys::REINDEX_REL_PROCESS_TOAST as i32, sys::ReindexParams::default());
    // SAFETY: the parameters are only read, and the statement is optional.
    unsafe {
        cfg_select! {
            feature = "pg16" => sys::reindex_relation(table, flags, &raw mut parameters),
            any(feature = "pg17", feature = "pg18") => {
                sys::reindex_relation(std::ptr::null(), table, flags, &raw mut parameters)
            }
        }
    };
}
