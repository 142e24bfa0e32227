//! The copy into a table that has rows, for a subscription that resolves conflicts.
//!
//! Both nodes of a pair may do this at once, each from the other, and must end alike. So what decides
//! between two rows is the same on both, and nothing that is written here is sent back.
//!
//! | File | Its part |
//! |---|---|
//! | `peer` | what the publisher does with this node's rows |
//! | `line` | splits a row of `COPY` into its values |
//! | `rows` | inserts each of the publisher's rows, or weighs it against the local one |
//! | `rest` | deals with the local rows that the publisher lacks |
//! | `catch_up` | keeps those from stopping stock's catch-up |

pub mod catch_up;
mod line;
mod peer;
mod rest;
mod rows;

use std::cell::Cell;

use pgoutput::{Column, Relation, RelationId};
use schedule::resolution::Resolution;

use self::line::Line;
use self::peer::{Clock, Peer};
use self::rows::{Counts, Merger};
use super::progress;
use super::statement::{Statement, refusal};
use crate::pg::copy::sync_worker::{BINARY_FORMAT, SyncWorker};
use crate::pg::copy::{self, Source};
use crate::pg::error::{self, Level, Report};
use crate::pg::text::{Text, text};
use crate::pg::transaction::{Open, Snapshot};
use crate::pg::{Oid, catalog, memory};
use crate::settings::Settings;
use crate::table::{self, Purpose, Table, Target};

/// Stock has the table open under the publisher's own ID, and core's map allows one opener.
const REMOTE_ID: RelationId = RelationId(1);

const ROWS_PER_QUERY: u32 = 1 << 14;

pub struct Merge {
    relid: Oid,
    statement: Statement,
    /// The table as a Relation message.
    relation: Vec<u8>,
    has_key: bool,
}

impl Merge {
    /// `None` if the table has no rows, or no columns.
    pub fn prepare(table: &copy::Table, sql: &[u8]) -> Option<Self> {
        let leaves = catalog::describe_locked(table.relid(), &[])?.leaves;
        if !leaves.iter().any(|leaf| catalog::may_hold_rows(leaf.relid)) {
            return None;
        }
        let statement = Statement::parse(sql, table)?;
        let names = Vec::from_iter(statement.columns.iter().map(Text::to_c_string));
        // Values are read by the types of the local columns.
        let columns = names.iter().map(|name| Column {
            name,
            in_identity: true,
            type_oid: 0,
            type_modifier: -1,
        });
        let relation = Relation {
            id: REMOTE_ID,
            namespace: &table.schema().to_c_string(),
            name: &table.name().to_c_string(),
            full_identity: true,
            columns: columns.collect(),
            body: &[],
        };
        let has_key = leaves.iter().any(|leaf| leaf.identity.is_some() || leaf.has_deferrable_key);
        Some(Self { relid: table.relid(), relation: relation.to_bytes(), statement, has_key })
    }

    /// Says whether it has stored the rows, and has ended the publisher's transaction.
    pub fn run(&self, worker: SyncWorker, source: &Source, settings: &Settings) -> bool {
        let (subscription, label) = (worker.read_subscription(), &self.statement.label);
        let refuse = |reason| -> ! { refusal(label, &reason).raise() };
        let peer = match settings.can_pair(&subscription) {
            true => Peer::find(self.relid, &subscription, source, &self.statement),
            false => Ok(None),
        };
        let peer = peer.unwrap_or_else(|reason| refuse(reason));
        // Outside a pair, a row that looks the same may well be another.
        if !self.has_key && peer.is_none() {
            return false;
        }
        let clock = match settings.conflict_resolution {
            Resolution::LastUpdateWins => Clock::read(source, &self.statement).map(Some),
            Resolution::Stock | Resolution::ApplyRemote => Ok(None),
        };
        let clock = clock.unwrap_or_else(|reason| refuse(reason));
        source.start_transfer(&self.query(clock)).unwrap_or_else(|reason| refuse(reason));

        let mut merger = Merger::new(label.clone(), clock, peer.is_some(), settings.memory_limit);
        let mut rest = rest::Counts::default();
        worker.in_subtransaction(|open| {
            self.take_rows(open, source, &mut merger);
            source.run("COMMIT").unwrap_or_else(|reason| refuse(reason));
            // A row filter leaves rows out that the publisher has.
            if let Some(peer) = peer.as_ref().filter(|_| self.statement.filter.is_none()) {
                rest = rest::sweep(open, self.relid, &merger.matched, peer.copied_at);
            }
        });
        self.report(merger.counts, rest, peer);
        true
    }

    /// Each row ends with its commit time.
    fn query(&self, clock: Option<Clock>) -> Text {
        let Statement { column_list, filter, is_binary, .. } = &self.statement;
        text![
            "COPY (SELECT ",
            column_list,
            ", ",
            clock.map_or(text!["NULL::text"], Clock::of_row),
            " FROM ",
            self.statement.source(),
            filter.as_ref().map_or(Text::default(), |filter| text![" WHERE ", filter]),
            ") TO STDOUT",
            if *is_binary { BINARY_FORMAT } else { "" }
        ]
    }

    fn take_rows(&self, open: Open<'_>, source: &Source, merger: &mut Merger) {
        let (mut line, column) = (Line::new(&self.statement), Cell::new(None));
        let describe = || {
            let name = column.get().and_then(|index: usize| self.statement.columns.get(index));
            let place = name.map_or(Text::default(), |name| text![", column ", name]);
            Some(text!["COPY ", self.statement.label, ", line ", progress::rows() + 1, place])
        };
        table::define(open, &self.relation, None);
        let mut is_at_end = false;
        while !is_at_end {
            let snapshot = Snapshot::take(open);
            let mut table = Table::open(Target::open(open, REMOTE_ID, Purpose::Rows), None);
            // Closing the table fires AFTER triggers, and frees what its executor has leaked.
            for _ in 0..ROWS_PER_QUERY {
                memory::check();
                let merge = |message: &[u8]| {
                    let Some((tuple, time)) = line.split(message) else { return };
                    error::with_context(describe, || {
                        merger.merge(&table, tuple.as_tuple(), time, &column);
                    });
                    progress::count_rows(1);
                };
                is_at_end = source.next_message(merge).is_none();
                table.end_change();
                if is_at_end {
                    break;
                }
            }
            table.close();
            snapshot.release();
        }
        // Core keeps one entry for each partition, which the catch-up must not take for its own.
        table::define(open, &self.relation, None);
    }

    fn report(&self, rows: Counts, rest: rest::Counts, peer: Option<Peer>) {
        let label = &self.statement.label;
        Report::plain(text![
            "parallel_apply merged table \"",
            label,
            "\": inserted ",
            rows.inserted,
            ", equal ",
            rows.equal,
            ", replaced ",
            rows.replaced,
            ", newer here ",
            rows.newer_here,
            ", only here ",
            rest.kept,
            ", deleted ",
            rows.evicted + rest.deleted
        ])
        .log(Level::Log);
        let own = rows.newer_here + rest.kept;
        if let Some(hint) = peer.filter(|_| own > 0).and_then(|peer| peer.remedy()) {
            Report::unfit(text!["table \"", label, "\" differs between the nodes after its copy"])
                .detail(text![
                    "The publisher is not copying the table from here, and lacks some of its rows or \
                     has older versions. Rows affected: ",
                    own,
                    "."
                ])
                .hint(hint)
                .log(Level::Warning);
        }
    }
}
