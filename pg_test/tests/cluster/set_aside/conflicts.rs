//! Each conflict is in the log once, and commits with the transaction that resolved it.

use pg_test::{Config, Pair, Shutdown, Subscription};

use super::probes::{
    assert_log_is_empty, assert_settles_down, set_streaming, stop, wait_for_retries,
};
use super::{TOO_LONG, logging, narrow_pair, set_aside, setting_aside, unsettled, with_notes};
use crate::retention::tracking;
use crate::support::{as_backlog, commit_each, flush_wal, insert_items, wait_for_receipt};

#[track_caller]
fn conflicts(subscription: &Subscription, columns: &str) -> Vec<String> {
    subscription.subscriber.rows(&format!(
        "SELECT {columns} FROM apply_log WHERE kind = 'conflict' ORDER BY finish_lsn, position"
    ))
}

#[test]
fn each_resolution_is_logged_with_its_rows() {
    let pair = with_notes(Pair::with(Config::stock(), tracking()));
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    subscriber.execute("ALTER TABLE other ADD mine text DEFAULT 'local'");
    let subscription = pair.subscription().with("origin = none").option("retain_dead_tuples", "on");
    let subscription = logging(subscription);

    for (resolution, outcomes) in [
        ("stock", ["applied", "skipped", "applied", "skipped"]),
        ("apply_remote", ["applied", "applied", "applied", "skipped"]),
        ("last_update_wins", ["skipped", "skipped", "skipped", "skipped"]),
    ] {
        subscription.set_option("conflict_resolution", resolution);
        publisher.execute("TRUNCATE other; INSERT INTO other SELECT generate_series(1, 4)");
        subscription.wait_for_catch_up();
        subscription.disable();
        publisher.execute(
            "UPDATE other SET val = 7 WHERE id = 1; UPDATE other SET val = 7 WHERE id = 2;
             DELETE FROM other WHERE id = 3; DELETE FROM other WHERE id = 4",
        );
        subscriber.execute(
            "TRUNCATE apply_log;
             UPDATE other SET val = -1 WHERE id IN (1, 3); DELETE FROM other WHERE id IN (2, 4)",
        );
        subscription.enable();
        assert_settles_down(&subscription, &[]);

        assert_eq!(conflicts(&subscription, "resolution"), outcomes, "{resolution}");
        assert_eq!(
            conflicts(&subscription, "conflict_type, operation, old_row, new_row, local_row"),
            [
                r#"update_origin_differs|UPDATE||{"id": "1", "val": "7"}|{"id": "1", "val": "-1", "mine": "local"}"#,
                r#"update_deleted|UPDATE||{"id": "2", "val": "7"}|"#,
                r#"delete_origin_differs|DELETE|{"id": "3"}||{"id": "3", "val": "-1", "mine": "local"}"#,
                r#"delete_missing|DELETE|{"id": "4"}||"#,
            ],
            "{resolution}"
        );
        let common =
            "SELECT DISTINCT subname, table_name, identity_columns, error_sqlstate, settled_at,
                             (finish_lsn, remote_commit_time) IN
                               (SELECT remote_lsn, remote_commit_time FROM parallel_apply.conflicts)
                      FROM apply_log";
        assert_eq!(subscriber.query(common), "sub|public.other|{id}|||t");
    }

    subscription.set_option("conflict_resolution", "apply_remote");
    subscriber.execute("TRUNCATE apply_log; INSERT INTO item VALUES (1, -1)");
    publisher.execute("INSERT INTO item VALUES (1, 7), (2, 7)");
    assert_settles_down(&subscription, &["item"]);
    assert_eq!(
        conflicts(&subscription, "conflict_type, resolution, operation, new_row, local_row"),
        [r#"insert_exists|applied|INSERT|{"id": "1", "val": "7"}|{"id": "1", "val": "-1"}"#]
    );
}

/// Those of a transaction that is set aside were never resolved.
#[test]
fn a_group_that_is_redone_logs_each_once() {
    let pair = narrow_pair();
    pair.publisher.execute("INSERT INTO other SELECT generate_series(1, 1000)");
    let subscription = setting_aside(pair.subscription().with("disable_on_error = true"));
    pair.subscriber.execute("DELETE FROM other WHERE id % 10 = 0");

    let transaction = format!(
        "DELETE FROM other WHERE id = i;
         INSERT INTO note VALUES (i, CASE WHEN i % 175 = 0 THEN {TOO_LONG} END)"
    );
    as_backlog(&subscription, "other", |publisher| commit_each(publisher, 1000, &transaction));

    assert_settles_down(&subscription, &[]);
    let expected = (10..=1000).step_by(10).filter(|id| id % 175 != 0);
    let expected: Vec<_> = expected.map(|id| format!("delete_missing|{id}")).collect();
    assert_eq!(conflicts(&subscription, "conflict_type, old_row->>'id'"), expected);
    let mut lsns = conflicts(&subscription, "finish_lsn");
    lsns.dedup();
    assert_eq!((lsns.len(), unsettled(&subscription).len()), (expected.len(), 5));
    // The counter, like stock's, also has those of transactions that then failed.
    assert_eq!(subscription.counter("confl_delete_missing"), 100);
}

#[test]
fn one_in_a_transaction_that_then_fails_is_logged_when_that_commits() {
    let pair = narrow_pair();
    let subscription = logging(pair.subscription());
    pair.subscriber.execute("DELETE FROM item");

    stop(
        &subscription,
        &format!("DELETE FROM item; INSERT INTO note VALUES (1, {TOO_LONG})"),
        "22001",
    );
    wait_for_retries(&subscription);
    assert_log_is_empty(&subscription);

    pair.subscriber.execute("ALTER TABLE note ALTER body TYPE text");
    assert_settles_down(&subscription, &["item", "note"]);
    assert_eq!(conflicts(&subscription, "conflict_type, resolution"), ["delete_missing|skipped"]);
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM parallel_apply.conflicts"), "1");
}

#[test]
fn one_that_stops_apply_is_logged_once_however_often_it_is_met() {
    let pair = narrow_pair();
    let subscriber = &pair.subscriber;
    let subscription = logging(pair.subscription());
    let logged = || {
        conflicts(
            &subscription,
            "conflict_type, resolution, error_sqlstate, new_row->>'id', local_row",
        )
    };
    let listed =
        || subscriber.rows("SELECT conflict_type, resolution FROM parallel_apply.conflicts");
    let first = r#"insert_exists|error|23505|2|{"id": "2", "val": "-1"}"#;
    subscriber.execute("INSERT INTO other VALUES (2, -1), (9, -1), (20, -1)");

    let message = stop(&subscription, "INSERT INTO other VALUES (1), (2), (3)", "23505");
    wait_for_retries(&subscription);
    assert_eq!(logged(), [first]);
    assert_eq!(listed(), ["insert_exists|error"]);
    assert_eq!(
        conflicts(&subscription, "finish_lsn, error_message"),
        [format!("{}|{message}", subscription.status("last_error_lsn"))]
    );

    subscriber.restart(Shutdown::Fast);
    wait_for_retries(&subscription);
    assert_eq!(logged(), [first]);
    assert_eq!(listed(), ["insert_exists|error"]);

    subscriber.execute("DELETE FROM other WHERE id = 2");
    stop(&subscription, "UPDATE other SET id = 9 WHERE id = 3", "23505");
    subscriber.wait_for("SELECT count(*) FROM apply_log", "2");
    wait_for_retries(&subscription);
    let second = r#"update_exists|error|23505|9|{"id": "9", "val": "-1"}"#;
    assert_eq!(logged(), [first, second]);

    // Setting it aside does not log it again.
    subscription.set_option("on_error", "set_aside");
    assert_settles_down(&subscription, &[]);
    set_aside(&subscription, "INSERT INTO other VALUES (20)");
    let third = r#"insert_exists|error|23505|20|{"id": "20", "val": "-1"}"#;
    assert_eq!(logged(), [first, second, third]);
    assert_eq!((listed().len(), unsettled(&subscription).len()), (3, 2));
}

#[test]
fn those_of_a_large_transaction_are_logged_unless_they_are_undone() {
    let pair = narrow_pair();
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    let subscription = pair.subscription().with("disable_on_error = true");
    let subscription = setting_aside(subscription.option("memory_limit", "1MB"));
    publisher.execute(&insert_items(1, 3000));
    subscription.wait_for_catch_up();
    subscriber.execute("DELETE FROM item WHERE id % 100 = 1");
    let update = |ids| format!("UPDATE item SET val = val + 1 WHERE {ids}");
    let bad = format!("INSERT INTO note SELECT count(*), {TOO_LONG} FROM note; COMMIT");

    for streaming in ["off", "on", "parallel"] {
        set_streaming(&subscription, streaming);
        for (ending, expected) in [("COMMIT", "20|20|1901"), ("ROLLBACK", "0|0|"), (&bad, "0|0|")] {
            subscriber.execute("DELETE FROM apply_log");
            let mut open = publisher.begin(&format!(
                "{}; SAVEPOINT s; {}",
                update("id <= 2000"),
                update("id > 1000")
            ));
            flush_wal(publisher);
            wait_for_receipt(&subscription);
            open.execute(&format!("ROLLBACK TO s; {ending}"));
            publisher.execute("INSERT INTO other SELECT count(*) FROM other");

            assert_settles_down(&subscription, &["other"]);
            let logged = subscriber.query(
                "SELECT count(finish_lsn), count(DISTINCT new_row), max((new_row->>'id')::int)
                 FROM apply_log WHERE kind = 'conflict'",
            );
            assert_eq!(logged, expected, "{ending} with streaming = {streaming}");
            let unplaced = "SELECT count(*) FROM apply_log
                            WHERE finish_lsn = '0/0' OR remote_commit_time < '2001-01-01'";
            assert_eq!(subscriber.query(unplaced), "0", "with streaming = {streaming}");
        }
    }
}

#[test]
fn one_in_a_prepared_transaction_shares_its_fate() {
    let pair = narrow_pair();
    let subscription = logging(pair.subscription().with("two_phase = true"));
    pair.subscriber.execute("DELETE FROM item");

    for (ending, expected) in [("ROLLBACK", &[][..]), ("COMMIT", &["delete_missing"])] {
        pair.publisher.execute("BEGIN; DELETE FROM item; PREPARE TRANSACTION 'p'");
        pair.subscriber.wait_for("SELECT count(*) FROM pg_prepared_xacts", "1");
        assert_log_is_empty(&subscription);
        pair.publisher.execute(&format!("{ending} PREPARED 'p'"));
        assert_settles_down(&subscription, &[]);
        assert_eq!(conflicts(&subscription, "conflict_type"), expected);
    }
}

#[test]
fn one_in_a_partition_has_the_publishers_name_and_the_right_columns() {
    let pair = Pair::start();
    pair.publisher.execute("CREATE TABLE t (id int PRIMARY KEY, a text, b text)");
    pair.subscriber.execute(
        "CREATE TABLE t (a text, id int PRIMARY KEY, b text) PARTITION BY RANGE (id);
         CREATE TABLE leaf (gone int, b text, a text, id int NOT NULL); ALTER TABLE leaf DROP gone;
         ALTER TABLE t ATTACH PARTITION leaf DEFAULT",
    );
    let subscription = setting_aside(pair.subscription());
    pair.subscriber.execute("INSERT INTO t VALUES ('local a', 500, 'local b')");

    set_aside(&subscription, "INSERT INTO t SELECT generate_series(1, 2000), 'a', 'b'");

    assert_eq!(
        conflicts(&subscription, "table_name, new_row, local_row"),
        [
            r#"public.t|{"a": "a", "b": "b", "id": "500"}|{"a": "local a", "b": "local b", "id": "500"}"#
        ]
    );
    assert_settles_down(&subscription, &[]);
}

#[test]
fn the_search_path_that_a_tables_trigger_sets_does_not_reach_the_log() {
    let pair = narrow_pair();
    pair.subscriber.execute(
        "CREATE ROLE app; CREATE SCHEMA app AUTHORIZATION app; ALTER TABLE other OWNER TO app;
         BEGIN; SET LOCAL ROLE app;
         CREATE FUNCTION app.now() RETURNS timestamptz RETURN timestamptz 'epoch';
         CREATE FUNCTION app.prefer() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN SET search_path = app, pg_catalog; RETURN NEW; END';
         CREATE TRIGGER prefer BEFORE INSERT ON other FOR EACH ROW EXECUTE FUNCTION app.prefer();
         ALTER TABLE other ENABLE REPLICA TRIGGER prefer; COMMIT",
    );
    let subscription = logging(pair.subscription().option("conflict_resolution", "apply_remote"));
    pair.subscriber.execute("INSERT INTO other VALUES (1, -1)");

    pair.publisher.execute("INSERT INTO other VALUES (1, 7)");

    assert_settles_down(&subscription, &["other"]);
    assert_eq!(conflicts(&subscription, "conflict_type, logged_at > 'epoch'"), ["insert_exists|t"]);
}
