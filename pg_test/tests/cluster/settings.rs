//! Turning parallel apply on and off, and sizing it, while a subscription runs.

use pg_test::{Config, Node, Pair, SqlState, Subscription, assert_same_data};

use crate::support::{
    WORKERS, insert_items, pair_with_items, steady_load, wait_for_no_apply_process, watch_balance,
    with_items,
};

const LEFT_TO_STOCK: &str =
    "parallel_apply is leaving subscription \"sub\" to the stock apply worker";

fn wait_for_workers(subscription: &Subscription, count: u32) {
    let state = if count == 0 { "stock" } else { "applying" };
    subscription.wait_for_status(&format!("state = '{state}' AND workers_running = {count}"));
    let processes = format!("SELECT count(*) FROM {WORKERS}");
    subscription.subscriber.wait_for(&processes, &count.to_string());
}

fn pair_with(subscriber: Config) -> Pair {
    with_items(Pair::with(Config::stock(), subscriber))
}

#[test]
fn loading_the_library_changes_nothing() {
    let pair = pair_with_items();
    let subscription = pair.subscription().stock().create();
    pair.subscriber.execute("CREATE EXTENSION parallel_apply");

    pair.publisher.execute(&insert_items(1, 10));
    subscription.wait_for_catch_up();

    assert_same_data(&pair.publisher, &pair.subscriber);
    assert_eq!(subscription.status("state, leader_pid"), "stock|");
    pair.subscriber.log().assert_lacks("parallel_apply leader");
}

#[test]
fn the_worker_count_changes_under_load() {
    let pair = Pair::start();
    pair.init_pgbench(1);
    let subscription = pair.subscription().with("disable_on_error = true").stock().create();
    let load = steady_load(&pair.publisher);
    pair.subscriber.execute("CREATE EXTENSION parallel_apply");
    let resize = |count| {
        subscription.set_workers(count);
        wait_for_workers(&subscription, count);
        watch_balance(&pair.subscriber, 200);
        pair.publisher.query("SELECT pid FROM pg_stat_replication")
    };

    resize(0);
    let walsender = resize(4);
    for count in [8, 1, 3] {
        assert_eq!(resize(count), walsender, "the leader reconnected");
    }
    subscription.assert_applied_by_extension();
    resize(0);
    load.finish_pgbench();

    subscription.wait_for_catch_up();
    assert_same_data(&pair.publisher, &pair.subscriber);
    subscription.assert_no_apply_error();
}

#[test]
fn enabled_hands_back_and_takes_over_under_load() {
    let pair = Pair::start();
    pair.init_pgbench(1);
    let subscription = pair.subscription().with("disable_on_error = true").create();
    let load = steady_load(&pair.publisher);

    for (enabled, workers) in [("off", 0), ("on", 4), ("off", 0), ("on", 4)] {
        pair.subscriber.set("parallel_apply.enabled", enabled);
        pair.subscriber.reload();
        wait_for_workers(&subscription, workers);
        watch_balance(&pair.subscriber, 100);
    }
    load.finish_pgbench();

    subscription.wait_for_catch_up();
    assert_same_data(&pair.publisher, &pair.subscriber);
    subscription.assert_no_apply_error();
}

#[test]
fn the_server_setting_works_without_create_extension() {
    let pair = pair_with(Config::preloaded().set("parallel_apply.workers", 3));
    let subscription = pair.subscription().stock().create();

    pair.publisher.execute(&insert_items(1, 10));
    subscription.wait_for_catch_up();
    pair.subscriber.wait_for(&format!("SELECT count(*) FROM {WORKERS}"), "3");

    pair.subscriber.execute("CREATE EXTENSION parallel_apply");
    subscription.assert_converges();
}

#[test]
fn an_option_overrides_the_server_setting_until_it_is_reset() {
    let pair = pair_with(Config::preloaded().set("parallel_apply.workers", 3));
    let subscription = pair.subscription().workers(2).create();
    wait_for_workers(&subscription, 2);

    subscription.set_option("workers", 0);
    wait_for_workers(&subscription, 0);
    wait_for_no_apply_process(&pair.subscriber);

    pair.subscriber.execute("SELECT parallel_apply.reset_option('sub', 'workers')");
    wait_for_workers(&subscription, 3);

    pair.subscriber.set("parallel_apply.workers", 5);
    pair.subscriber.reload();
    wait_for_workers(&subscription, 5);
}

#[test]
fn max_workers_limits_all_subscriptions_together() {
    let pair = pair_with(Config::preloaded().set("parallel_apply.max_workers", 6));
    let subscriptions = ["item", "other"].map(|table| {
        Subscription::builder(table, &pair.publisher, &pair.subscriber)
            .publication(&format!("FOR TABLE {table}"))
            .create()
    });

    pair.publisher.execute("INSERT INTO item VALUES (1); INSERT INTO other VALUES (1)");
    subscriptions.iter().for_each(Subscription::wait_for_catch_up);
    subscriptions.iter().for_each(Subscription::assert_converges);

    let totals = "SELECT sum(workers_wanted), sum(workers_running) FROM parallel_apply.status";
    pair.subscriber.wait_for(totals, "8|6");
    pair.subscriber.wait_for(&format!("SELECT count(*) FROM {WORKERS}"), "6");
}

#[test]
fn a_host_that_fails_gives_its_workers_back() {
    let pair = pair_with(Config::preloaded().set("parallel_apply.max_workers", 4));
    let failing = pair.subscription().with("disable_on_error = true").create();
    wait_for_workers(&failing, 4);

    pair.subscriber.execute("SELECT pg_cancel_backend(pid) FROM pg_stat_subscription");
    failing.wait_for_state("disabled");

    let next = Subscription::builder("next", &pair.publisher, &pair.subscriber)
        .with("copy_data = false")
        .create();
    wait_for_workers(&next, 4);
}

#[test]
fn too_few_process_slots_give_fewer_workers_and_leave_room_for_table_sync() {
    let pair = pair_with(Config::preloaded().set("max_worker_processes", 10));
    let subscription = pair.subscription().workers(0).create();

    let warnings = pair.subscriber.notices("SELECT parallel_apply.set_workers('sub', 16)");
    assert_eq!(warnings.len(), 1);
    let hint = warnings[0].hint().expect("a hint");
    assert!(hint.contains("max_worker_processes"), "{hint}");
    subscription.wait_for_status("workers_wanted = 16 AND workers_running BETWEEN 1 AND 6");

    pair.execute_on_both("CREATE TABLE late (id int PRIMARY KEY)");
    pair.publisher.execute("INSERT INTO late VALUES (1)");
    subscription.alter("REFRESH PUBLICATION");
    subscription.wait_for_sync();
    pair.publisher.execute("INSERT INTO late VALUES (2)");
    subscription.assert_converges();
}

#[test]
fn without_a_free_process_slot_stock_apply_does_the_work() {
    // The two launchers and the stock apply worker take all three.
    let pair = Pair::with(Config::stock(), Config::preloaded().set("max_worker_processes", 3));
    pair.execute_on_both("CREATE TABLE item (id int PRIMARY KEY)");
    let subscription = pair.subscription().with("copy_data = false").create_disabled();
    let log = pair.subscriber.log().from_now();

    subscription.enable();
    pair.publisher.execute(&insert_items(1, 10));

    assert!(log.wait_for(LEFT_TO_STOCK).contains("WARNING:"));
    log.wait_for("max_worker_processes");
    subscription.wait_for_catch_up();
    assert_same_data(&pair.publisher, &pair.subscriber);
    subscription.wait_for_status("state = 'stock' AND state_reason IS NOT NULL");
}

#[test]
fn a_library_that_is_not_preloaded_says_so() {
    let node = Node::start("subscriber", Config::stock());
    node.execute(&format!(
        "CREATE SUBSCRIPTION sub CONNECTION {} PUBLICATION p WITH (connect = false)",
        pg_test::quote_literal(&node.conninfo())
    ));

    let error =
        node.error("CREATE EXTENSION parallel_apply; SELECT parallel_apply.set_workers('sub', 4)");

    assert_eq!(error.code(), &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE);
    assert!(error.hint().is_some_and(|hint| hint.contains("shared_preload_libraries")), "{error}");
}

#[test]
fn a_refused_or_rolled_back_change_leaves_apply_as_it_was() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();

    for call in [
        "set_workers('sub', -1)",
        "set_workers('sub', 129)",
        "set_workers('absent', 4)",
        "set_option('sub', 'memory_limit', 'plenty')",
        "set_option('sub', 'group_transactions', 'sometimes')",
        "set_option('sub', 'absent', 'on')",
    ] {
        let error = pair.subscriber.error(&format!("SELECT parallel_apply.{call}"));
        assert_ne!(error.code(), &SqlState::INTERNAL_ERROR, "{call}");
        assert!(error.hint().is_some(), "{call} gave no hint");
    }
    pair.subscriber.execute("BEGIN; SELECT parallel_apply.set_workers('sub', 0); ROLLBACK");

    pair.publisher.execute(&insert_items(1, 10));
    subscription.assert_converges();
    wait_for_workers(&subscription, 4);
}
