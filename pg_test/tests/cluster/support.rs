//! Set-ups and probes that several topics share.

use pg_test::{Background, Config, Database, Pair, Session, Subscription};

/// The `FROM` and `WHERE` clauses that select the workers from `pg_stat_activity`.
pub const WORKERS: &str = "pg_stat_activity WHERE backend_type = 'parallel_apply worker'";

/// Creates `nap(milliseconds)`. It claims to be immutable, so that a table that calls it is still
/// applied in parallel.
pub const NAP: &str =
    "CREATE FUNCTION nap(milliseconds int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS
                     $$ BEGIN PERFORM pg_sleep(milliseconds / 1000.0); RETURN true; END $$;";

/// A publisher that streams any transaction of more than some 500 rows.
pub fn streaming_publisher() -> Config {
    Config::stock().set("logical_decoding_work_mem", "64kB")
}

/// A pair with a table `item`, whose one row has id 0, and an empty table `other`.
pub fn pair_with_items() -> Pair {
    with_items(Pair::with(streaming_publisher(), Config::preloaded()))
}

/// As [`pair_with_items`]. Workers that ran ahead roll back once an earlier one has been blocked
/// for a part of `timeout`, so a test that looks at their work needs a long one.
pub fn pair_with_deadlock_timeout(timeout: &str) -> Pair {
    let subscriber = Config::preloaded().set("deadlock_timeout", timeout);
    with_items(Pair::with(streaming_publisher(), subscriber))
}

/// Gives `pair` the tables of [`pair_with_items`].
pub fn with_items(pair: Pair) -> Pair {
    pair.execute_on_both(
        "CREATE TABLE item (id int PRIMARY KEY, val int NOT NULL DEFAULT 0);
         CREATE TABLE other (LIKE item INCLUDING ALL)",
    );
    pair.publisher.execute("INSERT INTO item VALUES (0)");
    pair
}

/// A statement that inserts the ids from `first` to `last` into `item`.
pub fn insert_items(first: u32, last: u32) -> String {
    format!("INSERT INTO item SELECT generate_series({first}, {last})")
}

/// Commits `count` transactions, in which `statement` sees `i` go from 1 to `count`.
pub fn commit_each(publisher: &Database, count: u32, statement: &str) {
    publisher.execute(&format!(
        "DO $$ BEGIN FOR i IN 1..{count} LOOP {statement}; COMMIT; END LOOP; END $$"
    ));
    flush_wal(publisher);
}

/// Lets the walsender see all that was done so far, in open transactions too.
pub fn flush_wal(publisher: &Database) {
    publisher.execute("CHECKPOINT");
}

/// Waits until the one walsender has sent what it will of all that the publisher has written.
pub fn wait_until_sent(publisher: &Database) {
    let end = publisher.query("SELECT pg_current_wal_lsn()");
    publisher.wait_until(&format!("SELECT sent_lsn >= '{end}' FROM pg_stat_replication"));
}

/// Waits until the leader has read all that the publisher has written.
pub fn wait_for_receipt(subscription: &Subscription) {
    let end = subscription.publisher.query("SELECT pg_current_wal_lsn()");
    subscription.wait_for_status(&format!("received_lsn >= '{end}'"));
}

/// Keeps the workers from writing to `table` until the leader has all that `publish` commits.
///
/// A group never waits to fill, so workers that keep up with the publisher would form none.
pub fn as_backlog(subscription: &Subscription, table: &str, publish: impl FnOnce(&Database)) {
    let _gate = subscription.subscriber.begin(&format!("LOCK {table} IN SHARE MODE"));
    publish(&subscription.publisher);
    wait_for_receipt(subscription);
}

/// Waits until exactly `count` workers wait, and returns what for, in alphabetical order.
pub fn waits_of_workers(subscriber: &Database, count: usize) -> Vec<String> {
    let query = "SELECT waiting_for FROM parallel_apply.workers WHERE state = 'waiting' ORDER BY 1";
    pg_test::wait_for(&format!("{count} workers to wait"), || {
        let waits = subscriber.rows(query);
        if waits.len() == count { Ok(waits) } else { Err(format!("{waits:?}")) }
    })
}

/// Makes a worker wait for row 0 of `item`, until the returned session ends.
pub fn block_a_worker(subscription: &Subscription) -> Session {
    let mut blocker = subscription.subscriber.begin("SELECT FROM item WHERE id = 0 FOR UPDATE");
    subscription.publisher.execute("UPDATE item SET val = val + 1 WHERE id = 0");
    wait_for_blocked_worker(&subscription.subscriber, &mut blocker);
    blocker
}

/// Waits until a worker waits for a lock that `blocker` holds.
pub fn wait_for_blocked_worker(subscriber: &Database, blocker: &mut Session) {
    let pid = blocker.pid();
    subscriber.wait_until(&format!(
        "SELECT count(*) > 0 FROM {WORKERS} AND {pid} = ANY (pg_blocking_pids(pid))"
    ));
}

/// Waits until exactly `count` workers have uncommitted changes and a write lock on `table`.
pub fn wait_for_writers(subscriber: &Database, table: &str, count: u32) {
    subscriber.wait_for(
        &format!(
            "SELECT count(*) FROM {WORKERS} AND backend_xid IS NOT NULL AND pid IN
               (SELECT pid FROM pg_locks
                WHERE relation = '{table}'::regclass AND mode = 'RowExclusiveLock')"
        ),
        &count.to_string(),
    );
}

/// The ids of the leader and the workers of the one subscription.
pub fn apply_pids(subscriber: &Database) -> Vec<u32> {
    let pids = subscriber.rows(
        "SELECT leader_pid FROM parallel_apply.status UNION SELECT pid FROM parallel_apply.workers
         ORDER BY 1",
    );
    pids.iter().map(|pid| pid.parse().expect("the process runs")).collect()
}

/// Sets the option `triggers` of `table`.
#[track_caller]
pub fn declare_triggers(subscriber: &Database, table: &str, triggers: &str) {
    subscriber.execute(&format!(
        "SELECT parallel_apply.set_table_option('{table}', 'triggers', '{triggers}')"
    ));
}

/// Waits until no leader and no worker is left.
pub fn wait_for_no_apply_process(subscriber: &Database) {
    subscriber.wait_for(
        "SELECT count(*) FROM pg_stat_activity
         WHERE backend_type IN ('parallel_apply leader', 'parallel_apply worker')",
        "0",
    );
}

/// Runs pgbench until it is told to finish, at a rate that a debug build keeps up with.
pub fn steady_load(publisher: &Database) -> Background {
    publisher.spawn_pgbench(&["--no-vacuum", "--client=4", "--rate=400", "--time=3600"])
}

/// Fails unless a reader sees whole pgbench transactions. Returns how many it sees.
#[track_caller]
pub fn assert_balanced(subscriber: &Database) -> u64 {
    let row = subscriber.query(
        "SELECT count(*), coalesce(sum(delta), 0),
                (SELECT sum(abalance) FROM pgbench_accounts),
                (SELECT sum(tbalance) FROM pgbench_tellers),
                (SELECT sum(bbalance) FROM pgbench_branches)
         FROM pgbench_history",
    );
    let (count, sums) = row.split_once('|').unwrap();
    let sums: Vec<_> = sums.split('|').collect();
    assert_eq!(sums, [sums[0]; 4], "history, accounts, tellers and branches");
    count.parse().unwrap()
}

/// Checks the balance over and over, until `count` more pgbench transactions have arrived.
#[track_caller]
pub fn watch_balance(subscriber: &Database, count: u64) {
    let target = assert_balanced(subscriber) + count;
    pg_test::wait_until("more pgbench transactions", || assert_balanced(subscriber) >= target);
}
