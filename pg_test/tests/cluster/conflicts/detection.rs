//! Telling the types apart on every shape of table, and reporting them.

use super::*;
use crate::support::{commit_each, wait_for_blocked_worker, wait_for_receipt, waits_of_workers};

const CASES: [Case; 8] = [
    INSERT_EXISTS,
    UPDATE_ORIGIN_DIFFERS,
    UPDATE_EXISTS,
    UPDATE_DELETED,
    UPDATE_MISSING,
    DELETE_ORIGIN_DIFFERS,
    DELETE_MISSING,
    MULTIPLE_UNIQUE_CONFLICTS,
];

/// The partition's columns are in another order.
const PARTITIONED: &str = "
    CREATE TABLE t (id int PRIMARY KEY, tag text, val text) PARTITION BY RANGE (id);
    CREATE TABLE low (val text, id int PRIMARY KEY, tag text UNIQUE);
    ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10);
    CREATE TABLE high PARTITION OF t DEFAULT";

const FULL: &str =
    "CREATE TABLE t (id int, tag text, val text); ALTER TABLE t REPLICA IDENTITY FULL";

#[test]
fn all_types_are_found_in_a_partition() {
    let arena = Arena::with("stock", TABLE, PARTITIONED);
    for case in CASES {
        arena.provoke(case, Later::Remote);
    }
    let tables = "SELECT DISTINCT relid::text FROM parallel_apply.conflicts";
    assert_eq!(arena.pair.subscriber.query(tables), "low");
}

#[test]
fn all_types_are_found_under_replica_identity_full() {
    let unique = "CREATE TABLE t (id int UNIQUE, tag text UNIQUE, val text)";
    let arena = Arena::with("stock", FULL, unique);
    for mut case in CASES {
        // The identity takes in every column, so a row that differs in any is another row.
        if case.local == UPDATE_ORIGIN_DIFFERS.local {
            case.local = "UPDATE t SET val = val WHERE id = 1";
        }
        arena.provoke(case, Later::Remote);
    }
}

#[test]
fn a_deleted_row_is_found_without_an_index() {
    Arena::with("stock", FULL, FULL).provoke(UPDATE_DELETED, Later::Remote);
}

#[test]
fn a_deleted_row_is_found_though_the_index_was_built_without_it() {
    let arena = Arena::new("stock");
    let Pair { publisher, subscriber } = &arena.pair;
    publisher.execute("INSERT INTO t VALUES (1)");
    arena.subscription.wait_for_catch_up();
    arena.subscription.disable();
    subscriber.psql("DELETE FROM t; REINDEX INDEX CONCURRENTLY t_pkey;");
    publisher.execute(UPDATE_DELETED.remote);
    arena.subscription.enable();
    subscriber.wait_for("SELECT conflict_type FROM parallel_apply.conflicts", "update_deleted");
}

#[test]
fn the_view_shows_the_rows_and_the_times() {
    let arena = Arena::new("stock");
    arena.provoke(UPDATE_ORIGIN_DIFFERS, Later::Remote);
    let shown = arena.pair.subscriber.query(
        "SELECT subname, relid, key, local_row ->> 'note', remote_row ->> 'val',
                local_commit_time < remote_commit_time AND remote_commit_time < detected_at
         FROM parallel_apply.conflicts",
    );
    assert_eq!(shown, r#"sub|t|{"id": 1}|local|remote|t"#);
}

#[test]
fn parallelism_invents_none() {
    let arena = Arena::new("stock");
    let Pair { publisher, subscriber } = &arena.pair;
    subscriber.set("deadlock_timeout", "1h");
    subscriber.reload();
    publisher.execute("INSERT INTO t VALUES (1001, 'a'), (1002, 'b'), (1003, 'c')");
    arena.subscription.wait_for_catch_up();

    // A tag passes from row to row, which the stream does not show. So two transactions run ahead
    // of the one that frees their tags, and each finds its tag taken.
    let mut blocker = subscriber.begin("SELECT FROM t WHERE id IN (1001, 1002) FOR KEY SHARE");
    publisher.execute("DELETE FROM t WHERE id IN (1001, 1002)");
    wait_for_blocked_worker(subscriber, &mut blocker);
    publisher.execute("INSERT INTO t VALUES (1004, 'a')");
    waits_of_workers(subscriber, 2);
    publisher.execute("UPDATE t SET tag = 'b' WHERE id = 1003");
    assert_eq!(waits_of_workers(subscriber, 3), ["dependency", "dependency", "lock"]);

    commit_each(
        publisher,
        500,
        "INSERT INTO t VALUES (i, 'new'); COMMIT;
         UPDATE t SET tag = 'old' || i % 3 WHERE id = i; COMMIT;
         UPDATE t SET id = -i WHERE id = i; COMMIT;
         DELETE FROM t WHERE id = 2 - i",
    );
    wait_for_receipt(&arena.subscription);
    drop(blocker);

    arena.subscription.wait_for_catch_up();
    pg_test::assert_same_rows(publisher, subscriber, "SELECT id, tag FROM t ORDER BY id");
    arena.subscription.assert_applied_by_extension();
    assert_eq!(subscriber.query("SELECT count(*) FROM parallel_apply.conflicts"), "0");
    subscriber.log().assert_lacks("conflict detected");
}

#[test]
fn each_conflict_of_a_backlog_is_reported_once() {
    let arena = Arena::new("apply_remote");
    let Pair { publisher, subscriber } = &arena.pair;
    arena.subscription.disable();
    subscriber.execute("INSERT INTO t SELECT generate_series(1, 300)");
    commit_each(
        publisher,
        300,
        "UPDATE t SET tag = NULL WHERE id = i - 1; INSERT INTO t VALUES (i, 'x')",
    );
    arena.subscription.enable();

    arena.subscription.wait_for_catch_up();
    pg_test::assert_same_rows(publisher, subscriber, "SELECT id, tag FROM t ORDER BY id");
    assert_eq!(subscriber.log().lines_with("conflict detected").len(), 300);
    let counts = "confl_insert_exists + confl_multiple_unique_conflicts";
    assert_eq!(arena.subscription.status(counts), "300");
}
