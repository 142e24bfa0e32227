//! Two nodes that both take writes, and subscribe to each other.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use pg_test::{Database, Node, Shutdown, Subscription, assert_same_data, is_soak, seeds};

use crate::retention::tracking;
use crate::support::{commit_each, flush_wal};

const TABLE: &str = "CREATE TABLE item (id int PRIMARY KEY, val int NOT NULL DEFAULT 0)";

/// Two nodes with system identifiers of their own.
fn nodes(setup: &str) -> [Node; 2] {
    let config =
        tracking().set("logical_decoding_work_mem", "64kB").set("deadlock_timeout", "200ms");
    let nodes =
        [Node::start("east", config.clone()), Node::start("west", config.clone().initdb(&[]))];
    nodes.iter().for_each(|node| node.execute(setup));
    nodes
}

/// Subscribes each node to the other, once for each row filter.
fn link([east, west]: &[Node; 2], filters: &[&str]) -> Vec<Subscription> {
    let mut subscriptions = Vec::new();
    for (index, filter) in filters.iter().enumerate() {
        for (name, from, to) in [("from_east", east, west), ("from_west", west, east)] {
            let subscription = Subscription::builder(&format!("{name}_{index}"), from, to)
                .publication(&format!("FOR TABLE item {filter}"))
                .with("origin = none, copy_data = false, streaming = parallel")
                .workers(if filters.len() == 1 { 4 } else { 2 })
                .option("retain_dead_tuples", "on")
                .option("conflict_resolution", "last_update_wins");
            subscriptions.push(subscription.create());
        }
    }
    subscriptions
}

#[track_caller]
fn assert_converge([east, west]: &[Node; 2], subscriptions: &[Subscription]) {
    flush_wal(east);
    flush_wal(west);
    subscriptions.iter().for_each(Subscription::wait_for_catch_up);
    assert_same_data(east, west);
    pg_test::assert_indexes_are_whole(east);
}

fn changes_go_across_once(filters: &[&str]) {
    let nodes = nodes(TABLE);
    let subscriptions = link(&nodes, filters);

    commit_each(&nodes[0], 120, "INSERT INTO item VALUES (i)");
    commit_each(&nodes[1], 120, "INSERT INTO item VALUES (1000 + i)");

    // The second wait is for whatever the first round of applying sent back.
    assert_converge(&nodes, &subscriptions);
    assert_converge(&nodes, &subscriptions);
    for subscription in &subscriptions {
        subscription.assert_applied_by_extension();
        subscription.wait_for_status(&format!("changes = {}", 120 / filters.len()));
        subscription.subscriber.log().assert_lacks("conflict detected");
    }

    // Rows cross from one filter to another.
    commit_each(&nodes[0], 120, "UPDATE item SET id = 2001 + i WHERE id = 1000 + i");
    assert_converge(&nodes, &subscriptions);
    for subscription in &subscriptions {
        let xid = subscription.subscriber.query("SELECT pg_current_xact_id()");
        subscription.wait_for_status(&format!("retention_xmin::text::int8 > {xid}"));
    }
}

#[test]
fn changes_go_across_once_with_one_subscription_each_way() {
    changes_go_across_once(&[""]);
}

#[test]
fn changes_go_across_once_with_many_row_filters() {
    changes_go_across_once(&["WHERE (id % 3 = 0)", "WHERE (id % 3 = 1)", "WHERE (id % 3 = 2)"]);
}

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

fn random_write(rng: &mut fastrand::Rng) -> String {
    let (id, other, val) = (rng.u32(..200), rng.u32(..200), rng.u32(..1_000_000));
    let change = match rng.u8(..10) {
        0..=2 => format!("INSERT INTO item VALUES ({id}, {val}) ON CONFLICT DO NOTHING"),
        3..=5 => format!("UPDATE item SET val = {val} WHERE id IN ({id}, {other})"),
        6 | 7 => format!("DELETE FROM item WHERE id = {id}"),
        _ => format!(
            "UPDATE item SET id = {other}
             WHERE id = {id} AND NOT EXISTS (SELECT FROM item WHERE id = {other})"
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

#[test]
fn the_same_rows_converge_under_vacuum_and_restarts() {
    let nodes = nodes(&format!("{TABLE}; INSERT INTO item SELECT generate_series(0, 199)"));
    let subscriptions = link(&nodes, &[""]);
    let apply_more = || {
        for subscription in &subscriptions {
            let target = subscription.counter("transactions") + if is_soak() { 1000 } else { 200 };
            subscription.wait_for_status(&format!("transactions >= {target}"));
        }
    };
    // Later writes would mend a row that has come apart, so the nodes are compared after each burst.
    for seed in seeds(4, 20) {
        let (mut rng, stop) = (fastrand::Rng::with_seed(seed), &AtomicBool::new(false));
        thread::scope(|scope| {
            let _stop = StopOnDrop(stop);
            for node in &nodes {
                scope.spawn(|| hammer(node, stop, || "VACUUM item".to_owned()));
                for mut rng in [rng.fork(), rng.fork()] {
                    scope.spawn(move || hammer(node, stop, || random_write(&mut rng)));
                }
            }
            apply_more();
            let mode = if seed & 2 == 0 { Shutdown::Immediate } else { Shutdown::Fast };
            nodes[seed as usize & 1].restart(mode);
            apply_more();
        });
        assert_converge(&nodes, &subscriptions);
    }
    for subscription in &subscriptions {
        subscription.assert_applied_by_extension();
        let log = subscription.subscriber.log();
        for kind in ["insert_exists", "update_origin_differs", "update_deleted", "delete_missing"] {
            assert!(log.contains(&format!("conflict={kind}")), "the load caused no {kind}");
        }
    }
}
