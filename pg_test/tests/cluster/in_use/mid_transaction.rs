//! What is committed locally counts even within a transaction that is being applied.

use super::wait_for_waiter;
use crate::twins::Twins;

/// Starts twins on a transaction that inserts three rows, of which the last has `id`, and runs
/// `local` on the subscribers while they are at the first.
fn interrupt(setup: &str, local: &str, id: u32) -> Twins {
    let twins = Twins::start("CREATE TABLE t (id int PRIMARY KEY)", setup, "copy_data = false");
    // Unlike a wait for a table, this one ends without taking in invalidations.
    twins.execute_on_subscribers(
        "CREATE FUNCTION passes(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS
           'BEGIN PERFORM pg_advisory_xact_lock_shared($1); RETURN true; END';
         ALTER TABLE t ADD CHECK (passes(id))",
    );
    twins.publisher.execute("INSERT INTO t VALUES (0)");
    twins.assert_agree();

    let mut gates =
        twins.both().map(|twin| twin.subscriber.begin("SELECT pg_advisory_xact_lock(1)"));
    twins.publisher.execute(&format!("INSERT INTO t VALUES (1), (2), ({id})"));
    for (twin, gate) in twins.both().into_iter().zip(&mut gates) {
        wait_for_waiter(&twin.subscriber, gate);
    }
    twins.execute_on_subscribers(local);
    drop(gates);
    twins
}

#[test]
fn a_partition_that_is_attached_gets_its_rows() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
                 CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);";
    let attach = "CREATE TABLE high (LIKE t INCLUDING ALL);
                  ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)";

    interrupt(setup, attach, 10).assert_agree();
}

#[test]
fn a_revoke_stops_the_transaction() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY);
                 CREATE ROLE app; ALTER TABLE t OWNER TO app;";

    let twins = interrupt(setup, "REVOKE INSERT ON t FROM app", 3);

    for twin in twins.both() {
        twin.subscriber.log().wait_for("permission denied for table t");
        assert_eq!(twin.subscriber.query("TABLE t"), "0");
    }
    assert_ne!(twins.parallel.counter("transactions"), 0);
}
