//! The checks on which all other tests rely can fail.

use std::thread;

use pg_test::{
    Config, Database, Node, Pair, Shutdown, assert_indexes_are_whole, assert_same_data,
    assert_same_rows,
};

#[test]
fn catching_up_waits_for_the_data_across_a_crash() {
    let pair = Pair::with(Config::stock(), Config::stock());
    pair.init_pgbench(1);
    let subscription = pair.subscription().stock().create();

    let load = pair.publisher.spawn_pgbench(&["-n", "-T600", "-R200"]);
    pair.subscriber.wait_until("SELECT count(*) > 0 FROM pgbench_history");
    pair.subscriber.restart(Shutdown::Immediate);
    load.finish_pgbench();

    subscription.wait_for_catch_up();
    assert_same_data(&pair.publisher, &pair.subscriber);
}

#[test]
#[should_panic(expected = "-1 (1,)\n+1 (2,)")]
fn comparison_counts_duplicate_rows() {
    let node = Node::start("node", Config::stock());
    let other = node.create_database("other", "");
    node.psql("CREATE TABLE t (a int, b int); INSERT INTO t VALUES (1), (1), (2);");
    other.psql("CREATE TABLE t (b int, a int); INSERT INTO t (a) VALUES (1), (2), (2);");

    assert_same_data(&node, &other);
}

/// Two subscribers would otherwise ask one publisher for table sync slots of the same name.
#[test]
fn nodes_that_do_the_same_get_different_oids() {
    let [first, second] = ["first", "second"].map(|name| {
        let node = Node::start(name, Config::stock());
        node.value::<u32>("CREATE TABLE t (); SELECT 't'::regclass::oid")
    });

    assert!(first.abs_diff(second) > 10_000, "{first} and {second}");
}

/// Has the indexes of the table whose OID is `table` miss the row that `insert` adds.
fn insert_past_index(database: &Database, table: &str, insert: &str) {
    let set_ready =
        |ready| format!("UPDATE pg_index SET indisready = {ready} WHERE indrelid = {table}");
    database.execute(&set_ready(false));
    database.execute(insert);
    database.execute(&set_ready(true));
}

#[test]
#[should_panic(expected = "lacks matching index tuple within index \"leaf_pkey\"")]
fn comparison_finds_a_row_that_an_index_lacks() {
    let node = Node::start("node", Config::stock());
    node.execute(
        "CREATE ROLE reader LOGIN;
         CREATE SCHEMA aside;
         CREATE TABLE aside.t (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE aside.leaf PARTITION OF aside.t DEFAULT",
    );
    insert_past_index(&node, "'aside.leaf'::regclass", "INSERT INTO aside.t VALUES (1)");

    assert_same_rows(&node, &node.as_user("reader"), "SELECT 1");
}

#[test]
#[should_panic(expected = "lacks matching index tuple within index \"pg_toast_")]
fn the_index_check_covers_toast_tables() {
    let node = Node::start("node", Config::stock());
    node.execute("CREATE TABLE t (body text STORAGE EXTERNAL)");
    let toast = "(SELECT reltoastrelid FROM pg_class WHERE relname = 't')";
    insert_past_index(&node, toast, "INSERT INTO t VALUES (repeat('x', 9000))");

    assert_indexes_are_whole(&node);
}

#[test]
fn the_index_check_passes_over_what_it_cannot_read_and_leaves_nothing() {
    let node = Node::start("node", Config::stock());
    node.psql(
        "CREATE TABLE held (id int PRIMARY KEY, body text);
         CREATE TABLE dropped (id int PRIMARY KEY);
         BEGIN; TRUNCATE held; PREPARE TRANSACTION 'held';",
    );
    let mut owner = node.session();
    owner.execute("CREATE TEMP TABLE private (id int PRIMARY KEY)");
    let objects = "SELECT (SELECT count(*) FROM pg_proc), (SELECT count(*) FROM pg_namespace)";
    let before = node.query(objects);

    owner.execute("BEGIN; DROP TABLE dropped");
    thread::scope(|scope| {
        scope.spawn(|| assert_indexes_are_whole(&node));
        node.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
        owner.execute("COMMIT");
    });
    assert_indexes_are_whole(&node.start_standby("standby", Config::default()));

    assert_eq!(node.query(objects), before);
}
