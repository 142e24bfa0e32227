//! The server's main shared memory, and a lock that works across processes.

use std::cell::{RefCell, UnsafeCell};
use std::ffi::CStr;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicUsize};

use super::hold::Hold;
use super::sys;

/// PostgreSQL aligns each allocation to this.
const ALIGNMENT: usize = sys::PG_CACHE_LINE_SIZE as usize;

static TRANCHE: AtomicI32 = AtomicI32::new(0);
static mut NEXT_REQUEST_HOOK: sys::shmem_request_hook_type = None;
static mut NEXT_STARTUP_HOOK: sys::shmem_startup_hook_type = None;

thread_local! {
    static AREAS: RefCell<Vec<&'static dyn Area>> = const { RefCell::new(Vec::new()) };
}

trait Area {
    fn size(&self) -> usize;
    fn create(&self);
}

/// An array in shared memory. `T` must be plain data: it is never dropped, and a pointer into one
/// process's heap means nothing to another.
pub struct SharedSlice<T> {
    name: &'static CStr,
    wanted_len: fn() -> usize,
    start: AtomicPtr<T>,
    len: AtomicUsize,
}

impl<T: Default + Sync> SharedSlice<T> {
    pub const fn new(name: &'static CStr, wanted_len: fn() -> usize) -> Self {
        assert!(!std::mem::needs_drop::<T>() && align_of::<T>() <= ALIGNMENT);
        Self {
            name,
            wanted_len,
            start: AtomicPtr::new(std::ptr::dangling_mut()),
            len: AtomicUsize::new(0),
        }
    }

    /// Has the array made at server start, and afresh after a crash. Call it while preloading.
    pub fn reserve(&'static self) {
        AREAS.with_borrow_mut(|areas| {
            if areas.is_empty() {
                // SAFETY: these globals are there for preloaded libraries to chain into.
                unsafe {
                    NEXT_REQUEST_HOOK = sys::shmem_request_hook;
                    sys::shmem_request_hook = Some(request);
                    NEXT_STARTUP_HOOK = sys::shmem_startup_hook;
                    sys::shmem_startup_hook = Some(startup);
                }
            }
            areas.push(self);
        });
    }

    /// The array, which is empty if the library was not preloaded.
    pub fn get(&self) -> &'static [T] {
        // SAFETY: the postmaster initialised the elements before it forked this process, and the
        // mapping lasts as long as the process.
        unsafe { std::slice::from_raw_parts(self.start.load(Relaxed), self.len.load(Relaxed)) }
    }
}

impl<T: Default + Sync> Area for SharedSlice<T> {
    fn size(&self) -> usize {
        (self.wanted_len)() * size_of::<T>()
    }

    fn create(&self) {
        let len = (self.wanted_len)();
        // SAFETY: the allocation is large enough and aligned, and no other process exists yet.
        unsafe {
            let start =
                sys::ShmemInitStruct(self.name.as_ptr(), self.size(), &mut false).cast::<T>();
            (0..len).for_each(|index| start.add(index).write(T::default()));
            self.start.store(start, Relaxed);
        }
        self.len.store(len, Relaxed);
    }
}

#[pgrx::pg_guard]
unsafe extern "C-unwind" fn request() {
    // SAFETY: this is the hook in which space may be requested.
    unsafe {
        if let Some(next) = NEXT_REQUEST_HOOK {
            sys::ffi::pg_guard_ffi_boundary(|| next());
        }
        let size =
            AREAS.with_borrow(|areas| areas.iter().map(|area| area.size() + ALIGNMENT).sum());
        sys::RequestAddinShmemSpace(size);
    }
}

#[pgrx::pg_guard]
unsafe extern "C-unwind" fn startup() {
    // SAFETY: shared memory exists by the time this hook runs, and the name is static.
    unsafe {
        if let Some(next) = NEXT_STARTUP_HOOK {
            sys::ffi::pg_guard_ffi_boundary(|| next());
        }
        TRANCHE.store(sys::LWLockNewTrancheId(), Relaxed);
        sys::LWLockRegisterTranche(TRANCHE.load(Relaxed), c"parallel_apply".as_ptr());
    }
    AREAS.with_borrow(|areas| areas.iter().for_each(|area| area.create()));
}

/// A value guarded by an LWLock, for use in a [`SharedSlice`]. Interrupts are held off while it is
/// locked, so hold it briefly.
pub struct SharedMutex<T> {
    lock: UnsafeCell<sys::LWLock>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, which holds the lock exclusively.
unsafe impl<T: Send> Sync for SharedMutex<T> {}

impl<T: Default> Default for SharedMutex<T> {
    fn default() -> Self {
        let mut lock = sys::LWLock::default();
        // SAFETY: a lock that has no waiters refers to nothing, so it may be moved afterwards.
        unsafe { sys::LWLockInitialize(&mut lock, TRANCHE.load(Relaxed)) };
        Self { lock: lock.into(), value: UnsafeCell::default() }
    }
}

impl<T> SharedMutex<T> {
    pub fn lock(&self) -> SharedGuard<'_, T> {
        // SAFETY: the lock is initialised.
        unsafe { sys::LWLockAcquire(self.lock.get(), sys::LWLockMode::LW_EXCLUSIVE) };
        SharedGuard { mutex: self, _hold: Hold::new() }
    }
}

pub struct SharedGuard<'a, T> {
    mutex: &'a SharedMutex<T>,
    /// An abort releases every LWLock.
    _hold: Hold,
}

impl<T> Deref for SharedGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T> DerefMut for SharedGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock, exclusively.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T> Drop for SharedGuard<'_, T> {
    fn drop(&mut self) {
        // After an error it is the abort, or the exit, that releases all LWLocks.
        if !std::thread::panicking() {
            // SAFETY: the guard holds the lock.
            unsafe { sys::LWLockRelease(self.mutex.lock.get()) };
        }
    }
}
