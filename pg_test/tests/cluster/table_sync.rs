//! Tables are copied and handed over to the workers while changes keep coming.

use pg_test::{Database, Pair, Session, assert_same_tables};

use crate::support::{
    block_a_worker, commit_each, insert_items, pair_with_deadlock_timeout, pair_with_items,
    steady_load, wait_for_writers, watch_balance,
};

fn wait_for_blocked_copy(subscriber: &Database, blocker: &mut Session) {
    subscriber.wait_until(&format!(
        "SELECT count(*) = 1 FROM pg_stat_subscription
         WHERE relid IS NOT NULL AND {} = ANY (pg_blocking_pids(pid))",
        blocker.pid()
    ));
}

#[test]
fn the_initial_copy_runs_under_load() {
    let pair = Pair::start();
    pair.init_pgbench(2);
    let load = steady_load(&pair.publisher);

    let subscription = pair.subscription().with("disable_on_error = true").create();
    // A table is consistent with the others only once apply has passed the end of its copy.
    subscription.wait_for_catch_up();
    watch_balance(&pair.subscriber, 300);
    load.finish_pgbench();

    subscription.assert_converges();
}

#[test]
fn refresh_publication_adds_tables_under_load() {
    let pair = Pair::start();
    pair.init_pgbench(1);
    let subscription = pair
        .subscription()
        .publication("FOR TABLE pgbench_branches")
        .with("disable_on_error = true")
        .create();
    let load = steady_load(&pair.publisher);

    // The history table has no key, so a change that is applied twice shows as an extra row.
    for table in ["pgbench_history", "pgbench_accounts", "pgbench_tellers"] {
        pair.publisher.execute(&format!("ALTER PUBLICATION sub ADD TABLE {table}"));
        subscription.alter("REFRESH PUBLICATION");
        subscription.wait_for_sync();
    }
    subscription.wait_for_catch_up();
    watch_balance(&pair.subscriber, 300);
    load.finish_pgbench();

    subscription.assert_converges();
}

#[test]
fn apply_goes_on_beside_a_copy_that_is_stuck() {
    let pair = pair_with_items();
    let subscription = pair.subscription().publication("FOR TABLE item").create();
    pair.publisher.execute("INSERT INTO other VALUES (0); ALTER PUBLICATION sub ADD TABLE other");
    let mut blocker = pair.subscriber.begin("INSERT INTO other VALUES (0)");
    subscription.alter("REFRESH PUBLICATION");
    wait_for_blocked_copy(&pair.subscriber, &mut blocker);

    commit_each(&pair.publisher, 200, "INSERT INTO item VALUES (i); INSERT INTO other VALUES (i)");
    subscription.wait_for_catch_up();
    assert_same_tables(&pair.publisher, &pair.subscriber, &["item"]);
    subscription.assert_applied_by_extension();
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM other"), "0");

    drop(blocker);
    subscription.wait_for_sync();
    subscription.assert_converges();
    subscription.assert_no_apply_error();
}

#[test]
fn a_table_becomes_ready_while_a_streamed_transaction_is_open() {
    let pair = pair_with_items();
    pair.publisher.execute("INSERT INTO other VALUES (0)");
    let mut blocker = pair.subscriber.begin("INSERT INTO other VALUES (0)");
    let subscription = pair.subscription().with("streaming = parallel").create_disabled();
    subscription.enable();
    // The copy's slot could not be made once the large transaction is open.
    pair.subscriber.wait_until(&format!(
        "SELECT count(*) = 1 AND (SELECT count(*) = 1 FROM pg_subscription_rel WHERE srsubstate = 'r')
         FROM pg_stat_activity WHERE {} = ANY (pg_blocking_pids(pid))",
        blocker.pid()
    ));
    let mut large = pair.publisher.begin(&insert_items(1, 3000));
    large.execute("INSERT INTO other SELECT generate_series(1, 3000)");
    pair.publisher.execute("INSERT INTO other VALUES (-1)");

    drop(blocker);
    subscription.wait_for_sync();
    large.execute("COMMIT");

    subscription.assert_converges();
    subscription.assert_no_apply_error();
}

/// Ends the host while a copy catches up, and has the next one start with so many `workers`.
fn replace_host_during_catch_up(workers: u32) {
    let pair = pair_with_items();
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    subscriber.set("parallel_apply.failpoints", "await_catch_up=log");
    subscriber.reload();
    let subscription = pair.subscription().publication("FOR TABLE item").create();
    publisher.execute("INSERT INTO other VALUES (1); ALTER PUBLICATION sub ADD TABLE other");
    let [mut in_copy, mut in_catch_up] =
        [1, 2].map(|id| subscriber.begin(&format!("INSERT INTO other VALUES ({id})")));
    subscription.alter("REFRESH PUBLICATION");
    wait_for_blocked_copy(subscriber, &mut in_copy);
    publisher.execute("INSERT INTO other VALUES (2)");
    subscription.wait_for_catch_up();
    drop(in_copy);
    wait_for_blocked_copy(subscriber, &mut in_catch_up);

    let log = subscriber.log().from_now();
    subscription.set_workers(workers);
    subscriber
        .execute("SELECT pg_terminate_backend(pid) FROM pg_stat_subscription WHERE relid IS NULL");
    // The copy is to stop short of these.
    commit_each(publisher, 10, "INSERT INTO other VALUES (10 + i)");
    log.wait_for("failpoint await_catch_up=log reached");
    drop(in_catch_up);

    subscription.wait_for_sync();
    subscription.wait_for_catch_up();
    subscription.set_workers(2);
    subscription.wait_for_state("applying");
    publisher.execute("INSERT INTO other VALUES (3)");
    subscription.assert_converges();
}

#[test]
fn a_new_host_waits_for_a_copy_that_the_last_one_told_to_catch_up() {
    replace_host_during_catch_up(2);
}

#[test]
fn stock_apply_is_not_handed_the_stream_while_such_a_copy_catches_up() {
    replace_host_during_catch_up(0);
}

#[test]
fn a_published_table_is_ignored_until_it_is_subscribed() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    pair.execute_on_both("CREATE TABLE late (id int)");

    pair.publisher.execute("INSERT INTO late VALUES (1); INSERT INTO other VALUES (1)");
    subscription.wait_for_catch_up();
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM late"), "0");

    subscription.alter("REFRESH PUBLICATION");
    subscription.wait_for_sync();
    pair.publisher.execute("INSERT INTO late VALUES (2)");
    subscription.assert_converges();
}

#[test]
fn apply_does_not_pause_while_all_tables_are_ready() {
    let pair = pair_with_deadlock_timeout("1h");
    let subscription = pair.subscription().create();
    let blocker = block_a_worker(&subscription);
    pair.execute_on_both("CREATE TABLE late (id int)");
    subscription.alter("REFRESH PUBLICATION WITH (copy_data = false)");
    // This wakes the host, which would ask for a pause that the blocked worker holds up.
    pair.subscriber.reload();

    pair.publisher.execute("INSERT INTO other VALUES (1)");

    wait_for_writers(&pair.subscriber, "other", 1);
    drop(blocker);
    subscription.assert_converges();
}
