//! Index builds and statistics, in the transaction of a copy.

use std::ptr::null_mut;
use std::time::Duration;

use super::leaf::DeferredIndex;
use crate::pg::error::{self, Report};
use crate::pg::text::text;
use crate::pg::{Oid, compat, context, sys, xact};

/// Takes the locks that [`rebuild`] needs, waiting up to `patience` for each. After an error it has
/// none of them, and the transaction goes on.
pub fn try_lock(indexes: &[DeferredIndex], patience: Duration) -> Result<(), Box<Report>> {
    // SAFETY: these take no pointers.
    attempt(patience, || unsafe {
        for index in indexes {
            sys::LockRelationOid(index.table, sys::ShareLock as i32);
            sys::LockRelationOid(index.oid, sys::AccessExclusiveLock as i32);
        }
    })
}

/// Builds an index anew in another file, as its table's owner. No loader may have it open.
pub fn rebuild(index: DeferredIndex) {
    with_new_snapshot(|| compat::reindex(index.oid, index.is_immediate));
}

/// Analyzes a table as its owner, but not its partitions one by one. It passes over a table that is
/// locked or gone, and waits up to `patience` for any other lock. The transaction goes on after an
/// error.
pub fn try_analyze(relid: Oid, patience: Duration) -> Result<(), Box<Report>> {
    let mut parameters = sys::VacuumParams {
        options: sys::VACOPT_ANALYZE | sys::VACOPT_SKIP_LOCKED,
        log_min_duration: -1,
        ..Default::default()
    };
    // SAFETY: the name and the columns are optional, and a row is read before it is released. An
    // abort puts the user back.
    attempt(patience, || unsafe {
        let class = sys::SearchSysCache1(sys::SysCacheIdentifier::RELOID as i32, relid.into());
        if class.is_null() {
            return;
        }
        let owner = (*sys::heap_tuple_get_struct::<sys::FormData_pg_class>(class)).relowner;
        sys::ReleaseSysCache(class);
        let (mut user, mut flags) = (Oid::INVALID, 0);
        sys::GetUserIdAndSecContext(&mut user, &mut flags);
        sys::SetUserIdAndSecContext(owner, flags | sys::SECURITY_RESTRICTED_OPERATION as i32);
        with_new_snapshot(|| {
            let strategy = sys::GetAccessStrategy(sys::BufferAccessStrategyType::BAS_VACUUM);
            sys::analyze_rel(relid, null_mut(), &mut parameters, null_mut(), true, strategy);
        });
        sys::SetUserIdAndSecContext(user, flags);
    })
}

/// Runs `body` as a statement of its own.
fn with_new_snapshot(body: impl FnOnce()) {
    xact::assert_open();
    // SAFETY: a transaction is open, and the snapshot is copied.
    unsafe {
        sys::CommandCounterIncrement();
        sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
        context::with_scratch_memory(body);
        sys::PopActiveSnapshot();
        sys::CommandCounterIncrement();
    }
}

/// Runs `body` in a subtransaction, with a `lock_timeout`. It must use nothing that outlasts it.
fn attempt(lock_timeout: Duration, body: impl FnOnce()) -> Result<(), Box<Report>> {
    xact::assert_open();
    let millis = text![lock_timeout.as_millis().max(1).to_string()].to_c_string();
    // SAFETY: the subtransaction is ended on either way out, which also ends the level of settings.
    unsafe {
        let (memory, owner) = (sys::CurrentMemoryContext, sys::CurrentResourceOwner);
        sys::BeginInternalSubTransaction(std::ptr::null());
        let result = error::catch(|| {
            let level = sys::NewGUCNestLevel();
            let (context, source) = (sys::GucContext::PGC_USERSET, sys::GucSource::PGC_S_SESSION);
            let (name, action) = (c"lock_timeout".as_ptr(), sys::GucAction::GUC_ACTION_SAVE);
            sys::set_config_option(name, millis.as_ptr(), context, source, action, true, 0, false);
            body();
            sys::AtEOXact_GUC(false, level);
        });
        match result {
            Ok(()) => sys::ReleaseCurrentSubTransaction(),
            Err(_) => sys::RollbackAndReleaseCurrentSubTransaction(),
        }
        (sys::CurrentMemoryContext, sys::CurrentResourceOwner) = (memory, owner);
        result
    }
}
