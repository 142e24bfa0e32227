//! Transactions that are prepared on the subscriber when they are prepared on the publisher.

use pg_test::{Config, Pair, Shutdown, Subscription, assert_same_data};

use crate::support::{
    flush_wal, insert_items, pair_with_items, streaming_publisher, wait_for_writers, with_items,
};
use crate::twins::finish_lsn;

const SMALL: u32 = 10;
const STREAMED: u32 = 3000;

fn subscribe(pair: &Pair, streaming: &str) -> Subscription {
    pair.subscription()
        .with(&format!("two_phase = true, streaming = {streaming}, disable_on_error = true"))
        .create()
}

/// Prepares `sql` under the name `gid`, and returns the transaction's id.
fn prepare(pair: &Pair, gid: &str, sql: &str) -> String {
    let end = format!("SELECT pg_current_xact_id(); PREPARE TRANSACTION '{gid}'");
    pair.publisher.begin(sql).query(&end)
}

fn prepared_count(pair: &Pair) -> u32 {
    pair.subscriber.value("SELECT count(*) FROM pg_prepared_xacts")
}

fn prepared_transactions_follow_their_outcome(streaming: &str, rows: u32) {
    let pair = pair_with_items();
    let subscription = subscribe(&pair, streaming);

    for (round, outcome) in (1..).zip(["ROLLBACK", "COMMIT"]) {
        let xid = prepare(&pair, "p", &(insert_items(1, rows) + "; UPDATE item SET val = 1"));
        pair.publisher.execute(&format!("INSERT INTO other VALUES ({round})"));
        subscription.assert_converges();
        assert_eq!(
            pair.subscriber.query("SELECT gid FROM pg_prepared_xacts"),
            pair.subscriber
                .query(&format!("SELECT 'pg_gid_' || oid || '_{xid}' FROM pg_subscription")),
        );

        pair.publisher.execute(&format!("{outcome} PREPARED 'p'"));
        pair.publisher.execute("UPDATE item SET val = val + 10 WHERE id <= 1");
        subscription.assert_converges();
        assert_eq!(prepared_count(&pair), 0);
    }
}

#[test]
fn small_transactions_follow_their_outcome() {
    prepared_transactions_follow_their_outcome("off", SMALL);
}

#[test]
fn spooled_transactions_follow_their_outcome() {
    prepared_transactions_follow_their_outcome("on", STREAMED);
}

#[test]
fn parallel_streams_follow_their_outcome() {
    prepared_transactions_follow_their_outcome("parallel", STREAMED);
}

fn a_prepared_stream_with_savepoints_follows(outcome: &str) {
    let pair = pair_with_items();
    let subscription = subscribe(&pair, "parallel");
    let mut transaction = pair.publisher.begin(&insert_items(1, STREAMED));
    transaction.execute("SAVEPOINT a; INSERT INTO other SELECT generate_series(1, 3000)");
    flush_wal(&pair.publisher);
    wait_for_writers(&pair.subscriber, "other", 1);

    transaction.execute("ROLLBACK TO a; SAVEPOINT b; DELETE FROM item WHERE id % 2 = 0");
    transaction.execute("PREPARE TRANSACTION 'p'");
    subscription.wait_for_catch_up();
    assert_eq!(prepared_count(&pair), 1);

    pair.publisher.execute(&format!("{outcome} PREPARED 'p'"));
    subscription.assert_converges();
    assert_eq!(prepared_count(&pair), 0);
}

#[test]
fn a_stream_is_prepared_without_its_rolled_back_savepoint() {
    a_prepared_stream_with_savepoints_follows("COMMIT");
}

#[test]
fn a_prepared_stream_with_savepoints_is_rolled_back() {
    a_prepared_stream_with_savepoints_follows("ROLLBACK");
}

#[test]
fn prepared_transactions_survive_a_crash_of_both_servers() {
    let pair = pair_with_items();
    let subscription = subscribe(&pair, "parallel");
    prepare(&pair, "streamed", &insert_items(1, STREAMED));
    prepare(&pair, "small", "INSERT INTO other VALUES (1)");
    subscription.wait_for_catch_up();

    pair.subscriber.stop(Shutdown::Immediate);
    pair.publisher.restart(Shutdown::Immediate);
    pair.subscriber.start_again();
    assert_eq!(prepared_count(&pair), 2);
    pair.publisher.psql("COMMIT PREPARED 'streamed'; ROLLBACK PREPARED 'small';");
    pair.publisher.execute("INSERT INTO other VALUES (1)");

    subscription.assert_converges();
    assert_eq!(prepared_count(&pair), 0);
}

/// A new walsender decodes a prepared transaction again. If it then runs short of memory it
/// streams that transaction, and ends the stream with nothing but the decision.
#[test]
fn a_prepared_transaction_that_is_streamed_again_leaves_nothing_behind() {
    let pair = pair_with_items();
    pair.execute_on_both("CREATE TABLE keyless (id int)");
    let subscription = subscribe(&pair, "parallel");
    let spools = "SELECT count(*) FROM pg_ls_tmpdir()";

    for (streaming, outcome) in [("parallel", "COMMIT"), ("parallel", "ROLLBACK"), ("on", "COMMIT")]
    {
        // Neither transaction fills the walsender's memory alone, and this is the larger one.
        prepare(&pair, "p", "INSERT INTO keyless SELECT generate_series(1, 400)");
        subscription.wait_for_catch_up();
        subscription.disable();
        subscription.alter(&format!("SET (streaming = {streaming})"));
        subscription.enable();
        pair.publisher.execute("INSERT INTO keyless SELECT generate_series(1, 200)");
        subscription.wait_for_catch_up();
        assert_eq!(pair.subscriber.query(spools), "1", "the publisher streams it again");
        wait_for_writers(&pair.subscriber, "keyless", (streaming == "parallel").into());

        pair.publisher.execute(&format!("{outcome} PREPARED 'p'"));

        subscription.assert_converges();
        wait_for_writers(&pair.subscriber, "keyless", 0);
        pair.subscriber.wait_for(spools, "0");
    }
}

#[test]
fn stock_and_parallel_apply_finish_each_others_transactions() {
    let pair = pair_with_items();
    let subscription = subscribe(&pair, "off");
    prepare(&pair, "by parallel", "INSERT INTO item VALUES (1)");
    subscription.wait_for_catch_up();

    subscription.set_workers(0);
    subscription.wait_for_state("stock");
    pair.publisher.execute("COMMIT PREPARED 'by parallel'");
    prepare(&pair, "by stock", "INSERT INTO item VALUES (2)");
    subscription.wait_for_catch_up();
    assert_same_data(&pair.publisher, &pair.subscriber);

    subscription.set_workers(4);
    subscription.wait_for_state("applying");
    pair.publisher.execute("COMMIT PREPARED 'by stock'");
    subscription.assert_converges();
    assert_eq!(prepared_count(&pair), 0);
}

#[test]
fn transactions_prepared_before_two_phase_took_effect_are_settled() {
    let pair = pair_with_items();
    let subscription =
        pair.subscription().with("two_phase = true, disable_on_error = true").create_disabled();
    // The copy holds two_phase in its pending state for as long as this row is in doubt.
    let mut blocker = pair.subscriber.begin("INSERT INTO item VALUES (0)");
    subscription.enable();
    pair.subscriber.wait_until(&format!(
        "SELECT count(*) = 1 AND (SELECT count(*) = 1 FROM pg_subscription_rel WHERE srsubstate = 'r')
         FROM pg_stat_activity WHERE {} = ANY (pg_blocking_pids(pid))",
        blocker.pid()
    ));
    prepare(&pair, "kept", "INSERT INTO other VALUES (1)");
    prepare(&pair, "dropped", "INSERT INTO other VALUES (2)");
    pair.publisher.execute("INSERT INTO other VALUES (3)");
    subscription.wait_for_catch_up();

    drop(blocker);
    subscription.wait_for_sync();
    pair.publisher.psql("COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'dropped';");

    subscription.assert_converges();
    assert_eq!(prepared_count(&pair), 0);
}

#[test]
fn a_prepare_that_fails_is_repeated_once_it_can_succeed() {
    let subscriber = Config::preloaded().set("max_prepared_transactions", 0);
    let pair = with_items(Pair::with(streaming_publisher(), subscriber));
    let subscription = pair.subscription().with("two_phase = true, streaming = parallel").create();

    prepare(&pair, "p", &insert_items(1, STREAMED));
    pair.subscriber.log().wait_for("prepared transactions are disabled");
    pair.publisher.execute("COMMIT PREPARED 'p'");
    pair.subscriber.set("max_prepared_transactions", 1);
    pair.subscriber.restart(Shutdown::Fast);

    subscription.assert_converges();
}

#[test]
fn skip_passes_over_a_prepared_transaction() {
    let pair = pair_with_items();
    let subscription = subscribe(&pair, "off");
    pair.subscriber.execute("ALTER TABLE other ADD CHECK (id > 0)");

    prepare(&pair, "p", "INSERT INTO other VALUES (1), (-1)");
    let log = pair.subscriber.log();
    log.wait_for("has been disabled because of an error");
    pair.publisher.psql("COMMIT PREPARED 'p'; INSERT INTO other VALUES (2);");
    subscription.alter(&format!("SKIP (lsn = '{}')", finish_lsn(&log.wait_for("finished at"))));
    subscription.enable();

    subscription.wait_for_catch_up();
    assert_eq!(pair.subscriber.query("SELECT id FROM other"), "2");
    pg_test::assert_indexes_are_whole(&pair.subscriber);
    assert_eq!(prepared_count(&pair), 0);
    subscription.assert_applied_by_extension();
}
