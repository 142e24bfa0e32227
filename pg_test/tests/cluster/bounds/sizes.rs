//! Loads that are large in one way or another. A soak run has them at full size.

use pg_test::{Footprint, Pair, Shutdown, wait_until};

use super::meter::Meter;
use super::{WORKERS, add_virtual_columns, size, start_pair, subscribe};
use crate::support::{self, block_a_worker, commit_each, flush_wal};

fn one_large_transaction(streaming: &str) {
    let (rows, width) = (size(60_000, 3_000_000), size(1000, 20));
    let pair = start_pair();
    pair.publisher.set("logical_decoding_work_mem", "4MB");
    pair.publisher.reload();
    let subscription = subscribe(&pair, &format!("streaming = {streaming}"));
    let mut meter = Meter::new(&pair.subscriber);

    pair.publisher.execute(&format!(
        "INSERT INTO wide SELECT generate_series(1, {rows}), repeat('x', {width});
         UPDATE wide SET filler = 'updated' WHERE id % 20 = 0;
         DELETE FROM wide WHERE id % 20 = 1"
    ));

    meter.watch(&subscription);
    meter.assert_within_limit(0);
    subscription.assert_converges();
    let was_streamed = "SELECT stream_txns > 0 FROM pg_stat_replication_slots";
    pair.publisher.wait_for(was_streamed, if streaming == "off" { "f" } else { "t" });
}

#[test]
fn a_large_transaction_that_is_not_streamed() {
    one_large_transaction("off");
}

#[test]
fn a_large_transaction_that_is_spooled() {
    one_large_transaction("on");
}

#[test]
fn a_large_transaction_that_is_applied_as_it_arrives() {
    one_large_transaction("parallel");
}

#[test]
fn index_entries_that_wait_to_be_sorted() {
    let pair = start_pair();
    // These values are just too short to be compressed in an index.
    pair.subscriber
        .execute(&"CREATE INDEX ON wide ((repeat(filler, 500) COLLATE \"C\"));".repeat(4));
    let subscription = subscribe(&pair, "streaming = off");
    let mut meter = Meter::new(&pair.subscriber);

    pair.publisher.execute("INSERT INTO wide SELECT generate_series(1, 45000), 'x'");

    meter.watch(&subscription);
    meter.assert_within_limit(0);
    subscription.assert_converges();
}

#[test]
fn virtual_columns_that_must_not_be_null_since_18() {
    let pair = start_pair();
    add_virtual_columns(&pair.subscriber);
    let subscription = subscribe(&pair, "streaming = off");
    let mut meter = Meter::new(&pair.subscriber);

    pair.publisher.execute("INSERT INTO wide SELECT generate_series(1, 20000), 'x'");

    meter.watch(&subscription);
    meter.assert_within_limit(0);
    assert_eq!(pair.subscriber.value::<u32>("SELECT count(v0) FROM wide"), 20_000);
    subscription.assert_applied_by_extension();
}

#[test]
fn a_value_larger_than_the_limit() {
    // On its way from the socket to the table, libpq makes two and a worker three.
    const COPIES: u64 = 5;
    let megabytes = size(20, 200);
    for streaming in ["off", "parallel"] {
        let pair = start_pair();
        pair.execute_on_both("ALTER TABLE wide ALTER filler SET STORAGE EXTERNAL");
        let subscription = subscribe(&pair, &format!("streaming = {streaming}"));
        let mut meter = Meter::new(&pair.subscriber);

        pair.publisher
            .execute(&format!("INSERT INTO wide VALUES (1, repeat(md5(''), {megabytes} << 15))"));
        pair.publisher.execute("INSERT INTO wide VALUES (2, 'small')");

        meter.watch(&subscription);
        let value_kb = u64::from(megabytes) << 10;
        meter.assert_within_limit(COPIES * value_kb);
        subscription.assert_converges();
        // libpq never shrinks its input buffer.
        meter.wait_to_shrink(value_kb);
    }
}

/// Leaves the lock table room for some 400 locks.
fn shrink_lock_table(pair: &Pair) {
    for (name, value) in [
        ("max_locks_per_transaction", 10),
        ("max_connections", 10),
        ("max_worker_processes", 12),
        ("max_wal_senders", 0),
        ("max_prepared_transactions", 0),
    ] {
        pair.subscriber.set(name, value);
    }
    pair.subscriber.restart(Shutdown::Fast);
}

#[test]
fn ten_thousand_subtransactions() {
    let pair = start_pair();
    shrink_lock_table(&pair);
    let subscription = subscribe(&pair, "streaming = parallel");
    let mut meter = Meter::new(&pair.subscriber);

    pair.publisher.execute(
        "DO $$ BEGIN FOR i IN 1..10000 LOOP
           BEGIN
             INSERT INTO wide VALUES (i, repeat('x', 500));
             IF i % 3 = 0 THEN RAISE 'undone'; END IF;
           EXCEPTION WHEN raise_exception THEN END;
         END LOOP; END $$",
    );

    meter.watch(&subscription);
    meter.assert_within_limit(0);
    subscription.assert_converges();
    pair.publisher.wait_until("SELECT stream_txns > 0 FROM pg_stat_replication_slots");
}

/// PL/pgSQL that runs `statement` with `i` in the place of its `%s`.
fn on_table(statement: &str) -> String {
    format!("EXECUTE format('{statement}', i)")
}

#[test]
fn thousands_of_tables() {
    let tables = size(600, 5000);
    let pair = start_pair();
    for node in [&pair.publisher, &pair.subscriber] {
        commit_each(node, tables, &on_table("CREATE TABLE t%s (id int PRIMARY KEY)"));
    }
    pair.subscriber.execute("INSERT INTO item VALUES (0)");
    let subscription = subscribe(&pair, "streaming = off, copy_data = false");

    // What PostgreSQL's catalog caches take in a process that writes to all the tables.
    let mut session = pair.subscriber.session();
    let pid = session.pid();
    let private_kb = || Footprint::of(pid).unwrap().private_kb;
    let before = private_kb();
    (1..=tables).for_each(|table| session.execute(&format!("DELETE FROM t{table} WHERE id = 0")));
    let caches_kb = (private_kb() - before) * u64::from(WORKERS + 1);

    let mut meter = Meter::new(&pair.subscriber);
    let insert = on_table("INSERT INTO t%s VALUES (0)");
    pair.publisher
        .execute(&format!("DO $$ BEGIN FOR i IN 1..{tables} LOOP {insert}; END LOOP; END $$"));
    meter.watch(&subscription);
    meter.assert_within_limit(caches_kb);

    commit_each(&pair.publisher, tables, &on_table("UPDATE t%s SET id = 1"));
    meter.watch(&subscription);
    meter.assert_within_limit(caches_kb);
    subscription.assert_converges();
}

#[test]
fn groups_stay_within_the_lock_table() {
    const TABLES: u32 = 50;
    const TRANSACTIONS: u32 = 40 * TABLES;
    let pair = start_pair();
    for node in [&pair.publisher, &pair.subscriber] {
        let create = "CREATE TABLE t%s (id int PRIMARY KEY, fixed int, val int)";
        commit_each(node, TABLES, &on_table(create));
    }
    commit_each(&pair.publisher, TABLES, &on_table("INSERT INTO t%s VALUES (0)"));
    let subscription = subscribe(&pair, "streaming = off");
    subscription.disable();
    // Groups are bounded by time too. An index that no update changes costs a lock, and little time.
    commit_each(
        &pair.subscriber,
        TABLES,
        &vec![on_table("CREATE INDEX ON t%s (fixed)"); 20].join(";"),
    );
    shrink_lock_table(&pair);
    let update = format!("EXECUTE format('UPDATE t%s SET val = %s', 1 + i % {TABLES}, i)");
    commit_each(&pair.publisher, TRANSACTIONS, &update);

    subscription.enable();

    let locks = format!("SELECT count(*) FROM pg_locks NATURAL JOIN {}", support::WORKERS);
    let mut session = pair.subscriber.session();
    wait_until("the transactions", || {
        let held: u32 = session.value(&locks);
        assert!(held <= 400, "the workers hold {held} locks");
        subscription.counter("transactions") >= TRANSACTIONS.into()
    });
    subscription.assert_converges();
    // A group that found no room for a lock would have been redone.
    assert_eq!(subscription.status("retries, commits < transactions"), "0|t");
}

#[test]
fn a_blocked_worker_under_a_fast_publisher() {
    let transactions = size(15_000, 150_000);
    let pair = start_pair();
    let subscription = subscribe(&pair, "streaming = off");
    let mut meter = Meter::new(&pair.subscriber);
    let blocker = block_a_worker(&subscription);

    let insert = "INSERT INTO wide SELECT generate_series(4 * i, 4 * i + 3), repeat('x', 1000)";
    commit_each(&pair.publisher, transactions, insert);
    flush_wal(&pair.publisher);
    pair.publisher.wait_until(
        "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'WalSenderWriteData'",
    );
    drop(blocker);

    meter.watch(&subscription);
    meter.assert_within_limit(0);
    subscription.assert_converges();
}
