//! The leader's replication connection, made through `libpqwalreceiver`.

use std::ffi::{CStr, CString, c_int};
use std::mem::ManuallyDrop;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::FromRawFd;
use std::time::Duration;

use pgoutput::Lsn;

use super::error::Report;
use super::process::{self, ExitStage};
use super::socket::Socket;
use super::subscription::{Streaming, Subscription};
use super::sys::ffi::pg_guard_ffi_boundary as guarded;
use super::text::{Text, text};
use super::{SqlState, compat, sys, walreceiver};

/// What the stock apply worker had agreed to ask of the publisher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamOptions {
    pub protocol: u32,
    pub streaming: Streaming,
    pub two_phase: bool,
}

pub enum Received<'a> {
    Frame(&'a [u8]),
    /// Nothing more until the socket is readable.
    Nothing(Socket),
    End,
}

/// The server that a connection reached, as libpq's parameters name it.
#[derive(Clone, Debug)]
pub struct Peer {
    pub(super) host: CString,
    /// A Unix-domain socket has none.
    pub(super) address: Option<CString>,
    pub(super) port: CString,
}

/// It stays open until the process exits.
pub struct Connection {
    raw: *mut sys::WalReceiverConn,
    functions: &'static sys::WalReceiverFunctionsType,
    frame: *const [u8],
}

impl Connection {
    pub fn open(subscription: &Subscription) -> Self {
        let functions = walreceiver::functions();
        let name = subscription.name.to_c_string();
        let mut error = std::ptr::null_mut();
        let (conninfo, password) =
            (subscription.conninfo.as_c_str(), subscription.must_use_password);
        // SAFETY: the strings outlive the call, which sets `error` if it returns null.
        unsafe {
            let raw =
                compat::connect_for_replication(functions, conninfo, password, &name, &mut error);
            if raw.is_null() {
                let message = compat::connect_failure(&subscription.name);
                let message = text![message, Text::from_ptr(error)];
                Report::new(SqlState::ERRCODE_CONNECTION_FAILURE, message).raise();
            }
            let disconnect = functions.walrcv_disconnect.expect("libpqwalreceiver sets them all");
            process::at_exit(ExitStage::Early, move || guarded(|| disconnect(raw)));
            Self { raw, functions, frame: &[] }
        }
    }

    /// The publisher's system identifier.
    pub fn identify_system(&mut self) -> u64 {
        let identify =
            self.functions.walrcv_identify_system.expect("libpqwalreceiver sets them all");
        // SAFETY: the connection is open, and the result is a C string.
        let identifier = unsafe { CStr::from_ptr(guarded(|| identify(self.raw, &mut 0))) };
        identifier.to_str().ok().and_then(|digits| digits.parse().ok()).unwrap_or_else(|| {
            let message = text!["invalid system identifier \"", identifier, "\""];
            Report::new(SqlState::ERRCODE_PROTOCOL_VIOLATION, message).raise()
        })
    }

    pub fn start(&mut self, subscription: &Subscription, options: StreamOptions, from: Lsn) {
        let start = self.functions.walrcv_startstreaming.expect("libpqwalreceiver sets them all");
        let mut raw = sys::WalRcvStreamOptions {
            logical: true,
            slotname: subscription.slot_name.as_ptr().cast_mut(),
            startpoint: from.0,
            ..Default::default()
        };
        // SAFETY: the options are logical ones, and their strings outlive the call, which only
        // reads them.
        unsafe {
            let logical = &mut raw.proto.logical;
            logical.proto_version = options.protocol;
            logical.binary = subscription.binary;
            logical.twophase = options.two_phase;
            logical.origin = subscription.origin.as_ptr().cast_mut();
            logical.streaming_str = match options.streaming {
                Streaming::Parallel => c"parallel".as_ptr().cast_mut(),
                Streaming::On => c"on".as_ptr().cast_mut(),
                Streaming::Off => std::ptr::null_mut(),
            };
            for name in &subscription.publications {
                let name = sys::makeString(name.as_ptr().cast_mut());
                logical.publication_names = sys::lappend(logical.publication_names, name.cast());
            }
            guarded(|| start(self.raw, &raw));
        }
    }

    /// Never waits.
    #[inline]
    pub fn receive(&mut self) -> Received<'_> {
        let receive = self.functions.walrcv_receive.expect("libpqwalreceiver sets them all");
        let (mut data, mut socket) = (std::ptr::null_mut(), sys::PGINVALID_SOCKET);
        self.frame = &[];
        // SAFETY: the connection is open, and the call only writes the two results.
        match unsafe { guarded(|| receive(self.raw, &mut data, &mut socket)) } {
            0 => Received::Nothing(Socket(socket)),
            len @ 1.. => {
                self.frame = std::ptr::slice_from_raw_parts(data.cast(), len as usize);
                Received::Frame(self.last_frame())
            }
            _ => Received::End,
        }
    }

    /// What the last call of [`receive`](Self::receive) gave, if that was a frame.
    #[inline]
    pub fn last_frame(&self) -> &[u8] {
        // SAFETY: a frame stays in place until the next call, which the borrow rules out.
        unsafe { &*self.frame }
    }

    /// `socket` is this connection's, from [`Received::Nothing`].
    pub fn peer(&self, socket: Socket) -> Peer {
        let describe =
            self.functions.walrcv_get_senderinfo.expect("libpqwalreceiver sets them all");
        let (mut host, mut port) = (std::ptr::null_mut(), 0);
        // SAFETY: the connection is open, and the call sets `host` to null or a C string. The
        // socket is only borrowed.
        let (host, address) = unsafe {
            guarded(|| describe(self.raw, &mut host, &mut port));
            (Text::from_ptr(host), ManuallyDrop::new(TcpStream::from_raw_fd(socket.0)).peer_addr())
        };
        let address = address.ok().map(|address| match address {
            SocketAddr::V6(v6) if v6.scope_id() != 0 => format!("{}%{}", v6.ip(), v6.scope_id()),
            _ => address.ip().to_string(),
        });
        Peer {
            host: host.to_c_string(),
            address: address.map(|address| text![address].to_c_string()),
            port: text![port].to_c_string(),
        }
    }

    pub fn send(&mut self, frame: &[u8]) {
        let send = self.functions.walrcv_send.expect("libpqwalreceiver sets them all");
        // SAFETY: the function reads the length that it is given.
        unsafe { guarded(|| send(self.raw, frame.as_ptr().cast(), frame.len() as c_int)) };
    }
}

/// `wal_receiver_timeout`, unless it is off.
pub fn timeout() -> Option<Duration> {
    // SAFETY: reads a setting.
    let millis = unsafe { sys::wal_receiver_timeout };
    (millis > 0).then(|| Duration::from_millis(millis as u64))
}

/// `wal_receiver_status_interval`, unless it is off.
pub fn status_interval() -> Option<Duration> {
    // SAFETY: reads a setting.
    let seconds = unsafe { sys::wal_receiver_status_interval };
    (seconds > 0).then(|| Duration::from_secs(seconds as u64))
}
