//! `wait_for_lsn` is true only when it is safe to switch over.

use pg_test::{Config, Pair, Shutdown, SqlState, assert_same_data};

use crate::support::{block_a_worker, insert_items, pair_with_items, with_items};

/// A statement that waits for the publisher's present position.
fn wait_for_publisher(pair: &Pair, timeout: &str) -> String {
    let position = pair.publisher.query("SELECT pg_current_wal_lsn()");
    format!("SELECT parallel_apply.wait_for_lsn('sub', '{position}', '{timeout}')")
}

#[test]
fn the_wait_lasts_as_long_as_apply_is_blocked() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    let mut blocker = block_a_worker(&subscription);

    assert_eq!(pair.subscriber.query(&wait_for_publisher(&pair, "200ms")), "f");
    let cancelled = format!("SET statement_timeout = 50; {}", wait_for_publisher(&pair, "1h"));
    assert_eq!(pair.subscriber.error(&cancelled).code(), &SqlState::QUERY_CANCELED);

    let waiter = pair.subscriber.session().spawn(&wait_for_publisher(&pair, "1min"));
    blocker.execute("COMMIT");
    assert_eq!(waiter.try_wait().1.unwrap(), ["t"]);
    assert_same_data(&pair.publisher, &pair.subscriber);
    subscription.assert_applied_by_extension();
}

#[test]
fn what_was_waited_for_survives_a_crash_with_or_without_workers() {
    for workers in [0, 2] {
        let subscriber = Config::preloaded().set("wal_writer_delay", "2s");
        let pair = with_items(Pair::with(Config::stock(), subscriber));
        let subscription = pair.subscription().workers(workers).create();
        pair.publisher.execute(&insert_items(1, 10));
        // This WAL is never sent, so only a keepalive can say that it has been passed.
        pair.publisher.execute("CREATE ROLE unrelated");

        assert_eq!(pair.subscriber.query(&wait_for_publisher(&pair, "1min")), "t");

        assert_eq!(subscription.counter("transactions"), u64::from(workers > 0));
        pair.subscriber.set("max_logical_replication_workers", 0);
        pair.subscriber.restart(Shutdown::Immediate);
        assert_same_data(&pair.publisher, &pair.subscriber);
    }
}

#[test]
fn the_wait_lasts_until_every_table_is_ready() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    pair.execute_on_both("CREATE TABLE late (id int PRIMARY KEY)");
    pair.publisher.execute("INSERT INTO late VALUES (1)");
    let mut blocker = pair.subscriber.begin("LOCK TABLE late IN SHARE MODE");
    subscription.alter("REFRESH PUBLICATION");
    let wait = |timeout| format!("SELECT parallel_apply.wait_for_lsn('sub', '0/1', '{timeout}')");

    assert_eq!(pair.subscriber.query(&wait("200ms")), "f");

    let waiter = pair.subscriber.session().spawn(&wait("1min"));
    pair.subscriber.wait_until(
        "SELECT count(*) = 1 FROM pg_stat_activity
         WHERE backend_type = 'client backend' AND wait_event_type = 'Extension'",
    );
    blocker.execute("COMMIT");
    assert_eq!(waiter.try_wait().1.unwrap(), ["t"]);
    assert_same_data(&pair.publisher, &pair.subscriber);
}
