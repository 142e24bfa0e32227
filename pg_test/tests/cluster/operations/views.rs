//! The views tell the truth, above all when apply is stuck or failing.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pg_test::{Config, Pair, Shutdown, Signal, SqlState, signal};

use super::as_monitor;
use crate::support::{block_a_worker, commit_each, insert_items, pair_with_items, with_items};

const CAUGHT_UP: &str = "state = 'applying' AND lag = '0' AND lag_bytes = 0";

#[test]
fn counters_count_outlast_a_restart_of_apply_and_are_reset() {
    let pair = pair_with_items();
    let subscription = pair.subscription().option("group_transactions", false).create();
    let counters = "transactions, commits, changes";

    commit_each(&pair.publisher, 20, "INSERT INTO item VALUES (i), (-i)");
    subscription.assert_converges();

    subscription.wait_for_status(CAUGHT_UP);
    subscription.wait_for_status("flushed_lsn = publisher_lsn AND bottleneck = 'publisher'");
    subscription.wait_for_status("last_progress_time BETWEEN now() - interval '1min' AND now()");
    assert_eq!(subscription.status(counters), "20|20|40");
    let workers = "SELECT count(*), sum(changes), bool_and(state = 'idle' AND idle_time > '0')
                   FROM parallel_apply.workers";
    pair.subscriber.wait_for(workers, "4|40|t");

    subscription.disable();
    assert_eq!(subscription.status("state, workers_running, lag, lag_bytes"), "disabled|0||");
    subscription.enable();
    subscription.wait_for_state("applying");
    assert_eq!(subscription.status(counters), "20|20|40");

    pair.subscriber.execute("SELECT parallel_apply.reset_stats()");
    assert_eq!(subscription.status(counters), "0|0|0");
}

#[test]
fn one_query_shows_who_blocks_apply() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    let monitor = as_monitor(&pair.subscriber);

    let mut blocker = block_a_worker(&subscription);
    pair.publisher.execute(&insert_items(1, 1));

    subscription.wait_for_status("bottleneck = 'lock' AND lag > '200ms' AND lag_bytes > 0");
    let oldest =
        "SELECT state, waiting_for, relid, blocked_by, waiting_since < now() - interval '0.1s'
                  FROM parallel_apply.workers WHERE is_oldest";
    monitor.wait_for(oldest, &format!("waiting|lock|item|{{{}}}|t", blocker.pid()));
    monitor.wait_for(
        "SELECT w.waiting_for FROM parallel_apply.workers w, parallel_apply.workers o
         WHERE o.is_oldest AND w.blocked_by = ARRAY[o.pid]",
        "commit order",
    );

    blocker.execute("COMMIT");
    subscription.assert_converges();
    subscription.wait_for_status(CAUGHT_UP);
}

#[test]
fn lag_counts_from_the_publishers_own_position() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    subscription.wait_for_status(CAUGHT_UP);
    let walsender = pair.publisher.value("SELECT pid FROM pg_stat_replication");

    signal(walsender, Signal::SIGSTOP);
    pair.publisher.execute(&insert_items(1, 10_000));
    let behind = "lag_bytes > 500000 AND lag > '0' AND publisher_lsn > received_lsn";
    let outcome = catch_unwind(AssertUnwindSafe(|| subscription.wait_for_status(behind)));
    signal(walsender, Signal::SIGCONT);

    assert!(outcome.is_ok(), "the lag was not seen");
    subscription.assert_converges();
    subscription.wait_for_status(CAUGHT_UP);
}

#[test]
fn failing_apply_never_looks_healthy_and_shows_pg_monitor_no_data() {
    let pair = Pair::start();
    pair.publisher.execute("CREATE TABLE item (id int PRIMARY KEY, val text)");
    pair.subscriber.execute("CREATE TABLE item (id int PRIMARY KEY, val int)");
    let subscription = pair.subscription().create();
    let monitor = as_monitor(&pair.subscriber);

    pair.publisher.execute("INSERT INTO item VALUES (1, 'secret')");
    subscription.wait_for_state("error");
    let errors = subscription.select("apply_error_count >= 5", "pg_stat_subscription_stats");
    let mut watcher = pair.subscriber.session();
    pg_test::wait_until("five failures", || {
        let status = "SELECT state, lag IS DISTINCT FROM '0' FROM parallel_apply.status";
        (0..20).for_each(|_| assert_eq!(watcher.query(status), "error|t"));
        watcher.query(&errors) == "t"
    });

    let error = "last_error_sqlstate, last_error ~ 'secret', last_error_lsn IS NOT NULL";
    assert_eq!(subscription.status(error), "22P02|t|t");
    assert_eq!(subscription.status("now() - last_error_time BETWEEN '0' AND '1min'"), "t");
    let seen = monitor.query("TABLE parallel_apply.status; SELECT parallel_apply.diagnose()");
    assert!(seen.contains("22P02") && !seen.contains("secret"), "{seen}");
    pair.subscriber.execute("SELECT parallel_apply.reset_stats('sub')");
    assert_eq!(subscription.status("state, last_error_sqlstate"), "error|22P02");

    pair.subscriber.execute("ALTER TABLE item ALTER val TYPE text");
    subscription.assert_converges();
    assert_eq!(subscription.status("state_reason, last_error_sqlstate"), "|22P02");
}

#[test]
fn a_publisher_that_is_gone_does_not_look_healthy() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();

    pair.publisher.stop(Shutdown::Immediate);
    subscription.wait_for_status("state = 'error' AND lag IS NULL AND lag_bytes IS NULL");
    pair.subscriber.restart(Shutdown::Fast);
    subscription.wait_for_status("state = 'error' AND state_reason ~ 'could not connect'");

    pair.publisher.start_again();
    subscription.wait_for_status(CAUGHT_UP);
}

#[test]
fn tables_shows_each_class_and_waits_for_no_lock() {
    let pair = Pair::start();
    pair.execute_on_both(
        "CREATE TABLE a (id int PRIMARY KEY);
         CREATE TABLE b (id int PRIMARY KEY, code int UNIQUE);
         CREATE TABLE c (id int); ALTER TABLE c REPLICA IDENTITY FULL;
         CREATE FUNCTION allowed() RETURNS bool LANGUAGE sql AS 'SELECT true';
         CREATE TABLE d (id int PRIMARY KEY CHECK (public.allowed()))",
    );
    pair.subscription().create();
    let classes = "SELECT string_agg(concat(relid, ' ', class), ', ') FROM parallel_apply.tables";

    assert_eq!(pair.subscriber.query(classes), "a free, b keyed, c ordered, d serial");
    let reason = "SELECT reason FROM parallel_apply.tables WHERE relid = 'b'::regclass";
    assert!(pair.subscriber.query(reason).contains("\"b_code_key\""));

    let _holder = pair.subscriber.begin("LOCK TABLE b");
    assert_eq!(pair.subscriber.query(reason), "the table is missing or locked");
    pair.subscriber.execute("SET lock_timeout = '1s'; SELECT parallel_apply.diagnose()");
}

#[test]
fn conflicts_shows_only_what_the_reader_may_read() {
    let pair = with_items(Pair::with(Config::stock(), Config::preloaded()));
    let subscription = pair.subscription().create();
    pair.subscriber.execute("DELETE FROM item");
    pair.publisher.execute("UPDATE item SET val = 7");
    subscription.wait_for_status("confl_update_missing = 1");
    let conflicts =
        "SELECT subname, relid, conflict_type, resolution, key->>'id', remote_row->>'val',
                            local_row, detected_at >= remote_commit_time
                     FROM parallel_apply.conflicts";
    let expected = "sub|item|update_missing|skipped|0|7||t";
    let reader = as_monitor(&pair.subscriber);

    assert_eq!(pair.subscriber.query(conflicts), expected);
    assert_eq!(reader.error(conflicts).code(), &SqlState::INSUFFICIENT_PRIVILEGE);
    for (change, rows) in [
        ("GRANT SELECT ON parallel_apply.conflicts TO monitor", ""),
        ("GRANT SELECT (id) ON item TO monitor", ""),
        ("GRANT SELECT ON item TO monitor", expected),
        ("ALTER TABLE item ENABLE ROW LEVEL SECURITY", ""),
        ("DROP TABLE item", ""),
    ] {
        pair.subscriber.execute(change);
        assert_eq!(reader.query(conflicts), rows, "after {change}");
    }
}

#[test]
fn pg_stat_activity_shows_each_process() {
    let pair = pair_with_items();
    pair.subscription().workers(1).create();

    pair.subscriber.wait_for(
        "SELECT backend_type, application_name, wait_event_type FROM pg_stat_activity
         WHERE backend_type IN ('parallel_apply leader', 'parallel_apply worker') ORDER BY 1",
        "parallel_apply leader|sub|Extension\nparallel_apply worker|sub|Extension",
    );
}

#[test]
fn wait_events_have_names_since_17() {
    let pair = pair_with_items();
    pair.subscription().workers(1).create();

    pair.subscriber.wait_for(
        "SELECT string_agg(wait_event, ' ' ORDER BY wait_event) FROM pg_stat_activity
         WHERE wait_event_type = 'Extension'",
        "ParallelApplyHostMain ParallelApplyLauncherMain ParallelApplyLeaderMain \
         ParallelApplyWorkerMain",
    );
}
