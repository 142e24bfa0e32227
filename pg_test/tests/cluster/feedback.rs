//! What the publisher is told: never more than is true, and often enough to keep the connection.

use std::fs;

use pg_test::{Config, Pair, Shutdown, assert_same_data};

use crate::support::{block_a_worker, commit_each, pair_with_items, with_items};

/// Waits for a reply that the subscriber sent at least `interval` from now.
fn wait_for_reply_after(pair: &Pair, interval: &str) {
    let time = pair.publisher.query(&format!("SELECT now() + '{interval}'"));
    pair.publisher.wait_until(&format!("SELECT reply_time > '{time}' FROM pg_stat_replication"));
}

fn make_synchronous(pair: &Pair) {
    pair.publisher.set("synchronous_standby_names", "sub");
    pair.publisher.reload();
    pair.publisher.wait_for("SELECT sync_state FROM pg_stat_replication", "sync");
}

#[test]
fn nothing_is_confirmed_past_a_blocked_transaction() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    let blocker = block_a_worker(&subscription);
    let blocked_end = pair.publisher.query("SELECT pg_current_wal_lsn()");
    commit_each(&pair.publisher, 100, "INSERT INTO other VALUES (i)");

    subscription.wait_for_status(&format!("received_lsn > '{blocked_end}'"));
    wait_for_reply_after(&pair, "1s");
    let confirmed = pair.publisher.query(&format!(
        "SELECT greatest(write_lsn, replay_lsn, flush_lsn, confirmed_flush_lsn) >= '{blocked_end}'
         FROM pg_stat_replication, pg_replication_slots"
    ));
    assert_eq!(confirmed, "f");

    drop(blocker);
    subscription.assert_converges();
}

#[test]
fn the_slot_follows_wal_that_holds_nothing_to_apply() {
    let pair = pair_with_items();
    let subscription = pair.subscription().publication("FOR TABLE item").create();

    pair.publisher.execute("INSERT INTO item VALUES (1)");
    pair.publisher.execute("INSERT INTO other SELECT generate_series(1, 100)");
    let end = pair.publisher.query("SELECT pg_current_wal_lsn()");

    pair.publisher
        .wait_until(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"));
    subscription.assert_applied_by_extension();
}

#[test]
fn remote_apply_returns_only_when_the_change_is_visible() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    make_synchronous(&pair);
    let (mut writer, mut reader) = (pair.publisher.session(), pair.subscriber.session());
    writer.execute("SET synchronous_commit = remote_apply");

    for value in 1..=100 {
        writer.execute(&format!("UPDATE item SET val = {value}"));
        assert_eq!(reader.value::<u32>("SELECT val FROM item"), value);
    }
    subscription.assert_converges();
}

#[test]
fn a_confirmed_commit_survives_a_crash_of_the_subscriber() {
    // With so lazy a WAL writer, only a flush by apply itself saves a commit.
    let lazy = Config::preloaded().set("wal_writer_delay", "10s");
    let pair = with_items(Pair::with(Config::stock(), lazy));
    let subscription = pair.subscription().with("synchronous_commit = local").create();
    make_synchronous(&pair);

    for id in 1..=20 {
        pair.publisher.execute(&format!("INSERT INTO item VALUES ({id})"));
    }
    subscription.assert_applied_by_extension();
    pair.subscriber.stop(Shutdown::Immediate);
    pair.subscriber.set("max_logical_replication_workers", 0);
    pair.subscriber.start_again();

    assert_same_data(&pair.publisher, &pair.subscriber);
}

#[test]
fn a_blocked_large_transaction_keeps_the_connection_and_little_memory() {
    const TRANSACTION_KB: u64 = 100_000;
    let publisher = Config::stock().set("wal_sender_timeout", "4s");
    let pair = with_items(Pair::with(publisher, Config::preloaded()));
    pair.execute_on_both("CREATE TABLE large (id int PRIMARY KEY, filler text)");
    let subscription =
        pair.subscription().with("streaming = off").option("memory_limit", "16MB").create();
    let walsender = pair.publisher.query("SELECT pid FROM pg_stat_replication");
    let blocker = block_a_worker(&subscription);

    pair.publisher.execute(&format!(
        "INSERT INTO large SELECT g, repeat('x', 10240) FROM generate_series(1, {TRANSACTION_KB} / 10) g"
    ));
    wait_for_reply_after(&pair, "6s");
    drop(blocker);
    subscription.assert_converges();

    assert_eq!(pair.publisher.query("SELECT pid FROM pg_stat_replication"), walsender);
    let status = fs::read_to_string(format!("/proc/{}/status", subscription.counter("leader_pid")));
    let peak_kb = status.unwrap().lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<u64>().ok()
    });
    assert!(peak_kb.unwrap() < TRANSACTION_KB * 3 / 4, "the leader peaked at {peak_kb:?} kB");
}
