//! `resync` loses and doubles no row, whatever apply and the table's copy are doing.

use pg_test::{Config, Pair, Shutdown, Subscription, assert_same_data, assert_same_tables};

use crate::support::{flush_wal, insert_items, streaming_publisher, with_items};

fn resync(table: &str) -> String {
    format!("SELECT parallel_apply.resync('sub', '{table}')")
}

/// Its workers restart in time only if nothing makes them wait for their next try.
fn pair_without_retries() -> Pair {
    let subscriber = Config::preloaded().set("wal_retrieve_retry_interval", "1h");
    with_items(Pair::with(streaming_publisher(), subscriber))
}

fn wait_for_copy_state(pair: &Pair, state: &str) {
    let query = "SELECT srsubstate FROM pg_subscription_rel WHERE srrelid = 'item'::regclass";
    pair.subscriber.wait_for(query, state);
}

#[track_caller]
fn assert_nothing_is_left_over(subscription: &Subscription) {
    subscription.wait_for_sync();
    subscription.publisher.wait_for("SELECT slot_name FROM pg_replication_slots", "sub");
    subscription.subscriber.wait_for("SELECT count(*) FROM pg_replication_origin", "1");
}

#[test]
fn tables_are_copied_again_under_load_with_or_without_workers() {
    let pair = pair_without_retries();
    // Without a key, a row that came twice would stay.
    pair.execute_on_both("CREATE TABLE log (id int, note text DEFAULT repeat(md5('x'), 100))");
    pair.publisher.execute(&insert_items(1, 9));
    let subscription =
        pair.subscription().with("disable_on_error = true, streaming = parallel").create();
    pair.publisher.append_to(
        "load.sql",
        "\\set id random(0, 9)
         BEGIN;
         UPDATE item SET val = val + 1 WHERE id = :id;
         INSERT INTO log VALUES (:id);
         INSERT INTO other VALUES (txid_current());
         COMMIT;\n",
    );
    let script = pair.publisher.data_dir().join("load.sql");
    let script = format!("--file={}", script.display());
    let wait_for_more = |table: &str| {
        let count = format!("SELECT count(*) FROM {table}");
        let before: u32 = pair.subscriber.value(&count);
        pair.subscriber.wait_until(&format!("SELECT ({count}) > {before} + 10"));
    };

    for (workers, state) in [(4, "applying"), (0, "stock")] {
        subscription.set_workers(workers);
        subscription.wait_for_state(state);
        let load = pair.publisher.spawn_pgbench(&["-n", "-c3", "--rate=300", "-T3600", &script]);
        wait_for_more("log");
        pair.subscriber.execute("DELETE FROM item WHERE id = 3; INSERT INTO log VALUES (-1)");

        // A worker has applied part of this transaction, and holds the table.
        let mut streamed =
            pair.publisher.begin("INSERT INTO log SELECT generate_series(1, 900), ''");
        flush_wal(&pair.publisher);
        pair.subscriber.wait_until(
            "SELECT count(*) > 0 FROM pg_locks l JOIN pg_stat_activity a USING (pid)
             WHERE relation = 'log'::regclass AND xact_start < now() - interval '100ms'",
        );
        pair.subscriber.execute(&resync("log"));
        // The copy's slot waits for that transaction, but the other tables do not.
        wait_for_more("other");
        streamed.execute("COMMIT");
        for tables in [&["item"][..], &["log", "item", "log"]] {
            let calls: Vec<_> = tables.iter().map(|table| resync(table)).collect();
            pair.subscriber.execute(&calls.join(";"));
            subscription.wait_for_sync();
            wait_for_more("log");
        }
        pair.subscriber.execute(&format!("BEGIN; {}; ROLLBACK", resync("log")));
        wait_for_more("log");

        load.finish_pgbench();
        subscription.wait_for_catch_up();
        assert_same_data(&pair.publisher, &pair.subscriber);
        if workers > 0 {
            subscription.assert_applied_by_extension();
        }
        let errors = "apply_error_count, sync_error_count";
        let errors = subscription.select(errors, "pg_stat_subscription_stats");
        assert_eq!(pair.subscriber.query(&errors), "0|0");
        assert_eq!(subscription.status("state, last_error"), format!("{state}|"));
        assert_nothing_is_left_over(&subscription);
    }
}

#[test]
fn a_copy_is_started_over_at_any_stage_and_a_crash_loses_nothing() {
    let pair = with_items(Pair::start());
    pair.publisher.execute(&insert_items(1, 9));
    let subscription = pair.subscription().create();
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    let set_failpoints = |points: &str| {
        subscriber.set("parallel_apply.failpoints", points);
        subscriber.reload();
    };

    // The copy is under way, and holds the table.
    subscriber.execute(
        "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END $$;
         CREATE TRIGGER gate BEFORE INSERT ON item FOR EACH ROW EXECUTE FUNCTION gate();
         ALTER TABLE item ENABLE ALWAYS TRIGGER gate",
    );
    let held_copy = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
    let gate = subscriber.begin("SELECT pg_advisory_xact_lock(1)");
    for _ in 0..2 {
        subscriber.execute(&resync("item"));
        subscriber.wait_until(&format!("SELECT EXISTS ({held_copy})"));
    }
    subscriber.log().assert_lacks("already exists");

    // Its rows are committed, and it is to catch up. A rollback must leave it able to.
    let log = subscriber.log().from_now();
    set_failpoints("table_sync_pause=hold");
    log.wait_for("table_sync_pause");
    drop(gate);
    wait_for_copy_state(&pair, "f");
    publisher.execute(&insert_items(10, 19));
    subscriber.execute(&format!("BEGIN; {}; ROLLBACK", resync("item")));
    assert_eq!(subscriber.query("SELECT count(*) FROM item"), "10");
    let positions = "SELECT count(*) FROM pg_replication_origin_status WHERE external_id ~ '_.*_'";
    assert_eq!(subscriber.query(positions), "1");

    // Its slot is gone, so it fails for ever.
    publisher.wait_for("SELECT count(*) FROM pg_replication_slots WHERE active", "1");
    publisher.execute(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active",
    );
    set_failpoints("");
    subscriber
        .wait_until("SELECT bool_or(sync_error ~ 'does not exist') FROM parallel_apply.tables");
    subscriber.execute(&resync("item"));
    assert_nothing_is_left_over(&subscription);
    subscription.assert_converges();

    subscriber.execute("INSERT INTO item VALUES (-1)");
    let _uncommitted = subscriber.begin(&resync("item"));
    publisher.execute(&insert_items(20, 29));
    subscriber.execute("CHECKPOINT");
    subscriber.restart(Shutdown::Immediate);
    subscriber.wait_for("SELECT count(*) FROM item", "31");

    subscriber.execute(&resync("item"));
    subscriber.restart(Shutdown::Immediate);
    assert_nothing_is_left_over(&subscription);
    publisher.execute(&insert_items(30, 39));
    subscription.assert_converges();
}

#[test]
fn the_origin_of_a_failing_copy_is_dropped_only_after_a_resync() {
    let pair = with_items(Pair::start());
    let subscriber = &pair.subscriber;
    subscriber.execute("ALTER TABLE item ADD CHECK (false)");
    let subscription = pair.subscription().workers(0).create_disabled();
    subscription.alter("ENABLE");
    let origin_after_failures = || {
        let errors = subscription.select("sync_error_count", "pg_stat_subscription_stats");
        let before: u32 = subscriber.value(&errors);
        subscriber.wait_until(&format!("SELECT ({errors}) > {before} + 1"));
        subscriber.rows(
            "SELECT xmin FROM pg_replication_origin
             WHERE roname LIKE '%\\_' || 'item'::regclass::oid",
        )
    };

    let origin = origin_after_failures();
    assert_eq!(origin_after_failures(), origin);
    subscriber.execute(&resync("item"));
    // Older minor versions roll it back with the copy.
    assert!(origin.is_empty() || origin_after_failures() != origin);
}

#[test]
fn only_the_table_and_its_partitions_are_emptied() {
    let pair = pair_without_retries();
    pair.execute_on_both(
        r#"CREATE TABLE "it's ""odd""" (id serial PRIMARY KEY, "big one" text) PARTITION BY RANGE (id);
           CREATE TABLE low PARTITION OF "it's ""odd""" FOR VALUES FROM (0) TO (2);
           CREATE TABLE high PARTITION OF "it's ""odd""" DEFAULT;
           ALTER TABLE high ALTER "big one" SET STORAGE EXTERNAL;
           CREATE TABLE referrer (id int PRIMARY KEY REFERENCES "it's ""odd""" ON DELETE CASCADE);
           CREATE TABLE heir () INHERITS (item)"#,
    );
    pair.publisher.execute(
        r#"INSERT INTO "it's ""odd""" SELECT i, repeat('x', 9000) FROM generate_series(1, 3) i;
           INSERT INTO referrer VALUES (1), (3); INSERT INTO heir VALUES (5)"#,
    );
    let subscription = pair
        .subscription()
        .publication("FOR ALL TABLES WITH (publish_via_partition_root)")
        .with("disable_on_error = true")
        .create();
    let odd = r#""it''s ""odd""""#;
    let next = format!("SELECT nextval(pg_get_serial_sequence('{odd}', 'id'))");
    pair.subscriber.execute(&format!(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'fired'; END $$;
         CREATE TRIGGER fail BEFORE TRUNCATE ON item EXECUTE FUNCTION fail(); {next}"
    ));

    let mut session = pair.subscriber.begin(&format!(
        "CREATE ROLE keeper; GRANT TRUNCATE ON item, {} TO keeper;
         ALTER SUBSCRIPTION sub SET (password_required = false);
         ALTER SUBSCRIPTION sub OWNER TO keeper; SET ROLE keeper; {}; {};
         RESET ROLE; ALTER SUBSCRIPTION sub OWNER TO postgres",
        odd.replace("''", "'"),
        resync(odd),
        resync("item")
    ));
    let counts = ["low", "high", "ONLY item", "heir", "referrer"];
    let counts = counts.map(|table| session.query(&format!("SELECT count(*) FROM {table}")));
    assert_eq!(counts, ["0", "0", "0", "1", "2"]);
    let states = "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate = 'i'";
    assert_eq!(session.query(states), "2");
    let toast = "SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE relname = 'high'";
    assert_eq!(session.query(toast), "0");
    session.execute("COMMIT");
    subscription.wait_for_sync();
    assert_same_data(&pair.publisher, &pair.subscriber);
    assert_eq!(pair.subscriber.query(&next), "2");

    // A stray row has stopped apply, and disabled the subscription.
    pair.subscriber.execute("INSERT INTO item VALUES (1, 1)");
    pair.publisher.execute("INSERT INTO item VALUES (1); INSERT INTO other VALUES (1)");
    subscription.wait_for_state("disabled");
    pair.subscriber.execute(&format!("ALTER SUBSCRIPTION sub ENABLE; {}", resync("item")));
    subscription.wait_for_sync();
    assert_same_tables(&pair.publisher, &pair.subscriber, &["item", "other"]);
    subscription.assert_converges();
}
