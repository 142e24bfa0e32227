//! Two nodes that both take writes, and subscribe to each other.
//!
//! What needs only one direction, and a group whose members are known, uses a [`rig::Rig`].

mod clashes;
mod columns;
mod commit_times;
mod convergence;
mod copies;
mod deadlocks;
mod deferrable;
mod findings;
mod inserts;
mod lifetime;
mod load;
mod lost_writes;
mod repair;
mod rewrites;
mod rig;
mod routes;
mod sequences;
mod shared_tables;
mod verify;

use pg_test::{Node, Subscription, assert_same_data};

use crate::retention::tracking;
use crate::support::flush_wal;

const TABLES: &str = "CREATE TABLE item (id int PRIMARY KEY, val int NOT NULL DEFAULT 0);
                      CREATE TABLE other (LIKE item INCLUDING ALL)";

/// Two nodes with system identifiers of their own.
fn nodes(setup: &str) -> [Node; 2] {
    let config =
        tracking().set("logical_decoding_work_mem", "64kB").set("deadlock_timeout", "200ms");
    let nodes =
        [Node::start("east", config.clone()), Node::start("west", config.clone().initdb(&[]))];
    nodes.iter().for_each(|node| node.execute(&format!("{TABLES}; {setup}")));
    nodes
}

/// Subscribes each node to the other, once for each of `parts`: a table, with any row filter.
fn link([east, west]: &[Node; 2], parts: &[&str], grouping: &str) -> Vec<Subscription> {
    let mut subscriptions = Vec::new();
    for (name, from, to) in [("from_east", east, west), ("from_west", west, east)] {
        for (index, part) in parts.iter().enumerate() {
            let subscription = Subscription::builder(&format!("{name}_{index}"), from, to)
                .publication(&format!("FOR TABLE {part}"))
                .with("origin = none, copy_data = false, streaming = parallel")
                .workers(if parts.len() == 1 { 4 } else { 2 })
                .option("retain_dead_tuples", "on")
                .option("conflict_resolution", "last_update_wins")
                .option("group_transactions", grouping);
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
