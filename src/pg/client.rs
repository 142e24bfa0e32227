//! An ordinary connection to the publisher that never waits.
//!
//! `libpqwalreceiver` only has calls that wait, and before 17 only makes replication connections.
//! So this calls libpq, which that library has brought into the process. Finding its functions at
//! run time spares the build libpq's headers, and the process a second copy of it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{NonNull, null, null_mut};

use super::connection::Peer;
use super::subscription::Subscription;
use super::sys::ffi::pg_guard_ffi_boundary as guarded;
use super::text::{Text, database_encoding, text};
use super::{Oid, sys, walreceiver};

// These values are part of libpq's ABI.
const CONNECTION_BAD: c_int = 1;
const PGRES_POLLING_FAILED: c_int = 0;
const PGRES_POLLING_READING: c_int = 1;
const PGRES_POLLING_OK: c_int = 3;
const PGRES_TUPLES_OK: c_int = 2;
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
    PQsendQueryParams:
        fn(PgConn, *const c_char, c_int, *const Oid, Strings, *const c_int, *const c_int, c_int)
            -> c_int;
    PQflush: fn(PgConn) -> c_int;
    PQconsumeInput: fn(PgConn) -> c_int;
    PQisBusy: fn(PgConn) -> c_int;
    PQgetResult: fn(PgConn) -> PgResult;
    PQresultStatus: fn(PgResult) -> c_int;
    PQntuples: fn(PgResult) -> c_int;
    PQnfields: fn(PgResult) -> c_int;
    PQgetvalue: fn(PgResult, c_int, c_int) -> *const u8;
    PQgetlength: fn(PgResult, c_int, c_int) -> c_int;
    PQclear: fn(PgResult);
    PQfinish: fn(PgConn);
}

/// Values in binary format. A NULL is empty.
pub type Row = Vec<Vec<u8>>;

/// An error is the text of what went wrong. After one, the client is only fit to be dropped.
pub struct Client {
    libpq: Libpq,
    raw: NonNull<c_void>,
    must_use_password: bool,
    /// What the socket must be ready for before connecting can go on.
    awaited: Option<libc::c_short>,
    rows: Vec<Row>,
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
                rows: Vec::new(),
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

    pub fn send(&mut self, query: &CStr) -> Result<(), Text> {
        let (send, raw) = (self.libpq.PQsendQueryParams, self.raw.as_ptr());
        // SAFETY: the connection is live, and the query, which has no parameters, is copied.
        let sent =
            unsafe { send(raw, query.as_ptr(), 0, null(), null(), null(), null(), BINARY_FORMAT) };
        self.require(sent == 1)
    }

    /// The rows, once the whole answer has come.
    pub fn poll_rows(&mut self) -> Result<Option<Vec<Row>>, Text> {
        let (libpq, raw) = (&self.libpq, self.raw.as_ptr());
        // SAFETY: the connection is live. A result is read within the bounds that it states, and
        // before it is cleared.
        unsafe {
            self.require((libpq.PQflush)(raw) >= 0 && (libpq.PQconsumeInput)(raw) == 1)?;
            while (libpq.PQisBusy)(raw) == 0 {
                let result = (libpq.PQgetResult)(raw);
                if result.is_null() {
                    return Ok(Some(std::mem::take(&mut self.rows)));
                }
                let succeeded = (libpq.PQresultStatus)(result) == PGRES_TUPLES_OK;
                let value = |row, column| {
                    let len = (libpq.PQgetlength)(result, row, column) as usize;
                    std::slice::from_raw_parts((libpq.PQgetvalue)(result, row, column), len)
                        .to_vec()
                };
                let columns = 0..(libpq.PQnfields)(result);
                let row = |row| columns.clone().map(|column| value(row, column)).collect();
                self.rows.extend((0..(libpq.PQntuples)(result)).map(row));
                (libpq.PQclear)(result);
                self.require(succeeded)?;
            }
        }
        Ok(None)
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
            if !std::thread::panicking() {
                sys::ReleaseExternalFD();
            }
        }
    }
}
