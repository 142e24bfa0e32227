//! Changes of a published table that the subscription lacks are dropped, as under stock apply, but
//! not in silence.

use pg_test::{Config, Log, Pair, Subscription, wait_until};

use super::{ITEMS, WORKER_COUNT, apply_on_worker, patient, wait_for_waiter};
use crate::support::wait_for_receipt;

const TABLE: &str = "CREATE TABLE t (id serial PRIMARY KEY);";
const INSERT: &str = "INSERT INTO t SELECT FROM generate_series(1, 3)";
const WARNING: &str = "WARNING:  logical replication target relation";

/// Subscribes, and only then creates table `t`.
fn subscribe_too_early(name: &str) -> (Pair, Subscription) {
    let pair = Pair::with(Config::stock(), patient().preload());
    pair.execute_on_both(ITEMS);
    let subscription = Subscription::builder(name, &pair.publisher, &pair.subscriber)
        .with("copy_data = false, slot_name = sub")
        .create();
    pair.execute_on_both(TABLE);
    (pair, subscription)
}

fn warnings(log: &Log) -> Vec<String> {
    let lines = log.lines_with(WARNING);
    lines.iter().map(|line| line.split_once(WARNING).unwrap().1.trim().to_owned()).collect()
}

#[track_caller]
fn assert_one_hint(log: &Log, statement: &str) {
    let hints = log.lines_with("HINT:");
    assert_eq!(hints.iter().filter(|hint| hint.contains(statement)).count(), 1, "{hints:?}");
}

#[test]
fn one_warning_is_logged_for_each_start_of_apply() {
    let (pair, subscription) = subscribe_too_early("sub");
    for _ in 0..2 {
        let log = pair.subscriber.log().from_now();
        subscription.enable();
        subscription.wait_for_status(&format!("workers_running = {WORKER_COUNT}"));
        for worker in 0..WORKER_COUNT {
            apply_on_worker(&subscription, worker, INSERT);
        }
        subscription.disable();

        assert_eq!(warnings(&log), [r#""public.t" is not part of subscription "sub""#]);
        assert_one_hint(&log, "ALTER SUBSCRIPTION sub REFRESH PUBLICATION");
    }
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM t"), "0");
}

#[test]
fn each_table_has_its_warning_even_if_it_is_only_truncated() {
    let (pair, subscription) = subscribe_too_early("sub");
    pair.execute_on_both("CREATE TABLE u (id int)");

    pair.publisher.psql(&format!("{INSERT}; TRUNCATE u; TRUNCATE t, u; {INSERT}"));
    subscription.wait_for_catch_up();

    let expected =
        ["t", "u"].map(|name| format!(r#""public.{name}" is not part of subscription "sub""#));
    assert_eq!(warnings(pair.subscriber.log()), expected);
}

#[test]
fn the_hint_has_the_statement_that_mends_it() {
    let (pair, subscription) = subscribe_too_early("Main orders");
    let refresh = r#"ALTER SUBSCRIPTION "Main orders" REFRESH PUBLICATION"#;
    pair.publisher.execute(INSERT);
    subscription.wait_for_catch_up();
    assert_one_hint(pair.subscriber.log(), refresh);

    pair.subscriber.execute(refresh);
    subscription.wait_for_sync();
    pair.publisher.execute(INSERT);

    subscription.assert_converges();
}

#[test]
fn a_table_that_is_being_copied_causes_no_warning() {
    let pair = Pair::with(Config::stock(), patient().preload());
    pair.execute_on_both(&format!("{ITEMS} {TABLE}"));
    pair.publisher.execute(INSERT);
    let subscription =
        pair.subscription().publication("FOR TABLE item, other").with("copy_data = false").create();
    let mut obstacle = pair.subscriber.begin("INSERT INTO t VALUES (1)");
    pair.publisher.execute("ALTER PUBLICATION sub ADD TABLE t");
    subscription.alter("REFRESH PUBLICATION");
    wait_for_waiter(&pair.subscriber, &mut obstacle);

    // Table sync pauses the leader each second, and then some workers are given nothing.
    wait_until("each worker to have met the table", || {
        let gate = pair.subscriber.begin("LOCK other IN SHARE MODE");
        for _ in 0..WORKER_COUNT {
            pair.publisher
                .execute(&format!("INSERT INTO other SELECT count(*) FROM other; {INSERT}"));
            wait_for_receipt(&subscription);
        }
        drop(gate);
        subscription.wait_for_catch_up();
        let busy = "SELECT count(*) FROM parallel_apply.workers WHERE transactions > 0";
        pair.subscriber.value::<u32>(busy) == WORKER_COUNT
    });
    drop(obstacle);

    subscription.wait_for_sync();
    subscription.assert_converges();
    pair.subscriber.log().assert_lacks(WARNING);
}
