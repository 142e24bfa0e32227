//! Random writes to the same rows on both nodes leave them equal.

use pg_test::{Shutdown, Subscription, seeds};

use super::load::{apply_more, fall_behind, stride, under_load};
use super::{assert_converge, link, nodes};

const ROWS: &str =
    "INSERT INTO item SELECT generate_series(0, 199); INSERT INTO other SELECT * FROM item";

#[track_caller]
fn assert_met_conflicts(subscriptions: &[Subscription]) {
    for subscription in subscriptions {
        subscription.assert_applied_by_extension();
        let log = subscription.subscriber.log();
        for kind in ["insert_exists", "update_origin_differs", "update_deleted", "delete_missing"] {
            assert!(log.contains(&format!("conflict={kind}")), "the load caused no {kind}");
        }
    }
}

#[test]
fn single_commits_converge_under_vacuum_and_restarts() {
    let nodes = nodes(ROWS);
    let subscriptions = link(&nodes, &["item"], "auto");
    // Later writes would mend a row that has come apart, so the nodes are compared after each burst.
    for seed in seeds(4, 20) {
        under_load(&nodes, &["item"], seed, || {
            // Nodes that keep up seldom delete one row at the same time.
            fall_behind(&nodes, &subscriptions);
            subscriptions.iter().for_each(Subscription::enable);
            apply_more(&subscriptions, stride());
            let mode = if seed & 2 == 0 { Shutdown::Immediate } else { Shutdown::Fast };
            nodes[seed as usize & 1].restart(mode);
            apply_more(&subscriptions, stride());
        });
        assert_converge(&nodes, &subscriptions);
    }
    assert_met_conflicts(&subscriptions);
}

/// One backlog meets local writers and a crash. Another meets none, so that nothing mends what it
/// gets wrong. Returns whether each subscription has grouped transactions, and folded updates.
fn converge_through_outages(tables: &[&str], parts: &[&str]) -> Vec<String> {
    let nodes = nodes(ROWS);
    let subscriptions = link(&nodes, parts, "on");
    for seed in seeds(2, 8) {
        under_load(&nodes, tables, seed, || {
            fall_behind(&nodes, &subscriptions);
            subscriptions.iter().for_each(Subscription::enable);
            apply_more(&subscriptions, 10);
            nodes[seed as usize & 1].restart(Shutdown::Immediate);
            apply_more(&subscriptions, stride() / 2);
            fall_behind(&nodes, &subscriptions);
        });
        subscriptions.iter().for_each(Subscription::enable);
        assert_converge(&nodes, &subscriptions);
    }
    assert_met_conflicts(&subscriptions);
    let counters = "commits < transactions, changes_folded > 0";
    subscriptions.iter().map(|subscription| subscription.status(counters)).collect()
}

#[test]
fn groups_converge_through_outages() {
    assert_eq!(converge_through_outages(&["item"], &["item"]), ["t|t"; 2]);
}

#[test]
fn subscriptions_to_separate_tables_group_and_converge() {
    assert_eq!(converge_through_outages(&["item", "other"], &["item", "other"]), ["t|t"; 4]);
}

#[test]
fn subscriptions_to_parts_of_one_table_converge_without_groups() {
    let parts = ["item WHERE (id % 2 = 0)", "item WHERE (id % 2 = 1)"];
    assert_eq!(converge_through_outages(&["item"], &parts), ["f|f"; 4]);
}
