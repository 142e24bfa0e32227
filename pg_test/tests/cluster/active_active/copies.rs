//! The initial copy into a table that has rows, and the writes that it keeps out.

use std::thread;

use pg_test::{
    Config, Node, Pair, Shutdown, SqlState, Subscription, assert_same_rows, is_soak, quote_literal,
};

use super::load::under_load;
use super::{assert_converge, link, nodes};
use crate::retention::tracking;
use crate::support::{pair_with_items, with_items};

const DIFFERS: &str = "differs between the nodes after its copy";

pub const WAITING_COPIES: &str = "
    SELECT count(*) FROM pg_stat_subscription s JOIN pg_stat_activity a USING (pid)
    WHERE relid IS NOT NULL AND wait_event_type = 'Extension' AND backend_xid IS NULL
      AND xact_start < now() - interval '300 ms'";

fn publish(subscriptions: &[Subscription], tables: &str) {
    for Subscription { publisher, name, .. } in subscriptions {
        publisher.execute(&format!("ALTER PUBLICATION {name} ADD TABLE {tables}"));
    }
}

/// However slow one command is, neither copy gets its snapshot before both have ended.
fn refresh_at_once(subscriptions: &[Subscription]) {
    let hold = |each: &Subscription| each.publisher.begin("SELECT pg_current_xact_id()");
    let gates = Vec::from_iter(subscriptions.iter().map(hold));
    thread::scope(|scope| {
        for subscription in subscriptions {
            scope.spawn(|| subscription.alter("REFRESH PUBLICATION"));
        }
    });
    drop(gates);
    subscriptions.iter().for_each(Subscription::wait_for_sync);
}

fn names(node: &Node, table: &str) -> String {
    node.query(&format!(
        "SELECT string_agg(id || left(name, 4), ' ' ORDER BY id, name) FROM {table}"
    ))
}

#[test]
fn seed_rows_on_both_nodes_are_merged() {
    let nodes = nodes(
        r"CREATE TABLE plain (id int PRIMARY KEY, name text, price numeric, doc json);
          CREATE TABLE computed (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text,
                                 loud text GENERATED ALWAYS AS (upper(name)) STORED);
          CREATE TABLE tree (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
          CREATE TABLE low PARTITION OF tree FOR VALUES FROM (0) TO (3);
          CREATE TABLE high (name text, id int NOT NULL);
          ALTER TABLE tree ATTACH PARTITION high DEFAULT;
          CREATE TABLE part (id int PRIMARY KEY, name text, own int DEFAULT 0);
          CREATE TABLE late (id int PRIMARY KEY DEFERRABLE, name text);
          ALTER TABLE late REPLICA IDENTITY FULL;
          CREATE TABLE bag (id int, name text);
          CREATE TABLE many (id int PRIMARY KEY, name text);
          INSERT INTO bag VALUES (1, 'same'), (1, 'same'), (2, NULL)",
    );
    let [east, west] = &nodes;
    let subscriptions = link(&nodes, &["item"], "on");
    subscriptions[0].alter("SET (binary = true)");
    let keyed = ["plain", "computed", "tree", "part", "late"];
    let seed = |node: &Node, rows: &str| {
        let insert = |table| {
            format!("INSERT INTO {table} (id, name) OVERRIDING SYSTEM VALUE VALUES {rows};")
        };
        node.execute(&keyed.map(insert).concat());
    };
    let awkward = r"E'same\t\n\r\b\f\x0b\\N' || repeat('x', 9000)";
    seed(east, &format!("(1, {awkward}), (2, 'old'), (4, 'east')"));
    seed(west, &format!("(1, {awkward}), (2, 'west'), (3, 'old'), (5, 'west')"));
    seed(east, "(3, 'east')");
    east.execute(
        "INSERT INTO bag VALUES (1, 'same'); INSERT INTO plain VALUES (6, '', 1.0, '{}');
         INSERT INTO part VALUES (100, 'mine'); UPDATE part SET own = 7 WHERE id = 4",
    );
    let many = if is_soak() { 2_000_000 } else { 17_000 };
    east.execute(&format!("INSERT INTO many SELECT generate_series(1, {many})"));
    west.execute(&format!("INSERT INTO many SELECT generate_series(11, {many} + 10)"));
    west.execute(
        "INSERT INTO bag VALUES (3, 'west'); INSERT INTO plain VALUES (6, '', 1.00, '{}')",
    );
    for Subscription { publisher, name, .. } in &subscriptions {
        publisher.execute(&format!("ALTER PUBLICATION {name} SET (publish_via_partition_root)"));
    }
    publish(
        &subscriptions,
        "plain, computed, tree, part (id, name) WHERE (id < 100), late, bag, many",
    );

    refresh_at_once(&subscriptions);

    assert_eq!(names(west, "plain"), "1same 2west 3east 4east 5west 6");
    for table in &keyed[1..] {
        assert_eq!(names(west, table), "1same 2west 3east 4east 5west", "{table}");
    }
    assert_eq!(west.query("SELECT loud FROM computed WHERE id = 3"), "EAST");
    assert_eq!(east.query("SELECT price FROM plain WHERE id = 6"), "1.00");
    assert_eq!(names(west, "bag"), "1same 1same 1same 3west");
    assert_eq!(nodes.each_ref().map(|node| node.query("SELECT sum(own) FROM part")), ["7", "0"]);
    east.execute("DELETE FROM part WHERE id = 100; UPDATE part SET own = 0");
    west.execute("UPDATE tree SET name = 'next'");
    assert_converge(&nodes, &subscriptions);
    for (node, subscription) in [west, east].into_iter().zip(&subscriptions) {
        node.log().wait_for(r#"merged table "public.many": inserted 10, equal "#);
        node.log().assert_lacks(DIFFERS);
        assert_eq!(subscription.counter("confl_insert_exists"), 0, "nothing is sent back");
    }

    // The same, while both nodes write.
    for (node, rows) in [(east, "0, 120"), (west, "80, 199")] {
        node.execute(&format!(
            "INSERT INTO other SELECT i, i % 3 * {} FROM generate_series({rows}) i",
            node.port()
        ));
    }
    publish(&subscriptions, "other");
    under_load(&nodes, &["item", "other"], 1, || refresh_at_once(&subscriptions));
    assert_converge(&nodes, &subscriptions);
}

#[test]
fn one_node_merges_after_the_other() {
    let nodes = nodes("CREATE TABLE tag (id int PRIMARY KEY, name text)");
    let [east, west] = &nodes;
    let subscriptions = link(&nodes, &["item"], "on");
    let [from_east, from_west] = &subscriptions[..] else { unreachable!() };
    west.execute("INSERT INTO tag SELECT generate_series(1, 5), 'west'");
    east.execute("INSERT INTO tag VALUES (1, 'east'), (6, 'east'), (7, 'east')");
    publish(&subscriptions, "tag");

    // East takes two of west's own keys between the snapshot and the catch-up.
    let mut gate = west.begin("SELECT FROM tag WHERE id = 1 FOR UPDATE");
    from_east.alter("REFRESH PUBLICATION");
    west.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
    east.execute("INSERT INTO tag VALUES (2, 'east'); UPDATE tag SET id = 3 WHERE id = 6");
    from_east.wait_for_catch_up();
    gate.execute("ROLLBACK");
    from_east.wait_for_sync();
    assert_eq!(names(west, "tag"), "1east 2east 3east 4west 5west 7east");
    west.log().wait_for(DIFFERS);
    west.log().wait_for("REFRESH PUBLICATION on the publisher");

    // West has had row 7, but east's rows from after that copy are safe.
    from_east.disable();
    east.execute("INSERT INTO tag VALUES (8, 'east')");
    west.execute("DELETE FROM tag WHERE id = 7; UPDATE tag SET name = 'late' WHERE id = 1");
    from_west.alter("REFRESH PUBLICATION");
    east.wait_for(WAITING_COPIES, "1");
    from_east.enable();
    from_west.wait_for_sync();
    assert_eq!(names(east, "tag"), "1late 2east 3east 4west 5west 8east");
    east.log().wait_for("inserted 2, equal 3, replaced 1, newer here 0, only here 0, deleted 1");
    assert_converge(&nodes, &subscriptions);

    // West has never had these, so they stay.
    east.execute("INSERT INTO other VALUES (1)");
    publish(&subscriptions, "other");
    from_east.alter("REFRESH PUBLICATION WITH (copy_data = false)");
    from_west.alter("REFRESH PUBLICATION");
    east.log().wait_for("call parallel_apply.resync() for it on the publisher");
    from_west.wait_for_sync();
    west.execute("SELECT parallel_apply.resync('from_east_0', 'other')");
    from_east.wait_for_sync();
    assert_eq!(west.query("SELECT id FROM other"), "1");
    assert_converge(&nodes, &subscriptions);
}

#[test]
fn a_merge_keeps_rows_that_the_other_node_lacks_for_another_reason() {
    let nodes = nodes(
        "CREATE ROLE peer LOGIN REPLICATION;
         CREATE TABLE hidden (id int PRIMARY KEY);
         ALTER TABLE hidden ENABLE ROW LEVEL SECURITY;
         CREATE POLICY few ON hidden USING (id = 1);
         CREATE TABLE tree (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE leaf PARTITION OF tree FOR VALUES IN (1);
         CREATE TABLE twig PARTITION OF tree FOR VALUES IN (2);
         CREATE SCHEMA wide;
         CREATE TABLE wide.filtered (id int PRIMARY KEY);
         GRANT pg_read_all_data TO peer",
    );
    let [east, west] = &nodes;
    let subscriptions = link(&nodes, &["item"], "on");
    let [from_east, from_west] = &subscriptions[..] else { unreachable!() };
    for Subscription { publisher, name, .. } in &subscriptions {
        publisher.execute(&format!("ALTER PUBLICATION {name} SET (publish_via_partition_root)"));
    }
    from_west.alter(&format!("CONNECTION {}", quote_literal(&west.as_user("peer").conninfo())));
    let refresh = |subscription: &Subscription| {
        subscription.alter("REFRESH PUBLICATION");
        subscription.wait_for_sync();
    };
    let mut left = Vec::new();
    // West copies the table, `change` runs, and east merges.
    let mut merge = |table: &str, change: &dyn Fn()| {
        east.execute(&format!("INSERT INTO {table} VALUES (1), (2)"));
        refresh(from_east);
        change();
        refresh(from_west);
        left.push(east.query(&format!("SELECT '{table}', count(*) FROM {table}")));
    };

    publish(&subscriptions, "hidden");
    merge("hidden", &|| ());
    publish(&subscriptions, "tree");
    merge("tree", &|| west.execute("DROP TABLE twig"));
    publish(&subscriptions[..1], "other");
    merge("other", &|| {
        west.execute("DELETE FROM other WHERE id = 2");
        publish(&subscriptions[1..], "other");
    });
    publish(&subscriptions[..1], "wide.filtered WHERE (id = 1)");
    publish(&subscriptions[1..], "wide.filtered");
    merge("wide.filtered", &|| {
        east.execute("ALTER PUBLICATION from_east_0 SET TABLES IN SCHEMA wide");
    });

    assert_eq!(left, ["hidden|2", "tree|2", "other|2", "wide.filtered|2"]);
    assert_eq!(east.log().lines_with(DIFFERS).len(), left.len());
}

#[test]
fn nodes_with_the_same_names_merge_all_tables_through_a_crash() {
    let nodes = nodes("");
    let [east, west] = &nodes;
    west.execute("INSERT INTO item VALUES (1, 1), (2, 1), (3, 1)");
    east.execute("INSERT INTO item VALUES (0, 2), (2, 2), (3, 1)");
    let subscriptions = [(east, west), (west, east)].map(|(from, to)| {
        Subscription::builder("sub", from, to)
            .with("origin = none")
            .workers(2)
            .option("retain_dead_tuples", "on")
            .option("conflict_resolution", "last_update_wins")
            .create_disabled()
    });

    let _gate = west.begin("SELECT FROM item WHERE id = 2 FOR UPDATE");
    subscriptions[0].enable();
    west.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
    subscriptions[1].enable();
    west.restart(Shutdown::Immediate);
    subscriptions.iter().for_each(Subscription::wait_for_sync);
    assert_converge(&nodes, &subscriptions);
    assert_eq!(east.rows("SELECT * FROM item ORDER BY id"), ["0|2", "1|1", "2|2", "3|1"]);
}

#[test]
fn writes_wait_for_the_copy_and_a_failing_one_can_be_mended() {
    let nodes = nodes(
        "CREATE TABLE tree (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE leaf PARTITION OF tree FOR VALUES FROM (0) TO (9);
         CREATE TABLE twig PARTITION OF tree DEFAULT;
         CREATE UNIQUE INDEX ON other (val);
         CREATE VIEW window_on_other AS TABLE other",
    );
    let [east, west] = &nodes;
    let subscriptions = link(&nodes, &["item"], "on");
    let [from_east, from_west] = &subscriptions[..] else { unreachable!() };
    // With no copy under way, a write does not wait for the lock of an older DROP SUBSCRIPTION.
    let mut writer = east.session();
    let lock = east.begin("LOCK pg_subscription");
    writer.execute("SET lock_timeout = '10s'; INSERT INTO other VALUES (1, 7)");
    drop(lock);
    publish(&subscriptions, "other, leaf");
    from_west.alter("REFRESH PUBLICATION WITH (copy_data = false)");
    // A third server's slot holds nothing up.
    west.execute("SELECT pg_create_logical_replication_slot('idle', 'pgoutput')");
    west.set("max_sync_workers_per_subscription", 0);
    west.set("wal_receiver_timeout", "3s");
    west.reload();
    let mut early = west.begin("INSERT INTO other VALUES (3, 3)");
    from_east.alter("REFRESH PUBLICATION");

    let assert_refused = |sql: &str| {
        let error = west.error(sql);
        assert_eq!(error.code(), &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "{sql}: {error:?}");
        assert!(error.message().ends_with("during its copy"), "{sql}: {error:?}");
    };
    let writes = [
        "INSERT INTO other VALUES (9, 9)",
        "UPDATE window_on_other SET val = 1",
        "WITH gone AS (DELETE FROM other RETURNING id) TABLE gone",
        "MERGE INTO other USING item ON false WHEN NOT MATCHED THEN INSERT VALUES (9, 9)",
        "COPY other FROM '/dev/null'",
        "TRUNCATE other",
        "INSERT INTO tree VALUES (1)",
        "TRUNCATE tree",
    ];
    writes.into_iter().for_each(assert_refused);
    west.execute("SELECT FROM other FOR UPDATE; INSERT INTO item VALUES (1); DELETE FROM twig");
    from_east.disable();
    west.execute("DELETE FROM leaf");
    from_east.enable();
    // A worker that is just starting misses a reload.
    from_east.wait_for_state("applying");

    let finding = |code: &str| {
        format!("SELECT problem || ' ' || hint FROM parallel_apply.findings WHERE code = '{code}'")
    };
    let await_finding = |code: &str, words: &str| {
        pg_test::wait_until(words, || west.rows(&finding(code)).concat().contains(words));
    };
    west.set("max_sync_workers_per_subscription", 2);
    west.reload();
    await_finding("copy_failed", &format!("End the transaction of process {}", early.pid()));
    west.set("wal_receiver_timeout", "1min");
    west.reload();
    early.execute("COMMIT");
    from_east.wait_for_sync();
    west.execute("INSERT INTO tree VALUES (1)");
    assert_converge(&nodes, &subscriptions);

    // Each node has given one value to a row of its own.
    nodes.iter().for_each(|node| node.execute("CREATE TABLE clash (LIKE other INCLUDING ALL)"));
    east.execute("INSERT INTO clash VALUES (1, 7)");
    west.execute("INSERT INTO clash VALUES (2, 7)");
    publish(&subscriptions, "clash");
    subscriptions.iter().for_each(|subscription| subscription.alter("REFRESH PUBLICATION"));
    west.execute("INSERT INTO item VALUES (2)");
    await_finding("copy_failed", "session_replication_role = replica");
    await_finding("retention_stalled", "the copy of table public.clash has failed");
    assert_refused("DELETE FROM clash");
    from_east.disable();
    assert_refused("DELETE FROM clash");
    from_east.enable();
    west.execute("SET LOCAL session_replication_role = replica; UPDATE clash SET val = 8");
    subscriptions.iter().for_each(Subscription::wait_for_sync);
    assert_eq!(east.rows("SELECT * FROM clash ORDER BY id"), ["1|7", "2|8"]);
    assert_converge(&nodes, &subscriptions);
}

#[test]
fn under_apply_remote_the_publisher_wins_a_merge() {
    let pair = pair_with_items();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    pair.execute_on_both("CREATE TABLE event AS SELECT 1 AS id; CREATE UNIQUE INDEX ON item (val)");
    publisher.execute("INSERT INTO item VALUES (1, 1), (2, 2)");
    subscriber.execute("INSERT INTO item VALUES (0, 0), (1, 5), (3, 2), (4, 4)");

    pair.subscription().option("conflict_resolution", "apply_remote").create();

    assert_same_rows(publisher, subscriber, "SELECT * FROM item WHERE id <> 4");
    subscriber.log().wait_for("inserted 1, equal 1, replaced 1, newer here 0");
    assert_eq!(subscriber.query("SELECT count(*) FROM item"), "4");
    assert_eq!(subscriber.query("SELECT count(*) FROM event"), "2");
}

#[test]
fn a_trigger_that_gives_rows_other_keys_leaves_the_local_ones_alone() {
    let pair = pair_with_items();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    publisher.execute("INSERT INTO item VALUES (1, 1)");
    subscriber.execute(
        "INSERT INTO item VALUES (1, 0), (2, 0);
         CREATE FUNCTION shift() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN PERFORM pg_advisory_xact_lock(1); NEW.id = NEW.id + 100; RETURN NEW; END';
         CREATE TRIGGER shift BEFORE INSERT ON item FOR EACH ROW EXECUTE FUNCTION shift();
         ALTER TABLE item ENABLE REPLICA TRIGGER shift",
    );
    let subscription =
        pair.subscription().option("conflict_resolution", "apply_remote").create_disabled();

    // This row comes with the catch-up.
    let mut gate = subscriber.begin("SELECT pg_advisory_xact_lock(1)");
    subscription.enable();
    subscriber.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
    publisher.execute("INSERT INTO item VALUES (2, 1)");
    subscription.wait_for_catch_up();
    gate.execute("ROLLBACK");
    subscription.wait_for_sync();

    subscriber.log().wait_for("merged table");
    let rows = subscriber.rows("SELECT id, val FROM item ORDER BY id");
    assert_eq!(rows, ["1|0", "2|0", "100|0", "101|1", "102|1"]);
}

#[test]
fn a_publisher_without_commit_times_does_not_lose_a_merge_in_silence() {
    let pair = with_items(Pair::with(Config::stock(), tracking()));
    pair.subscriber.execute("INSERT INTO item VALUES (0, 1)");
    pair.publisher.execute("UPDATE item SET val = 2");
    let subscription = pair
        .subscription()
        .with("origin = none")
        .option("retain_dead_tuples", "on")
        .option("conflict_resolution", "last_update_wins")
        .create_disabled();

    subscription.enable();

    let log = pair.subscriber.log();
    pg_test::wait_until("the merge", || {
        log.contains("merged table") || log.contains("cannot tell")
    });
    log.assert_lacks("merged table");
    subscription.set_option("conflict_resolution", "apply_remote");
    subscription.wait_for_sync();
    assert_same_rows(&pair.publisher, &pair.subscriber, "TABLE item");
}

#[test]
fn a_chain_whose_slots_have_one_name_is_not_taken_for_a_pair() {
    let [middle, last] = &nodes("");
    let (source, sink) = (middle.create_database("source", ""), last.create_database("sink", ""));
    source.execute(super::TABLES);
    sink.execute(super::TABLES);
    source.execute("INSERT INTO item VALUES (1, 0)");
    last.execute("INSERT INTO item VALUES (2)");
    let subscription = Subscription::builder("link", middle, last)
        .publication("FOR TABLE item")
        .with("origin = none")
        .option("retain_dead_tuples", "on")
        .option("conflict_resolution", "last_update_wins")
        .create_disabled();
    // The two logs must be told apart.
    (0..4).for_each(|_| middle.execute("SELECT txid_current(), pg_switch_wal()"));
    for (from, to) in [(&**last, &sink), (&source, &**middle)] {
        from.execute("CREATE PUBLICATION pub FOR TABLE item");
        from.execute("SELECT pg_create_logical_replication_slot('sub', 'pgoutput')");
        let address = quote_literal(&from.conninfo());
        to.execute(&format!(
            "CREATE SUBSCRIPTION sub CONNECTION {address} PUBLICATION pub WITH (create_slot = false)"
        ));
        to.wait_for("SELECT srsubstate FROM pg_subscription_rel", "r");
    }

    middle.wait_until(
        "SELECT received_lsn IS NOT NULL FROM pg_stat_subscription WHERE relid IS NULL",
    );
    subscription.enable();
    subscription.wait_for_sync();
    assert!(last.log().contains("parallel_apply merged table"));
    assert_eq!(last.rows("SELECT id FROM item ORDER BY id"), ["1", "2"]);
}
