//! A connection that is asked one question at a time.
//!
//! Nothing here waits, so the leader can ask between its other work. A process with nothing else
//! to do sleeps on its latch between two polls, which keeps it interruptible. An error is the text
//! of what went wrong, and closes the connection, as does dropping a request.

use std::ffi::{CStr, CString};
use std::time::{Duration, Instant};

use crate::pg::client::{Client, Row};
use crate::pg::connection::Peer;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};

pub trait Question {
    type Answer;

    /// One query. It must not depend on the session's settings, nor change them, since a pooler
    /// may hand the session on.
    fn sql(&self, server_version: i32) -> String;

    /// `None` if the rows are not what the query should return.
    fn read(&self, rows: &[Row]) -> Option<Self::Answer>;
}

pub struct Connection {
    client: Client,
    opened_at: Instant,
}

impl Connection {
    /// Begins to connect as the subscription does, under the same rules for `password_required`.
    /// The first request sees that through. With `peer`, it goes to that one of the servers that
    /// the connection string may name; without, it may wait for the look-up of a host name.
    ///
    /// It raises stock's error if the connection string is invalid, or lacks a required password.
    pub fn open(
        subscription: &Subscription,
        application_name: &CStr,
        peer: Option<&Peer>,
        now: Instant,
    ) -> Result<Self, Text> {
        Ok(Self { client: Client::open(subscription, application_name, peer)?, opened_at: now })
    }

    pub fn opened_at(&self) -> Instant {
        self.opened_at
    }

    /// `timeout` is for connecting and answering together.
    pub fn ask<Q: Question>(self, question: Q, timeout: Duration, now: Instant) -> Request<Q> {
        Request { connection: self, question, is_sent: false, made_at: now, timeout }
    }
}

/// A question that is yet to be answered. It has the connection until then.
pub struct Request<Q> {
    connection: Connection,
    question: Q,
    is_sent: bool,
    made_at: Instant,
    timeout: Duration,
}

pub enum Polled<Q: Question> {
    Pending(Request<Q>),
    Answered(Connection, Q::Answer),
}

impl<Q: Question> Request<Q> {
    pub fn made_at(&self) -> Instant {
        self.made_at
    }

    /// Takes the request as far as it will go without waiting.
    pub fn poll(mut self, now: Instant) -> Result<Polled<Q>, Text> {
        let client = &mut self.connection.client;
        if !self.is_sent
            && let Some(version) = client.poll_connected()?
        {
            client.send(&CString::new(self.question.sql(version)).expect("SQL has no NUL"))?;
            self.is_sent = true;
        }
        match if self.is_sent { client.poll_answer()? } else { None } {
            Some(rows) => {
                let rows = rows.map_err(|refusal| refusal.message)?;
                let answer = self.question.read(&rows).ok_or_else(|| text!["invalid answer"])?;
                Ok(Polled::Answered(self.connection, answer))
            }
            None if now - self.made_at > self.timeout => Err(text!["timeout expired"]),
            None => Ok(Polled::Pending(self)),
        }
    }
}
