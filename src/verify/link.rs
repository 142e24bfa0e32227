//! The two connections of a comparison: one holds the snapshot, and one is for all else.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use pgoutput::{Lsn, Xid};
use schedule::meeting::Visibility;
use schedule::retention::reachable;

use crate::pg::error::Report;
use crate::pg::query::{self, is_true};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, database_encoding, text};
use crate::publisher::session::{Failure, Session, invalid_answer};

const APPLICATION_NAME: &CStr = c"parallel_apply verify";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A user who has cancelled the call is waiting.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);

/// Depends on the byte order.
const TEXT_HASH: &str = "hashtextextended('parallel_apply', 1)";

pub struct Link {
    pub reader: Session,
    pub control: Session,
    pub is_standby: bool,
    pub has_same_encoding: bool,
    hashes_text_alike: bool,
    /// The processes of the two. A pooler may change them between transactions.
    pids: [Text; 2],
    is_in_transaction: bool,
}

/// The snapshot of the reader's transaction.
pub struct Snapshot {
    pub visibility: Visibility,
    /// How long the oldest commit that waits for a standby has, if the role may see that.
    pub longest_wait: Duration,
}

impl Link {
    pub fn open(subscription: &Subscription) -> Result<Self, Failure> {
        let deadline = Some(Instant::now() + CONNECT_TIMEOUT);
        let open = || Session::open(subscription, APPLICATION_NAME, deadline);
        let (mut reader, mut control) = (open()?, open()?);
        let [own_hash, slot] = query::rows(text![
            "SELECT ",
            TEXT_HASH,
            ", subslotname FROM pg_subscription WHERE oid = ",
            subscription.oid.to_u32()
        ])
        .pop()
        .unwrap_or_default();
        let [is_standby, encoding, hash, pid, has_slot] = reader.row(text![
            "SELECT pg_is_in_recovery(), current_setting('server_encoding'), ",
            TEXT_HASH,
            ", pg_backend_pid(), EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = ",
            query::literal(&slot),
            ")"
        ])?;
        if !slot.is_empty() && !is_true(&has_slot) {
            let message = text!["replication slot \"", slot, "\" does not exist on the publisher"];
            let hint =
                "Check that the connection string leads to the server that the stream comes from.";
            return Err(Report::unfit(message).hint(hint).into());
        }
        let [control_pid] = control.row("SELECT pg_backend_pid()")?;
        (reader.deadline, control.deadline) = (None, None);
        Ok(Self {
            reader,
            control,
            is_standby: is_true(&is_standby),
            has_same_encoding: encoding == database_encoding(),
            hashes_text_alike: hash == own_hash,
            pids: [pid, control_pid],
            is_in_transaction: false,
        })
    }

    /// That of the subscriber, into which replication converts too, unless text can be hashed as it is.
    pub fn common_encoding(&self) -> Option<Text> {
        (!self.has_same_encoding || !self.hashes_text_alike).then(database_encoding)
    }

    /// Begins the reader's transaction, in place of any that it has. It waits for no lock.
    pub fn take_snapshot(&mut self) -> Result<Snapshot, Failure> {
        self.drop_snapshot()?;
        self.is_in_transaction = true;
        // `age` and the position are read after the snapshot is taken.
        let [xmax, ahead, running, end, page_size, pid, longest_wait] = self.reader.row(
            "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
             SELECT xmax, age(xmax),
                    (SELECT string_agg(xid::xid::text, ' ') FROM pg_snapshot_xip(s) AS xid),
                    CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                         ELSE pg_current_wal_insert_lsn() END - '0/0',
                    current_setting('wal_block_size'), pg_backend_pid(),
                    (SELECT extract(epoch FROM now() - min(greatest(xact_start, query_start)))
                     FROM pg_stat_activity
                     WHERE wait_event = 'SyncRep' AND datname = current_database())
             FROM pg_current_snapshot() AS s, CAST(pg_snapshot_xmax(s) AS xid) AS xmax",
        )?;
        self.pids[0] = pid;
        let read = || {
            let xmax = Xid(query::number(&xmax)?);
            let longest_wait = query::number(&longest_wait).map(Duration::try_from_secs_f64);
            Some(Snapshot {
                visibility: Visibility {
                    xmax,
                    running: query::numbers(&running).map(Xid).collect(),
                    unassigned: Xid(xmax.0.wrapping_add(query::number(&ahead)?)),
                    end: reachable(Lsn(query::number(&end)?), query::number(&page_size)?),
                },
                longest_wait: longest_wait.and_then(Result::ok).unwrap_or_default(),
            })
        };
        read().ok_or_else(invalid_answer)
    }

    pub fn drop_snapshot(&mut self) -> Result<(), Failure> {
        if std::mem::take(&mut self.is_in_transaction) { self.reader.rollback() } else { Ok(()) }
    }

    /// Two equal marks show that nothing has committed between them. `None` while anything could.
    pub fn mark(&mut self) -> Result<Option<Text>, Failure> {
        let [mark] = self.control.row(
            "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()::text
                         WHEN age(pg_snapshot_xmin(s)::xid) = 0 THEN s::text END
             FROM pg_current_snapshot() AS s",
        )?;
        Ok(Some(mark).filter(|mark| !mark.is_empty()))
    }

    /// Cancels what is running, since a server does not notice that its client has gone until it has
    /// something to send.
    pub fn close(self, subscription: &Subscription) {
        let deadline = Some(Instant::now() + CANCEL_TIMEOUT);
        let busy = [&self.reader, &self.control].iter().position(|session| session.is_busy());
        if let Some(busy) = busy
            && let Ok(mut session) = Session::open(subscription, APPLICATION_NAME, deadline)
        {
            _ = session.row::<1>(text![
                "SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity
                 WHERE application_name = current_setting('application_name') AND pid = ",
                query::literal(&self.pids[busy])
            ]);
        }
    }
}
