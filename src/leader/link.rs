//! The replication connection: reading it, and answering the publisher.

use std::time::{Duration, Instant};

use pgoutput::{Feedback, Frame, Lsn, Message, Scanner, Timestamp};
use schedule::{Positions, ReadPacer};

use crate::pg::connection::{self, Connection, Peer, Received};
use crate::pg::error::Report;
use crate::pg::hooks::StatisticsRow;
use crate::pg::socket::Socket;
use crate::pg::wait::{self, Sleeper, WaitEvent};
use crate::pg::{SqlState, process};

/// After this much the leader sees to its workers, even if there is more to read.
const PASS_BYTES: usize = 512 << 10;

/// A request for a reply may be stuck behind a backlog, so while there is one, reply unasked.
const BUSY_REPLY_INTERVAL: Duration = Duration::from_millis(250);

/// After this much silence the publisher is asked for a keepalive, so that an outage soon shows.
const PING_AFTER: Duration = Duration::from_secs(1);

/// What the link delivers to.
pub trait Sink {
    fn wants_more(&self) -> bool;
    /// Takes more of the last frame if it has not had all of that yet, and returns how much.
    fn take_more_of(&mut self, last_frame: &[u8]) -> usize;
    fn message(&mut self, message: Message<'_>);
    fn keepalive(&mut self, position: Lsn);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum NextRead {
    Now,
    WhenReadable(Socket),
    At(Instant),
    WhenThereIsRoom,
    /// The publisher has ended the stream.
    Never,
}

impl NextRead {
    fn after(pause: Duration) -> Self {
        Self::At(Instant::now() + pause)
    }
}

pub struct Link {
    connection: Connection,
    scanner: Scanner,
    statistics: &'static StatisticsRow,
    /// Known once a read has found the socket empty.
    peer: Option<Peer>,
    received: Lsn,
    sent_at: Timestamp,
    received_at: Option<Timestamp>,
    pacer: ReadPacer<Socket>,
    next_read: NextRead,
    sleeper: Sleeper,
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
            peer: None,
            received: start,
            sent_at: Timestamp::default(),
            received_at: None,
            pacer: ReadPacer::new(false),
            next_read: NextRead::Now,
            sleeper: Sleeper::default(),
            heard_at: now,
            has_pinged: false,
            owes_reply: false,
            confirmed: Positions::default(),
            replied_at: now,
        }
    }

    pub fn pace_reads(&mut self, is_enabled: bool) {
        self.pacer.is_enabled = is_enabled;
    }

    /// Reads what is there, as far as the sink has room and the pacer allows. It never waits.
    pub fn read(&mut self, sink: &mut impl Sink, now: Instant) {
        if matches!(self.next_read, NextRead::At(time) if now < time) {
            return;
        }
        self.pacer.begin_pass();
        let mut bytes = 0;
        self.next_read = loop {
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
            if let Some(pause) = self.pacer.pause_before_read() {
                self.heard_at = now;
                break NextRead::after(pause);
            }
            let frame = match self.connection.receive() {
                Received::Frame(frame) => frame,
                Received::Nothing(socket) => {
                    self.peer.get_or_insert_with(|| self.connection.peer(socket));
                    let pause = self.pacer.pause_after_draining(socket);
                    break pause.map_or(NextRead::WhenReadable(socket), NextRead::after);
                }
                Received::End => break NextRead::Never,
            };
            bytes += frame.len();
            match Frame::parse(frame).unwrap_or_else(|error| violation(&error)) {
                Frame::Data { position, sent_at, payload } => {
                    (self.received, self.sent_at) = (self.received.max(position), sent_at);
                    self.pacer.received(frame.len(), sent_at);
                    let message =
                        self.scanner.scan(payload).unwrap_or_else(|error| violation(&error));
                    if let Message::Finish(finish) | Message::StreamFinish(finish) = &message {
                        self.pacer.transaction_ended(finish.time);
                    }
                    sink.message(message);
                }
                Frame::Keepalive { position, sent_at, wants_reply } => {
                    (self.received, self.sent_at) = (self.received.max(position), sent_at);
                    self.owes_reply |= wants_reply;
                    self.statistics.keepalive(self.received, sent_at);
                    if self.scanner.is_between_transactions() {
                        // Unless it is checking on us, the walsender has run out of log.
                        if !wants_reply {
                            self.pacer.publisher_ran_out_of_log();
                        }
                        sink.keepalive(position);
                    }
                }
            }
        };
        if bytes > 0 {
            (self.heard_at, self.has_pinged) = (now, false);
            let received_at = *self.received_at.insert(process::now());
            self.statistics.received(self.received, self.sent_at, received_at);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.next_read == NextRead::Never
    }

    pub fn received(&self) -> Lsn {
        self.received
    }

    /// When the last frame was read, by the local clock.
    pub fn received_at(&self) -> Option<Timestamp> {
        self.received_at
    }

    /// The publisher's clock, as of the last frame.
    pub fn publisher_time(&self) -> Timestamp {
        self.sent_at
    }

    /// Whether the publisher has a backlog of committed transactions to send.
    pub fn is_catching_up(&self) -> bool {
        self.pacer.is_catching_up()
    }

    /// The server that the stream comes from.
    pub fn peer(&self) -> Option<&Peer> {
        self.peer.as_ref()
    }

    /// Sleeps until it is time to read, unless there is something to tell the publisher.
    pub fn sleep(&mut self, sink: &impl Sink, positions: Positions, timeout: Duration) {
        match self.next_read {
            _ if self.has_news(positions) => {}
            NextRead::Now => {}
            NextRead::WhenThereIsRoom if sink.wants_more() => {}
            NextRead::WhenReadable(socket) => {
                self.sleeper.wait_or_read(WaitEvent::LeaderMain, timeout, socket)
            }
            NextRead::At(time) => wait::wait(
                WaitEvent::LeaderGather,
                timeout.min(time.saturating_duration_since(Instant::now())),
            ),
            NextRead::WhenThereIsRoom | NextRead::Never => {
                wait::wait(WaitEvent::LeaderMain, timeout)
            }
        }
    }

    fn has_news(&self, positions: Positions) -> bool {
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
        let silence = now.saturating_duration_since(self.heard_at);
        let timeout = connection::timeout().unwrap_or(Duration::MAX);
        if silence >= timeout {
            Report::new(
                SqlState::ERRCODE_CONNECTION_FAILURE,
                "terminating logical replication worker due to timeout",
            )
            .raise();
        }
        wants_reply |= silence >= PING_AFTER.min(timeout / 2)
            && !std::mem::replace(&mut self.has_pinged, true);
        let is_busy = is_busy
            || !self.scanner.is_between_transactions()
            || self.heard_at > self.replied_at
            || matches!(self.next_read, NextRead::At(_));
        let interval =
            if is_busy { Some(BUSY_REPLY_INTERVAL) } else { connection::status_interval() };
        let is_due = interval.is_some_and(|interval| now - self.replied_at >= interval);
        if wants_reply || is_due || self.has_news(positions) {
            let Positions { applied, flushed, .. } = positions;
            assert!(flushed <= applied, "only what is applied can be durable");
            assert!(
                applied >= self.confirmed.applied && flushed >= self.confirmed.flushed,
                "a confirmed position is never taken back"
            );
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
