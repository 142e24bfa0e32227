//! Large transactions that the publisher sends before they end.

use pg_test::{Pair, Session, Subscription};

use crate::support::{
    commit_each, flush_wal, insert_items, pair_with_items, wait_for_writers, wait_until_sent,
};
use crate::twins::finish_lsn;

fn subscribe(pair: &Pair, streaming: &str) -> Subscription {
    pair.subscription().with(&format!("streaming = {streaming}, disable_on_error = true")).create()
}

/// Runs `sql` in an open transaction, and waits until the publisher has sent what it will of it.
///
/// Decoding drops work that it knows to be rolled back, so a test must not get ahead of it.
fn stream(pair: &Pair, transaction: &mut Session, sql: &str) {
    transaction.execute(sql);
    flush_wal(&pair.publisher);
    wait_until_sent(&pair.publisher);
}

fn open_stream(pair: &Pair, sql: &str) -> Session {
    let mut transaction = pair.publisher.begin("");
    stream(pair, &mut transaction, sql);
    transaction
}

fn assert_streams_converge(subscription: &Subscription) {
    subscription.assert_converges();
    subscription.publisher.wait_until("SELECT sum(stream_txns) > 0 FROM pg_stat_replication_slots");
}

/// Makes a test of each function for `streaming = on` and one for `streaming = parallel`.
macro_rules! in_both_modes {
    ($($name:ident,)*) => {$(
        mod $name {
            #[test]
            fn spooled() {
                super::$name("on");
            }

            #[test]
            fn parallel() {
                super::$name("parallel");
            }
        }
    )*};
}

in_both_modes! {
    interleaved_streams_commit_in_order,
    savepoints_roll_back_only_their_own_changes,
    an_abort_leaves_nothing,
    a_reconnect_in_mid_stream_starts_it_again,
}

fn interleaved_streams_commit_in_order(mode: &str) {
    let pair = pair_with_items();
    let subscription = subscribe(&pair, mode);

    let mut first = open_stream(&pair, &insert_items(1, 2000));
    let mut second = open_stream(&pair, &insert_items(2001, 4000));
    stream(&pair, &mut first, "UPDATE item SET val = 1 WHERE id % 2 = 1");
    stream(&pair, &mut second, "DELETE FROM item WHERE id % 3 = 1; COMMIT");
    assert_streams_converge(&subscription);

    // These rows are the second transaction's, although the first began earlier.
    stream(&pair, &mut first, "UPDATE item SET val = val + 10; COMMIT");
    pair.publisher.execute("UPDATE item SET val = val * 2 WHERE id IN (1, 2001)");
    assert_streams_converge(&subscription);
}

fn savepoints_roll_back_only_their_own_changes(mode: &str) {
    let pair = pair_with_items();
    let subscription = subscribe(&pair, mode);

    let mut transaction = open_stream(&pair, &insert_items(1, 1000));
    for step in [
        "SAVEPOINT a; UPDATE item SET val = val + 1",
        "SAVEPOINT b; DELETE FROM item WHERE id > 100",
        "SAVEPOINT c; INSERT INTO item SELECT generate_series(101, 1500); RELEASE c",
        "ROLLBACK TO b; UPDATE item SET val = val + 10",
        // The outer savepoint's first change comes after the inner one's.
        "SAVEPOINT d; SAVEPOINT e; INSERT INTO other SELECT generate_series(1, 1000); RELEASE e",
        "UPDATE other SET val = 1",
        "ROLLBACK TO d; INSERT INTO other SELECT generate_series(500, 1500)",
        // Neither of these has sent a change when it is rolled back.
        "SAVEPOINT f; ROLLBACK TO f; SAVEPOINT g; DELETE FROM item WHERE id = 1; ROLLBACK TO g",
        "COMMIT",
    ] {
        stream(&pair, &mut transaction, step);
    }
    assert_streams_converge(&subscription);

    let mut emptied = open_stream(&pair, "SAVEPOINT a; DELETE FROM item; DELETE FROM other");
    emptied.execute("ROLLBACK TO a; COMMIT");
    flush_wal(&pair.publisher);
    assert_streams_converge(&subscription);
}

fn an_abort_leaves_nothing(mode: &str) {
    let pair = pair_with_items();
    let subscription = subscribe(&pair, mode);

    let mut transaction = open_stream(&pair, &insert_items(1, 2000));
    stream(&pair, &mut transaction, "SAVEPOINT a; UPDATE item SET val = 1");
    stream(&pair, &mut transaction, "ROLLBACK");
    pair.publisher.execute(&insert_items(1, 10));

    assert_streams_converge(&subscription);
    wait_for_writers(&pair.subscriber, "item", 0);
}

fn a_reconnect_in_mid_stream_starts_it_again(mode: &str) {
    let pair = pair_with_items();
    let subscription = subscribe(&pair, mode);
    let mut transaction = open_stream(&pair, &insert_items(1, 2000));
    pair.publisher.execute("INSERT INTO other VALUES (1)");
    subscription.assert_converges();

    subscription.disable();
    subscription.enable();
    stream(&pair, &mut transaction, "UPDATE item SET val = 1; COMMIT");

    assert_streams_converge(&subscription);
}

#[test]
fn several_streams_are_applied_as_they_arrive_beside_small_transactions() {
    let pair = pair_with_items();
    let subscription = subscribe(&pair, "parallel");

    let mut first = open_stream(&pair, &insert_items(1, 3000));
    let mut second = open_stream(&pair, &insert_items(3001, 6000));
    wait_for_writers(&pair.subscriber, "item", 2);
    commit_each(&pair.publisher, 100, "INSERT INTO other VALUES (i)");
    subscription.assert_converges();

    second.execute("COMMIT");
    first.execute("COMMIT");
    assert_streams_converge(&subscription);
    assert_eq!(subscription.counter("retries"), 0);
}

#[test]
fn streams_without_a_worker_wait_in_the_spool() {
    let pair = pair_with_items();
    let subscription = pair.subscription().with("streaming = parallel").workers(2).create();

    let transactions: Vec<_> =
        (0..5).map(|n| open_stream(&pair, &insert_items(n * 2000 + 1, n * 2000 + 2000))).collect();
    pair.publisher.execute("INSERT INTO other VALUES (1)");
    subscription.assert_converges();

    for (mut transaction, end) in
        transactions.into_iter().rev().zip(["COMMIT", "ROLLBACK"].iter().cycle())
    {
        transaction.execute(end);
    }
    assert_streams_converge(&subscription);
    subscription.assert_no_apply_error();
}

#[test]
fn a_stream_does_not_overtake_an_earlier_transaction_on_its_rows() {
    let pair = pair_with_items();
    let subscription = subscribe(&pair, "parallel");
    let blocker = crate::support::block_a_worker(&subscription);
    pair.publisher.execute(&insert_items(1, 100));

    let mut transaction = open_stream(&pair, "UPDATE item SET val = 7 WHERE id > 0");
    stream(&pair, &mut transaction, &insert_items(101, 3000));
    drop(blocker);
    transaction.execute("COMMIT");

    assert_streams_converge(&subscription);
}

/// Transactions that do not touch on the publisher, but meet in an index of the subscriber's.
///
/// The one that commits first then waits for a lock of the open stream, whose end comes later.
mod deadlocks {
    use super::*;

    const TAKE_VALUES: &str = "INSERT INTO other SELECT g, g FROM generate_series(1, 3000) g";
    const SMALL_RIVAL: &str = "INSERT INTO other VALUES (-1, 1)";
    const LARGE_RIVAL: &str = "INSERT INTO other SELECT -g, g FROM generate_series(1, 3000) g";

    fn open_stream_that_holds_values() -> (Pair, Subscription, Session) {
        let pair = pair_with_items();
        pair.subscriber.execute("CREATE UNIQUE INDEX local_only ON other (val)");
        let subscription = subscribe(&pair, "parallel");
        let transaction = open_stream(&pair, TAKE_VALUES);
        wait_for_writers(&pair.subscriber, "other", 1);
        (pair, subscription, transaction)
    }

    fn the_stream_yields_to(rival: &str) {
        let (pair, subscription, mut transaction) = open_stream_that_holds_values();

        open_stream(&pair, rival).execute("COMMIT");
        subscription.assert_converges();
        pair.publisher.execute("DELETE FROM other");
        transaction.execute("COMMIT");

        assert_streams_converge(&subscription);
        subscription.assert_no_apply_error();
    }

    #[test]
    fn a_stream_yields_to_a_small_transaction() {
        the_stream_yields_to(SMALL_RIVAL);
    }

    #[test]
    fn a_stream_yields_to_a_stream_that_commits_first() {
        the_stream_yields_to(LARGE_RIVAL);
    }

    #[test]
    fn two_streams_that_wait_for_each_other_raise_no_error() {
        let (pair, subscription, mut first) = open_stream_that_holds_values();
        let mut second =
            open_stream(&pair, "INSERT INTO other SELECT g, g FROM generate_series(3001, 6000) g");
        wait_for_writers(&pair.subscriber, "other", 2);

        stream(
            &pair,
            &mut first,
            "INSERT INTO other SELECT g + 9000, g FROM generate_series(3001, 6000) g",
        );
        stream(&pair, &mut second, LARGE_RIVAL);
        first.execute("ROLLBACK");
        second.execute("COMMIT");

        assert_streams_converge(&subscription);
        subscription.assert_no_apply_error();
    }

    #[test]
    fn a_real_clash_is_blamed_on_the_later_commit() {
        let (pair, subscription, mut transaction) = open_stream_that_holds_values();
        let log = pair.subscriber.log().from_now();
        let xid = transaction.query("SELECT pg_current_xact_id()");

        pair.publisher.execute(LARGE_RIVAL);
        transaction.execute("COMMIT");

        log.wait_for("has been disabled because of an error");
        let context = log.wait_for(&format!("in transaction {xid}, finished at"));
        assert_eq!(subscription.status("last_error_lsn"), finish_lsn(&context));
        assert_eq!(subscription.status("last_error_sqlstate"), "23505");
        assert_eq!(pair.subscriber.query("SELECT count(*), max(id) FROM other"), "3000|-1");

        pair.subscriber.execute("DROP INDEX local_only");
        subscription.enable();
        assert_streams_converge(&subscription);
    }
}
