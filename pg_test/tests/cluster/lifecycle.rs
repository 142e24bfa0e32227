//! A subscription under parallel apply is still started, watched, changed and stopped as usual.

use pg_test::{Pair, Shutdown, Subscription, assert_same_data};

use crate::support::{
    block_a_worker, commit_each, insert_items, pair_with_items, steady_load,
    wait_for_no_apply_process, watch_balance,
};

#[test]
fn pg_stat_subscription_shows_it_alive() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    let start = pair.subscriber.query("SELECT now()");

    pair.publisher.execute(&insert_items(1, 10));
    let end = pair.publisher.query("SELECT pg_current_wal_lsn()");

    pair.subscriber.wait_until(&subscription.select(
        &format!(
            "pid IS NOT NULL AND received_lsn >= '{end}' AND latest_end_lsn >= '{end}'
             AND last_msg_send_time > '{start}' AND last_msg_receipt_time > '{start}'"
        ),
        "pg_stat_subscription",
    ));
    let senders = pair.publisher.query("SELECT application_name, state FROM pg_stat_replication");
    assert_eq!(senders, "sub|streaming");
    subscription.assert_converges();
}

#[test]
fn progress_is_kept_in_the_subscriptions_own_origin() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();

    let inside = pair
        .publisher
        .query(&format!("{}; SELECT pg_current_wal_insert_lsn()", insert_items(1, 10)));
    subscription.assert_converges();

    let origins = pair.subscriber.query(&format!(
        "SELECT external_id = 'pg_' || oid, remote_lsn > '{inside}'
         FROM pg_replication_origin_status, pg_subscription"
    ));
    assert_eq!(origins, "t|t");
}

#[test]
fn workers_report_their_changes_for_autovacuum() {
    let pair = pair_with_items();
    let subscription = pair.subscription().option("group_transactions", "off").create();

    pair.publisher.psql(
        "INSERT INTO other SELECT generate_series(1, 30);
         UPDATE other SET val = 1 WHERE id <= 20;
         DELETE FROM other WHERE id <= 10;",
    );

    subscription.assert_converges();
    pair.subscriber.wait_for(
        "SELECT n_tup_ins, n_tup_upd, n_tup_del FROM pg_stat_user_tables WHERE relname = 'other'",
        "30|20|10",
    );
}

#[test]
fn disable_stops_a_blocked_worker() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    let blocker = block_a_worker(&subscription);
    commit_each(&pair.publisher, 100, "INSERT INTO other VALUES (i)");

    subscription.disable();
    wait_for_no_apply_process(&pair.subscriber);
    subscription.wait_for_state("disabled");
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM other"), "0");

    drop(blocker);
    subscription.enable();
    subscription.assert_converges();
    subscription.assert_no_apply_error();
}

#[test]
fn nothing_is_applied_after_disable_has_committed() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();

    subscription.alter("DISABLE");
    pair.publisher.execute("INSERT INTO other VALUES (1)");

    wait_for_no_apply_process(&pair.subscriber);
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM other"), "0");
}

#[test]
fn drop_stops_a_blocked_worker_and_leaves_nothing() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    let _blocker = block_a_worker(&subscription);

    subscription.remove();

    wait_for_no_apply_process(&pair.subscriber);
    assert_eq!(pair.publisher.query("SELECT count(*) FROM pg_replication_slots"), "0");
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM pg_replication_origin"), "0");
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM parallel_apply.status"), "0");
}

#[test]
fn fast_shutdown_stops_a_blocked_worker() {
    let pair = pair_with_items();
    let subscription = pair.subscription().with("disable_on_error = true").create();
    // A session would end with the shutdown, and so let the worker go on.
    block_a_worker(&subscription).execute("PREPARE TRANSACTION 'blocker'");
    commit_each(&pair.publisher, 100, "INSERT INTO other VALUES (i)");

    pair.subscriber.stop(Shutdown::Fast);
    assert!(pair.subscriber.log().contains("database system is shut down"));
    pair.subscriber.log().assert_lacks("abnormal database system shutdown");

    pair.subscriber.start_again();
    pair.subscriber.execute("ROLLBACK PREPARED 'blocker'");
    subscription.assert_converges();
}

#[test]
fn apply_resumes_after_the_publisher_restarts() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    pair.publisher.execute(&insert_items(1, 10));

    pair.publisher.restart(Shutdown::Fast);
    pair.publisher.execute(&insert_items(11, 20));

    subscription.assert_converges();
}

#[test]
fn changes_that_restart_apply_lose_nothing_under_load() {
    let pair = Pair::start();
    pair.init_pgbench(1);
    pair.publisher.execute("CREATE PUBLICATION spare FOR ALL TABLES");
    let subscription = pair.subscription().with("disable_on_error = true").create();
    let load = steady_load(&pair.publisher);

    let conninfo = pg_test::quote_literal(&(pair.publisher.conninfo() + " connect_timeout=60"));
    for change in [
        "SET (binary = true)",
        "SET (streaming = on)",
        "SET PUBLICATION spare",
        &format!("CONNECTION {conninfo}"),
    ] {
        watch_balance(&pair.subscriber, 100);
        let leader = subscription.counter("leader_pid");
        subscription.alter(change);
        subscription.wait_for_status(&format!("state = 'applying' AND leader_pid <> {leader}"));
    }
    subscription.alter("RENAME TO renamed");
    pair.publisher.wait_for("SELECT application_name FROM pg_stat_replication", "renamed");
    watch_balance(&pair.subscriber, 100);
    load.finish_pgbench();

    Subscription::named("renamed", &pair.publisher, &pair.subscriber).assert_converges();
}

#[test]
fn stock_apply_goes_on_after_a_restart_without_the_library() {
    let pair = Pair::start();
    pair.init_pgbench(1);
    let subscription = pair.subscription().create();
    let load = steady_load(&pair.publisher);
    watch_balance(&pair.subscriber, 300);
    subscription.assert_applied_by_extension();

    pair.subscriber.set("shared_preload_libraries", "");
    pair.subscriber.restart(Shutdown::Fast);
    watch_balance(&pair.subscriber, 300);
    load.finish_pgbench();

    subscription.wait_for_catch_up();
    assert_same_data(&pair.publisher, &pair.subscriber);
}

mod since_17 {
    use super::*;

    #[test]
    fn a_failover_slot_holds_apply_back_for_its_standby() {
        let pair = pair_with_items();
        pair.publisher.execute("SELECT pg_create_physical_replication_slot('standby', true)");
        let subscription = pair.subscription().with("failover = true").create();
        pair.publisher.set("synchronized_standby_slots", "standby");
        pair.publisher.reload();

        pair.publisher.execute("INSERT INTO other VALUES (1)");
        pair.publisher.wait_until(
            "SELECT count(*) = 1 FROM pg_stat_activity
             WHERE wait_event = 'WaitForStandbyConfirmation'",
        );
        assert_eq!(pair.subscriber.query("SELECT count(*) FROM other"), "0");

        pair.publisher.set("synchronized_standby_slots", "");
        pair.publisher.reload();
        subscription.assert_converges();
    }
}
