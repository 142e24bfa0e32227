//! The rows of a table that two subscriptions have carry the commit times of their own transactions.

use pg_test::{Subscription, assert_same_rows};

use super::rig::{Rig, pair};
use crate::support::{commit_each, wait_for_receipt};

/// A second subscription, to `table` in a database of the publisher in which nothing is written.
fn rival(rig: &Rig, table: &str) -> Subscription {
    let source = rig.pair.publisher.create_database("source", "");
    source.execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY)"));
    Subscription::builder("rival", &source, &rig.pair.subscriber)
        .with("origin = none, copy_data = false")
        .workers(1)
        .create()
}

/// Fails unless a backlog for `table` is grouped, and `diagnose()` has nothing to say of it.
#[track_caller]
fn assert_grouped(rig: &Rig, table: &str) {
    assert_eq!(apply_backlog(rig, table, || {}), 1);
    assert_eq!(findings(rig, table), "");
}

/// Fails unless what `share` does keeps a backlog that the leader has read already out of groups.
#[track_caller]
fn assert_ends_groups(rig: &Rig, table: &str, share: impl FnOnce()) {
    assert_eq!(apply_backlog(rig, table, share), 5);
    let times = format!("SELECT id, pg_xact_commit_timestamp(xmin) FROM {table} WHERE id <= 5");
    assert_same_rows(&rig.pair.publisher, &rig.pair.subscriber, &times);
    assert!(findings(rig, table).contains("are not grouped, because subscription \"rival\""));

    // From now on the leader knows, and plans no group that would have to be redone.
    let held = rig.hold();
    update_five(rig, table);
    let counts = held.release();
    assert_eq!((counts.commits, counts.retries), (5, 0));
}

/// Returns the number of local commits.
fn apply_backlog(rig: &Rig, table: &str, meanwhile: impl FnOnce()) -> u64 {
    let held = rig.hold();
    update_five(rig, table);
    wait_for_receipt(&rig.subscription);
    meanwhile();
    held.release().commits
}

fn update_five(rig: &Rig, table: &str) {
    commit_each(&rig.pair.publisher, 5, &format!("UPDATE {table} SET val = val + 1 WHERE id = i"));
}

fn findings(rig: &Rig, table: &str) -> String {
    rig.pair.subscriber.query(&format!(
        r"SELECT problem FROM parallel_apply.diagnose()
          WHERE subname = 'sub' AND problem ~ '\m{table}\M.* not grouped'"
    ))
}

#[test]
fn a_new_subscription_ends_the_groups_of_its_table_until_it_is_dropped() {
    let pair = pair();
    pair.execute_on_both("CREATE TABLE own (LIKE item INCLUDING ALL)");
    pair.publisher.execute("INSERT INTO own TABLE item");
    let rig = Rig::on(pair, "last_update_wins", |builder| builder);
    assert_grouped(&rig, "item");

    assert_ends_groups(&rig, "item", || drop(rival(&rig, "item")));
    assert_grouped(&rig, "own");

    rig.pair.subscriber.execute("DROP SUBSCRIPTION rival");
    assert_grouped(&rig, "item");
}

#[test]
fn a_refresh_ends_groups() {
    let rig = Rig::new("last_update_wins");
    rig.pair.subscriber.execute("CREATE TABLE unrelated (id int PRIMARY KEY)");
    let rival = rival(&rig, "unrelated");
    rival.publisher.execute("CREATE TABLE item (id int PRIMARY KEY)");
    assert_grouped(&rig, "item");

    assert_ends_groups(&rig, "item", || {
        rival.alter("REFRESH PUBLICATION WITH (copy_data = false)")
    });
}

#[test]
fn last_update_wins_on_the_other_subscription_ends_groups() {
    let rig = Rig::new("stock");
    let rival = rival(&rig, "item");
    rival.set_option("retain_dead_tuples", "on");
    assert_grouped(&rig, "item");

    assert_ends_groups(&rig, "item", || {
        rival.set_option("conflict_resolution", "last_update_wins")
    });
}

/// On the subscriber, `leaf` is a partition of `root`.
fn share_a_partition(own: &str, rivals: &str) {
    let pair = pair();
    pair.publisher.execute(&format!(
        "CREATE TABLE {own} (LIKE item INCLUDING ALL); INSERT INTO {own} TABLE item"
    ));
    pair.subscriber.execute(
        "CREATE TABLE root (LIKE item INCLUDING ALL) PARTITION BY RANGE (id);
         CREATE TABLE leaf PARTITION OF root DEFAULT",
    );
    let rig = Rig::on(pair, "last_update_wins", |builder| builder);
    assert_grouped(&rig, own);

    assert_ends_groups(&rig, own, || drop(rival(&rig, rivals)));
}

#[test]
fn a_subscription_to_a_partition_ends_the_groups_of_its_parent() {
    share_a_partition("root", "leaf");
}

#[test]
fn a_subscription_to_a_parent_ends_the_groups_of_its_partition() {
    share_a_partition("leaf", "root");
}
