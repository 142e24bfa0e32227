//! A copy that cannot have all its copy workers goes on with fewer.

use pg_test::{Config, Subscription};

use super::report::Report;
use super::rig::{ALONE, Rig, UNHINDERED, splitting};

fn copy(rig: &Rig, table: &str) -> Report {
    rig.create_table(table);
    rig.start_copy(table);
    rig.finish(table)
}

#[test]
fn without_free_process_slots() {
    // Two launchers, the host, the leader, four workers and the sync worker.
    let subscriber =
        splitting().set("max_worker_processes", 9).set("max_sync_workers_per_subscription", 1);
    let rig = Rig::with(Config::stock(), subscriber, "disable_on_error = true");
    rig.subscription.wait_for_status("workers_running = 4");
    assert_eq!(copy(&rig, "alone"), ALONE);

    rig.subscription.set_workers(3);
    rig.subscription.wait_for_status("workers_running = 3");
    assert_eq!(copy(&rig, "with_one"), UNHINDERED);
    rig.log().assert_lacks("out of background worker slots");
}

#[test]
fn without_free_walsenders() {
    // Those of apply and of the sync worker, and one to spare.
    let publisher = Config::stock().set("max_wal_senders", 3);
    let rig = Rig::with(publisher, splitting(), "disable_on_error = true");

    assert_eq!(copy(&rig, "alone"), ALONE);
    rig.publisher.log().assert_lacks("max_wal_senders");
}

#[test]
fn copies_that_start_together_leave_a_walsender_free() {
    // Those of apply and of two sync workers, one to spare, and four for both to share.
    let publisher = Config::stock().set("max_wal_senders", 8);
    let rig = Rig::with(publisher, splitting(), "disable_on_error = true");
    let tables = ["first", "second"];
    tables.iter().for_each(|table| rig.create_table(table));
    rig.set("parallel_apply.failpoints", "copy_worker_start=log, copy_rows=hold");

    rig.start_copy("first, second");
    rig.held_at("copy_rows", 2);

    assert_eq!(tables.map(|table| rig.finish(table).rows), [UNHINDERED.rows; 2]);
    let started = rig.log().lines_with("copy_worker_start=log reached").len();
    assert!((1..=4).contains(&started), "{started} copy workers");
    rig.publisher.log().assert_lacks("max_wal_senders");
}

#[test]
fn a_copy_takes_a_walsender_that_is_freed() {
    let publisher = Config::stock().set("max_wal_senders", 5);
    let rig = Rig::with(publisher, splitting(), "disable_on_error = true");
    let elsewhere = rig.subscriber.create_database("elsewhere", "");
    let rival = Subscription::builder("rival", &rig.publisher, &elsewhere).publication("");
    let rival = rival.stock().create();
    rival.wait_for_catch_up();
    rig.create_table("t");
    rig.start_copy_until("t", "copy_worker_rows");
    assert_eq!(rig.held_at("copy_worker_rows", 1).len(), 1);

    rival.disable();

    rig.held_at("copy_worker_rows", 2);
    assert_eq!(rig.finish("t"), UNHINDERED);
}

#[test]
fn when_the_publisher_refuses_or_blocks_the_copy_workers() {
    let rig = Rig::start();
    rig.create_table("refused");
    rig.start_copy_until("refused", "copy_worker_start");
    rig.publisher.execute("ALTER ROLE sender NOLOGIN");
    assert_eq!(rig.finish("refused"), ALONE);
    rig.publisher.execute("ALTER ROLE sender LOGIN");

    // This waits for the sync worker, which would wait for copy workers that queue up behind it.
    rig.create_table("blocked");
    rig.start_copy_until("blocked", "copy_worker_start");
    let change = rig.publisher.session().spawn("ALTER TABLE blocked ALTER val SET DEFAULT 1");
    rig.publisher.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
    assert_eq!(rig.finish("blocked"), ALONE);
    change.wait();
}
