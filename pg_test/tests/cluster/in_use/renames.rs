//! Once stock apply has written to a table, it goes on doing so when the subscriber swaps the table
//! for another or renames its schema. So must every worker, whichever of them has seen the table.

use pg_test::assert_same_tables;

use super::{ITEMS, WORKER_COUNT, apply_on_worker, patient};
use crate::twins::Twins;

const SWAP: &str = "CREATE TABLE t_new (LIKE t INCLUDING ALL);
                    INSERT INTO t_new TABLE t;
                    ALTER TABLE t RENAME TO t_old;
                    ALTER TABLE t_new RENAME TO t;";

/// Twins with `table`, which only the worker with this `number` has seen.
fn twins_with(table: &str, number: u32) -> Twins {
    let setup = format!("{ITEMS} CREATE SCHEMA s; CREATE TABLE {table} (id serial PRIMARY KEY);");
    let twins = Twins::with(patient(), &setup, &setup, "copy_data = false");
    apply_on_worker(&twins.parallel, number, &format!("INSERT INTO {table} DEFAULT VALUES"));
    twins.assert_agree();
    twins
}

/// Begins with the last worker, so that the first has no chance to look at the table for it.
fn insert_on_each_worker(twins: &Twins, table: &str) {
    for worker in (0..WORKER_COUNT).rev() {
        apply_on_worker(&twins.parallel, worker, &format!("INSERT INTO {table} DEFAULT VALUES"));
    }
    twins.stock.wait_for_catch_up();
}

fn assert_changes_follow(swap: &str) {
    let twins = twins_with("t", 0);
    twins.execute_on_subscribers(swap);

    insert_on_each_worker(&twins, "t");

    twins.assert_agree();
    assert_same_tables(&twins.publisher, &twins.parallel.subscriber, &["t"]);
    twins.parallel.subscriber.log().assert_lacks("is not part of subscription");
}

#[test]
fn a_table_that_is_swapped_in_gets_the_changes() {
    assert_changes_follow(SWAP);
}

#[test]
fn a_table_that_replaces_a_dropped_one_gets_the_changes() {
    assert_changes_follow(&format!("{SWAP} DROP TABLE t_old CASCADE"));
}

/// Stock apply is no guide here. The publisher describes a table again before it truncates it, and
/// stock then looks the table up in the subscription anew, and drops this change and all later ones.
#[test]
fn a_table_that_is_swapped_in_is_truncated() {
    let twins = twins_with("t", 0);
    twins.execute_on_subscribers(SWAP);

    twins.publisher.psql("TRUNCATE t; INSERT INTO t DEFAULT VALUES");

    twins.parallel.wait_for_catch_up();
    assert_same_tables(&twins.publisher, &twins.parallel.subscriber, &["t"]);
    twins.parallel.assert_applied_by_extension();
}

#[test]
fn a_table_gets_its_changes_after_its_schema_is_renamed() {
    let twins = twins_with("s.t", 0);
    twins.execute_on_subscribers("ALTER SCHEMA s RENAME TO renamed");

    insert_on_each_worker(&twins, "s.t");
    twins.publisher.psql("ALTER SCHEMA s RENAME TO renamed; INSERT INTO renamed.t DEFAULT VALUES");

    twins.assert_agree();
    assert_same_tables(&twins.publisher, &twins.parallel.subscriber, &["renamed.t"]);
}

#[test]
fn the_first_worker_follows_a_renamed_schema_that_only_another_has_seen() {
    let twins = twins_with("s.t", 1);
    twins.execute_on_subscribers("ALTER SCHEMA s RENAME TO renamed");

    twins.publisher.execute("INSERT INTO s.t DEFAULT VALUES");

    twins.assert_agree();
    assert_eq!(twins.parallel.subscriber.query("SELECT count(*) FROM renamed.t"), "2");
}
