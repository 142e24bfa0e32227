//! Tells the rest of the library when an object is created, altered, truncated or dropped.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};

use super::error::boundary;
use super::sys::ObjectAccessType as Kind;
use super::{Oid, sys};

#[derive(Clone, Copy)]
pub(super) struct Access {
    pub kind: Kind::Type,
    /// The catalog that has the object.
    pub class: Oid,
    pub object: Oid,
    /// The number of a column, or else 0.
    pub part: c_int,
    /// Whether core has just created the object for its own use.
    pub is_new_and_internal: bool,
}

thread_local! {
    static LISTENERS: RefCell<Vec<fn(Access)>> = const { RefCell::new(Vec::new()) };
    static NEXT_HOOK: Cell<sys::object_access_hook_type> = const { Cell::new(None) };
}

/// The listener may raise an error. Call it while the library is loaded.
pub(super) fn listen(listener: fn(Access)) {
    LISTENERS.with_borrow_mut(|listeners| {
        if listeners.is_empty() {
            // SAFETY: the global is there for libraries to chain into.
            unsafe {
                NEXT_HOOK.set(sys::object_access_hook);
                sys::object_access_hook = Some(on_access);
            }
        }
        listeners.push(listener);
    });
}

unsafe extern "C-unwind" fn on_access(
    kind: Kind::Type,
    class: Oid,
    object: Oid,
    part: c_int,
    argument: *mut c_void,
) {
    // SAFETY: the arguments are passed on as they came, and the kind tells what the last points to.
    // This frame owns nothing, so an error may leave it by `longjmp`.
    unsafe {
        if let Some(next) = NEXT_HOOK.get() {
            next(kind, class, object, part, argument);
        }
        // Every query has these.
        if matches!(kind, Kind::OAT_NAMESPACE_SEARCH | Kind::OAT_FUNCTION_EXECUTE) {
            return;
        }
        let is_new_and_internal = kind == Kind::OAT_POST_CREATE
            && (*argument.cast::<sys::ObjectAccessPostCreate>()).is_internal;
        let access = Access { kind, class, object, part, is_new_and_internal };
        boundary(|| LISTENERS.with_borrow(|all| all.iter().for_each(|listener| listener(access))));
    }
}
