//! What the kernel knows of a connection's socket.

use std::ffi::c_int;

use schedule::{ReceiveBuffer, Traffic};

use super::{process, sys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socket(pub(super) sys::pgsocket);

impl ReceiveBuffer for Socket {
    fn traffic(&self) -> Option<Traffic> {
        let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: the structure holds only integers, and the function writes at most `len` bytes.
        let (result, info) = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            let value = (&raw mut info).cast();
            (libc::getsockopt(self.0, libc::IPPROTO_TCP, libc::TCP_INFO, value, &mut len), info)
        };
        (result == 0).then(|| Traffic {
            as_of: process::now(),
            bytes: info.tcpi_bytes_received,
            packets: info.tcpi_data_segs_in,
            packet_size: info.tcpi_advmss,
        })
    }

    /// Linux before 5.14 refuses, which costs only speed.
    fn freeze(&self, is_frozen: bool) {
        const SOCK_RCVBUF_LOCK: c_int = 2;
        let locks = if is_frozen { SOCK_RCVBUF_LOCK } else { 0 };
        let (value, len) = ((&raw const locks).cast(), size_of::<c_int>() as libc::socklen_t);
        // SAFETY: the function reads `len` bytes.
        unsafe { libc::setsockopt(self.0, libc::SOL_SOCKET, libc::SO_BUF_LOCK, value, len) };
    }
}
