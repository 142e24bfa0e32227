//! Publishers that are old, in recovery, or impatient.

use pg_test::{Config, Installation, Pair, Subscription, assert_same_data, wait_until};

use super::leftovers::wait_for_no_leftovers;
use super::report::Report;
use super::rig::{Rig, UNHINDERED, splitting};
use super::sources::partitioned_source;
use super::trio::Trio;
use super::values::create_typed_tables;

#[test]
fn a_publisher_of_13_is_read_without_range_scans() {
    let old = Config::stock().installation(Installation::of_major(13));
    let trio = Trio::with(old, |subscriber| subscriber);
    create_typed_tables(&trio);
    trio.publisher.execute(&partitioned_source("root"));
    trio.execute_on_subscribers("CREATE TABLE root (id int PRIMARY KEY, shop int, note text)");
    trio.execute_on_all(
        "CREATE TABLE parent (id int, doubled int GENERATED ALWAYS AS (id * 2) STORED);
         CREATE TABLE child () INHERITS (parent)",
    );
    trio.publisher.execute(
        "INSERT INTO parent SELECT generate_series(1, 1000);
         INSERT INTO child SELECT generate_series(1, 500)",
    );

    // Stock copies from this version as text, whatever the subscription says.
    trio.copy(|builder| {
        builder
            .publication("FOR ALL TABLES WITH (publish_via_partition_root)")
            .with("binary = true")
    });

    let tables = ["built_in", "own_types", "root", "parent", "child"];
    assert_eq!(tables.map(|table| trio.report(table).rows), [500, 500, 2000, 1000, 500]);
    assert!(trio.report("root").has_workers);
}

#[test]
fn a_standby_shares_its_snapshot() {
    let pair = Pair::with(Config::stock(), splitting().set("parallel_apply.workers", 4));
    let primary = &pair.publisher;
    pair.execute_on_both("CREATE TABLE t (id int PRIMARY KEY)");
    primary.execute(
        "INSERT INTO t SELECT generate_series(1, 5000); CREATE PUBLICATION pub FOR TABLE t",
    );
    let standby =
        primary.start_standby("standby", Config::default().set("hot_standby_feedback", 1));
    // A standby cannot create a slot until its primary has logged which transactions are running.
    let nudge_until = |what, condition: &dyn Fn() -> bool| {
        wait_until(what, || {
            primary.execute("SELECT pg_log_standby_snapshot()");
            condition()
        });
    };

    let creation = pair.subscriber.session().spawn(&format!(
        "CREATE SUBSCRIPTION sub CONNECTION {} PUBLICATION pub WITH (disable_on_error)",
        pg_test::quote_literal(&standby.conninfo())
    ));
    nudge_until("the subscription", &|| creation.is_finished());
    creation.wait();
    nudge_until("the copy", &|| {
        pair.subscriber.query("SELECT srsubstate FROM pg_subscription_rel") == "r"
    });

    assert_eq!(
        Report::of(pair.subscriber.log(), "t"),
        Report { rows: 5000, has_workers: true, indexes: 1 }
    );
    assert_same_data(primary, &pair.subscriber);
    wait_for_no_leftovers(&Subscription::named("sub", &standby, &pair.subscriber));
}

/// Stock's connection is busy with its one statement throughout, while ours are idle for long.
#[test]
fn an_idle_timeout_on_the_publisher_does_not_end_the_copy() {
    let rig = Rig::start();
    rig.publisher.execute("ALTER ROLE sender SET idle_in_transaction_session_timeout = '1s'");
    rig.create_table("t");
    let outlast_timeout = || {
        let end = rig.publisher.query("SELECT now() + '1.2s'");
        rig.publisher.wait_until(&format!("SELECT now() > '{end}'"));
    };

    rig.start_copy_until("t", "copy_worker_rows");
    outlast_timeout();
    rig.advance_to("copy_after_indexes");
    outlast_timeout();

    assert_eq!(rig.finish("t"), UNHINDERED);
    rig.publisher.log().assert_lacks("idle-in-transaction timeout");
}
