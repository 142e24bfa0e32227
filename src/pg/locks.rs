//! Who waits for whom in the lock manager.

use std::time::Duration;

use pgoutput::Timestamp;

use super::process::{Pid, Process};
use super::{Oid, context, sys, xact};

/// Whether the process waits for a heavyweight lock. It takes no lock to tell, and may be stale.
pub fn is_blocked(process: Process) -> bool {
    awaited_lock(process).is_some()
}

/// The same, for a lock that can be part of a cycle. Whoever extends a file or holds a page lets go
/// of that without waiting for any transaction.
pub fn may_be_in_a_cycle(process: Process) -> bool {
    use sys::LockTagType::{LOCKTAG_PAGE, LOCKTAG_RELATION_EXTEND};
    awaited_lock(process)
        .is_some_and(|kind| !matches!(kind, LOCKTAG_RELATION_EXTEND | LOCKTAG_PAGE))
}

fn awaited_lock(process: Process) -> Option<sys::LockTagType::Type> {
    // SAFETY: the field is written atomically, to be read without a lock.
    let event = unsafe { (&raw const (*process.pgproc()).wait_event_info).read_volatile() };
    (event & 0xFF00_0000 == sys::PG_WAIT_LOCK).then_some(event & 0xFFFF)
}

/// When the process began to wait for a heavyweight lock, if it is waiting and has noted that yet.
pub fn blocked_since(process: Process) -> Option<Timestamp> {
    // SAFETY: the field is written atomically, to be read without a lock.
    let start = unsafe { (&raw const (*process.pgproc()).waitStart.value).read_volatile() };
    (start != 0).then(|| Timestamp(start.cast_signed()))
}

/// What `pg_blocking_pids` says.
pub fn blockers(pid: Pid) -> Vec<Pid> {
    // SAFETY: the function returns a one-dimensional array of `int4` without nulls, in the
    // scratch context.
    context::with_scratch_memory(|| unsafe {
        let array =
            pgrx::direct_function_call_as_datum(sys::pg_blocking_pids, &[Some(pid.0.into())]);
        let array = array.expect("the result is never NULL").cast_mut_ptr();
        let (mut elements, mut len) = (std::ptr::null_mut(), 0);
        let no_nulls = std::ptr::null_mut();
        sys::deconstruct_array_builtin(array, sys::INT4OID, &mut elements, no_nulls, &mut len);
        (0..len as usize).map(|index| Pid(elements.add(index).read().value() as i32)).collect()
    })
}

/// As `pg_advisory_xact_lock_shared`, which takes in no invalidations.
#[cfg(feature = "failpoints")]
pub fn share_advisory(key: i64) {
    let function = sys::pg_advisory_xact_lock_shared_int8;
    // SAFETY: the function takes one `int8`.
    unsafe { pgrx::direct_function_call_as_datum(function, &[Some(key.into())]) };
}

/// Whether some other process has a lock on the relation, and waits for any lock itself.
pub(super) fn has_blocked_holder(relation: Oid) -> bool {
    // SAFETY: the result has that many elements, in the scratch context.
    context::with_scratch_memory(|| unsafe {
        let all = &*sys::GetLockStatusData();
        let all = std::slice::from_raw_parts(all.locks, all.nelements as usize);
        let is_on_relation = |tag: sys::LOCKTAG| {
            u32::from(tag.locktag_type) == sys::LockTagType::LOCKTAG_RELATION
                && [tag.locktag_field1, tag.locktag_field2]
                    == [sys::MyDatabaseId, relation].map(Oid::to_u32)
        };
        let mut holders =
            all.iter().filter(|lock| lock.holdMask != 0 && is_on_relation(lock.locktag));
        holders
            .any(|holder| all.iter().any(|lock| lock.pid == holder.pid && lock.waitLockMode != 0))
    })
}

/// Lets the processes that this one starts share its locks, as those of a parallel query do.
pub fn lead_group() {
    // SAFETY: takes no pointers.
    unsafe { sys::BecomeLockGroupLeader() };
}

/// Takes the lock of a statement that writes rows, until the transaction ends.
pub fn lock_for_writing(table: Oid) {
    xact::assert_open();
    // SAFETY: takes no pointers.
    unsafe { sys::LockRelationOid(table, sys::RowExclusiveLock as i32) };
}

pub fn deadlock_timeout() -> Duration {
    // SAFETY: reads a setting.
    Duration::from_millis(unsafe { sys::DeadlockTimeout } as u64)
}

/// A quarter of the server's lock table. A subscription's assignments share that many locks, and
/// its followers as many again.
pub fn budget() -> u32 {
    // SAFETY: reads settings.
    unsafe { (sys::max_locks_per_xact as u32).saturating_mul(sys::MaxBackends as u32) / 4 }
}
