//! `transaction_timeout` ends only what it would end under stock apply.

use pg_test::{Config, Pair, Subscription};

use super::{ITEMS, NAP, WORKER_COUNT, apply_pids, commit_quick_transactions};
use crate::support::{commit_each, flush_wal, insert_items, streaming_publisher};

const TIMEOUT_MS: u32 = 1000;
const TIMED_OUT: &str = "due to transaction timeout";

/// A pair whose subscriber takes as long over a row of `slow` as the row says.
fn slow_pair() -> Pair {
    let pair = Pair::with(streaming_publisher(), Config::preloaded());
    pair.execute_on_both(&format!(
        "{ITEMS} CREATE TABLE slow (id int PRIMARY KEY, milliseconds int);
         INSERT INTO slow VALUES (0, 0)"
    ));
    pair.subscriber.execute(&format!("{NAP} ALTER TABLE slow ADD CHECK (nap(milliseconds))"));
    pair
}

fn set_timeout(pair: &Pair, milliseconds: u32) {
    pair.subscriber.set("transaction_timeout", milliseconds);
    pair.subscriber.reload();
}

#[track_caller]
fn assert_catches_up_without_timeout(pair: &Pair, subscription: &Subscription) {
    subscription.wait_for_catch_up();
    pair.subscriber.log().assert_lacks(TIMED_OUT);
    // The comparison is a transaction too.
    set_timeout(pair, 0);
    subscription.assert_converges();
}

#[test]
fn a_group_is_not_ended_for_the_sum_of_its_transactions() {
    let pair = slow_pair();
    let subscription = pair.subscription().with("copy_data = false").workers(1).create_disabled();
    commit_quick_transactions(&pair.publisher);
    commit_each(&pair.publisher, 30, &format!("INSERT INTO slow VALUES (i, {TIMEOUT_MS} / 20)"));

    set_timeout(&pair, TIMEOUT_MS);
    subscription.enable();

    assert_catches_up_without_timeout(&pair, &subscription);
}

#[test]
fn a_worker_is_not_ended_for_the_time_that_it_waits_for_others() {
    const WORKERS: u32 = 8;
    let pair = slow_pair();
    let subscription = pair
        .subscription()
        .with("copy_data = false")
        .workers(WORKERS)
        .option("group_transactions", "off")
        .create();
    subscription.wait_for_status(&format!("workers_running = {WORKERS}"));
    set_timeout(&pair, TIMEOUT_MS);

    // These wait for each other's row, and the last transaction only for its turn to commit.
    let update = format!(
        "INSERT INTO other VALUES (i);
         UPDATE slow SET milliseconds = {TIMEOUT_MS} / 4 + i"
    );
    commit_each(&pair.publisher, WORKERS - 1, &update);
    pair.publisher.execute("INSERT INTO other VALUES (0)");

    assert_catches_up_without_timeout(&pair, &subscription);
}

#[test]
fn no_process_is_ended_while_a_stream_stays_open() {
    let pair = slow_pair();
    let subscription =
        pair.subscription().with("copy_data = false, streaming = on").create_disabled();
    set_timeout(&pair, TIMEOUT_MS);
    subscription.enable();
    subscription.wait_for_status(&format!("workers_running = {WORKER_COUNT}"));
    let pids = apply_pids(&pair.subscriber);

    let mut stream = pair.publisher.begin(&insert_items(1, 1000));
    flush_wal(&pair.publisher);
    pair.subscriber.wait_until("SELECT count(*) > 0 FROM pg_ls_tmpdir()");
    stream.execute(&format!("SELECT pg_sleep(1.5 * {TIMEOUT_MS} / 1000); COMMIT"));

    assert_catches_up_without_timeout(&pair, &subscription);
    assert_eq!(apply_pids(&pair.subscriber), pids);
}

#[test]
fn a_transaction_that_takes_too_long_by_itself_is_ended() {
    let pair = slow_pair();
    let subscription = pair.subscription().with("copy_data = false").create_disabled();
    pair.publisher.psql(&format!(
        "INSERT INTO other VALUES (1);
         INSERT INTO slow SELECT generate_series(1, 3), {TIMEOUT_MS} / 2;
         INSERT INTO other VALUES (2);"
    ));

    set_timeout(&pair, TIMEOUT_MS);
    subscription.enable();

    pair.subscriber.log().wait_for(TIMED_OUT);
    // Stock apply gets as far as the transaction before.
    let applied = "SELECT (SELECT max(id) FROM other), (SELECT max(id) FROM slow)";
    pair.subscriber.wait_for(applied, "1|0");
    set_timeout(&pair, 0);
    subscription.assert_converges();
}

#[test]
fn a_stream_that_is_applied_as_it_arrives_is_redone_and_not_ended() {
    let pair = slow_pair();
    let subscription = pair.subscription().with("copy_data = false, streaming = parallel").create();
    set_timeout(&pair, TIMEOUT_MS);

    let mut stream = pair.publisher.begin(&insert_items(1, 1000));
    flush_wal(&pair.publisher);
    subscription.wait_for_status("retries = 1");
    stream.execute("COMMIT");

    assert_catches_up_without_timeout(&pair, &subscription);
}
