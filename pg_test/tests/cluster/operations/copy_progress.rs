//! The views and `diagnose()` show an initial copy: its phases, its failures and what holds it back.

use std::thread;

use pg_test::{Config, Database, Node, Pair, Shutdown, Subscription};

use super::as_monitor;
use super::diagnose::{hint_for, select, statement_in, wait_until_gone};
use crate::support::wait_for_blocked_worker;

const ROWS: u32 = 100_000;

/// Unlike `copy_workers`, it also counts those to which a sync worker that is held gives no part.
const COPY_WORKERS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'parallel_apply copy worker'";

/// A subscriber on which the extension copies every table, and stops at `failpoint`.
fn holding_at(failpoint: &str) -> Config {
    Config::preloaded()
        .set("parallel_apply.min_parallel_copy_size", 0)
        .set("parallel_apply.failpoints", format!("{failpoint}=hold"))
}

fn set_failpoints(subscriber: &Node, failpoints: &str) {
    subscriber.set("parallel_apply.failpoints", failpoints);
    subscriber.reload();
}

/// A pair with a table `big`, which has [`ROWS`] rows on the publisher.
fn pair_with_big_table(publisher: Config, subscriber: Config) -> Pair {
    let pair = Pair::with(publisher, subscriber);
    pair.execute_on_both("CREATE TABLE big (id serial PRIMARY KEY, val int)");
    pair.publisher
        .execute(&format!("INSERT INTO big (val) SELECT generate_series(1, {ROWS}); ANALYZE big"));
    pair
}

fn pair_with_tables(count: u32, subscriber: Config) -> Pair {
    let pair = Pair::with(Config::stock(), subscriber);
    for table in 1..=count {
        pair.execute_on_both(&format!("CREATE TABLE t{table} (id int PRIMARY KEY)"));
        pair.publisher.execute(&format!("INSERT INTO t{table} VALUES (1)"));
    }
    pair
}

fn start_copy(pair: &Pair) -> Subscription {
    let subscription = pair.subscription().create_disabled();
    subscription.enable();
    subscription
}

fn tables(columns: &str) -> String {
    format!("SELECT {columns} FROM parallel_apply.tables")
}

/// The statements in a hint that goes on after them.
fn statements_in(hint: &str) -> &str {
    statement_in(hint.split(", and ").next().unwrap())
}

#[track_caller]
fn wait_for_sync_workers(subscriber: &Database, count: u32) {
    let workers = "SELECT count(relid) FROM pg_stat_subscription";
    subscriber.wait_for(workers, &count.to_string());
}

#[test]
fn each_phase_is_shown_and_none_makes_a_reader_wait() {
    let pair = pair_with_big_table(Config::stock(), holding_at("copy_rows"));
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    let subscription = pair.subscription().create_disabled();
    let monitor = as_monitor(subscriber);
    let progress = tables("sync_state, rows_copied, rows_estimated, copy_workers, sync_error");
    assert_eq!(monitor.query(&progress), "waiting||||");

    subscription.enable();
    let under_way = format!("rows_copied BETWEEN 1 AND {ROWS} - 1 AND copy_workers > 0");
    monitor.wait_for(&tables(&format!("sync_state, {under_way}")), "copying|t");
    assert_eq!(subscription.status("tables_ready, tables_total"), "0|1");

    set_failpoints(subscriber, "copy_after_indexes=hold");
    subscriber.wait_until(
        "SELECT granted FROM pg_locks
         WHERE relation = 'big_pkey'::regclass AND mode = 'AccessExclusiveLock'",
    );
    let at_once = |sql: &str| subscriber.query(&format!("SET lock_timeout = '1s'; {sql}"));
    assert_eq!(at_once(&progress), format!("indexing|{ROWS}|{ROWS}|0|"));
    assert_eq!(at_once(&tables("class")), "free");
    assert_eq!(at_once("SELECT tables_ready FROM parallel_apply.status"), "0");
    assert!(at_once(&select("problem", "^sequence")).ends_with("which is locked"));

    // The table cannot become ready while apply waits for a row of another.
    pair.execute_on_both("CREATE TABLE gate (id int PRIMARY KEY)");
    subscription.alter("REFRESH PUBLICATION WITH (copy_data = false)");
    let mut blocker = subscriber.begin("LOCK gate IN SHARE MODE");
    publisher.execute("INSERT INTO gate VALUES (1)");
    wait_for_blocked_worker(subscriber, &mut blocker);
    set_failpoints(subscriber, "");
    let of_big = " WHERE relid = 'big'::regclass";
    monitor.wait_for(&(tables("sync_state") + of_big), "catching up");
    assert_eq!(subscription.status("tables_ready, tables_total"), "1|2");

    blocker.execute("COMMIT");
    monitor.wait_for(&(progress + of_big), &format!("ready|{ROWS}|{ROWS}||"));
    assert_eq!(subscription.status("tables_ready, tables_total"), "2|2");
    assert_eq!(monitor.query(&select("*", "")), "");
    subscription.assert_converges();
}

#[test]
fn diagnose_does_not_wait_for_an_index_build_that_begins_while_it_runs() {
    let pair = Pair::start();
    // A column of this type is read with a query.
    pair.execute_on_both(
        "CREATE TABLE counted (id serial PRIMARY KEY); ALTER TABLE counted ALTER id TYPE numeric",
    );
    pair.subscription().create();
    let subscriber = &*pair.subscriber;
    let waiters = "SELECT count(*) FROM pg_locks WHERE NOT granted";
    // This stops `diagnose()` between its look at the locks and its query on the table.
    let mut gate = subscriber.begin("ALTER SEQUENCE counted_id_seq RENAME TO renamed");

    thread::scope(|scope| {
        let diagnosis = scope.spawn(|| subscriber.query(&select("problem", "")));
        subscriber.wait_for(waiters, "1");
        let build = subscriber.try_query("SET lock_timeout = '10ms'; REINDEX TABLE counted");
        gate.execute("ROLLBACK");

        assert!(build.is_err(), "the index could be locked ahead of the query");
        assert_eq!(diagnosis.join().unwrap(), "");
    });
}

fn a_failing_copy_is_shown_without_its_data(workers: u32) {
    let pair = Pair::with(Config::stock(), holding_at("nowhere"));
    pair.publisher.execute(
        "CREATE TABLE extra (id int PRIMARY KEY, val text); INSERT INTO extra VALUES (1, 'secret')",
    );
    pair.subscriber.execute("CREATE TABLE extra (id int PRIMARY KEY, val int)");
    let subscription = pair.subscription().workers(workers).create_disabled();
    let monitor = as_monitor(&pair.subscriber);

    subscription.enable();

    let failed = r"^the copy of table public.extra has failed \d+ times in a row: ";
    let error = r#"invalid input syntax for type integer: "secret""#;
    hint_for(&pair.subscriber, "error", &format!("{failed}{error}"));
    let shown = pair.subscriber.query(&tables("sync_error"));
    assert!(shown.starts_with(error), "{shown}");
    assert!(workers == 0 || shown.ends_with(r#" (column "val")"#), "{shown}");
    hint_for(&monitor, "error", &format!("{failed}error 22P02"));
    let seen = monitor.query("TABLE parallel_apply.tables; SELECT parallel_apply.diagnose()");
    assert!(seen.matches("22P02").count() == 2 && !seen.contains("secret"), "{seen}");

    pair.subscriber.execute("ALTER TABLE extra ALTER val TYPE text");
    monitor.wait_for(&tables("sync_state, rows_copied, sync_error"), "ready|1|");
    assert_eq!(monitor.query(&select("*", "")), "");
}

#[test]
fn a_failing_parallel_copy_is_shown_without_its_data() {
    a_failing_copy_is_shown_without_its_data(4);
}

#[test]
fn a_failing_stock_copy_is_shown_without_its_data() {
    a_failing_copy_is_shown_without_its_data(0);
}

#[test]
fn a_copy_that_disabled_its_subscription_is_shown() {
    let pair = pair_with_tables(1, Config::preloaded());
    pair.subscriber.execute("INSERT INTO t1 VALUES (1)");
    let subscription = pair.subscription().with("disable_on_error = true").create_disabled();

    subscription.enable();
    subscription.wait_for_state("disabled");

    let hint = hint_for(&pair.subscriber, "error", "public.t1 has failed: duplicate key");
    pair.subscriber.wait_for(&tables("sync_state, copy_workers"), "waiting|");
    pair.subscriber.execute("DELETE FROM t1");
    pair.subscriber.execute(statement_in(&hint));
    subscription.wait_for_sync();
    wait_until_gone(&pair.subscriber, "");
}

#[test]
fn of_many_failing_tables_a_few_are_named() {
    let subscriber = Config::preloaded().set("max_sync_workers_per_subscription", 7);
    let pair = pair_with_tables(7, subscriber.set("wal_retrieve_retry_interval", "1s"));
    (1..=7).for_each(|table| pair.subscriber.execute(&format!("INSERT INTO t{table} VALUES (1)")));

    start_copy(&pair);

    let hint = hint_for(&pair.subscriber, "error", "has failed for 2 more tables");
    assert_eq!(pair.subscriber.rows(&select("problem", "the copy of table")).len(), 5);
    assert_eq!(pair.subscriber.rows(statement_in(&hint)).len(), 7);
}

#[test]
fn the_limits_on_sync_workers_are_named_with_values_that_help() {
    let subscriber = holding_at("copy_before_indexes")
        .set("max_sync_workers_per_subscription", 0)
        .set("max_logical_replication_workers", 3);
    let pair = pair_with_tables(3, subscriber);
    let subscriber = &pair.subscriber;
    start_copy(&pair).wait_for_state("applying");

    let hint = hint_for(subscriber, "warning", "per_subscription.* is 0, with 3 tables waiting");
    assert!(hint.contains("= 2, and reload"), "{hint}");
    subscriber.psql(statements_in(&hint));
    subscriber.reload();
    wait_for_sync_workers(subscriber, 2);

    let hint = hint_for(subscriber, "info", "per_subscription.* is 2, with 1 table waiting");
    let (own_limit, pool) = statements_in(&hint).split_once("; ").expect("both are too low");
    subscriber.psql(own_limit);
    subscriber.reload();

    let hint = hint_for(subscriber, "info", "replication_workers.* is 3, with 1 table waiting");
    assert_eq!(statements_in(&hint), pool);
    subscriber.psql(pool);
    subscriber.restart(Shutdown::Fast);
    wait_for_sync_workers(subscriber, 3);
    wait_until_gone(subscriber, "holds back");
}

#[test]
fn the_number_of_walsenders_that_is_named_is_enough() {
    let publisher = Config::stock().set("max_wal_senders", 3);
    let pair = pair_with_big_table(publisher, holding_at("copy_rows"));
    start_copy(&pair);

    let hint = hint_for(&pair.subscriber, "warning", "max_wal_senders.*big.* publisher has 3, but");
    pair.publisher.execute(statements_in(&hint));
    pair.subscriber.stop(Shutdown::Fast);
    pair.publisher.restart(Shutdown::Fast);
    pair.subscriber.start_again();

    pair.subscriber.wait_for(COPY_WORKERS, "4");
    assert_eq!(pair.subscriber.query(&select("*", "copy")), "");
}

#[test]
fn the_number_of_process_slots_that_is_named_for_a_copy_is_enough() {
    let subscriber = holding_at("copy_rows")
        .set("max_worker_processes", 10)
        .set("max_sync_workers_per_subscription", 0);
    let pair = pair_with_big_table(Config::stock(), subscriber);
    start_copy(&pair).wait_for_status("workers_running = 4");
    pair.subscriber.set("max_sync_workers_per_subscription", 1);
    pair.subscriber.reload();

    let hint = hint_for(&pair.subscriber, "warning", "max_worker_processes.*big.* is 10, but");
    pair.subscriber.execute(statements_in(&hint));
    pair.subscriber.restart(Shutdown::Fast);

    pair.subscriber.wait_for(COPY_WORKERS, "4");
    assert_eq!(pair.subscriber.query(&select("*", "copy")), "");
}

#[test]
fn copy_workers_that_cannot_connect_are_reported() {
    let pair = pair_with_big_table(Config::stock(), holding_at("copy_rows"));
    pair.publisher.execute("CREATE ROLE copier LOGIN SUPERUSER");
    let subscription = pair.subscription().conninfo("user=copier").create_disabled();
    // The sync worker connects, and its slot then waits for this transaction.
    let mut ban = pair.publisher.begin("ALTER ROLE copier NOLOGIN");
    subscription.enable();
    pair.publisher.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");

    ban.execute("COMMIT");

    hint_for(&pair.subscriber, "warning", "public.big .* could not connect to the publisher");
    set_failpoints(&pair.subscriber, "");
    subscription.wait_for_sync();
    wait_until_gone(&pair.subscriber, "copy");
}

#[test]
fn too_little_memory_for_the_index_builds_is_named() {
    let subscriber = holding_at("copy_rows").set("maintenance_work_mem", "1MB");
    let pair = pair_with_big_table(Config::stock(), subscriber);
    start_copy(&pair);

    let pattern = "maintenance_work_mem.* of table public.big";
    let hint = hint_for(&pair.subscriber, "info", pattern);
    let own_setting = format!("SET maintenance_work_mem = '1GB'; {}", select("hint", pattern));
    assert_eq!(pair.subscriber.query(&own_setting), hint);
    pair.subscriber.execute(statements_in(&hint));
    pair.subscriber.reload();

    wait_until_gone(&pair.subscriber, pattern);
    assert_eq!(pair.subscriber.query(&tables("sync_state")), "copying");
}
