//! Steps into a logical walsender's output, by wrapping `PqCommMethods`.
//!
//! The wrappers run for every message and every WAL record, so they do without pgrx's guard. No
//! frame here owns anything that a `longjmp` could skip, and none holds a borrow across a call.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32};

use pgoutput::Lsn;

use super::error::boundary;
use super::{Oid, sys};

/// How long the kernel may keep what it was given with [`Flush::Soon`].
const CORK_MILLISECONDS: c_int = 1;

/// What becomes of the queued messages when the walsender asks for them to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// They stay in the send buffer. The walsender is told that none is left, and so goes on.
    Later,
    /// They go to the kernel, which may wait a millisecond for more to fill a packet.
    Soon,
    /// They go out, as does all that the kernel has kept.
    Now,
}

/// Decides when a walsender writes. Only `start` may raise an error.
pub trait Policy {
    /// Called once, in a process that may come to stream logical changes.
    fn start();
    /// Whether to ask the policy at all.
    fn is_enabled() -> bool;
    /// A message has been added to the send buffer.
    fn queued(message: &[u8]);
    /// `decoded` is the end of the last WAL record that has been dealt with in full.
    fn flush(decoded: Lsn) -> Flush;
}

thread_local! {
    static NEXT_HOOK: Cell<sys::ClientAuthentication_hook_type> = const { Cell::new(None) };
    static ORIGINAL: Cell<Option<&'static sys::PQcommMethods>> = const { Cell::new(None) };
    static CORK_TIMER: Cell<Option<sys::TimeoutId::Type>> = const { Cell::new(None) };
    static HOLDING: Cell<bool> = const { Cell::new(false) };
}

// The timer's signal handler uses these.
static SOCKET: AtomicI32 = AtomicI32::new(-1);
static CORKED: AtomicBool = AtomicBool::new(false);

/// Has `P` pace every walsender that is connected to a database. Other processes are left alone.
pub fn install<P: Policy>() {
    // SAFETY: the hook is a plain function, and the library is never unloaded.
    NEXT_HOOK.set(unsafe {
        (&raw mut sys::ClientAuthentication_hook).replace(Some(authenticated::<P>))
    });
}

unsafe extern "C-unwind" fn authenticated<P: Policy>(port: *mut sys::Port, status: c_int) {
    // SAFETY: `port` is this process's connection, and the offset comes from the server's header.
    // The original table is a constant, and its copy is never freed.
    unsafe {
        if let Some(next) = NEXT_HOOK.get() {
            next(port, status);
        }
        if sys::am_db_walsender && status == sys::STATUS_OK as c_int {
            boundary(P::start);
            SOCKET.store(port.byte_add(sys::PortSocketOffset).cast::<c_int>().read(), Relaxed);
            let original = &*sys::PqCommMethods;
            ORIGINAL.set(Some(original));
            sys::PqCommMethods = Box::into_raw(Box::new(sys::PQcommMethods {
                flush: Some(flush),
                flush_if_writable: Some(flush_if_writable::<P>),
                is_send_pending: Some(is_send_pending),
                putmessage_noblock: Some(putmessage_noblock::<P>),
                ..*original
            }));
        }
    }
}

/// The method that a wrapper stands in for.
macro_rules! original {
    ($method:ident) => {
        ORIGINAL.get().and_then(|methods| methods.$method).expect("a socket has every method")
    };
}

/// A connection to a database can also run physical replication, which batches by itself.
fn is_paced<P: Policy>() -> bool {
    // SAFETY: the pointer is null or to the slot that this process holds, whose database is fixed.
    P::is_enabled()
        && unsafe {
            let slot = sys::MyReplicationSlot;
            !slot.is_null() && (*slot).data.database != Oid::INVALID
        }
}

unsafe extern "C-unwind" fn putmessage_noblock<P: Policy>(
    kind: c_char,
    body: *const c_char,
    length: usize,
) {
    // SAFETY: the arguments are passed on as they came. The body is null only if it is empty.
    unsafe {
        original!(putmessage_noblock)(kind, body, length);
        if is_paced::<P>() {
            P::queued(match length {
                0 => &[],
                _ => std::slice::from_raw_parts(body.cast(), length),
            });
        }
    }
}

unsafe extern "C-unwind" fn flush_if_writable<P: Policy>() -> c_int {
    // SAFETY: a walsender has its entry in shared memory for life, and alone writes this field.
    let decoded = || Lsn(unsafe { (*sys::MyWalSnd).sentPtr });
    let choice = if is_paced::<P>() { P::flush(decoded()) } else { Flush::Now };
    HOLDING.set(choice == Flush::Later);
    // SAFETY: the method takes no arguments.
    let write = || unsafe { original!(flush_if_writable)() };
    match choice {
        Flush::Later => 0,
        Flush::Soon => {
            if !CORKED.load(SeqCst) && has_unsent_data() {
                cork();
            }
            write()
        }
        Flush::Now => {
            let status = write();
            uncork();
            status
        }
    }
}

/// The flush that blocks, after an error or a notice, and at the end of a command.
unsafe extern "C-unwind" fn flush() -> c_int {
    HOLDING.set(false);
    // An error cancels all timers, and the write may block, so this must come first.
    uncork();
    // SAFETY: the method takes no arguments.
    unsafe { original!(flush)() }
}

unsafe extern "C-unwind" fn is_send_pending() -> bool {
    !HOLDING.get() && has_unsent_data()
}

fn has_unsent_data() -> bool {
    // SAFETY: the method takes no arguments.
    unsafe { original!(is_send_pending)() }
}

/// Has the kernel keep back partial packets, until a timer ends that wherever the process then is.
fn cork() {
    if !set_cork(true) {
        return;
    }
    CORKED.store(true, SeqCst);
    // SAFETY: the handler makes one system call, which is safe in a signal handler. Neither
    // function raises an ERROR.
    unsafe {
        let timer = CORK_TIMER
            .get()
            .unwrap_or_else(|| sys::RegisterTimeout(sys::TimeoutId::USER_TIMEOUT, Some(uncork)));
        CORK_TIMER.set(Some(timer));
        sys::enable_timeout_after(timer, CORK_MILLISECONDS);
    }
}

extern "C-unwind" fn uncork() {
    if CORKED.load(SeqCst) {
        CORKED.store(false, SeqCst);
        set_cork(false);
    }
}

/// Returns whether the socket can do this. One that cannot sends each write at once.
#[cfg(target_os = "linux")]
fn set_cork(on: bool) -> bool {
    let socket = SOCKET.load(Relaxed);
    let (value, size) = (c_int::from(on), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the pointer and the size describe `value`.
    let is_set = socket >= 0
        && unsafe {
            let value = (&raw const value).cast();
            libc::setsockopt(socket, libc::IPPROTO_TCP, libc::TCP_CORK, value, size) == 0
        };
    if on && !is_set {
        SOCKET.store(-1, Relaxed);
    }
    is_set
}

#[cfg(not(target_os = "linux"))]
fn set_cork(_on: bool) -> bool {
    false
}
