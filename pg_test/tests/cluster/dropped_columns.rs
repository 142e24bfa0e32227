//! The table option `dropped_columns`, on a subscription that goes one way.

use pg_test::{Config, Database, Pair, Subscription, assert_same_tables, wait_until};

use crate::findings::column_of;
use crate::support::{commit_each, pair_with_items, streaming_publisher};

/// Too long to stay in its row, even if compressed.
const LARGE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n)";

#[track_caller]
fn list(subscriber: &Database, table: &str, columns: &str) {
    subscriber.execute(&format!(
        "SELECT parallel_apply.set_table_option('{table}', 'dropped_columns', '{columns}')"
    ));
}

/// In the columns that the subscriber has.
#[track_caller]
fn assert_rest_converges(subscription: &Subscription, tables: &[&str]) {
    subscription.wait_for_catch_up();
    assert_same_tables(&subscription.subscriber, &subscription.publisher, tables);
    pg_test::assert_indexes_are_whole(&subscription.subscriber);
    subscription.assert_applied_by_extension();
}

#[test]
fn every_kind_of_change_is_applied_without_them() {
    let pair = Pair::with(streaming_publisher(), Config::preloaded());
    let latin =
        pair.subscriber.create_database("latin", "TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'");
    let (publisher, subscriber) = (&*pair.publisher, &latin);
    let setup = r#"CREATE TABLE keyed (gone text, id int PRIMARY KEY, "Größe" text, body text, val int UNIQUE,
                               size int GENERATED ALWAYS AS (length(body)) STORED);
           CREATE TABLE hot (gone int, id int PRIMARY KEY, val int);
           CREATE TABLE keyless (gone int, val int);
           CREATE TABLE tree (gone int, id int PRIMARY KEY, val int) PARTITION BY RANGE (id);
           CREATE TABLE branch PARTITION OF tree DEFAULT PARTITION BY RANGE (id);
           CREATE TABLE leaf PARTITION OF branch DEFAULT;
           ALTER TABLE keyless REPLICA IDENTITY FULL;
           ALTER TABLE leaf REPLICA IDENTITY FULL"#;
    [publisher, subscriber].iter().for_each(|side| side.execute(setup));
    let tables = ["keyed", "hot", "keyless", "tree"];
    let subscription = Subscription::builder("sub", publisher, subscriber)
        .with("streaming = parallel")
        .option("group_transactions", "on")
        .create();
    tables.iter().for_each(|table| list(subscriber, table, r#"GONE , "Größe""#));
    publisher.execute("INSERT INTO hot VALUES (7, 1, 0)");
    subscription.assert_converges();

    // A worker is waiting for the table when it loses the column.
    let mut ddl = subscriber.begin("LOCK hot");
    publisher.execute("UPDATE hot SET val = 1");
    subscriber.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
    tables.iter().for_each(|table| ddl.execute(&format!("ALTER TABLE {table} DROP gone")));
    ddl.execute(r#"ALTER TABLE keyed DROP "Größe"; COMMIT"#);
    assert_rest_converges(&subscription, &tables);

    subscription.disable();
    commit_each(publisher, 200, "UPDATE hot SET gone = i, val = i");
    for sql in [
        "INSERT INTO keyed SELECT 'a', id, 'b', 'c', id FROM generate_series(1, 3000) id",
        &format!(r#"UPDATE keyed SET gone = {LARGE}, "Größe" = {LARGE} WHERE id IN (1, 2)"#),
        &format!("UPDATE keyed SET body = {LARGE} WHERE id IN (2, 3)"),
        "UPDATE keyed SET val = -val WHERE id <= 4; UPDATE keyed SET body = 'short' WHERE id = 1",
        "UPDATE keyed SET id = 0 WHERE id = 2; DELETE FROM keyed WHERE id = 5",
        "INSERT INTO keyless VALUES (1, 0), (2, 0), (3, 0), (4, 0)",
        "UPDATE keyless SET val = 1 WHERE gone = 3; DELETE FROM keyless WHERE gone = 2",
        "INSERT INTO tree VALUES (1, 1, 1); TRUNCATE tree",
        "INSERT INTO tree VALUES (1, 2, 3), (4, 5, 6); UPDATE tree SET val = 0; DELETE FROM tree WHERE id = 2",
    ] {
        publisher.execute(sql);
    }
    subscription.enable();
    assert_rest_converges(&subscription, &tables);
    subscription.assert_no_apply_error();
    assert_eq!(subscription.status("changes_folded > 0"), "t");
    publisher.wait_until("SELECT sum(stream_txns) > 0 FROM pg_stat_replication_slots");
    let name = &subscription.name;
    let results = format!("SELECT DISTINCT result FROM parallel_apply.verify('{name}')");
    assert_eq!(subscriber.query(&results), "equal");
    let refusal = subscriber.error(&format!("SELECT parallel_apply.resync('{name}', 'hot')"));
    assert!(format!("{refusal:?}").contains("missing replicated column"), "{refusal:?}");

    // The option of a table above takes effect at once, either way.
    subscriber.execute("SELECT parallel_apply.reset_table_option('tree')");
    publisher.execute("UPDATE tree SET val = 1");
    subscription.wait_for_status("last_error ~ 'leaf. is missing replicated column'");
    list(subscriber, "branch", "gone");
    assert_rest_converges(&subscription, &tables);

    let names = Vec::from_iter((0..200).map(|number| format!("column_{number}"))).join(",");
    for (value, code) in [("a b", "22023"), ("", "22023"), (&names, "54000")] {
        let sql =
            format!("SELECT parallel_apply.set_table_option('hot', 'dropped_columns', '{value}')");
        assert_eq!(subscriber.error(&sql).code().code(), code);
    }
}

#[test]
fn the_log_keeps_them_and_a_key_is_never_passed_over() {
    let pair = Pair::with(Config::stock(), Config::preloaded());
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    pair.execute_on_both(
        "CREATE TABLE early (gone int, id int PRIMARY KEY);
         CREATE TABLE note (gone text, id int PRIMARY KEY, body text);
         CREATE TABLE line (gone int, id int, PRIMARY KEY (gone, id));
         ALTER TABLE note REPLICA IDENTITY FULL",
    );
    let subscription =
        pair.subscription().log("apply_log").option("on_error", "set_aside").create();
    ["note", "line"].iter().for_each(|table| list(subscriber, table, "gone"));
    subscriber.execute("ALTER TABLE note DROP gone, ALTER body TYPE varchar(3)");

    publisher.execute("INSERT INTO note VALUES ('a', 1, 'one'), ('b', 2, 'two')");
    publisher.execute("UPDATE note SET body = 'too long' WHERE id = 1");
    let stored =
        "SELECT new_row ->> 'gone', error_sqlstate FROM apply_log WHERE kind = 'set aside'";
    subscriber.wait_for(stored, "a|22001");
    subscriber.execute("DELETE FROM note WHERE id = 2");
    publisher.execute("DELETE FROM note WHERE id = 2");
    subscriber.wait_for(
        "SELECT old_row FROM apply_log WHERE kind = 'conflict'",
        r#"{"id": "2", "body": "two"}"#,
    );

    // After a rewrite the publisher is asked about the row, and it has lost the column too.
    publisher.execute("ALTER TABLE note DROP gone");
    subscriber.execute("ALTER TABLE note ALTER body TYPE text USING body || ''");
    subscriber.execute(&format!(
        "SELECT parallel_apply.replay('{}', (SELECT finish_lsn FROM apply_log WHERE kind = 'set aside'))",
        subscription.name
    ));
    assert_rest_converges(&subscription, &["note"]);

    subscriber.execute("ALTER TABLE line DROP gone");
    publisher.execute("INSERT INTO line VALUES (1, 1)");
    subscription.wait_for_status("last_error ~ 'line. is missing replicated column'");
    assert_eq!(subscriber.query("SELECT count(*) FROM line"), "0");
    assert_eq!(
        column_of(subscriber, "missing_column", "relid, hint ~ 'dropped_columns'"),
        "line|f"
    );

    // Another table that lacks a column of that name is not taken for the cause.
    subscriber.execute("ALTER TABLE early DROP gone");
    subscriber
        .wait_for("SELECT relid FROM parallel_apply.findings WHERE code = 'apply_failed'", "line");
}

#[test]
fn findings_lead_to_the_option_and_away_from_it() {
    let pair = pair_with_items();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    pair.execute_on_both("ALTER TABLE item ADD fax text, ADD telex text");
    let subscription = pair.subscription().create();
    let findings =
        "SELECT code, severity, substring(problem FROM 'lists (.*)') FROM parallel_apply.findings
                    WHERE code ~ 'column'";
    let follow_hint = |code| {
        let hint = "substring(hint FROM 'renamed, run (SELECT .*?\\))\\.')";
        subscriber.execute(&column_of(subscriber, code, hint));
        assert_rest_converges(&subscription, &["item"]);
    };

    subscriber.execute("ALTER TABLE item DROP fax");
    publisher.execute("INSERT INTO item (id) VALUES (1)");
    subscriber.log().wait_for("HINT:  If the column was dropped on purpose");
    follow_hint("missing_column");
    assert_eq!(
        subscriber.query(findings),
        "dropped_column|info|fax, whose published values are passed over"
    );
    subscription.set_workers(0);
    assert!(subscriber.query(findings).starts_with("missing_column|error|fax, but stock apply"));
    subscription.disable();
    subscription.set_workers(2);

    // Only the stream has this one.
    publisher.execute("INSERT INTO item (id) VALUES (2); ALTER TABLE item DROP fax, DROP telex");
    subscriber.execute("ALTER TABLE item DROP telex");
    subscription.enable();
    subscription.wait_for_status("state = 'error' AND last_error ~ 'telex'");
    assert!(
        subscriber.query(findings).starts_with("dropped_column|info|fax, which the publisher no")
    );
    follow_hint("apply_failed");

    wait_until("the slot to let go of the columns", || {
        publisher.execute("UPDATE item SET val = val; SELECT pg_log_standby_snapshot()");
        subscriber.query(findings).starts_with("dropped_column_left_over|warning|fax, telex,")
    });
    let statement = column_of(subscriber, "dropped_column_left_over", "statement");
    pair.execute_on_both("ALTER TABLE item ADD fax text");
    assert!(
        subscriber.query(findings).contains("dropped_column|info|fax, which the table still has")
    );
    subscriber.execute(&statement);
    assert_eq!(subscriber.query(findings), "");
    subscription.assert_converges();
}
