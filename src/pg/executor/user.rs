//! What must be in force while rows are applied: a snapshot, and the right user.

use crate::pg::{Oid, sys};

/// An active snapshot. If it is not released, the abort does that.
pub struct Snapshot(());

impl Snapshot {
    /// It sees all that this transaction has done so far.
    pub fn take() -> Self {
        // SAFETY: these take no pointers but the snapshot, which is copied.
        unsafe {
            sys::CommandCounterIncrement();
            sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
        }
        Self(())
    }

    pub fn release(self) {
        // SAFETY: `self` stands for the snapshot on top.
        unsafe {
            sys::PopActiveSnapshot();
            sys::CommandCounterIncrement();
        }
    }
}

/// Running as a table's owner. If it is not ended, the abort does that.
pub struct UserSwitch {
    pub user: Oid,
    saved: sys::UserContext,
}

impl UserSwitch {
    pub fn to(user: Oid) -> Self {
        let mut saved = std::mem::MaybeUninit::uninit();
        // SAFETY: the function fills in all of the context.
        unsafe {
            sys::SwitchToUntrustedUser(user, saved.as_mut_ptr());
            Self { user, saved: saved.assume_init() }
        }
    }

    pub fn end(mut self) {
        // SAFETY: the context came from the switch.
        unsafe { sys::RestoreUserContext(&mut self.saved) };
    }
}
