//! A rewrite of a table changes nothing about which write wins.

use pg_test::{Node, Shutdown, Subscription};

use super::{assert_converge, link, nodes};

const ROWS: &str = "SELECT string_agg(id || '=' || val, ' ' ORDER BY id::text::int) FROM";

fn kept_files(node: &Node) -> String {
    node.query("SELECT count(*) FROM pg_ls_dir('pg_logical') name WHERE name ~ 'rewrite'")
}

fn await_no_files(node: &Node) {
    pg_test::wait_until("the horizon to pass all rewrites", || kept_files(node) == "0");
}

#[test]
fn writes_and_deletes_on_their_way_are_judged_as_without_the_rewrite() {
    let nodes = nodes(
        "CREATE TABLE split (LIKE item INCLUDING ALL) PARTITION BY HASH (id);
         CREATE TABLE split_0 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE split_1 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE TYPE shape AS (id numeric, val int);
         CREATE TABLE typed OF shape (PRIMARY KEY (id));
         CREATE TABLE widened (pad int DEFAULT 1, id varchar(9), val int);
         ALTER TABLE widened ADD tenant int DEFAULT -7, ADD PRIMARY KEY (tenant, id)",
    );
    let [east, west] = &nodes;
    let rewrites = [
        ("item", "ALTER TABLE item ALTER val TYPE bigint"),
        ("other", "ALTER TABLE other ALTER id TYPE bigint USING id::bigint"),
        ("split", "ALTER TABLE split ALTER val TYPE numeric"),
        ("typed", "ALTER TYPE shape ALTER ATTRIBUTE val TYPE bigint CASCADE"),
        ("widened", "ALTER TABLE widened ALTER pad TYPE int8, ALTER tenant TYPE int8"),
    ];
    let each = |node: &Node, sql: &str| {
        for (table, rewrite) in rewrites {
            node.execute(&sql.replace("REWRITE", rewrite).replace("TABLE_", table));
        }
    };
    nodes
        .iter()
        .for_each(|it| each(it, "INSERT INTO TABLE_ (id, val) SELECT generate_series(1, 9), 0"));
    let parts = "item, other, split, typed, widened WITH (publish_via_partition_root)";
    let subscriptions = link(&nodes, &[parts], "on");
    subscriptions.iter().for_each(Subscription::disable);

    each(west, "UPDATE TABLE_ SET val = 2 WHERE id::int = 1; DELETE FROM TABLE_ WHERE id::int = 2");
    each(east, "UPDATE TABLE_ SET val = 1; DELETE FROM TABLE_ WHERE id::int IN (8, 9)");
    each(east, "INSERT INTO TABLE_ (id, val) VALUES (10, 1), (11, 1), (12, 1)");
    each(
        west,
        "UPDATE TABLE_ SET val = 2 WHERE id::int IN (3, 8); DELETE FROM TABLE_ WHERE id::int = 4",
    );
    each(west, "INSERT INTO TABLE_ (id, val) VALUES (10, 2), (11, 2)");
    each(west, "DELETE FROM TABLE_ WHERE id::int = 11");
    each(west, "BEGIN; DELETE FROM TABLE_ WHERE id::int = 7; REWRITE; ROLLBACK");
    each(
        west,
        "BEGIN; UPDATE TABLE_ SET val = 3 WHERE id::int = 5; REWRITE;
         UPDATE TABLE_ SET val = 4 WHERE id::int = 6; COMMIT",
    );
    west.execute("ALTER TABLE item ALTER val TYPE numeric");
    west.execute("VACUUM FULL other");
    west.restart(Shutdown::Immediate);
    each(east, "REWRITE");
    east.execute("ALTER TABLE item ALTER val TYPE numeric");
    assert_ne!(kept_files(west), "0");

    subscriptions.iter().for_each(Subscription::enable);
    assert_converge(&nodes, &subscriptions);
    for (table, _) in rewrites {
        let rows = west.query(&format!("{ROWS} {table}"));
        assert_eq!(rows, "1=1 2=1 3=2 5=3 6=4 7=1 8=2 10=2 12=1", "{table}");
    }
    subscriptions.iter().for_each(Subscription::assert_applied_by_extension);
    nodes.iter().for_each(await_no_files);

    // The other node writes while the rewrite has its lock, and nothing is in conflict.
    let lost = subscriptions[0].counter("lost_writes");
    let mut rewrite = west.begin("ALTER TABLE other ALTER val TYPE bigint");
    east.execute("UPDATE other SET val = 9 WHERE id < 3; DELETE FROM other WHERE id > 3");
    rewrite.execute("COMMIT");
    east.execute("ALTER TABLE other ALTER val TYPE bigint");
    assert_converge(&nodes, &subscriptions);
    assert_eq!(west.query(&format!("{ROWS} other")), "1=9 2=9 3=2");
    assert_eq!(subscriptions[0].counter("lost_writes"), lost);
}

/// Its rows then have the subscription's own origin, and at first no commit.
#[test]
fn a_rewrite_that_a_trigger_runs_during_apply_keeps_local_writes() {
    let nodes = nodes(
        "INSERT INTO item SELECT generate_series(1, 5);
         CREATE TABLE ddl (statement text PRIMARY KEY);
         CREATE FUNCTION run() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN EXECUTE NEW.statement; RETURN NULL; END';
         CREATE TRIGGER run AFTER INSERT ON ddl FOR EACH ROW EXECUTE FUNCTION run();
         ALTER TABLE ddl ENABLE ALWAYS TRIGGER run",
    );
    let [east, west] = &nodes;
    let subscriptions = link(&nodes, &["item, ddl"], "off");
    subscriptions.iter().for_each(Subscription::disable);

    east.execute(
        "INSERT INTO ddl VALUES ('ALTER TABLE public.item ALTER val TYPE bigint');
         UPDATE item SET val = 1 WHERE id < 3",
    );
    east.execute("UPDATE item SET val = 1 WHERE id >= 3");
    west.execute("UPDATE item SET val = 2 WHERE id IN (1, 3); DELETE FROM item WHERE id IN (2, 4)");

    subscriptions.iter().for_each(Subscription::enable);
    assert_converge(&nodes, &subscriptions);
    assert_eq!(west.query(&format!("{ROWS} item")), "1=2 3=2 5=1");
    subscriptions.iter().for_each(Subscription::assert_applied_by_extension);
}

#[test]
fn a_rewrite_that_would_lose_track_of_recent_writes_waits_for_the_horizon() {
    let nodes = nodes("INSERT INTO item SELECT generate_series(1, 9)");
    let [east, west] = &nodes;
    let subscriptions = link(&nodes, &["item, other"], "on");
    subscriptions.iter().for_each(Subscription::disable);
    let written =
        west.begin("UPDATE item SET val = 1 WHERE id = 1").query("SELECT txid_current(); COMMIT");
    west.execute("INSERT INTO other SELECT generate_series(1, 9000)");

    let to_numeric = "ALTER TABLE item ALTER id TYPE numeric";
    for statement in [to_numeric, "ALTER TABLE item ALTER id TYPE bigint USING id + 1"] {
        let error = west.error(statement);
        assert_eq!(error.code().code(), "55000");
        assert_eq!(error.message(), "cannot rewrite table public.item yet");
        let hint = error.hint().unwrap();
        assert!(hint.contains(&format!("has passed transaction {written} ")), "{hint}");
    }
    let own_write = west.error(&format!("DELETE FROM item WHERE id = 2; {to_numeric}"));
    assert!(own_write.hint().unwrap().starts_with("Commit this transaction's writes"));
    let little = "SET LOCAL maintenance_work_mem = '1MB'; ALTER TABLE other ALTER val TYPE bigint";
    assert_eq!(west.error(little).code().code(), "53400");
    let forced =
        format!("BEGIN; SET LOCAL session_replication_role = replica; {to_numeric}; ROLLBACK");
    let warning = &west.notices(&forced)[0];
    assert_eq!(warning.message(), "the rewrite of table public.item may make the nodes differ");

    // The statement's own errors come as they are, and leave the session as they would.
    let failing = "ALTER TABLE item ALTER val TYPE bigint USING 1 / val";
    let error = west.error(&format!("DO $$ BEGIN {failing}; END $$"));
    assert_eq!((error.code().code(), error.where_().unwrap().lines().count()), ("22012", 2));
    let mut session = west.session();
    session.error(failing);
    session.execute(&format!("DO $$ BEGIN {failing}; EXCEPTION WHEN division_by_zero THEN END $$"));
    assert_eq!(session.query("SELECT sum(id) FROM item"), "45");
    let misspelled = west.error("ALTER TABLE item ALTER val TYPE bigint USING vall");
    assert_eq!(format!("{:?}", misspelled.position()), "Some(Original(46))");

    // In a database without such a subscription, nothing comes before an event trigger.
    let unrelated = west.create_database("unrelated", "");
    unrelated.execute(
        "CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
         CREATE EVENT TRIGGER refuse ON ddl_command_start EXECUTE FUNCTION refuse()",
    );
    assert_eq!(unrelated.error(to_numeric).message(), "no");

    subscriptions.iter().for_each(Subscription::enable);
    let last = west.query("SELECT txid_current()");
    subscriptions[0].wait_for_status(&format!("retention_xmin::text::int8 > {last}"));
    assert_converge(&nodes, &subscriptions);
    for node in [west, east] {
        assert_eq!(node.notices(&format!("{to_numeric}; {little}")).len(), 0);
    }
}

/// Each insert looks for a later delete of its key, and a new index is not trusted to have those.
#[test]
fn the_key_that_a_rewrite_has_rebuilt_is_used_while_the_horizon_is_behind() {
    let nodes = nodes("");
    let [east, west] = &nodes;
    let subscriptions = link(&nodes, &["item"], "on");
    let _holds_horizon = east.begin("SELECT txid_current()");

    west.execute("ALTER TABLE item ALTER id TYPE bigint");
    east.execute("INSERT INTO item SELECT generate_series(1, 500)");

    let counts = "FROM pg_stat_user_tables WHERE relname = 'item'";
    subscriptions[0].wait_for_status("changes = 500");
    subscriptions[0].disable();
    west.wait_until(&format!("SELECT n_tup_ins = 500 {counts}"));
    assert_eq!(west.query(&format!("SELECT seq_scan < 100 {counts}")), "t");
}
