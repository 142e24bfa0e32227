//! `cutover` returns only when the subscriber has it all, and otherwise says why not.

use std::collections::HashSet;

use pg_test::{
    Config, Database, Installation, Pair, Pending, SqlState, Subscription, assert_same_tables,
};

use super::{UNFIT, assert_refused};
use crate::support::{block_a_worker, insert_items, streaming_publisher, with_items};

const CUTOVER: &str = "SELECT parallel_apply.cutover('sub', '1 min')";
const HASTY: &str = "SELECT parallel_apply.cutover('sub', '1s')";
const WRITES: SqlState = SqlState::OBJECT_IN_USE;

/// All but `other` is published. `counter` stands at 50 on the publisher.
fn pair_with(publisher: Config) -> Pair {
    let pair = with_items(Pair::with(publisher, Config::preloaded()));
    pair.execute_on_both(
        r#"CREATE TABLE tree (id int PRIMARY KEY) PARTITION BY RANGE (id);
           CREATE TABLE "Le'af" PARTITION OF tree DEFAULT;
           CREATE SEQUENCE counter"#,
    );
    pair.publisher.execute("SELECT setval('counter', 50)");
    pair
}

const PUBLISHED: &str = "FOR TABLE item, tree WITH (publish_via_partition_root)";

fn counter(database: &Database) -> String {
    database.query("SELECT last_value FROM counter")
}

/// Starts a cutover that apply holds up, and returns once it waits: it then polls the locks.
fn begin_cutover(subscription: &Subscription, call: &str) -> Pending {
    let publisher = &subscription.publisher;
    let sessions = "FROM pg_stat_activity WHERE application_name = 'parallel_apply cutover'";
    publisher.wait_for(&format!("SELECT count(*) {sessions}"), "0");
    let pending = subscription.subscriber.session().spawn(call);
    let mut polls = HashSet::new();
    pg_test::wait_until("the cutover to wait", || {
        polls.extend(
            publisher.rows(&format!("SELECT query_start {sessions} AND query ~ 'pg_locks'")),
        );
        polls.len() > 1
    });
    pending
}

#[track_caller]
fn assert_fails(pending: Pending, code: SqlState, words: &str) {
    let error = pending.try_wait().1.expect_err("the cutover is refused");
    let error = error.as_db_error().unwrap();
    assert!(error.code() == &code && error.to_string().contains(words), "{error:?}");
}

#[test]
fn a_gap_in_what_is_applied_is_named() {
    let pair = pair_with(Config::stock());
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    let subscription = pair.subscription().publication(PUBLISHED).create();
    let refused_after = |before: &str, code, words| {
        assert_refused(subscriber, &format!("{before}; {CUTOVER}"), code, words)
    };

    refused_after("ALTER SUBSCRIPTION sub DISABLE", UNFIT, "is disabled");
    let add = "ALTER SUBSCRIPTION sub ADD PUBLICATION no WITH (refresh = false)";
    refused_after(add, SqlState::UNDEFINED_OBJECT, r#"publication "no" does not exist"#);
    let late = r#"CREATE TABLE "La'te" (id int PRIMARY KEY)"#;
    publisher.execute(&format!(r#"{late}; ALTER PUBLICATION sub ADD TABLE "La'te""#));
    refused_after("", SqlState::UNDEFINED_TABLE, r#"public."La'te" does not exist"#);
    subscriber.execute(late);
    let error = refused_after("", UNFIT, r#"public."La'te" is not subscribed"#);
    assert_eq!(error.hint(), Some("Run ALTER SUBSCRIPTION sub REFRESH PUBLICATION."));
    let gate = subscriber.begin(r#"LOCK "La'te" IN SHARE MODE"#);
    subscription.alter("REFRESH PUBLICATION");
    refused_after("", UNFIT, r#"public."La'te" is not ready"#);
    drop(gate);
    subscription.wait_for_sync();

    for (workers, state) in [(0, "stock"), (4, "applying")] {
        subscription.set_workers(workers);
        subscription.wait_for_state(state);
        let row = format!("INSERT INTO item VALUES ({workers} + 1)");
        subscriber.execute(&row);
        publisher.execute(&row);
        refused_after("", UNFIT, "apply is failing");
        subscriber.execute(&format!("DELETE FROM item WHERE id = {workers} + 1"));
        subscription.wait_for_catch_up();
        subscription.wait_for_state(state);
    }

    let blocker = block_a_worker(&subscription);
    assert_refused(subscriber, HASTY, SqlState::QUERY_CANCELED, "Apply has not reached");
    let silence = publisher.begin("LOCK pg_publication");
    let at_once = "SELECT parallel_apply.cutover('sub', '0')";
    assert_refused(subscriber, at_once, SqlState::QUERY_CANCELED, "has not answered");
    drop(silence);

    // The catalogs are read again after the wait, whatever the caller's snapshot.
    let pending = begin_cutover(&subscription, CUTOVER);
    publisher.execute("ALTER PUBLICATION sub ADD TABLE other");
    drop(blocker);
    assert_fails(pending, UNFIT, "public.other is not subscribed");
    let mut earlier = subscriber.session();
    earlier.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
    subscription.alter("REFRESH PUBLICATION");
    subscription.wait_for_sync();

    let user = subscriber.begin("SELECT nextval('counter')");
    let short = "SELECT parallel_apply.cutover('sub', '3s')";
    assert_refused(subscriber, short, SqlState::QUERY_CANCELED, "uses sequence public.counter");
    drop(user);
    assert_eq!(counter(subscriber), "1");
    earlier.execute(&format!("{CUTOVER}; COMMIT"));
    assert_eq!(counter(subscriber), "50");
    subscription.assert_converges();

    // The publication loses a table that is made anew.
    publisher.execute(&format!(r#"DROP TABLE "La'te"; {late}; INSERT INTO "La'te" VALUES (1)"#));
    let warnings = subscriber.notices(CUTOVER);
    let details: Vec<_> = warnings.iter().map(|warning| warning.detail().unwrap()).collect();
    assert_eq!(details, [r#"These may lack changes: public."La'te"."#]);

    // As after the publisher is restored from a backup.
    subscription.disable();
    subscriber.wait_until(
        "SELECT pg_replication_origin_advance('pg_' || oid, 'F/0') IS NOT NULL FROM pg_subscription",
    );
    subscription.enable();
    refused_after("", UNFIT, "ahead of the publisher");
}

#[test]
fn only_writes_to_published_tables_count_on_13() {
    only_writes_to_published_tables_count(Config::stock().installation(Installation::of_major(13)));
}

#[test]
fn only_writes_to_published_tables_count_when_others_are_streamed() {
    only_writes_to_published_tables_count(streaming_publisher());
}

fn only_writes_to_published_tables_count(publisher: Config) {
    // Nothing flushes an asynchronous commit in time by itself.
    let pair = pair_with(publisher.set("wal_writer_delay", "10s"));
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    let subscription =
        pair.subscription().publication(PUBLISHED).with("streaming = parallel").create();
    let refused = |words: &str| _ = assert_refused(subscriber, CUTOVER, WRITES, words);

    for (write, table) in
        [("INSERT INTO \"Le'af\" VALUES (1)", "public.\"Le'af\""), ("TRUNCATE item", "public.item")]
    {
        let mut writer = publisher.begin(write);
        refused(&format!("process {} writes to table {table}", writer.pid()));
        writer.execute("PREPARE TRANSACTION 'undecided'");
        refused("A prepared transaction");
        publisher.execute("ROLLBACK PREPARED 'undecided'");
    }

    for (id, (workers, state)) in [(4, "applying"), (0, "stock")].into_iter().enumerate() {
        subscription.set_workers(workers);
        subscription.wait_for_state(state);
        let before = counter(subscriber);
        publisher.execute("SELECT nextval('counter')");
        let pending = subscriber.session().spawn(CUTOVER);
        pg_test::wait_until("the cutover", || {
            publisher.execute("UPDATE item SET val = val + 1");
            pending.is_finished()
        });
        assert_fails(pending, WRITES, "still writes");
        assert_eq!(counter(subscriber), before);

        publisher.execute(&format!("SET synchronous_commit = off; INSERT INTO tree VALUES ({id})"));
        // Later versions lock the tables to list them.
        let fence = if publisher.major() == 13 { "ACCESS EXCLUSIVE" } else { "EXCLUSIVE" };
        let bystander = publisher.begin(&format!(
            "INSERT INTO other VALUES (-1); SELECT FROM item FOR UPDATE; ANALYZE item;
             LOCK tree IN {fence} MODE"
        ));
        let pending = subscriber.session().spawn(CUTOVER);
        pg_test::wait_until("the cutover", || {
            publisher.execute(
                "INSERT INTO other SELECT generate_series(1, 1000); DELETE FROM other WHERE id > 0",
            );
            pending.is_finished()
        });
        pending.wait();
        drop(bystander);

        assert_same_tables(publisher, subscriber, &["item", "tree"]);
        assert_eq!(counter(subscriber), counter(publisher));
        if workers > 0 {
            subscription.assert_applied_by_extension();
        }
    }
}

#[test]
fn a_publisher_may_be_synchronous_and_read_only() {
    let pair = pair_with(Config::stock().set("wal_writer_delay", "10s"));
    pair.publisher.execute("CREATE ROLE feed LOGIN REPLICATION IN ROLE pg_read_all_data");
    let subscription = pair.subscription().conninfo("user=feed").create();
    pair.publisher.set("synchronous_standby_names", "sub");
    pair.publisher.set("default_transaction_read_only", "on");
    pair.publisher.reload();
    pair.publisher.wait_for("SELECT sync_state FROM pg_stat_replication", "sync");
    let mut blocker = pair.subscriber.begin("LOCK item");
    let last = format!("BEGIN READ WRITE; SET synchronous_commit = off; {}", insert_items(1, 9));
    let end = pair.publisher.query(&format!("{last}; COMMIT; SELECT pg_current_wal_insert_lsn()"));

    let call = format!("SELECT parallel_apply.cutover('sub') >= '{end}'");
    let pending = begin_cutover(&subscription, &call);
    blocker.execute("COMMIT");

    assert_eq!(pending.try_wait().1.unwrap(), ["t"]);
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM item"), "10");
    assert_eq!(counter(&pair.subscriber), "50");
    subscription.assert_converges();
}
