//! Finding, checking and clearing away the indexes of a table, its partitions and its TOAST tables.

use pg_test::Session;
use postgres::Error;

use crate::differential::schema::Table;

/// A query for `column` of those indexes of `table` that meet `condition`.
fn select(column: &str, table: &Table, condition: &str) -> String {
    format!(
        "SELECT {column}
         FROM pg_class heap
           JOIN pg_index ON indrelid IN (heap.oid, heap.reltoastrelid)
           JOIN pg_class index ON index.oid = indexrelid
           JOIN pg_am am ON am.oid = index.relam
         WHERE heap.relname = ANY ('{{{}}}') AND {condition}
         ORDER BY index.relname",
        table.leaves().join(",")
    )
}

/// The names of the indexes that meet `condition`.
pub fn list(session: &mut Session, table: &Table, condition: &str) -> Result<Vec<String>, Error> {
    session.try_rows(&select("indexrelid::regclass", table, condition))
}

/// Has amcheck raise an error if a valid B-tree lacks a row.
pub fn check(session: &mut Session, table: &Table) -> Result<(), Error> {
    let check = "bt_index_check(indexrelid, heapallindexed => true)";
    session.try_rows(&select(check, table, "indisvalid AND amname = 'btree'")).map(drop)
}

/// Drops what concurrent commands have left behind by timing out.
pub fn drop_invalid(session: &mut Session, table: &Table) -> Result<(), Error> {
    for index in list(session, table, "NOT indisvalid")? {
        session.try_rows(&format!("DROP INDEX CONCURRENTLY {index}"))?;
    }
    Ok(())
}
