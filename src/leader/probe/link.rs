//! Asks the publisher about itself, one query at a time, without ever waiting.

use std::ffi::{CStr, CString};
use std::time::{Duration, Instant};

use pgoutput::{Lsn, Timestamp};
use schedule::retention::{self, Sample};

use crate::pg::client::{Client, Row};
use crate::pg::connection::Peer;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};

/// Not the subscription's name, by which the publisher and its users know the stream.
const APPLICATION_NAME: &CStr = c"parallel_apply probe";

/// For connecting and answering together.
const TIMEOUT: Duration = Duration::from_secs(15);

/// A smart shutdown waits for ordinary sessions, though not for the stream. So none lasts long.
const LIFETIME: Duration = Duration::from_secs(5);

/// The first version with 64-bit transaction IDs in SQL.
const FIRST_WITH_XID8: i32 = 13_00_00;

// Every name is qualified and no operator is used, so the session's settings do not matter. None
// are changed either, since a pooler may hand the session on.
const POSITION: &str = "
    SELECT (pg_catalog.pg_control_system()).system_identifier,
           pg_catalog.pg_is_in_recovery(),
           CASE WHEN pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_last_wal_replay_lsn()
                ELSE pg_catalog.pg_current_wal_lsn() END,
           pg_catalog.current_setting('synchronous_commit'),
           pg_catalog.current_setting('synchronous_standby_names')";

// `now` is from before the snapshot, and `age` and the insert position are from after it. `xmax`
// only follows the transactions that have ended; its age is how far the next ID is ahead of it.
const SAMPLE: &str = ",
           pg_catalog.now(),
           pg_catalog.pg_snapshot_xmin(s),
           pg_catalog.pg_snapshot_xmax(s),
           pg_catalog.age(pg_catalog.pg_snapshot_xmax(s)::pg_catalog.xid),
           CASE WHEN NOT pg_catalog.pg_is_in_recovery()
                THEN pg_catalog.pg_current_wal_insert_lsn() END,
           pg_catalog.current_setting('wal_block_size')::pg_catalog.int4
    FROM pg_catalog.pg_current_snapshot() AS s";

pub struct Answer {
    pub system_id: u64,
    pub is_standby: bool,
    /// The end of the log.
    pub position: Lsn,
    /// The standbys, as in `synchronous_standby_names`, whose flush its commits wait for.
    pub awaited_standbys: Vec<u8>,
    /// A standby has none, nor has a publisher that is too old.
    pub sample: Option<Sample>,
}

impl Answer {
    fn parse(row: &Row) -> Option<Self> {
        let number = |column: usize| {
            let bytes = row.get(column).filter(|bytes| (1..=8).contains(&bytes.len()))?;
            Some(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
        };
        let sample = || {
            Some(Sample {
                clock: Timestamp(number(5)?.cast_signed()),
                oldest_running: number(6)?,
                next_xid: number(7)?.checked_add(number(8)?)?,
                inserted: retention::reachable(Lsn(number(9)?), number(10)?),
            })
        };
        Some(Self {
            system_id: number(0)?,
            is_standby: number(1)? != 0,
            position: Lsn(number(2)?),
            awaited_standbys: if row.get(3)? == b"on" { row.get(4)?.to_vec() } else { Vec::new() },
            sample: sample(),
        })
    }
}

struct Session {
    client: Client,
    opened_at: Instant,
}

#[derive(Clone, Copy)]
struct Request {
    made_at: Instant,
    is_sent: bool,
}

#[derive(Default)]
pub struct Link {
    session: Option<Session>,
    request: Option<Request>,
}

impl Link {
    /// When the request that is yet to be answered was made.
    pub fn pending_since(&self) -> Option<Instant> {
        self.request.map(|request| request.made_at)
    }

    /// Makes a request unless one is pending, and takes it as far as it will go.
    pub fn ask(
        &mut self,
        subscription: &Subscription,
        peer: Option<&Peer>,
        now: Instant,
    ) -> Result<Option<Answer>, Text> {
        let outcome = self.advance(subscription, peer, now);
        match outcome {
            Ok(None) => {}
            Ok(Some(_)) => self.request = None,
            Err(_) => (self.session, self.request) = (None, None),
        }
        outcome
    }

    /// Closes the session between requests if it is old, or `is_needed_soon` is false.
    pub fn tidy(&mut self, is_needed_soon: bool, now: Instant) {
        if self.request.is_none() {
            self.session.take_if(|session| !is_needed_soon || now - session.opened_at >= LIFETIME);
        }
    }

    fn advance(
        &mut self,
        subscription: &Subscription,
        peer: Option<&Peer>,
        now: Instant,
    ) -> Result<Option<Answer>, Text> {
        let request = self.request.get_or_insert(Request { made_at: now, is_sent: false });
        let client = match &mut self.session {
            Some(session) => &mut session.client,
            closed => {
                let client = Client::open(subscription, APPLICATION_NAME, peer)?;
                &mut closed.insert(Session { client, opened_at: now }).client
            }
        };
        if !request.is_sent
            && let Some(version) = client.poll_connected()?
        {
            let rest = if version >= FIRST_WITH_XID8 { SAMPLE } else { "" };
            client.send(&CString::new([POSITION, rest].concat()).expect("SQL has no NUL"))?;
            request.is_sent = true;
        }
        let row = if request.is_sent { client.poll_row()? } else { None };
        match row {
            Some(row) => Answer::parse(&row).map(Some).ok_or_else(|| text!["invalid answer"]),
            None if now - request.made_at > TIMEOUT => Err(text!["timeout expired"]),
            None => Ok(None),
        }
    }
}
