//! A group is cut short at about 100 ms, however wrong the estimate of its cost was.

use pg_test::Pair;

use super::{ITEMS, NAP, commit_quick_transactions};
use crate::support::{as_backlog, commit_each, pair_with_deadlock_timeout, waits_of_workers};

const TRANSACTIONS: u32 = 100;

/// Each slow row takes at least 10 ms, so a busy machine only makes the count smaller.
const MOST_ROWS_IN_A_COMMIT: u32 = 12;

const CHECK: &str = "ALTER TABLE slow ADD CHECK (nap(milliseconds))";
const INSERT: &str = "INSERT INTO slow VALUES (-i, 10)";

/// `slowdown` makes a row of `slow` cost the subscriber as long as it says, and `statement` writes
/// one that says 10 ms.
fn assert_groups_stay_short(slowdown: &str, statement: &str) {
    let pair = Pair::start();
    pair.execute_on_both(&format!(
        "{ITEMS} CREATE TABLE slow (id int PRIMARY KEY, milliseconds int);
         INSERT INTO slow SELECT generate_series(1, {TRANSACTIONS}), 0"
    ));
    pair.subscriber.execute(&format!("{NAP} {slowdown}"));
    let subscription = pair.subscription().with("copy_data = false").create();

    as_backlog(&subscription, "other", |publisher| {
        commit_quick_transactions(publisher);
        commit_each(publisher, TRANSACTIONS, statement);
    });
    subscription.assert_converges();

    let largest_commit = |rows| -> u32 {
        let sizes = format!("SELECT count(*) FROM {rows} GROUP BY xmin::text");
        pair.subscriber.value(&format!("SELECT max(count) FROM ({sizes}) sizes"))
    };
    assert!(largest_commit("other") > MOST_ROWS_IN_A_COMMIT, "quick transactions are grouped");
    let slow_rows = largest_commit("slow WHERE milliseconds > 0");
    assert!(slow_rows <= MOST_ROWS_IN_A_COMMIT, "{slow_rows} slow rows in one commit");
}

#[test]
fn slow_inserts_after_quick_ones_form_short_groups() {
    assert_groups_stay_short(CHECK, INSERT);
}

#[test]
fn slow_updates_after_quick_inserts_form_short_groups() {
    assert_groups_stay_short(CHECK, "UPDATE slow SET milliseconds = 10 WHERE id = i");
}

/// Indexes are kept up when a batch of rows is written, and not when a row joins it.
#[test]
fn inserts_into_a_slow_index_form_short_groups() {
    assert_groups_stay_short("CREATE INDEX ON slow (nap(milliseconds))", INSERT);
}

#[test]
fn work_that_is_given_back_does_not_wait_for_a_later_worker_that_is_blocked() {
    let pair = pair_with_deadlock_timeout("1h");
    pair.execute_on_both("CREATE TABLE slow (id int PRIMARY KEY, milliseconds int)");
    pair.subscriber.execute(&format!("{NAP} {CHECK}"));
    let subscription = pair.subscription().workers(2).with("two_phase = true").create();
    commit_quick_transactions(&pair.publisher);
    subscription.wait_for_catch_up();
    let blocker = pair.subscriber.begin("SELECT FROM item FOR UPDATE");

    as_backlog(&subscription, "other", |publisher| {
        for busy in 1..=2 {
            publisher.execute(&format!("INSERT INTO other VALUES (-{busy})"));
            waits_of_workers(&pair.subscriber, busy);
        }
        commit_each(publisher, 4, "INSERT INTO slow VALUES (i, 200)");
        // It joins no group, and so goes to the other worker.
        publisher.execute("BEGIN; UPDATE item SET val = 1; PREPARE TRANSACTION 'later'");
    });
    pair.subscriber.wait_for("SELECT count(*) FROM slow", "4");

    drop(blocker);
    pair.publisher.execute("COMMIT PREPARED 'later'");
    subscription.assert_converges();
}
