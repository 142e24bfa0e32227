//! The log table: conflicts that last, transactions that are set aside, and what settles them.

mod broken_log;
mod conflicts;
mod crashes;
mod create;
mod limit;
mod manual;
mod monitoring;
mod passing;
mod probes;
mod replay;
mod skip;
mod transactions;
mod values;

use pg_test::{Config, Pair, Subscription, SubscriptionBuilder};

use crate::support::{streaming_publisher, with_items};

/// A value that `note.body` takes on the publisher only.
const TOO_LONG: &str = "'longer than ten'";

/// The `FROM` and `WHERE` clauses that select the first row of each unsettled transaction.
const UNSETTLED: &str =
    "apply_log WHERE kind = 'set aside' AND position = 1 AND settled_at IS NULL";

/// A pair with the tables of [`with_items`] and `note`, whose `body` is narrower on the subscriber.
fn narrow_pair() -> Pair {
    with_notes(Pair::with(streaming_publisher(), Config::preloaded()))
}

/// Gives `pair` the tables of [`narrow_pair`].
fn with_notes(pair: Pair) -> Pair {
    pair.execute_on_both("CREATE TABLE note (id int PRIMARY KEY, body text)");
    pair.subscriber.execute("ALTER TABLE note ALTER body TYPE varchar(10)");
    with_items(pair)
}

/// Creates a subscription that is applying, and has the log `apply_log`.
#[track_caller]
fn logging(subscription: SubscriptionBuilder) -> Subscription {
    subscription.log("apply_log").create()
}

/// As [`logging`], with `on_error = set_aside`.
#[track_caller]
fn setting_aside(subscription: SubscriptionBuilder) -> Subscription {
    logging(subscription.option("on_error", "set_aside"))
}

/// The finish LSNs of the unsettled transactions, in commit order.
#[track_caller]
fn unsettled(subscription: &Subscription) -> Vec<String> {
    subscription.subscriber.rows(&format!("SELECT finish_lsn FROM {UNSETTLED} ORDER BY 1"))
}

/// Waits until exactly `count` transactions are unsettled, and returns [`unsettled`].
#[track_caller]
fn wait_for_unsettled(subscription: &Subscription, count: usize) -> Vec<String> {
    let query = format!("SELECT count(*) FROM {UNSETTLED}");
    subscription.subscriber.wait_for(&query, &count.to_string());
    unsettled(subscription)
}

/// Commits `sql`, which the subscriber must refuse. Returns its finish LSN once it is set aside.
#[track_caller]
fn set_aside(subscription: &Subscription, sql: &str) -> String {
    let before = unsettled(subscription).len();
    subscription.publisher.execute(sql);
    wait_for_unsettled(subscription, before + 1).remove(before)
}
