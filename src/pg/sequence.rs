//! Reads and sets sequences, and keeps no lock unless asked to: there may be more of them than the
//! lock table holds.

use std::cell::Cell;
use std::time::Instant;

use super::{Oid, SqlState, context, locks, subtransaction, sys, xact};

/// It conflicts with the lock that `nextval` keeps until its transaction ends.
const AGAINST_USERS: i32 = sys::ShareRowExclusiveLock as i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub last_value: i64,
    /// Whether `last_value` has been handed out.
    pub is_called: bool,
}

/// `None` if the sequence is gone.
pub fn position(sequence: Oid) -> Option<Position> {
    xact::assert_open();
    let lock = sys::AccessShareLock as i32;
    // SAFETY: a sequence is a heap of one row without nulls, which is read before the scan ends.
    context::with_scratch_memory(|| unsafe {
        let relation = sys::try_relation_open(sequence, lock);
        let kind = (*relation.as_ref()?.rd_rel).relkind as u8;
        assert_eq!(kind, sys::RELKIND_SEQUENCE, "the relation is a sequence");
        let scan = sys::table_beginscan_catalog(relation, 0, std::ptr::null_mut());
        let row = sys::heap_getnext(scan, sys::ScanDirection::ForwardScanDirection);
        assert!(!row.is_null(), "a sequence has a row");
        let column = |number| sys::heap_getattr(row, number as i32, (*relation).rd_att, &mut false);
        let position = Position {
            last_value: column(sys::SEQ_COL_LASTVAL).value() as i64,
            is_called: column(sys::SEQ_COL_CALLED).value() != 0,
        };
        sys::heap_endscan(scan);
        sys::relation_close(relation, lock);
        Some(position)
    })
}

/// Whether [`without_users`] would have to wait.
pub fn is_in_use(sequence: Oid) -> bool {
    xact::assert_open();
    // SAFETY: neither takes a pointer.
    unsafe {
        let is_free = sys::ConditionalLockRelationOid(sequence, AGAINST_USERS);
        if is_free {
            sys::UnlockRelationOid(sequence, AGAINST_USERS);
        }
        !is_free
    }
}

/// Runs `body` while no other transaction can draw from the sequence.
pub fn without_users<T>(sequence: Oid, body: impl FnOnce() -> T) -> T {
    xact::assert_open();
    // SAFETY: neither takes a pointer. After an error it is the abort that releases the lock.
    unsafe {
        sys::LockRelationOid(sequence, AGAINST_USERS);
        let result = body();
        sys::UnlockRelationOid(sequence, AGAINST_USERS);
        result
    }
}

/// Keeps other transactions from drawing from any of them, until this one ends.
///
/// One that has drawn from a later sequence may be waiting for an earlier. Before it would take that
/// for a deadlock, this lets go of all, and begins again with the one that it could not get.
pub fn keep_from_users(mut sequences: Vec<Oid>) {
    loop {
        let held = Cell::new(0);
        let outcome = subtransaction::attempt(|| {
            let mut deadline = None::<Instant>;
            for sequence in &sequences {
                if let Some(deadline) = deadline {
                    let left = deadline.saturating_duration_since(Instant::now());
                    subtransaction::set_lock_timeout(Some(left));
                }
                // SAFETY: takes no pointers.
                unsafe { sys::LockRelationOid(*sequence, AGAINST_USERS) };
                held.set(held.get() + 1);
                deadline.get_or_insert_with(|| Instant::now() + locks::deadlock_timeout() / 2);
            }
        });
        match outcome {
            Ok(()) => return,
            Err(error) if held.get() > 0 && error.is(SqlState::ERRCODE_LOCK_NOT_AVAILABLE) => {
                sequences[..=held.get()].rotate_right(1);
            }
            Err(error) => error.raise(),
        }
    }
}

/// As `setval`, and then `DISCARD SEQUENCES`.
pub fn set(sequence: Oid, Position { last_value, is_called }: Position) {
    xact::assert_open();
    let arguments = [sequence.into(), last_value.into(), is_called.into()].map(Some);
    // SAFETY: the function takes a `regclass`, an `int8` and a `bool`. It locks the sequence for the
    // top transaction unless its cache says that it has. So it does with the cache emptied before,
    // and will again with the cache emptied after.
    unsafe {
        sys::ResetSequenceCaches();
        pgrx::direct_function_call_as_datum(sys::setval3_oid, &arguments);
        sys::ResetSequenceCaches();
        let owner = (&raw mut sys::CurrentResourceOwner).replace(sys::TopTransactionResourceOwner);
        sys::UnlockRelationOid(sequence, sys::RowExclusiveLock as i32);
        sys::CurrentResourceOwner = owner;
    }
}

/// Has the open transaction's commit flush what it has found or set. An earlier one may have set a
/// sequence and then rolled back, which flushes nothing.
pub fn make_durable_at_commit() {
    xact::flush_at_commit();
    // SAFETY: a transaction is open. Without an ID it would write no commit record.
    unsafe { sys::GetTopTransactionId() };
}
