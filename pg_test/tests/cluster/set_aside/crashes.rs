//! Wherever a worker dies, the log ends up with each transaction and each conflict once.

use pg_test::Shutdown;

use super::probes::{assert_log_is_empty, assert_settles_down, first_row};
use super::{TOO_LONG, narrow_pair, setting_aside, unsettled};
use crate::support::insert_items;

const FAILPOINTS: &str = "parallel_apply.failpoints";

#[test]
fn a_transaction_is_stored_once_whatever_fails_around_its_commit() {
    let pair = narrow_pair();
    let subscriber = &pair.subscriber;
    let subscription = setting_aside(pair.subscription().with("streaming = parallel"));
    subscriber.execute("CHECKPOINT");
    let mut count = 0;
    for point in ["in_abort", "mid_set_aside", "before_commit", "after_commit"] {
        for (action, rows) in [("error", 1), ("terminate", 1000), ("kill", 1), ("kill", 1000)] {
            let fault = format!("{point}={action}");
            let log = subscriber.log().from_now();
            subscriber.set(FAILPOINTS, format!("{point}=hold"));
            subscriber.reload();
            count += 1;
            let items = insert_items(count * 1000, count * 1000 + rows - 1);
            pair.publisher
                .execute(&format!("{items}; INSERT INTO note VALUES ({count}, {TOO_LONG})"));
            log.wait_for(&format!("failpoint {point}=hold reached"));

            subscriber.set(FAILPOINTS, &fault);
            subscriber.request_reload();
            log.wait_for(&format!("failpoint {fault} reached"));
            subscriber.set(FAILPOINTS, "");
            subscriber.request_reload();
            if action == "kill" {
                log.wait_for("all server processes terminated; reinitializing");
            }
            subscriber.wait_for_new_backend(&format!("SHOW \"{FAILPOINTS}\""), "");
            pair.publisher.execute(&format!("INSERT INTO other VALUES ({count})"));
            subscriber.wait_for("SELECT max(id) FROM other", &count.to_string());

            let lsns = unsettled(&subscription);
            assert_eq!(lsns.len(), count as usize, "after {fault}");
            let stored = first_row(&subscription, lsns.last().unwrap(), "changes, error_sqlstate");
            assert_eq!(stored, format!("{}|22001", rows + 1), "after {fault}");
        }
    }
    assert_settles_down(&subscription, &["other"]);
    assert_eq!(subscriber.query("SELECT count(*) FROM item"), "1");
}

#[test]
fn a_conflict_commits_with_its_transaction_or_not_at_all() {
    let pair = narrow_pair();
    let subscriber = &pair.subscriber;
    let subscription = setting_aside(pair.subscription());
    subscriber.execute("DELETE FROM item");
    subscriber.set(FAILPOINTS, "before_commit=hold");
    subscriber.reload();

    pair.publisher.execute("DELETE FROM item; INSERT INTO other VALUES (1)");
    subscriber.log().wait_for("failpoint before_commit=hold reached");
    assert_log_is_empty(&subscription);
    subscriber.stop(Shutdown::Immediate);
    subscriber.set(FAILPOINTS, "");
    subscriber.start_again();

    assert_settles_down(&subscription, &["item", "other"]);
    assert_eq!(subscriber.query("SELECT conflict_type FROM apply_log"), "delete_missing");
}
