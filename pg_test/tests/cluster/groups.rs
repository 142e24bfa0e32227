//! When several of the publisher's transactions become one local commit.

use pg_test::{Config, Pair, Subscription, assert_same_rows};

use crate::support::{as_backlog, commit_each, pair_with_items, with_items};

const TRANSACTIONS: u32 = 2000;

/// Groups start small, and grow to hundreds of such transactions within some twenty commits.
const MOST_COMMITS_IN_GROUPS: u32 = TRANSACTIONS / 20;

/// Applies a backlog of one-row transactions, and returns in how many local ones it arrived.
fn local_commits(subscription: &Subscription) -> u32 {
    as_backlog(subscription, "other", |publisher| {
        commit_each(publisher, TRANSACTIONS, "INSERT INTO other VALUES (i)");
    });
    subscription.assert_converges();
    subscription
        .wait_for_status(&format!("(transactions, changes) = ({TRANSACTIONS}, {TRANSACTIONS})"));

    let commits = subscription.subscriber.value("SELECT count(DISTINCT xmin::text) FROM other");
    subscription.wait_for_status(&format!("commits = {commits}"));
    commits
}

#[track_caller]
fn assert_is_grouped(subscription: &Subscription) {
    let commits = local_commits(subscription);
    assert!(commits <= MOST_COMMITS_IN_GROUPS, "{commits} commits for {TRANSACTIONS} transactions");
}

#[test]
fn a_backlog_is_grouped_by_default() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();

    assert_is_grouped(&subscription);
    assert_eq!(subscription.status("grouping_active"), "t");
}

#[test]
fn off_commits_each_transaction_by_itself() {
    let pair = pair_with_items();
    let subscription = pair.subscription().option("group_transactions", "off").create();

    assert_eq!(local_commits(&subscription), TRANSACTIONS);
    assert_eq!(subscription.status("grouping_active"), "f");
}

#[test]
fn auto_keeps_the_publishers_commit_timestamps() {
    let tracking = Config::stock().set("track_commit_timestamp", "on");
    let pair = with_items(Pair::with(tracking.clone(), tracking.preload()));
    let subscription = pair.subscription().create();

    assert_eq!(local_commits(&subscription), TRANSACTIONS);
    let times = "SELECT id, pg_xact_commit_timestamp(xmin) FROM other";
    assert_same_rows(&pair.publisher, &pair.subscriber, times);
}

#[test]
fn auto_follows_the_databases_logical_slots() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    subscription.wait_for_status("grouping_active");

    pair.subscriber.execute("SELECT pg_create_logical_replication_slot('onward', 'pgoutput')");
    subscription.wait_for_status("NOT grouping_active");
    assert_eq!(local_commits(&subscription), TRANSACTIONS);

    pair.subscriber.execute("SELECT pg_drop_replication_slot('onward')");
    subscription.wait_for_status("grouping_active");
}

#[test]
fn on_overrides_the_auto_rule() {
    let subscriber = Config::preloaded().set("track_commit_timestamp", "on");
    let pair = with_items(Pair::with(Config::stock(), subscriber));
    let subscription = pair.subscription().option("group_transactions", "on").create();

    assert_is_grouped(&subscription);
}

#[test]
fn updates_of_a_hot_row_are_folded() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();

    as_backlog(&subscription, "item", |publisher| {
        commit_each(publisher, TRANSACTIONS, "UPDATE item SET val = i");
    });

    subscription.assert_converges();
    subscription.wait_for_status("changes_folded > 0");
}
