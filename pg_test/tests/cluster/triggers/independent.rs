//! Under `independent`, triggers fire ahead of their turn, in order for each key, and count once.

use pg_test::Subscription;

use super::{FIRED, assert_converges, audited, audited_pair, trigger};
use crate::support::{
    as_backlog, block_a_worker, commit_each, wait_for_blocked_worker, wait_for_receipt,
    wait_for_writers, waits_of_workers,
};

const FAILPOINTS: &str = "parallel_apply.failpoints";

/// Creates `count_change()`, which adds to the one row of `counter`, with `handler` for its errors.
fn counter(handler: &str) -> String {
    format!(
        "CREATE TABLE counter AS SELECT 0 AS changes;
         CREATE FUNCTION count_change() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN
           UPDATE public.counter SET changes = changes + 1;
           RETURN NULL;
         {handler}
         END $$;
         {}",
        trigger("account", "AFTER INSERT OR UPDATE", "count_change")
    )
}

fn assert_counted(subscription: &Subscription, changes: u32) {
    assert_converges(subscription);
    let counts = "SELECT changes, (SELECT count(*) FROM audit) FROM counter";
    assert_eq!(subscription.subscriber.query(counts), format!("{changes}|{changes}"));
}

#[test]
fn keys_overtake_each_other_but_each_change_fires_once_and_in_order() {
    let pair = audited_pair("independent");
    let subscription = pair.subscription().create();
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);

    let blocker = block_a_worker(&subscription);
    for (writers, id) in [(1, 0), (2, 1)] {
        publisher.execute(&format!("INSERT INTO account VALUES ({id})"));
        wait_for_writers(subscriber, "audit", writers);
    }
    publisher.execute("UPDATE account SET val = 1 WHERE id = 0");
    let waits = ["commit order", "commit order", "dependency", "lock"];
    assert_eq!(waits_of_workers(subscriber, 4), waits);
    assert_eq!(subscriber.query(FIRED), "2");
    drop(blocker);
    assert_converges(&subscription);
    assert_eq!(audited(subscriber, "id, val"), ["0|0", "1|0", "0|1"]);

    // From here on all triggers want one row, which a later transaction often gets first.
    subscriber.execute(&format!("TRUNCATE audit; {}", counter("")));
    let bump = "INSERT INTO account VALUES (10 + i % 5, 1)
                ON CONFLICT (id) DO UPDATE SET val = account.val + 1";
    // In a backlog, each may have come to be the oldest by the time that it ends. This one cannot.
    subscriber.set(FAILPOINTS, "ahead=error");
    subscriber.reload();
    let blocker = block_a_worker(&subscription);
    commit_each(publisher, 1, &format!("{bump}; {bump}"));
    subscriber.log().wait_for("failpoint ahead=error reached");
    drop(blocker);
    let mut changes = 2;
    assert_counted(&subscription, changes);
    for failpoints in ["", "ahead=error", "deal=always"] {
        subscriber.set(FAILPOINTS, failpoints);
        subscriber.reload();
        as_backlog(&subscription, "account", |publisher| {
            commit_each(publisher, 40, &format!("{bump}; {bump}"));
        });
        changes += 80;
        assert_counted(&subscription, changes);
    }
    assert!(subscriber.value::<u32>(FIRED) > 3 + changes, "no trigger was rolled back");
    let out_of_order = "SELECT count(*) FILTER (WHERE val <> place)
                        FROM (SELECT val, rank() OVER (PARTITION BY id ORDER BY position) AS place
                              FROM audit) ranked";
    assert_eq!(subscriber.query(out_of_order), "0");
    let commits = "SELECT count(DISTINCT xmin::text) FROM audit";
    assert_eq!(subscriber.value::<u32>(commits), changes / 2);
}

/// A request to yield is a cancel, which stock apply never gets.
#[test]
fn a_trigger_that_catches_a_cancel_loses_nothing() {
    let pair = audited_pair("independent");
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    // The leader asks again for as long as the earlier transaction is blocked, so it outlasts that.
    subscriber.execute(&counter(
        "EXCEPTION WHEN query_canceled THEN
           RAISE LOG 'the trigger was canceled';
           LOOP
             BEGIN
               IF (SELECT val FROM public.item) > 0 THEN RETURN NULL; END IF;
               PERFORM pg_sleep(0.01);
             EXCEPTION WHEN query_canceled THEN
             END;
           END LOOP;",
    ));
    subscriber.set("deadlock_timeout", "200ms");
    subscriber.reload();
    let subscription = pair.subscription().create();
    let mut holder = subscriber.begin("SELECT FROM counter FOR UPDATE");
    let blocker = block_a_worker(&subscription);

    publisher.execute("INSERT INTO account VALUES (1)");
    subscriber.log().wait_for("the trigger was canceled");
    drop(blocker);
    wait_for_blocked_worker(subscriber, &mut holder);
    drop(holder);

    assert_counted(&subscription, 1);
}

/// A BEFORE trigger fires before its row has had to wait for the prepared transaction.
#[test]
fn a_trigger_sees_what_a_prepared_transaction_did_to_its_key() {
    let pair = audited_pair("independent");
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    subscriber.execute(&format!(
        "DROP TRIGGER note ON account;
         CREATE FUNCTION number() RETURNS trigger LANGUAGE plpgsql AS $$
         DECLARE own int := coalesce(NEW.id, OLD.id);
         BEGIN
           INSERT INTO public.audit (id, val) SELECT own, count(*) FROM public.audit WHERE id = own;
           RETURN coalesce(NEW, OLD);
         END $$;
         {}",
        trigger("account", "BEFORE INSERT OR DELETE", "number")
    ));
    let subscription = pair.subscription().with("two_phase = true").create();
    publisher.execute("INSERT INTO account VALUES (1)");
    publisher.execute("BEGIN; DELETE FROM account; PREPARE TRANSACTION 'one'");
    subscription.wait_for_catch_up();
    let blocker = block_a_worker(&subscription);

    publisher.execute("COMMIT PREPARED 'one'");
    wait_for_receipt(&subscription);
    waits_of_workers(subscriber, 2);
    publisher.execute("INSERT INTO account VALUES (1)");
    waits_of_workers(subscriber, 3);
    drop(blocker);

    assert_converges(&subscription);
    assert_eq!(audited(subscriber, "val"), ["0", "1", "2"]);
}
