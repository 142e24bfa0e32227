//! A subscription that stock apply has shows its own error, for as long as that stands.

use pg_test::{Shutdown, Subscription};

use crate::support::{flush_wal, insert_items, pair_with_items};

/// Waits for an error, and fails unless it stays the same over several attempts.
#[track_caller]
fn assert_keeps_failing(subscription: &Subscription, columns: &str, expected: &str) {
    let (columns, expected) = (format!("state, {columns}"), format!("error|{expected}"));
    assert_keeps(subscription, &columns, &expected);
}

/// Waits for `columns` of the status, and fails unless they stay the same over several errors.
#[track_caller]
fn assert_keeps(subscription: &Subscription, columns: &str, expected: &str) {
    let query = subscription.select(columns, "parallel_apply.status");
    subscription.subscriber.wait_for(&query, expected);
    let mut times = Vec::new();
    pg_test::wait_until("three attempts", || {
        assert_eq!(subscription.status(columns), expected);
        times.push(subscription.status("last_error_time"));
        times.dedup();
        times.len() >= 3
    });
}

fn has_reached(subscription: &Subscription, position: &str) -> bool {
    let wait = format!("SELECT parallel_apply.wait_for_lsn('sub', '{position}', '0')");
    subscription.subscriber.query(&wait) == "t"
}

#[test]
fn a_subscription_that_never_had_workers_shows_each_kind_of_error_until_it_is_past() {
    let pair = pair_with_items();
    let subscription = pair.subscription().workers(0).with("streaming = parallel").create();
    subscription.wait_for_status("state = 'stock' AND last_message_time <= clock_timestamp()");
    let failed = "SELECT problem FROM parallel_apply.diagnose() WHERE severity = 'error'";

    let before = pair.publisher.query("SELECT pg_current_wal_lsn()");
    pair.publisher.execute(&insert_items(1, 1));
    subscription.wait_for_catch_up();
    pair.subscriber.execute("ALTER TABLE item ADD CONSTRAINT small CHECK (id < 2)");
    pair.publisher.execute(&insert_items(2, 2));
    assert_keeps_failing(&subscription, "last_error_sqlstate", "23514");
    let lsn = subscription.status("last_error_lsn");
    pair.subscriber.log().wait_for(&format!("finished at {lsn}"));
    assert!(pair.subscriber.query(failed).contains("\"small\""));
    let after = pair.publisher.query("SELECT pg_current_wal_lsn()");
    assert!(has_reached(&subscription, &before) && !has_reached(&subscription, &after));
    subscription.alter(&format!("SKIP (lsn = '{lsn}')"));
    subscription.wait_for_status("state = 'stock' AND last_error_sqlstate = '23514'");
    assert_eq!(pair.subscriber.query(failed), "");

    // The apply worker itself says only that its parallel worker has failed.
    let mut streamed = pair.publisher.begin(&insert_items(3, 3000));
    flush_wal(&pair.publisher);
    pair.subscriber.log().wait_for("logical replication parallel apply worker exited");
    let error = "last_error_sqlstate, last_error_column, last_error_lsn";
    assert_eq!(subscription.status(error), "23514|id|");
    let committed_at = streamed.query("COMMIT; SELECT clock_timestamp()");
    subscription.wait_for_status(&format!("last_error_time > '{committed_at}'"));
    // Without an LSN to pass, an attempt that takes a second to fail counts as past the error.
    subscription.wait_for_state("error");
    assert_keeps(&subscription, "last_error_sqlstate, last_error_column", "23514|id");
    pair.subscriber.execute("ALTER TABLE item DROP CONSTRAINT small");
    subscription.wait_for_catch_up();
    subscription.wait_for_state("stock");

    pair.publisher.stop(Shutdown::Immediate);
    let error = "last_error_sqlstate, state_reason ~ 'could not connect', last_error_relid,
                 last_message_time < last_error_time";
    assert_keeps_failing(&subscription, error, "08006|t||t");
    assert!(has_reached(&subscription, &after));
    pair.publisher.start_again();
    subscription.wait_for_state("stock");
}

#[test]
fn an_error_follows_the_subscription_from_one_kind_of_apply_to_the_other() {
    let pair = pair_with_items();
    let subscription = pair.subscription().workers(1).create();
    pair.subscriber.execute(&insert_items(1, 1));
    pair.publisher.execute(&insert_items(1, 1));
    subscription.wait_for_status("state = 'error' AND last_error_sqlstate = '23505'");

    subscription.set_workers(0);
    pair.subscriber.wait_until("SELECT leader_pid IS NULL FROM parallel_apply.status");
    pair.subscriber.execute("DELETE FROM item WHERE id = 1");
    subscription.wait_for_state("stock");

    subscription.alter("SET (disable_on_error = true)");
    pair.publisher.execute("ALTER TABLE item ADD note text; INSERT INTO item VALUES (2)");
    subscription.wait_for_state("disabled");
    assert_eq!(subscription.status("state_reason ~ 'missing replicated column'"), "t");

    pair.subscriber.execute("ALTER TABLE item ADD note text");
    subscription.set_workers(1);
    subscription.enable();
    subscription.assert_converges();
}
