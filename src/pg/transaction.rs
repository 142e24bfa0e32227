//! The right to end a process's transactions.
//!
//! Whatever lasts only as long as a transaction or a subtransaction borrows the [`Transaction`],
//! through [`Open`]. Ending either takes it exclusively, so nothing of that kind can be used after.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::marker::PhantomData;

use schedule::retention::LocalXid;

use super::error::{self, Report};
use super::hold::Hold;
use super::sys::SyncCommitLevel::{SYNCHRONOUS_COMMIT_OFF, SYNCHRONOUS_COMMIT_REMOTE_APPLY};
use super::{Oid, subtransaction, sys, xact};

/// The process's current transaction, which begins when it is first needed.
pub struct Transaction {
    state: Cell<State>,
    snapshots: Cell<u32>,
    /// Executor states, each of which needs an active snapshot.
    queries: Cell<u32>,
    on_this_thread: PhantomData<*const ()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    None,
    Open,
    /// An error has left PostgreSQL in a state that only an abort mends.
    Failed,
}

/// Proof that a transaction is open, and stays so for `'x`.
#[derive(Clone, Copy)]
pub struct Open<'x>(&'x Transaction);

impl Transaction {
    /// Lends `body` the only one there is. Meanwhile errors are caught by [`Transaction::catch`]
    /// alone, since nothing that an error has cut short may be used again.
    pub fn control<T>(body: impl FnOnce(&mut Self) -> T) -> T {
        assert!(!xact::is_open(), "a transaction is open already");
        error::without_catching(|| {
            body(&mut Self {
                state: State::None.into(),
                snapshots: 0.into(),
                queries: 0.into(),
                on_this_thread: PhantomData,
            })
        })
    }

    /// Lends `body` a subtransaction of a user's transaction, which it cannot end. An error rolls that
    /// back, and is then raised again. The user's statement keeps its start time.
    pub(super) fn nest<T>(body: impl FnOnce(Open<'_>) -> T) -> T {
        let mut result = None;
        xact::keeping_statement_time(|| {
            subtransaction::attempt(|| result = Some(Self::join(body)))
        })
        .unwrap_or_else(|error| error.raise());
        result.expect("the body has returned")
    }

    /// Lends `body` the open transaction, which it cannot end. The caller sees to it that an error
    /// leads to an abort.
    pub(super) fn join<T>(body: impl FnOnce(Open<'_>) -> T) -> T {
        xact::assert_open();
        let (snapshots, queries, on_this_thread) = Default::default();
        let transaction = Self { state: State::Open.into(), snapshots, queries, on_this_thread };
        let result = body(Open(&transaction));
        transaction.assert_at_rest();
        result
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.state.get() == State::Open
    }

    /// Begins the transaction, unless it is open.
    #[inline]
    pub fn open(&self) -> Open<'_> {
        if !self.is_open() {
            assert_eq!(self.state.get(), State::None);
            assert!(!xact::is_open(), "a transaction is open already");
            Hold::assert_none();
            xact::begin();
            self.state.set(State::Open);
        }
        Open(self)
    }

    /// As [`error::catch`]. After an error, all but [`abort`](Self::abort) is refused.
    pub fn catch<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> Result<T, Box<Report>> {
        error::intercept(|| body(self)).inspect_err(|_| self.state.set(State::Failed))
    }

    /// Rolls back whatever is open, and releases what an error left locked.
    pub fn abort(&mut self) {
        xact::abort_any();
        (self.state, self.snapshots, self.queries) = (State::None.into(), 0.into(), 0.into());
    }

    /// Runs deferred triggers now, so that committing runs no user's code.
    pub fn fire_deferred_triggers(&mut self) {
        self.assert_at_rest();
        // SAFETY: a transaction is open, and no query is.
        unsafe { sys::AfterTriggerFireDeferred() };
    }

    pub fn commit(&mut self) {
        self.assert_at_rest();
        xact::commit();
        assert!(!xact::is_open(), "a savepoint or a block has kept it from committing");
        self.state.set(State::None);
    }

    /// Commits, and leaves the wait that `synchronous_commit` asks for to the caller.
    pub fn commit_without_waiting(&mut self) {
        // Only a commit made at `remote_apply` asks standbys to report its replay without delay, so
        // that level stays in force.
        // SAFETY: reads and writes a setting, which is put back on every way out.
        unsafe {
            let level = sys::synchronous_commit;
            if level != SYNCHRONOUS_COMMIT_REMOTE_APPLY as c_int {
                sys::synchronous_commit = SYNCHRONOUS_COMMIT_OFF as c_int;
            }
            let _restore = RestoreLevel(level);
            self.commit();
        }
    }

    /// Makes the transaction a block, which [`prepare`](Self::prepare) needs.
    pub fn begin_block(&mut self) {
        self.assert_at_rest();
        // SAFETY: a transaction is open.
        unsafe { sys::BeginTransactionBlock() };
        xact::commit();
    }

    pub fn prepare(&mut self, gid: &CStr) {
        self.assert_at_rest();
        // SAFETY: a transaction is open, and the name is copied.
        unsafe { sys::PrepareTransactionBlock(gid.as_ptr()) };
        self.commit();
    }

    pub fn push_savepoint(&mut self) {
        self.assert_at_rest();
        // SAFETY: a transaction is open, and the name is optional.
        unsafe { sys::BeginInternalSubTransaction(std::ptr::null()) };
    }

    pub fn release_savepoint(&mut self) {
        self.assert_at_rest();
        // SAFETY: nothing borrows the subtransaction. Without one, this raises an error.
        unsafe { sys::ReleaseCurrentSubTransaction() };
    }

    pub fn roll_back_savepoint(&mut self) {
        self.assert_at_rest();
        // SAFETY: nothing borrows the subtransaction. Without one, this ends the process.
        unsafe { sys::RollbackAndReleaseCurrentSubTransaction() };
    }

    /// Exclusive access shows that no table or snapshot is used again, but not that each was closed.
    #[track_caller]
    fn assert_at_rest(&self) {
        assert_eq!((self.state.get(), self.snapshots.get()), (State::Open, 0));
        Hold::assert_none();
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

impl Open<'_> {
    /// Makes sure that committing writes a record, even if nothing was changed.
    pub fn assign_xid(self) {
        // SAFETY: a transaction is open.
        unsafe { sys::GetTopTransactionId() };
    }

    /// The ID that rows get which are written now. It is assigned if need be.
    pub fn subtransaction_id(self) -> LocalXid {
        // SAFETY: a transaction is open.
        LocalXid(unsafe { sys::GetCurrentTransactionId() }.into_inner())
    }

    /// Commits or rolls back a prepared transaction. This one should do nothing else.
    pub fn finish_prepared(self, gid: &CStr, commit: bool) {
        // SAFETY: a transaction is open, and the name is only read.
        unsafe { sys::FinishPreparedTransaction(gid.as_ptr(), commit) };
    }

    /// Keeps a snapshot active until [`end_query`](Self::end_query).
    pub(super) fn begin_query(self) {
        assert!(self.0.snapshots.get() > 0, "a query needs a snapshot");
        self.0.queries.update(|queries| queries + 1);
    }

    pub(super) fn end_query(self) {
        self.0.queries.update(|queries| queries - 1);
    }
}

/// An active snapshot. If it is not released, the abort does that.
pub struct Snapshot<'x>(&'x Transaction);

impl<'x> Snapshot<'x> {
    /// It sees all that this transaction has done so far.
    pub fn take(Open(transaction): Open<'x>) -> Self {
        // SAFETY: a transaction is open, and the snapshot is copied.
        unsafe {
            sys::CommandCounterIncrement();
            sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
        }
        transaction.snapshots.update(|snapshots| snapshots + 1);
        Self(transaction)
    }

    /// Has it see what has committed since. It must be the only one.
    pub fn renew(&self) {
        assert_eq!(self.0.snapshots.get(), 1);
        // SAFETY: `self` stands for the active snapshot, which is asked for at each use.
        unsafe {
            sys::PopActiveSnapshot();
            sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
        }
    }

    /// Every table must have been closed.
    pub fn release(self) {
        assert_eq!(self.0.queries.get(), 0, "a query needs its snapshot");
        self.0.snapshots.update(|snapshots| snapshots - 1);
        // SAFETY: `self` stands for one of the active snapshots, of which none is in use.
        unsafe {
            sys::PopActiveSnapshot();
            sys::CommandCounterIncrement();
        }
    }
}

/// Running as a table's owner. If it is not ended, the abort does that.
pub struct UserSwitch<'x> {
    pub user: Oid,
    saved: sys::UserContext,
    _open: Open<'x>,
}

impl<'x> UserSwitch<'x> {
    pub fn to(user: Oid, open: Open<'x>) -> Self {
        let mut saved = std::mem::MaybeUninit::uninit();
        // SAFETY: the function fills in all of the context.
        unsafe {
            sys::SwitchToUntrustedUser(user, saved.as_mut_ptr());
            Self { user, saved: saved.assume_init(), _open: open }
        }
    }

    pub fn end(mut self) {
        // SAFETY: the context came from a switch in this transaction.
        unsafe { sys::RestoreUserContext(&mut self.saved) };
    }
}
