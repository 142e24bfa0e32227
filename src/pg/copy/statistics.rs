//! `ANALYZE`, in the transaction of a copy.

use std::ptr::null_mut;
use std::time::Duration;

use crate::pg::error::Report;
use crate::pg::subtransaction::{attempt, set_lock_timeout, with_new_snapshot};
use crate::pg::{Oid, sys};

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
    attempt(|| unsafe {
        set_lock_timeout(Some(patience));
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
