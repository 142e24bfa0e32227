//! An ordinary connection to the publisher that never waits.
//!
//! `libpqwalreceiver` only has calls that wait, and before 17 only makes replication connections.
//! So this calls libpq, which that library has brought into the process. Finding its functions at
//! run time spares the build libpq's headers, and the process a second copy of it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{NonNull, null, null_mut};

use super::connection::Peer;
use super::error::Report;
use super::socket::Socket;
use super::subscription::Subscription;
use super::sys::ffi::pg_guard_ffi_boundary as guarded;
use super::text::{Text, database_encoding, text};
use super::{Oid, sys, walreceiver};

// These values are part of libpq's ABI.
const CONNECTION_BAD: c_int = 1;
const PGRES_POLLING_FAILED: c_int = 0;
const PGRES_POLLING_READING: c_int = 1;
const PGRES_POLLING_OK: c_int = 3;
const PGRES_COMMAND_OK: c_int = 1;
const PGRES_TUPLES_OK: c_int = 2;
const PG_DIAG_SQLSTATE: c_int = b'C' as c_int;
const PG_DIAG_MESSAGE_PRIMARY: c_int = b'M' as c_int;
const BINARY_FORMAT: c_int = 1;

type PgConn = *mut c_void;
type PgResult = *mut c_void;
type Strings = *const *const c_char;
type NoticeProcessor = extern "C" fn(*mut c_void, *const c_char);

macro_rules! functions {
    ($($name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        struct Libpq {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Libpq {
            fn find() -> Option<Self> {
                Some(Self {$(
                    // SAFETY: the name ends in NUL. The type is the one that libpq documents, and
                    // the server never unloads a library.
                    $name: unsafe {
                        let name = concat!(stringify!($name), "\0").as_ptr().cast();
                        std::mem::transmute::<
                            *mut c_void,
                            Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>,
                        >(libc::dlsym(libc::RTLD_DEFAULT, name))?
                    },
                )*})
            }
        }
    };
}

functions! {
    PQconnectStartParams: fn(Strings, Strings, c_int) -> PgConn;
    PQconnectPoll: fn(PgConn) -> c_int;
    PQconnectionUsedPassword: fn(PgConn) -> c_int;
    PQsetNoticeProcessor: fn(PgConn, NoticeProcessor, *mut c_void) -> Option<NoticeProcessor>;
    PQsetnonblocking: fn(PgConn, c_int) -> c_int;
    PQstatus: fn(PgConn) -> c_int;
    PQsocket: fn(PgConn) -> c_int;
    PQserverVersion: fn(PgConn) -> c_int;
    PQerrorMessage: fn(PgConn) -> *const c_char;
    PQsendQuery: fn(PgConn, *const c_char) -> c_int;
    PQsendQueryParams:
        fn(PgConn, *const c_char, c_int, *const Oid, Strings, *const c_int, *const c_int, c_int)
            -> c_int;
    PQflush: fn(PgConn) -> c_int;
    PQconsumeInput: fn(PgConn) -> c_int;
    PQisBusy: fn(PgConn) -> c_int;
    PQgetResult: fn(PgConn) -> PgResult;
    PQresultStatus: fn(PgResult) -> c_int;
    PQresultErrorField: fn(PgResult, c_int) -> *const c_char;
    PQntuples: fn(PgResult) -> c_int;
    PQnfields: fn(PgResult) -> c_int;
    PQgetvalue: fn(PgResult, c_int, c_int) -> *const u8;
    PQgetlength: fn(PgResult, c_int, c_int) -> c_int;
    PQclear: fn(PgResult);
    PQfinish: fn(PgConn);
}

/// A NULL is empty.
pub type Row = Vec<Vec<u8>>;

/// The rows of all the statements that were sent, or the error with which the server ended one.
pub type Answer = Result<Vec<Row>, Box<Report>>;

/// An error is the text of what went wrong with the connection, which is then only fit to be dropped.
pub struct Client {
    libpq: Libpq,
    raw: NonNull<c_void>,
    must_use_password: bool,
    /// What the socket must be ready for before connecting can go on.
    awaited: Option<libc::c_short>,
    has_unsent: bool,
    answer: Answer,
}

impl Client {
    /// Begins to connect. With `peer` it goes where the stream went, and looks up no name, which
    /// is the one step that libpq cannot take without waiting.
    ///
    /// It raises stock's error if the connection string is invalid, or lacks a required password.
    pub fn open(
        subscription: &Subscription,
        application_name: &CStr,
        peer: Option<&Peer>,
    ) -> Result<Self, Text> {
        let must_use_password = subscription.must_use_password;
        let check = walreceiver::functions().walrcv_check_conninfo;
        let check = check.expect("libpqwalreceiver sets them all");
        // SAFETY: the string is only read.
        unsafe { guarded(|| check(subscription.conninfo.as_ptr(), must_use_password)) };
        let libpq = Libpq::find().ok_or_else(|| text!["libpq is not loaded"])?;
        let encoding = database_encoding().to_c_string();
        // Later entries override the connection string.
        let mut parameters = vec![
            (c"dbname", subscription.conninfo.as_c_str()),
            (c"replication", c"false"),
            (c"application_name", application_name),
            (c"client_encoding", encoding.as_c_str()),
        ];
        if let Some(Peer { host, address, port }) = peer {
            parameters.extend([(c"host", host.as_c_str()), (c"port", port.as_c_str())]);
            parameters.extend(address.as_deref().map(|address| (c"hostaddr", address)));
        }
        let pointers = parameters.iter().map(|(key, value)| (key.as_ptr(), value.as_ptr()));
        let (keys, values): (Vec<_>, Vec<_>) = pointers.chain([(null(), null())]).unzip();

        extern "C" fn ignore_notice(_: *mut c_void, _: *const c_char) {}
        // SAFETY: both arrays end in null, and their strings are copied.
        unsafe {
            if !sys::AcquireExternalFD() {
                return Err(text!["there are too many open files"]);
            }
            let raw = (libpq.PQconnectStartParams)(keys.as_ptr(), values.as_ptr(), 1);
            let Some(raw) = NonNull::new(raw) else {
                sys::ReleaseExternalFD();
                return Err(text!["out of memory"]);
            };
            (libpq.PQsetNoticeProcessor)(raw.as_ptr(), ignore_notice, null_mut());
            let client = Self {
                libpq,
                raw,
                must_use_password,
                awaited: Some(libc::POLLOUT),
                has_unsent: false,
                answer: Ok(Vec::new()),
            };
            client.require((client.libpq.PQstatus)(raw.as_ptr()) != CONNECTION_BAD)?;
            Ok(client)
        }
    }

    /// Goes on connecting, and gives the server's version number once that is done.
    pub fn poll_connected(&mut self) -> Result<Option<i32>, Text> {
        let (libpq, raw) = (&self.libpq, self.raw.as_ptr());
        // SAFETY: the connection is live, and `poll` is given the one entry that the count says.
        unsafe {
            while let Some(events) = self.awaited {
                let mut socket = libc::pollfd { fd: (libpq.PQsocket)(raw), events, revents: 0 };
                if libc::poll(&mut socket, 1, 0) <= 0 {
                    return Ok(None);
                }
                self.awaited = match (libpq.PQconnectPoll)(raw) {
                    PGRES_POLLING_FAILED => return Err(self.error()),
                    PGRES_POLLING_OK => None,
                    PGRES_POLLING_READING => Some(libc::POLLIN),
                    _ => Some(libc::POLLOUT),
                };
            }
            if self.must_use_password && (libpq.PQconnectionUsedPassword)(raw) == 0 {
                return Err(text!["password is required, but the publisher did not ask for one"]);
            }
            self.require((libpq.PQsetnonblocking)(raw, 1) == 0)?;
            Ok(Some((libpq.PQserverVersion)(raw)))
        }
    }

    /// Sends one query, whose values come back in binary.
    pub fn send(&mut self, query: &CStr) -> Result<(), Text> {
        let (send, raw) = (self.libpq.PQsendQueryParams, self.raw.as_ptr());
        // SAFETY: the connection is live, and the query, which has no parameters, is copied.
        let sent =
            unsafe { send(raw, query.as_ptr(), 0, null(), null(), null(), null(), BINARY_FORMAT) };
        self.require(sent == 1)
    }

    /// Sends any number of statements, whose values come back as text.
    pub fn send_script(&mut self, script: &CStr) -> Result<(), Text> {
        // SAFETY: the connection is live, and the script is copied.
        self.require(unsafe { (self.libpq.PQsendQuery)(self.raw.as_ptr(), script.as_ptr()) } == 1)
    }

    /// The answer, once all of it has come.
    pub fn poll_answer(&mut self) -> Result<Option<Answer>, Text> {
        let raw = self.raw.as_ptr();
        // SAFETY: the connection is live, and a result is read before it is cleared.
        unsafe {
            let unsent = (self.libpq.PQflush)(raw);
            self.has_unsent = unsent > 0;
            self.require(unsent >= 0 && (self.libpq.PQconsumeInput)(raw) == 1)?;
            while (self.libpq.PQisBusy)(raw) == 0 {
                let result = (self.libpq.PQgetResult)(raw);
                if result.is_null() {
                    return Ok(Some(std::mem::replace(&mut self.answer, Ok(Vec::new()))));
                }
                let is_from_server = self.take_in(result);
                (self.libpq.PQclear)(result);
                self.require(is_from_server)?;
            }
        }
        Ok(None)
    }

    /// Adds a result to the answer. Says no if it is a failure of libpq's own.
    ///
    /// # Safety
    /// `result` is live.
    unsafe fn take_in(&mut self, result: PgResult) -> bool {
        let libpq = &self.libpq;
        // SAFETY: the result is read within the bounds that it states.
        unsafe {
            if !matches!((libpq.PQresultStatus)(result), PGRES_COMMAND_OK | PGRES_TUPLES_OK) {
                let [state, message] = [PG_DIAG_SQLSTATE, PG_DIAG_MESSAGE_PRIMARY]
                    .map(|field| Text::from_ptr((libpq.PQresultErrorField)(result, field)));
                self.answer = Err(Report::with_sql_state(state.as_bytes(), message).into());
                return !state.is_empty();
            }
            let value = |row, column| {
                let len = (libpq.PQgetlength)(result, row, column) as usize;
                std::slice::from_raw_parts((libpq.PQgetvalue)(result, row, column), len).to_vec()
            };
            let columns = 0..(libpq.PQnfields)(result);
            let row = |row| columns.clone().map(|column| value(row, column)).collect();
            if let Ok(rows) = &mut self.answer {
                rows.extend((0..(libpq.PQntuples)(result)).map(row));
            }
        }
        true
    }

    /// The socket, and whether to wait for room in it as well as for data.
    pub fn awaits(&self) -> (Socket, bool) {
        // SAFETY: the connection is live.
        let socket = Socket(unsafe { (self.libpq.PQsocket)(self.raw.as_ptr()) });
        (socket, self.has_unsent || self.awaited == Some(libc::POLLOUT))
    }

    fn require(&self, condition: bool) -> Result<(), Text> {
        if condition { Ok(()) } else { Err(self.error()) }
    }

    fn error(&self) -> Text {
        // SAFETY: the connection is live, and the message is copied at once.
        let message = unsafe { Text::from_ptr((self.libpq.PQerrorMessage)(self.raw.as_ptr())) };
        text![message.as_bytes().trim_ascii_end()]
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: `self` owns the connection, and its share of the server's file descriptors.
        unsafe {
            (self.libpq.PQfinish)(self.raw.as_ptr());
            sys::unguarded::ReleaseExternalFD();
        }
    }
}
