//! A replication client that drops what it reads. No subscriber can be done sooner.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use pgoutput::Frame;
use socket2::SockRef;

use crate::variant::NAME;

const PROTOCOL_VERSION: u32 = 3 << 16;

/// The publisher's kernel joins small writes only while the receiver's window is shut. A client that
/// stays this far behind, with a buffer that holds less, keeps it so.
const DISTANCE: Duration = Duration::from_millis(40);
const BUFFER_BYTES: usize = 64 << 10;

/// Streams the slot until past position `end`, and returns the time from the start of streaming.
pub fn receive(port: u16, database: &str, end: u64) -> io::Result<Duration> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    SockRef::from(&socket).set_recv_buffer_size(BUFFER_BYTES)?;
    // This client never reports its position, so the server must not expect it to.
    let parameters = format!(
        "user\0postgres\0database\0{database}\0replication\0database\0wal_sender_timeout\x000\0\0"
    );
    socket
        .write_all(&framed(&[&PROTOCOL_VERSION.to_be_bytes(), parameters.as_bytes()].concat()))?;
    let command = format!(
        "START_REPLICATION SLOT {NAME} LOGICAL 0/0
         (proto_version '4', streaming 'parallel', publication_names '{NAME}')\0"
    );
    socket.write_all(&[b"Q".as_slice(), &framed(command.as_bytes())].concat())?;

    let mut input = BufReader::with_capacity(BUFFER_BYTES, socket);
    let (mut body, mut start) = (Vec::new(), Instant::now());
    let mut first = None;
    loop {
        match (read_message(&mut input, &mut body)?, body.as_slice()) {
            (b'W', _) => start = Instant::now(),
            (b'E', fields) => return Err(io::Error::other(String::from_utf8_lossy(fields))),
            (b'd', frame) => {
                let frame = Frame::parse(frame).map_err(io::Error::other)?;
                let Frame::Data { position, sent_at, .. } = frame else { continue };
                if position.0 > end {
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

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// Returns the type of the next message.
fn read_message(input: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<u8> {
    let mut header = [0; 5];
    input.read_exact(&mut header)?;
    let [kind, length @ ..] = header;
    body.resize(u32::from_be_bytes(length).saturating_sub(4) as usize, 0);
    input.read_exact(body)?;
    Ok(kind)
}
