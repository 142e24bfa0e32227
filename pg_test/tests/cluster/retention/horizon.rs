//! When the horizon moves, and what that does for a late update.

use pg_test::{Config, Installation, Pair, Subscription};

use super::{
    assert_advances, assert_held_by, commit, kept_by_vacuum, pair, retaining, slot_is_past,
    tracking,
};
use crate::support::{block_a_worker, with_items};

/// Deletes and vacuums a row while the publisher is updating it. Returns the conflict's type.
fn update_a_deleted_row(subscription: &Subscription, rows_kept: u32) -> String {
    let mut update = subscription.publisher.begin("UPDATE item SET val = 1 WHERE id = 0");
    subscription.subscriber.execute("DELETE FROM item WHERE id = 0");
    pg_test::wait_until("vacuum to keep what it must, and no more", || {
        kept_by_vacuum(&subscription.subscriber) == rows_kept
    });
    update.execute("COMMIT");
    subscription.wait_for_catch_up();
    subscription.assert_applied_by_extension();
    subscription.subscriber.query("SELECT conflict_type FROM parallel_apply.conflicts")
}

#[test]
fn an_update_that_was_open_during_delete_and_vacuum_is_update_deleted() {
    let pair = pair();
    let subscription = retaining(&pair).create();
    assert_advances(&subscription);
    assert_eq!(update_a_deleted_row(&subscription, 1), "update_deleted");
    pg_test::wait_until("the row to be let go", || kept_by_vacuum(&pair.subscriber) == 0);
}

#[test]
fn without_retention_the_same_update_is_update_missing() {
    let pair = pair();
    let subscription = pair.subscription().create();
    assert_eq!(update_a_deleted_row(&subscription, 0), "update_missing");
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM pg_replication_slots"), "0");
}

#[test]
fn a_publisher_on_13_is_enough() {
    let publisher = Config::stock().installation(Installation::of_major(13));
    let pair = with_items(Pair::with(publisher, tracking()));
    let subscription = retaining(&pair).create();
    assert_advances(&subscription);
    assert_eq!(update_a_deleted_row(&subscription, 1), "update_deleted");
    assert_advances(&subscription);
}

#[test]
fn a_caught_up_horizon_stays_young_and_uses_no_publisher_transaction() {
    let pair = pair();
    let subscription = retaining(&pair).create();
    let first = commit(&pair.publisher, "");

    for _ in 0..3 {
        pair.subscriber.wait_until(&slot_is_past(commit(&pair.subscriber, "")));
        subscription.wait_for_status("retention_age < '1s'");
    }

    assert_eq!(commit(&pair.publisher, ""), first + 1);
}

#[test]
fn the_newest_open_transaction_on_the_publisher_holds_the_horizon() {
    let pair = pair();
    let subscription = retaining(&pair).create();
    // No later transaction ends, so no snapshot lists this one.
    let mut open = pair.publisher.begin("INSERT INTO other VALUES (1)");
    assert_held_by(&subscription, "transactions on the publisher");
    open.execute("ROLLBACK");
    assert_advances(&subscription);
}

#[test]
fn a_prepared_transaction_on_the_publisher_holds_the_horizon() {
    let pair = pair();
    let subscription = retaining(&pair).create();
    pair.publisher.begin("INSERT INTO other VALUES (1)").execute("PREPARE TRANSACTION 'p'");
    assert_held_by(&subscription, "transactions on the publisher");
    pair.publisher.execute("COMMIT PREPARED 'p'");
    assert_advances(&subscription);
}

#[test]
fn a_transaction_that_is_not_applied_holds_the_horizon() {
    let pair = pair();
    let subscription = retaining(&pair).create();
    // A lock that takes no transaction id, which would hold the horizon by itself.
    let blocker = pair.subscriber.begin("LOCK other IN SHARE MODE");
    pair.publisher.execute("INSERT INTO other VALUES (1)");
    assert_held_by(&subscription, "apply and flush");
    drop(blocker);
    assert_advances(&subscription);
}

#[test]
fn an_asynchronous_commit_on_the_publisher_holds_the_horizon() {
    let publisher = Config::stock().set("wal_writer_delay", "10s");
    let pair = with_items(Pair::with(publisher, tracking()));
    let subscription = retaining(&pair).create();

    pair.publisher.execute("SET synchronous_commit = off; INSERT INTO other VALUES (1)");
    pair.subscriber.wait_until(&slot_is_past(commit(&pair.subscriber, "")));

    assert_eq!(pair.subscriber.query("SELECT count(*) FROM other"), "1");
    subscription.assert_converges();
}

#[test]
fn a_log_that_ends_at_a_page_boundary_does_not_hold_the_horizon() {
    let pair = pair();
    let subscription = retaining(&pair).create();
    // The server logs something of its own every 15 seconds, which would end a wait too.
    for _ in 0..3 {
        let boundary = pair.publisher.query("SELECT pg_switch_wal(); SELECT pg_current_wal_lsn()");
        assert_advances(&subscription);
        if boundary.ends_with(&pair.publisher.query("SELECT pg_current_wal_lsn()")) {
            return;
        }
    }
    panic!("the horizon moved only after more was logged");
}

#[test]
fn a_table_that_is_not_ready_holds_the_horizon() {
    let pair = pair();
    let subscription = retaining(&pair).create();
    pair.execute_on_both("CREATE TABLE late (id int PRIMARY KEY)");
    let blocker = pair.subscriber.begin("LOCK late IN SHARE MODE");
    subscription.alter("REFRESH PUBLICATION");
    subscription.wait_for_status("retention_waiting_for = 'table sync'");
    assert_held_by(&subscription, "table sync");
    drop(blocker);
    assert_advances(&subscription);
}

#[test]
fn a_stalled_horizon_is_warned_of() {
    let pair = pair();
    let subscription = retaining(&pair).create();
    let _blocker = block_a_worker(&subscription);
    let log = pair.subscriber.log();
    log.wait_for("retention of dead tuples for subscription \"sub\" is stalled");
    log.wait_for("It is waiting for apply and flush.");
}
