//! Sessions that keep writing on both nodes while a test does something else.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use pg_test::{Database, Node, Subscription, is_soak};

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

/// For tables that have the columns `id` and `val`.
pub fn random_write(rng: &mut fastrand::Rng, tables: &[&str]) -> String {
    let table = tables[rng.usize(..tables.len())];
    let (id, other, val) = (rng.u32(..200), rng.u32(..200), rng.u32(..1_000_000));
    let change = match rng.u8(..12) {
        0..=2 => {
            format!("INSERT INTO {table} (id, val) VALUES ({id}, {val}) ON CONFLICT DO NOTHING")
        }
        3..=5 => format!("UPDATE {table} SET val = {val} WHERE id IN ({id}, {other})"),
        6 | 7 => format!("DELETE FROM {table} WHERE id = {id}"),
        // Hot rows, whose updates a group folds.
        8 | 9 => format!(
            "INSERT INTO {table} (id, val) VALUES ({id} % 3, {val}) ON CONFLICT (id) DO UPDATE SET val = {val}"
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

/// Runs what `write` makes up in two sessions of each node, which it is told the number of, and
/// vacuums `tables`, for as long as `events` takes.
pub fn while_writing(
    nodes: [&Database; 2],
    tables: &[&str],
    seed: u64,
    write: impl Fn(&mut fastrand::Rng, usize) -> String + Sync,
    events: impl FnOnce(),
) {
    let (mut rng, stop, write) = (fastrand::Rng::with_seed(seed), &AtomicBool::new(false), &write);
    thread::scope(|scope| {
        let _stop = StopOnDrop(stop);
        for (number, node) in nodes.into_iter().enumerate() {
            scope.spawn(|| hammer(node, stop, || format!("VACUUM {}", tables.join(", "))));
            for mut rng in [rng.fork(), rng.fork()] {
                scope.spawn(move || hammer(node, stop, || write(&mut rng, number)));
            }
        }
        events();
    });
}

/// The same, with [random writes](random_write).
pub fn under_load([east, west]: &[Node; 2], tables: &[&str], seed: u64, events: impl FnOnce()) {
    while_writing([east, west], tables, seed, |rng, _| random_write(rng, tables), events);
}

/// How many transactions a test waits for at each step.
pub fn stride() -> u64 {
    if is_soak() { 1000 } else { 200 }
}

pub fn apply_more(subscriptions: &[Subscription], count: u64) {
    let targets = subscriptions.iter().map(|each| (each, each.counter("transactions") + count));
    for (subscription, target) in targets.collect::<Vec<_>>() {
        subscription.wait_for_status(&format!("transactions >= {target}"));
    }
}

/// Disables the subscriptions, and waits until each node has a backlog for the other.
pub fn fall_behind(nodes: &[Node; 2], subscriptions: &[Subscription]) {
    subscriptions.iter().for_each(Subscription::disable);
    let xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8";
    for (node, first) in nodes.each_ref().map(|node| (node, node.value::<u64>(xid))) {
        node.wait_until(&format!("{xid} >= {}", first + stride()));
    }
}
