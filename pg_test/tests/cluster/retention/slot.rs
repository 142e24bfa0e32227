//! The launcher's part: the slot, and the limit on how long it may hold.

use pg_test::{Config, Node, Pair, Shutdown, Subscription};

use super::{
    SLOT, assert_advances, commit, kept_by_vacuum, pair, retaining, slot_is_past, tracking,
};
use crate::support::with_items;

const LAUNCHER: &str = "pg_stat_activity WHERE backend_type = 'parallel_apply launcher'";
const STOPPED: &str = "parallel_apply has stopped retaining dead tuples for subscription \"sub\"";
const RESUMED: &str = "parallel_apply has resumed retaining dead tuples for subscription \"sub\"";

/// A retaining subscription that has never run, so that its horizon stays put.
fn idle(pair: &Pair) -> Subscription {
    let subscription = retaining(pair).create_disabled();
    subscription.wait_for_status("retention_active");
    subscription
}

fn slot_xmin(node: &Node) -> String {
    node.query(&format!("SELECT xmin FROM {SLOT}"))
}

fn wait_for_no_slot(node: &Node) {
    node.wait_for(&format!("SELECT count(*) FROM {SLOT}"), "0");
}

#[test]
fn the_slot_keeps_deleted_rows_and_no_wal() {
    let pair = pair();
    let subscription = idle(&pair);
    let node = &pair.subscriber;
    assert_eq!(
        node.query(&format!(
            "SELECT slot_type, temporary, active, restart_lsn IS NULL FROM {SLOT}"
        )),
        "physical|f|t|t"
    );
    assert_eq!(
        subscription.status("retention_xmin, retention_waiting_for"),
        format!("{}|the subscription to run", slot_xmin(node))
    );

    node.psql("INSERT INTO item SELECT generate_series(1, 10); DELETE FROM item;");
    assert_eq!(kept_by_vacuum(node), 10);
    node.log().assert_lacks("parallel_apply launcher: FATAL");

    subscription.set_option("retain_dead_tuples", "off");
    wait_for_no_slot(node);
    assert_eq!(kept_by_vacuum(node), 0);
    assert_eq!(subscription.status("retention_active, retention_xmin IS NULL"), "f|t");
}

#[test]
fn the_slot_survives_a_crash_and_goes_with_the_subscription() {
    let pair = pair();
    let subscription = idle(&pair);
    let node = &pair.subscriber;
    let xmin = slot_xmin(node);
    node.psql("INSERT INTO item VALUES (1); DELETE FROM item;");

    node.restart(Shutdown::Immediate);
    assert_eq!(kept_by_vacuum(node), 1);
    subscription.wait_for_status(&format!("retention_xmin::text = '{xmin}'"));

    subscription.remove();
    wait_for_no_slot(node);
}

#[test]
fn a_new_launcher_takes_the_slot_over() {
    let pair = pair();
    let subscription = idle(&pair);
    let node = &pair.subscriber;
    let xmin = slot_xmin(node);

    for function in ["pg_terminate_backend", "pg_cancel_backend"] {
        commit(node, "");
        let pid = node.query(&format!("SELECT pid FROM {LAUNCHER}"));
        node.execute(&format!("SELECT {function}({pid})"));
        node.wait_until(&format!("SELECT active_pid <> {pid} FROM {SLOT}"));
        assert_eq!(slot_xmin(node), xmin);
        assert_eq!(subscription.status("retention_xmin"), xmin);
    }
}

#[test]
fn the_limit_holds_while_the_subscription_is_disabled() {
    let pair = pair();
    let subscription = idle(&pair);
    let node = &pair.subscriber;
    node.psql("INSERT INTO item VALUES (1); DELETE FROM item;");

    subscription.set_option("max_retention_duration", "2s");
    node.log().wait_for(STOPPED);
    node.wait_until(&format!("SELECT xmin IS NULL FROM {SLOT}"));
    assert_eq!(subscription.status("retention_active"), "f");
    assert_eq!(kept_by_vacuum(node), 0);

    node.restart(Shutdown::Immediate);
    subscription.wait_for_status("retention_waiting_for IS NOT NULL AND NOT retention_active");
    assert_eq!(slot_xmin(node), "");

    subscription.enable();
    node.log().wait_for(RESUMED);
    assert_advances(&subscription);
}

#[test]
fn the_limit_holds_while_apply_fails() {
    let pair = pair();
    let subscription = retaining(&pair).option("max_retention_duration", "2s").create();
    pair.subscriber.execute("ALTER TABLE item ADD CONSTRAINT small CHECK (id < 1)");
    let log = pair.subscriber.log().from_now();

    pair.publisher.execute("INSERT INTO item VALUES (1)");
    log.wait_for(STOPPED);
    pair.subscriber.wait_until(&format!("SELECT xmin IS NULL FROM {SLOT}"));

    pair.subscriber.execute("ALTER TABLE item DROP CONSTRAINT small");
    log.wait_for(RESUMED);
    subscription.assert_converges();
}

#[test]
fn the_slot_follows_the_least_horizon_of_all_databases() {
    let pair = pair();
    let running = retaining(&pair).create();
    let node = &pair.subscriber;
    let elsewhere = node.create_database("elsewhere", "");
    let stuck = Subscription::builder("stuck", &pair.publisher, &elsewhere)
        .publication("")
        .option("retain_dead_tuples", "on")
        .create_disabled();
    stuck.wait_for_status("retention_active");

    let xid = commit(node, "");
    assert_advances(&running);
    node.wait_for(&format!("SELECT xmin FROM {SLOT}"), &stuck.status("retention_xmin"));

    // The slot has an xmin for as long as any subscription retains.
    stuck.set_option("max_retention_duration", "1ms");
    node.wait_until(&slot_is_past(xid));
    assert_eq!(running.status("retention_active"), "t");

    running.remove();
    node.wait_until(&format!("SELECT xmin IS NULL FROM {SLOT}"));
    stuck.remove();
    wait_for_no_slot(node);
}

#[test]
fn without_a_free_slot_apply_goes_on_and_retention_waits() {
    let pair = with_items(Pair::with(Config::stock(), tracking().set("max_replication_slots", 4)));
    let node = &pair.subscriber;
    node.execute(
        "SELECT pg_create_physical_replication_slot('s' || i) FROM generate_series(1, 4) i",
    );
    let subscription = retaining(&pair).create();

    subscription
        .wait_for_status("NOT retention_active AND retention_waiting_for = 'a replication slot'");
    pair.publisher.execute("INSERT INTO item VALUES (1)");
    subscription.assert_converges();
    assert_eq!(node.log().lines_with("all replication slots are in use").len(), 1);
    node.log().wait_for("max_replication_slots");

    node.execute("SELECT pg_drop_replication_slot('s1')");
    assert_advances(&subscription);
}

#[test]
fn last_update_wins_does_not_start_unprotected_nor_wait_for_stopped_retention() {
    let pair = with_items(Pair::with(Config::stock(), tracking().set("max_replication_slots", 4)));
    let node = &pair.subscriber;
    node.execute(
        "SELECT pg_create_physical_replication_slot('s' || i) FROM generate_series(1, 4) i",
    );
    let subscription = retaining(&pair)
        .with("origin = none")
        .option("conflict_resolution", "last_update_wins")
        .create_disabled();

    subscription.enable();
    subscription.wait_for_status("state = 'waiting' AND state_reason LIKE '%replication slot%'");
    assert_eq!(node.query("SELECT count(*) FROM item"), "0");

    node.execute("SELECT pg_drop_replication_slot('s1')");
    subscription.wait_for_sync();
    subscription.disable();
    subscription.set_option("max_retention_duration", "1ms");
    node.log().wait_for(STOPPED);
    subscription.enable();
    pair.publisher.execute("INSERT INTO item VALUES (1)");
    subscription.assert_converges();
}

#[test]
fn a_slot_that_someone_else_made_is_left_alone() {
    let pair = pair();
    let node = &pair.subscriber;
    node.execute(
        "SELECT pg_create_physical_replication_slot('parallel_apply_conflict_detection', true)",
    );
    let subscription = retaining(&pair).create_disabled();

    node.log().wait_for("has another use");
    assert_eq!(subscription.status("retention_active"), "f");
    assert_eq!(node.query(&format!("SELECT active, xmin IS NULL FROM {SLOT}")), "f|t");
}

#[test]
fn a_promoted_standby_starts_retention_afresh() {
    let pair = pair();
    idle(&pair);
    let standby = pair.subscriber.start_standby("standby", Config::default());
    assert_eq!(standby.query(&format!("SELECT count(*) FROM {SLOT}")), "0");

    standby.promote();

    Subscription::named("sub", &pair.publisher, &standby).wait_for_status("retention_active");
    assert_ne!(slot_xmin(&standby), "");
}
