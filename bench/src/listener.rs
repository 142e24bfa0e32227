//! A port that stands in for the publisher's.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use pg_test::Port;

pub struct Listener {
    port: Port,
    /// The thread ends at its first connection after this is dropped.
    alive: Option<Arc<()>>,
}

impl Listener {
    /// Calls `serve` with each client and a connection to the publisher, in a thread of its own.
    pub fn start(
        publisher_port: u16,
        serve: impl Fn(&TcpStream, &TcpStream) -> io::Result<()> + Clone + Send + 'static,
    ) -> Self {
        let port = Port::reserve();
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, port.number())).expect("the port is reserved");
        let alive = Arc::new(());
        let weak = Arc::downgrade(&alive);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| weak.strong_count() > 0) {
                let serve = serve.clone();
                // A failure closes the connection, which the subscriber then reports.
                thread::spawn(move || {
                    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, publisher_port))?;
                    client.set_nodelay(true)?;
                    server.set_nodelay(true)?;
                    serve(&client, &server)
                });
            }
        });
        Self { port, alive: Some(alive) }
    }

    /// What to append to the publisher's connection string. Encryption would hide the messages.
    pub fn conninfo(&self) -> String {
        format!("port={} sslmode=disable gssencmode=disable", self.port.number())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.alive = None;
        _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number()));
    }
}
