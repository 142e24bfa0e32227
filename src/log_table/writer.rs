//! Writes rows into a log, in the open transaction.

use pgoutput::Lsn;
use schedule::resolution::{ConflictKind, Outcome};
use schedule::retention::LocalXid;

use super::entry::{Cell, Entry, Image};
use super::layout::{COLUMNS, CONFLICT, RAW_BINARY, RAW_TEXT, SET_ASIDE, UNSETTLED};
use super::locate::LogTable;
use crate::pg::error::Report;
use crate::pg::function::Value;
use crate::pg::statement::{self, Argument, Member, Statement};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, catalog, encoding, inspection, xact};
use crate::shared::record::Begin;

/// How many bytes of strings go into one `jsonb`, which holds just under 256 MB.
const MOST_IN_JSON: usize = 250 << 20;

/// An error may quote a value of any size, and each row of a transaction has its message.
const MESSAGE_BYTES: usize = 1024;
const DETAIL_BYTES: usize = 8192;

/// The columns that a new row is given, in the order of the statement's parameters.
const GIVEN: [&str; 23] = [
    "kind",
    "finish_lsn",
    "remote_commit_time",
    "position",
    "table_name",
    "operation",
    "conflict_type",
    "resolution",
    "lost_write",
    "new_row",
    "old_row",
    "local_row",
    "error_sqlstate",
    "error_message",
    "error_detail",
    "identity_columns",
    "full_identity",
    "unchanged_columns",
    "raw_values",
    "restart_identity",
    "local_files",
    "subname",
    "subid",
];

/// What a row says besides its [`Entry`].
#[derive(Clone, Copy, Default)]
pub struct Heading<'a> {
    pub transaction: Begin,
    /// Counted from 1.
    pub position: Option<u64>,
    /// `None` for a change that is set aside.
    pub conflict: Option<(ConflictKind, Outcome)>,
    pub is_lost_write: bool,
    pub error: Option<&'a Report>,
    pub local_files: Option<&'a [Oid]>,
}

/// Its statements outlast transactions. Call its methods with the log [open](LogTable::open).
pub struct Writer {
    pub log: LogTable,
    insert: Statement,
    complete: Statement,
    beyond_limit: Statement,
    find_stop: Statement,
    find_replay: Statement,
}

impl Writer {
    pub fn new(log: LogTable) -> Self {
        let (name, own) = (&log.name, log.own_rows());
        let prepare = |sql: Text, types: &[&str]| {
            log.as_owner(|| {
                Statement::prepare(sql, types.iter().map(|each| catalog::find_type(each)).collect())
            })
        };
        let type_of = |given| COLUMNS.iter().find(|(name, _)| *name == given).expect("a column").1;
        let columns = Text::join(GIVEN.map(|column| text!["\"", column, "\""]), ", ");
        let parameters = Text::join((1..=GIVEN.len()).map(|number| text!["$", number]), ", ");
        let insert = text![
            "INSERT INTO ",
            name,
            " (logged_at, ",
            columns,
            ") VALUES (now(), ",
            parameters,
            ")"
        ];
        let complete = text![
            "UPDATE ",
            name,
            " SET changes = $2, local_snapshot = $3",
            " WHERE finish_lsn = $1 AND kind = 'set aside' AND \"position\" = 1 AND changes IS NULL AND ",
            own
        ];
        let beyond_limit =
            text!["SELECT FROM ", name, " WHERE ", UNSETTLED, " AND ", own, " OFFSET $1 LIMIT 1"];
        let find_stop = text![
            "SELECT FROM ",
            name,
            " WHERE finish_lsn = $1 AND kind = 'conflict' AND resolution = 'error'",
            " AND table_name = $2 AND conflict_type = $3 AND new_row = $4 AND ",
            own
        ];
        let find_replay = text!["SELECT FROM ", name, " WHERE replay_xid = $1 AND ", own];
        Self {
            insert: prepare(insert, &GIVEN.map(type_of)),
            complete: prepare(complete, &["pg_lsn", "bigint", "pg_snapshot"]),
            beyond_limit: prepare(beyond_limit, &["bigint"]),
            find_stop: prepare(find_stop, &["pg_lsn", "text", "text", "jsonb"]),
            find_replay: prepare(find_replay, &["bigint"]),
            log,
        }
    }

    pub fn add(&self, heading: &Heading<'_>, entry: &Entry<'_>) {
        let Heading { transaction, position, conflict, is_lost_write, error, local_files } =
            *heading;
        let mut raw = Vec::new();
        let rows = [&entry.new, &entry.old, &entry.local].map(|row| json(row.as_ref(), &mut raw));
        let [new, old, local] = rows;
        let unchanged =
            entry.new.iter().flatten().filter(|(_, cell)| matches!(cell, Cell::Unchanged));
        let clip = |words: &Text, bytes| encoding::sendable(&text![words.clipped(bytes)]);
        let is_first = conflict.is_some() || position == Some(1);
        let detail = error.filter(|_| is_first).map(|error| {
            let lines = [&error.detail, &error.context].map(|part| clip(part, DETAIL_BYTES));
            Text::join(lines.into_iter().filter(|part| !part.is_empty()), "\n")
        });
        let files = local_files.map(|files| {
            text!["{", Text::join(files.iter().map(|file| text![file.to_u32()]), ","), "}"]
        });
        let arguments: [_; GIVEN.len()] = [
            literal(&if conflict.is_some() { CONFLICT } else { SET_ASIDE }),
            literal(&transaction.final_lsn),
            literal(&transaction.time),
            literal(&position),
            literal(&entry.table),
            literal(&entry.operation),
            literal(&conflict.map(|(kind, _)| kind.name())),
            literal(&conflict.map(|(_, outcome)| outcome.name())),
            literal(&is_lost_write),
            new,
            old,
            local,
            literal(&error.filter(|error| error.code != 0).map(Report::sql_state)),
            literal(&error.map(|error| clip(&error.message, MESSAGE_BYTES))),
            literal(&detail),
            Argument::Array(entry.identity.iter().map(Text::as_bytes).collect()),
            literal(&entry.has_full_identity),
            unless_empty(unchanged.map(|(name, _)| name.as_bytes()).collect()),
            unless_empty(raw),
            literal(&entry.restart_identity),
            literal(&files),
            literal(&self.log.subscription.name),
            literal(&self.log.subscription.oid),
        ];
        self.write_one(&self.insert, &arguments);
    }

    /// Adds a conflict that has stopped apply, unless an earlier try has.
    pub fn add_stop(&self, heading: &Heading<'_>, entry: &Entry<'_>) {
        let arguments = [
            literal(&heading.transaction.final_lsn),
            literal(&entry.table),
            literal(&heading.conflict.map(|(kind, _)| kind.name())),
            json(entry.new.as_ref(), &mut Vec::new()),
        ];
        if self.run(&self.find_stop, &arguments) == 0 {
            self.add(heading, entry);
        }
    }

    /// Call it once all `changes` of a transaction that is set aside have been added.
    pub fn complete(&self, finish_lsn: Lsn, changes: u64) {
        let snapshot = literal(&inspection::spell_snapshot());
        self.write_one(&self.complete, &[literal(&finish_lsn), literal(&changes), snapshot]);
    }

    /// Whether at least `limit` transactions are unsettled.
    pub fn has_reached(&self, limit: u64) -> bool {
        limit
            .checked_sub(1)
            .is_none_or(|fewer| self.run(&self.beyond_limit, &[literal(&fewer)]) > 0)
    }

    /// Whether that local transaction was a call of `replay()`.
    pub fn has_replayed(&self, xid: LocalXid) -> bool {
        self.run(&self.find_replay, &[literal(&xid.0)]) > 0
    }

    fn write_one(&self, statement: &Statement, arguments: &[Argument<'_>]) {
        if self.run(statement, arguments) != 1 {
            Report::unfit("a trigger or a rule has kept a row from being written").raise();
        }
    }

    fn run(&self, statement: &Statement, arguments: &[Argument<'_>]) -> u64 {
        xact::writing(|| self.log.as_owner(|| statement.run(arguments)))
    }
}

/// Tells `replay()` that the log may lack conflicts from here on, so that it cannot go by the local
/// rows alone. Call it before stock apply takes the stream, or another log takes its place.
pub fn note_gap(log: &LogTable) {
    let own = log.own_rows();
    let sql = text![
        "UPDATE ",
        log.name,
        " SET local_files = NULL WHERE local_files IS NOT NULL AND ",
        own,
        " AND finish_lsn IN (SELECT finish_lsn FROM ",
        log.name,
        " WHERE ",
        UNSETTLED,
        " AND ",
        own,
        ")"
    ];
    xact::writing(|| log.as_owner(|| statement::execute(sql)));
}

fn literal(value: &impl Value) -> Argument<'static> {
    value.literal().map_or(Argument::Null, Argument::Literal)
}

fn unless_empty(elements: Vec<&[u8]>) -> Argument<'_> {
    if elements.is_empty() { Argument::Null } else { Argument::Array(elements) }
}

/// Adds to `raw` the values that JSON cannot hold.
fn json<'a>(row: Option<&'a Image<'_>>, raw: &mut Vec<&'a [u8]>) -> Argument<'a> {
    let Some(row) = row else { return Argument::Null };
    let mut room = MOST_IN_JSON;
    let members = row.iter().filter_map(|(name, cell)| {
        let mut refer = |tag, bytes| {
            raw.push(bytes);
            Member::Tagged(tag, raw.len())
        };
        let member = match cell {
            Cell::Unchanged => return None,
            Cell::Null => Member::Null,
            Cell::Text(bytes) if bytes.len() <= room && encoding::is_valid(bytes) => {
                room -= bytes.len();
                Member::String(bytes)
            }
            Cell::Text(bytes) => refer(RAW_TEXT, bytes.as_ref()),
            Cell::Binary(bytes) => refer(RAW_BINARY, bytes.as_ref()),
        };
        Some((name.as_bytes(), member))
    });
    Argument::Object(members.collect())
}
