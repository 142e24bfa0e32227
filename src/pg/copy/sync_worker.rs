//! Steps into stock's table sync worker, at the statements that it sends to the publisher.
//!
//! A copy that the extension has made is followed by stock's own, which is given no rows. As in
//! [`hooks`](crate::pg::hooks), no frame here owns anything that a `longjmp` could skip.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};

use pgoutput::Lsn;

use super::source::Source;
use crate::pg::error::{Report, boundary};
use crate::pg::subscription::Subscription;
use crate::pg::sys::WalRcvExecStatus as Status;
use crate::pg::transaction::{Open, Transaction};
use crate::pg::{Oid, origin, resync, sys, walreceiver, xact};

/// A binary copy without rows: the signature, no flags, no extension, and the end.
const EMPTY_BINARY_COPY: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0\xFF\xFF";

/// How stock's statement ends if it expects binary data.
pub const BINARY_FORMAT: &str = " WITH (FORMAT binary)";

/// What the extension does inside a table sync worker, in this order.
#[derive(Clone, Copy)]
pub struct Hooks {
    /// Called before each statement for the publisher, and before the stream.
    pub active: fn(SyncWorker),
    /// Called with the table locked for writing, before the publisher's snapshot is taken.
    pub prepare: fn(SyncWorker, &Source),
    /// Called in place of starting the copy, as the user that stores its rows, and once privileges
    /// and columns have been checked. If it says yes, it has stored the rows and has ended the
    /// publisher's transaction.
    pub copy: fn(SyncWorker, &Source, &CStr) -> bool,
    /// Called for each row of stock's copy. It must not raise an error.
    pub row: fn(),
    /// Called after either copy, before the local commit.
    pub copied: fn(SyncWorker),
    /// Called once the copy is committed, by this worker or an earlier one. It says whether
    /// `preview` is wanted, for which no transaction is then streamed before its commit.
    pub catch_up: fn(SyncWorker) -> bool,
    /// Called with each message of the stream, before stock applies it.
    pub preview: fn(SyncWorker, &[u8]),
    /// Called in the transaction that hands the table over, before its slot is dropped.
    pub hand_over: fn(SyncWorker),
    /// Called as the error that ends the worker is logged. It must not raise another.
    pub failed: fn(SyncWorker, &Report),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    NoCopy,
    /// Stock reads the publisher's rows.
    Stock {
        is_binary: bool,
    },
    /// Stock reads these bytes instead.
    Replaced(&'static [u8]),
    /// Stock reads the stream, and the extension sees each message first.
    Previewed,
}

thread_local! {
    static HOOKS: Cell<Option<Hooks>> = const { Cell::new(None) };
    static STEP: Cell<Step> = const { Cell::new(Step::NoCopy) };
}

static mut NEXT_LOG_HOOK: sys::emit_log_hook_type = None;

/// [`hooks::install`](crate::pg::hooks::install) wraps the functions that lead here.
pub fn install(hooks: Hooks) {
    HOOKS.set(Some(hooks));
    // SAFETY: this global is there for preloaded libraries to chain into.
    unsafe {
        NEXT_LOG_HOOK = sys::emit_log_hook;
        sys::emit_log_hook = Some(on_log);
    }
}

/// Proof that this process is a table sync worker.
#[derive(Clone, Copy, Debug)]
pub struct SyncWorker {
    pub subscription: Oid,
    pub relid: Oid,
    _private: (),
}

impl SyncWorker {
    /// Call it in a transaction.
    pub fn read_subscription(self) -> Subscription {
        Subscription::of_stock_worker()
    }

    /// The transaction that `ALTER SUBSCRIPTION ... SKIP` has named, as far as stock knows.
    pub fn skip_lsn(self) -> Lsn {
        // SAFETY: the worker reads its subscription before it connects.
        Lsn(unsafe { (*sys::MySubscription).skiplsn })
    }

    /// Lends `body` a subtransaction of that which stores the copy.
    pub fn in_subtransaction(self, body: impl FnOnce(Open<'_>)) {
        Transaction::nest(body);
    }

    /// Lends `body` the transaction in which stock is about to apply a change, and which it will commit.
    /// An error ends the worker.
    pub fn in_apply_transaction(self, body: impl FnOnce(Open<'_>)) {
        if !xact::is_open() {
            xact::begin();
            // SAFETY: this is one of stock's workers, which does the same when it begins one itself.
            unsafe { sys::maybe_reread_subscription() };
        }
        Transaction::join(body);
    }
}

fn hooks() -> Option<(Hooks, SyncWorker)> {
    // SAFETY: the pointer is null or to this process's slot. Only table sync has a relation.
    let worker = unsafe { sys::MyLogicalRepWorker.as_ref() }?;
    let worker = SyncWorker { subscription: worker.subid, relid: worker.relid, _private: () };
    Some((HOOKS.get()?, worker)).filter(|_| worker.relid != Oid::INVALID)
}

fn hooks_for(connection: *mut sys::WalReceiverConn) -> Option<(Hooks, SyncWorker)> {
    // SAFETY: reads a global.
    hooks().filter(|_| connection == unsafe { sys::LogRepWorkerWalRcvConn })
}

/// # Safety
/// As for `walrcv_exec`.
pub(in crate::pg) unsafe extern "C-unwind" fn execute(
    connection: *mut sys::WalReceiverConn,
    statement: *const c_char,
    columns: c_int,
    types: *const Oid,
) -> *mut sys::WalRcvExecResult {
    let original = walreceiver::functions().walrcv_exec.expect("libpqwalreceiver sets them all");
    // SAFETY: the arguments are passed on as they came. The caller frees the result.
    unsafe {
        let send = || original(connection, statement, columns, types);
        let Some((hooks, worker)) = hooks_for(connection) else { return send() };
        let succeed = |status| {
            let result = boundary(|| sys::palloc0(size_of::<sys::WalRcvExecResult>()))
                .cast::<sys::WalRcvExecResult>();
            (*result).status = status;
            result
        };
        let memory = sys::CurrentMemoryContext;
        boundary(|| (hooks.active)(worker));
        sys::CurrentMemoryContext = memory;
        let sql = CStr::from_ptr(statement);
        if sql.to_bytes().starts_with(b"BEGIN ") {
            boundary(|| (hooks.prepare)(worker, &Source(connection)));
            sys::CurrentMemoryContext = memory;
        } else if sql.to_bytes().starts_with(b"COPY ") {
            let is_binary = sql.to_bytes().ends_with(BINARY_FORMAT.as_bytes());
            if boundary(|| (hooks.copy)(worker, &Source(connection), sql)) {
                STEP.set(Step::Replaced(if is_binary { EMPTY_BINARY_COPY } else { &[] }));
                return succeed(Status::WALRCV_OK_COPY_OUT);
            }
            STEP.set(Step::Stock { is_binary });
        } else if sql == c"COMMIT" {
            let result = match STEP.replace(Step::NoCopy) {
                Step::Replaced(_) => succeed(Status::WALRCV_OK_COMMAND),
                _ => send(),
            };
            if (*result).status == Status::WALRCV_OK_COMMAND {
                boundary(|| (hooks.copied)(worker));
            }
            return result;
        } else if sql.to_bytes().starts_with(b"DROP_REPLICATION_SLOT ") {
            if xact::is_open() {
                boundary(|| (hooks.hand_over)(worker));
            } else if resync::has_interrupted_my_copy() {
                // The copy starts over. Its origin may be there, on which older minor versions fail.
                boundary(|| {
                    xact::ensure(|| origin::drop_for_table(worker.subscription, worker.relid))
                });
                sys::CurrentMemoryContext = memory;
            }
        }
        send()
    }
}

/// # Safety
/// As for `walrcv_receive`.
pub(in crate::pg) unsafe fn receive(
    connection: *mut sys::WalReceiverConn,
    buffer: *mut *mut c_char,
    socket: *mut sys::pgsocket,
) -> c_int {
    let original = walreceiver::functions().walrcv_receive.expect("libpqwalreceiver sets them all");
    // SAFETY: the arguments are passed on as they came, and the caller only reads a message.
    unsafe {
        match hooks_for(connection).map(|found| (found, STEP.get())) {
            None | Some((_, Step::NoCopy)) => original(connection, buffer, socket),
            Some((_, Step::Replaced([]))) => -1,
            Some((_, Step::Replaced(bytes))) => {
                STEP.set(Step::Replaced(&[]));
                *buffer = bytes.as_ptr().cast_mut().cast();
                bytes.len() as c_int
            }
            Some(((hooks, worker), Step::Previewed)) => {
                let (len, memory) =
                    (original(connection, buffer, socket), sys::CurrentMemoryContext);
                if len > 0 {
                    let message = std::slice::from_raw_parts((*buffer).cast(), len as usize);
                    boundary(|| (hooks.preview)(worker, message));
                    sys::CurrentMemoryContext = memory;
                }
                len
            }
            Some(((hooks, _), Step::Stock { is_binary })) => {
                let len = original(connection, buffer, socket);
                // Each message is one row, but for that which ends binary data.
                let is_end = || {
                    let message = std::slice::from_raw_parts((*buffer).cast::<u8>(), len as usize);
                    is_binary && (message == b"\xFF\xFF" || message == EMPTY_BINARY_COPY)
                };
                if len > 0 && !is_end() {
                    (hooks.row)();
                }
                len
            }
        }
    }
}

/// # Safety
/// As for `walrcv_startstreaming`.
pub(in crate::pg) unsafe fn start_streaming(
    connection: *mut sys::WalReceiverConn,
    options: *const sys::WalRcvStreamOptions,
) -> bool {
    let original = walreceiver::functions().walrcv_startstreaming;
    // SAFETY: a sync worker passes logical options, which are only read.
    unsafe {
        let mut options = options.read();
        if let Some((hooks, worker)) = hooks_for(connection) {
            let memory = sys::CurrentMemoryContext;
            let is_previewed = boundary(|| {
                (hooks.active)(worker);
                (hooks.catch_up)(worker)
            });
            if is_previewed {
                STEP.set(Step::Previewed);
                options.proto.logical.streaming_str = std::ptr::null_mut();
            }
            sys::CurrentMemoryContext = memory;
        }
        original.expect("libpqwalreceiver sets them all")(connection, &options)
    }
}

unsafe extern "C-unwind" fn on_log(data: *mut sys::ErrorData) {
    // SAFETY: the error is the one that is being logged.
    unsafe {
        let is_last = [sys::PGERROR, sys::FATAL].contains(&((*data).elevel as u32));
        if let Some((hooks, worker)) = hooks().filter(|_| is_last) {
            (hooks.failed)(worker, &Report::copy(&*data));
        }
        if let Some(next) = NEXT_LOG_HOOK {
            next(data);
        }
    }
}
