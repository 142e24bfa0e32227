//! When the server runs out of something, apply says so, loses nothing, and recovers by itself.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use pg_test::{Config, Pair, SqlState};

use super::ledger::{self, Mode};
use super::rig::Rig;
use crate::support::{insert_items, streaming_publisher, with_items};

#[test]
fn a_stream_that_exceeds_temp_file_limit_is_applied_once_that_is_raised() {
    let subscriber = Config::preloaded().set("temp_file_limit", "64kB");
    let pair = with_items(Pair::with(streaming_publisher(), subscriber));
    let subscription = pair.subscription().with("streaming = on").create();

    pair.publisher.execute("INSERT INTO other VALUES (1)");
    pair.publisher.execute(&insert_items(1, 10_000));
    pair.publisher.execute("INSERT INTO other VALUES (2)");

    subscription
        .wait_for_status("last_error_sqlstate = '53400' AND last_error LIKE '%temp_file_limit%'");
    let applied = "SELECT (SELECT max(id) FROM item), (SELECT max(id) FROM other)";
    assert_eq!(pair.subscriber.query(applied), "0|1");

    pair.subscriber.set("temp_file_limit", -1);
    pair.subscriber.reload();
    subscription.assert_converges();
    pair.subscriber.wait_for("SELECT count(*) FROM pg_ls_tmpdir()", "0");
}

#[test]
fn stock_apply_stands_in_while_others_hold_the_process_slots() {
    const SLOTS: usize = 10;
    let rig = Rig::with(Mode::TwoPhase, 0, Config::preloaded().set("max_worker_processes", SLOTS));
    let subscriber = &rig.pair.subscriber;
    rig.subscription.disable();
    // Each takes one, which leaves those of the two launchers and the stock apply worker.
    let queries: Vec<_> = (0..SLOTS - 3)
        .map(|_| subscriber.begin("SET debug_parallel_query = on").spawn("SELECT pg_sleep(3600)"))
        .collect();
    let sleepers = "pg_stat_activity WHERE backend_type = 'parallel worker'";
    subscriber.wait_until(&format!("SELECT count(*) = {} FROM {sleepers}", queries.len()));

    let log = subscriber.log().from_now();
    rig.without_streams(|| {
        rig.subscription.enable();
        log.wait_for("\"sub\" to the stock apply worker");
        log.wait_for("You might need to increase \"max_worker_processes\"");
        subscriber.wait_until(&format!("SELECT {}", ledger::next_round(&rig.pair.publisher)));

        subscriber.execute(&format!("SELECT pg_cancel_backend(leader_pid) FROM {sleepers}"));
        rig.assert_recovers(false);
    });
    let (subscription, pair, _proxy) = rig.stop_load();
    subscription.wait_for_catch_up();
    pg_test::assert_same_data(&pair.publisher, &pair.subscriber);
}

#[test]
fn a_full_lock_table_stops_apply_until_there_is_room() {
    let subscriber = Config::preloaded().set("max_locks_per_transaction", 10);
    let pair = Pair::with(Config::stock(), subscriber);
    let for_each_table = |statement| {
        format!(
            "DO $$ BEGIN FOR i IN 1..100 LOOP EXECUTE format('{statement}', i); END LOOP; END $$"
        )
    };
    pair.execute_on_both(&for_each_table("CREATE TABLE t%s (id int)"));
    let subscription = pair.subscription().with("copy_data = false").create();
    let mut hoarder = pair.subscriber.session();
    let error =
        hoarder.error("SELECT count(pg_advisory_lock(g)) FROM generate_series(1, 1000000) g");
    assert_eq!(error.code(), &SqlState::OUT_OF_MEMORY);
    // Enough to connect and to look, but not to write to every table.
    hoarder.execute("SELECT pg_advisory_unlock(g) FROM generate_series(1, 40) g");

    pair.publisher.execute(&for_each_table("INSERT INTO t%s VALUES (1)"));

    subscription.wait_for_status("last_error = 'out of shared memory'");
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM t1"), "0");
    drop(hoarder);
    subscription.assert_converges();
}

#[test]
fn apply_starts_once_it_can_get_shared_memory_for_its_queues() {
    // Segments of this type are files, so a read-only directory is as good as a full one.
    let subscriber = Config::preloaded().set("dynamic_shared_memory_type", "mmap");
    let pair = with_items(Pair::with(Config::stock(), subscriber));
    let subscription = pair.subscription().with("disable_on_error = true").create();
    let set_mode = |mode| {
        let directory = pair.subscriber.data_dir().join("pg_dynshmem");
        fs::set_permissions(directory, Permissions::from_mode(mode)).unwrap();
    };
    subscription.disable();
    pair.publisher.execute(&insert_items(1, 10));

    set_mode(0o500);
    subscription.enable();
    subscription.wait_for_status("last_error LIKE '%shared memory segment%'");
    set_mode(0o700);

    subscription.assert_converges();
}
