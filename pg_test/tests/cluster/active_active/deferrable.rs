//! A deferrable primary key, which several rows may hold within a transaction.

use pg_test::{Node, Subscription, is_soak, seeds};

use super::load::{apply_more, fall_behind, stride, while_writing};
use super::{assert_converge, link, nodes};
use crate::support::wait_for_blocked_worker;

/// `json` has no equality, by which rows could be matched.
fn table(name: &str, rows: &str) -> String {
    format!(
        "CREATE TABLE {name} (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, val text, doc json DEFAULT '1');
         ALTER TABLE {name} REPLICA IDENTITY FULL;
         INSERT INTO {name} SELECT n, val FROM regexp_split_to_table('{rows}', '') WITH ORDINALITY AS t (val, n)
         WHERE val <> '';"
    )
}

fn rows(node: &Node, table: &str) -> String {
    node.query(&format!("SELECT string_agg(id || val, ' ' ORDER BY id, val) FROM {table}"))
}

const SHIFT: &str = "UPDATE t SET id = id + 1";
const SWAP: &str = "UPDATE t SET id = 3 - id WHERE id < 3";
const PASS: &str =
    "UPDATE t SET id = 2 WHERE id = 1; UPDATE t SET id = 9 WHERE id = 2 AND val = 'a'";
const SET: &str = "UPDATE t SET val = 'x' WHERE id = 2";
const DELETE: &str = "DELETE FROM t WHERE id = 2";
const INSERT: &str = "INSERT INTO t VALUES (4, 'x')";

/// The values of the keys from 1 on, a transaction of each node in turn, and the rows in the end.
const CASES: &[(&str, [&str; 2], &str)] = &[
    ("abc", [SET, "UPDATE t SET val = 'y'"], "1y 2y 3y"),
    ("abc", [DELETE, SET], "1a 2x 3c"),
    ("abc", [SET, DELETE], "1a 3c"),
    ("abc", [INSERT, "INSERT INTO t VALUES (4, 'y')"], "1a 2b 3c 4y"),
    ("abc", [SET, SHIFT], "2a 3b 4c"),
    ("abc", [SHIFT, SET], "2x 3b 4c"),
    ("abc", [DELETE, SHIFT], "2a 3b 4c"),
    ("abc", [SHIFT, DELETE], "3b 4c"),
    ("abc", [INSERT, SHIFT], "2a 3b 4c"),
    ("abc", [SHIFT, SWAP], "1b 2a 3b 4c"),
    ("abc", [SET, "UPDATE t SET val = val"], "1a 2b 3c"),
    // These leave the key as they found it, and so do not write it.
    ("abc", [SET, PASS], "2x 3c 9a"),
    ("abc", [DELETE, PASS], "3c 9a"),
    ("aaa", [SET, SHIFT], "2x 3a 4a"),
    ("aaa", [DELETE, SHIFT], "3a 4a"),
    ("aaa", [SET, SWAP], "1a 2x 3a"),
    ("aaa", [DELETE, SWAP], "1a 3a"),
    ("aaa", ["UPDATE t SET id = 7 WHERE id = 2", SWAP], "1a 3a 7a"),
    ("aaa", [SET, "UPDATE t SET val = val; UPDATE t SET id = 3 - id WHERE id < 3"], "1a 2x 3a"),
    (
        "abc",
        [INSERT, "INSERT INTO t VALUES (4); SAVEPOINT s; DELETE FROM t WHERE id = 4"],
        "1a 2b 3c 4x",
    ),
];

#[test]
fn the_later_write_of_each_key_wins() {
    let names = Vec::from_iter((0..2 * CASES.len()).map(|case| format!("t{case}")));
    let tables =
        names.iter().zip(CASES.iter().cycle()).map(|(name, (start, ..))| table(name, start));
    let nodes = nodes(&String::from_iter(tables));
    let subscriptions = link(&nodes, &[&names.join(", ")], "on");
    subscriptions.iter().for_each(Subscription::disable);
    for (name, (_, writes, _)) in names.iter().zip(CASES.iter().cycle()) {
        for (node, write) in nodes.iter().zip(writes) {
            node.execute(&format!("BEGIN; {}; COMMIT", write.replace(" t ", &format!(" {name} "))));
        }
    }
    // Each case comes twice, and ends alike if its table is rewritten meanwhile.
    for name in &names[CASES.len()..] {
        nodes
            .iter()
            .for_each(|node| node.execute(&format!("ALTER TABLE {name} ALTER id TYPE int8")));
    }
    subscriptions.iter().for_each(Subscription::enable);
    subscriptions.iter().for_each(Subscription::wait_for_catch_up);
    for (name, case @ (.., expected)) in names.iter().zip(CASES.iter().cycle()) {
        assert_eq!(nodes.each_ref().map(|node| rows(node, name)), [*expected; 2], "{case:?}");
    }
    for subscription in &subscriptions {
        subscription.assert_applied_by_extension();
        assert_eq!(subscription.counter("retries"), 0);
    }
    let key = "SELECT key, resolution FROM parallel_apply.conflicts WHERE relid = 't3'::regclass";
    assert_eq!(
        nodes.each_ref().map(|node| node.query(key)),
        [r#"{"id": 4}|applied"#, r#"{"id": 4}|skipped"#]
    );
}

#[test]
fn keys_that_are_held_twice_for_a_while_are_no_conflict() {
    let nodes = nodes(&format!(
        "{}
         CREATE TABLE tree (id int PRIMARY KEY DEFERRABLE, val text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF tree FOR VALUES FROM (0) TO (4);
         CREATE TABLE high (val text, id int NOT NULL);
         ALTER TABLE tree ATTACH PARTITION high DEFAULT;
         ALTER TABLE tree REPLICA IDENTITY FULL;
         ALTER TABLE low REPLICA IDENTITY FULL;
         ALTER TABLE high REPLICA IDENTITY FULL;",
        table("t", "")
    ));
    let [east, _] = &nodes;
    let subscriptions = link(&nodes, &["t, tree WITH (publish_via_partition_root)"], "on");
    // Enough to be streamed, and for the keys in doubt to go to a file.
    let count = if is_soak() { 500_000 } else { 2_000 };
    for write in [
        "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'b'), (4, 'b')",
        PASS,
        SHIFT,
        "UPDATE t SET id = 7 - id WHERE id < 5",
        "INSERT INTO t VALUES (3, 'c'); UPDATE t SET val = val || 'd'; DELETE FROM t WHERE val = 'cd'",
        "UPDATE t SET id = id - 1; SET CONSTRAINTS ALL IMMEDIATE; TRUNCATE t",
        &format!(
            "INSERT INTO t SELECT n, repeat(md5(n::text), 6) FROM generate_series(1, {count}) n"
        ),
        SHIFT,
        "INSERT INTO tree SELECT n, n / 3 FROM generate_series(1, 7) n",
        "UPDATE tree SET id = id + 1",
        "UPDATE tree SET id = 9 - id",
    ] {
        east.execute(write);
        assert_converge(&nodes, &subscriptions);
    }
    subscriptions[0].assert_applied_by_extension();
    assert!(!nodes[1].log().contains("conflict detected"));
}

#[test]
fn a_key_ends_with_one_row_whatever_had_it() {
    let nodes = nodes(&format!(
        "{} {} ALTER TABLE coded ADD UNIQUE (val);
         SET session_replication_role = replica; INSERT INTO t VALUES (1, 'twin'); RESET ALL",
        table("t", "a"),
        table("coded", "a")
    ));
    let [east, west] = &nodes;
    let subscriptions = link(&nodes, &["t, coded"], "on");

    // The index does not make apply wait for this, and its own check is over.
    let mut open = west.begin("INSERT INTO t VALUES (2, 'west'); SET CONSTRAINTS ALL IMMEDIATE");
    east.execute("INSERT INTO t VALUES (2, 'east')");
    wait_for_blocked_worker(west, &mut open);
    open.execute("COMMIT");
    assert_converge(&nodes, &subscriptions);
    assert_eq!(rows(west, "t"), "1a 1twin 2west");

    subscriptions.iter().for_each(Subscription::disable);
    west.execute("INSERT INTO t VALUES (3, 'west'); INSERT INTO coded VALUES (2, 'b', '2')");
    east.execute("INSERT INTO coded VALUES (2, 'b', '3')");
    east.execute("DELETE FROM t WHERE val = 'twin'");
    subscriptions.iter().for_each(Subscription::enable);
    assert_converge(&nodes, &subscriptions);
    assert_eq!(rows(west, "t"), "1a 2west 3west");
    assert_eq!(west.query("SELECT doc FROM coded WHERE id = 2"), "3");

    // What was in doubt about a table goes with its rows.
    subscriptions.iter().for_each(Subscription::disable);
    west.execute("UPDATE t SET val = 'x' WHERE id = 1");
    east.execute("DELETE FROM t WHERE id = 1; TRUNCATE t; INSERT INTO t VALUES (1, 'a')");
    subscriptions[0].enable();
    subscriptions[0].wait_for_catch_up();
    assert_eq!(rows(west, "t"), "1a");
}

#[test]
fn a_replay_leaves_no_key_held_twice() {
    // It finds rows by all their values, which therefore need an equality.
    let nodes = nodes(&table("t", "ab").replace("json", "jsonb"));
    let [east, west] = &nodes;
    let subscriptions = link(&nodes, &["t"], "on");
    west.execute("SELECT parallel_apply.create_log('from_east_0', 'apply_log')");
    west.execute("ALTER TABLE t ADD CONSTRAINT poison CHECK (val <> 'c')");
    subscriptions[0].set_option("on_error", "set_aside");
    subscriptions[1].disable();
    west.execute("INSERT INTO t VALUES (4, 'x')");
    east.execute("UPDATE t SET id = id + 1; INSERT INTO t VALUES (4, 'c')");
    subscriptions[0].wait_for_catch_up();
    west.execute("ALTER TABLE t DROP CONSTRAINT poison");

    let lsn = west.query("SELECT DISTINCT finish_lsn FROM apply_log WHERE kind = 'set aside'");
    let replay =
        |overwrite| format!("SELECT parallel_apply.replay('from_east_0', '{lsn}', {overwrite})");
    let error = west.error(&replay(false));
    assert_eq!(
        error.detail(),
        Some("Row (doc, id, val)=(1, 4, c) of table public.t exists already.")
    );
    west.execute(&replay(true));
    subscriptions[1].enable();
    subscriptions.iter().for_each(Subscription::wait_for_catch_up);
    assert_eq!(nodes.each_ref().map(|node| rows(node, "t")), ["2a 3b 4c"; 2]);
    pg_test::assert_indexes_are_whole(west);
}

/// With so few values, rows that are alike often meet.
fn random_write(rng: &mut fastrand::Rng) -> String {
    let mut change = || {
        let (id, other, val) = (rng.u32(..40), rng.u32(..40), rng.u8(..2));
        let one = format!("ctid = (SELECT ctid FROM t WHERE id = {id} ORDER BY random() LIMIT 1)");
        match rng.u8(..9) {
            0 | 1 => format!(
                "INSERT INTO t SELECT {id}, {val} WHERE NOT EXISTS (SELECT FROM t WHERE id = {id})"
            ),
            2 => format!("UPDATE t SET val = {val} WHERE id = {id}"),
            3 => format!("DELETE FROM t WHERE id = {id}"),
            4 => format!("UPDATE t SET id = id / 4 * 4 + (id + 1) % 4 WHERE id / 4 = {id} / 4"),
            5 => format!("UPDATE t SET id = {id} + {other} - id WHERE id IN ({id}, {other})"),
            6 => format!("INSERT INTO t VALUES ({id}, {val}); DELETE FROM t WHERE {one}"),
            7 => format!(
                "INSERT INTO t VALUES ({id}, {val}); UPDATE t SET val = {} WHERE {one};
                 DELETE FROM t WHERE {one}",
                other % 2
            ),
            _ => format!("UPDATE t SET id = {other} WHERE id = {id}"),
        }
    };
    format!("{}; {}; SELECT pg_sleep(0.003)", change(), change())
}

#[test]
fn random_shifts_and_swaps_converge() {
    let nodes = nodes(&table("t", &"01".repeat(15)));
    let subscriptions = link(&nodes, &["t"], "on");
    // Later writes would mend a row that has come apart, so the nodes are compared after each burst.
    for seed in seeds(3, 40) {
        let write = |rng: &mut fastrand::Rng, _| random_write(rng);
        while_writing([&nodes[0], &nodes[1]], &["t"], seed, write, || {
            apply_more(&subscriptions, stride() / 4);
            if seed % 3 > 0 {
                fall_behind(&nodes, &subscriptions);
            }
        });
        subscriptions.iter().for_each(Subscription::enable);
        assert_converge(&nodes, &subscriptions);
        assert_eq!(nodes[0].query("SELECT count(*) - count(DISTINCT id) FROM t"), "0");
    }
    subscriptions.iter().for_each(Subscription::assert_applied_by_extension);
}
