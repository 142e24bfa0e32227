//! A worker that starts before its predecessor has gone finds the origin or the slot taken. That
//! hides no other error, unless it lasts. Here a session or another subscription is the holder.

use pg_test::{Database, Session, quote_literal};

use crate::support::{insert_items, pair_with_items};

/// It is 3 seconds, but the attempt before the test's holder may have met a real predecessor.
const GRACE: &str = "2 s";

/// Runs `take`, and fails unless `error` then keeps its value for [`GRACE`], and shows the holder
/// after that.
#[track_caller]
fn assert_shown_only_if_it_lasts<T>(
    subscriber: &Database,
    error: &str,
    take: impl FnOnce() -> T,
) -> T {
    let before = subscriber.query(error);
    let due = subscriber.query(&format!("SELECT clock_timestamp() + '{GRACE}'"));
    let holder = take();
    let shown = pg_test::wait_for("another error", || {
        let shown = subscriber.query(error);
        if shown == before { Err(shown) } else { Ok(shown) }
    });
    assert!(shown.contains(" active for PID "), "{shown}");
    assert_eq!(subscriber.query(&format!("SELECT clock_timestamp() >= '{due}'")), "t", "{shown}");
    holder
}

/// Takes the subscription's first or last origin, between two attempts of its worker.
fn take_origin(subscriber: &Database, order: &str) -> Session {
    let take = format!(
        "SELECT pg_replication_origin_session_setup({order}(roname)) FROM pg_replication_origin"
    );
    let mut session = subscriber.session();
    pg_test::wait_until("a free origin", || session.try_rows(&take).is_ok());
    session
}

#[test]
fn a_taken_origin_hides_no_error_unless_it_stays_taken() {
    let pair = pair_with_items();
    let subscription = pair.subscription().workers(0).create();
    pair.subscriber.execute(&insert_items(1, 1));
    pair.publisher.execute(&insert_items(1, 1));
    subscription.wait_for_status("state = 'error' AND last_error_sqlstate = '23505'");

    let error = subscription.select("state, last_error", "parallel_apply.status");
    // The first time does not count against the second.
    for _ in 0..2 {
        let take = || take_origin(&pair.subscriber, "min");
        drop(assert_shown_only_if_it_lasts(&pair.subscriber, &error, take));
        subscription.wait_for_status("last_error_sqlstate = '23505'");
    }
}

#[test]
fn a_taken_slot_is_no_error_unless_it_stays_taken() {
    for workers in [0, 1] {
        let pair = pair_with_items();
        let subscription = pair.subscription().workers(workers).create_disabled();
        pair.subscriber.execute(&format!(
            "CREATE SUBSCRIPTION other CONNECTION {} PUBLICATION sub
             WITH (create_slot = false, slot_name = 'sub', copy_data = false)",
            quote_literal(&pair.publisher.conninfo())
        ));
        pair.publisher.wait_for("SELECT application_name FROM pg_stat_replication", "other");
        pair.publisher.wait_until("SELECT active FROM pg_replication_slots");

        let error = subscription.select("last_error", "parallel_apply.status");
        let enable = || pair.subscriber.execute("ALTER SUBSCRIPTION sub ENABLE");
        assert_shown_only_if_it_lasts(&pair.subscriber, &error, enable);
        subscription.wait_for_state("error");

        pair.subscriber.execute("ALTER SUBSCRIPTION other DISABLE");
        subscription.wait_for_state(if workers == 0 { "stock" } else { "applying" });
    }
}

#[test]
fn a_taken_origin_hides_no_error_of_a_copy_unless_it_stays_taken() {
    let pair = pair_with_items();
    let subscription = pair.subscription().workers(0).create();
    let table = "CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES";
    pair.publisher.execute(&format!("{table} (1)"));
    pair.subscriber.execute(&format!("{table} (2)"));
    // It is the catch-up that is to fail: only a committed copy is sure to leave its origin.
    let obstacle = pair.subscriber.begin("INSERT INTO late VALUES (1)");
    subscription.alter("REFRESH PUBLICATION");
    pair.subscriber
        .wait_until("SELECT bool_or(NOT granted) FROM pg_locks WHERE locktype = 'transactionid'");
    pair.publisher.execute(&format!("INSERT INTO late VALUES (2); {}", insert_items(1, 1)));
    pair.subscriber.wait_until("SELECT EXISTS (SELECT FROM item WHERE id = 1)");
    drop(obstacle);
    let error = "SELECT sync_error FROM parallel_apply.tables WHERE relid = 'late'::regclass";
    pair.subscriber.wait_until(&format!("SELECT ({error}) ~ 'duplicate key|insert_exists'"));

    let take = || take_origin(&pair.subscriber, "max");
    drop(assert_shown_only_if_it_lasts(&pair.subscriber, error, take));
    pair.subscriber.wait_until(&format!("SELECT ({error}) ~ 'duplicate key|insert_exists'"));
}
