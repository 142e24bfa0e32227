//! What a crash leaves behind is enough to go on from, for stock apply and for a standby too.

use std::collections::HashSet;
use std::fs;

use pg_test::{Config, Pair, Shutdown, Subscription, assert_same_data, wait_until};

use super::ledger::{self, AUDIT, Mode};
use super::rig::Rig;
use crate::support::{WORKERS, block_a_worker, insert_items, pair_with_items, with_items};

const STOP_LEADER: &str = "SELECT pg_terminate_backend(leader_pid) FROM parallel_apply.status";

#[test]
fn stock_apply_finishes_after_a_crash_and_a_start_without_the_library() {
    let rig = Rig::start(Mode::TwoPhase, 0);
    let subscriber = &rig.pair.subscriber;
    for point in ["before_commit", "after_commit", "after_prepare"] {
        let log = subscriber.log().from_now();
        rig.set("parallel_apply.failpoints", &format!("{point}=hold"));
        log.wait_for(&format!("failpoint {point}=hold reached"));

        subscriber.stop(Shutdown::Immediate);
        subscriber.set("shared_preload_libraries", "");
        subscriber.set("parallel_apply.failpoints", "");
        let log = subscriber.log().from_now();
        rig.without_streams(|| {
            subscriber.start_again();
            subscriber.wait_until(&format!("SELECT {}", ledger::next_round(&rig.pair.publisher)));
            assert_eq!(subscriber.query(AUDIT), "", "after a crash at {point}");
            subscriber.stop(Shutdown::Fast);
        });
        log.assert_lacks("parallel_apply leader");

        subscriber.set("shared_preload_libraries", "parallel_apply");
        subscriber.start_again();
        rig.assert_recovers(false);
    }
    rig.finish();
}

/// A new connection starts from the origin, which runs ahead of the flushed WAL. If that position
/// is confirmed as it is, a crash loses transactions that the publisher will not send again.
#[test]
fn a_crash_after_a_reconnect_loses_no_commit_that_was_not_flushed() {
    let lazy = Config::preloaded().set("wal_writer_delay", "10s").set("autovacuum", "off");
    let pair = with_items(Pair::with(Config::stock(), lazy));
    let subscription = pair.subscription().create();
    let mut id = 0;
    for (server, reconnect) in [
        (&pair.subscriber, STOP_LEADER),
        (&pair.subscriber, "SELECT pg_terminate_backend(pid) FROM pg_stat_subscription"),
        (&pair.publisher, "SELECT pg_terminate_backend(pid) FROM pg_stat_replication"),
        (
            &pair.subscriber,
            "SET synchronous_commit = off; SELECT parallel_apply.set_workers('sub', 0)",
        ),
    ] {
        // A crash that undid the table sync as well would have the rows copied again.
        pair.subscriber.execute("CHECKPOINT");
        wait_until("a commit that is only in memory", || {
            id += 1;
            pair.publisher.execute(&format!("INSERT INTO item VALUES ({id})"));
            subscription.assert_converges();
            let is_unwritten =
                "SELECT local_lsn > pg_current_wal_lsn() FROM pg_replication_origin_status";
            pair.subscriber.query(is_unwritten) == "t"
        });
        let end = pair.subscriber.query("SELECT remote_lsn FROM pg_replication_origin_status");

        server.execute(reconnect);
        pair.publisher.wait_until(&format!(
            "SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"
        ));
        pair.subscriber.restart(Shutdown::Immediate);

        subscription.wait_for_catch_up();
        assert_same_data(&pair.publisher, &pair.subscriber);
    }
}

#[test]
fn a_synchronous_standby_of_the_subscriber_has_all_that_was_confirmed() {
    let rig = Rig::start(Mode::TwoPhase, 0);
    let (publisher, subscriber) = (&rig.pair.publisher, &rig.pair.subscriber);
    let standby = subscriber.start_standby("standby", Config::default());
    rig.subscription.alter("SET (synchronous_commit = on)");
    rig.set("synchronous_standby_names", "standby");
    subscriber.wait_for("SELECT sync_state FROM pg_stat_replication", "sync");
    rig.assert_recovers(false);

    // The subscriber goes on to commit what its standby never gets. Neither this leader nor the
    // next may confirm that.
    standby.stop(Shutdown::Immediate);
    for _ in 0..2 {
        subscriber
            .wait_until(&format!("SELECT count(*) > 0 FROM {WORKERS} AND wait_event = 'SyncRep'"));
        let soon = publisher.query("SELECT now() + '0.5s'");
        publisher.wait_until(&format!("SELECT reply_time > '{soon}' FROM pg_stat_replication"));
        let leader = rig.subscription.counter("leader_pid");
        subscriber.execute(STOP_LEADER);
        rig.subscription.wait_for_status(&format!("leader_pid <> {leader}"));
    }
    subscriber.stop(Shutdown::Immediate);

    standby.start_again();
    standby.promote();
    standby.wait_until(&format!("SELECT {}", ledger::next_round(publisher)));
    assert_eq!(standby.query(AUDIT), "");
    let (_, pair, _proxy) = rig.stop_load();
    Subscription::named("sub", &pair.publisher, &standby).assert_converges();
}

/// A server with assertions aborts if two processes wait for a standby at one position.
#[test]
fn a_worker_waits_for_standbys_at_a_position_of_its_own() {
    let pair = pair_with_items();
    let subscription = pair.subscription().with("synchronous_commit = on").create();
    let subscriber = &pair.subscriber;
    subscriber.set("synchronous_standby_names", "absent");
    subscriber.reload();
    let local = subscriber.session().spawn("CREATE SCHEMA late");
    let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    subscriber.wait_for(&format!("SELECT count(*) {waiting}"), "1");

    // The first turn of a session has no commit, and the log ends with the local one.
    subscriber.execute(STOP_LEADER);
    subscriber.wait_for(&format!("SELECT count(*) {waiting}"), "2");

    let pids = subscriber.session().rows(&format!("SELECT pid {waiting}"));
    let positions = pids.iter().map(|pid| {
        let title = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
        title.split_once("waiting for ").unwrap().1.trim_end_matches([' ', '\0']).to_owned()
    });
    assert_eq!(positions.collect::<HashSet<_>>().len(), 2);
    subscriber.set("synchronous_standby_names", "");
    subscriber.reload();
    local.wait();
    pair.publisher.execute("INSERT INTO item VALUES (1)");
    subscription.assert_converges();
}

/// Transactions that were left to table sync change nothing, yet the origin must get past them: a
/// publisher that crashes forgets that they were confirmed.
fn crash_the_publisher_after_table_sync(workers_during_copy: u32) {
    let pair = pair_with_items();
    let subscription = pair.subscription().workers(workers_during_copy).create();
    pair.execute_on_both("CREATE TABLE late (id int)");
    pair.publisher.execute("INSERT INTO item VALUES (1); INSERT INTO late VALUES (0)");
    pair.subscriber.execute(
        "CREATE FUNCTION gate() RETURNS boolean IMMUTABLE LANGUAGE sql
           AS 'SELECT pg_advisory_xact_lock_shared(1) IS NOT NULL';
         ALTER TABLE late ADD CHECK (gate())",
    );
    let gate = pair.subscriber.begin("SELECT pg_advisory_xact_lock(1)");
    subscription.alter("REFRESH PUBLICATION");
    pair.subscriber.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
    // A checkpoint would have the publisher save its slot.
    pair.publisher.execute("INSERT INTO late SELECT generate_series(1, 20)");
    let end = pair.publisher.query("SELECT pg_current_wal_lsn()");
    pair.publisher.wait_until(&format!(
        "SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots WHERE slot_name = 'sub'"
    ));
    subscription.set_workers(4);
    subscription.wait_for_state("applying");
    drop(gate);
    subscription.wait_for_sync();

    pair.publisher.restart(Shutdown::Immediate);
    pair.publisher.execute("INSERT INTO late VALUES (21)");

    subscription.assert_converges();
}

#[test]
fn a_crash_of_the_publisher_does_not_double_what_table_sync_applied() {
    crash_the_publisher_after_table_sync(4);
}

#[test]
fn a_crash_of_the_publisher_does_not_double_what_stock_apply_left_to_table_sync() {
    crash_the_publisher_after_table_sync(0);
}

/// A leader deletes its spools as it exits, perhaps just before a worker opens one.
#[test]
fn a_spool_that_is_gone_restarts_apply_without_an_error() {
    let pair = pair_with_items();
    let subscription = pair.subscription().with("streaming = on, disable_on_error = true").create();
    let leader = subscription.counter("leader_pid");
    let blocker = block_a_worker(&subscription);
    pair.publisher.execute(&insert_items(1, 2000));
    pair.subscriber.wait_for("SELECT count(*) FROM pg_ls_tmpdir()", "1");
    let spool = pair.subscriber.query("SELECT name FROM pg_ls_tmpdir()");

    fs::remove_file(pair.subscriber.data_dir().join("base/pgsql_tmp").join(spool)).unwrap();
    drop(blocker);

    subscription.wait_for_status(&format!("leader_pid <> {leader}"));
    subscription.assert_converges();
}
