//! The two sides meet at one position while the publisher writes.

use pg_test::{Config, Database, Installation, Pair, Pending, Subscription};

use super::{AT_GATE, assert_all_equal, close_gate, verify, verify_one};
use crate::support::{insert_items, streaming_publisher, with_items};

fn verify_under_load(pair: &Pair, subscription: &Subscription) {
    pair.subscriber.execute("UPDATE pgbench_accounts SET filler = 'planted' WHERE aid = 0");
    let run = |options: &[&str]| {
        pair.publisher
            .spawn_pgbench(&[&["-n", "--client=3", "--rate=300", "--time=3600"], options].concat())
    };
    let asynchronous = format!("{} options='-c synchronous_commit=off'", pair.publisher.conninfo());
    let loads = [run(&[]), run(&[&asynchronous])];
    for _ in 0..if pg_test::is_soak() { 200 } else { 4 } {
        let seen = subscription.counter("transactions");
        subscription.wait_for_status(&format!("transactions > {seen}"));
        assert_eq!(
            verify(&pair.subscriber),
            [
                r#"pgbench_accounts differs changed{"aid": 0}"#,
                "pgbench_branches equal",
                "pgbench_history equal",
                "pgbench_tellers equal"
            ]
        );
    }
    loads.into_iter().for_each(|load| _ = load.finish_pgbench());
    subscription.assert_applied_by_extension();
}

/// With few accounts, so that most of the time goes into meeting.
fn small_pgbench(pair: &Pair) {
    for node in [&pair.publisher, &pair.subscriber] {
        node.pgbench(&["-i", "-I", "dtp"]);
    }
    pair.publisher.execute(
        "INSERT INTO pgbench_branches VALUES (1, 0);
         INSERT INTO pgbench_tellers SELECT generate_series(1, 10), 1, 0;
         INSERT INTO pgbench_accounts SELECT generate_series(0, 100000, 20), 1, 0",
    );
}

#[test]
fn under_load_from_13() {
    let old = Config::stock().installation(Installation::of_major(13));
    let pair = Pair::with(old, Config::preloaded());
    small_pgbench(&pair);
    verify_under_load(&pair, &pair.subscription().create());
}

#[test]
fn under_load_with_synchronous_replication() {
    let pair = Pair::start();
    small_pgbench(&pair);
    let subscription = pair.subscription().with("synchronous_commit = local").create();
    require_standby(&pair, "sub");
    verify_under_load(&pair, &subscription);
}

fn require_standby(pair: &Pair, name: &str) {
    pair.publisher.set("synchronous_standby_names", name);
    pair.publisher.reload();
    // The checkpointer is the one to tell commits that they must wait.
    pair.publisher.execute("CHECKPOINT");
}

/// Commits `sql` in the publisher's log, but leaves it invisible until [`release`].
fn commit_unseen(publisher: &Database, sql: &str) -> Pending {
    let mut session = publisher.session();
    let pid = session.pid();
    let pending = session.spawn(sql);
    publisher
        .wait_for(&format!("SELECT wait_event FROM pg_stat_activity WHERE pid = {pid}"), "SyncRep");
    pending
}

fn release(publisher: &Database) {
    publisher.execute(
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
    );
}

#[test]
fn commits_that_overtake_each_other_raise_no_alarm() {
    let publisher = streaming_publisher().set("max_prepared_transactions", 2);
    let pair =
        with_items(Pair::with(publisher, Config::preloaded().set("max_prepared_transactions", 2)));
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    let subscription = pair.subscription().with("two_phase, streaming = parallel").create();
    publisher.execute(&format!("BEGIN; {}; PREPARE TRANSACTION 'open'", insert_items(1, 2)));
    publisher.execute(&format!("BEGIN; {}; PREPARE TRANSACTION 'late'", insert_items(3, 4)));
    let _running = publisher.begin(&insert_items(10_000, 12_000));
    require_standby(&pair, "absent");
    let seen = |sql: &str| publisher.execute(&format!("SET synchronous_commit = local; {sql}"));

    // The leader's patience runs out on a slow machine, and then it is tried again.
    let result = pg_test::wait_for("the commits to arrive during a stop", || {
        let first: u32 = publisher.value("SELECT max(id) + 100 FROM item");
        let gate = close_gate(&pair, "verify_stop");
        let call =
            subscriber.session().spawn(&verify_one("item", "result, reason, publisher_rows"));
        subscriber.wait_until(AT_GATE);
        let mut unseen = vec![commit_unseen(publisher, &insert_items(first, first))];
        seen(&insert_items(first + 1, first + 1));
        unseen.push(commit_unseen(publisher, "UPDATE item SET val = val + 1 WHERE id = 0"));
        seen(&insert_items(first + 2, first + 2));
        let expected = format!("equal||{}", publisher.query("SELECT count(*) FROM item"));
        drop(gate);
        let rows = call.try_wait().1.unwrap();
        release(publisher);
        unseen.into_iter().for_each(|pending| _ = pending.wait());
        if rows[0].starts_with("not compared") {
            Err(rows[0].clone())
        } else {
            Ok((rows, expected))
        }
    });
    assert_eq!(result.0, [result.1]);

    // A commit that is applied and stays invisible leaves no snapshot to meet at.
    let stuck = commit_unseen(publisher, "COMMIT PREPARED 'late'");
    subscriber.wait_until("SELECT count(*) = 2 FROM item WHERE id IN (3, 4)");
    let reason = subscriber.query(&verify_one("item", "reason"));
    assert!(reason.contains("still invisible on the publisher"), "{reason}");
    release(publisher);
    stuck.wait();
    assert_eq!(subscriber.query(&verify_one("item", "result")), "equal");
    subscription.assert_applied_by_extension();
}

#[test]
fn a_stalled_caller_holds_apply_only_for_a_moment_and_a_truncate_is_no_difference() {
    let pair = with_items(Pair::start());
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    let subscription = pair.subscription().create();

    for (point, change) in
        [("verify_stop", "UPDATE item SET val = 1"), ("verify_before_lock", "TRUNCATE item")]
    {
        let gate = close_gate(&pair, point);
        let call = subscriber
            .session()
            .spawn(&verify_one("item", "result, publisher_rows, subscriber_rows"));
        subscriber.wait_until(AT_GATE);
        publisher.execute(&format!(
            "{change}; INSERT INTO item SELECT max(id) + 1 FROM (TABLE item UNION VALUES (5, 0)) i"
        ));
        subscription.assert_converges();
        drop(gate);
        let count = publisher.query("SELECT count(*) FROM item");
        assert_eq!(call.try_wait().1.unwrap(), [format!("equal|{count}|{count}")], "{point}");
    }

    let calls = [(); 3].map(|()| subscriber.session().spawn(&verify_one("item", "result")));
    assert!(calls.into_iter().all(|call| call.try_wait().1.unwrap() == ["equal"]));
    assert_all_equal(subscriber, 2);
}
