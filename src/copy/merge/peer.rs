//! What a merge asks the publisher, in the snapshot that its rows come from.

use pgoutput::Timestamp;

use crate::compare::readers::{Reader, Stage, with_family};
use crate::copy::remote::one;
use crate::copy::settle;
use crate::copy::statement::Statement;
use crate::pg::copy::Source;
use crate::pg::error::Report;
use crate::pg::query::{self, is_true};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Piece, Text, text};
use crate::pg::{Oid, SqlState, catalog, fresh, process, xact};

/// What the publisher can tell of when its rows were written.
#[derive(Clone, Copy)]
pub struct Clock {
    is_tracked: bool,
    /// Whether the role may name `xmin`, which no grant on the table's own columns allows.
    is_readable: bool,
    /// Whether its system identifier is the greater.
    pub wins_ties: bool,
}

impl Clock {
    pub fn read(source: &Source, statement: &Statement) -> Result<Self, Text> {
        let [is_tracked, is_readable, system_id] = one(source.rows(text![
            "SELECT current_setting('track_commit_timestamp')::bool, has_column_privilege(",
            query::regclass(&statement.name),
            ", 'xmin', 'SELECT'), system_identifier FROM pg_control_system()"
        ])?)?;
        let system_id = query::number::<i64>(&system_id).unwrap_or_default().cast_unsigned();
        Ok(Self {
            is_tracked: is_true(&is_tracked),
            is_readable: is_true(&is_readable),
            wins_ties: system_id > process::system_identifier(),
        })
    }

    /// An expression for the commit time of a row, as text. It is NULL where that is unknown.
    pub fn of_row(self) -> Text {
        match self.is_tracked && self.is_readable {
            true => text![commit_time("xmin"), "::text"],
            false => text!["NULL::text"],
        }
    }

    /// Raises an error if it can tell the time of no row of the table.
    pub fn require_times(self, label: &Text) {
        let message = || text!["cannot tell which version of a row of \"", label, "\" is newer"];
        if !self.is_tracked {
            Report::unfit(message())
                .detail("\"track_commit_timestamp\" is off on the publisher.")
                .hint(
                    "To take the publisher's rows, set \"conflict_resolution\" to \"apply_remote\" \
                     for the copy, or call parallel_apply.resync().",
                )
                .raise();
        }
        if !self.is_readable {
            Report::new(SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE, message())
                .hint("On the publisher, grant the subscription's role SELECT on the whole table.")
                .raise();
        }
    }
}

/// An expression for that of a transaction, as a [`Timestamp`] counts it.
fn commit_time(xid: &str) -> Text {
    text![
        "(1000000 * extract(epoch FROM pg_xact_commit_timestamp(",
        xid,
        ") - '2000-01-01 00:00:00+00'::timestamptz))::int8"
    ]
}

/// A publisher that subscribes to this database, in which the table is published.
pub struct Peer {
    readers: Vec<Reader>,
    /// It has had each row that was written here by this time, and would publish its deletion.
    pub copied_at: Option<Timestamp>,
}

impl Peer {
    pub fn find(
        table: Oid,
        subscription: &Subscription,
        source: &Source,
        statement: &Statement,
    ) -> Result<Option<Self>, Text> {
        let readers = settle::readers(table, source);
        if readers.is_empty() || !catalog::is_published(table) {
            return Ok(None);
        }
        let subscriptions = readers.iter().map(|reader| text![reader.subscription.to_u32()]);
        // A table that was subscribed without its data has no position.
        let [copied_at] = one(source.rows(text![
            "SELECT min(",
            commit_time("xmin"),
            ") FROM pg_subscription_rel
             WHERE srsubstate IN ('s', 'r') AND srsublsn IS NOT NULL AND srrelid = ",
            query::regclass(&statement.name),
            " AND srsubid IN (",
            Text::join(subscriptions, ", "),
            ") AND current_setting('track_commit_timestamp')::bool
               AND (SELECT bool_and(pubdelete AND pubtruncate) FROM pg_publication WHERE pubname IN (",
            subscription.publication_list(),
            "))"
        ])?)?;
        let copied_at = match query::number(&copied_at).map(Timestamp) {
            Some(time) if xact::tracks_commit_timestamps() => {
                let is_sure = !reads_another_log(&readers, source)?
                    && lacks_only_deleted_rows(table, source, statement, time)?;
                is_sure.then_some(time)
            }
            _ => None,
        };
        Ok(Some(Self { readers, copied_at }))
    }

    /// How it can get the rows that it lacks. `None` if it is about to.
    pub fn remedy(&self) -> Option<&'static str> {
        if self.readers.iter().any(Reader::is_syncing) {
            return None;
        }
        Some(match self.readers.iter().any(|reader| reader.stage == Stage::Copied) {
            true => {
                "Once the table is ready here, call parallel_apply.resync() for it on the publisher."
            }
            false => {
                "Run ALTER SUBSCRIPTION ... REFRESH PUBLICATION on the publisher, and then \
                 parallel_apply.verify() on both nodes."
            }
        })
    }
}

/// Whether one of them is at a position that its slot here cannot be at. It then subscribes to a third
/// server, and only the names of the slots are the same.
fn reads_another_log(readers: &[Reader], source: &Source) -> Result<bool, Text> {
    for reader in readers {
        let positions = source.rows(text![
            "SELECT received_lsn FROM pg_stat_get_subscription(",
            reader.subscription.to_u32(),
            ") WHERE relid IS NULL AND received_lsn IS NOT NULL"
        ])?;
        let is_elsewhere = |[received]: &[Text; 1]| {
            let slots = fresh::rows::<0>(text![
                "SELECT FROM pg_replication_slots WHERE slot_name = ",
                query::literal(&reader.slot),
                " AND ",
                query::literal(received),
                "::pg_lsn BETWEEN restart_lsn AND pg_current_wal_insert_lsn()"
            ]);
            slots.is_empty()
        };
        if positions.iter().any(is_elsewhere) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a row that was here when the publisher's copy ended can be missing from what it sends now
/// only because it has published the row's deletion.
fn lacks_only_deleted_rows(
    table: Oid,
    source: &Source,
    statement: &Statement,
    copied_at: Timestamp,
) -> Result<bool, Text> {
    let here = fresh::rows::<1>(steady_members(table.to_u32(), copied_at));
    let there = source.rows(steady_members(query::regclass(&statement.name), copied_at))?;
    // A partition that is dropped leaves no other trace.
    Ok(!here.is_empty() && here == there)
}

/// A query for the number of a table's members. It has no row if they or the publications have changed
/// since that time, or if something may have kept rows from a copy.
fn steady_members(table: impl Piece, since: Timestamp) -> Text {
    text![
        with_family(table),
        ", entries (writer, may_filter) AS (
            SELECT xmin, relrowsecurity FROM pg_class WHERE oid IN (TABLE members) UNION ALL
            SELECT xmin, false FROM pg_publication UNION ALL
            SELECT xmin, false FROM pg_publication_namespace UNION ALL
            SELECT xmin, prqual IS NOT NULL FROM pg_publication_rel WHERE prrelid IN (TABLE family))
         SELECT count(*) FROM members HAVING NOT EXISTS (SELECT FROM entries WHERE may_filter OR ",
        commit_time("writer"),
        " > ",
        since.0,
        ")"
    ]
}
