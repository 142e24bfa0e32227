//! Sequences that can hand out the same key on both nodes, and `interleave_sequences`.

use pg_test::{Database, Node, SqlState, Subscription};

use super::findings::{PEER, databases, mend_by_statement, subscribe};
use super::load::{apply_more, while_writing};
use super::{assert_converge, nodes};
use crate::findings::{column_of, serious};

const GRANT: &str = "GRANT SELECT ON ALL TABLES IN SCHEMA public TO peer;
                     GRANT SELECT ON ALL SEQUENCES IN SCHEMA public TO peer";

fn call(node: i32) -> String {
    format!("SELECT * FROM parallel_apply.interleave_sequences({node}, 2)")
}

fn subscribe_both(east: &Database, west: &Database) -> [Subscription; 2] {
    [("from_west", west, east), ("from_east", east, west)]
        .map(|(name, from, to)| subscribe(name, from, to, "FOR ALL TABLES"))
}

#[test]
fn sequences_that_overlap_are_found_and_interleaved() {
    let nodes = nodes(PEER);
    kinds(&nodes);
    refusals(&nodes);
    under_load(&nodes);
}

fn kinds(nodes: &[Node; 2]) {
    let [east, west] = &databases(
        nodes,
        "kinds",
        "CREATE SEQUENCE free; CREATE SEQUENCE falling INCREMENT -1;
         CREATE SEQUENCE round INCREMENT 3 MAXVALUE 1000 CYCLE;
         CREATE TABLE a_serial (id serial PRIMARY KEY, counter serial);
         CREATE TABLE b_identity (id bigint GENERATED ALWAYS AS IDENTITY (CACHE 20) PRIMARY KEY);
         CREATE TABLE c_small (id smallint PRIMARY KEY DEFAULT nextval('free')) PARTITION BY LIST (id);
         CREATE TABLE c_part PARTITION OF c_small DEFAULT;
         CREATE TABLE d_falling (id int PRIMARY KEY DEFAULT nextval('falling'));
         CREATE TABLE e_round (id int PRIMARY KEY, code int UNIQUE DEFAULT nextval('round'));
         CREATE TABLE ranged (id serial PRIMARY KEY); CREATE TABLE odd (id serial PRIMARY KEY);
         CREATE TABLE opposed (id serial PRIMARY KEY); CREATE TABLE far (id serial PRIMARY KEY)",
    );
    east.execute(
        "ALTER SEQUENCE ranged_id_seq MAXVALUE 999; ALTER SEQUENCE odd_id_seq INCREMENT 2;
         SELECT setval('a_serial_id_seq', 5000000)",
    );
    west.execute(
        "ALTER SEQUENCE ranged_id_seq MINVALUE 1000 START 1000 RESTART;
         ALTER SEQUENCE odd_id_seq INCREMENT 2 RESTART 2; SELECT setval('far_id_seq', 1000000000);
         ALTER SEQUENCE opposed_id_seq INCREMENT -1 MINVALUE -99 MAXVALUE -1 START -1 RESTART;
         INSERT INTO d_falling VALUES (-2000000)",
    );
    let both = subscribe_both(east, west);
    let unread =
        column_of(east, "sequence_overlap", "string_agg(relid::text, ' ' ORDER BY problem)");
    assert_eq!(unread, "a_serial b_identity d_falling far c_part odd e_round");
    assert_eq!(east.error(&call(1)).code(), &SqlState::INSUFFICIENT_PRIVILEGE);

    [east, west].iter().for_each(|node| node.execute(GRANT));
    let overlapping = ["a_serial", "b_identity", "c_part", "d_falling", "e_round"];
    assert_eq!(serious(east), overlapping.map(|it| format!("sequence_overlap {it} on subscriber")));
    assert!(
        column_of(east, "sequence_overlap", "array_agg((relid, severity))").contains("far,info")
    );

    let mut undone = east.begin("SELECT FROM parallel_apply.sync_sequences('from_west')");
    let kept = "SELECT far.last_value, ranged.last_value FROM far_id_seq far, ranged_id_seq ranged";
    assert_eq!(undone.query(kept), "1|1");
    undone.execute(&call(1));
    undone.execute("ROLLBACK");
    assert_eq!(serious(east).len(), overlapping.len());

    let mut caching = east.session();
    assert_eq!(caching.query("SELECT nextval('b_identity_id_seq')"), "1");
    let first = [
        "a_serial_id_seq|2|5000001",
        "b_identity_id_seq|2|1000001",
        "falling|-2|-2000001",
        "far_id_seq|2|1001000001",
        "free|2|2049",
        "odd_id_seq|2|3",
        "opposed_id_seq|2|1",
        "ranged_id_seq|2|1",
        "round|6|63",
    ];
    assert_eq!(east.rows(&call(1)), first);
    assert_eq!(east.rows(&call(1)), first);
    assert_eq!(serious(east)[0], "sequence_overlap a_serial on publisher");
    assert!(west.error(&call(1)).message().starts_with("another node has share 1"));
    mend_by_statement(&both[0]);
    let second = west.rows(&call(2));
    assert_eq!(
        second[..3],
        ["a_serial_id_seq|2|5000002", "b_identity_id_seq|2|1000002", "falling|-2|-2000002"]
    );
    assert_eq!(east.rows(&call(1)), first);
    assert_eq!(caching.query("SELECT nextval('b_identity_id_seq')"), "1000001");
    assert_eq!(west.query("SELECT sum(nextval('round') % 2) FROM generate_series(1, 400)"), "0");

    // The shares can be told from the catalog alone.
    east.execute("REVOKE ALL ON ALL SEQUENCES IN SCHEMA public FROM peer");
    assert_eq!(column_of(west, "sequence_overlap", "problem"), "");

    // Where stock apply has both ways, advice on a lag keeps to the share.
    both.iter().for_each(|it| it.set_option("conflict_resolution", "stock"));
    east.execute("INSERT INTO odd VALUES (10); INSERT INTO d_falling VALUES (-3000000)");
    east.execute(&column_of(east, "sequence_lags", "string_agg(statement, ';')"));
    assert_eq!(east.query("SELECT nextval('odd_id_seq'), nextval('falling')"), "13|-3000003");
    both.iter().for_each(Subscription::remove);
}

fn refusals(nodes: &[Node; 2]) {
    let [east, west] = &databases(
        nodes,
        "refusals",
        &format!(
            "CREATE TABLE a (id serial PRIMARY KEY); CREATE TABLE b (id smallserial PRIMARY KEY); {GRANT}"
        ),
    );
    let both = subscribe_both(east, west);
    let refusal = |node: &Database, arguments: &str| {
        let sql = format!("SELECT parallel_apply.interleave_sequences({arguments})");
        node.error(&sql).code().code().to_owned()
    };
    for arguments in ["0, 2", "3, 2", "1, 1", "-1, -1"] {
        assert_eq!(refusal(east, arguments), "22023");
    }
    assert_eq!(refusal(east, "NULL, 2"), "22004");
    assert_eq!(refusal(&east.as_user("peer"), "1, 2"), "42501");
    west.execute("ALTER ROLE peer NOLOGIN");
    assert_eq!(refusal(east, "1, 2"), "08006");
    west.execute("ALTER ROLE peer LOGIN; INSERT INTO b VALUES (32767)");
    assert_eq!(refusal(east, "1, 2"), "2200H");
    west.execute("DELETE FROM b");

    // It gives way to a transaction that draws from the two in the other order.
    let mut user = east.begin("SELECT nextval('b_id_seq')");
    let pending = east.session().spawn(&call(1));
    east.wait_until(
        "SELECT count(*) = 1 FROM pg_locks WHERE relation = 'b_id_seq'::regclass AND NOT granted",
    );
    user.execute("SELECT nextval('a_id_seq'); COMMIT");
    pending.wait();

    west.execute("SELECT setval('b_id_seq', 5000)");
    let warnings = west.notices(&call(2));
    assert!(warnings[0].message().contains("b_id_seq may have handed out"), "{warnings:?}");
    assert_eq!(warnings.len(), 1);
    both.iter().for_each(Subscription::remove);
    assert_eq!(refusal(east, "1, 2"), "55000");
}

/// Only one node inserts at first, since the two would clash.
fn under_load(nodes: &[Node; 2]) {
    let [east, west] = nodes;
    for node in nodes {
        node.execute(&format!("CREATE TABLE sale (id serial PRIMARY KEY, node int); {GRANT}"));
    }
    let both = subscribe_both(east, west);
    both.iter().for_each(Subscription::enable);
    let write = |_: &mut fastrand::Rng, node| {
        format!(
            "INSERT INTO sale (node) SELECT {node} FROM pg_sequence WHERE seqincrement = 2 OR {node} = 1;
             SELECT pg_sleep(0.005)"
        )
    };

    while_writing([east, west], &["sale"], 1, write, || {
        apply_more(&both[..1], 20);
        east.execute(&call(1));
        apply_more(&both, 20);
        assert_eq!(west.notices(&call(2)).len(), 0);
        apply_more(&both, 20);
    });

    assert_converge(nodes, &both);
    for subscription in &both {
        assert_eq!(subscription.counter("confl_insert_exists"), 0);
        subscription.assert_applied_by_extension();
    }
}
