//! Short transactions that commit one by one are dealt out to several workers, or read ahead.

use pg_test::{Config, Pair, Subscription, wait_until};

use crate::support::{
    as_backlog, assert_balanced, commit_each, wait_for_blocked_worker, with_items,
};

const FAILPOINTS: &str = "parallel_apply.failpoints";

/// The subscriber's `other` says which process inserted each row.
fn start(failpoints: &str) -> (Pair, Subscription) {
    let subscriber = Config::preloaded().set(FAILPOINTS, failpoints).set("deadlock_timeout", "1h");
    let pair = with_items(Pair::with(Config::stock(), subscriber));
    pair.subscriber.execute("ALTER TABLE other ADD pid int DEFAULT pg_backend_pid()");
    let subscription = pair.subscription().option("group_transactions", "off").create();
    (pair, subscription)
}

/// Runs of a single worker would give far fewer.
#[track_caller]
fn assert_was_dealt(subscription: &Subscription, transactions: u32) {
    let handovers: u32 = subscription.subscriber.value(
        "SELECT count(*) FROM other one JOIN other next ON next.id = one.id + 1
         WHERE next.pid <> one.pid",
    );
    assert!(handovers > transactions / 2, "{handovers} handovers in {transactions} transactions");
}

#[track_caller]
fn assert_converges(subscription: &Subscription) {
    subscription.wait_for_catch_up();
    subscription.subscriber.execute("ALTER TABLE other DROP pid");
    subscription.assert_converges();
}

#[test]
fn a_deal_commits_each_transaction_by_itself_and_in_order() {
    let (pair, subscription) = start("deal=always");
    let both = "INSERT INTO other VALUES (i); UPDATE item SET val = (val * 3 + i) % 1009";

    as_backlog(&subscription, "other", |publisher| commit_each(publisher, 3000, both));

    subscription.wait_for_status("(transactions, commits) = (3000, 3000)");
    assert_was_dealt(&subscription, 3000);
    assert_converges(&subscription);
    assert_eq!(pair.subscriber.query("SELECT count(DISTINCT xmin::text) FROM other"), "3000");
}

#[test]
fn pgbench_stays_balanced_in_deals() {
    let pair = Pair::with(Config::stock(), Config::preloaded().set(FAILPOINTS, "deal=always"));
    pair.init_pgbench(1);
    let subscription = pair.subscription().option("group_transactions", "off").create();
    subscription.disable();
    pair.publisher.pgbench(&["--no-vacuum", "--client=2", "--transactions=2000"]);

    let before = assert_balanced(&pair.subscriber);
    subscription.enable();
    wait_until("the backlog", || assert_balanced(&pair.subscriber) == before + 4000);

    subscription.assert_converges();
    subscription.assert_no_apply_error();
}

#[test]
fn an_error_in_a_deal_comes_after_all_earlier_commits_and_before_any_later() {
    let (pair, subscription) = start("deal=always");
    pair.subscriber.execute("ALTER TABLE other ADD CONSTRAINT unlucky CHECK (id <> 1313)");

    as_backlog(&subscription, "other", |publisher| {
        commit_each(publisher, 2000, "INSERT INTO other VALUES (i)");
    });

    subscription.wait_for_status("last_error ~ 'unlucky'");
    assert_eq!(pair.subscriber.query("SELECT count(*), max(id) FROM other"), "1312|1312");
    assert_was_dealt(&subscription, 1312);
    pair.subscriber.execute("ALTER TABLE other DROP CONSTRAINT unlucky");
    assert_converges(&subscription);
}

#[test]
fn a_hand_lets_go_of_what_a_session_needs_for_which_an_earlier_turn_waits() {
    let (pair, subscription) = start("deal=always");
    let mut local = pair.subscriber.begin("SELECT FROM item FOR UPDATE");
    let statement = "INSERT INTO other VALUES (i); UPDATE item SET val = 1 WHERE i = 700";
    as_backlog(&subscription, "other", |publisher| commit_each(publisher, 1000, statement));
    pair.subscriber.wait_for("SELECT count(*) FROM other", "699");
    wait_for_blocked_worker(&pair.subscriber, &mut local);

    local.execute("INSERT INTO other SELECT generate_series(701, 1000); ROLLBACK");

    subscription.wait_for_catch_up();
    assert_was_dealt(&subscription, 1000);
    assert_converges(&subscription);
    subscription.assert_no_apply_error();
}

/// Sets `val` to `id` in new rows of `other`, until a worker is held while it reads ahead. On a busy
/// machine a backlog may go by without that: in transactions too slow for runs, or before it wakes.
fn hold_a_reader(pair: &Pair, subscription: &Subscription) {
    let is_held = || pair.subscriber.log().contains("failpoint read_ahead=hold reached");
    let is_applied = || pair.subscriber.query("SELECT bool_and(val = id) FROM other") == "t";
    let mut rows = 0;
    wait_until("a worker to read ahead", || {
        pair.publisher
            .execute(&format!("INSERT INTO other SELECT {rows} + generate_series(1, 3000)"));
        subscription.wait_for_catch_up();
        let update = format!("UPDATE other SET val = id WHERE id = {rows} + i");
        as_backlog(subscription, "other", |publisher| commit_each(publisher, 3000, &update));
        rows += 3000;
        wait_until("the backlog", || is_held() || is_applied());
        is_held()
    });
}

fn release(pair: &Pair, failpoints: &str) {
    pair.subscriber.set(FAILPOINTS, failpoints);
    pair.subscriber.reload();
}

#[test]
fn what_was_read_ahead_may_be_changed_before_its_turn() {
    let (pair, subscription) = start("read_ahead=hold");
    hold_a_reader(&pair, &subscription);

    let free = "id IN (SELECT id FROM other WHERE val = 0 FOR UPDATE SKIP LOCKED)";
    pair.subscriber.execute(&format!("UPDATE other SET val = -1 WHERE id % 2 = 0 AND {free}"));
    let deleted =
        pair.subscriber.rows(&format!("DELETE FROM other WHERE {free} RETURNING id")).len();
    assert!(deleted > 0);
    release(&pair, "");

    subscription.wait_for_catch_up();
    subscription.wait_for_status(&format!("confl_update_missing = {deleted}"));
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM other WHERE val <> id"), "0");
    subscription.assert_no_apply_error();
}

#[test]
fn an_error_while_reading_ahead_is_not_even_a_retry() {
    let (pair, subscription) = start("read_ahead=hold");
    hold_a_reader(&pair, &subscription);

    release(&pair, "read_ahead=error");

    pair.subscriber.log().wait_for("failpoint read_ahead=error reached");
    assert_converges(&subscription);
    subscription.assert_no_apply_error();
    assert_eq!(subscription.counter("retries"), 0);
}

#[test]
fn a_lock_that_a_reader_meets_holds_up_no_earlier_transaction() {
    let (pair, subscription) = start("reader_failed=log");
    pair.publisher.execute("INSERT INTO other SELECT generate_series(1, 3000)");
    let mut round = 0;
    wait_until("a reader to meet the lock", || {
        round += 1;
        subscription.wait_for_catch_up();
        let _local = pair.subscriber.begin("LOCK item IN SHARE MODE");
        let statement = format!(
            "UPDATE other SET val = {round} WHERE id = i; UPDATE item SET val = {round} WHERE i = 2500"
        );
        as_backlog(&subscription, "other", |publisher| commit_each(publisher, 3000, &statement));
        let log = pair.subscriber.log().from_now();

        let applied = format!("SELECT count(*) FROM other WHERE val = {round}");
        pair.subscriber.wait_for(&applied, "2499");
        log.contains("failpoint reader_failed=log reached")
    });

    assert_converges(&subscription);
    subscription.assert_no_apply_error();
}
