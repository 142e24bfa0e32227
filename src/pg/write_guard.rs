//! Lets the extension refuse a session's writes to a table, before they begin.
//!
//! It is asked only where `last_update_wins` can run, and never for a session that writes as a replica.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use super::error::boundary;
use super::{Oid, list, sys, xact};

thread_local! {
    static CHECK: Cell<Option<fn(Oid)>> = const { Cell::new(None) };
    static IS_LIFTED: Cell<bool> = const { Cell::new(false) };
}

static mut NEXT_PERMISSION_HOOK: sys::ExecutorCheckPerms_hook_type = None;
static mut NEXT_ACCESS_HOOK: sys::object_access_hook_type = None;

/// `check` is given each table that a statement is about to write or truncate, and may raise an error.
pub fn install(check: fn(Oid)) {
    CHECK.set(Some(check));
    // SAFETY: these globals are there for preloaded libraries to chain into.
    unsafe {
        NEXT_PERMISSION_HOOK = sys::ExecutorCheckPerms_hook;
        sys::ExecutorCheckPerms_hook = Some(on_permissions);
        NEXT_ACCESS_HOOK = sys::object_access_hook;
        sys::object_access_hook = Some(on_access);
    }
}

/// Runs `body` without any check.
pub(super) fn lifted(body: impl FnOnce()) {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_LIFTED.set(self.0);
        }
    }
    let _restore = Restore(IS_LIFTED.replace(true));
    body();
}

fn check_in_force() -> Option<fn(Oid)> {
    // SAFETY: reads a setting.
    let is_replica =
        unsafe { sys::SessionReplicationRole } == sys::SESSION_REPLICATION_ROLE_REPLICA as c_int;
    (xact::tracks_commit_timestamps() && !is_replica && !IS_LIFTED.get()).then(|| CHECK.get())?
}

unsafe extern "C-unwind" fn on_permissions(
    entries: *mut sys::List,
    permissions: *mut sys::List,
    may_raise: bool,
) -> bool {
    // SAFETY: the first list is a range table. This frame owns nothing, so an error may leave it by
    // `longjmp`.
    unsafe {
        if let Some(check) = check_in_force().filter(|_| may_raise) {
            // The privileges would not tell a write from `SELECT FOR UPDATE`, nor name a table's children.
            let is_written = |entry: &*mut sys::RangeTblEntry| {
                (**entry).rtekind == sys::RTEKind::RTE_RELATION
                    && (**entry).rellockmode == sys::RowExclusiveLock as c_int
            };
            boundary(|| {
                let written = list::pointers(entries).into_iter().filter(is_written);
                written.for_each(|entry| check((*entry).relid));
            });
        }
        match NEXT_PERMISSION_HOOK {
            Some(next) => next(entries, permissions, may_raise),
            None => true,
        }
    }
}

unsafe extern "C-unwind" fn on_access(
    access: sys::ObjectAccessType::Type,
    class: Oid,
    object: Oid,
    part: c_int,
    argument: *mut c_void,
) {
    // SAFETY: the arguments are passed on as they came, and this frame owns nothing.
    unsafe {
        if let Some(next) = NEXT_ACCESS_HOOK {
            next(access, class, object, part, argument);
        }
        if access == sys::ObjectAccessType::OAT_TRUNCATE
            && let Some(check) = check_in_force()
        {
            boundary(|| check(object));
        }
    }
}
