//! The physical replication slot whose `xmin` keeps deleted rows from being removed.

use std::ffi::CStr;
use std::ptr::NonNull;

use pgoutput::Lsn;
use schedule::retention::{LocalXid, reachable};

use super::error::Report;
use super::text::text;
use super::{SqlState, sys, xact};

pub const NAME: &CStr = c"parallel_apply_conflict_detection";

/// The slot, held by this process so that nobody else can use or drop it. The server releases it
/// when the process exits.
pub struct ConflictSlot(NonNull<sys::ReplicationSlot>);

/// What goes by the slot's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    Ours {
        has_xmin: bool,
    },
    /// A slot that someone made for another purpose.
    Foreign,
}

pub fn find() -> Found {
    // SAFETY: slots lie in an array that is never unmapped, and their mutex guards `data`.
    let data = unsafe {
        let slot = sys::SearchNamedReplicationSlot(NAME.as_ptr(), true);
        if slot.is_null() {
            return Found::Nothing;
        }
        sys::SpinLockAcquire(&raw mut (*slot).mutex);
        let data = (*slot).data;
        sys::SpinLockRelease(&raw mut (*slot).mutex);
        data
    };
    if is_ours(&data) {
        Found::Ours { has_xmin: data.xmin != sys::TransactionId::INVALID }
    } else {
        Found::Foreign
    }
}

fn is_ours(data: &sys::ReplicationSlotPersistentData) -> bool {
    data.database == sys::Oid::INVALID
        && data.restart_lsn == 0
        && data.persistency == sys::ReplicationSlotPersistency::RS_PERSISTENT
        && data.invalidated == sys::ReplicationSlotInvalidationCause::RS_INVAL_NONE
}

/// Lets go of what was deleted before `xmin`, if the slot holds that. Any process may, since waking
/// the slot's holder takes longer than a hot page takes to fill. The holder
/// [records](ConflictSlot::record) it later.
pub fn advance(xmin: LocalXid) {
    // SAFETY: the control lock keeps the slot from being dropped, and its mutex guards the fields.
    let has_moved = unsafe {
        sys::LWLockAcquire(control_lock(), sys::LWLockMode::LW_SHARED);
        let slot = sys::SearchNamedReplicationSlot(NAME.as_ptr(), false);
        let has_moved = !slot.is_null() && {
            sys::SpinLockAcquire(&raw mut (*slot).mutex);
            let current = (*slot).effective_xmin;
            let moves = is_ours(&(*slot).data)
                && current != sys::TransactionId::INVALID
                && LocalXid(current.into_inner()).precedes(xmin);
            if moves {
                (*slot).effective_xmin = xmin.0.into();
            }
            sys::SpinLockRelease(&raw mut (*slot).mutex);
            moves
        };
        sys::LWLockRelease(control_lock());
        has_moved
    };
    if has_moved {
        recompute();
    }
}

/// The oldest transaction that has an ID and has not ended, or else the next to get one.
pub fn oldest_running_xid() -> LocalXid {
    // SAFETY: takes no pointers.
    LocalXid(unsafe { sys::GetOldestActiveTransactionId() }.into_inner())
}

impl ConflictSlot {
    /// Takes the slot, making it if there is none.
    pub fn acquire() -> Self {
        let (name, persistent) = (NAME.as_ptr(), sys::ReplicationSlotPersistency::RS_PERSISTENT);
        // SAFETY: the name is copied, and both calls set `MyReplicationSlot` or raise an error.
        unsafe {
            assert!(sys::MyReplicationSlot.is_null(), "a process holds one slot at a time");
            // A server with a slot that these settings forbid would refuse to start.
            sys::CheckSlotRequirements();
            match find() {
                Found::Nothing => cfg_select! {
                    feature = "pg16" => sys::ReplicationSlotCreate(name, false, persistent, false),
                    any(feature = "pg17", feature = "pg18") => {
                        sys::ReplicationSlotCreate(name, false, persistent, false, false, false)
                    }
                },
                Found::Ours { .. } => cfg_select! {
                    feature = "pg18" => sys::ReplicationSlotAcquire(name, true, false),
                    any(feature = "pg16", feature = "pg17") => {
                        sys::ReplicationSlotAcquire(name, true)
                    }
                },
                Found::Foreign => {
                    let message = text!["replication slot \"", NAME, "\" has another use"];
                    Report::new(SqlState::ERRCODE_DUPLICATE_OBJECT, message).raise()
                }
            }
            Self(NonNull::new(sys::MyReplicationSlot).expect("the slot is acquired"))
        }
    }

    /// The one that is in effect.
    pub fn xmin(&self) -> Option<LocalXid> {
        // SAFETY: this process holds the slot, and the field is written in one piece.
        let xmin = unsafe { (&raw const (*self.0.as_ptr()).effective_xmin).read_volatile() };
        (xmin != sys::TransactionId::INVALID).then(|| LocalXid(xmin.into_inner()))
    }

    /// Gives the slot an `xmin` if it has none. Nothing deleted from that on has been removed.
    pub fn protect(&mut self) -> LocalXid {
        if let Some(xmin) = self.xmin() {
            return xmin;
        }
        // Core does this under locks whose protocol has changed between minor releases. Two steps
        // need none of it: a vacuum that missed the first value has a horizon no later than the
        // oldest transaction still running after that value took effect.
        self.set_xmin(Some(oldest_running_xid()));
        await_slot_scans();
        recompute();
        let xmin = oldest_running_xid();
        self.set_xmin(Some(xmin));
        recompute();
        self.record();
        self.save();
        xmin
    }

    /// Has the `xmin` that is in effect shown, and saved at the next checkpoint. To fall back to an
    /// older one in a crash does no harm, since nothing in between is needed. But the transactions
    /// before it must be durable, or their IDs could be used again by some that it would not hold.
    pub fn record(&mut self) {
        let slot = self.0.as_ptr();
        let xmin = self.xmin().map_or(sys::TransactionId::INVALID, |xid| xid.0.into());
        // SAFETY: this process holds the slot, and alone writes the field, under the mutex.
        unsafe {
            if (*slot).data.xmin == xmin {
                return;
            }
            xact::flush(reachable(Lsn(sys::GetXLogInsertRecPtr()), sys::XLOG_BLCKSZ.into()));
            sys::SpinLockAcquire(&raw mut (*slot).mutex);
            (*slot).data.xmin = xmin;
            sys::SpinLockRelease(&raw mut (*slot).mutex);
            sys::ReplicationSlotMarkDirty();
        }
    }

    /// Lets go of all. That is saved first, or a crash would bring back an `xmin` that has not held.
    pub fn lift(&mut self) {
        if self.xmin().is_some() {
            self.set_xmin(None);
            self.record();
            self.save();
            recompute();
        }
    }

    pub fn remove(self) {
        // SAFETY: this process holds the slot, and `self` is used up.
        unsafe {
            sys::ReplicationSlotRelease();
            sys::ReplicationSlotDrop(NAME.as_ptr(), true);
        }
    }

    fn set_xmin(&mut self, xmin: Option<LocalXid>) {
        let xmin = xmin.map_or(sys::TransactionId::INVALID, |xid| xid.0.into());
        let slot = self.0.as_ptr();
        // SAFETY: this process holds the slot, whose mutex guards the field.
        unsafe {
            sys::SpinLockAcquire(&raw mut (*slot).mutex);
            (*slot).effective_xmin = xmin;
            sys::SpinLockRelease(&raw mut (*slot).mutex);
        }
    }

    fn save(&self) {
        // SAFETY: this process holds the slot.
        unsafe { sys::ReplicationSlotSave() };
    }
}

fn recompute() {
    // SAFETY: takes no pointers.
    unsafe { sys::ReplicationSlotsComputeRequiredXmin(false) };
}

/// Waits for any process that is working out the slots' least `xmin` from older values, so that
/// its result cannot overwrite a newer one.
fn await_slot_scans() {
    let lock = control_lock();
    // SAFETY: the lock is initialised.
    unsafe {
        sys::LWLockAcquire(lock, sys::LWLockMode::LW_EXCLUSIVE);
        sys::LWLockRelease(lock);
    }
}

fn control_lock() -> *mut sys::LWLock {
    // SAFETY: the offset is that of a lock in this array.
    unsafe { sys::MainLWLockArray.add(sys::SLOT_CONTROL_LOCK_INDEX).cast() }
}
