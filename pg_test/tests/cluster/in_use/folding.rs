//! An update that the subscriber would refuse is not folded into a later one that it accepts.

use pg_test::{Config, Pair};

use crate::support::{block_a_worker, pair_with_items, wait_for_receipt};
use crate::twins::Twins;

/// Objects that only the publisher has.
const OBJECTS: &str = "CREATE ROLE absent;
     CREATE SCHEMA absent;
     CREATE SEQUENCE absent.relation;
     CREATE TYPE absent.type AS ENUM ();
     CREATE FUNCTION absent.function(int) RETURNS int RETURN 1;
     CREATE OPERATOR absent.! (FUNCTION = absent.function, RIGHTARG = int);
     CREATE COLLATION absent.collation FROM \"C\";
     CREATE TEXT SEARCH CONFIGURATION absent.configuration (COPY = simple);
     CREATE TEXT SEARCH DICTIONARY absent.dictionary (TEMPLATE = simple);";

/// Each type that names an object, with a value that names one of [`OBJECTS`].
const REFERENCES: [(&str, &str); 15] = [
    ("regclass", "absent.relation"),
    ("regcollation", "absent.collation"),
    ("regconfig", "absent.configuration"),
    ("regdictionary", "absent.dictionary"),
    ("regnamespace", "absent"),
    ("regoper", "absent.!"),
    ("regoperator", "absent.!(NONE, int)"),
    ("regproc", "absent.function"),
    ("regprocedure", "absent.function(int)"),
    ("regrole", "absent"),
    ("regtype", "absent.type"),
    ("aclitem", "absent=r/postgres"),
    ("regclass[]", "{absent.relation}"),
    ("regtype[]", "{absent.type}"),
    ("aclitem[]", "{absent=r/postgres}"),
];

/// Creates `table` with one row.
fn table_with(table: &str, columns: &str) -> String {
    format!("CREATE TABLE {table} (id int PRIMARY KEY, {columns}); INSERT INTO {table} VALUES (1);")
}

/// A transaction in which `table` holds `value` only for a moment.
fn pass_through(table: &str, value: &str) -> String {
    format!("BEGIN; UPDATE {table} SET val = '{value}'; UPDATE {table} SET val = DEFAULT; COMMIT")
}

/// Shows that the extension is at work, in a way that leaves the data as it is.
#[track_caller]
fn assert_applies(twins: &Twins, table: &str) {
    twins.publisher.execute(&format!("UPDATE {table} SET val = DEFAULT"));
    twins.assert_agree();
}

#[test]
fn a_null_in_a_virtual_column_is_refused_since_18() {
    let virtual_column = "nonzero int GENERATED ALWAYS AS (nullif(val, 0)) VIRTUAL NOT NULL";
    let twins = Twins::start(
        &table_with("t", "val int DEFAULT 1"),
        &table_with("t", &format!("val int DEFAULT 1, {virtual_column}")),
        "copy_data = false",
    );
    assert_applies(&twins, "t");

    twins.assert_same_error(&pass_through("t", "0"), "violates not-null constraint");
}

#[test]
fn the_name_of_an_object_that_the_subscriber_lacks_is_refused() {
    let table = |type_name| pg_test::quote_ident(&format!("with {type_name}"));
    let tables = REFERENCES.map(|(name, _)| table_with(&table(name), &format!("val {name}")));
    let tables = tables.concat();
    let twins = Twins::start(&format!("{OBJECTS} {tables}"), &tables, "copy_data = false");
    assert_applies(&twins, &table("regclass"));

    for (name, value) in REFERENCES {
        twins.assert_same_error(&pass_through(&table(name), value), "does not exist");
    }
}

#[test]
fn with_libxml_content_is_refused_where_only_documents_are_accepted() {
    let table = table_with("t", "val xml");
    let config = Config::stock().set("xmloption", "document");
    let twins = Twins::with(config, &table, &table, "copy_data = false");
    assert_applies(&twins, "t");

    twins.assert_same_error(&pass_through("t", "content"), "invalid XML document");
}

/// Which amounts are valid depends on `lc_monetary`. No second locale is sure to be installed, so
/// this shows only that each amount reaches the subscriber's input function.
#[test]
fn an_amount_of_money_is_not_folded_away() {
    let pair = Pair::start();
    let tables =
        [("numbers", "numeric", "1"), ("price", "money", "1"), ("prices", "money[]", "{1}")];
    for (table, type_name, _) in tables {
        pair.execute_on_both(&table_with(table, &format!("val {type_name}")));
    }
    let subscription = pair.subscription().with("copy_data = false").create();

    for (table, _, value) in tables {
        pair.publisher.execute(&pass_through(table, value));
    }

    subscription.assert_converges();
    subscription.wait_for_status("changes = 6");
    assert_eq!(subscription.counter("changes_folded"), 1, "only the number is folded");
}

#[test]
fn a_check_that_is_added_after_the_updates_have_arrived_sees_each_of_them() {
    let pair = pair_with_items();
    pair.publisher.execute("CREATE TABLE t (LIKE item INCLUDING ALL); INSERT INTO t VALUES (1)");
    pair.subscriber.execute("CREATE TABLE t (LIKE item INCLUDING ALL)");
    let subscription = pair.subscription().create();
    let blocker = block_a_worker(&subscription);
    // It runs alone, so what follows it stays with the leader.
    pair.publisher.execute("TRUNCATE other");
    pair.publisher.execute("UPDATE t SET val = 1; UPDATE t SET val = 2");
    wait_for_receipt(&subscription);

    pair.subscriber.execute("ALTER TABLE t ADD CHECK (val <> 1)");
    drop(blocker);

    subscription.wait_for_status("last_error_sqlstate = '23514'");
    assert_eq!(pair.subscriber.query("SELECT val FROM t"), "0");
}
