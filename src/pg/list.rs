//! Reading PostgreSQL's lists.

use super::sys::{List, ListCell, Oid};

/// # Safety
/// `list` is NIL or a list that is neither changed nor freed during `'a`.
unsafe fn cells<'a>(list: *const List) -> &'a [ListCell] {
    // SAFETY: a list has `length` initialised cells.
    unsafe {
        list.as_ref()
            .map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize))
    }
}

/// # Safety
/// `list` is NIL or a list of OIDs.
pub(super) unsafe fn oids(list: *const List) -> Vec<Oid> {
    // SAFETY: the caller vouches for the kind of cell.
    unsafe { cells(list).iter().map(|cell| cell.oid_value).collect() }
}

/// # Safety
/// `list` is NIL or a list of pointers to `T`.
pub(super) unsafe fn pointers<T>(list: *const List) -> Vec<*mut T> {
    // SAFETY: the caller vouches for the kind of cell.
    unsafe { cells(list).iter().map(|cell| cell.ptr_value.cast()).collect() }
}
