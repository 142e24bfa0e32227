//! More than one subscription, database or hop.

use pg_test::{Config, Node, Pair, Subscription};

use crate::support::{
    commit_each, flush_wal, insert_items, pair_with_items, steady_load, watch_balance,
};

#[test]
fn many_subscriptions_run_at_once_in_several_databases() {
    let pair = Pair::start();
    let tables = ["a", "b", "c"];
    let mut subscriptions = Vec::new();
    for database in ["north", "south", "east"] {
        let publisher = pair.publisher.create_database(database, "");
        let subscriber = pair.subscriber.create_database(database, "");
        for table in tables {
            let create = format!("CREATE TABLE {table} (id int PRIMARY KEY, source text)");
            publisher.execute(&create);
            subscriber.execute(&create);
            // Names repeat between databases, as they may.
            let subscription = Subscription::builder(table, &publisher, &subscriber)
                .publication(&format!("FOR TABLE {table}"))
                .with(&format!("slot_name = {database}_{table}"))
                .workers(2)
                .create_disabled();
            subscription.enable();
            subscriptions.push(subscription);
        }
    }
    subscriptions.iter().for_each(Subscription::wait_for_sync);

    for subscription in &subscriptions {
        let insert = format!("INSERT INTO {} VALUES (i, current_database())", subscription.name);
        commit_each(&subscription.publisher, 200, &insert);
    }

    subscriptions.iter().for_each(Subscription::wait_for_catch_up);
    for subscription in &subscriptions {
        subscription.assert_converges();
        subscription.wait_for_status("transactions = 200 AND workers_running = 2");
    }
}

#[test]
fn a_cascade_passes_on_whole_transactions() {
    let pair = Pair::start();
    pair.init_pgbench(1);
    let last = Node::start("last", Config::preloaded());
    last.pgbench(&["-i", "-I", "dtp"]);
    let first_hop = pair.subscription().create();
    let second_hop = Subscription::builder("onward", &pair.subscriber, &last).create();

    let load = steady_load(&pair.publisher);
    watch_balance(&last, 500);
    load.finish_pgbench();

    first_hop.assert_converges();
    flush_wal(&pair.subscriber);
    second_hop.assert_converges();
}

#[test]
fn a_cascade_passes_on_prepared_transactions() {
    let pair = pair_with_items();
    let last = Node::start("last", Config::preloaded());
    last.execute("CREATE TABLE item (id int PRIMARY KEY, val int); CREATE TABLE other (LIKE item)");
    let parameters = "two_phase = true, streaming = parallel";
    let first_hop = pair.subscription().with(parameters).create();
    let second_hop =
        Subscription::builder("onward", &pair.subscriber, &last).with(parameters).create();

    pair.publisher.begin(&insert_items(1, 3000)).execute("PREPARE TRANSACTION 'p'");
    last.wait_for("SELECT count(*) FROM pg_prepared_xacts", "1");
    pair.publisher.execute("COMMIT PREPARED 'p'");

    first_hop.assert_converges();
    second_hop.assert_converges();
}

#[test]
fn origin_none_keeps_changes_from_going_round() {
    let pair = Pair::with(Config::preloaded(), Config::preloaded());
    let (left, right) = (&pair.publisher, &pair.subscriber);
    // Without a key, a row that came back would show as a second copy.
    pair.execute_on_both("CREATE TABLE event (id int)");
    let subscriptions =
        [("rightward", left, right), ("leftward", right, left)].map(|(name, from, to)| {
            Subscription::builder(name, from, to).with("origin = none, copy_data = false").create()
        });

    commit_each(left, 200, "INSERT INTO event VALUES (i)");
    commit_each(right, 200, "INSERT INTO event VALUES (-i)");

    for subscription in subscriptions.iter().chain(&subscriptions) {
        flush_wal(&subscription.publisher);
        subscription.wait_for_catch_up();
    }
    subscriptions.iter().for_each(Subscription::assert_converges);
    assert_eq!(left.query("SELECT count(*) FROM event"), "400");
}
