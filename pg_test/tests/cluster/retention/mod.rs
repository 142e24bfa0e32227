//! Keeping deleted rows for as long as a change to them may still arrive.

mod groups;
mod horizon;
mod own_commits;
mod probe;
mod slot;

use pg_test::{Config, Database, Pair, Subscription, SubscriptionBuilder};

use crate::support::with_items;

/// The `FROM` and `WHERE` clauses that select the conflict slot.
const SLOT: &str = "pg_replication_slots WHERE slot_name = 'parallel_apply_conflict_detection'";

/// A subscriber that can retain.
pub fn tracking() -> Config {
    Config::preloaded().set("track_commit_timestamp", "on")
}

/// A pair with the tables of [`with_items`], whose subscriber can retain.
fn pair() -> Pair {
    with_items(Pair::with(Config::stock(), tracking()))
}

fn retaining(pair: &Pair) -> SubscriptionBuilder {
    pair.subscription().option("retain_dead_tuples", "on")
}

/// Commits `statement`, and returns its transaction's id.
fn commit(database: &Database, statement: &str) -> u32 {
    database.begin(statement).value("SELECT pg_current_xact_id(); COMMIT")
}

/// A query for whether the slot has let go of what transaction `xid` deleted.
fn slot_is_past(xid: u32) -> String {
    format!("SELECT xmin::text::int8 > {xid} FROM {SLOT}")
}

/// Waits until the horizon passes a new local transaction.
#[track_caller]
fn assert_advances(subscription: &Subscription) {
    // The first horizon is set without a leader, and would be past the transaction from the start.
    subscription.wait_for_status("retention_xmin IS NOT NULL");
    let xid = commit(&subscription.subscriber, "");
    subscription.wait_for_status(&format!("retention_xmin::text::int8 > {xid}"));
}

/// Deletes row 0 of `item`, and waits until the horizon is old and held by `cause`. Fails unless
/// the slot is then keeping the row.
#[track_caller]
fn assert_held_by(subscription: &Subscription, cause: &str) {
    let xid = commit(&subscription.subscriber, "DELETE FROM item WHERE id = 0");
    let deleted_at = subscription.subscriber.query("SELECT now()");
    subscription.wait_for_status(&format!(
        "retention_active AND retention_waiting_for = '{}'
         AND now() - retention_age < '{deleted_at}'::timestamptz + interval '1s'
         AND now() > '{deleted_at}'::timestamptz + interval '2s'",
        cause.replace('\'', "''")
    ));
    assert_eq!(subscription.subscriber.query(&slot_is_past(xid)), "f");
}

/// How many dead rows of `item` a vacuum has to leave.
fn kept_by_vacuum(database: &Database) -> u32 {
    let report = database.notices("VACUUM (VERBOSE) item");
    let text: String = report.iter().map(|notice| notice.message()).collect();
    let (before, _) = text.split_once(" are dead but not yet removable").expect("vacuum says so");
    before.rsplit(' ').next().unwrap().parse().unwrap()
}
