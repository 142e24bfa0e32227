//! Each finding of `diagnose()` appears, and goes away when its hint is followed.

use pg_test::{Config, Database, Pair, Shutdown, wait_for};

use super::{as_monitor, node_with_subscription};
use crate::support::{block_a_worker, insert_items, pair_with_items, with_items};

pub fn select(columns: &str, pattern: &str) -> String {
    format!("SELECT {columns} FROM parallel_apply.diagnose() WHERE problem ~ $${pattern}$$")
}

/// Waits for exactly one finding whose problem matches `pattern`, and returns its hint.
#[track_caller]
pub fn hint_for(database: &Database, severity: &str, pattern: &str) -> String {
    wait_for(pattern, || match &database.rows(&select("severity, hint", pattern))[..] {
        [row] if row.starts_with(severity) => Ok(row[severity.len() + 1..].to_owned()),
        _ => Err(database.query(&select("*", ""))),
    })
}

#[track_caller]
pub fn wait_until_gone(database: &Database, pattern: &str) {
    database.wait_for(&select("problem", pattern), "");
}

/// The statement with which a hint ends.
pub fn statement_in(hint: &str) -> &str {
    let (_, statement) = hint.rsplit_once("un ").expect("the hint says what to run");
    statement.split(", and ").next().unwrap().trim_end_matches('.')
}

/// The code of the one finding whose problem matches `pattern`, and its statement with its side.
fn offer(database: &Database, pattern: &str) -> String {
    database.query(&format!(
        "SELECT concat_ws(' ', code, run_on, statement) FROM parallel_apply.findings
         WHERE problem ~ $${pattern}$$"
    ))
}

/// Follows a hint whose statement is also offered by itself.
#[track_caller]
fn mend(database: &Database, severity: &str, pattern: &str) {
    let hint = hint_for(database, severity, pattern);
    let offer = offer(database, pattern);
    assert!(offer.ends_with(&format!(" subscriber {}", statement_in(&hint))), "{offer}");
    database.execute(statement_in(&hint));
    wait_until_gone(database, pattern);
}

/// Follows a hint that is too drastic to be offered as a statement.
#[track_caller]
fn decide(database: &Database, code: &str, severity: &str, pattern: &str) {
    let hint = hint_for(database, severity, pattern);
    assert_eq!(offer(database, pattern), code);
    database.execute(statement_in(&hint));
    wait_until_gone(database, pattern);
}

fn retaining_pair() -> Pair {
    let subscriber = Config::preloaded().set("track_commit_timestamp", "on").initdb(&[]);
    with_items(Pair::with(Config::stock(), subscriber))
}

#[test]
fn a_healthy_subscription_has_no_findings_and_a_disabled_one_has() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    pair.publisher.execute(&insert_items(1, 10));
    subscription.assert_converges();

    assert_eq!(as_monitor(&pair.subscriber).query(&select("*", "")), "");

    subscription.disable();
    mend(&pair.subscriber, "info", "is disabled");
}

#[test]
fn the_number_of_process_slots_that_is_named_is_enough() {
    let pair =
        with_items(Pair::with(Config::stock(), Config::preloaded().set("max_worker_processes", 8)));
    let subscription = pair.subscription().workers(0).create();

    let warnings = pair.subscriber.notices("SELECT parallel_apply.set_workers('sub', 6)");
    assert_eq!(warnings[0].message(), "\"max_worker_processes\" is 8, but 12 are needed");
    let hint = hint_for(&pair.subscriber, "warning", "max_worker_processes.* 12 ");
    pair.subscriber.execute(statement_in(&hint));
    pair.subscriber.restart(Shutdown::Fast);

    subscription.wait_for_status("state = 'applying' AND workers_running = 6");
    wait_until_gone(&pair.subscriber, "");
}

#[test]
fn max_workers_is_too_low() {
    let node = node_with_subscription(Config::preloaded().set("parallel_apply.max_workers", 2));
    node.execute("SELECT parallel_apply.set_workers('sub', 3)");

    let hint = hint_for(&node, "warning", "max_workers\" is 2, but 3");
    let statement = statement_in(&hint);
    assert_eq!(offer(&node, "max_workers"), format!("worker_limit_too_low subscriber {statement}"));
    node.execute(statement);
    node.reload();

    wait_until_gone(&node, "max_workers");
}

#[test]
fn what_forces_serial_apply_is_named() {
    let pair = pair_with_items();
    pair.subscriber.execute(
        "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
         CREATE TRIGGER audit BEFORE INSERT ON item FOR EACH ROW EXECUTE FUNCTION pass();
         ALTER TABLE item ENABLE ALWAYS TRIGGER audit;
         ALTER TABLE other ADD COLUMN arrival serial",
    );
    let subscription = pair.subscription().create();
    pair.publisher.execute("INSERT INTO other VALUES (1)");
    subscription.wait_for_catch_up();
    let monitor = as_monitor(&pair.subscriber);

    hint_for(&monitor, "warning", "public.item forces serial apply: trigger \"audit\"");
    hint_for(&monitor, "warning", "public.other forces serial apply: .*\"arrival\" calls nextval");

    pair.subscriber
        .execute("ALTER TABLE item ENABLE TRIGGER audit; ALTER TABLE other DROP COLUMN arrival");
    wait_until_gone(&monitor, "serial");
}

#[test]
fn identity_full_on_the_publisher_needs_an_index_here() {
    let pair = Pair::start();
    pair.execute_on_both("CREATE TABLE event (id int, val int)");
    pair.publisher.execute("ALTER TABLE event REPLICA IDENTITY FULL");
    pair.subscriber.execute(
        "ALTER TABLE event ADD COLUMN local int;
         CREATE INDEX ON event (local);
         CREATE INDEX ON event ((id + 1));
         CREATE INDEX ON event (id) WHERE val > 0;
         CREATE INDEX ON event USING brin (id)",
    );
    pair.subscription().create();
    pair.publisher.execute("INSERT INTO event VALUES (1)");

    let hint = hint_for(&pair.subscriber, "warning", "public.event has no usable index");
    assert!(hint.contains("CREATE INDEX ON public.event"), "{hint}");
    hint_for(&pair.subscriber, "info", "public.event has its changes applied in order");

    pair.subscriber.execute("CREATE INDEX ON event (id)");
    wait_until_gone(&pair.subscriber, "no usable index");
}

#[test]
fn grouping_that_auto_turned_off_says_why() {
    let pair = pair_with_items();
    pair.subscriber.execute("SELECT pg_create_logical_replication_slot('downstream', 'pgoutput')");
    let subscription = pair.subscription().create();
    subscription.wait_for_status("NOT grouping_active");

    mend(&pair.subscriber, "info", "grouping off, because the database has a logical");

    subscription.wait_for_status("grouping_active");
}

#[test]
fn stalled_retention_says_what_it_waits_for() {
    let pair = retaining_pair();
    let subscription = pair.subscription().option("retain_dead_tuples", true).create();
    subscription.wait_for_status("retention_active AND retention_xmin IS NOT NULL");

    let mut open = pair.publisher.begin(&insert_items(1, 1));
    pair.subscriber.execute("DELETE FROM item");

    hint_for(&pair.subscriber, "warning", "retention is stalled.* transactions on the publisher");
    subscription.wait_for_status("retention_age >= '10s' AND retention_waiting_for ~ 'publisher'");
    open.execute("COMMIT");
    wait_until_gone(&pair.subscriber, "retention is");
}

#[test]
fn unchanged_toast_values_need_identity_full_under_last_update_wins() {
    let pair = retaining_pair();
    pair.execute_on_both("CREATE TABLE note (id serial PRIMARY KEY, body text)");
    let subscription = pair.subscription().with("origin = none").create();
    assert_eq!(pair.subscriber.query(&select("*", "TOAST")), "");
    subscription.set_option("retain_dead_tuples", true);
    subscription.set_option("conflict_resolution", "last_update_wins");

    let hint = hint_for(&pair.subscriber, "warning", "TOAST");
    assert_eq!(hint, "Run ALTER TABLE public.note REPLICA IDENTITY FULL on both nodes.");
    assert_eq!(
        offer(&pair.subscriber, "TOAST"),
        "unchanged_toast publisher ALTER TABLE public.note REPLICA IDENTITY FULL"
    );
    pair.execute_on_both("ALTER TABLE note REPLICA IDENTITY FULL");
    wait_until_gone(&pair.subscriber, "TOAST");

    subscription.alter("SET (origin = any)");
    subscription.wait_for_status("state = 'waiting' AND state_reason ~ 'origin = none'");
    assert!(hint_for(&pair.subscriber, "error", "nothing is applied").contains("origin = none"));
}

#[test]
fn sequences_that_lag_their_columns_are_found() {
    let pair = Pair::start();
    pair.execute_on_both(
        "CREATE SEQUENCE falling INCREMENT -1;
         CREATE TABLE counted (up serial PRIMARY KEY, own bigint GENERATED ALWAYS AS IDENTITY,
                               down int DEFAULT nextval('falling'));
         CREATE TABLE unused (id serial PRIMARY KEY)",
    );
    pair.publisher.execute("INSERT INTO counted DEFAULT VALUES");
    pair.subscription().create();
    assert_eq!(as_monitor(&pair.subscriber).query(&select("*", "sequence")), "");

    for column in ["up", "own", "down"] {
        mend(&pair.subscriber, "info", &format!("lags column {column} of table public.counted"));
    }

    wait_until_gone(&pair.subscriber, "sequence");
    assert_eq!(pair.subscriber.query("INSERT INTO counted DEFAULT VALUES RETURNING *"), "2|2|-2");
}

#[test]
fn a_publisher_that_waits_for_a_lazy_flush_is_found() {
    let pair = pair_with_items();
    pair.subscription().create();
    pair.publisher.set("synchronous_standby_names", "FIRST 1 (other, sub)");
    pair.publisher.reload();

    mend(&pair.subscriber, "warning", "synchronous_commit = off");
}

#[test]
fn the_process_that_blocks_apply_is_named() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    let mut blocker = block_a_worker(&subscription);

    decide(
        &pair.subscriber,
        "lock_wait",
        "warning",
        &format!("for a lock, behind process {}", blocker.pid()),
    );

    subscription.assert_converges();
}

#[test]
fn a_failure_comes_with_the_statement_that_skips_it() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    pair.subscriber.execute(&insert_items(1, 1));
    pair.publisher.execute(&insert_items(1, 1));

    decide(&pair.subscriber, "apply_failed", "error", "apply has failed");

    pair.publisher.execute(&insert_items(2, 2));
    subscription.assert_converges();
}
