//! Makes a lack of memory an ERROR. Left to itself Rust would abort, and the server restart.
//!
//! What grows with the stream asks for its room first, through [`reserve`]. An allocator may not
//! unwind, so the small allocations in between are served from a spare block, which is given up when
//! one fails. The next [`check`] then finds that it cannot be had back.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::SqlState;
use super::error::Report;

/// It is never written to, so it takes address space but no memory.
const SPARE: Layout = Layout::new::<[u8; 4 << 20]>();

static SPARE_BLOCK: AtomicPtr<u8> = AtomicPtr::new(null_mut());

#[global_allocator]
static ALLOCATOR: WithSpare = WithSpare;

struct WithSpare;

impl WithSpare {
    #[inline]
    fn persist(allocate: impl Fn() -> *mut u8) -> *mut u8 {
        let block = allocate();
        if !block.is_null() {
            return block;
        }
        let spare = SPARE_BLOCK.swap(null_mut(), Relaxed);
        if !spare.is_null() {
            // SAFETY: `check` allocated it so, and the swap has taken the only pointer to it.
            unsafe { System.dealloc(spare, SPARE) };
        }
        allocate()
    }
}

// SAFETY: every call goes to `System` as it came. One that fails changes nothing, and may be repeated.
unsafe impl GlobalAlloc for WithSpare {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: by the caller's promise.
        Self::persist(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: by the caller's promise.
        Self::persist(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: by the caller's promise.
        Self::persist(|| unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: by the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Raises an ERROR unless there is memory to spare. Call it for each message or change.
#[inline]
pub fn check() {
    if SPARE_BLOCK.load(Relaxed).is_null() {
        // SAFETY: the size is not zero.
        let spare = unsafe { System.alloc(SPARE) };
        if spare.is_null() {
            exhausted();
        }
        SPARE_BLOCK.store(spare, Relaxed);
    }
}

/// Makes room for `more` elements, or raises an ERROR.
#[inline]
pub fn reserve<T>(vector: &mut Vec<T>, more: usize) {
    if vector.capacity() - vector.len() < more {
        vector.try_reserve(more).unwrap_or_else(|_| exhausted());
        check();
    }
}

/// As `Vec::push`, but raises an ERROR where that would abort.
#[inline]
pub fn push<T>(vector: &mut Vec<T>, element: T) {
    reserve(vector, 1);
    vector.push(element);
}

/// As `Vec::extend_from_slice`, but raises an ERROR where that would abort.
#[inline]
pub fn append(vector: &mut Vec<u8>, bytes: &[u8]) {
    reserve(vector, bytes.len());
    vector.extend_from_slice(bytes);
}

#[cold]
pub fn exhausted() -> ! {
    Report::new(SqlState::ERRCODE_OUT_OF_MEMORY, "out of memory")
        .hint("You might need to decrease \"parallel_apply.memory_limit\".")
        .raise()
}
