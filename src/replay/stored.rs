//! A transaction in the log that is yet to be settled.

use pgoutput::{Lsn, Timestamp};
use schedule::retention::LocalXid;

use crate::log_table::{LogTable, SET_ASIDE};
use crate::pg::error::Report;
use crate::pg::query::{self, is_true};
use crate::pg::text::{Piece, Text, text};
use crate::pg::{SqlState, fresh, statement};

pub struct Stored<'l> {
    pub log: &'l LogTable,
    pub finish_lsn: Lsn,
}

/// What its first row says of the whole.
pub struct Header {
    pub changes: u64,
    pub commit_time: Option<Timestamp>,
    /// A `pg_snapshot`. It is empty if there is none, or if it may be another cluster's.
    pub snapshot: Text,
    /// Whether it was set aside for a duplicate.
    pub has_met_duplicate: bool,
}

impl<'l> Stored<'l> {
    /// Raises an error if there is no such transaction, or it has been settled.
    pub fn find(log: &'l LogTable, finish_lsn: Lsn) -> Self {
        let stored = Self { log, finish_lsn };
        let found = stored.query(text![
            "SELECT settled_at, resolution = 'discarded' FROM ",
            log.name,
            " WHERE ",
            stored.all_rows(),
            " ORDER BY settled_at DESC NULLS FIRST LIMIT 1"
        ]);
        let Some([settled_at, is_discarded]) = found.first() else {
            let message = text![
                "subscription \"",
                log.subscription().name,
                "\" has no transaction set aside at ",
                finish_lsn
            ];
            Report::new(SqlState::ERRCODE_UNDEFINED_OBJECT, message)
                .hint(text!["The column \"finish_lsn\" of table ", log.name, " has the positions."])
                .raise();
        };
        if !settled_at.is_empty() {
            let how = if is_true(is_discarded) { "discarded" } else { "replayed" };
            Report::unfit(text![stored.name(), " has already been ", how])
                .detail(text!["It was ", how, " at ", settled_at, "."])
                .raise();
        }
        stored
    }

    /// As messages call it.
    pub fn name(&self) -> Text {
        text![
            "transaction ",
            self.finish_lsn,
            " of subscription \"",
            self.log.subscription().name,
            "\""
        ]
    }

    /// Raises an error unless there is one row for each of its changes.
    pub fn header(&self) -> Header {
        let rows = text![" FROM ", self.log.name, " WHERE ", self.rows()];
        let [count, distinct, first, last] = self.one_row(text![
            "SELECT count(*), count(DISTINCT \"position\"), min(\"position\"), max(\"position\")",
            rows
        ]);
        let [changes, commit_time, snapshot, has_met_duplicate] = self.one_row(text![
            "SELECT changes, round(1e6 * extract(epoch FROM CASE WHEN isfinite(remote_commit_time)
                        THEN remote_commit_time - '2000-01-01 00:00+00' END)),
                    CASE WHEN subid = ",
            self.log.subscription().oid.to_u32(),
            "::oid THEN local_snapshot END,
                    error_sqlstate = '23505'",
            rows,
            " ORDER BY \"position\" LIMIT 1"
        ]);
        let is_whole = first == text!["1"] && [&count, &distinct, &last] == [&changes; 3];
        let Some(changes) = query::number(&changes).filter(|_| is_whole) else {
            let expected = match changes.is_empty() {
                true => text!["The number of its changes is missing"],
                false => text!["It had ", changes, " changes"],
            };
            self.refuse_as_partial(text![
                expected,
                ", and the log has ",
                count,
                " rows with ",
                distinct,
                " different positions."
            ]);
        };
        Header {
            changes,
            commit_time: query::number(&commit_time).map(Timestamp),
            snapshot,
            has_met_duplicate: is_true(&has_met_duplicate),
        }
    }

    pub fn refuse_as_partial(&self, detail: impl Piece) -> ! {
        Report::unfit(text![self.name(), " is not whole in the log"])
            .detail(detail)
            .hint("Put its rows back as they were, or give it up with parallel_apply.discard().")
            .raise()
    }

    /// An SQL condition for its rows.
    pub fn rows(&self) -> Text {
        text![self.all_rows(), " AND settled_at IS NULL"]
    }

    /// After a change of publisher, a transaction that was settled long ago may have the same position.
    fn all_rows(&self) -> Text {
        text![
            "finish_lsn = ",
            self.lsn(),
            " AND kind = '",
            SET_ASIDE,
            "' AND ",
            self.log.own_rows()
        ]
    }

    /// Its position, as an SQL constant.
    pub fn lsn(&self) -> Text {
        text!["'", self.finish_lsn, "'::pg_lsn"]
    }

    /// Runs a query on the log, as that is now.
    pub fn query<const N: usize>(&self, sql: Text) -> Vec<[Text; N]> {
        self.log.as_owner(|| fresh::rows(sql))
    }

    fn one_row<const N: usize>(&self, sql: Text) -> [Text; N] {
        self.query(sql)
            .pop()
            .unwrap_or_else(|| self.refuse_as_partial("Its rows have been deleted."))
    }

    /// `xid` is that with which its rows were written.
    pub fn mark_replayed(&self, xid: LocalXid, changes: u64) {
        let xid = text!["CASE WHEN \"position\" = 1 THEN ", xid.0, "::bigint END"];
        if self.mark(text!["resolution = 'replayed', replay_xid = ", xid]) != changes {
            self.refuse_as_unmarked();
        }
    }

    pub fn mark_discarded(&self) {
        if self.mark(text!["resolution = 'discarded'"]) == 0 {
            self.refuse_as_unmarked();
        }
    }

    fn mark(&self, assignments: Text) -> u64 {
        let sql = text![
            "UPDATE ",
            self.log.name,
            " SET settled_at = clock_timestamp(), ",
            assignments,
            " WHERE ",
            self.rows()
        ];
        self.log.as_owner(|| statement::execute(sql))
    }

    fn refuse_as_unmarked(&self) -> ! {
        Report::unfit(text!["could not mark ", self.name(), " as settled"])
            .detail("Its rows were changed meanwhile, or a trigger or a rule has kept them as they were.")
            .raise()
    }
}
