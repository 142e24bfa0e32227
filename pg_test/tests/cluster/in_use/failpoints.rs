//! An invalidation counts wherever it arrives.
//!
//! A process is held at each such place in turn, while another session commits a change of the
//! catalog, and takes the invalidation in right there.

use pg_test::{Pair, Subscription};

use super::{apply_on_worker, wait_for_waiter};
use crate::support::{block_a_worker, pair_with_deadlock_timeout};

/// The places that a change passes once its table is known.
const WHEN_KNOWN: [&str; 9] = [
    "before_change",
    "before_lock",
    "after_lock",
    "before_open",
    "after_open",
    "after_route",
    "after_change",
    "before_close",
    "after_close",
];

/// Those that only the first change after an invalidation passes.
const WHEN_STALE: [&str; 2] = ["in_leader", "after_describe"];

const INSERT: &str = "INSERT INTO t SELECT count(*), count(*) FROM t";

fn start() -> (Pair, Subscription) {
    let pair = Pair::start();
    pair.execute_on_both("CREATE TABLE t (id int PRIMARY KEY, k int)");
    pair.subscriber.execute("CREATE ROLE app; ALTER TABLE t OWNER TO app");
    let subscription = pair.subscription().workers(1).create();
    (pair, subscription)
}

/// Sends a row of the table, which has just been invalidated, and runs `change` while that row is
/// held at `place`.
fn change_at(pair: &Pair, subscription: &Subscription, place: &str, change: impl FnOnce()) {
    pair.subscriber.set("parallel_apply.failpoints", format!("{place}=gate"));
    pair.subscriber.reload();
    if WHEN_KNOWN.contains(&place) {
        pair.publisher.execute(INSERT);
        subscription.wait_for_catch_up();
    }
    let mut gate = pair.subscriber.session();
    gate.execute("SELECT pg_advisory_lock(0)");
    pair.publisher.execute(INSERT);
    wait_for_waiter(&pair.subscriber, &mut gate);
    change();
}

#[test]
fn an_index_that_becomes_ready_at_any_place_misses_no_row() {
    let (pair, subscription) = start();
    let subscriber = &pair.subscriber;
    let wait_for_phase = |phases| {
        subscriber
            .wait_until(&format!("SELECT phase ~ '{phases}' FROM pg_stat_progress_create_index"));
    };
    for place in WHEN_KNOWN.into_iter().chain(WHEN_STALE) {
        let mut writer = subscriber.begin("LOCK t IN ROW EXCLUSIVE MODE");
        let reader = subscriber.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        let build =
            subscriber.session().spawn(&format!("CREATE INDEX CONCURRENTLY {place} ON t (k)"));
        wait_for_waiter(subscriber, &mut writer);

        change_at(&pair, &subscription, place, || {
            drop(writer);
            wait_for_phase("before validation|old snapshots");
        });
        wait_for_phase("old snapshots");
        pair.publisher.execute(INSERT);
        subscription.wait_for_catch_up();
        drop(reader);
        build.wait();

        subscription.assert_converges();
    }
    subscription.assert_no_apply_error();
}

#[test]
fn a_privilege_that_is_revoked_at_any_place_stops_the_next_transaction() {
    let (pair, subscription) = start();
    for place in WHEN_KNOWN.into_iter().chain(WHEN_STALE) {
        pair.subscriber.execute("ALTER TABLE t SET (fillfactor = 90)");
        let log = pair.subscriber.log().from_now();
        change_at(&pair, &subscription, place, || {
            pair.subscriber.execute("REVOKE INSERT ON t FROM app")
        });
        let id = pair.publisher.query(&format!("{INSERT} RETURNING id"));

        log.wait_for("permission denied for table t");
        assert_eq!(pair.subscriber.query(&format!("TABLE t OFFSET {id}")), "", "at {place}");
        pair.subscriber.execute("GRANT INSERT ON t TO app");
        subscription.assert_converges();
    }
}

/// The server rebuilds its entries for open tables before it tells anyone else of an invalidation.
#[test]
fn an_invalidation_counts_though_a_cancel_cuts_it_short() {
    let pair = pair_with_deadlock_timeout("1h");
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    pair.execute_on_both("ALTER TABLE other ADD a int, ADD b int");
    subscriber.set("parallel_apply.failpoints", "after_change=gate");
    subscriber.reload();
    let subscription = pair.subscription().workers(2).create();

    // The second worker comes to know `other`, and is then held ahead of its turn, with `item` open.
    apply_on_worker(&subscription, 1, "INSERT INTO other VALUES (1)");
    let blocker = block_a_worker(&subscription);
    let mut gate = subscriber.begin("SELECT pg_advisory_xact_lock(0)");
    publisher.execute("INSERT INTO item VALUES (1); INSERT INTO other VALUES (2, 0, 10, 20)");
    wait_for_waiter(subscriber, &mut gate);

    // It falls so far behind that all is to be rebuilt, and the default of `item` cannot be read.
    subscriber.execute(
        "ALTER TABLE other RENAME a TO c; ALTER TABLE other RENAME b TO a;
         ALTER TABLE other RENAME c TO b;
         DO $$ BEGIN FOR i IN 1..500 LOOP CREATE TABLE noise (); DROP TABLE noise; END LOOP; END $$",
    );
    let mut catalog = subscriber.begin("LOCK pg_attrdef");
    drop(gate);
    let worker = wait_for_waiter(subscriber, &mut catalog);
    subscriber.execute(&format!("SELECT pg_cancel_backend({worker})"));
    subscription.wait_for_status("retries = 1");
    drop((catalog, blocker));

    subscription.wait_for_catch_up();
    subscription.assert_applied_by_extension();
    assert_eq!(subscriber.query("SELECT a, b FROM other WHERE id = 2"), "10|20");
}
