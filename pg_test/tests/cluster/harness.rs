//! The checks on which all other tests rely can fail.

use pg_test::{Config, Node, Pair, Shutdown, assert_same_data};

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
