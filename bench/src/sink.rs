//! A replication client that applies nothing. No subscriber can be done sooner.

use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use pgoutput::Frame;
use socket2::SockRef;

use crate::variant::NAME;
use crate::wire;

const PROTOCOL_VERSION: u32 = 3 << 16;

/// The publisher's kernel joins small writes only while the receiver's window is shut. A client that
/// stays this far behind, with a buffer that holds less, keeps it so.
const DISTANCE: Duration = Duration::from_millis(40);
const BUFFER_BYTES: usize = 64 << 10;

/// A backlog on a publisher.
pub struct Source<'a> {
    pub port: u16,
    pub database: &'a str,
    /// Only the last commit lies beyond this position.
    pub end: u64,
}

impl Source<'_> {
    /// Drops the stream, and returns the time from the start of streaming.
    pub fn discard(&self) -> io::Result<Duration> {
        let command = format!(
            "START_REPLICATION SLOT {NAME} LOGICAL 0/0
             (proto_version '4', streaming 'parallel', publication_names '{NAME}')\0"
        );
        self.receive(command.as_bytes(), |_, _| Ok(()))
    }

    /// Writes out the walsender's answer to `command`, up to the last commit.
    pub fn record(&self, command: &[u8], output: &mut impl Write) -> io::Result<()> {
        self.receive(command, |kind, body| output.write_all(&wire::message(kind, body)))?;
        output.flush()
    }

    fn receive(
        &self,
        command: &[u8],
        mut keep: impl FnMut(u8, &[u8]) -> io::Result<()>,
    ) -> io::Result<Duration> {
        let mut input = BufReader::with_capacity(BUFFER_BYTES, self.ask(command)?);
        let (mut body, mut start) = (Vec::new(), Instant::now());
        let mut first = None;
        loop {
            match wire::read_message(&mut input, &mut body)? {
                wire::ERROR => return Err(io::Error::other(String::from_utf8_lossy(&body))),
                wire::COPY_BOTH => {
                    start = Instant::now();
                    keep(wire::COPY_BOTH, &body)?;
                }
                wire::COPY_DATA => {
                    keep(wire::COPY_DATA, &body)?;
                    let frame = Frame::parse(&body).map_err(io::Error::other)?;
                    let Frame::Data { position, sent_at, .. } = frame else { continue };
                    if position.0 > self.end {
                        return Ok(start.elapsed());
                    }
                    let (first_read, first_sent) = *first.get_or_insert((Instant::now(), sent_at));
                    let due = first_read + sent_at.since(first_sent) + DISTANCE;
                    if due > Instant::now() {
                        thread::sleep(DISTANCE / 8);
                    }
                }
                _ => {}
            }
        }
    }

    fn ask(&self, command: &[u8]) -> io::Result<TcpStream> {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        SockRef::from(&socket).set_recv_buffer_size(BUFFER_BYTES)?;
        // This client never reports its position, so the server must not expect it to.
        let parameters = format!(
            "user\0postgres\0database\0{}\0replication\0database\0wal_sender_timeout\x000\0\0",
            self.database
        );
        let startup = [&PROTOCOL_VERSION.to_be_bytes(), parameters.as_bytes()].concat();
        socket.write_all(&wire::counted(&startup))?;
        socket.write_all(&wire::message(wire::QUERY, command))?;
        Ok(socket)
    }
}
