//! Without a round, the horizon passes all but what others may have written to a table.

use pg_test::{Config, Database, Pair, Session, Shutdown, Subscription};

use super::{assert_advances, commit, kept_by_vacuum, retaining, slot_is_past, tracking};
use crate::support::{as_backlog, commit_each, with_items};

/// A transaction that writes a catalog, under no lock that a writer of rows would need.
const DDL: &str = "COMMENT ON TABLE other IS 'changed'";
const DELETE: &str = "DELETE FROM item WHERE id = 0";

fn start() -> (Pair, Subscription) {
    // The transaction in which a vacuum truncates a table counts as a writer's.
    let pair = with_items(Pair::with(Config::stock(), tracking().set("autovacuum", "off")));
    let subscription = retaining(&pair).option("group_transactions", "on").create();
    (pair, subscription)
}

/// Keeps any round from ending, with an update of row 0 that is open until the session commits.
fn stall_rounds(subscription: &Subscription) -> Session {
    assert_advances(subscription);
    let update = subscription.publisher.begin("UPDATE item SET val = 1 WHERE id = 0");
    subscription.wait_for_status("retention_waiting_for = 'transactions on the publisher'");
    update
}

fn publish_backlog(publisher: &Database) {
    commit_each(publisher, 200, "INSERT INTO other SELECT count(*) FROM other");
}

fn last_commit(pair: &Pair) -> u32 {
    pair.subscriber.value("SELECT xid FROM pg_last_committed_xact()")
}

#[test]
fn it_follows_apply_through_a_backlog() {
    let (pair, subscription) = start();
    let _update = stall_rounds(&subscription);

    // The second half stays unapplied, behind a lock that takes no transaction ID.
    let gate = pair.subscriber.begin("LOCK item IN SHARE MODE");
    as_backlog(&subscription, "other", publish_backlog);
    pair.subscriber.wait_for("SELECT count(*) FROM other", "200");
    let applied = last_commit(&pair);
    commit_each(&pair.publisher, 200, "INSERT INTO item VALUES (i)");
    pair.subscriber.wait_until(&slot_is_past(applied));

    drop(gate);
    subscription.assert_converges();
    pair.subscriber.wait_until(&slot_is_past(last_commit(&pair)));
    subscription.wait_for_status(
        "commits < transactions AND retention_waiting_for = 'transactions on the publisher'",
    );
}

#[test]
fn it_passes_aborts_and_what_writes_only_catalogs() {
    let (pair, subscription) = start();
    let _update = stall_rounds(&subscription);
    let subscriber = &pair.subscriber;

    let aborted = subscriber.begin(DELETE).value("SELECT pg_current_xact_id(); ROLLBACK");
    subscriber.wait_until(&slot_is_past(aborted));
    for statement in ["ANALYZE item", "ALTER SUBSCRIPTION sub SET (disable_on_error = true)", DDL] {
        subscriber.wait_until(&slot_is_past(commit(subscriber, statement)));
    }

    publish_backlog(&pair.publisher);
    subscription.assert_converges();
    subscriber.wait_until(&slot_is_past(last_commit(&pair)));
}

/// The slot would not hold a transaction that got such an ID again.
#[test]
fn the_slot_is_past_no_id_that_a_crash_frees() {
    // An abort does not flush the log, and here nothing else does soon.
    let subscriber = tracking().set("autovacuum", "off").set("wal_writer_delay", "10s");
    let pair = with_items(Pair::with(Config::stock(), subscriber));
    let subscription = retaining(&pair).create();
    let _update = stall_rounds(&subscription);
    let subscriber = &pair.subscriber;

    let aborted = subscriber.begin(DELETE).value("SELECT pg_current_xact_id(); ROLLBACK");
    subscriber.wait_until(&slot_is_past(aborted));
    subscriber.restart(Shutdown::Immediate);

    let next = commit(subscriber, "");
    assert!(next > aborted, "{next} follows {aborted}");
}

/// Fails unless the horizon stops at the transaction in which `delete` has row 0 deleted, so that
/// the update that was open meanwhile finds the row's remains.
#[track_caller]
fn assert_stops_at(pair: &Pair, subscription: &Subscription, delete: impl FnOnce()) {
    let mut update = stall_rounds(subscription);
    delete();
    let xid = last_commit(pair);

    // A worker has the horizon follow before these are confirmed.
    publish_backlog(&pair.publisher);
    subscription.wait_for_catch_up();
    subscription.wait_for_status(&format!("retention_xmin::text::int8 >= {xid}"));
    assert_eq!(subscription.status("retention_xmin"), xid.to_string());
    assert_eq!(kept_by_vacuum(&pair.subscriber), 1);

    pair.subscriber.restart(Shutdown::Immediate);
    assert_eq!(kept_by_vacuum(&pair.subscriber), 1);
    update.execute("COMMIT");

    subscription.wait_for_catch_up();
    subscription.assert_applied_by_extension();
    let conflicts = subscription.select("conflict_type", "parallel_apply.conflicts");
    assert_eq!(pair.subscriber.query(&conflicts), "update_deleted");
    pair.subscriber.wait_until(&slot_is_past(xid));
}

#[track_caller]
fn assert_stops_at_script(script: &str) {
    let (pair, subscription) = start();
    assert_stops_at(&pair, &subscription, || drop(pair.subscriber.psql(script)));
}

#[test]
fn it_stops_at_a_local_delete() {
    assert_stops_at_script(DELETE);
}

#[test]
fn it_stops_at_a_delete_with_ddl() {
    assert_stops_at_script(&format!("BEGIN; {DDL}; {DELETE}; COMMIT"));
}

#[test]
fn it_stops_at_a_delete_that_the_statistics_miss() {
    assert_stops_at_script(&format!("BEGIN; {DDL}; SET track_counts = off; {DELETE}; COMMIT"));
}

#[test]
fn it_stops_at_a_delete_in_a_subtransaction() {
    assert_stops_at_script(&format!("BEGIN; {DDL}; SAVEPOINT s; {DELETE}; RELEASE s; COMMIT"));
}

#[test]
fn it_stops_at_a_prepared_delete() {
    assert_stops_at_script(&format!(
        "BEGIN; {DDL}; {DELETE}; PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'"
    ));
}

#[test]
fn it_stops_at_another_subscriptions_delete() {
    let (pair, subscription) = start();
    let source = pair.publisher.create_database("source", "");
    source.execute("CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (0)");
    Subscription::builder("second", &source, &pair.subscriber).with("copy_data = false").create();

    assert_stops_at(&pair, &subscription, || {
        source.execute(DELETE);
        pair.subscriber.wait_for("SELECT count(*) FROM item", "0");
    });
}
