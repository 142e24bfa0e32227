//! What the publisher says of its table, on the sync worker's own connection.

use pgoutput::Column;

use super::local::Local;
use super::statement::Statement;
use crate::pg::copy::Source;
use crate::pg::error::{Level, Report};
use crate::pg::query::is_true;
use crate::pg::text::{Text, database_encoding, text};
use crate::pg::{Oid, query};

/// The oldest publisher that the queries here are written for.
const OLDEST_VERSION: i32 = 13;

/// Only estimates rest on the publisher's pages having the usual size.
pub const PAGE_BYTES: u64 = 8192;

#[derive(Clone, Copy)]
pub struct Size {
    /// With TOAST values, and without indexes.
    pub bytes: u64,
    pub rows: Option<u64>,
}

/// The table itself, or one of its partitions that is not partitioned in turn.
pub struct Leaf {
    pub oid: Oid,
    /// With its schema, as SQL must spell it.
    pub name: Text,
    pub pages: u64,
    pub is_heap: bool,
    /// Whether the role may name `ctid` in it, and gets the same rows as through the table.
    pub is_readable: bool,
}

pub struct Remote {
    pub oid: Oid,
    pub leaves: Vec<Leaf>,
    /// Whether the role may name `ctid` in the table, which no grant on columns allows.
    pub is_readable: bool,
    /// Whether the role may export the snapshot.
    pub may_share: bool,
    /// Tells this server from any other that the connection string leads to.
    pub started_at: Text,
    /// Whether the row filter picks so few rows that the publisher would find them by an index.
    pub uses_index: bool,
    has_same_encoding: bool,
    /// Each with its type and the modifier of that.
    columns: Vec<(Text, u32, i32)>,
}

/// Runs the queries of `body`, of which stock's copy needs none. If one fails, that copy goes ahead,
/// and raises its own error if it meets the same.
pub fn survey<T>(source: &Source, body: impl FnOnce() -> Result<Option<T>, Text>) -> Option<T> {
    if source.major_version() < OLDEST_VERSION {
        return None;
    }
    source.run("SAVEPOINT survey").ok()?;
    match body() {
        // No snapshot can be exported from a subtransaction.
        Ok(found) => found.filter(|_| source.run("RELEASE survey").is_ok()),
        Err(reason) => {
            Report::plain("parallel_apply is leaving a table to the stock copy")
                .detail(text!["A query on the publisher has failed: ", reason])
                .log(Level::Log);
            _ = source.run("ROLLBACK TO survey");
            None
        }
    }
}

/// A `FROM` item with the `relid` of each leaf. As the copy does, it goes by the latest catalog and
/// not by the snapshot.
fn leaves_of(statement: &Statement) -> Text {
    let table = query::regclass(&statement.name);
    match statement.is_plain {
        true => text!["(VALUES (", table, ")) AS tree (relid)"],
        false => text!["(SELECT relid FROM pg_partition_tree(", table, ") WHERE isleaf) AS tree"],
    }
}

/// It is asked for each table, of a new backend, for which looking up an operator costs more than
/// running the query. So the sums are made here.
pub fn size(source: &Source, statement: &Statement) -> Result<Size, Text> {
    let leaves = source.rows(text![
        "SELECT pg_table_size(relid), pg_relation_size(relid, 'main'), reltuples, relpages,
             pg_stat_get_live_tuples(relid::oid)
         FROM ",
        leaves_of(statement),
        " LEFT JOIN pg_class c ON c.oid = relid::oid"
    ])?;
    let (mut bytes, mut rows) = (0.0, 0.0);
    for leaf in leaves {
        let [whole, heap, counted_rows, counted_pages, live_rows] =
            leaf.map(|column| query::number::<f64>(&column).unwrap_or_default());
        bytes += whole;
        rows += match counted_rows > 0.0 && counted_pages > 0.0 {
            true => counted_rows * heap / (counted_pages * PAGE_BYTES as f64),
            false => live_rows,
        };
    }
    Ok(Size { bytes: bytes as u64, rows: Some(rows.round() as u64).filter(|rows| *rows > 0) })
}

/// Takes the locks of stock's statement, and fails where the role may not run that.
pub fn lock(statement: &Statement) -> Text {
    let query = text!["SELECT ", statement.column_list, " FROM ", statement.source(), " LIMIT 0"];
    text!["SELECT count(*) FROM (", query, ") AS nothing"]
}

/// Leaves the table locked, so that no rewrite can come between two parts. It also tries what is asked
/// again later, when stock's copy could no longer go ahead.
pub fn inspect(source: &Source, statement: &Statement) -> Result<Remote, Text> {
    source.run(lock(statement))?;
    never_idle(source).into_iter().try_for_each(|setting| source.run(setting))?;
    WalSenders::count(source)?;
    let table = query::regclass(&statement.name);
    let [oid, is_readable, is_transparent, may_share, started_at, encoding] =
        one(source.rows(text![
            "SELECT oid, has_table_privilege(oid, 'SELECT'),
                 NOT relrowsecurity AND NOT EXISTS (
                     SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v'),
                 has_function_privilege('pg_export_snapshot()', 'EXECUTE'),
                 extract(epoch FROM pg_postmaster_start_time()), current_setting('server_encoding')
             FROM pg_class c WHERE oid = ",
            table
        ])?)?;
    // A table that is newer than the snapshot has no row to join.
    let leaves = source.rows(text![
        "SELECT relid::oid, relid, pg_relation_size(relid) / current_setting('block_size')::int,
             c.relkind = 'r' AND a.amname = 'heap',
             has_table_privilege(relid, 'SELECT') AND has_schema_privilege(c.relnamespace, 'USAGE')
                 AND NOT c.relrowsecurity
         FROM ",
        leaves_of(statement),
        " LEFT JOIN pg_class c ON c.oid = relid LEFT JOIN pg_am a ON a.oid = c.relam"
    ])?;
    let leaves = leaves.into_iter().map(|[oid, name, pages, is_heap, is_readable]| Leaf {
        oid: query::oid(&oid),
        name,
        pages: query::number(&pages).unwrap_or_default(),
        is_heap: is_true(&is_heap),
        is_readable: is_true(&is_readable) && is_true(&is_transparent),
    });
    // Rows are sent in the latest types, so a column that has been altered since is left out.
    let columns = source.rows(text![
        "SELECT attname, atttypid, atttypmod FROM pg_attribute WHERE xmax = 0 AND attrelid = ",
        table
    ])?;
    let columns = columns.into_iter().filter_map(|[name, type_oid, modifier]| {
        Some((name, query::number(&type_oid)?, query::number(&modifier)?))
    });
    Ok(Remote {
        oid: query::oid(&oid),
        leaves: leaves.collect(),
        is_readable: is_true(&is_readable),
        may_share: is_true(&may_share),
        started_at,
        uses_index: uses_index(source, statement)?,
        has_same_encoding: encoding == database_encoding(),
        columns: columns.collect(),
    })
}

fn uses_index(source: &Source, statement: &Statement) -> Result<bool, Text> {
    let Some(filter) = &statement.filter else { return Ok(false) };
    let query =
        text!["SELECT ", statement.column_list, " FROM ", statement.source(), " WHERE ", filter];
    let plan = source.rows(text!["EXPLAIN (COSTS off) ", query])?;
    let has = |word: &[u8]| {
        plan.iter().any(|[line]| line.as_bytes().windows(word.len()).any(|part| part == word))
    };
    Ok(has(b"Index") && !has(b"Seq Scan"))
}

/// A connection on which stock's copy would be busy is idle at times.
pub fn never_idle(source: &Source) -> Vec<Text> {
    let in_session = (source.major_version() >= 14).then_some("SET idle_session_timeout = 0");
    let settings =
        ["SET LOCAL idle_in_transaction_session_timeout = 0"].into_iter().chain(in_session);
    settings.map(|setting| text![setting]).collect()
}

#[derive(Clone, Copy)]
pub struct WalSenders {
    pub most: usize,
    pub running: usize,
}

impl WalSenders {
    pub fn count(source: &Source) -> Result<Self, Text> {
        let sql =
            "SELECT current_setting('max_wal_senders'), count(*) FROM pg_stat_get_wal_senders()";
        let [most, running] =
            one(source.rows(sql)?)?.map(|count| query::number(&count).unwrap_or_default());
        Ok(Self { most, running })
    }
}

impl Remote {
    /// Whether binary rows give the same values as text, and can no more fail than that.
    pub fn spells_as(&self, local: &Local, sent: &[Text]) -> bool {
        let is_alike = |name: &Text| {
            let (_, type_oid, type_modifier) =
                *self.columns.iter().find(|(own, ..)| own == name)?;
            let remote = Column { name: c"", in_identity: false, type_oid, type_modifier };
            let local = local.columns.iter().find(|column| column.name == *name)?;
            Some(local.column_type.accepts_all_of(&remote))
        };
        self.has_same_encoding && sent.iter().all(|name| is_alike(name) == Some(true))
    }
}

/// A condition that raises an error, which quotes `complaint`, unless it holds.
pub fn assertion(condition: &Text, complaint: &str) -> Text {
    text!["(CASE WHEN ", condition, " THEN 'true' ELSE '", complaint, "' END)::boolean"]
}

pub fn one<T>(mut rows: Vec<T>) -> Result<T, Text> {
    rows.pop().ok_or_else(|| text!["it has returned no row"])
}
