//! Once stock apply has written to a table, it goes on doing so when the subscriber swaps the table
//! for another or renames its schema. So must every worker, whichever of them has seen the table.

use pg_test::{Pair, assert_same_tables};

use super::{ITEMS, WORKER_COUNT, apply_on_worker, patient};
use crate::support::{block_a_worker, flush_wal, wait_for_blocked_worker, wait_for_receipt};
use crate::twins::Twins;

const SWAP: &str = "CREATE TABLE t_new (LIKE t INCLUDING ALL);
                    INSERT INTO t_new TABLE t;
                    ALTER TABLE t RENAME TO t_old;
                    ALTER TABLE t_new RENAME TO t;";

/// Twins with `table`, which only the worker with this `number` has seen.
fn twins_with(table: &str, number: u32) -> Twins {
    let setup = format!("{ITEMS} CREATE SCHEMA s; CREATE TABLE {table} (id serial PRIMARY KEY);");
    let twins = Twins::with(patient(), &setup, &setup, "copy_data = false");
    apply_on_worker(&twins.parallel, number, &format!("INSERT INTO {table} DEFAULT VALUES"));
    twins.assert_agree();
    twins
}

/// Begins with the last worker, so that the first has no chance to look at the table for it.
fn insert_on_each_worker(twins: &Twins, table: &str) {
    for worker in (0..WORKER_COUNT).rev() {
        apply_on_worker(&twins.parallel, worker, &format!("INSERT INTO {table} DEFAULT VALUES"));
    }
    twins.stock.wait_for_catch_up();
}

fn assert_changes_follow(swap: &str) {
    let twins = twins_with("t", 0);
    twins.execute_on_subscribers(swap);

    insert_on_each_worker(&twins, "t");

    twins.assert_agree();
    assert_same_tables(&twins.publisher, &twins.parallel.subscriber, &["t"]);
    twins.parallel.subscriber.log().assert_lacks("is not part of subscription");
}

#[test]
fn a_table_that_is_swapped_in_gets_the_changes() {
    assert_changes_follow(SWAP);
}

#[test]
fn a_table_that_replaces_a_dropped_one_gets_the_changes() {
    assert_changes_follow(&format!("{SWAP} DROP TABLE t_old CASCADE"));
}

/// The publisher describes a table again before it truncates it.
#[test]
fn a_table_that_is_swapped_in_is_warned_of_once_it_is_described_again() {
    let twins = twins_with("t", 0);
    twins.execute_on_subscribers(SWAP);

    twins.publisher.psql("TRUNCATE t; INSERT INTO t DEFAULT VALUES");

    twins.assert_agree();
    twins.parallel.subscriber.log().wait_for("\"public.t\" is not part of subscription");
}

#[test]
fn a_table_that_is_made_anew_and_copied_again_gets_each_row_once() {
    let table = "CREATE TABLE t (id int);";
    let twins = Twins::start(table, table, "");
    twins.publisher.execute("INSERT INTO t VALUES (1)");
    twins.assert_agree();

    twins.execute_on_subscribers(&format!("DROP TABLE t; {table}"));
    twins.publisher.psql("ALTER TABLE t SET (fillfactor = 90); INSERT INTO t VALUES (2)");
    twins.assert_agree();
    for twin in twins.both() {
        twin.alter("REFRESH PUBLICATION");
        twin.wait_for_sync();
    }

    twins.parallel.assert_converges();
}

#[test]
fn a_change_that_arrives_while_no_table_has_the_name_goes_to_the_next() {
    let twins = twins_with("t", 0);
    let Twins { parallel, publisher, .. } = &twins;
    let blocker = block_a_worker(parallel);
    // It runs alone, so what follows it stays with the leader.
    publisher.execute("TRUNCATE other");

    parallel.subscriber.execute("CREATE TABLE t_new AS TABLE t; ALTER TABLE t RENAME TO t_old");
    publisher.execute("INSERT INTO t DEFAULT VALUES");
    wait_for_receipt(parallel);
    parallel.subscriber.execute("ALTER TABLE t_new RENAME TO t");
    drop(blocker);

    parallel.wait_for_catch_up();
    assert_same_tables(publisher, &parallel.subscriber, &["t"]);
    parallel.assert_applied_by_extension();
}

#[test]
fn a_stream_goes_whole_to_the_table_that_is_subscribed_when_it_commits() {
    let setup = "CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY);";
    let twins = Twins::start(setup, setup, "streaming = on");
    let mut stream = twins.publisher.begin("INSERT INTO s.t SELECT generate_series(1, 2000)");
    flush_wal(&twins.publisher);
    twins.parallel.subscriber.wait_until("SELECT count(*) > 0 FROM pg_ls_tmpdir()");

    twins.execute_on_subscribers(&format!("ALTER SCHEMA s RENAME TO old; {setup}"));
    for twin in twins.both() {
        twin.alter("REFRESH PUBLICATION WITH (copy_data = false)");
    }
    stream.execute("INSERT INTO s.t SELECT generate_series(2001, 4000); COMMIT");

    for twin in twins.both() {
        twin.wait_for_catch_up();
        assert_same_tables(&twins.publisher, &twin.subscriber, &["s.t"]);
    }
    twins.parallel.assert_applied_by_extension();
}

/// Stock apply is no guide here: it fails on what it remembers of the partition.
#[test]
fn a_partition_follows_the_table_that_replaces_the_publishers() {
    let pair = Pair::start();
    let create = |columns| format!("CREATE TABLE t (id int PRIMARY KEY, {columns});");
    pair.publisher.execute(&create("a int"));
    pair.subscriber.execute(
        "CREATE TABLE t (own text DEFAULT 'mine', id int PRIMARY KEY, a int, b int, c int)
           PARTITION BY RANGE (id);
         CREATE TABLE part PARTITION OF t DEFAULT",
    );
    let subscription = pair.subscription().workers(1).with("disable_on_error = true").create();
    for (id, columns) in [(1, "a int, b int"), (2, "a int"), (3, "b int, c int, a int")] {
        pair.subscriber.execute("ALTER TABLE part SET (fillfactor = 90)");
        pair.publisher.psql(&format!(
            "DROP TABLE t; {} INSERT INTO t (id) VALUES ({id}); UPDATE t SET a = 7;",
            create(columns)
        ));
        subscription.wait_for_catch_up();
        assert_eq!(
            pair.subscriber.query(&format!("SELECT * FROM t WHERE id = {id}")),
            format!("mine|{id}|7||")
        );
    }
    subscription.assert_applied_by_extension();
}

#[test]
fn a_table_gets_its_changes_after_its_schema_is_renamed() {
    let twins = twins_with("s.t", 0);
    twins.execute_on_subscribers("ALTER SCHEMA s RENAME TO renamed");

    insert_on_each_worker(&twins, "s.t");
    twins.publisher.psql("ALTER SCHEMA s RENAME TO renamed; INSERT INTO renamed.t DEFAULT VALUES");

    twins.assert_agree();
    assert_same_tables(&twins.publisher, &twins.parallel.subscriber, &["renamed.t"]);
}

#[test]
fn the_first_worker_follows_a_renamed_schema_that_only_another_has_seen() {
    let twins = twins_with("s.t", 1);
    twins.execute_on_subscribers("ALTER SCHEMA s RENAME TO renamed");

    twins.publisher.execute("INSERT INTO s.t DEFAULT VALUES");

    twins.assert_agree();
    assert_eq!(twins.parallel.subscriber.query("SELECT count(*) FROM renamed.t"), "2");
}

/// Each of the publisher's tables has an entry in core's map, which invalidates only one of them.
#[test]
fn a_table_that_many_have_led_to_is_replaced_while_a_worker_waits() {
    const REPLACE: &str = "DROP TABLE IF EXISTS t; CREATE TABLE t (id int)";
    let pair = Pair::start();
    pair.execute_on_both(REPLACE);
    let subscription = pair.subscription().with("copy_data = false").workers(1).create();
    for _ in 0..3 {
        for _ in 0..8 {
            pair.publisher.execute(REPLACE);
            pair.publisher.execute("INSERT INTO t VALUES (1)");
        }
        subscription.wait_for_catch_up();
        let mut ddl = pair.subscriber.begin(REPLACE);
        pair.publisher.execute("INSERT INTO t VALUES (2)");
        wait_for_blocked_worker(&pair.subscriber, &mut ddl);
        ddl.execute("COMMIT");
        subscription.wait_for_catch_up();
        assert_eq!(subscription.status("retries, last_error"), "0|");
    }
    subscription.assert_applied_by_extension();
}
