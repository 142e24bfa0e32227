//! `lag` is zero only while both connections to the publisher answer.

use std::collections::BTreeSet;

use pg_test::{Config, Pair, Proxy, Subscription, wait_until};

use crate::support::{block_a_worker, commit_each, insert_items, with_items};

const CAUGHT_UP: &str = "state = 'applying' AND lag = '0' AND lag_bytes = 0";
const UNKNOWN: &str = "state = 'applying' AND lag IS NULL AND lag_bytes IS NULL";

/// No timeout ends a silence, and none makes either end break one.
fn patient_pair() -> Pair {
    with_items(Pair::with(
        Config::stock().set("wal_sender_timeout", 0),
        Config::preloaded().set("wal_receiver_timeout", 0),
    ))
}

fn through(pair: &Pair, proxy: &Proxy) -> Subscription {
    let subscription = pair.subscription().workers(1).conninfo(&proxy.conninfo()).create();
    subscription.wait_for_status(CAUGHT_UP);
    subscription
}

#[test]
fn a_silent_stream_is_never_caught_up() {
    let pair = patient_pair();
    let proxy = Proxy::start(&pair.publisher);
    let subscription = through(&pair, &proxy);

    proxy.silence("sub");
    // The publisher may write WAL of its own accord.
    subscription
        .wait_for_status(&format!("{UNKNOWN} OR lag > '0' AND now() - last_message_time > '4s'"));
    let heard_at = subscription.status("last_message_time");
    pair.publisher.execute(&insert_items(1, 1000));
    subscription.wait_for_status("lag_bytes > 50000 AND lag > '0'");
    assert_eq!(subscription.status("last_message_time"), heard_at);

    proxy.cut();
    subscription.wait_for_status(CAUGHT_UP);
    subscription.assert_converges();
}

#[test]
fn an_idle_stream_is_heard_from_but_does_not_vouch_for_a_silent_second_connection() {
    let pair = patient_pair();
    let proxy = Proxy::start(&pair.publisher);
    let subscription = through(&pair, &proxy);

    let mut seen = BTreeSet::new();
    wait_until("three messages at one position", || {
        let (position, time) = subscription
            .status("received_lsn, last_message_time")
            .split_once('|')
            .map(|(position, time)| (position.to_owned(), time.to_owned()))
            .unwrap();
        seen.insert((position.clone(), time));
        seen.iter().filter(|(at, _)| *at == position).count() >= 3
    });

    wait_until("the lag to be unknown", || {
        proxy.silence("parallel_apply probe");
        subscription.status(&format!("{UNKNOWN} AND now() - last_message_time < '4s'")) == "t"
    });
}

#[test]
fn a_leader_that_has_no_room_to_read_knows_its_lag() {
    let pair = patient_pair();
    let subscription = pair.subscription().workers(1).option("memory_limit", "1MB").create();

    let mut blocker = block_a_worker(&subscription);
    commit_each(&pair.publisher, 200, "INSERT INTO item SELECT i * 100 + generate_series(0, 99)");
    subscription.wait_for_status(
        "now() - last_message_time > '4s' AND received_lsn < publisher_lsn
         AND lag > '4s' AND lag_bytes > 0",
    );

    blocker.execute("COMMIT");
    subscription.wait_for_status(CAUGHT_UP);
    subscription.assert_converges();
}
