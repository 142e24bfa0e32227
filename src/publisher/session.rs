//! A connection for a user's own backend, which waits for each answer and can be interrupted.
//!
//! A pooler may hand the session on, so its settings last only as long as a transaction. They are
//! sent with every statement.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use pgoutput::Lsn;

use crate::pg::client::Client;
use crate::pg::error::Report;
use crate::pg::inspection::inspect;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Piece, Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{SqlState, query};

/// The oldest publisher that the queries of any session are written for.
const OLDEST_VERSION: i32 = 13;

/// How long to wait on one of several connections that are being made.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Values are printed alike on any server that has these, and a row that the role may not see is an
/// error.
pub const READING: [(&CStr, &CStr); 10] = [
    (c"DateStyle", c"ISO, YMD"),
    (c"IntervalStyle", c"postgres"),
    (c"TimeZone", c"UTC"),
    (c"bytea_output", c"hex"),
    (c"extra_float_digits", c"3"),
    (c"lc_monetary", c"C"),
    (c"quote_all_identifiers", c"off"),
    (c"standard_conforming_strings", c"on"),
    (c"row_security", c"off"),
    (c"jit", c"off"),
];

/// Names are resolved as in the extension's own functions. How long to wait is the caller's to say.
const SETTINGS: &str = "
    SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL lock_timeout = 0;
    SET LOCAL idle_in_transaction_session_timeout = 0;";

/// The publisher's own error, or one of class 08. After that one the session is only fit to be dropped.
pub type Failure = Box<Report>;

pub struct Session {
    client: Client,
    major_version: i32,
    is_busy: bool,
    /// No wait goes on beyond this.
    pub deadline: Option<Instant>,
}

impl Session {
    /// Connects as the subscription does. It raises stock's error if the connection string is invalid,
    /// or lacks a required password.
    pub fn open(
        subscription: &Subscription,
        application_name: &CStr,
        deadline: Option<Instant>,
    ) -> Result<Self, Failure> {
        let client = Client::open(subscription, application_name, None).map_err(refused)?;
        Self::connect(client, deadline)
    }

    /// As [`open`](Self::open) for each, but all at once, so that those that are silent take no time
    /// from the others. It raises no error for a connection string.
    pub fn open_all<'s>(
        subscriptions: impl Iterator<Item = &'s Subscription>,
        application_name: &CStr,
        deadline: Instant,
    ) -> Vec<Result<Self, Failure>> {
        let mut clients = Vec::from_iter(subscriptions.map(|subscription| {
            inspect(|_| Client::open(subscription, application_name, None))?.map_err(refused)
        }));
        while Instant::now() < deadline {
            let mut awaited = None;
            for entry in &mut clients {
                let Ok(client) = entry else { continue };
                match client.poll_connected() {
                    Ok(Some(_)) => {}
                    Ok(None) => awaited = Some(client.awaits()),
                    Err(reason) => *entry = Err(refused(reason)),
                }
            }
            let Some((socket, for_room)) = awaited else { break };
            wait::wait_for_socket(WaitEvent::Publisher, POLL_INTERVAL, socket, for_room);
        }
        clients.into_iter().map(|client| Self::connect(client?, Some(deadline))).collect()
    }

    fn connect(client: Client, deadline: Option<Instant>) -> Result<Self, Failure> {
        let mut session = Self { client, major_version: 0, is_busy: false, deadline };
        session.major_version =
            session.wait_for(Client::poll_connected).map_err(refused)? / 1_00_00;
        if session.major_version < OLDEST_VERSION {
            let message = text!["the publisher is older than PostgreSQL ", OLDEST_VERSION];
            return Err(Report::new(SqlState::ERRCODE_FEATURE_NOT_SUPPORTED, message).into());
        }
        Ok(session)
    }

    pub fn major_version(&self) -> i32 {
        self.major_version
    }

    /// Whether the publisher may still be working on what was sent.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Runs statements, as one transaction unless they begin or end one. Their rows must have `N`
    /// columns, which come back as they are printed; NULL comes back as empty text.
    pub fn rows<const N: usize>(&mut self, sql: impl Piece) -> Result<Vec<[Text; N]>, Failure> {
        self.send(sql)?;
        self.receive()
    }

    /// As [`rows`](Self::rows), where there must be exactly one.
    pub fn row<const N: usize>(&mut self, sql: impl Piece) -> Result<[Text; N], Failure> {
        let [row] = self.rows(sql)?.try_into().map_err(|_| invalid_answer())?;
        Ok(row)
    }

    /// The first half of [`rows`](Self::rows). The publisher works while the caller does.
    pub fn send(&mut self, sql: impl Piece) -> Result<(), Failure> {
        let more = if self.major_version >= 17 { "SET LOCAL transaction_timeout = 0;" } else { "" };
        // A backend that waits for a lock does not notice that its client has given up.
        let millis = self.deadline.map_or(0, |deadline| {
            let left = deadline.saturating_duration_since(Instant::now()) + Duration::from_secs(1);
            i32::try_from(left.as_millis()).unwrap_or(0)
        });
        let reading = READING.map(|(name, value)| text!["SET LOCAL ", name, " = '", value, "';"]);
        let limit = text!["SET LOCAL statement_timeout = ", millis, ";"];
        let script = text![SETTINGS, more, Text::join(reading, " "), limit, sql];
        self.is_busy = true;
        self.client.send_script(&script.to_c_string()).map_err(broken)
    }

    pub fn receive<const N: usize>(&mut self) -> Result<Vec<[Text; N]>, Failure> {
        let answer = self.wait_for(Client::poll_answer).map_err(broken)?;
        self.is_busy = false;
        let read = |row| <[Vec<u8>; N]>::try_from(row).map(|row| row.map(Text::from));
        answer?.into_iter().map(|row| read(row).map_err(|_| invalid_answer())).collect()
    }

    /// Ends the open transaction, whether or not it has failed.
    pub fn rollback(&mut self) -> Result<(), Failure> {
        self.client.send_script(c"ROLLBACK").map_err(broken)?;
        self.receive::<0>().map(drop)
    }

    /// A position that the stream is sure to reach, and that is past all that has committed so far,
    /// asynchronously too. No transaction may be open.
    ///
    /// The walsender reads only what is flushed. If that is not all, this commits an empty message.
    pub fn flush_log(&mut self) -> Result<Lsn, Failure> {
        let [mut position] = self.row(
            "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                         ELSE (SELECT flushed FROM pg_current_wal_flush_lsn() AS flushed
                               WHERE flushed >= pg_current_wal_insert_lsn()) END - '0/0'",
        )?;
        if position.is_empty() {
            [position] = self.row(
                "BEGIN READ WRITE; SET LOCAL synchronous_commit = local;
                 SELECT pg_logical_emit_message(true, 'parallel_apply', '') - '0/0'; COMMIT",
            )?;
        }
        query::number(&position).map(Lsn).ok_or_else(invalid_answer)
    }

    fn wait_for<T>(&mut self, poll: fn(&mut Client) -> Result<Option<T>, Text>) -> Result<T, Text> {
        loop {
            if let Some(result) = poll(&mut self.client)? {
                return Ok(result);
            }
            let left = match self.deadline {
                Some(deadline) => deadline.checked_duration_since(Instant::now()),
                None => Some(Duration::MAX),
            };
            let left = left.ok_or_else(|| text!["timeout expired"])?;
            let (socket, for_room) = self.client.awaits();
            wait::wait_for_socket(WaitEvent::Publisher, left, socket, for_room);
        }
    }
}

fn lost(message: Text) -> Failure {
    Report::new(SqlState::ERRCODE_CONNECTION_FAILURE, message).into()
}

fn refused(reason: Text) -> Failure {
    lost(text!["could not connect to the publisher: ", reason])
}

fn broken(reason: Text) -> Failure {
    lost(text!["could not receive an answer from the publisher: ", reason])
}

pub fn invalid_answer() -> Failure {
    Report::new(SqlState::ERRCODE_PROTOCOL_VIOLATION, "invalid answer from the publisher").into()
}
