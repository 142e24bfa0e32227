//! All workers together hold no more locks than stock apply does for one transaction, or else a
//! quarter of the lock table. The rest is for local sessions.

use pg_test::{Config, Database, Pair, Session};

use super::{ITEMS, patient, wait_for_waiter};
use crate::support::{WORKERS, commit_each, flush_wal, streaming_publisher, wait_for_receipt};
use crate::twins::Twins;

/// How often a backlog writes to each table.
const ROUNDS: u32 = 4;

fn small_lock_table() -> Config {
    patient()
        .set("max_locks_per_transaction", 16)
        .set("max_connections", 20)
        .set("max_worker_processes", 12)
        .set("max_wal_senders", 4)
        .set("max_prepared_transactions", 0)
        // PostgreSQL 18 keeps this many slots for them in any case.
        .set("autovacuum_max_workers", 16)
}

/// The number of objects that the lock table is sized for.
fn lock_table_size(subscriber: &Database) -> u32 {
    subscriber.value(
        "SELECT current_setting('max_locks_per_transaction')::int * sum(setting::int)
         FROM pg_settings
         WHERE name IN ('max_connections', 'max_worker_processes', 'max_wal_senders',
                        'autovacuum_max_workers')",
    )
}

/// Counts the locks on relations of the processes that `pids` selects.
fn locks(session: &mut Session, pids: &str) -> u32 {
    session.value(&format!(
        "SELECT count(*) FROM pg_locks WHERE locktype = 'relation' AND pid IN ({pids})"
    ))
}

/// A script that runs `statement` with `%1$s` going from 0 to below `count`.
fn for_each(count: u32, statement: &str) -> String {
    format!("SELECT format($${statement}$$, g) FROM generate_series(0, {count} - 1) g \\gexec\n")
}

/// Applies backlogs in which each transaction writes to all, a third, or a few of `tables`.
/// `insert` writes a row with the id `%2$s` to the table with the number `%1$s`.
fn assert_locks_are_bounded(tables: u32, publisher: &str, subscriber: &str, insert: &str) {
    let twins = Twins::with(
        small_lock_table(),
        &format!("{ITEMS} CREATE SEQUENCE ids; {publisher}"),
        &format!("{ITEMS} {subscriber}"),
        "copy_data = false, streaming = off",
    );
    let Twins { stock, parallel, publisher, .. } = &twins;
    let size = lock_table_size(&parallel.subscriber);

    for span in [tables, tables / 3, 5] {
        // The first transaction is held up at its end, while later ones get as far as they may.
        let [mut stock_blocker, mut blocker] = twins.both().map(|twin| {
            twin.disable();
            twin.subscriber.begin("SELECT FROM item FOR UPDATE")
        });
        let transaction = format!(
            "FOR n IN i * {span} .. (i + 1) * {span} - 1 LOOP
               EXECUTE format($insert${insert}$insert$, n % {tables}, nextval('ids'));
             END LOOP;
             UPDATE item SET val = val + 1 WHERE i = 1"
        );
        commit_each(publisher, ROUNDS * tables / span, &transaction);
        let end = publisher.query("SELECT pg_current_wal_lsn()");

        stock.enable();
        let stock_pid = wait_for_waiter(&stock.subscriber, &mut stock_blocker);
        let stock_locks = locks(&mut stock.subscriber.session(), &stock_pid.to_string());
        drop(stock_blocker);

        // The margin is for the indexes of the tables that are open at the moment.
        let allowed = stock_locks.max(size / 4) + size / 16;
        let mut local = parallel.subscriber.session();
        let mut watch_until = |query: &str| {
            pg_test::wait_until(query, || {
                let is_over = local.query(query) == "t";
                let held = locks(&mut local, &format!("SELECT pid FROM {WORKERS}"));
                assert!(
                    held <= allowed,
                    "{held} locks of {size}, and {stock_locks} under stock, for {span} tables"
                );
                local.execute(&format!(
                    "SELECT count(pg_advisory_xact_lock(g)) FROM generate_series(1, {size} / 2) g"
                ));
                is_over
            });
        };
        parallel.enable();
        wait_for_waiter(&parallel.subscriber, &mut blocker);
        wait_for_receipt(parallel);
        watch_until("SELECT bool_and(state <> 'applying') FROM parallel_apply.workers");
        drop(blocker);
        watch_until(&parallel.select(&format!("applied_lsn >= '{end}'"), "parallel_apply.status"));
        stock.wait_for_catch_up();
    }
    twins.assert_agree();
}

#[test]
fn transactions_on_many_tables_leave_room() {
    let tables = for_each(240, "CREATE TABLE t%1$s (id int PRIMARY KEY)");
    assert_locks_are_bounded(240, &tables, &tables, "INSERT INTO t%1$s VALUES (%2$s)");
}

#[test]
fn transactions_on_many_toast_tables_leave_room() {
    let tables =
        for_each(81, "CREATE TABLE t%1$s (id int PRIMARY KEY, body text STORAGE EXTERNAL)");
    let insert = "INSERT INTO t%1$s VALUES (%2$s, repeat('x', 2100))";
    assert_locks_are_bounded(81, &tables, &tables, insert);
}

#[test]
fn transactions_on_many_partitions_leave_room() {
    let table = "CREATE TABLE t (part int, id int, PRIMARY KEY (part, id))";
    let partitions = for_each(240, "CREATE TABLE t%1$s PARTITION OF t FOR VALUES IN (%1$s)");
    assert_locks_are_bounded(
        240,
        &format!("{table};"),
        &format!("{table} PARTITION BY LIST (part); {partitions}"),
        "INSERT INTO t VALUES (%1$s, %2$s)",
    );
}

#[test]
fn a_stream_on_many_tables_holds_no_locks_until_it_commits() {
    let pair = Pair::with(streaming_publisher(), small_lock_table().preload());
    for node in [&pair.publisher, &pair.subscriber] {
        node.psql(&for_each(240, "CREATE TABLE t%1$s (id int PRIMARY KEY)"));
    }
    let subscription = pair.subscription().with("copy_data = false, streaming = parallel").create();

    let mut stream = pair.publisher.begin(
        "DO $$ BEGIN FOR n IN 0..239 LOOP
           EXECUTE format('INSERT INTO t%s SELECT generate_series(1, 10)', n);
         END LOOP; END $$",
    );
    flush_wal(&pair.publisher);

    subscription.wait_for_status("retries = 1");
    let workers = format!("SELECT pid FROM {WORKERS}");
    assert_eq!(locks(&mut pair.subscriber.session(), &workers), 0);
    stream.execute("COMMIT");
    subscription.assert_converges();
}
