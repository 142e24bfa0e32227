//! `resync` refuses what it cannot do safely, and disturbs nothing by that.

use pg_test::{Config, Pair, SqlState, Subscription};

use super::{UNFIT, assert_refused};
use crate::support::{apply_pids, with_items};

#[test]
fn a_refusal_leaves_the_table_and_apply_alone() {
    let pair = with_items(Pair::start());
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    pair.execute_on_both(
        "CREATE TABLE tree (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE leaf PARTITION OF tree FOR VALUES FROM (0) TO (9);
         CREATE TABLE bare (id int) PARTITION BY RANGE (id);
         CREATE TABLE unpublished (id int)",
    );
    publisher.execute("CREATE ROLE feed LOGIN REPLICATION IN ROLE pg_read_all_data");
    let subscription = pair
        .subscription()
        .publication("FOR TABLE item, other, tree, bare WITH (publish_via_partition_root)")
        .conninfo("user=feed")
        .create();
    subscription.wait_for_status("workers_running = 4");
    let pids = apply_pids(subscriber);
    let call = |table: &str| format!("SELECT parallel_apply.resync('sub', '{table}')");
    // The error rolls back what comes before it.
    let refused_after = |before: &str, table: &str, words: &str| {
        assert_refused(subscriber, &format!("{before}; {}", call(table)), UNFIT, words);
    };

    let null = "SELECT parallel_apply.resync('sub', NULL)";
    assert_refused(subscriber, null, SqlState::NULL_VALUE_NOT_ALLOWED, "relid");
    assert_refused(subscriber, &call("1"), SqlState::UNDEFINED_TABLE, "OID 1");
    assert_refused(subscriber, &call("item_pkey"), SqlState::WRONG_OBJECT_TYPE, "not a table");
    refused_after("", "unpublished", r#""unpublished": it is not in subscription "sub""#);
    refused_after("", "leaf", "is not in subscription");
    refused_after("ALTER SUBSCRIPTION sub DISABLE", "item", "is disabled");
    subscriber.execute("SELECT pg_create_logical_replication_slot('onward', 'pgoutput')");
    for published in ["TABLE leaf", "TABLE tree", "TABLES IN SCHEMA public", "ALL TABLES"] {
        let publish = format!(r#"CREATE PUBLICATION "On'ward" FOR {published}"#);
        refused_after(&publish, "tree", r#"publication "On'ward" sends it on"#);
    }
    subscriber.execute("SELECT pg_drop_replication_slot('onward')");
    refused_after(
        "CREATE TRIGGER kept AFTER TRUNCATE ON leaf
             EXECUTE FUNCTION suppress_redundant_updates_trigger();
         ALTER TABLE leaf ENABLE REPLICA TRIGGER kept",
        "tree",
        r#"trigger "kept""#,
    );
    refused_after(
        "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
         CREATE FOREIGN TABLE far PARTITION OF bare DEFAULT SERVER nowhere",
        "bare",
        r#""far" is a foreign table"#,
    );
    refused_after("ALTER TABLE item DROP val", "item", r#"missing replicated column "val""#);

    match subscriber
        .try_query("SELECT pg_create_logical_replication_slot('audit', 'test_decoding')")
    {
        Ok(_) => {
            refused_after("", "item", r#"slot "audit" decodes it"#);
            subscriber.execute("SELECT pg_drop_replication_slot('audit')");
        }
        // The server was built without that part of contrib.
        Err(error) => assert_eq!(error.code(), Some(&SqlState::UNDEFINED_FILE)),
    }

    let missing = format!(
        "ALTER SUBSCRIPTION sub ADD PUBLICATION no WITH (refresh = false); {}",
        call("item")
    );
    assert_refused(subscriber, &missing, SqlState::UNDEFINED_OBJECT, r#"publication "no""#);
    let nowhere = pg_test::Port::reserve();
    let unreachable = format!(
        "ALTER SUBSCRIPTION sub CONNECTION 'host=127.0.0.1 port={}'; {}",
        nowhere.number(),
        call("item")
    );
    assert_refused(subscriber, &unreachable, SqlState::CONNECTION_FAILURE, "could not connect");
    publisher.execute("ALTER PUBLICATION sub DROP TABLE other");
    refused_after("", "other", "does not publish it");
    publisher.execute("ALTER TABLE tree ENABLE ROW LEVEL SECURITY");
    assert_refused(subscriber, &call("tree"), SqlState::INSUFFICIENT_PRIVILEGE, "row-level");
    publisher.execute("REVOKE pg_read_all_data FROM feed; GRANT SELECT (id) ON item TO feed");
    assert_refused(subscriber, &call("item"), SqlState::INSUFFICIENT_PRIVILEGE, "cannot read it");

    let second = Subscription::builder("second", publisher, subscriber)
        .publication("FOR TABLE item, leaf")
        .with("copy_data = false, two_phase = true")
        .stock()
        .create();
    for table in ["item", "tree"] {
        refused_after("", table, r#"subscription "second" also fills it"#);
    }
    let prepared = "SELECT parallel_apply.resync('second', 'item')";
    assert_refused(subscriber, prepared, UNFIT, "two_phase is enabled");
    second.remove();

    assert_eq!(apply_pids(subscriber), pids);
    assert_eq!(subscriber.query("SELECT count(*) FROM item"), "1");

    let calls = [
        call("item"),
        "SELECT parallel_apply.cutover('sub')".to_owned(),
        "SELECT parallel_apply.sync_sequences('sub')".to_owned(),
    ];
    subscriber.execute("CREATE ROLE keeper LOGIN; GRANT ALL ON other TO keeper");
    let keeper = subscriber.as_user("keeper");
    for call in &calls {
        assert_refused(&keeper, call, SqlState::INSUFFICIENT_PRIVILEGE, "must be owner");
        let read_only = format!("BEGIN READ ONLY; {call}");
        assert_refused(subscriber, &read_only, SqlState::READ_ONLY_SQL_TRANSACTION, "read-only");
        let unknown = call.replace("'sub'", "'none'");
        assert_refused(subscriber, &unknown, SqlState::UNDEFINED_OBJECT, "none");
    }
    let as_owner = format!("ALTER SUBSCRIPTION sub OWNER TO keeper; SET ROLE keeper; {}", calls[0]);
    assert_refused(subscriber, &as_owner, SqlState::INSUFFICIENT_PRIVILEGE, "for table item");
}

#[test]
fn a_publication_counts_only_if_a_slot_could_read_it() {
    let pair = with_items(Pair::start());
    let subscriber = &pair.subscriber;
    let subscription = pair.subscription().create();
    let call = "SELECT parallel_apply.resync('sub', 'item')";
    subscriber.execute("SELECT pg_create_physical_replication_slot('standby', true)");
    let config = Config::default().set("hot_standby_feedback", "on");
    let config = config.set("primary_slot_name", "standby").set("wal_receiver_status_interval", 1);
    let standby = subscriber.start_standby("standby", config);
    subscriber.wait_until("SELECT xmin IS NOT NULL FROM pg_replication_slots");
    subscriber.execute("CREATE PUBLICATION onward FOR ALL TABLES; DELETE FROM item");
    subscriber.execute(call);
    subscription.wait_for_sync();
    assert_eq!(subscriber.query("SELECT count(*) FROM item"), "1");

    let slot = "SELECT pg_create_logical_replication_slot('onward', 'pgoutput')";
    let creating = standby.session().spawn(slot);
    pg_test::wait_until("the standby to have a slot", || {
        subscriber.execute("SELECT pg_log_standby_snapshot(), pg_current_xact_id()");
        creating.is_finished()
    });
    creating.wait();
    subscriber.wait_until("SELECT catalog_xmin IS NOT NULL FROM pg_replication_slots");
    assert_refused(subscriber, call, UNFIT, "sends it on");
}
