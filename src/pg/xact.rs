//! Short transactions that read the catalogs, and the log that makes any transaction durable.

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pgoutput::{Lsn, Timestamp};
use schedule::retention::LocalXid;

use super::hold::Hold;
use super::sys::SyncCommitLevel::{SYNCHRONOUS_COMMIT_LOCAL_FLUSH, SYNCHRONOUS_COMMIT_OFF};
use super::{context, delivery, signals, sys};

/// Whether [`ensure`] has begun a transaction that is yet to end.
static IS_ENSURING: AtomicBool = AtomicBool::new(false);

pub fn is_open() -> bool {
    // SAFETY: takes no pointers.
    unsafe { sys::IsTransactionState() }
}

/// Without a transaction there is no resource owner, which a read of the catalogs would follow.
#[track_caller]
pub(super) fn assert_open() {
    assert!(is_open(), "no transaction is open");
}

pub(super) fn begin() {
    begin_statement();
    // SAFETY: takes no pointers; misuse raises an error.
    unsafe { sys::StartTransactionCommand() };
}

/// Moves `statement_timestamp()` on. Under stock apply, each change is a statement.
pub fn begin_statement() {
    // SAFETY: takes no pointers.
    unsafe { sys::SetCurrentStatementStartTimestamp() };
}

/// Moves `now()` on to the start of the statement.
pub fn renew_start_time() {
    assert_open();
    // SAFETY: takes no pointers.
    let time = unsafe { sys::GetCurrentStatementStartTimestamp() };
    set_start_times(time, time);
}

/// Runs `body`, which may [begin statements](begin_statement), and puts the time back if it returns.
pub(super) fn keeping_statement_time<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: neither takes a pointer.
    let (transaction, statement) = unsafe {
        (sys::GetCurrentTransactionStartTimestamp(), sys::GetCurrentStatementStartTimestamp())
    };
    let result = body();
    set_start_times(transaction, statement);
    result
}

fn set_start_times(transaction: sys::TimestampTz, statement: sys::TimestampTz) {
    // SAFETY: the function only sets the two times. It is meant for the worker of a parallel query,
    // and asserts that the process is one.
    unsafe {
        let number = sys::ParallelWorkerNumber;
        sys::ParallelWorkerNumber = 0;
        sys::SetParallelStartTimestamps(transaction, statement);
        sys::ParallelWorkerNumber = number;
    }
}

/// Whether each statement gets a new snapshot, as it does below REPEATABLE READ.
pub fn sees_each_commit() -> bool {
    // SAFETY: reads a global.
    unsafe { sys::XactIsoLevel < sys::XACT_REPEATABLE_READ as c_int }
}

/// Whether it is the open transaction, or a subtransaction of it that has not been rolled back.
pub fn is_own(xid: LocalXid) -> bool {
    // SAFETY: takes no pointers.
    unsafe { sys::TransactionIdIsCurrentTransactionId(xid.0.into()) }
}

/// Whether a new snapshot would take it for open, as it does while a commit waits for a standby.
pub fn is_running(xid: LocalXid) -> bool {
    // SAFETY: takes no pointers.
    unsafe { sys::TransactionIdIsInProgress(xid.0.into()) }
}

/// Runs `body` in the open transaction, or else in one of its own.
pub fn ensure<T>(body: impl FnOnce() -> T) -> T {
    if is_open() {
        return body();
    }
    IS_ENSURING.store(true, Relaxed);
    begin();
    let result = body();
    assert!(IS_ENSURING.load(Relaxed), "the transaction has ended, and any other is another's");
    commit();
    IS_ENSURING.store(false, Relaxed);
    result
}

/// Rolls back what an error left open in [`ensure`], and releases what it left locked.
pub fn abort() {
    // SAFETY: takes no pointers.
    let has_begun = unsafe { sys::IsTransactionOrTransactionBlock() };
    assert!(IS_ENSURING.load(Relaxed) || !has_begun, "the transaction is another's to end");
    abort_any();
}

pub(super) fn abort_any() {
    Hold::assert_none();
    IS_ENSURING.store(false, Relaxed);
    // SAFETY: these may be called in any state.
    unsafe {
        sys::AbortOutOfAnyTransaction();
        sys::LWLockReleaseAll();
    }
    delivery::recover();
}

pub(super) fn commit() {
    // SAFETY: takes no pointers; misuse raises an error.
    unsafe { sys::CommitTransactionCommand() };
}

/// Lets `body` write whatever `default_transaction_read_only` says, as apply's own changes may. After
/// an error it is the next transaction that starts from the default again.
pub fn writing<T>(body: impl FnOnce() -> T) -> T {
    assert!(!is_in_recovery(), "a standby cannot write");
    // SAFETY: reads and writes a setting.
    unsafe {
        let was_read_only = (&raw mut sys::XactReadOnly).replace(false);
        let result = body();
        sys::XactReadOnly = was_read_only;
        result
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

/// Flushes all that has committed, asynchronously too, and returns a position after it that a walsender
/// will reach. It takes a `wal_level` that allows for one.
pub fn flush_all() -> Lsn {
    // SAFETY: takes no pointers. The record is one that the server writes now and then anyway.
    let end = Lsn(unsafe { sys::LogStandbySnapshot() });
    flush(end);
    end
}

/// Has the open transaction's commit wait for the disk, whatever `synchronous_commit` says.
pub fn flush_at_commit() {
    assert_open();
    // SAFETY: takes no pointers.
    unsafe { sys::ForceSyncCommit() };
}

/// Has the WAL writer flush what this process has logged, as after an asynchronous commit.
pub fn flush_in_background() {
    // SAFETY: takes no pointers.
    unsafe { sys::XLogSetAsyncXactLSN(sys::XactLastRecEnd) };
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

/// Whether `gid` was prepared here on behalf of that very remote PREPARE.
pub fn is_prepared(gid: &CStr, remote_end: Lsn, remote_time: Timestamp) -> bool {
    // SAFETY: the name is only read.
    unsafe { sys::LookupGXact(gid.as_ptr(), remote_end.0, remote_time.0) }
}

/// The full ID of a transaction that has begun.
pub(super) fn with_epoch(xid: LocalXid) -> u64 {
    // SAFETY: takes no pointers.
    let next = unsafe { sys::ReadNextFullTransactionId() }.value;
    next - u64::from((next as u32).wrapping_sub(xid.0))
}

/// The latest full ID that a row's `xmin` can stand for. `None` if that is older than any transaction.
pub fn full_id(xid: LocalXid) -> Option<u64> {
    // SAFETY: takes no pointers.
    let next = unsafe { sys::ReadNextFullTransactionId() }.value;
    let is_normal = xid.0 >= sys::FirstNormalTransactionId.into_inner();
    next.checked_sub((next as u32).wrapping_sub(xid.0).into()).filter(|_| is_normal)
}

/// The full ID of the open transaction. If that has written to the log, no crash can give the ID to
/// another from now on.
pub fn durable_id() -> u64 {
    assert_open();
    // SAFETY: neither takes a pointer.
    unsafe {
        let xid = sys::GetTopFullTransactionId().value;
        sys::XLogFlush(sys::XactLastRecEnd);
        xid
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Open,
    Committed,
    /// It was rolled back, or cut off by a crash.
    Aborted,
    /// It is too old to tell, or has not begun.
    Unknown,
}

/// What became of the transaction with this full ID.
pub fn fate(xid: u64) -> Fate {
    // SAFETY: the function takes an `xid8`, and returns NULL or text in the scratch context. Unlike
    // the functions beneath it, it is safe from the truncation of the commit log.
    context::with_scratch_memory(|| unsafe {
        let has_begun = xid < sys::ReadNextFullTransactionId().value;
        let ask = || pgrx::direct_function_call_as_datum(sys::pg_xact_status, &[Some(xid.into())]);
        let Some(status) = has_begun.then(ask).flatten() else { return Fate::Unknown };
        match CStr::from_ptr(sys::text_to_cstring(status.cast_mut_ptr())).to_bytes() {
            b"aborted" => Fate::Aborted,
            b"committed" => Fate::Committed,
            _ => Fate::Open,
        }
    })
}

/// Whether a transaction that has begun is known to have been rolled back, or cut off by a crash.
pub fn has_aborted(xid: LocalXid) -> bool {
    fate(with_epoch(xid)) == Fate::Aborted
}
