//! A worker remembers where its rows are, and so need not pass their dead versions.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use pg_test::{Pair, Subscription};

use crate::support::commit_each;
use crate::twins::Twins;

/// Seven of its rows fill a page.
const TABLE: &str = "
    CREATE TABLE t (id int PRIMARY KEY, code text UNIQUE, val int DEFAULT 0, pad char(1000) DEFAULT '')
      WITH (autovacuum_enabled = off);
    ALTER TABLE t ALTER pad SET STORAGE PLAIN;
    INSERT INTO t SELECT n, 'c' || n FROM generate_series(1, 40) n;";

const SNAPSHOT: &str = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1";

fn start(workers: u32) -> (Pair, Subscription) {
    let pair = Pair::start();
    pair.execute_on_both(TABLE);
    let subscription = pair.subscription().with("copy_data = false").workers(workers);
    let subscription = subscription.option("group_transactions", "off").create();
    (pair, subscription)
}

#[test]
fn an_update_reads_few_pages_however_many_versions_its_row_has() {
    const UPDATES: u32 = 3000;
    let (pair, subscription) = start(4);
    let _long_query = pair.subscriber.begin(SNAPSHOT);

    commit_each(&pair.publisher, UPDATES, "UPDATE t SET val = i WHERE id = 1");
    subscription.wait_for_catch_up();

    let counted = format!("SELECT n_tup_upd >= {UPDATES} FROM pg_stat_user_tables");
    pair.subscriber.wait_until(&counted);
    let pages: u32 = pair.subscriber.value("SELECT heap_blks_hit FROM pg_statio_user_tables");
    // By way of the index it would be over 200.
    assert!(pages / UPDATES < 25, "{pages} pages for {UPDATES} updates");
    subscription.assert_converges();
}

#[test]
fn a_place_that_has_another_row_or_is_gone_misleads_nothing() {
    let (pair, subscription) = start(1);
    let refill = |empty: &str, order: &str| {
        format!(
            "CREATE TEMP TABLE rows AS TABLE t; {empty}; INSERT INTO t TABLE rows ORDER BY {order};"
        )
    };
    let disturbances = [
        refill("DELETE FROM t; VACUUM t", "id DESC"),
        refill("DELETE FROM t; VACUUM (TRUNCATE off) t", "id"),
        refill("TRUNCATE t", "id DESC"),
        "UPDATE t SET val = val; UPDATE t SET val = val".to_owned(),
        "BEGIN; UPDATE t SET val = -1; ROLLBACK".to_owned(),
        // The rows trade places and keys, and so a row's later version has another key.
        "UPDATE t SET id = -id, code = -id; UPDATE t SET id = 41 + id, code = 'c' || 41 + id"
            .to_owned(),
        "VACUUM FULL t".to_owned(),
        "CLUSTER t USING t_code_key".to_owned(),
        "ALTER TABLE t ALTER id TYPE int8".to_owned(),
    ];
    for (round, disturbance) in disturbances.iter().enumerate() {
        // Many versions put the last ones on pages that a smaller table lacks.
        let long_query = pair.subscriber.begin(SNAPSHOT);
        commit_each(&pair.publisher, 200, "UPDATE t SET val = 0 WHERE id = 1 + i * 7 % 40");
        subscription.wait_for_catch_up();
        drop(long_query);
        pair.subscriber.psql(disturbance);

        let update = format!("UPDATE t SET val = i + {round} WHERE id = 1 + i * 7 % 40");
        commit_each(&pair.publisher, 40, &update);
        subscription.assert_converges();
    }
    subscription.assert_no_apply_error();
    assert_eq!(subscription.status("confl_update_missing, retries"), "0|0");
}

#[test]
fn a_remembered_row_that_was_deleted_or_given_another_key_is_missing() {
    let (pair, subscription) = start(1);
    commit_each(&pair.publisher, 6, "UPDATE t SET val = i WHERE id = 1 + i % 2 * 2");
    subscription.wait_for_catch_up();
    pair.subscriber.execute("DELETE FROM t WHERE id = 1; UPDATE t SET id = 99 WHERE id = 3");

    commit_each(&pair.publisher, 2, "UPDATE t SET val = 7 WHERE id = 1 + i % 2 * 2");

    subscription.wait_for_status("confl_update_missing = 2");
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM t WHERE val = 7"), "0");
}

/// VACUUM passes over a page that is pinned, and cuts off the one to which a dead version there points.
#[test]
fn a_dead_version_may_point_past_the_end_of_the_table() {
    let pair = Pair::start();
    pair.execute_on_both(
        "CREATE TABLE t (id int PRIMARY KEY, val int, pad text) WITH (autovacuum_enabled = off);
         ALTER TABLE t ALTER pad SET STORAGE PLAIN;
         INSERT INTO t VALUES (1, 0, ''), (2, 0, repeat('x', 3000))",
    );
    let subscription = pair.subscription().with("copy_data = false").workers(1).create();
    let subscriber = &pair.subscriber;
    pair.publisher.execute("UPDATE t SET val = 1 WHERE id = 1");
    subscription.wait_for_catch_up();
    // This VACUUM removes nothing, but leaves the first page unmarked for pruning.
    let mut long_query = subscriber.begin(SNAPSHOT);
    subscriber.psql(
        "UPDATE t SET pad = repeat('y', 7000) WHERE id = 1; DELETE FROM t WHERE id = 1; VACUUM t",
    );
    long_query.execute("ROLLBACK");

    // The reader's lock would keep the table from being shortened, so it leaves in between.
    let reader =
        subscriber.begin("SET enable_seqscan = off; DECLARE c CURSOR FOR SELECT FROM t WHERE ctid = '(0,2)'; FETCH c");
    let vacuum = subscriber.session().spawn("VACUUM (INDEX_CLEANUP on) t");
    subscriber.wait_for("SELECT phase FROM pg_stat_progress_vacuum", "truncating heap");
    drop(reader);
    vacuum.wait();
    assert_eq!(subscriber.query("SELECT pg_relation_size('t')"), "8192");
    pair.publisher.execute("UPDATE t SET val = 2 WHERE id = 1");

    subscription.wait_for_status("confl_update_missing = 1");
    assert_eq!(subscription.status("retries, last_error"), "0|");
}

#[test]
fn a_hot_row_that_takes_a_unique_value_of_another_stops_apply() {
    // Each version has a page of its own.
    let table = TABLE.replace("char(1000)", "char(5000)");
    let local = format!("{table} INSERT INTO t VALUES (0, 'local');");
    let twins = Twins::start(&table, &local, "copy_data = false");
    twins.parallel.set_option("group_transactions", "off");
    twins.parallel.wait_for_status("NOT grouping_active");
    let _long_queries = twins.both().map(|twin| twin.subscriber.begin(SNAPSHOT));
    commit_each(&twins.publisher, 20, "UPDATE t SET val = i WHERE id = 1");
    twins.assert_agree();

    twins.assert_same_error("UPDATE t SET code = 'local' WHERE id = 1", "t_code_key");
}

#[test]
fn no_local_session_gets_the_unique_value_of_a_row_that_keeps_moving() {
    let (pair, subscription) = start(4);
    pair.subscriber.execute("ALTER TABLE t SET (fillfactor = 10)");
    let is_over = AtomicBool::new(false);

    thread::scope(|scope| {
        let load = scope.spawn(|| {
            commit_each(&pair.publisher, 2000, "UPDATE t SET val = i WHERE id = 1");
            subscription.wait_for_catch_up();
        });
        // It frees earlier pages, to which the row can then move back.
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                pair.subscriber.execute("VACUUM (TRUNCATE off) t");
            }
        });
        let mut rival = pair.subscriber.session();
        while !load.is_finished() {
            _ = rival.try_rows("INSERT INTO t VALUES (0, 'c1')");
            _ = rival.try_rows("INSERT INTO t VALUES (1, 'c0')");
        }
        is_over.store(true, Relaxed);
    });

    subscription.assert_converges();
    subscription.assert_no_apply_error();
}
