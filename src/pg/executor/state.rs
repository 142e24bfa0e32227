//! An `EState`, and its two kinds of memory.

use crate::pg::sys;

/// Whatever holds one is reached only through the executor that owns it, while that is open.
#[derive(Clone, Copy)]
pub(super) struct State(pub(super) *mut sys::EState);

impl State {
    /// Makes current the memory that lasts until the executor is closed, as its functions expect.
    #[inline]
    pub(super) fn enter(self) {
        // SAFETY: the state is live.
        unsafe { sys::CurrentMemoryContext = (*self.0).es_query_cxt };
    }

    /// Runs `body` in the memory that lasts until the change ends.
    #[inline]
    pub(super) fn per_change<T>(self, body: impl FnOnce(*mut sys::ExprContext) -> T) -> T {
        // SAFETY: the state is live, and was given its expression context when it was made.
        unsafe {
            let context = (*self.0).es_per_tuple_exprcontext;
            sys::CurrentMemoryContext = (*context).ecxt_per_tuple_memory;
            let result = body(context);
            self.enter();
            result
        }
    }
}
