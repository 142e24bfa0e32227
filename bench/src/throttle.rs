//! A relay that limits each connection by itself, as TCP's window does on a long link.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::thread;
use std::time::{Duration, Instant};

use crate::listener::Listener;

/// Large reads keep the cost of relaying out of the figures.
const READ_BYTES: usize = 64 << 10;

/// A late wake-up is made up for, but a connection that has idled has saved no more than this.
const CREDIT: Duration = Duration::from_millis(10);

/// Only what the publisher sends is limited.
pub fn start(publisher_port: u16, bytes_per_second: u32) -> Listener {
    Listener::start(publisher_port, move |client, server| {
        thread::scope(|scope| {
            scope.spawn(|| {
                _ = io::copy(&mut &*client, &mut &*server);
                server.shutdown(Shutdown::Both)
            });
            let sent = pace(server, client, bytes_per_second);
            client.shutdown(Shutdown::Both).and(sent)
        })
    })
}

fn pace(mut from: impl Read, mut to: impl Write, bytes_per_second: u32) -> io::Result<()> {
    let mut buffer = vec![0; READ_BYTES];
    let start = Instant::now();
    let mut due = Duration::ZERO;
    loop {
        let count = from.read(&mut buffer)?;
        if count == 0 {
            return Ok(());
        }
        let now = start.elapsed();
        due = due.max(now.saturating_sub(CREDIT))
            + Duration::from_secs(count as u64) / bytes_per_second;
        thread::sleep(due.saturating_sub(now));
        to.write_all(&buffer[..count])?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_bytes_arrive_and_none_early() {
        let sent: Vec<u8> = (0..=250).cycle().take(200_000).collect();
        let (start, mut received) = (Instant::now(), Vec::new());

        pace(sent.as_slice(), &mut received, 4_000_000).unwrap();

        assert!(start.elapsed() >= Duration::from_millis(50));
        assert_eq!(received, sent);
    }
}
