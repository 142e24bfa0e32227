//! The functions of `libpqwalreceiver`, as they are before any is wrapped.

use std::cell::Cell;

use super::sys;

thread_local! {
    static ORIGINAL: Cell<Option<&'static sys::WalReceiverFunctionsType>> = const { Cell::new(None) };
}

pub(super) fn load() {
    // SAFETY: the library sets the table when it is first loaded, and is never unloaded. Later
    // requests to load it, in any child process, find it there and leave the table alone.
    unsafe {
        sys::load_file(c"libpqwalreceiver".as_ptr(), false);
        ORIGINAL.set(Some(&*sys::WalReceiverFunctions));
    }
}

pub(super) fn functions() -> &'static sys::WalReceiverFunctionsType {
    ORIGINAL.get().expect("the library is preloaded")
}
