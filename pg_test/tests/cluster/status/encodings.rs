//! The views of an SQL_ASCII database can be read in any client encoding.

use pg_test::{Database, Pair, Subscription};

/// Runs a statement in which `?` stands for a byte that is not UTF-8.
fn execute_raw(database: &Database, sql: &str) {
    let sql = pg_test::quote_literal(sql);
    database.execute(&format!(r"DO $do$ BEGIN EXECUTE replace({sql}, '?', E'\xe9'); END $do$"));
}

#[test]
fn bytes_that_a_client_cannot_take_are_escaped_and_others_get_them_as_they_are() {
    let pair = Pair::start();
    let [publisher, subscriber] = [&pair.publisher, &pair.subscriber]
        .map(|node| node.create_database("legacy", "TEMPLATE template0 ENCODING SQL_ASCII"));
    // Escaped, it is too long for a name, and would be cut inside a character.
    let column = format!("?{}", "é".repeat(30));
    let table = format!(r#"CREATE TABLE "caf?" (id text PRIMARY KEY, "{column}""#);
    execute_raw(&publisher, &format!("{table} text); CREATE TABLE plain (id int PRIMARY KEY)"));
    execute_raw(&subscriber, &format!("{table} int); CREATE TABLE plain (id int PRIMARY KEY)"));
    execute_raw(&publisher, r#"INSERT INTO "caf?" VALUES ('é"\?')"#);
    let subscription = Subscription::builder("sub", &publisher, &subscriber).create();

    execute_raw(&subscriber, r#"DELETE FROM "caf?""#);
    execute_raw(&publisher, r#"DELETE FROM "caf?""#);
    execute_raw(&publisher, r#"INSERT INTO "caf?" VALUES ('', 'é?')"#);
    subscription.wait_for_state("error");
    execute_raw(&subscriber, r#"ALTER SUBSCRIPTION sub RENAME TO "sub?""#);

    for view in ["status", "workers", "tables", "options", "conflicts", "diagnose()"] {
        subscriber.execute(&format!("SELECT * FROM parallel_apply.{view}"));
    }
    assert_eq!(
        subscriber.query(
            "SELECT subname, last_error, last_error_relid, last_error_column
             FROM parallel_apply.status"
        ),
        format!(
            r#"sub\xe9|invalid input syntax for type integer: "é\xe9"||\xe9{}"#,
            "é".repeat(29)
        )
    );
    assert_eq!(subscriber.query("SELECT key->>'id' FROM parallel_apply.conflicts"), r#"é"\\xe9"#);
    assert_eq!(subscriber.rows("SELECT relid FROM parallel_apply.tables"), ["", "plain"]);
    let error = subscriber.error("SELECT parallel_apply.reset_stats('sub')");
    assert_eq!(error.hint(), Some(r#"Perhaps you meant the subscription "sub\xe9"."#));

    let unchanged = r#"SELECT subname = E'sub\xe9', last_error LIKE E'%\xe9"',
                              last_error_relid::text = E'"caf\xe9"',
                              (SELECT key->>'id' LIKE E'%\xe9' FROM parallel_apply.conflicts)
                       FROM parallel_apply.status"#;
    for encoding in ["SQL_ASCII", "LATIN1"] {
        let script = format!("SET client_encoding = {encoding}; {unchanged}");
        assert_eq!(subscriber.psql(&script), "t|t|t|t", "{encoding}");
    }
}
