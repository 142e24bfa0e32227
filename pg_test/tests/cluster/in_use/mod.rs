//! On a subscriber where others work too, and which has limits of its own, apply is no worse than
//! stock's.
//!
//! Stock apply opens a table for each change, and applies one transaction at a time. Workers keep
//! what they know of a table, merge transactions and run ahead, and none of that may show.

mod caught_errors;
mod failpoints;
mod folding;
mod generated_columns;
mod hot_rows;
mod indexes;
mod lock_table;
mod locked_partition;
mod memory;
mod mid_transaction;
mod privileges;
mod renames;
mod slow_transactions;
mod timeouts_since_17;
mod unsubscribed;
mod write_order;

use pg_test::{Config, Database, Session, Subscription};

use crate::support::{
    NAP, apply_pids, block_a_worker, commit_each, wait_for_receipt, wait_for_writers,
};

/// The workers of a subscription whose test does not choose.
const WORKER_COUNT: u32 = 4;

/// The tables that [`block_a_worker`] and [`apply_on_worker`] need, for both ends.
const ITEMS: &str = "CREATE TABLE item (id int PRIMARY KEY, val int NOT NULL DEFAULT 0);
                     CREATE TABLE other (LIKE item INCLUDING ALL);
                     INSERT INTO item VALUES (0);";

/// A value that does not compress, and so is stored in the TOAST table.
const TOASTED: &str = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 300))";

/// A subscriber on which workers that ran ahead keep their work while an earlier one is blocked.
fn patient() -> Config {
    Config::stock().set("deadlock_timeout", "1h")
}

/// Applies `change` while the first `number` workers are busy, which leaves it to the next one.
fn apply_on_worker(subscription: &Subscription, number: u32, change: &str) {
    let blocker = (number > 0).then(|| block_a_worker(subscription));
    for waiting in 1..number {
        subscription.publisher.execute("INSERT INTO other SELECT count(*) FROM other");
        wait_for_writers(&subscription.subscriber, "other", waiting);
    }
    subscription.publisher.execute(change);
    wait_for_receipt(subscription);
    drop(blocker);
    subscription.wait_for_catch_up();
}

/// Waits until any process waits for a lock that `blocker` holds, and returns its id.
fn wait_for_waiter(database: &Database, blocker: &mut Session) -> u32 {
    let waiters = format!("pg_stat_activity WHERE {} = ANY (pg_blocking_pids(pid))", blocker.pid());
    database.wait_until(&format!("SELECT count(*) = 1 FROM {waiters}"));
    database.value(&format!("SELECT pid FROM {waiters}"))
}

/// Commits so many cheap transactions that the groups after them are sized for hundreds.
fn commit_quick_transactions(publisher: &Database) {
    commit_each(publisher, 5000, "INSERT INTO other VALUES (i)");
}
