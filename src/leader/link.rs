//! The replication connection: reading it, and answering the publisher.

use std::time::{Duration, Instant};

use pgoutput::{Feedback, Frame, Lsn, Message, Scanner, Timestamp};
use schedule::Positions;

use super::pacer::{NextRead, Pacer};
use crate::pg::connection::{self, Connection, Peer, Received};
use crate::pg::error::Report;
use crate::pg::hooks::StatisticsRow;
use crate::pg::socket::Socket;
use crate::pg::{SqlState, process};

/// The stream is behind if transactions are sent this long after they committed...
const BEHIND_TIME: Duration = Duration::from_millis(100);

/// ...or if this much has arrived since the last one ended.
const BEHIND_BYTES: usize = 256 << 10;

/// After this much the leader sees to its workers, even if there is more to read.
const PASS_BYTES: usize = 512 << 10;

/// After this much the leader asks whether to hold off. The window opens by as much.
const GULP_BYTES: usize = 16 << 10;

/// A request for a reply may be stuck behind a backlog, so while there is one, reply unasked.
const BUSY_REPLY_INTERVAL: Duration = Duration::from_millis(250);

/// What the link delivers to.
pub trait Sink {
    fn wants_more(&self) -> bool;
    /// Takes more of the last frame if it has not had all of that yet, and returns how much.
    fn take_more_of(&mut self, last_frame: &[u8]) -> usize;
    fn message(&mut self, message: Message<'_>);
    fn keepalive(&mut self, position: Lsn);
}

pub struct Link {
    connection: Connection,
    scanner: Scanner,
    statistics: &'static StatisticsRow,
    pub received: Lsn,
    pub sent_at: Timestamp,
    is_late: bool,
    pacer: Pacer,
    bytes_since_commit: usize,
    heard_at: Instant,
    has_pinged: bool,
    owes_reply: bool,
    confirmed: Positions,
    replied_at: Instant,
}

impl Link {
    pub fn new(connection: Connection, statistics: &'static StatisticsRow, start: Lsn) -> Self {
        let now = Instant::now();
        Self {
            connection,
            scanner: Scanner::default(),
            statistics,
            received: start,
            sent_at: Timestamp::default(),
            is_late: false,
            pacer: Pacer::default(),
            bytes_since_commit: 0,
            heard_at: now,
            has_pinged: false,
            owes_reply: false,
            confirmed: Positions::default(),
            replied_at: now,
        }
    }

    /// Reads what is there, as far as the sink has room. It never waits.
    pub fn read(&mut self, sink: &mut impl Sink, now: Instant) -> NextRead {
        let (mut bytes, mut gulp_end) = (0, 0);
        let next = loop {
            if !sink.wants_more() {
                // Silence that is of the leader's own making is no reason to time out.
                self.heard_at = now;
                break NextRead::WhenThereIsRoom;
            }
            if bytes >= PASS_BYTES {
                break NextRead::Now;
            }
            if let taken @ 1.. = sink.take_more_of(self.connection.last_frame()) {
                bytes += taken;
                continue;
            }
            if bytes >= gulp_end {
                if let Some(next) = self.pacer.hold(self.is_behind()) {
                    self.heard_at = now;
                    break next;
                }
                gulp_end = bytes + GULP_BYTES;
            }
            let frame = match self.connection.receive() {
                Received::Frame(frame) => frame,
                Received::Nothing(socket) => {
                    break self.pacer.after_draining(socket, bytes > 0 && self.is_behind());
                }
                Received::End => break NextRead::Never,
            };
            bytes += frame.len();
            self.bytes_since_commit += frame.len();
            match Frame::parse(frame).unwrap_or_else(|error| violation(&error)) {
                Frame::Data { position, sent_at, payload } => {
                    (self.received, self.sent_at) = (self.received.max(position), sent_at);
                    self.pacer.received(sent_at);
                    let message =
                        self.scanner.scan(payload).unwrap_or_else(|error| violation(&error));
                    if let Message::Finish(finish) | Message::StreamFinish(finish) = &message {
                        self.is_late = sent_at.since(finish.time) > BEHIND_TIME;
                        self.bytes_since_commit = 0;
                    }
                    sink.message(message);
                }
                Frame::Keepalive { position, sent_at, wants_reply } => {
                    (self.received, self.sent_at) = (self.received.max(position), sent_at);
                    self.owes_reply |= wants_reply;
                    self.statistics.keepalive(self.received, sent_at);
                    if self.scanner.is_between_transactions() {
                        // Unless it is checking on us, the walsender has run out of log.
                        self.is_late &= wants_reply;
                        sink.keepalive(position);
                    }
                }
            }
        };
        if bytes > 0 {
            (self.heard_at, self.has_pinged) = (now, false);
            self.statistics.received(self.received, self.sent_at, process::now());
        }
        next
    }

    fn is_behind(&self) -> bool {
        self.is_late || self.bytes_since_commit > BEHIND_BYTES
    }

    /// Whether the publisher has a backlog of committed transactions to send.
    pub fn is_catching_up(&self) -> bool {
        self.is_late && self.pacer.is_pacing()
    }

    pub fn peer(&self, socket: Socket) -> Peer {
        self.connection.peer(socket)
    }

    /// Whether the publisher should be answered before the leader sleeps.
    pub fn has_news(&self, positions: Positions) -> bool {
        self.owes_reply || positions != self.confirmed
    }

    /// Confirms what is new, keeps the connection alive, and enforces `wal_receiver_timeout`.
    pub fn reply(
        &mut self,
        positions: Positions,
        is_busy: bool,
        mut wants_reply: bool,
        now: Instant,
    ) {
        if let Some(timeout) = connection::timeout() {
            let silence = now.saturating_duration_since(self.heard_at);
            if silence >= timeout {
                Report::new(
                    SqlState::ERRCODE_CONNECTION_FAILURE,
                    "terminating logical replication worker due to timeout",
                )
                .raise();
            }
            wants_reply |= silence >= timeout / 2 && !std::mem::replace(&mut self.has_pinged, true);
        }
        let is_busy =
            is_busy || !self.scanner.is_between_transactions() || self.heard_at > self.replied_at;
        let interval =
            if is_busy { Some(BUSY_REPLY_INTERVAL) } else { connection::status_interval() };
        let is_due = interval.is_some_and(|interval| now - self.replied_at >= interval);
        if wants_reply || is_due || self.has_news(positions) {
            let Positions { applied, flushed, .. } = positions;
            self.connection.send(
                &Feedback { applied, flushed, sent_at: process::now(), wants_reply }.encode(),
            );
            (self.confirmed, self.replied_at, self.owes_reply) = (positions, now, false);
        }
    }
}

#[track_caller]
fn violation(error: &pgoutput::Error) -> ! {
    Report::new(SqlState::ERRCODE_PROTOCOL_VIOLATION, error.to_string()).raise()
}
