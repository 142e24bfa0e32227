//! Sessions on the subscriber get in the way of workers. Apply never hangs, and can be stopped.

use fastrand::Rng;
use pg_test::{Config, Pair, SqlState, Subscription, is_soak, seeds};

use super::ledger::Mode;
use super::rig::Rig;
use crate::support::{
    block_a_worker, flush_wal, pair_with_deadlock_timeout, pair_with_items,
    wait_for_blocked_worker, wait_for_no_apply_process, wait_for_writers,
};

fn subscribe(pair: &Pair) -> Subscription {
    pair.publisher.execute("INSERT INTO other VALUES (1), (2)");
    let builder = pair.subscription().with("streaming = parallel, disable_on_error = true");
    builder.option("group_transactions", "off").create()
}

fn wait_for_blocked_session(pair: &Pair) {
    pair.subscriber.wait_until(
        "SELECT count(*) = 1 FROM pg_stat_activity
         WHERE backend_type = 'client backend' AND wait_event_type = 'Lock'",
    );
}

#[test]
fn a_worker_that_loses_a_deadlock_applies_its_transaction_again() {
    let pair = pair_with_deadlock_timeout("100ms");
    let subscription = subscribe(&pair);
    let mut gate = pair.subscriber.begin("SELECT FROM item FOR UPDATE");
    let local = pair
        .subscriber
        .begin("SET deadlock_timeout = '1h'; SELECT FROM other WHERE id = 2 FOR UPDATE");
    pair.publisher.execute(
        "UPDATE other SET val = 1 WHERE id = 1;
         UPDATE item SET val = 1;
         UPDATE other SET val = 1 WHERE id = 2",
    );
    wait_for_blocked_worker(&pair.subscriber, &mut gate);
    let local = local.spawn("SELECT FROM other WHERE id = 1 FOR UPDATE; COMMIT");
    wait_for_blocked_session(&pair);

    drop(gate);

    local.wait();
    subscription.assert_converges();
    assert!(subscription.counter("retries") > 0);
}

#[test]
fn a_session_that_loses_a_deadlock_lets_apply_go_on() {
    let pair = pair_with_deadlock_timeout("1h");
    let subscription = subscribe(&pair);
    let mut local =
        pair.subscriber.begin("SET deadlock_timeout = '10ms'; SELECT FROM item FOR UPDATE");
    pair.publisher.execute("UPDATE other SET val = 1; UPDATE item SET val = 1");
    wait_for_blocked_worker(&pair.subscriber, &mut local);

    let error = local.error("SELECT FROM other FOR UPDATE");

    assert_eq!(error.code(), &SqlState::T_R_DEADLOCK_DETECTED);
    subscription.assert_converges();
}

/// Oldest worker -> session -> later worker -> (commit order) oldest worker. Under stock apply the
/// later transaction would not have begun, so nobody may get an error.
#[test]
fn a_later_worker_gives_way_to_a_session_that_blocks_the_oldest() {
    let pair = pair_with_deadlock_timeout("1h");
    let subscription = subscribe(&pair);
    for statement in ["SELECT FROM other FOR UPDATE", "ALTER TABLE other ADD COLUMN extra int"] {
        let local = block_a_worker(&subscription);
        pair.publisher.execute("UPDATE other SET val = val + 1");
        wait_for_writers(&pair.subscriber, "other", 1);

        local.spawn(&format!("{statement}; COMMIT")).wait();

        subscription.assert_converges();
    }
    assert!(subscription.counter("retries") >= 2);
}

/// Oldest worker -> queued DDL -> the worker of a stream whose end comes later.
#[test]
fn an_open_stream_gives_way_to_ddl_that_blocks_the_oldest() {
    let pair = pair_with_items();
    let subscription = subscribe(&pair);
    let mut stream = pair.publisher.begin("INSERT INTO other SELECT generate_series(10, 2000)");
    flush_wal(&pair.publisher);
    wait_for_writers(&pair.subscriber, "other", 1);
    let ddl = pair.subscriber.session().spawn("ALTER TABLE other ADD COLUMN extra int");
    wait_for_blocked_session(&pair);

    pair.publisher.execute("INSERT INTO other VALUES (3)");

    ddl.wait();
    subscription.assert_converges();
    stream.execute("COMMIT");
    subscription.assert_converges();
}

#[test]
fn apply_can_be_stopped_whatever_lock_it_waits_for() {
    let pair = pair_with_items();
    let subscription = subscribe(&pair);
    for lock in ["LOCK other", "LOCK other IN SHARE MODE", "REINDEX INDEX other_pkey"] {
        let mut local = pair.subscriber.begin(lock);
        pair.publisher.execute("UPDATE other SET val = val + 1");
        // The second round meets the lock with processes that know nothing of the table yet.
        for _ in 0..2 {
            wait_for_blocked_worker(&pair.subscriber, &mut local);
            subscription.disable();
            wait_for_no_apply_process(&pair.subscriber);
            subscription.enable();
        }
        drop(local);
        subscription.assert_converges();
    }
}

#[test]
fn random_locks_and_ddl_never_stop_apply() {
    for seed in seeds(1, 1) {
        let config = Config::preloaded().set("deadlock_timeout", "200ms");
        // With `two_phase`, DDL behind a prepared transaction would stop stock apply for good too.
        let rig = Rig::with(Mode::TableSync, seed, config);
        let mut rng = Rng::with_seed(seed);
        for _ in 0..if is_soak() { 100 } else { 12 } {
            let sessions = [(); 3].map(|()| rig.pair.subscriber.session().spawn(&meddle(&mut rng)));
            for session in sessions {
                if let (_, Err(error)) = session.try_wait() {
                    assert_eq!(error.code(), Some(&SqlState::T_R_DEADLOCK_DETECTED), "{error:?}");
                }
            }
            rig.assert_recovers(false);
        }
        rig.finish();
    }
}

fn meddle(rng: &mut Rng) -> String {
    let step = |rng: &mut Rng| {
        let table = rng.choice(["journal", "echo", "account", "sheet"]).unwrap();
        match rng.u32(..7) {
            0..3 => format!("SELECT FROM account WHERE id % 5 = {} FOR UPDATE", rng.u32(..5)),
            3 => format!("SELECT FROM sheet WHERE line = {} FOR SHARE", rng.u32(1..=80)),
            4 => format!("LOCK {table} IN SHARE MODE"),
            5 => format!("ALTER TABLE {table} ADD extra int; ALTER TABLE {table} DROP extra"),
            _ => format!("REINDEX TABLE {table}"),
        }
    };
    match rng.u32(..8) {
        0 => "VACUUM FULL account".to_owned(),
        1 => "REINDEX INDEX CONCURRENTLY sheet_pkey".to_owned(),
        _ => format!("{}; SELECT pg_sleep(0.05); {}", step(rng), step(rng)),
    }
}
