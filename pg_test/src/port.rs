//! TCP ports that no other test will take.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::process;
use std::sync::atomic::{AtomicU32, Ordering};

use socket2::{Domain, Socket, Type};

/// Below the ephemeral range, so that no outgoing connection takes the port of a stopped server.
const PORTS: Range<u32> = 20_000..32_000;

/// A loopback TCP port, reserved until this value is dropped.
///
/// The reservation is the UDP port of the same number. The kernel gives that to one process at a
/// time and takes it back however the process ends, while the TCP port stays free for a server.
pub struct Port {
    number: u16,
    _reservation: UdpSocket,
}

impl Port {
    /// Finds a free port and reserves it.
    pub fn reserve() -> Self {
        // Moving on each time keeps a leftover subscriber away from the next test's publisher.
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let span = PORTS.end - PORTS.start;
        let start = process::id() % span * 101;
        (0..span)
            .find_map(|_| {
                let offset = (start + TRIED.fetch_add(1, Ordering::Relaxed)) % span;
                Self::try_reserve(u16::try_from(PORTS.start + offset).ok()?)
            })
            .expect("a loopback port is free")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let reservation = UdpSocket::bind(address).ok()?;
        // It must not listen: a child that another thread forks now keeps it open until its exec.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None).ok()?;
        probe.set_reuse_address(true).and_then(|()| probe.bind(&address.into())).ok()?;
        Some(Self { number, _reservation: reservation })
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}
