//! Whichever process or server ends, at whichever point, the copy starts again and leaves nothing.

use std::fs;

use pg_test::{Config, Footprint, Shutdown, Signal, assert_indexes_are_whole, signal, wait_until};

use super::leftovers::{catalog, stray_files, wait_for_no_leftovers};
use super::report::Report;
use super::rig::{POINTS, ROWS, Rig, UNHINDERED, splitting};

/// Sends `sent` to a process that is held at `point`, and waits until the next attempt is there.
fn strike(rig: &Rig, point: &str, sent: Signal) {
    eprintln!("{sent} at {point}");
    let victim = rig.advance_to(point);
    let copy_workers = rig
        .subscriber
        .rows("SELECT pid FROM pg_stat_activity WHERE backend_type = 'parallel_apply copy worker'");
    let mut attempt: Vec<u32> = copy_workers.iter().flat_map(|pid| pid.parse()).collect();
    attempt.push(rig.sync_worker());
    let log = rig.log().from_now();

    assert!(signal(victim, sent));

    wait_until("the attempt to end", || attempt.iter().all(|pid| Footprint::of(*pid).is_none()));
    if sent == Signal::SIGKILL {
        log.wait_for("ready to accept connections");
    }
    rig.held_at(point, 1);
}

#[test]
fn a_process_that_is_terminated_or_killed_at_each_point() {
    let rig = Rig::with(Config::stock(), splitting(), "");
    rig.create_table("t");
    let before = catalog(&rig.subscriber);
    rig.start_copy_until("t", POINTS[0]);

    strike(&rig, POINTS[0], Signal::SIGKILL);
    for point in &POINTS[1..] {
        for sent in [Signal::SIGTERM, Signal::SIGKILL] {
            strike(&rig, point, sent);
        }
    }

    assert_eq!(rig.finish("t"), UNHINDERED);
    assert_eq!(catalog(&rig.subscriber), before);
    assert_eq!(stray_files(&rig.subscriber), [""; 0]);
}

/// No failpoint lies between the commit and the end of the journal, so this puts that back.
#[test]
fn the_journal_of_a_committed_copy_removes_no_file() {
    let rig = Rig::start();
    for table in ["committed", "next"] {
        rig.create_table(table);
    }
    rig.start_copy_until("committed", "copy_after_indexes");
    let journal = stray_files(&rig.subscriber).pop().expect("a journal");
    let lines = fs::read_to_string(rig.subscriber.data_dir().join(&journal)).unwrap();
    assert_eq!(lines.lines().count(), 2, "{journal}");
    assert_eq!(rig.finish("committed"), UNHINDERED);
    rig.subscriber.append_to(&journal, &lines);

    rig.start_copy("next");

    assert_eq!(rig.finish("next"), UNHINDERED);
    assert_eq!(stray_files(&rig.subscriber), [""; 0]);
    rig.assert_copied("committed");
}

#[test]
fn a_crash_just_after_the_slot_is_dropped() {
    // The WAL writer would not flush the hand-over in time.
    let lazy = splitting().set("wal_writer_delay", "10s").set("bgwriter_lru_maxpages", 0);
    let rig = Rig::with(Config::stock(), lazy, "");
    rig.create_table("t");
    let log = rig.log().from_now();
    rig.start_copy("t");
    log.wait_for("table \"t\" has finished");

    rig.subscriber.restart(Shutdown::Immediate);

    assert_eq!(rig.finish("t"), UNHINDERED);
}

#[test]
fn a_copy_worker_that_is_told_to_stop_is_no_error() {
    let rig = Rig::start();
    rig.create_table("t");
    rig.start_copy_until("t", POINTS[0]);

    // The others can do without one that has not read anything yet.
    let starting = rig.held_at("copy_worker_start", 4);
    for (victim, sent) in starting.into_iter().zip([Signal::SIGTERM, Signal::SIGINT]) {
        assert!(signal(victim, sent));
        wait_until("the copy worker to exit", || Footprint::of(victim).is_none());
    }
    for sent in [Signal::SIGTERM, Signal::SIGINT] {
        strike(&rig, "copy_worker_rows", sent);
    }

    assert_eq!(rig.finish("t"), UNHINDERED);
    let errors = rig.subscription.select("sync_error_count", "pg_stat_subscription_stats");
    assert_eq!(rig.subscriber.query(&errors), "0");
}

#[test]
fn a_copy_workers_lost_connection_is_an_error() {
    let rig = Rig::start();
    rig.create_table("t");
    // More than the sockets hold, so that no copy worker has read all of its share.
    rig.publisher.execute("UPDATE t SET body = repeat('x', 200000) WHERE id % 10 = 0");
    rig.start_copy_until("t", "copy_worker_start");
    let others = rig.publisher.query("SELECT array_agg(pid) FROM pg_stat_replication");
    rig.advance_to("copy_worker_rows");

    rig.publisher.execute(&format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_replication WHERE pid <> ALL ('{others}')"
    ));
    rig.release();

    rig.subscription.wait_for_status("state = 'disabled' AND state_reason ~ 'could not'");
    assert_eq!(rig.subscriber.query("SELECT count(*) FROM t"), "0");
    rig.subscription.alter("SET (disable_on_error = false)");
    rig.subscription.enable();
    assert_eq!(rig.finish("t"), UNHINDERED);
}

#[test]
fn a_crash_of_the_publisher_at_each_point() {
    let rig = Rig::with(Config::stock(), splitting(), "");
    for point in POINTS {
        rig.create_table(point);
        rig.start_copy_until(point, point);
        rig.publisher.execute(&format!("UPDATE {point} SET val = -1 WHERE val = 1"));

        rig.publisher.restart(Shutdown::Immediate);

        assert_eq!(rig.finish(point).rows, ROWS);
    }
}

#[test]
fn stock_finishes_after_a_crash_at_each_point() {
    let rig = Rig::with(Config::stock(), splitting(), "");
    for point in POINTS {
        rig.create_table(point);
        let before = catalog(&rig.subscriber);
        rig.start_copy_until(point, point);
        // This puts what the copy has done so far on the disk.
        rig.subscriber.execute("CHECKPOINT");

        rig.subscriber.set("shared_preload_libraries", "");
        rig.subscriber.restart(Shutdown::Immediate);

        rig.assert_copied(point);
        assert_eq!(catalog(&rig.subscriber), before);
        assert_eq!(Report::find(rig.log(), point), None);
        rig.subscriber.set("shared_preload_libraries", "parallel_apply");
        rig.subscriber.restart(Shutdown::Fast);
    }
}

#[test]
fn a_subscription_that_is_dropped_in_mid_copy_leaves_nothing() {
    let rig = Rig::start();
    rig.create_table("t");
    rig.start_copy_until("t", "copy_worker_rows");

    rig.subscription.remove();

    wait_for_no_leftovers(&rig.subscription);
    assert_eq!(rig.subscriber.query("SELECT count(*) FROM t"), "0");
    assert_indexes_are_whole(&rig.subscriber);
}
