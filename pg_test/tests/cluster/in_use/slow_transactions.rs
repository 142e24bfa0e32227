//! A group is cut short at about 100 ms, however wrong the estimate of its cost was.

use pg_test::Pair;

use super::{ITEMS, NAP, commit_quick_transactions};
use crate::support::{as_backlog, commit_each};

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
