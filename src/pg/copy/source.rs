//! A replication connection to the publisher on which tables are read.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::slice::from_raw_parts;
use std::time::Duration;

use crate::pg::error::boundary;
use crate::pg::process::{self, ExitStage};
use crate::pg::socket::Socket;
use crate::pg::subscription::Subscription;
use crate::pg::sys::WalRcvExecStatus as Status;
use crate::pg::sys::ffi::pg_guard_ffi_boundary as guarded;
use crate::pg::text::{Piece, Text, text};
use crate::pg::wait::{Sleeper, WaitEvent};
use crate::pg::{compat, context, signals, sys, walreceiver, xact};

const NAP: Duration = Duration::from_secs(10);

/// It stays open until the process exits, which has no other. An error is the publisher's message.
pub struct Source(pub(super) *mut sys::WalReceiverConn);

/// A `COPY TO` that is under way. Core's callback for its data takes no argument.
#[derive(Clone, Copy)]
struct Transfer {
    connection: *mut sys::WalReceiverConn,
    /// What is left of the last message.
    rest: (*const u8, usize),
}

thread_local! {
    static TRANSFER: Cell<Option<Transfer>> = const { Cell::new(None) };
    static SLEEPER: RefCell<Sleeper> = RefCell::default();
}

impl Source {
    /// Connects as a table sync worker does, and raises its error if a password is missing.
    pub fn connect(subscription: &Subscription, name: &CStr) -> Result<Self, Text> {
        let (functions, mut error) = (walreceiver::functions(), null_mut());
        let (conninfo, password) = (&subscription.conninfo, subscription.must_use_password);
        // SAFETY: the call sets `error` if it returns null. The connection outlasts transactions.
        unsafe {
            let previous = sys::MemoryContextSwitchTo(sys::TopMemoryContext);
            let raw =
                compat::connect_for_replication(functions, conninfo, password, name, &mut error);
            sys::MemoryContextSwitchTo(previous);
            if raw.is_null() {
                return Err(Text::from_ptr(error));
            }
            let disconnect = functions.walrcv_disconnect.expect("libpqwalreceiver sets them all");
            process::at_exit(ExitStage::Early, move || guarded(|| disconnect(raw)));
            Ok(Self(raw))
        }
    }

    pub fn major_version(&self) -> i32 {
        let version = walreceiver::functions().walrcv_server_version;
        // SAFETY: the connection is open, and the function raises no error.
        unsafe { version.expect("libpqwalreceiver sets them all")(self.0) / 10_000 }
    }

    /// Runs a command, or a query with one column.
    pub fn run(&self, sql: impl Piece) -> Result<(), Text> {
        self.rows::<1>(sql).map(drop)
    }

    /// Runs a query with `N` columns, which come back as they are printed; NULL comes back empty.
    pub fn rows<const N: usize>(&self, sql: impl Piece) -> Result<Vec<[Text; N]>, Text> {
        // SAFETY: a result with tuples has a store of them, in which each of the columns is text.
        context::with_scratch_memory(|| unsafe {
            let result = self.execute::<N>(&text![sql]);
            match result.status {
                Status::WALRCV_OK_COMMAND => return Ok(Vec::new()),
                Status::WALRCV_OK_TUPLES => {}
                _ => return Err(Text::from_ptr(result.err)),
            }
            let operations = &raw const sys::TTSOpsMinimalTuple;
            let (slot, mut rows) =
                (sys::MakeSingleTupleTableSlot(result.tupledesc, operations), Vec::new());
            while sys::tuplestore_gettupleslot(result.tuplestore, true, false, slot) {
                sys::slot_getallattrs(slot);
                rows.push(std::array::from_fn(|column| match *(*slot).tts_isnull.add(column) {
                    true => Text::default(),
                    false => {
                        let value = (*(*slot).tts_values.add(column)).cast_mut_ptr();
                        Text::from_ptr(sys::text_to_cstring(value))
                    }
                }));
            }
            sys::tuplestore_end(result.tuplestore);
            Ok(rows)
        })
    }

    /// Starts a `COPY TO`, whose data [`read`] or [`next_message`](Self::next_message) then gives.
    pub fn start_transfer(&self, statement: &Text) -> Result<(), Text> {
        context::with_scratch_memory(|| {
            let result = self.execute::<0>(statement);
            if result.status != Status::WALRCV_OK_COPY_OUT {
                // SAFETY: the message is null or a C string.
                return Err(unsafe { Text::from_ptr(result.err) });
            }
            TRANSFER.set(Some(Transfer { connection: self.0, rest: (null_mut(), 0) }));
            Ok(())
        })
    }

    /// What `look` makes of the next message of the `COPY TO`. `None` once that has ended.
    pub fn next_message<T>(&self, look: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let receive =
            walreceiver::functions().walrcv_receive.expect("libpqwalreceiver sets them all");
        // While it is taken, nothing can ask for another message.
        let transfer = TRANSFER.take()?;
        loop {
            signals::check_for_interrupts();
            let (mut message, mut socket) = (null_mut(), sys::PGINVALID_SOCKET);
            // SAFETY: the connection is open, and the function writes the two values.
            match unsafe { guarded(|| receive(self.0, &mut message, &mut socket)) } {
                ..0 => return None,
                0 => await_data(socket),
                len => {
                    // SAFETY: a message stays in place until the next is asked for.
                    let result = look(unsafe { from_raw_parts(message.cast(), len as usize) });
                    TRANSFER.set(Some(transfer));
                    return Some(result);
                }
            }
        }
    }

    fn execute<const N: usize>(&self, sql: &Text) -> sys::WalRcvExecResult {
        xact::assert_open();
        assert!(!is_transferring(), "a copy is read to its end");
        let execute = walreceiver::functions().walrcv_exec.expect("libpqwalreceiver sets them all");
        let (sql, types) = (sql.to_c_string(), [sys::TEXTOID; N]);
        // SAFETY: the connection is open, there are as many types as the count says, and the result
        // is never null.
        unsafe { *guarded(|| execute(self.0, sql.as_ptr(), N as c_int, types.as_ptr())) }
    }
}

fn await_data(socket: sys::pgsocket) {
    SLEEPER
        .with_borrow_mut(|sleeper| sleeper.wait_or_read(WaitEvent::CopyData, NAP, Socket(socket)));
}

pub(super) fn is_transferring() -> bool {
    TRANSFER.get().is_some()
}

/// The data source of `COPY FROM`. It gives all that has arrived, where stock's gives one row.
///
/// # Safety
/// `buffer` has room for `most` bytes.
pub(super) unsafe extern "C-unwind" fn read(
    buffer: *mut c_void,
    least: c_int,
    most: c_int,
) -> c_int {
    let receive = walreceiver::functions().walrcv_receive.expect("libpqwalreceiver sets them all");
    let (buffer, least, most) = (buffer.cast::<u8>(), least as usize, most as usize);
    // SAFETY: this frame owns nothing, and a message stays in place until the next is asked for. An
    // error leaves by `longjmp`, for the guard around core's parser.
    unsafe {
        let Some(Transfer { connection, rest: (mut data, mut len) }) = TRANSFER.take() else {
            return 0;
        };
        let mut filled = 0;
        while filled < most {
            if len == 0 {
                let (mut message, mut socket) = (null_mut(), sys::PGINVALID_SOCKET);
                match receive(connection, &mut message, &mut socket) {
                    ..0 => return filled as c_int,
                    0 if filled >= least => break,
                    0 => boundary(|| await_data(socket)),
                    received => (data, len) = (message.cast_const().cast(), received as usize),
                }
                continue;
            }
            let count = len.min(most - filled);
            buffer.add(filled).copy_from_nonoverlapping(data, count);
            (data, len, filled) = (data.add(count), len - count, filled + count);
        }
        TRANSFER.set(Some(Transfer { connection, rest: (data, len) }));
        filled as c_int
    }
}
