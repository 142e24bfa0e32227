//! With a log, what `ALTER SUBSCRIPTION ... SKIP` skips is stored.

use pg_test::Subscription;

use super::probes::{
    SIZES, assert_log_is_empty, assert_settles_down, first_row, set_streaming, stop, stored,
};
use super::{TOO_LONG, logging, narrow_pair, unsettled, wait_for_unsettled};
use crate::support::insert_items;

const NEIGHBOUR: &str = "INSERT INTO other SELECT count(*) FROM other";

/// Commits `sql`, and skips it once it has stopped apply. Returns its finish LSN.
#[track_caller]
fn skip(subscription: &Subscription, sql: &str, sqlstate: &str) -> String {
    stop(subscription, sql, sqlstate);
    subscription.wait_for_status("last_error_lsn IS NOT NULL");
    let lsn = subscription.status("last_error_lsn");
    subscription.publisher.execute(NEIGHBOUR);
    subscription.alter(&format!("SKIP (lsn = '{lsn}')"));
    assert_settles_down(subscription, &["other"]);
    subscription.subscriber.wait_until("SELECT subskiplsn = '0/0' FROM pg_subscription");
    lsn
}

#[test]
fn a_transaction_of_any_size_is_stored_with_the_error_that_it_had() {
    let pair = narrow_pair();
    // A SKIP is not limited.
    let subscription = pair.subscription().option("memory_limit", "1MB").option("max_set_aside", 1);
    let subscription = logging(subscription);
    let mut lsns = Vec::new();
    for (id, (streaming, rows)) in (1..).zip(SIZES) {
        set_streaming(&subscription, streaming);
        let items = insert_items(id * 10_000 + 1, id * 10_000 + rows);
        let lsn = skip(
            &subscription,
            &format!("{items}; INSERT INTO note VALUES ({id}, {TOO_LONG})"),
            "22001",
        );

        assert_eq!(
            first_row(&subscription, &lsn, "changes, error_sqlstate, error_message"),
            format!("{}|22001|value too long for type character varying(10)", rows + 1),
            "with streaming = {streaming}"
        );
        lsns.push(lsn);
    }
    assert_eq!(unsettled(&subscription), lsns);
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM item"), "1");

    let absent = "CREATE TABLE absent (id int); INSERT INTO absent VALUES (1); DELETE FROM item WHERE id = 0";
    let lsn = skip(&subscription, absent, "55000");
    assert_eq!(
        stored(&subscription, &lsn),
        [r#"INSERT public.absent {"id": "1"}"#, r#"DELETE public.item {"id": "0"}"#]
    );
    assert_eq!(first_row(&subscription, &lsn, "error_sqlstate, local_files"), "55000|");
}

#[test]
fn one_that_never_failed_says_that_it_was_skipped() {
    let pair = narrow_pair();
    let subscription = logging(pair.subscription());
    subscription.disable();
    pair.publisher.psql(&format!("INSERT INTO item VALUES (1); {NEIGHBOUR}"));
    // A message of type B has the finish LSN first.
    let lsn = pair.publisher.query(
        "SELECT '0/0'::pg_lsn + ('x' || encode(substr(data, 2, 8), 'hex'))::bit(64)::int8
         FROM pg_logical_slot_peek_binary_changes('sub', NULL, NULL, 'proto_version', '1',
                                                  'publication_names', 'sub')
         WHERE get_byte(data, 0) = ascii('B') AND xid = (SELECT xmin FROM item WHERE id = 1)",
    );

    subscription.alter(&format!("SKIP (lsn = '{lsn}')"));
    subscription.enable();

    assert_settles_down(&subscription, &["other"]);
    assert_eq!(stored(&subscription, &lsn), [r#"INSERT public.item {"id": "1", "val": "0"}"#]);
    assert_eq!(first_row(&subscription, &lsn, "error_sqlstate, error_message ~ 'SKIP'"), "|t");
}

#[test]
fn a_prepared_one_is_stored_if_it_commits() {
    let pair = narrow_pair();
    let subscription = logging(pair.subscription().with("two_phase = true"));
    let prepare =
        format!("BEGIN; INSERT INTO note VALUES (1, {TOO_LONG}); PREPARE TRANSACTION 'p'");

    skip(&subscription, &prepare, "22001");
    pair.publisher.execute("ROLLBACK PREPARED 'p'");
    assert_settles_down(&subscription, &["note"]);
    assert_log_is_empty(&subscription);

    let lsn = skip(&subscription, &prepare, "22001");
    assert_log_is_empty(&subscription);
    pair.publisher.execute("COMMIT PREPARED 'p'");
    assert_eq!(wait_for_unsettled(&subscription, 1), [lsn.as_str()]);
    assert_eq!(stored(&subscription, &lsn).len(), 1);
    assert_settles_down(&subscription, &["other"]);

    // The LSN of a rollback is its end, where the commit that is meant may begin.
    pair.publisher.execute("BEGIN; INSERT INTO item VALUES (-1); PREPARE TRANSACTION 'p'");
    pair.subscriber.wait_for("SELECT count(*) FROM pg_prepared_xacts", "1");
    subscription.disable();
    let gid = pair.subscriber.query("SELECT gid FROM pg_prepared_xacts");
    pair.subscriber.execute(&format!("ROLLBACK PREPARED '{gid}'"));
    pair.publisher.execute("ROLLBACK PREPARED 'p'");
    let end = pair.publisher.query(
        "SELECT lsn FROM pg_logical_slot_peek_binary_changes('sub', NULL, NULL, 'proto_version', '3',
                                                             'publication_names', 'sub')
         WHERE get_byte(data, 0) = ascii('r') ORDER BY 1 DESC LIMIT 1",
    );
    subscription.alter(&format!("SKIP (lsn = '{end}')"));
    subscription.enable();
    assert_settles_down(&subscription, &["item"]);
    pair.subscriber.execute("BEGIN; SET LOCAL lock_timeout = '10s'; LOCK apply_log; COMMIT");
}
