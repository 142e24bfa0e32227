//! Comparing the data of two databases.
//!
//! Equal rows say nothing about the indexes, so each comparison ends by checking those of `actual`.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::{Database, assert_indexes_are_whole, quote_literal};

const DIFFERENCES_SHOWN: usize = 20;

/// Fails unless both have the same tables in schema `public`, with the same rows.
#[track_caller]
pub fn assert_same_data(expected: &Database, actual: &Database) {
    let list = "SELECT oid::regclass FROM pg_class
                WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p')
                ORDER BY convert_to(relname, 'UTF8')";
    let tables = expected.rows(list);
    assert!(!tables.is_empty(), "there is no table to compare");
    assert_eq!(tables, actual.rows(list), "the lists of tables differ");
    assert_same_tables(expected, actual, &tables);
}

/// Fails unless `tables` have the same rows in the columns that they have in `expected`.
#[track_caller]
pub fn assert_same_tables(expected: &Database, actual: &Database, tables: &[impl AsRef<str>]) {
    for table in tables.iter().map(AsRef::as_ref) {
        let columns = expected.query(&format!(
            "SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
             WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped",
            quote_literal(table)
        ));
        let query = format!("SELECT {columns} FROM {table}");
        compare(expected, actual, &query);
    }
    assert_indexes_are_whole(actual);
}

/// Fails unless `query` gives the same rows in both, in any order.
#[track_caller]
pub fn assert_same_rows(expected: &Database, actual: &Database, query: &str) {
    compare(expected, actual, query);
    assert_indexes_are_whole(actual);
}

#[track_caller]
fn compare(expected: &Database, actual: &Database, query: &str) {
    // A sum of hashes needs neither a sort nor the rows themselves, so it suits large tables.
    let digest = format!(
        "SELECT count(*),
                sum(('x' || md5(convert_to(compared::text, 'UTF8')))::bit(64)::int8)
         FROM ({query}) compared"
    );
    if expected.query(&digest) != actual.query(&digest) {
        let rows = format!("SELECT compared::text FROM ({query}) compared");
        let differences = differences(expected.rows(&rows), actual.rows(&rows));
        panic!("different rows from: {query}\n{differences}");
    }
}

fn differences(expected: Vec<String>, actual: Vec<String>) -> String {
    let mut report = format!("{} rows expected, {} found\n", expected.len(), actual.len());
    let mut surplus = BTreeMap::<String, i64>::new();
    for (rows, weight) in [(expected, -1), (actual, 1)] {
        for row in rows {
            *surplus.entry(row).or_default() += weight;
        }
    }
    surplus.retain(|_, count| *count != 0);
    for (row, count) in surplus.iter().take(DIFFERENCES_SHOWN) {
        writeln!(report, "{count:+} {row:.200}").expect("a string can grow");
    }
    report
}
