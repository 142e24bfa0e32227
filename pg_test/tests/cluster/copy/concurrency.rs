//! Both servers are in use while a table is copied.

use pg_test::assert_same_tables;

use super::rig::{POINTS, ROWS, Rig, UNHINDERED, splitting};
use crate::support::{insert_items, streaming_publisher};

#[test]
fn a_reader_sees_no_row_or_all() {
    let rig = Rig::start();
    rig.create_table("t");
    let count = "SELECT count(*) FROM t";
    let mut early = rig.subscriber.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT");

    rig.start_copy_until("t", POINTS[0]);
    for point in &POINTS[1..4] {
        rig.advance_to(point);
        assert_eq!(rig.subscriber.query(count), "0", "at {point}");
    }
    rig.advance_to("copy_after_indexes");
    let blocked = rig.subscriber.session().spawn(count);
    rig.subscriber.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");

    assert_eq!(rig.finish("t"), UNHINDERED);
    let rows = blocked.try_wait().1.unwrap().concat();
    assert!(rows == "0" || rows == ROWS.to_string(), "{rows}");
    assert_eq!(early.query(count), "0");
}

#[test]
fn all_parts_are_read_under_the_slots_snapshot() {
    let rig = Rig::start();
    rig.create_table("t");
    // Without a unique key, a row that comes twice raises no error that a new attempt could hide.
    rig.subscriber.execute("ALTER TABLE t DROP CONSTRAINT t_pkey; CREATE INDEX ON t (id)");
    rig.publisher.execute("ALTER TABLE t REPLICA IDENTITY FULL");
    let churn = |round: u32| {
        rig.publisher.psql(&format!(
            "UPDATE t SET val = val + 1 WHERE id % 7 = {round};
             DELETE FROM t WHERE id % 11 = {round};
             VACUUM (TRUNCATE false) t;
             INSERT INTO t SELECT {ROWS} * ({round} + 1) + generate_series(1, 200);"
        ));
    };

    rig.start_copy_until("t", "copy_worker_start");
    churn(0);
    rig.hold_at("copy_worker_rows");
    rig.held_at("copy_worker_rows", 4);
    churn(1);

    assert_eq!(rig.finish("t"), UNHINDERED);
    assert!(rig.log().contains("copy workers 4"));
}

#[test]
fn a_local_alter_table_that_waits_for_the_copy_does_not_hold_it_up() {
    let rig = Rig::start();
    rig.create_table("t");
    // The sync worker locks its table, and then cannot create its slot while this is open.
    let obstacle = rig.publisher.begin("SELECT pg_current_xact_id()");
    rig.start_copy("t");
    rig.publisher.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
    let change = rig.subscriber.session().spawn("ALTER TABLE t ADD extra int DEFAULT 1");
    rig.subscriber.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");

    drop(obstacle);

    change.wait();
    assert_eq!(rig.finish("t"), UNHINDERED);
}

fn apply_goes_on_during_the_index_builds(streaming: &str) {
    let parameters = format!("streaming = {streaming}, disable_on_error = true");
    let rig = Rig::with(streaming_publisher(), splitting(), &parameters);
    let tables = ["plain", "routed"];
    rig.create_table("plain");
    rig.publisher.execute("CREATE TABLE routed (LIKE plain INCLUDING ALL)");
    rig.subscriber.execute(
        "CREATE TABLE routed (LIKE plain INCLUDING ALL) PARTITION BY LIST (id);
         CREATE TABLE leaf PARTITION OF routed DEFAULT",
    );
    rig.fill("routed");
    rig.hold_at("copy_after_indexes");
    rig.start_copy("plain, routed");
    rig.held_at("copy_after_indexes", 2);

    rig.publisher.execute("TRUNCATE plain, other, routed");
    rig.publisher.execute(&format!("{}; TRUNCATE plain, routed", insert_items(1, 2000)));
    tables.iter().for_each(|table| rig.fill(table));
    for table in tables {
        rig.publisher.psql(&format!(
            "INSERT INTO {table} VALUES (0);
             BEGIN; DELETE FROM {table} WHERE id = 1; UPDATE item SET val = 1 WHERE id = 1; COMMIT;
             BEGIN; UPDATE {table} SET val = val + 1; UPDATE item SET val = val + 1; COMMIT;"
        ));
    }

    rig.subscription.wait_for_catch_up();
    let sum = "SELECT count(*), sum(val) FROM item";
    assert_eq!(rig.subscriber.query(sum), rig.publisher.query(sum));
    rig.subscription.assert_applied_by_extension();
    assert_eq!(tables.map(|table| rig.finish(table)), [UNHINDERED; 2]);
    assert_same_tables(&rig.publisher, &rig.subscriber, &["item"]);
}

#[test]
fn apply_passes_over_a_table_whose_indexes_are_being_built() {
    apply_goes_on_during_the_index_builds("parallel");
}

#[test]
fn a_spooled_transaction_passes_over_it_too() {
    apply_goes_on_during_the_index_builds("on");
}
