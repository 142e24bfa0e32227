//! Local transactions, and the log that makes them durable.

use std::ffi::{CStr, c_int};
use std::time::Duration;

use pgoutput::{Lsn, Timestamp};

use super::hold::Hold;
use super::sys::SyncCommitLevel::{
    SYNCHRONOUS_COMMIT_LOCAL_FLUSH, SYNCHRONOUS_COMMIT_OFF, SYNCHRONOUS_COMMIT_REMOTE_APPLY,
};
use super::{signals, sys};

pub fn is_open() -> bool {
    // SAFETY: takes no pointers.
    unsafe { sys::IsTransactionState() }
}

/// Without a transaction there is no resource owner, which a read of the catalogs would follow.
#[track_caller]
pub(super) fn assert_open() {
    assert!(is_open(), "no transaction is open");
}

pub fn begin() {
    begin_statement();
    // SAFETY: takes no pointers; misuse raises an error.
    unsafe { sys::StartTransactionCommand() };
}

/// Moves `statement_timestamp()` on. Under stock apply, each change is a statement.
pub fn begin_statement() {
    // SAFETY: takes no pointers.
    unsafe { sys::SetCurrentStatementStartTimestamp() };
}

/// Runs `body` in the open transaction, or else in one of its own.
pub fn ensure<T>(body: impl FnOnce() -> T) -> T {
    if is_open() {
        return body();
    }
    begin();
    let result = body();
    commit();
    result
}

/// Rolls back whatever is open, and releases what an error left locked.
pub fn abort() {
    Hold::assert_none();
    // SAFETY: these may be called in any state.
    unsafe {
        sys::AbortOutOfAnyTransaction();
        sys::LWLockReleaseAll();
    }
}

/// Runs deferred triggers now, so that committing runs no user's code.
pub fn fire_deferred_triggers() {
    // SAFETY: takes no pointers.
    unsafe { sys::AfterTriggerFireDeferred() };
}

/// Makes sure that committing writes a record, even if nothing was changed.
pub fn assign_xid() {
    // SAFETY: takes no pointers.
    unsafe { sys::GetTopTransactionId() };
}

pub fn commit() {
    // SAFETY: takes no pointers; misuse raises an error.
    unsafe { sys::CommitTransactionCommand() };
}

/// Commits, and leaves the wait that `synchronous_commit` asks for to the caller.
pub fn commit_without_waiting() {
    // Only a commit made at `remote_apply` asks standbys to report its replay without delay, so
    // that level stays in force.
    // SAFETY: reads and writes a setting, which is put back on every way out.
    unsafe {
        let level = sys::synchronous_commit;
        if level != SYNCHRONOUS_COMMIT_REMOTE_APPLY as c_int {
            sys::synchronous_commit = SYNCHRONOUS_COMMIT_OFF as c_int;
        }
        let _restore = RestoreLevel(level);
        commit();
    }
}

struct RestoreLevel(c_int);

impl Drop for RestoreLevel {
    fn drop(&mut self) {
        // SAFETY: writes a global. A transaction that set the level locally has reset it by now.
        unsafe {
            if sys::synchronous_commit == SYNCHRONOUS_COMMIT_OFF as c_int {
                sys::synchronous_commit = self.0;
            }
        }
    }
}

pub fn commits_synchronously() -> bool {
    // SAFETY: reads a setting.
    unsafe { sys::synchronous_commit != SYNCHRONOUS_COMMIT_OFF as c_int }
}

/// Whether `synchronous_commit` asks for standbys, and there are any to ask.
pub fn waits_for_standbys() -> bool {
    // SAFETY: reads settings, of which the second is null or a C string.
    unsafe {
        sys::synchronous_commit > SYNCHRONOUS_COMMIT_LOCAL_FLUSH as c_int
            && sys::SyncRepStandbyNames.as_ref().is_some_and(|first| *first != 0)
    }
}

pub fn flush(position: Lsn) {
    // SAFETY: takes no pointers.
    unsafe { sys::XLogFlush(position.0) };
}

/// Waits for synchronous standbys, as far as `synchronous_commit` asks. It does not return if the
/// wait was cut short. `position` must have been flushed.
pub fn await_standbys(position: Lsn) {
    // SAFETY: takes no pointers, and runs with interrupts held, as it must.
    signals::uninterrupted(|| unsafe { sys::SyncRepWaitForLSN(position.0, true) });
    // SAFETY: the flag is a `sig_atomic_t`. The postmaster's death sets it without an interrupt.
    if unsafe { (&raw const sys::ProcDiePending).read_volatile() } != 0 {
        signals::check_for_interrupts();
        super::process::exit();
    }
}

/// The end of this process's last commit record.
pub fn last_commit_end() -> Lsn {
    // SAFETY: reads a global.
    Lsn(unsafe { sys::XactLastCommitEnd })
}

pub fn flushed() -> Lsn {
    // SAFETY: the timeline is optional.
    Lsn(unsafe { sys::GetFlushRecPtr(std::ptr::null_mut()) })
}

/// How often the server flushes what was committed asynchronously.
pub fn wal_writer_delay() -> Duration {
    // SAFETY: reads a setting.
    Duration::from_millis(unsafe { sys::WalWriterDelay } as u64)
}

pub fn is_in_recovery() -> bool {
    // SAFETY: takes no pointers.
    unsafe { sys::RecoveryInProgress() }
}

pub fn tracks_commit_timestamps() -> bool {
    // SAFETY: reads a setting.
    unsafe { sys::track_commit_timestamp }
}

/// Makes the open transaction a block, which [`prepare`] needs.
pub fn begin_block() {
    // SAFETY: takes no pointers; misuse raises an error.
    unsafe { sys::BeginTransactionBlock() };
    commit();
}

pub fn prepare(gid: &CStr) {
    // SAFETY: the name is copied.
    unsafe { sys::PrepareTransactionBlock(gid.as_ptr()) };
    commit();
}

/// Commits or rolls back a prepared transaction. Call it in a transaction of its own.
pub fn finish_prepared(gid: &CStr, commit: bool) {
    // SAFETY: the name is only read.
    unsafe { sys::FinishPreparedTransaction(gid.as_ptr(), commit) };
}

/// Whether `gid` was prepared here on behalf of that very remote PREPARE.
pub fn is_prepared(gid: &CStr, remote_end: Lsn, remote_time: Timestamp) -> bool {
    // SAFETY: the name is only read.
    unsafe { sys::LookupGXact(gid.as_ptr(), remote_end.0, remote_time.0) }
}

pub fn push_savepoint() {
    // SAFETY: the name is optional.
    unsafe { sys::BeginInternalSubTransaction(std::ptr::null()) };
}

pub fn release_savepoint() {
    // SAFETY: takes no pointers; misuse raises an error.
    unsafe { sys::ReleaseCurrentSubTransaction() };
}

pub fn roll_back_savepoint() {
    // SAFETY: takes no pointers; misuse raises an error.
    unsafe { sys::RollbackAndReleaseCurrentSubTransaction() };
}
