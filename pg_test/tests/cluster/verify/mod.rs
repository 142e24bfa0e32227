//! `verify()`: no miss, and no false alarm.

mod calls;
mod differences;
mod likenesses;
mod load;

use pg_test::{Database, Pair, Session};

const AT_GATE: &str =
    "SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";

/// Keeps callers at a failpoint until the returned session ends.
fn close_gate(pair: &Pair, point: &str) -> Session {
    pair.subscriber.set("parallel_apply.failpoints", format!("{point}=gate"));
    pair.subscriber.reload();
    pair.subscriber.begin("SELECT pg_advisory_xact_lock(0)")
}

/// A line for each table: its name, the result, and each difference as its kind and key.
#[track_caller]
fn verify(subscriber: &Database) -> Vec<String> {
    subscriber.rows(
        "SELECT concat_ws(' ', relid, result,
                          (SELECT string_agg(concat(d ->> 'kind', d -> 'key'), ' ' ORDER BY d::text)
                           FROM jsonb_array_elements(differences) AS d))
         FROM parallel_apply.verify('sub')",
    )
}

/// `columns` of the row for one table.
fn verify_one(table: &str, columns: &str) -> String {
    format!("SELECT {columns} FROM parallel_apply.verify('sub', ARRAY['{table}'::regclass])")
}

/// Fails unless there are `count` tables, and all are equal with no reservation.
#[track_caller]
fn assert_all_equal(subscriber: &Database, count: usize) {
    let rows = subscriber.rows("SELECT relid, result, reason FROM parallel_apply.verify('sub')");
    assert!(rows.len() == count && rows.iter().all(|row| row.ends_with("|equal|")), "{rows:#?}");
}
