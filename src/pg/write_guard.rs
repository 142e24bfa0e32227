//! Lets the extension refuse a session's writes to a table, before they begin.
//!
//! It is asked only where `last_update_wins` can run, and never for a session that writes as a replica.

use std::cell::Cell;
use std::ffi::c_int;

use super::error::boundary;
use super::object_access::{self, Access};
use super::{Oid, guc, list, sys, xact};

thread_local! {
    static CHECK: Cell<Option<fn(Oid)>> = const { Cell::new(None) };
    static IS_LIFTED: Cell<bool> = const { Cell::new(false) };
}

static mut NEXT_PERMISSION_HOOK: sys::ExecutorCheckPerms_hook_type = None;

/// `check` is given each table that a statement is about to write or truncate, and may raise an error.
pub fn install(check: fn(Oid)) {
    CHECK.set(Some(check));
    // SAFETY: the global is there for preloaded libraries to chain into.
    unsafe {
        NEXT_PERMISSION_HOOK = sys::ExecutorCheckPerms_hook;
        sys::ExecutorCheckPerms_hook = Some(on_permissions);
    }
    object_access::listen(on_access);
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
    (xact::tracks_commit_timestamps() && !guc::is_replica_session() && !IS_LIFTED.get())
        .then(|| CHECK.get())?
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

fn on_access(access: Access) {
    if access.kind == sys::ObjectAccessType::OAT_TRUNCATE
        && let Some(check) = check_in_force()
    {
        check(access.object);
    }
}
