//! Memory contexts.

use std::ffi::CStr;

use super::hold::Hold;
use super::sys;

/// Runs `body`, and frees what it allocates in the current memory context. It may not end a
/// transaction that it did not begin.
pub fn with_scratch_memory<T>(body: impl FnOnce() -> T) -> T {
    let _hold = Hold::new();
    // SAFETY: the context is current only for `body`, and the hold keeps its parent and the previous
    // one from being deleted meanwhile. After an error it goes with its parent.
    unsafe {
        let scratch = new_memory_context(sys::CurrentMemoryContext, c"parallel_apply scratch");
        let previous = sys::MemoryContextSwitchTo(scratch);
        let result = body();
        sys::MemoryContextSwitchTo(previous);
        sys::MemoryContextDelete(scratch);
        result
    }
}

/// A memory context that outlasts transactions, and is deleted when this is dropped.
pub(super) struct Memory(sys::MemoryContext);

impl Memory {
    pub(super) fn new(name: &'static CStr) -> Self {
        // SAFETY: the top context is always live.
        Self(unsafe { new_memory_context(sys::TopMemoryContext, name) })
    }

    /// # Safety
    /// `context` is live, and nothing else will delete it.
    pub(super) unsafe fn adopt(context: sys::MemoryContext) -> Self {
        // SAFETY: by the caller's promise.
        unsafe { sys::unguarded::MemoryContextSetParent(context, sys::TopMemoryContext) };
        Self(context)
    }

    pub(super) fn as_ptr(&self) -> sys::MemoryContext {
        self.0
    }

    /// Leaves the context to be deleted with the open transaction's.
    pub(super) fn give_to_transaction(self) {
        let context = std::mem::ManuallyDrop::new(self).0;
        // SAFETY: `self` owned the context.
        unsafe { sys::unguarded::MemoryContextSetParent(context, sys::CurTransactionContext) };
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: `self` owns the context.
            unsafe { sys::MemoryContextDelete(self.0) };
        }
    }
}

/// # Safety
/// `parent` is a live memory context.
pub(super) unsafe fn new_memory_context(
    parent: sys::MemoryContext,
    name: &'static CStr,
) -> sys::MemoryContext {
    let (first, largest) = (sys::ALLOCSET_SMALL_INITSIZE, sys::ALLOCSET_DEFAULT_MAXSIZE);
    // SAFETY: the name is static, as it must be.
    unsafe {
        sys::AllocSetContextCreateInternal(
            parent,
            name.as_ptr(),
            0,
            first as usize,
            largest as usize,
        )
    }
}
