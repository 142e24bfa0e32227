//! The subscription that this process applies.

use std::ffi::{CStr, CString, c_char};
use std::hash::{Hash, Hasher};
use std::time::Duration;

use hashbrown::HashSet;
use pgoutput::Lsn;
use xxhash_rust::xxh3::Xxh3;

use super::context::Memory;
use super::process::Pid;
use super::text::{Text, text};
use super::{Oid, compat, list, query, sys, xact};

/// A copy of a row of `pg_subscription`.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub oid: Oid,
    pub database: Oid,
    pub owner: Oid,
    pub name: Text,
    pub enabled: bool,
    pub skip_lsn: Lsn,
    pub run_as_owner: bool,
    pub synchronous_commit: CString,
    pub streaming: Streaming,
    pub binary: bool,
    /// Whether the publisher sends only changes that have no origin.
    pub origin_none: bool,
    /// Whether `two_phase` is enabled, or pending.
    pub two_phase: bool,
    /// Whether it waits for all tables to be READY.
    pub two_phase_is_pending: bool,
    pub(super) must_use_password: bool,
    pub(super) conninfo: CString,
    pub(super) slot_name: CString,
    pub(super) origin: CString,
    pub(super) publications: Vec<CString>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Streaming {
    #[default]
    Off,
    On,
    Parallel,
}

impl Subscription {
    /// Reads a subscription, unless it has been dropped.
    pub fn read(oid: Oid) -> Option<Self> {
        xact::assert_open();
        // SAFETY: the result is null or a subscription in the current context.
        unsafe { sys::GetSubscription(oid, true).as_ref().map(|row| Self::copy(row)) }
    }

    /// Looks a subscription of the current database up by name.
    pub fn find(name: &Text) -> Option<Self> {
        xact::assert_open();
        // SAFETY: the name is only read.
        Self::read(unsafe { sys::get_subscription_oid(name.to_c_string().as_ptr(), true) })
    }

    /// As [`read`](Self::read), and makes it `MySubscription`, which core's helpers consult.
    pub fn adopt(oid: Oid) -> Option<Self> {
        xact::assert_open();
        // `FreeSubscription` frees only part of one, so each has a context of its own.
        let memory = Memory::new(c"parallel_apply subscription");
        // SAFETY: the new context outlasts transactions, and the old one was made here: only
        // stock's workers read one for themselves.
        unsafe {
            assert!(sys::MyLogicalRepWorker.is_null(), "this is none of stock's workers");
            let previous = sys::MemoryContextSwitchTo(memory.as_ptr());
            let row = sys::GetSubscription(oid, true);
            sys::MemoryContextSwitchTo(previous);
            let subscription = Self::copy(row.as_ref()?);
            if !sys::MySubscription.is_null() {
                sys::MemoryContextDelete(sys::GetMemoryChunkContext(sys::MySubscription.cast()));
            }
            sys::MySubscription = row;
            std::mem::forget(memory);
            Some(subscription)
        }
    }

    /// The stock apply worker's own copy.
    pub(super) fn of_stock_worker() -> Self {
        // SAFETY: the worker reads its subscription before it connects.
        unsafe { Self::copy(&*sys::MySubscription) }
    }

    /// # Safety
    /// `row` came from `GetSubscription`.
    unsafe fn copy(row: &sys::Subscription) -> Self {
        // SAFETY: the strings are null or valid, and the list holds String nodes.
        unsafe {
            let copy = |string: *const c_char| Text::from_ptr(string).to_c_string();
            let publications = list::pointers::<sys::String>(row.publications);
            Self {
                oid: row.oid,
                database: row.dbid,
                owner: row.owner,
                name: Text::from_ptr(row.name),
                enabled: row.enabled,
                skip_lsn: Lsn(row.skiplsn),
                run_as_owner: row.runasowner,
                synchronous_commit: copy(row.synccommit),
                streaming: match row.stream as u8 {
                    sys::LOGICALREP_STREAM_OFF => Streaming::Off,
                    sys::LOGICALREP_STREAM_ON => Streaming::On,
                    _ => Streaming::Parallel,
                },
                binary: row.binary,
                origin_none: CStr::from_ptr(row.origin).to_bytes().eq_ignore_ascii_case(b"none"),
                two_phase: row.twophasestate as u8 != sys::LOGICALREP_TWOPHASE_STATE_DISABLED,
                two_phase_is_pending: row.twophasestate as u8
                    == sys::LOGICALREP_TWOPHASE_STATE_PENDING,
                must_use_password: row.passwordrequired && !compat::owner_is_superuser(row),
                conninfo: copy(row.conninfo),
                slot_name: copy(row.slotname),
                origin: copy(row.origin),
                publications: publications.into_iter().map(|name| copy((*name).sval)).collect(),
            }
        }
    }

    /// The names of its publications, as a list of SQL strings.
    pub fn publication_list(&self) -> Text {
        Text::join(
            self.publications.iter().map(|name| query::literal(&text![name.as_c_str()])),
            ", ",
        )
    }

    /// The name of its slot on the publisher. Empty if it has none.
    pub fn slot(&self) -> Text {
        text![self.slot_name.as_c_str()]
    }

    /// Differs after any change for which stock apply would reconnect.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = Xxh3::new();
        (&self.name, self.owner, self.must_use_password, &self.conninfo).hash(&mut hasher);
        (&self.slot_name, &self.publications, &self.origin).hash(&mut hasher);
        (self.streaming, self.binary).hash(&mut hasher);
        hasher.finish()
    }

    /// The state of the tables that are not READY.
    pub fn table_sync(&self) -> TableSync {
        let tables = self.unready_tables();
        if tables.iter().any(|table| table.state as u8 == sys::SUBREL_STATE_SYNCDONE) {
            TableSync::Finishing
        } else if tables.is_empty() {
            TableSync::Done
        } else {
            TableSync::Copying
        }
    }

    /// Whether a table sync worker has been told where to stop, and has yet to exit. The catalog
    /// does not show that.
    pub fn has_copy_catching_up(&self) -> bool {
        self.unready_tables().iter().any(|table| {
            // SAFETY: the lock keeps the worker's slot its own, and its mutex guards the state.
            let state = with_worker_lock(|| unsafe {
                let worker = sys::logicalrep_worker_find(self.oid, table.relid, true);
                (!worker.is_null()).then(|| {
                    sys::SpinLockAcquire(&raw mut (*worker).relmutex);
                    let state = (*worker).relstate as u8;
                    sys::SpinLockRelease(&raw mut (*worker).relmutex);
                    state
                })
            });
            matches!(state, Some(sys::SUBREL_STATE_CATCHUP | sys::SUBREL_STATE_SYNCDONE))
        })
    }

    /// Whether a sync worker has ever been at a table that is not READY.
    pub fn has_begun_copy(&self, table: Oid) -> bool {
        xact::assert_open();
        // SAFETY: the function writes only the position.
        let state = unsafe { sys::GetSubscriptionRelState(self.oid, table, &mut 0) };
        state as u8 != sys::SUBREL_STATE_INIT
    }

    pub fn has_apply_worker(&self) -> bool {
        apply_worker_of(self.oid).is_some()
    }

    /// How many more table sync workers could run for it at once.
    pub fn sync_workers_to_come(&self) -> usize {
        // SAFETY: the lock is held, as it must be.
        let running = with_worker_lock(|| unsafe { sys::logicalrep_sync_worker_count(self.oid) });
        max_sync_workers().min(self.unready_tables().len()).saturating_sub(running as usize)
    }

    fn unready_tables(&self) -> Vec<sys::SubscriptionRelState> {
        xact::assert_open();
        // SAFETY: the result is a list of such structs, in the current context.
        unsafe {
            let tables = sys::GetSubscriptionRelations(self.oid, true);
            let tables = list::pointers::<sys::SubscriptionRelState>(tables);
            tables.into_iter().map(|table| table.read()).collect()
        }
    }

    /// Clears `subskiplsn` in the open transaction, unless it was set anew since it was read.
    /// Says whether it did.
    pub fn clear_skip_lsn(&self) -> bool {
        xact::assert_open();
        let catalog_oid = Oid::from(sys::SubscriptionRelationId);
        let cache = sys::SysCacheIdentifier::SUBSCRIPTIONOID as i32;
        // SAFETY: the object lock keeps ALTER SUBSCRIPTION from changing the row in between, and
        // each array has the one element that the count says.
        unsafe {
            sys::LockSharedObject(catalog_oid, self.oid, 0, sys::AccessShareLock as i32);
            if Self::read(self.oid).is_none_or(|current| current.skip_lsn != self.skip_lsn) {
                return false;
            }
            sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
            let catalog = sys::table_open(catalog_oid, sys::RowExclusiveLock as i32);
            let old = sys::SearchSysCache1(cache, self.oid.into());
            let mut column = [sys::Anum_pg_subscription_subskiplsn as i32];
            let (mut value, mut is_null) = ([Lsn::INVALID.0.into()], [false]);
            let new = sys::heap_modify_tuple_by_cols(
                old,
                (*catalog).rd_att,
                1,
                column.as_mut_ptr(),
                value.as_mut_ptr(),
                is_null.as_mut_ptr(),
            );
            sys::ReleaseSysCache(old);
            sys::CatalogTupleUpdate(catalog, &raw mut (*new).t_self, new);
            sys::table_close(catalog, sys::NoLock as i32);
            sys::PopActiveSnapshot();
        }
        true
    }
}

pub(super) fn apply_worker_of(subscription: Oid) -> Option<Pid> {
    // SAFETY: the lock keeps the slot the worker's own, and one that is running has a PGPROC.
    with_worker_lock(|| unsafe {
        let worker = sys::logicalrep_worker_find(subscription, Oid::INVALID, true).as_ref()?;
        Some(Pid((*worker.proc_).pid))
    })
}

/// Runs `body` while none of stock's workers can come or go.
fn with_worker_lock<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the index is that of a named lock. After an error it is the abort that releases it.
    unsafe {
        let lock = sys::MainLWLockArray.add(sys::WORKER_LOCK_INDEX).cast();
        sys::LWLockAcquire(lock, sys::LWLockMode::LW_SHARED);
        let result = body();
        sys::LWLockRelease(lock);
        result
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableSync {
    /// Every table is READY.
    Done,
    Copying,
    /// Some table becomes READY as soon as apply has passed the end of its copy.
    Finishing,
}

/// Whether apply, and not table sync, is responsible for a table's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// For transactions that end at or after this position.
    From(Lsn),
    Syncing,
    Unsubscribed,
}

impl Readiness {
    pub fn of(subscription: Oid, table: Oid) -> Self {
        xact::assert_open();
        let mut position = 0;
        // SAFETY: the function writes only the position.
        match unsafe { sys::GetSubscriptionRelState(subscription, table, &mut position) } as u8 {
            sys::SUBREL_STATE_READY => Self::Ready,
            sys::SUBREL_STATE_SYNCDONE => Self::From(Lsn(position)),
            sys::SUBREL_STATE_UNKNOWN => Self::Unsubscribed,
            _ => Self::Syncing,
        }
    }

    pub fn covers(self, final_lsn: Lsn) -> bool {
        self == Self::Ready || matches!(self, Self::From(start) if start <= final_lsn)
    }
}

pub struct Listed {
    pub oid: Oid,
    pub name: Text,
}

/// As [`list_all`], unless reading them or their options would mean waiting for a lock.
pub fn try_list_all() -> Option<Vec<Listed>> {
    xact::assert_open();
    let catalogs = [sys::SubscriptionRelationId, sys::SharedSecLabelRelationId].map(Oid::from);
    // SAFETY: takes no pointers.
    let lock = |oid| unsafe { sys::ConditionalLockRelationOid(oid, sys::AccessShareLock as i32) };
    catalogs.into_iter().all(lock).then(list_all)
}

/// The subscriptions of all databases. Unlike [`Subscription::read`] it uses no index, and so works
/// without a database.
pub fn list_all() -> Vec<Listed> {
    xact::assert_open();
    let lock = sys::AccessShareLock as i32;
    // SAFETY: the catalog is locked, and each tuple is read before the next is fetched.
    unsafe {
        let catalog = sys::table_open(sys::SubscriptionRelationId.into(), lock);
        let scan = sys::table_beginscan_catalog(catalog, 0, std::ptr::null_mut());
        let next = || {
            let row = sys::heap_getnext(scan, sys::ScanDirection::ForwardScanDirection);
            let column =
                |number| sys::heap_getattr(row, number as i32, (*catalog).rd_att, &mut false);
            (!row.is_null()).then(|| Listed {
                oid: Oid::from(column(sys::Anum_pg_subscription_oid).value() as u32),
                name: Text::from_ptr(column(sys::Anum_pg_subscription_subname).cast_mut_ptr()),
            })
        };
        let all = std::iter::from_fn(next).collect();
        sys::heap_endscan(scan);
        sys::table_close(catalog, lock);
        all
    }
}

/// This database's subscriptions that have a table that is [`Readiness::Syncing`]. It reads no shared
/// catalog, which `DROP SUBSCRIPTION` in any database locks exclusively on older minor versions.
pub fn list_syncing() -> HashSet<Oid> {
    xact::assert_open();
    let (lock, mut syncing) = (sys::AccessShareLock as i32, HashSet::new());
    // SAFETY: the catalog is locked, its rows start as that struct does, and each is read before the next
    // is fetched.
    unsafe {
        let catalog = sys::table_open(Oid::from(sys::SubscriptionRelRelationId), lock);
        let scan = sys::table_beginscan_catalog(catalog, 0, std::ptr::null_mut());
        let forward = sys::ScanDirection::ForwardScanDirection;
        while let Some(tuple) = sys::heap_getnext(scan, forward).as_mut() {
            let row = sys::heap_tuple_get_struct::<sys::FormData_pg_subscription_rel>(tuple);
            if !matches!(
                (*row).srsubstate as u8,
                sys::SUBREL_STATE_READY | sys::SUBREL_STATE_SYNCDONE
            ) {
                syncing.insert((*row).srsubid);
            }
        }
        sys::heap_endscan(scan);
        sys::table_close(catalog, lock);
    }
    syncing
}

pub fn max_sync_workers() -> usize {
    // SAFETY: reads a setting.
    unsafe { sys::max_sync_workers_per_subscription as usize }
}

pub fn max_replication_workers() -> usize {
    // SAFETY: reads a setting.
    unsafe { sys::max_logical_replication_workers as usize }
}

/// The least time from the start of a replication worker to that of its successor.
pub fn retry_interval() -> Duration {
    // SAFETY: reads a setting.
    Duration::from_millis(unsafe { sys::wal_retrieve_retry_interval } as u64)
}

/// How long a replication worker bears with a silent publisher. `None` for no limit.
pub fn receiver_timeout() -> Option<Duration> {
    // SAFETY: reads a setting.
    let millis = unsafe { sys::wal_receiver_timeout };
    (millis > 0).then(|| Duration::from_millis(millis as u64))
}

/// Whether changes in this process's database are decoded for someone downstream.
pub fn database_has_logical_slot() -> bool {
    let (mut slots, mut active) = (0, 0);
    // SAFETY: the function writes the two counts.
    unsafe { sys::ReplicationSlotsCountDBSlots(sys::MyDatabaseId, &mut slots, &mut active) }
}
