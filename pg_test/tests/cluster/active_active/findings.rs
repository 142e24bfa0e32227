//! What keeps a pair from converging is found before its subscriptions have run.

use pg_test::{Database, Node, Shutdown, Subscription, quote_literal};

use super::{assert_converge, nodes};
use crate::findings::{column_of, mend_all, serious};

pub const PEER: &str = "CREATE ROLE peer LOGIN REPLICATION";

/// As the manual has it: disabled, and with a role that may read little.
pub fn subscribe(name: &str, from: &Database, to: &Database, publication: &str) -> Subscription {
    Subscription::builder(name, from, to)
        .publication(publication)
        .conninfo("user=peer")
        .with("origin = none, copy_data = false")
        .workers(2)
        .option("retain_dead_tuples", "on")
        .option("conflict_resolution", "last_update_wins")
        .create_disabled()
}

fn on_both(nodes: &[Node; 2], sql: &str) {
    nodes.iter().for_each(|node| node.execute(sql));
}

/// Two new databases of that name, in which `sql` has run.
pub fn databases(nodes: &[Node; 2], name: &str, sql: &str) -> [Database; 2] {
    let databases = nodes.each_ref().map(|node| node.create_database(name, ""));
    databases.iter().for_each(|database| database.execute(sql));
    databases
}

const NONE: [&str; 0] = [];

#[test]
fn a_pair_is_told_what_would_keep_it_apart() {
    let nodes = nodes(PEER);
    the_way_back(&nodes);
    tables(&nodes);
    deferrable_keys(&nodes);
    one_server(&nodes);
    the_other_server(&nodes);
}

fn the_way_back(nodes: &[Node; 2]) {
    let [east, west] = nodes;
    let from_west = subscribe("from_west", west, east, "FOR TABLE item, other");
    // It has a subscription with such a publication, but to somewhere else.
    east.execute("CREATE PUBLICATION elsewhere FOR TABLE item, other");
    west.execute(
        "CREATE SUBSCRIPTION elsewhere CONNECTION '' PUBLICATION elsewhere WITH (connect = false)",
    );
    assert_eq!(serious(east), ["no_subscription_back"]);
    west.execute(
        "ALTER SUBSCRIPTION elsewhere SET (slot_name = NONE); DROP SUBSCRIPTION elsewhere",
    );

    let builder = Subscription::builder("from_east", east, west).conninfo("user=peer");
    let from_east = builder.publication("FOR TABLE item, other").with("copy_data = false");
    let from_east = from_east.stock().create_disabled();
    assert_eq!(serious(east), ["resolution_mismatch on publisher"]);
    mend_by_statement(&from_west);
    assert_eq!([serious(east), serious(west)], [NONE; 2]);

    from_east.set_option("conflict_resolution", "stock");
    assert_eq!(serious(west), ["resolution_mismatch on subscriber"]);
    from_west.set_option("conflict_resolution", "stock");
    assert_eq!([serious(east), serious(west)], [NONE; 2]);
    from_west.set_option("conflict_resolution", "apply_remote");
    assert_eq!(serious(west), ["resolution_mismatch"]);
    from_west.set_option("conflict_resolution", "last_update_wins");
    mend_by_statement(&from_east);

    from_east.alter("SET (origin = any)");
    west.execute(
        r#"SECURITY LABEL FOR parallel_apply ON SUBSCRIPTION from_east
           IS '{"conflict_resolution": "last_update_wins"}'"#,
    );
    let stopped =
        ["subscription_back_origin on publisher", "subscription_back_waiting on publisher"];
    assert_eq!(serious(east), stopped);
    mend_by_statement(&from_west);

    east.execute("ALTER PUBLICATION from_east DROP TABLE other");
    assert_eq!(serious(east), ["one_way_table other"]);
    east.execute("ALTER PUBLICATION from_east ADD TABLE other");
    east.execute("ALTER PUBLICATION from_east SET (publish = 'insert, update')");
    assert!(column_of(east, "one_way_table", "problem").contains("public.item, public.other"));
    east.execute("ALTER PUBLICATION from_east SET (publish = 'insert, update, delete')");

    // The publisher's clock is read halfway through an answer that is slow.
    west.execute("ALTER FUNCTION clock_timestamp RENAME TO true_time");
    let set_clock = |sql: &str| {
        west.execute(&format!(
            "CREATE OR REPLACE FUNCTION pg_catalog.clock_timestamp() RETURNS timestamptz
             LANGUAGE sql AS $$ {sql} $$"
        ));
        column_of(east, "clock_skew", "problem")
    };
    assert!(set_clock("SELECT true_time() + '1 min'").contains("s ahead of"));
    assert!(set_clock("SELECT true_time() - interval '1 min'").contains("s behind"));
    assert_eq!(set_clock("SELECT pg_sleep(0.6); SELECT true_time() - interval '0.3 s'"), "");
    west.execute(
        "DROP FUNCTION clock_timestamp; ALTER FUNCTION true_time RENAME TO clock_timestamp",
    );

    from_west.enable();
    from_west.wait_for_state("applying");
    assert_eq!(serious(east), ["subscription_back_disabled on publisher"]);
    mend_all(&from_west);
    from_east.wait_for_state("applying");

    on_both(nodes, "CREATE TABLE late (id int PRIMARY KEY)");
    east.execute("ALTER PUBLICATION from_east ADD TABLE late");
    west.execute("ALTER PUBLICATION from_west ADD TABLE late");
    from_west.alter("REFRESH PUBLICATION WITH (copy_data = false)");
    assert_eq!(serious(east), ["one_way_table late"]);
    [from_east, from_west].iter().for_each(Subscription::remove);
}

/// Runs each statement once, after which nothing serious must be left.
#[track_caller]
pub fn mend_by_statement(Subscription { publisher, subscriber, .. }: &Subscription) {
    let serious_ones = "parallel_apply.findings WHERE severity <> 'info'";
    for row in subscriber.rows(&format!("SELECT run_on, statement FROM {serious_ones}")) {
        let (side, statement) = row.split_once('|').unwrap();
        if side == "publisher" { publisher } else { subscriber }.execute(statement);
    }
    assert_eq!(serious(subscriber), NONE);
}

fn tables(nodes: &[Node; 2]) {
    let [east, west] = &databases(
        nodes,
        "tables",
        "CREATE EXTENSION btree_gist;
         CREATE TABLE fine (id int PRIMARY KEY, a int, UNIQUE (a, id),
                            EXCLUDE USING gist (id WITH =, a WITH <>));
         CREATE TABLE deferred_key (id int PRIMARY KEY DEFERRABLE);
         CREATE TABLE second (id int PRIMARY KEY, a int, UNIQUE (a) INCLUDE (id));
         CREATE TABLE deferred (id int PRIMARY KEY, a int UNIQUE DEFERRABLE);
         CREATE TABLE excluded (id int PRIMARY KEY, a int, EXCLUDE USING gist (id WITH <>, a WITH =));
         CREATE TABLE lopsided (id int PRIMARY KEY, a int);
         CREATE TABLE split (id int, a int, PRIMARY KEY (id, a), UNIQUE (a)) PARTITION BY LIST (a);
         CREATE TABLE split_1 PARTITION OF split FOR VALUES IN (1);
         CREATE TABLE split_2 PARTITION OF split FOR VALUES IN (2);
         CREATE TABLE keyless (a int);
         ALTER TABLE keyless REPLICA IDENTITY FULL;
         ALTER TABLE deferred_key REPLICA IDENTITY FULL;
         CREATE INDEX ON deferred_key (id);
         CREATE INDEX ON keyless (a)",
    );
    east.execute("ALTER TABLE fine ADD extra int");
    west.execute("CREATE UNIQUE INDEX ON lopsided (abs(a))");
    let both = [("from_west", west, east), ("from_east", east, west)]
        .map(|(name, from, to)| subscribe(name, from, to, "FOR ALL TABLES"));

    let mut expected = vec![
        "one_sided_column fine",
        "second_unique_index deferred",
        "second_unique_index excluded",
        "second_unique_index lopsided",
        "second_unique_index second",
        "second_unique_index split",
        "table_without_key keyless",
    ];
    assert_eq!(serious(east), expected);
    expected[0] = "missing_column fine on subscriber";
    assert_eq!(serious(west), expected);
    let problems = column_of(east, "second_unique_index", "string_agg(problem, ' ')");
    assert_eq!(problems.matches("deferrable").count(), 1, "{problems}");
    assert_eq!(problems.matches("the other node's").count(), 1, "{problems}");

    // None of this is wrong for a one-way copy.
    both[0].remove();
    both[1].set_option("conflict_resolution", "apply_remote");
    east.execute(
        "ALTER TABLE fine DROP extra; CREATE UNIQUE INDEX ON second (id, abs(a));
         CREATE UNIQUE INDEX ON lopsided (abs(a)) WHERE a > 0",
    );
    west.execute("CREATE UNIQUE INDEX ON second (a, id) WHERE a > 0");
    assert_eq!(serious(west), ["unique_only_here lopsided"]);
    east.execute("CREATE UNIQUE INDEX ON lopsided (abs(a))");
    assert_eq!(serious(west), NONE);
    west.execute("CREATE UNIQUE INDEX ON second (a) NULLS NOT DISTINCT");
    let mut lock = west.begin("LOCK lopsided");
    assert_eq!(column_of(west, "unique_only_here", "relid"), "second");
    lock.execute("ROLLBACK");
    both[1].remove();
}

fn deferrable_keys(nodes: &[Node; 2]) {
    // Apply finds its rows by the key, so it needs no equality of `json`.
    let sql = "CREATE TABLE doc (id int PRIMARY KEY DEFERRABLE, body json)";
    let pair @ [east, west] = &databases(nodes, "deferrable_keys", sql);
    let both = [("from_west", west, east), ("from_east", east, west)]
        .map(|(name, from, to)| subscribe(name, from, to, "FOR TABLE doc"));
    assert_eq!(column_of(east, "no_replica_identity", "run_on"), "publisher");
    both.iter().for_each(mend_by_statement);

    if east.major() >= 18 {
        for node in pair {
            node.execute(
                "CREATE TABLE timely (id int4range, at daterange, PRIMARY KEY (id, at WITHOUT OVERLAPS));
                 CREATE TABLE tardy (LIKE timely, PRIMARY KEY (id, at WITHOUT OVERLAPS) DEFERRABLE);
                 ALTER TABLE timely REPLICA IDENTITY FULL;
                 ALTER TABLE tardy REPLICA IDENTITY FULL",
            );
        }
        for Subscription { publisher, name, .. } in &both {
            publisher.execute(&format!("ALTER PUBLICATION {name} ADD TABLE timely, tardy"));
        }
        for subscription in &both {
            subscription.enable();
            subscription.alter("REFRESH PUBLICATION WITH (copy_data = false)");
            subscription.disable();
        }
        let of_tables = "SELECT concat_ws(' ', code, relid) FROM parallel_apply.findings
                         WHERE code ~ 'key|unique' ORDER BY 1";
        assert_eq!(east.rows(of_tables), ["second_unique_index timely", "table_without_key tardy"]);
    }

    both[0].set_option("conflict_resolution", "stock");
    assert_eq!(column_of(east, "no_equality", "relid"), "doc");
    both.iter().for_each(Subscription::remove);
}

fn one_server([east, _]: &[Node; 2]) {
    let twin = east.create_database("twin", "");
    east.execute("CREATE PUBLICATION twin");
    east.execute("SELECT pg_create_logical_replication_slot('twin', 'pgoutput')");
    twin.execute(&format!(
        "CREATE SUBSCRIPTION twin CONNECTION {} PUBLICATION twin
         WITH (connect = false, origin = none)",
        quote_literal(&east.conninfo())
    ));
    twin.execute(
        "CREATE EXTENSION parallel_apply; SELECT parallel_apply.set_workers('twin', 1);
         SELECT parallel_apply.set_option('twin', 'retain_dead_tuples', true);
         SELECT parallel_apply.set_option('twin', 'conflict_resolution', 'last_update_wins')",
    );
    assert_eq!(serious(&twin), ["no_subscription_back", "same_system_identifier"]);
}

fn the_other_server(nodes: &[Node; 2]) {
    let [east, west] = &databases(nodes, "settings", "CREATE TABLE item (id int PRIMARY KEY)");
    subscribe("from_west", west, east, "FOR ALL TABLES");
    subscribe("from_east", east, west, "FOR ALL TABLES");
    nodes[1].set("parallel_apply.workers", 2);
    nodes[1].reload();
    west.execute("SELECT parallel_apply.reset_option('from_east', 'workers')");
    assert_eq!(serious(east), NONE);

    // Its label and its settings are still there.
    nodes[1].set("shared_preload_libraries", "");
    nodes[1].restart(Shutdown::Fast);
    assert_eq!(serious(east), ["resolution_mismatch"]);
    assert!(column_of(east, "resolution_mismatch", "hint").contains("shared_preload_libraries"));
}

#[test]
fn each_partition_is_told_to_send_its_toast_values() {
    let partitioned = |name| {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, n int, body text STORAGE EXTERNAL)
                 PARTITION BY LIST (id);
             CREATE TABLE {name}_1 PARTITION OF {name} FOR VALUES IN (1);
             CREATE TABLE {name}_2 PARTITION OF {name} DEFAULT;
             ALTER TABLE {name} REPLICA IDENTITY FULL;"
        )
    };
    let nodes = nodes(&[partitioned("root"), partitioned("leaf"), PEER.to_owned()].concat());
    let [east, west] = &nodes;
    let publication = "FOR TABLE root, leaf_1, leaf_2 WITH (publish_via_partition_root)";
    let both = [("from_west", west, east), ("from_east", east, west)]
        .map(|(name, from, to)| subscribe(name, from, to, publication));

    let expected =
        ["leaf_1", "leaf_2", "root"].map(|it| format!("unchanged_toast {it} on publisher"));
    assert_eq!(serious(east), expected);
    on_both(&nodes, "ALTER TABLE root_1 REPLICA IDENTITY FULL");
    assert_eq!(serious(east), expected);
    let hints = column_of(east, "unchanged_toast", "string_agg(hint, ' ' ORDER BY hint)");
    assert!(hints.contains("root_2") && !hints.contains("root_1"), "{hints}");
    west.execute("ALTER ROLE peer NOLOGIN");
    assert_eq!(column_of(east, "unchanged_toast", "string_agg(hint, ' ' ORDER BY hint)"), hints);
    west.execute("ALTER ROLE peer LOGIN");

    west.execute("ALTER PUBLICATION from_west SET TABLE root (id, body), leaf_1, leaf_2");
    assert!(serious(east).contains(&"unchanged_toast root".to_owned()));
    west.execute("ALTER PUBLICATION from_west SET TABLE root, leaf_1, leaf_2");

    // Without a key here, the partition's key is not enough to find a row by.
    let mut keyless = east.begin("ALTER TABLE root DROP CONSTRAINT root_pkey");
    let statement = "SELECT statement FROM parallel_apply.findings WHERE code = 'key_not_sent'";
    assert_eq!(keyless.query(statement), "ALTER TABLE public.root_2 REPLICA IDENTITY FULL");
    keyless.execute("ROLLBACK");
    both.iter().for_each(mend_by_statement);

    let in_both = |sql: &str| ["root", "leaf"].map(|table| sql.replace("{}", table)).join(";");
    east.execute(&in_both("INSERT INTO {} SELECT generate_series(1, 3), 0, repeat('a', 9000)"));
    both.iter().for_each(Subscription::enable);
    assert_converge(&nodes, &both);
    both.iter().for_each(Subscription::disable);
    west.execute(&in_both("UPDATE {} SET body = repeat('w', 9000); DELETE FROM {} WHERE id = 3"));
    east.execute(&in_both("UPDATE {} SET n = 1"));
    both.iter().for_each(Subscription::enable);
    assert_converge(&nodes, &both);
    both.iter().for_each(Subscription::assert_applied_by_extension);
}
