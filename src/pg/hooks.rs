//! Steps into the stock apply worker, by wrapping some of `WalReceiverFunctions`.
//!
//! Table sync goes on to [`sync_worker`], and every other caller (a physical standby, DDL) passes
//! straight through. It does so without pgrx's guard, which would strip fields from its errors; no
//! frame here owns anything that a `longjmp` could skip.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use pgoutput::{Lsn, Timestamp};

use super::connection::StreamOptions;
use super::copy::sync_worker;
use super::error::boundary;
use super::subscription::{Streaming, Subscription};
use super::{Oid, process, sys, walreceiver, xact};

/// What the extension does inside the stock apply worker.
#[derive(Clone, Copy)]
pub struct Hooks {
    /// Called in place of starting the stream. It takes the stream over by calling
    /// [`StockWorker::disconnect`]; otherwise stock apply goes on.
    pub start: fn(StockWorker, StreamOptions),
    /// Called in place of the first read of a stream that was taken over. An error raised here is
    /// an apply error, as far as statistics and `disable_on_error` go.
    pub host: fn(StockWorker) -> !,
    /// Called while stock apply has the stream, whenever no transaction is partly applied.
    pub between_transactions: fn(StockWorker),
}

thread_local! {
    static HOOKS: Cell<Option<Hooks>> = const { Cell::new(None) };
}

pub fn install(hooks: Hooks) {
    HOOKS.set(Some(hooks));
    walreceiver::load();
    // SAFETY: the new table is complete, and is never freed.
    unsafe {
        sys::WalReceiverFunctions = Box::into_raw(Box::new(sys::WalReceiverFunctionsType {
            walrcv_startstreaming: Some(start_streaming),
            walrcv_receive: Some(receive),
            walrcv_exec: Some(sync_worker::execute),
            ..*walreceiver::functions()
        }));
    }
}

/// The hooks, if `connection` is the stream of a subscription's apply worker.
fn hooks_for(connection: *mut sys::WalReceiverConn) -> Option<Hooks> {
    // SAFETY: the pointer is null or to this process's slot. Only table sync has a relation, and
    // stock's parallel workers have no connection.
    let is_apply_stream = unsafe {
        let worker = sys::MyLogicalRepWorker;
        !worker.is_null()
            && (*worker).relid == Oid::INVALID
            && connection == sys::LogRepWorkerWalRcvConn
    };
    HOOKS.get().filter(|_| is_apply_stream)
}

unsafe extern "C-unwind" fn start_streaming(
    connection: *mut sys::WalReceiverConn,
    options: *const sys::WalRcvStreamOptions,
) -> bool {
    // SAFETY: an apply worker passes logical options, and this frame owns nothing.
    unsafe {
        if let Some(hooks) = hooks_for(connection) {
            let logical = &(*options).proto.logical;
            let streaming = match logical.streaming_str.as_ref().map(|mode| CStr::from_ptr(mode)) {
                None => Streaming::Off,
                Some(mode) if mode == c"parallel" => Streaming::Parallel,
                Some(_) => Streaming::On,
            };
            let (protocol, two_phase) = (logical.proto_version, logical.twophase);
            boundary(|| {
                (hooks.start)(StockWorker(()), StreamOptions { protocol, streaming, two_phase })
            });
            if sys::LogRepWorkerWalRcvConn.is_null() {
                return true;
            }
        }
        sync_worker::start_streaming(connection, options)
    }
}

unsafe extern "C-unwind" fn receive(
    connection: *mut sys::WalReceiverConn,
    buffer: *mut *mut c_char,
    socket: *mut sys::pgsocket,
) -> c_int {
    // SAFETY: the arguments are passed on as they came, and this frame owns nothing.
    unsafe {
        if let Some(hooks) = hooks_for(connection) {
            if connection.is_null() {
                boundary::<()>(|| (hooks.host)(StockWorker(())));
            } else if !sys::in_remote_transaction && !xact::is_open() {
                let memory = sys::CurrentMemoryContext;
                boundary(|| {
                    (hooks.between_transactions)(StockWorker(()));
                    assert!(
                        connection == sys::LogRepWorkerWalRcvConn,
                        "stock apply keeps its stream"
                    );
                });
                sys::CurrentMemoryContext = memory;
            }
        }
        sync_worker::receive(connection, buffer, socket)
    }
}

/// Proof that this process is a subscription's stock apply worker, and the way to its chores.
#[derive(Clone, Copy)]
pub struct StockWorker(());

impl StockWorker {
    pub fn subscription(self) -> Subscription {
        xact::ensure(Subscription::of_stock_worker)
    }

    /// Flushes the local log as far as the origin has advanced, and returns its remote position.
    pub fn durable_progress(self) -> Lsn {
        // SAFETY: the worker sets its origin up before it streams, and holds it until its last exit
        // callbacks. After an error it no longer writes as that origin, but still holds it.
        Lsn(unsafe { sys::replorigin_session_get_progress(true) })
    }

    /// How far stock apply has read its stream. It is invalid until the first message.
    pub fn received(self) -> Lsn {
        // SAFETY: this is the apply worker, which is the one to write the field.
        Lsn(unsafe { (*sys::MyLogicalRepWorker).last_lsn })
    }

    /// When stock apply read its last message.
    pub fn received_at(self) -> Option<Timestamp> {
        // SAFETY: as in `received`.
        let time = Timestamp(unsafe { (*sys::MyLogicalRepWorker).last_recv_time });
        self.received().is_valid().then_some(time)
    }

    pub fn disconnect(self) {
        let disconnect = walreceiver::functions().walrcv_disconnect;
        let disconnect = disconnect.expect("libpqwalreceiver sets them all");
        // SAFETY: the worker's own exit callback skips a connection that is null.
        unsafe {
            let connection = (&raw mut sys::LogRepWorkerWalRcvConn).replace(std::ptr::null_mut());
            if !connection.is_null() {
                sys::ffi::pg_guard_ffi_boundary(|| disconnect(connection));
            }
        }
    }

    /// Exits, with stock's log line, if the subscription was dropped, disabled or altered so that
    /// apply must restart.
    pub fn follow_subscription(self) {
        super::invalidation::accept();
        // SAFETY: this is the apply worker.
        unsafe { sys::maybe_reread_subscription() };
    }

    /// Starts table sync workers and moves tables through their states, given that all up to
    /// `position` is applied and nothing after it.
    pub fn advance_table_sync(self, position: Lsn) {
        assert!(!xact::is_open(), "it commits transactions of its own");
        // SAFETY: this is the apply worker.
        unsafe { sys::process_syncing_tables(position.0) };
    }

    /// Exits, and has PostgreSQL start a new apply worker without the usual delay.
    pub fn restart(self) -> ! {
        // SAFETY: this is the apply worker.
        unsafe { sys::ApplyLauncherForgetWorkerStartTime((*sys::MyLogicalRepWorker).subid) };
        process::exit()
    }

    /// Lets another process fill in this worker's row of `pg_stat_subscription`.
    pub fn share_statistics(self, row: &StatisticsRow) {
        // SAFETY: reads a global.
        row.0.store(unsafe { sys::MyLogicalRepWorker }, Relaxed);
    }
}

/// A row of `pg_stat_subscription`. It lies in main shared memory, at one address for all.
#[derive(Default)]
pub struct StatisticsRow(AtomicPtr<sys::LogicalRepWorker>);

impl StatisticsRow {
    pub fn received(&self, position: Lsn, sent_at: Timestamp, received_at: Timestamp) {
        let row = self.0.load(Relaxed);
        if !row.is_null() {
            // SAFETY: the row is never unmapped, and stock writes these without a lock too.
            unsafe {
                (&raw mut (*row).last_lsn).write_volatile(position.0);
                (&raw mut (*row).last_send_time).write_volatile(sent_at.0);
                (&raw mut (*row).last_recv_time).write_volatile(received_at.0);
            }
        }
    }

    pub fn keepalive(&self, position: Lsn, sent_at: Timestamp) {
        let row = self.0.load(Relaxed);
        if !row.is_null() {
            // SAFETY: as in `received`.
            unsafe {
                (&raw mut (*row).reply_lsn).write_volatile(position.0);
                (&raw mut (*row).reply_time).write_volatile(sent_at.0);
            }
        }
    }
}
