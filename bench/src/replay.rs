//! Serving a subscriber a stream that was stored beforehand, so that the publisher stays idle.
//!
//! The subscriber connects to a [`Relay`], which passes everything on to the real publisher except
//! `START_REPLICATION`. That is answered from a [`Recording`].

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::thread;

use pg_test::Port;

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
    port: Port,
    requests: Receiver<Request>,
    /// The listener ends at its first connection after this is dropped.
    sender: Option<Arc<Sender<Request>>>,
}

impl Relay {
    pub fn start(publisher_port: u16) -> Self {
        let port = Port::reserve();
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, port.number())).expect("the port is reserved");
        let (sender, requests) = mpsc::channel();
        let sender = Arc::new(sender);
        let weak = Arc::downgrade(&sender);
        thread::spawn(move || listen(&listener, publisher_port, &weak));
        Self { port, requests, sender: Some(sender) }
    }

    /// What to append to the publisher's connection string. Encryption would hide the command.
    pub fn conninfo(&self) -> String {
        format!("port={} sslmode=disable gssencmode=disable", self.port.number())
    }

    pub fn wait_for_request(&self) -> Request {
        self.requests.recv_timeout(pg_test::timeout()).expect("the subscriber asks for its stream")
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.sender = None;
        _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number()));
    }
}

fn listen(listener: &TcpListener, publisher_port: u16, requests: &Weak<Sender<Request>>) {
    for client in listener.incoming().flatten() {
        let Some(requests) = requests.upgrade().as_deref().cloned() else { return };
        // A failure closes the connection, which the subscriber then reports.
        thread::spawn(move || relay(&client, publisher_port, &requests));
    }
}

fn relay(client: &TcpStream, publisher_port: u16, requests: &Sender<Request>) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, publisher_port))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let command = thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &server, &mut &*client));
        let command = forward_until_streaming(client, &server);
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
