//! The `findings` view: each difference between the catalogs is found, and its statement mends it.

mod drift;
mod keys;
mod schema;
mod sequences;
mod types;
mod unreachable;

use std::fs;

use pg_test::{Database, SqlState, Subscription, wait_for};

/// The findings that a healthy set-up does not have.
const SERIOUS: &str = "parallel_apply.findings WHERE severity <> 'info'";

/// Each serious finding's code and table, with the side for its statement if it has one.
#[track_caller]
pub fn serious(database: &Database) -> Vec<String> {
    database.rows(&format!(
        "SELECT concat_ws(' ', code, relid, 'on ' || run_on) COLLATE \"C\" FROM {SERIOUS} ORDER BY 1"
    ))
}

#[track_caller]
fn wait_for_serious(database: &Database, expected: &[&str]) {
    wait_for(&format!("the findings {expected:?}"), || match serious(database) {
        found if found == expected => Ok(()),
        _ => Err(database.query(&format!("SELECT * FROM {SERIOUS}"))),
    });
}

#[track_caller]
pub fn column_of(database: &Database, code: &str, column: &str) -> String {
    database.query(&format!("SELECT {column} FROM parallel_apply.findings WHERE code = '{code}'"))
}

/// Runs the statements of all serious findings, as a script would, until there are no such findings.
#[track_caller]
pub fn mend_all(subscription: &Subscription) {
    let Subscription { publisher, subscriber, .. } = subscription;
    wait_for("all findings to be mended", || {
        let rows = subscriber.rows(&format!("SELECT run_on, statement FROM {SERIOUS}"));
        for row in &rows {
            match row.split_once('|').unwrap() {
                ("publisher", statement) => publisher.execute(statement),
                ("subscriber", statement) => match subscriber.try_query(statement) {
                    // Apply locks a partition before its parent, and DDL after.
                    Err(error) if error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) => {}
                    result => _ = result.expect(statement),
                },
                other => assert_eq!(other, ("", "")),
            }
        }
        if rows.is_empty() {
            Ok(())
        } else {
            Err(subscriber.query(&format!("SELECT * FROM {SERIOUS}")))
        }
    });
    subscription.wait_for_sync();
}

#[test]
fn the_manual_has_each_code_and_no_other() {
    let read =
        |path| fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let (source, manual) = (read("src/monitor/diagnose/code.rs"), read("docs/findings.md"));
    let codes = source.lines().filter_map(|line| line.split_once(" = \"")?.1.strip_suffix("\","));
    let is_row = |rest: &str| ["error", "warning", "info"].iter().any(|it| rest.starts_with(it));
    let rows = manual.lines().filter_map(|line| {
        let (code, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
        is_row(rest).then_some(code)
    });

    let (mut codes, mut rows) = (Vec::from_iter(codes), Vec::from_iter(rows));
    codes.sort_unstable();
    rows.sort_unstable();
    assert!(codes.contains(&"missing_table"));
    assert_eq!(codes, rows);
}
