//! An index that is built while apply goes on has every row.
//!
//! A concurrent build takes no lock that would stop a writer. All that tells a worker to insert
//! into the new index is one invalidation, which may arrive in the middle of a change.

use pg_test::{Pair, Session, SqlState, assert_same_tables};

use super::{TOASTED, wait_for_waiter};
use crate::support::wait_for_blocked_worker;

const PLAIN: &str = "CREATE TABLE t (id int PRIMARY KEY, k int, body text);";
const PARTITIONED: &str =
    "CREATE TABLE t (id int PRIMARY KEY, k int, body text) PARTITION BY RANGE (id);
     CREATE TABLE part PARTITION OF t DEFAULT;";

/// Runs `build`, so that its index on `column` becomes ready for inserts during the last change
/// of a transaction, and so that more rows arrive once the build has stopped looking for any.
fn assert_build_misses_no_row(pair: &Pair, publication: &str, build: &str, column: &str) {
    let Pair { publisher, subscriber } = pair;
    let subscription = pair.subscription().publication(publication).create();
    publisher.execute("INSERT INTO t VALUES (1, 1, '')");
    subscription.wait_for_catch_up();
    let wait_for_phase = |phase| {
        subscriber.wait_for("SELECT phase FROM pg_stat_progress_create_index", phase);
    };
    let commit = |mut session: Session| session.execute("COMMIT");

    let mut writer = subscriber.begin("LOCK t IN ROW EXCLUSIVE MODE");
    let reader = subscriber.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    let build = subscriber.session().spawn(build);
    wait_for_waiter(subscriber, &mut writer);

    // Once it has the row, the worker locks the TOAST table, which takes in invalidations.
    let mut locker = subscriber.begin("SELECT FROM t FOR UPDATE");
    publisher.execute(&format!("UPDATE t SET body = {TOASTED}"));
    wait_for_blocked_worker(subscriber, &mut locker);
    commit(writer);
    wait_for_phase("waiting for writers before validation");
    commit(locker);
    wait_for_phase("waiting for old snapshots");

    for id in 2..=4 {
        publisher.execute(&format!("INSERT INTO t VALUES ({id}, {id}, '')"));
        subscription.wait_for_catch_up();
    }
    commit(reader);
    build.wait();

    let indexed = subscriber.query(&format!(
        "SET enable_seqscan = off;
         SELECT array_agg({column} ORDER BY {column}) FROM t WHERE {column} > 0"
    ));
    assert_eq!(indexed, "{1,2,3,4}");
    subscription.assert_converges();
    subscription.assert_no_apply_error();
}

fn pair_with(tables: &str) -> Pair {
    let pair = Pair::start();
    pair.execute_on_both(tables);
    pair
}

#[test]
fn a_new_index_misses_no_row() {
    let build = "CREATE INDEX CONCURRENTLY ON t (k)";
    assert_build_misses_no_row(&pair_with(PLAIN), "FOR ALL TABLES", build, "k");
}

#[test]
fn a_rebuilt_index_misses_no_row() {
    let pair = pair_with(&format!("{PLAIN} CREATE INDEX by_k ON t (k)"));
    assert_build_misses_no_row(&pair, "FOR ALL TABLES", "REINDEX INDEX CONCURRENTLY by_k", "k");
}

#[test]
fn a_rebuilt_primary_key_misses_no_row() {
    let build = "REINDEX INDEX CONCURRENTLY t_pkey";
    assert_build_misses_no_row(&pair_with(PLAIN), "FOR ALL TABLES", build, "id");
}

#[test]
fn the_rebuilt_key_of_a_published_partition_misses_no_row() {
    let build = "REINDEX INDEX CONCURRENTLY part_pkey";
    assert_build_misses_no_row(&pair_with(PARTITIONED), "FOR ALL TABLES", build, "id");
}

#[test]
fn a_new_index_of_a_partition_misses_no_routed_row() {
    let publication = "FOR ALL TABLES WITH (publish_via_partition_root)";
    let build = "CREATE INDEX CONCURRENTLY ON part (k)";
    assert_build_misses_no_row(&pair_with(PARTITIONED), publication, build, "k");
}

/// Stock apply is no guide here: it takes the first index, whether that is valid or not.
#[test]
fn rows_without_a_key_are_not_looked_for_in_an_index_that_is_unfinished() {
    for (schema, leaf) in
        [("", "t"), ("PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF t DEFAULT", "part")]
    {
        let pair = Pair::start();
        let table = "CREATE TABLE t (id int, k int)";
        pair.publisher.execute(&format!(
            "{table}; ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 0), (2, 0)"
        ));
        pair.subscriber.execute(&format!("{table} {schema}"));
        let subscription = pair.subscription().with("disable_on_error = true").create();
        let error =
            pair.subscriber.error(&format!("CREATE UNIQUE INDEX CONCURRENTLY ON {leaf} (k)"));
        assert_eq!(*error.code(), SqlState::UNIQUE_VIOLATION);

        pair.publisher.execute("UPDATE t SET k = 1 WHERE id = 1");
        subscription.wait_for_catch_up();
        pair.subscriber.execute(&format!("CREATE INDEX by_id ON {leaf} (id)"));
        pair.publisher.execute("DELETE FROM t WHERE id = 2");

        subscription.wait_for_catch_up();
        assert_same_tables(&pair.publisher, &pair.subscriber, &["t"]);
        subscription.assert_applied_by_extension();
        pair.subscriber.wait_until(
            "SELECT idx_scan > 0 FROM pg_stat_user_indexes WHERE indexrelname = 'by_id'",
        );
    }
}
