//! The options of a table: who may set what, which partitions they reach, and what keeps them.

use pg_test::{Config, Database, Node, Pair, run};

use super::diagnose::{hint_for, select, statement_in, wait_until_gone};
use crate::support::declare_triggers;

const LABELS: &str =
    "SELECT objoid::regclass, label FROM pg_seclabel ORDER BY objoid::regclass::text";

const PASS: &str =
    "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';";

fn add_trigger(database: &Database, table: &str) {
    database.execute(&format!(
        "CREATE TRIGGER audit BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION pass();
         ALTER TABLE {table} ENABLE ALWAYS TRIGGER audit"
    ));
}

#[test]
fn they_are_checked_and_stay_with_their_table() {
    let node = Node::start("subscriber", Config::preloaded());
    node.execute(
        "CREATE EXTENSION parallel_apply;
         CREATE ROLE keeper LOGIN;
         CREATE TABLE item (id int PRIMARY KEY);
         CREATE TABLE foreign_to_keeper (id int);
         GRANT ALL ON foreign_to_keeper TO keeper;
         CREATE VIEW items AS TABLE item;
         ALTER TABLE item OWNER TO keeper;
         ALTER VIEW items OWNER TO keeper",
    );
    let keeper = node.as_user("keeper");
    let call = |call: &str| format!("SELECT parallel_apply.{call}");
    let relabel = |object: &str, label: &str| {
        format!("SECURITY LABEL FOR parallel_apply ON {object} IS '{label}'")
    };
    let (ordered, serial) = (r#"item|{"triggers":"ordered"}"#, r#"item|{"triggers":"serial"}"#);

    for (statement, label) in [
        (call("set_table_option('item', 'Triggers', 'ORDERED')"), ordered),
        (call("reset_table_option('item', 'TRIGGERS')"), ""),
        (call("reset_table_option('item')"), ""),
        (call("set_table_option('item', 'parallel_apply.triggers', 'serial')"), serial),
        (call("reset_table_option('item')"), ""),
        (relabel("TABLE item", r#"{"triggers":"ordered"}"#), ordered),
        (format!("BEGIN; {}; ROLLBACK", call("reset_table_option('item')")), ordered),
    ] {
        keeper.execute(&statement);
        assert_eq!(node.query(LABELS), label, "{statement}");
    }

    let dropped = node.query("CREATE TABLE gone (); SELECT 'gone'::regclass::oid; DROP TABLE gone");
    let mut session = keeper.session();
    for (statement, code) in [
        (call("set_table_option('item', 'workers', '2')"), "22023"),
        (call("reset_table_option('item', 'workers')"), "22023"),
        (call("set_table_option('item', 'triggers', 'order')"), "22023"),
        (call("set_table_option('item', 'triggers', '')"), "22023"),
        (call("set_table_option(NULL, 'triggers', 'serial')"), "22004"),
        (call("set_table_option('item', NULL, 'serial')"), "22004"),
        (call("set_table_option('item', 'triggers', NULL)"), "22004"),
        (call("reset_table_option(NULL)"), "22004"),
        (call("set_table_option('items', 'triggers', 'serial')"), "42809"),
        (call("set_table_option('item_pkey', 'triggers', 'serial')"), "42809"),
        (call(&format!("set_table_option({dropped}, 'triggers', 'serial')")), "42P01"),
        (call(&format!("reset_table_option({dropped})")), "42P01"),
        (call("set_table_option('foreign_to_keeper', 'triggers', 'serial')"), "42501"),
        (call("reset_table_option('foreign_to_keeper')"), "42501"),
        (format!("SET TRANSACTION READ ONLY; {}", call("reset_table_option('item')")), "25006"),
        (relabel("TABLE foreign_to_keeper", "{}"), "42501"),
        (relabel("COLUMN item.id", "{}"), "42809"),
        (relabel("VIEW items", "{}"), "42809"),
        (relabel("TABLE item", "ordered"), "22023"),
        (relabel("TABLE item", r#"{"workers": 2}"#), "22023"),
        (relabel("TABLE item", r#"{"triggers": true}"#), "22023"),
    ] {
        assert_eq!(session.error(&statement).code().code(), code, "{statement}");
    }
    let hint = |call: String| keeper.error(&call).hint().unwrap().to_owned();
    assert_eq!(
        hint(call("set_table_option('item', 'triggers', 'on')")),
        "Available values: serial, ordered, independent."
    );
    assert_eq!(
        hint(call("reset_table_option('item', 'trigger')")),
        "The options of a table are: triggers, dropped_columns."
    );
    assert_eq!(node.query(LABELS), ordered);

    node.execute(
        "ALTER TABLE item RENAME TO thing; CREATE SCHEMA moved; ALTER TABLE thing SET SCHEMA moved",
    );
    let moved = r#"moved.thing|{"triggers":"ordered"}"#;
    assert_eq!(node.query(LABELS), moved);
    let restored = node.create_database("restored", "");
    restored.psql(&run(&mut node.command("pg_dump")));
    assert_eq!(restored.query(LABELS), moved);
    node.execute("DROP TABLE moved.thing CASCADE");
    assert_eq!(node.query(LABELS), "");
}

#[test]
fn partitions_inherit_them_and_diagnose_names_the_table_that_decides() {
    let pair = Pair::start();
    let odd = r#""it's a ""table""""#;
    pair.execute_on_both(&format!("CREATE TABLE {odd} (id int PRIMARY KEY)"));
    pair.publisher.execute(
        "CREATE TABLE root (id int PRIMARY KEY); CREATE TABLE leaf (LIKE root INCLUDING ALL)",
    );
    let subscriber = &pair.subscriber;
    subscriber.execute(&format!(
        "CREATE EXTENSION parallel_apply VERSION '0.1.0';
         {PASS}
         CREATE TABLE root (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE sibling PARTITION OF root FOR VALUES FROM (0) TO (10);
         CREATE TABLE middle PARTITION OF root DEFAULT PARTITION BY RANGE (id);
         CREATE TABLE leaf PARTITION OF middle DEFAULT"
    ));
    add_trigger(subscriber, odd);
    pair.subscription().with("copy_data = false").create();

    let hint = hint_for(subscriber, "warning", "it's a .* forces serial apply: trigger \"audit\"");
    assert!(!hint.contains("IMMUTABLE"), "{hint}");
    let (_, statements) = hint.split_once(", run ").unwrap();
    let (update, declare) = statements.split_once(", and then ").unwrap();
    assert_eq!(update, "ALTER EXTENSION parallel_apply UPDATE");
    subscriber.execute(update);
    let hint = hint_for(subscriber, "warning", "it's a .* forces serial apply");
    assert_eq!(statement_in(&hint), declare.trim_end_matches('.'));
    subscriber.execute(statement_in(&hint));
    wait_until_gone(subscriber, "");

    let classes = || {
        subscriber.rows(
            "SELECT class FROM parallel_apply.tables WHERE relid IN ('root'::regclass, 'leaf')
             ORDER BY relid = 'leaf'::regclass",
        )
    };
    declare_triggers(subscriber, "root", "serial");
    assert_eq!(classes(), ["free", "free"], "without a trigger the option means nothing");
    add_trigger(subscriber, "root");
    for (table, triggers, root_and_leaf) in [
        ("root", "independent", ["keyed", "keyed"]),
        ("sibling", "ordered", ["ordered", "keyed"]),
        ("middle", "serial", ["serial", "serial"]),
        ("leaf", "independent", ["ordered", "keyed"]),
        ("sibling", "serial", ["serial", "keyed"]),
    ] {
        declare_triggers(subscriber, table, triggers);
        assert_eq!(classes(), root_and_leaf, "with {table} {triggers}");
    }

    let hint = hint_for(subscriber, "warning", "public.root forces serial apply.* on \"sibling\"");
    subscriber.execute(statement_in(&hint));
    assert_eq!(subscriber.query(&select("*", "")), "");
    assert_eq!(
        subscriber.rows(
            "SELECT reason FROM parallel_apply.tables WHERE relid IN ('root'::regclass, 'leaf')
             ORDER BY 1"
        ),
        [
            r#"trigger "audit" on "leaf" is declared independent"#,
            r#"trigger "audit" on "sibling" is declared ordered"#
        ]
    );
}
