//! A copy that cannot have all its copy workers goes on with fewer.

use pg_test::Config;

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
