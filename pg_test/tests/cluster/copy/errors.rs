//! A copy fails where stock's does, with the same error, and stores nothing.

use pg_test::{Config, Database, Subscription, assert_indexes_are_whole, wait_for};

use super::leftovers::catalog;
use super::report::Report;
use super::trio::Trio;

/// Servers on which a failed copy is not tried again.
pub fn trying_once() -> Trio {
    Trio::with(Config::stock(), |subscriber| {
        subscriber
            .set("wal_retrieve_retry_interval", "1h")
            .set("max_sync_workers_per_subscription", 8)
            .set("deadlock_timeout", "100ms")
            .set("parallel_apply.failpoints", "copy_worker_start=log")
    })
}

/// How many have started. A copy that fails logs no report.
fn copy_workers(trio: &Trio) -> usize {
    trio.parallel.log().lines_with("copy_worker_start=log reached").len()
}

/// The SQLSTATE, message, DETAIL and HINT with which the copy of `table` fails, and its CONTEXT.
#[track_caller]
fn failure(subscriber: &Database, table: &str) -> (String, String) {
    let log = subscriber.log();
    let started = log.wait_for(&format!("table \"{table}\" has started"));
    let pid = started.split(' ').find(|word| word.starts_with('[')).expect("a process id");
    wait_for(&format!("the copy of {table} to fail"), || {
        let lines = log.lines_with(pid);
        let fields = |names: &[&str]| {
            let texts = lines.iter().filter_map(|line| Some(line.split_once(pid)?.1));
            let is = |text: &str, name: &str| text.split_whitespace().nth(1) == Some(name);
            let texts = texts.skip_while(|text| !is(text, "ERROR:"));
            let wanted = texts.filter(|text| names.iter().any(|name| is(text, name)));
            wanted.collect::<Vec<_>>().join("\n")
        };
        let error = fields(&["ERROR:", "DETAIL:", "HINT:"]);
        let context = fields(&["CONTEXT:"]);
        let context = context.split_once("CONTEXT:  ").map_or("", |(_, text)| text).to_owned();
        if error.is_empty() { Err(lines.join("\n")) } else { Ok((error, context)) }
    })
}

/// Fails unless both copies of `table` end in the same error, which must mention `expected`.
/// Returns the CONTEXT of ours.
#[track_caller]
pub fn assert_same_failure(trio: &Trio, table: &str, expected: &str) -> String {
    let (stock, _) = failure(&trio.stock, table);
    let (parallel, context) = failure(&trio.parallel, table);
    assert!(stock.contains(expected), "{table}: {stock}");
    assert_eq!(parallel, stock, "{table}");
    assert_eq!(Report::find(trio.parallel.log(), table), None);
    context
}

/// A table, its definition on the subscribers, a part of the error, and the column at fault.
/// One row is bad in each, so that the order of the rows does not matter.
const CASES: [(&str, &str, &str, Option<&str>); 14] = [
    ("syntax", "(id int, val int, note int)", "invalid input syntax", Some("note")),
    ("overflow", "(id int, val int2, note text)", "out of range", Some("val")),
    ("too_long", "(id int, val int, note varchar(4))", "too long", Some("note")),
    ("by_domain", "(id int, val small, note text)", "small_check", Some("val")),
    ("checked", "(id int CHECK (id <> 900), val int, note text)", "Failing row", None),
    ("not_null", "(id int, val int NOT NULL, note text)", "not-null", None),
    (
        "generated",
        "(id int, val int, note text, ratio int GENERATED ALWAYS AS (1 / (id - 900)) STORED)",
        "division by zero",
        None,
    ),
    ("no_leaf", "(id int, val int, note text) PARTITION BY RANGE (val)", "no partition", None),
    ("off_bounds", "PARTITION OF bounded FOR VALUES FROM (1) TO (1000)", "partition cons", None),
    ("duplicate", "(id int, val int UNIQUE, note text)", "Key (val)=(1) already exists", None),
    ("being_read", "(id int, val int UNIQUE, note text)", "Key (val)=(1) already exists", None),
    ("occupied", "(id int PRIMARY KEY, val int, note text)", "Key (id)=(900) already", None),
    ("excluded", "(id int, val int, note text, EXCLUDE (val WITH =))", "conflicts with", None),
    ("by_index", "(id int, val int, note text)", "division by zero", None),
];

#[test]
fn a_bad_row_raises_stocks_error_and_names_its_table() {
    let trio = trying_once();
    trio.publisher.execute(
        "CREATE VIEW source AS
         SELECT g id, CASE g WHEN 700 THEN NULL WHEN 800 THEN 1 WHEN 900 THEN 99999 ELSE g END val,
                (CASE g WHEN 900 THEN 'too long' ELSE g::text END)::varchar note
         FROM generate_series(1, 1000) g",
    );
    trio.execute_on_subscribers(
        "CREATE DOMAIN small AS int CHECK (VALUE < 9999);
         CREATE TABLE bounded (id int, val int, note text) PARTITION BY RANGE (id)",
    );
    for (table, definition, ..) in CASES {
        trio.publisher.execute(&format!("CREATE TABLE {table} AS TABLE source"));
        trio.execute_on_subscribers(&format!("CREATE TABLE {table} {definition}"));
    }
    trio.publisher.execute("DELETE FROM no_leaf WHERE val IS NULL");
    trio.execute_on_subscribers(
        "CREATE TABLE leaf PARTITION OF no_leaf FOR VALUES FROM (0) TO (9999);
         INSERT INTO occupied VALUES (900);
         CREATE INDEX ON by_index ((1 / (id - 900)))",
    );
    // Its index cannot be rebuilt, so the duplicate is found as that is filled.
    let _reader = trio.parallel.begin("TABLE being_read");

    trio.subscribe(|builder| builder).iter().for_each(Subscription::enable);

    for (table, _, expected, column) in CASES {
        let context = assert_same_failure(&trio, table, expected);
        assert!(context.starts_with(&format!("COPY {table}")), "{table}: {context}");
        if let Some(column) = column {
            assert!(context.contains(&format!(", column {column}")), "{table}: {context}");
        }
        let rows = format!("SELECT count(*) FROM {table}");
        assert_eq!(trio.parallel.query(&rows), trio.stock.query(&rows), "{table}");
    }
    assert!(copy_workers(&trio) >= CASES.len());
    trio.parallel.log().assert_lacks("out of background worker slots");
    assert_eq!(catalog(&trio.parallel), catalog(&trio.stock));
    assert_indexes_are_whole(&trio.parallel);
}

#[test]
fn an_error_on_the_publisher_is_worded_as_by_stock() {
    let trio = trying_once().in_encodings("latin", "UTF8", "LATIN1");
    for table in ["filtered", "untranslatable"] {
        trio.execute_on_all(&format!("CREATE TABLE {table} (id int PRIMARY KEY, note text)"));
        trio.publisher.execute(&format!("INSERT INTO {table} SELECT generate_series(1, 1000)"));
    }
    trio.publisher.execute("UPDATE untranslatable SET note = '🐘' WHERE id = 900");

    let subscriptions = trio.subscribe(|builder| {
        builder.publication("FOR TABLE untranslatable, filtered WHERE (1 / (id - 900) < 9)")
    });
    subscriptions.iter().for_each(Subscription::enable);

    assert_same_failure(&trio, "filtered", "division by zero");
    assert_same_failure(&trio, "untranslatable", "has no equivalent in encoding");
    assert!(copy_workers(&trio) >= 2);
}
