//! Reads tables as of chosen moments, and leaves no lock, snapshot or setting behind.

use std::ffi::CStr;
use std::marker::PhantomData;

use schedule::retention::LocalXid;

use super::error::Report;
use super::text::{Text, text};
use super::{Oid, guc, origin, subtransaction, sys, xact};

/// A subtransaction that is going to be rolled back.
#[derive(Clone, Copy)]
pub struct Inspection<'i>(PhantomData<&'i mut &'i ()>);

pub fn inspect<T>(body: impl FnOnce(Inspection<'_>) -> T) -> Result<T, Box<Report>> {
    subtransaction::undone(|| body(Inspection(PhantomData)))
}

/// The present, as a `pg_snapshot`. Unlike `pg_current_snapshot()` it lists subtransactions too, whose
/// parents may be forgotten by the time that it is read.
pub fn spell_snapshot() -> Text {
    xact::assert_open();
    let full = |xid: sys::TransactionId| xact::with_epoch(LocalXid(xid.into_inner()));
    // SAFETY: the snapshot is registered for as long as it is used.
    let (start, end, mut open) = unsafe {
        let now = Moment(sys::RegisterSnapshot(sys::GetLatestSnapshot()), Inspection(PhantomData));
        let parts = (
            full((*now.0).xmin),
            full((*now.0).xmax),
            Vec::from_iter(now.unfinished(now).map(full)),
        );
        sys::UnregisterSnapshot(now.0);
        parts
    };
    open.retain(|xid| (start..end).contains(xid));
    open.sort_unstable();
    text![start, ":", end, ":", Text::join(open.iter().map(|xid| text![xid]), ",")]
}

impl<'i> Inspection<'i> {
    pub fn set(self, name: &CStr, value: &CStr) {
        guc::set_for_level(name, Some(value));
    }

    /// Goes on as the owner of a table, as apply does. The user must be able to `SET ROLE` to that.
    pub fn become_owner(self, owner: Oid) {
        let mut saved = std::mem::MaybeUninit::uninit();
        // SAFETY: the function only writes the context. The rollback restores the user.
        unsafe { sys::SwitchToUntrustedUser(owner, saved.as_mut_ptr()) };
    }

    /// The present, whatever the isolation level.
    pub fn now(self) -> Moment<'i> {
        // SAFETY: the copy belongs to the subtransaction.
        Moment(unsafe { sys::RegisterSnapshot(sys::GetLatestSnapshot()) }, self)
    }
}

/// A snapshot.
#[derive(Clone, Copy)]
pub struct Moment<'i>(sys::Snapshot, Inspection<'i>);

impl Moment<'_> {
    /// Has all queries from here on see the database as it was then.
    pub fn enter(self) {
        // SAFETY: the snapshot is registered, and the rollback pops it.
        unsafe { sys::PushActiveSnapshot(self.0) };
    }

    /// The same, as if no transaction had ended within `gaps`. Those are earlier, and in order. `None`
    /// if there are more such transactions than a snapshot may list.
    pub fn without(self, gaps: &[(Self, Self)]) -> Option<Self> {
        let Some((first, _)) = gaps.first() else { return Some(self) };
        let mut hidden = Vec::from_iter(self.unfinished(self));
        for (before, after) in gaps {
            hidden.extend(before.unfinished(*after).filter(|xid| after.has_ended(*xid)));
        }
        // SAFETY: `first` keeps all the row versions that the result can see. The list is copied with
        // the snapshot, and is no longer than the one in which a parallel worker receives it.
        unsafe {
            if hidden.len() > sys::GetMaxSnapshotSubxidCount() as usize {
                return None;
            }
            // Subtransactions are listed too, so that no parent has to be looked up.
            let mut snapshot = sys::SnapshotData {
                xmin: (*first.0).xmin,
                xcnt: 0,
                subxip: hidden.as_mut_ptr(),
                subxcnt: hidden.len() as i32,
                suboverflowed: false,
                copied: false,
                ..*self.0
            };
            Some(Self(sys::RegisterSnapshot(&mut snapshot), self.1))
        }
    }

    /// Tells the transactions that had not ended then, have begun to write by now, and have committed
    /// when it is asked, visibly or not.
    pub fn later_commits(self) -> impl Fn(LocalXid) -> bool {
        // SAFETY: takes no pointers.
        let next = LocalXid(unsafe { sys::ReadNextFullTransactionId() }.value as u32);
        move |xid| {
            // SAFETY: the snapshot keeps the commit log of those that it does not see.
            let has_committed = || unsafe { sys::TransactionIdDidCommit(xid.0.into()) };
            !self.has_ended(xid.0.into())
                && xid.precedes(next)
                && (has_committed() || origin::commit_of(xid).is_some())
        }
    }

    fn has_ended(self, xid: sys::TransactionId) -> bool {
        // SAFETY: the snapshot is registered.
        !unsafe { sys::XidInMVCCSnapshot(xid, self.0) }
    }

    /// The transactions and subtransactions that had not ended, of those that `later` may see.
    fn unfinished(self, later: Self) -> impl Iterator<Item = sys::TransactionId> {
        // SAFETY: both are registered, and each list has the length that is stated, or is not read.
        let (listed, from, to) = unsafe {
            let own = &*self.0;
            let list = |start: *mut sys::TransactionId, len| (0..len).map(move |at| *start.add(at));
            let listed =
                list(own.xip, own.xcnt as usize).chain(list(own.subxip, own.subxcnt as usize));
            match own.suboverflowed {
                true => (Vec::new(), own.xmin, (*later.0).xmax),
                false => (listed.collect(), own.xmax, (*later.0).xmax),
            }
        };
        let (from, to) = (from.into_inner(), to.into_inner());
        let unlisted = (0..to.wrapping_sub(from)).map(move |step| from.wrapping_add(step).into());
        listed.into_iter().chain(unlisted.filter(move |xid| !self.has_ended(*xid)))
    }
}
