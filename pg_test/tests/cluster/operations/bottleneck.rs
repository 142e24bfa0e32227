//! The views name what holds apply back.

use pg_test::{Config, Pair, Proxy, Subscription};

use crate::retention::tracking;
use crate::support::{commit_each, flush_wal, insert_items, pair_with_items, with_items};

const SLOW_CHECK: &str = "ALTER TABLE item ADD CHECK (dawdle(val)) NOT VALID";
const INSERT: &str = "INSERT INTO item VALUES (i)";

fn set_delay(pair: &Pair, seconds: f64) {
    pair.subscriber.execute(&format!(
        "CREATE OR REPLACE FUNCTION dawdle(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS
           'BEGIN PERFORM pg_sleep({seconds}); RETURN true; END'"
    ));
}

fn wait_for_a_worker(subscription: &Subscription, condition: &str) {
    let any = format!("bool_or({condition})");
    subscription.subscriber.wait_until(&subscription.select(&any, "parallel_apply.workers"));
}

/// `setup` calls `dawdle` for each row, so that a backlog of `change` lasts until it has been seen.
fn assert_shown(setup: &str, change: &str, bottleneck: &str, worker: &str) {
    let pair = pair_with_items();
    let subscription = pair.subscription().option("group_transactions", false).create();
    set_delay(&pair, 0.2);
    pair.subscriber.execute(setup);

    commit_each(&pair.publisher, 2000, change);

    subscription.wait_for_status(&format!("bottleneck = '{bottleneck}'"));
    wait_for_a_worker(&subscription, worker);
    set_delay(&pair, 0.0);
    subscription.assert_converges();
}

#[test]
fn slow_rows_need_more_workers() {
    assert_shown(SLOW_CHECK, INSERT, "workers", "state = 'applying' AND apply_time > '0.1s'");
}

#[test]
fn a_hot_row_is_a_dependency() {
    let worker = "waiting_for = 'dependency' AND dependency_wait_time > '0.1s'";
    assert_shown(SLOW_CHECK, "UPDATE item SET val = i", "dependencies", worker);
}

#[test]
fn a_trigger_makes_a_serial_table() {
    let trigger = "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS
                     'BEGIN PERFORM public.dawdle(0); RETURN NULL; END';
                   CREATE TRIGGER slow AFTER INSERT ON item FOR EACH ROW EXECUTE FUNCTION slow();
                   ALTER TABLE item ENABLE REPLICA TRIGGER slow";
    assert_shown(trigger, INSERT, "serial table", "is_oldest AND relid = 'item'::regclass");
}

#[test]
fn a_missing_standby_holds_up_the_flush() {
    let pair = pair_with_items();
    let subscription = pair.subscription().with("synchronous_commit = on").create();
    let wait_for_standby = |name: &str| {
        pair.subscriber.set("synchronous_standby_names", name);
        pair.subscriber.reload();
    };
    wait_for_standby("absent");

    let mut id = 0;
    pg_test::wait_until("commits to wait for the standby", || {
        id += 1;
        pair.publisher.execute(&insert_items(id, id));
        subscription.status("bottleneck") == "flush"
    });

    wait_for_a_worker(&subscription, "waiting_for = 'flush' AND flush_wait_time > '0.1s'");
    wait_for_standby("");
    subscription.assert_converges();
}

#[test]
fn an_open_stream_waits_for_input() {
    let pair = pair_with_items();
    let subscription = pair.subscription().with("streaming = parallel").create();

    let mut open = pair.publisher.begin(&insert_items(1, 5000));
    flush_wal(&pair.publisher);

    let xid = open.query("SELECT pg_current_xact_id()::xid");
    let worker = "waiting_for = 'input' AND input_wait_time > '0.1s' AND remote_xid::text";
    wait_for_a_worker(&subscription, &format!("{worker} = '{xid}'"));
    open.execute("COMMIT");
    subscription.assert_converges();
}

#[test]
fn a_commit_time_that_is_ahead_waits_for_the_clock() {
    let pair = with_items(Pair::with(Config::stock(), tracking()));
    let proxy = Proxy::start(&pair.publisher);
    let subscription = pair
        .subscription()
        .conninfo(&proxy.conninfo())
        .with("origin = none")
        .option("retain_dead_tuples", "on")
        .option("conflict_resolution", "last_update_wins")
        .create();

    proxy.postdate_commits(1, 2);
    let earliest = pair.publisher.query("SELECT now() + '2s'");
    pair.publisher.execute(&insert_items(1, 1));
    subscription.assert_converges();
    assert_eq!(pair.subscriber.query(&format!("SELECT now() > '{earliest}'")), "t");

    proxy.postdate_commits(1, 3600);
    pair.publisher.execute(&insert_items(2, 2));
    wait_for_a_worker(&subscription, "waiting_for = 'clock' AND clock_wait_time > '0.1s'");
    subscription.disable();
    assert_eq!(pair.subscriber.query("SELECT max(id) FROM item"), "1");
}
