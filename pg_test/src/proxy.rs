//! A network between a subscriber and its publisher, which a test can break.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::Mutex;

use crate::database::HOST;
use crate::{Database, Port};

const COPY_DATA: u8 = b'd';

type Rewrite = Box<dyn FnMut(Vec<u8>) -> Vec<Vec<u8>> + Send>;

/// Relays connections from a loopback port of its own to one of the test's servers.
pub struct Proxy {
    port: Port,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    links: Mutex<Vec<Weak<Link>>>,
    rewrite: Mutex<Option<Rewrite>>,
    is_closed: AtomicBool,
}

struct Link {
    client: TcpStream,
    server: TcpStream,
    startup_packet: Vec<u8>,
    is_silent: AtomicBool,
}

impl Proxy {
    /// A data frame has its own type, two positions and a time before the message's type.
    pub const HEADER: usize = 25;

    /// Starts to relay to the server of `target`.
    pub fn start(target: &Database) -> Self {
        let (port, shared) = (Port::reserve(), Arc::<Shared>::default());
        let listener = TcpListener::bind((HOST, port.number())).expect("the port is reserved");
        let (target, state) = (target.port(), Arc::clone(&shared));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if state.is_closed.load(SeqCst) {
                    break;
                }
                let state = Arc::clone(&state);
                // A failure closes the connection, which is all that the client needs to know.
                thread::spawn(move || relay(client, target, state));
            }
        });
        Self { port, shared }
    }

    /// What to append to the server's connection string. Encryption would hide the messages.
    pub fn conninfo(&self) -> String {
        format!("port={} sslmode=disable gssencmode=disable", self.port.number())
    }

    /// Closes all connections. New ones are accepted.
    pub fn cut(&self) {
        self.links().iter().for_each(|link| link.close());
    }

    /// From now on, the open connections of `application` hear nothing from the server.
    pub fn silence(&self, application: &str) {
        let parameter = format!("application_name\0{application}\0");
        for link in self.links() {
            if String::from_utf8_lossy(&link.startup_packet).contains(&parameter) {
                link.is_silent.store(true, SeqCst);
            }
        }
    }

    /// Replaces each frame of a replication stream by those that `rewrite` returns for it.
    pub fn rewrite(&self, rewrite: impl FnMut(Vec<u8>) -> Vec<Vec<u8>> + Send + 'static) {
        *self.shared.rewrite.lock() = Some(Box::new(rewrite));
    }

    /// Adds `seconds` to the commit time of the next `count` transactions.
    pub fn postdate_commits(&self, mut count: u32, seconds: i64) {
        self.rewrite(move |mut frame| {
            let offset = match (frame[0], frame.get(Self::HEADER), count) {
                (b'w', Some(b'B'), 1..) => 9,
                (b'w', Some(b'C'), 1..) => {
                    count -= 1;
                    18
                }
                _ => return vec![frame],
            };
            let time = frame[Self::HEADER + offset..].first_chunk_mut().expect("a whole message");
            *time = (i64::from_be_bytes(*time) + seconds * 1_000_000).to_be_bytes();
            vec![frame]
        });
    }

    fn links(&self) -> Vec<Arc<Link>> {
        self.shared.links.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        self.cut();
        // This only wakes the listener.
        let _ = TcpStream::connect((HOST, self.port.number()));
    }
}

fn relay(mut client: TcpStream, target: u16, shared: Arc<Shared>) -> io::Result<()> {
    let startup_packet = read_counted(&mut client)?;
    let server = TcpStream::connect((HOST, target))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    write_counted(&mut &server, &startup_packet)?;
    let link = Arc::new(Link { client, server, startup_packet, is_silent: false.into() });
    {
        let mut links = shared.links.lock();
        links.retain(|link| link.strong_count() > 0);
        links.push(Arc::downgrade(&link));
    }
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = link.relay_answers(&shared);
            if !link.is_silent.load(SeqCst) {
                link.close();
            }
        });
        let result = io::copy(&mut &link.client, &mut &link.server);
        link.close();
        result.map(drop)
    })
}

impl Link {
    fn relay_answers(&self, shared: &Shared) -> io::Result<()> {
        let (mut from, mut to) = (BufReader::new(&self.server), BufWriter::new(&self.client));
        loop {
            let mut kind = [0];
            from.read_exact(&mut kind)?;
            let body = read_counted(&mut from)?;
            let bodies = match &mut *shared.rewrite.lock() {
                _ if self.is_silent.load(SeqCst) => Vec::new(),
                Some(rewrite) if kind == [COPY_DATA] => rewrite(body),
                _ => vec![body],
            };
            for body in bodies {
                to.write_all(&kind)?;
                write_counted(&mut to, &body)?;
            }
            if from.buffer().is_empty() {
                to.flush()?;
            }
        }
    }

    fn close(&self) {
        // These fail only if the socket is closed already.
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }
}

/// Reads bytes that follow their length, which counts itself.
fn read_counted(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut bytes = vec![0; (u32::from_be_bytes(length) as usize).saturating_sub(length.len())];
    from.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn write_counted(to: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    let length = u32::try_from(bytes.len() + 4).map_err(io::Error::other)?;
    to.write_all(&length.to_be_bytes())?;
    to.write_all(bytes)
}
