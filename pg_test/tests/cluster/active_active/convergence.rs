//! Random writes to the same rows on both nodes leave them equal.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use pg_test::{Database, Node, Shutdown, Subscription, is_soak, seeds};

use super::{assert_converge, link, nodes};

const ROWS: &str =
    "INSERT INTO item SELECT generate_series(0, 199); INSERT INTO other SELECT * FROM item";

/// Repeats `statement` until told to stop. Errors, from clashes and from restarts, are expected.
fn hammer(node: &Database, stop: &AtomicBool, mut statement: impl FnMut() -> String) {
    while !stop.load(Relaxed) {
        let mut session = pg_test::wait_for("the server to accept connections", || {
            node.try_session().map_err(|error| error.to_string())
        });
        while !stop.load(Relaxed) && !session.client().is_closed() {
            _ = session.try_rows(&statement());
        }
    }
}

fn random_write(rng: &mut fastrand::Rng, tables: &[&str]) -> String {
    let table = tables[rng.usize(..tables.len())];
    let (id, other, val) = (rng.u32(..200), rng.u32(..200), rng.u32(..1_000_000));
    let change = match rng.u8(..12) {
        0..=2 => format!("INSERT INTO {table} VALUES ({id}, {val}) ON CONFLICT DO NOTHING"),
        3..=5 => format!("UPDATE {table} SET val = {val} WHERE id IN ({id}, {other})"),
        6 | 7 => format!("DELETE FROM {table} WHERE id = {id}"),
        // Hot rows, whose updates a group folds.
        8 | 9 => format!(
            "INSERT INTO {table} VALUES ({id} % 3, {val}) ON CONFLICT (id) DO UPDATE SET val = {val}"
        ),
        _ => format!(
            "UPDATE {table} SET id = {other}
             WHERE id = {id} AND NOT EXISTS (SELECT FROM {table} WHERE id = {other})"
        ),
    };
    // The pause keeps transactions open across the other node's, and the rate within a debug build's.
    format!("{change}; SELECT pg_sleep(0.005)")
}

/// Sets the flag however the scope is left, or a failure would wait for the threads for ever.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Writes to `tables` and vacuums them on both nodes, for as long as `events` takes.
fn under_load(nodes: &[Node; 2], tables: &[&str], seed: u64, events: impl FnOnce()) {
    let (mut rng, stop) = (fastrand::Rng::with_seed(seed), &AtomicBool::new(false));
    thread::scope(|scope| {
        let _stop = StopOnDrop(stop);
        for node in nodes {
            scope.spawn(|| hammer(node, stop, || format!("VACUUM {}", tables.join(", "))));
            for mut rng in [rng.fork(), rng.fork()] {
                scope.spawn(move || hammer(node, stop, || random_write(&mut rng, tables)));
            }
        }
        events();
    });
}

/// How many transactions a test waits for at each step.
fn stride() -> u64 {
    if is_soak() { 1000 } else { 200 }
}

fn apply_more(subscriptions: &[Subscription], count: u64) {
    let targets = subscriptions.iter().map(|each| (each, each.counter("transactions") + count));
    for (subscription, target) in targets.collect::<Vec<_>>() {
        subscription.wait_for_status(&format!("transactions >= {target}"));
    }
}

/// Disables the subscriptions, and waits until each node has a backlog for the other.
fn fall_behind(nodes: &[Node; 2], subscriptions: &[Subscription]) {
    subscriptions.iter().for_each(Subscription::disable);
    let xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8";
    for (node, first) in nodes.each_ref().map(|node| (node, node.value::<u64>(xid))) {
        node.wait_until(&format!("{xid} >= {}", first + stride()));
    }
}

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
