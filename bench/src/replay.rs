//! Serving a subscriber a stream that was stored beforehand, so that the publisher stays idle.
//!
//! The subscriber connects to a [`Relay`], which passes everything on to the real publisher except
//! `START_REPLICATION`. That is answered from a [`Recording`].

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use crate::listener::Listener;
use crate::sink::Source;
use crate::wire;

/// Large writes keep the cost of replaying out of the figures.
const WRITE_BYTES: usize = 256 << 10;

/// A subscriber that is waiting for its stream.
pub struct Request {
    /// Its `START_REPLICATION`, whose options decide what the stream holds.
    pub command: Vec<u8>,
    socket: TcpStream,
}

pub struct Relay {
    listener: Listener,
    requests: Receiver<Request>,
}

impl Relay {
    pub fn start(publisher_port: u16) -> Self {
        let (sender, requests) = mpsc::channel();
        let listener =
            Listener::start(publisher_port, move |client, server| relay(client, server, &sender));
        Self { listener, requests }
    }

    pub fn conninfo(&self) -> String {
        self.listener.conninfo()
    }

    pub fn wait_for_request(&self) -> Request {
        self.requests.recv_timeout(pg_test::timeout()).expect("the subscriber asks for its stream")
    }
}

fn relay(client: &TcpStream, server: &TcpStream, requests: &Sender<Request>) -> io::Result<()> {
    let command = thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &*server, &mut &*client));
        let command = forward_until_streaming(client, server);
        server.shutdown(Shutdown::Both).and(command)
    })?;
    requests.send(Request { command, socket: client.try_clone()? }).map_err(io::Error::other)?;
    // Nothing needs the subscriber's feedback, but it would block if that went unread.
    io::copy(&mut &*client, &mut io::sink()).map(drop)
}

/// Returns the `START_REPLICATION`, which is not forwarded.
fn forward_until_streaming(mut client: &TcpStream, mut server: &TcpStream) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    wire::read_counted(&mut client, &mut body)?;
    server.write_all(&wire::counted(&body))?;
    loop {
        let kind = wire::read_message(&mut client, &mut body)?;
        if kind == wire::QUERY && body.starts_with(b"START_REPLICATION") {
            return Ok(body);
        }
        server.write_all(&wire::message(kind, &body))?;
    }
}

/// All that a walsender sent for one backlog, in a temporary file.
pub struct Recording(File);

impl Recording {
    pub fn make(source: &Source, command: &[u8]) -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        source.record(command, &mut BufWriter::new(&file))?;
        // Or the kernel would write it back during a run.
        file.sync_all()?;
        Ok(Self(file))
    }

    /// Starts to send the stream as fast as the subscriber reads it. Silence follows its end.
    pub fn play(&self, mut request: Request) -> io::Result<()> {
        let mut stream = BufReader::with_capacity(WRITE_BYTES, self.0.try_clone()?);
        stream.rewind()?;
        // If this fails, apply never reaches the end of the backlog, and the run fails for that.
        thread::spawn(move || io::copy(&mut stream, &mut request.socket));
        Ok(())
    }
}
