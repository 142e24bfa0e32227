//! When to read the replication connection again, so that a backlog costs its publisher little.

use std::time::Instant;

use pgoutput::Timestamp;
use schedule::Gathering;

use crate::pg::process;
use crate::pg::socket::Socket;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextRead {
    Now,
    WhenReadable(Socket),
    At(Instant),
    WhenThereIsRoom,
    /// The publisher has ended the stream.
    Never,
}

#[derive(Default)]
pub struct Pacer {
    /// Known once a read has found it empty.
    socket: Option<Socket>,
    gathering: Gathering,
    is_holding: bool,
    is_pacing: bool,
}

impl Pacer {
    /// Records the publisher's stamp on a message.
    #[inline]
    pub fn received(&mut self, sent_at: Timestamp) {
        self.gathering.received(sent_at);
    }

    /// Whether reads go by the clock, and not by the arrival of data.
    pub fn is_pacing(&self) -> bool {
        self.is_pacing
    }

    /// When to go on, if the socket should be left unread for now.
    pub fn hold(&mut self, is_behind: bool) -> Option<NextRead> {
        let socket = self.socket?;
        let pause = if is_behind {
            socket.traffic().and_then(|traffic| self.gathering.hold(traffic, process::now()))
        } else {
            self.gathering.caught_up();
            None
        };
        // Small packets can overfill the buffer. The kernel would enlarge it, and open the window.
        if std::mem::replace(&mut self.is_holding, pause.is_some()) != self.is_holding {
            socket.freeze_buffer(self.is_holding);
        }
        self.is_pacing |= self.is_holding;
        pause.map(|pause| NextRead::At(Instant::now() + pause))
    }

    /// When to read again, now that the socket is empty.
    pub fn after_draining(&mut self, socket: Socket, expects_more: bool) -> NextRead {
        self.socket = Some(socket);
        // A Unix socket holds only a few hundred messages, so its sender would stall.
        self.is_pacing = expects_more && socket.traffic().is_some();
        if self.is_pacing {
            NextRead::At(Instant::now() + self.gathering.rest(process::now()))
        } else {
            NextRead::WhenReadable(socket)
        }
    }
}
