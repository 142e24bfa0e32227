//! What a worker has been allowed once, it is refused as soon as stock apply would be.

use super::{TOASTED, wait_for_waiter};
use crate::twins::Twins;

/// Tables that need the privilege to call `allowed`, each for another reason.
const CALLERS: [&str; 5] =
    ["domain_check", "domain_array", "table_check", "column_default", "index_expression"];

/// Twins whose tables belong to `app`, which is granted nothing by default.
fn twins_with_callers() -> Twins {
    let publisher = "CREATE TABLE plain (id serial PRIMARY KEY, val int DEFAULT 1);
         CREATE TABLE domain_check (LIKE plain INCLUDING ALL);
         CREATE TABLE domain_array (id serial PRIMARY KEY, val int[] DEFAULT '{1}');
         CREATE TABLE table_check (LIKE plain INCLUDING ALL);
         CREATE TABLE column_default (LIKE plain INCLUDING ALL);
         CREATE TABLE index_expression (LIKE plain INCLUDING ALL);";
    let subscriber = "CREATE ROLE app;
         CREATE ROLE writers;
         GRANT CREATE ON SCHEMA public TO app;
         CREATE FUNCTION allowed(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS
           'BEGIN RETURN true; END';
         CREATE DOMAIN checked AS int CHECK (allowed(VALUE));
         SET ROLE app;
         CREATE TABLE plain (id int PRIMARY KEY, val int);
         CREATE TABLE domain_check (id int PRIMARY KEY, val checked);
         CREATE TABLE domain_array (id int PRIMARY KEY, val checked[]);
         CREATE TABLE table_check (id int PRIMARY KEY, val int CHECK (allowed(val)));
         CREATE TABLE column_default (id int PRIMARY KEY, val int, own bool DEFAULT allowed(1));
         CREATE TABLE index_expression (id int PRIMARY KEY, val int);
         -- amcheck would call the function too, for a B-tree.
         CREATE INDEX ON index_expression USING hash (allowed(val));";
    Twins::start(publisher, subscriber, "copy_data = false")
}

/// Applies a row to `table`, runs `change` on the subscribers, and expects the next row to fail.
#[track_caller]
fn assert_stops_after(twins: &Twins, table: &str, change: &str, expected: &str) {
    let insert = format!("INSERT INTO {table} DEFAULT VALUES");
    twins.publisher.execute(&insert);
    twins.assert_agree();
    twins.execute_on_subscribers(change);
    twins.assert_same_error(&insert, expected);
}

/// Has `app` hold its privileges only through `role`, which it enters and leaves by these commands.
fn assert_leaving_stops_apply(role: &str, enter: &str, leave: &str) {
    let twins = twins_with_callers();
    twins.execute_on_subscribers(&format!(
        "REVOKE ALL ON plain FROM app;
         REVOKE ALL ON FUNCTION allowed FROM PUBLIC;
         GRANT ALL ON plain TO {role};
         GRANT ALL ON FUNCTION allowed TO {role}"
    ));
    for table in ["plain"].into_iter().chain(CALLERS) {
        twins.execute_on_subscribers(enter);
        assert_stops_after(&twins, table, leave, "permission denied");
    }
}

#[test]
fn privileges_go_with_the_ownership_of_the_database() {
    assert_leaving_stops_apply(
        "pg_database_owner",
        "ALTER DATABASE postgres OWNER TO app",
        "ALTER DATABASE postgres OWNER TO postgres",
    );
}

#[test]
fn privileges_go_with_the_membership_of_a_role() {
    assert_leaving_stops_apply("writers", "GRANT writers TO app", "REVOKE writers FROM app");
}

#[test]
fn a_function_is_not_called_once_execute_is_revoked() {
    let twins = twins_with_callers();
    for table in CALLERS {
        twins.execute_on_subscribers("GRANT EXECUTE ON FUNCTION allowed TO PUBLIC");
        let revoke = "REVOKE EXECUTE ON FUNCTION allowed FROM PUBLIC";
        assert_stops_after(&twins, table, revoke, "permission denied for function allowed");
    }
}

#[test]
fn changes_to_a_domains_checks_take_effect() {
    let twins = twins_with_callers();
    let define = |result| {
        format!(
            "CREATE OR REPLACE FUNCTION allowed(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS
               'BEGIN RETURN {result}; END'"
        )
    };
    for table in ["domain_check", "domain_array"] {
        assert_stops_after(&twins, table, &define(false), "constraint \"checked_check\"");
        twins.execute_on_subscribers(&define(true));

        let add = "ALTER DOMAIN checked ADD CONSTRAINT negative CHECK (VALUE < 0) NOT VALID";
        assert_stops_after(&twins, table, add, "constraint \"negative\"");
        twins.execute_on_subscribers("ALTER DOMAIN checked DROP CONSTRAINT negative");
    }
}

#[test]
fn a_revoke_during_the_last_change_of_a_transaction_stops_the_next() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, body text);";
    let owned = format!("{table} CREATE ROLE app; ALTER TABLE t OWNER TO app;");
    let twins = Twins::start(table, &owned, "copy_data = false");
    twins.publisher.execute("INSERT INTO t VALUES (1, '')");
    twins.assert_agree();

    // Once it has the row, apply locks the TOAST table, which takes in invalidations.
    let mut lockers = twins.both().map(|twin| twin.subscriber.begin("SELECT FROM t FOR UPDATE"));
    twins.publisher.execute(&format!("UPDATE t SET body = {TOASTED}"));
    for (twin, locker) in twins.both().into_iter().zip(&mut lockers) {
        wait_for_waiter(&twin.subscriber, locker);
    }
    twins.execute_on_subscribers("REVOKE UPDATE ON t FROM app");
    drop(lockers);
    twins.assert_agree();

    twins.assert_same_error("UPDATE t SET body = ''", "permission denied for table t");
}
