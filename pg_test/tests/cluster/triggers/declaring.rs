//! What holds for both declarations, and how one takes effect in the processes that are running.

use pg_test::{Pair, Subscription};

use super::{AUDIT, FIRED, assert_converges, audited, audited_pair, trigger};
use crate::support::{
    apply_pids, block_a_worker, declare_triggers, pair_with_deadlock_timeout, wait_for_receipt,
    wait_for_writers, waits_of_workers,
};

/// Inserts a row into `table` behind a blocked transaction, and fails unless apply then does what
/// `triggers` allows.
#[track_caller]
fn assert_treated_as(subscription: &Subscription, table: &str, triggers: &str) {
    let Subscription { publisher, subscriber, .. } = subscription;
    let before: u32 = subscriber.value(FIRED);
    let blocker = block_a_worker(subscription);
    publisher.execute(&format!("INSERT INTO {table} SELECT count(*) FROM {table}"));
    wait_for_receipt(subscription);

    let (waits, fired) = match triggers {
        "serial" => (&["lock"][..], 0),
        "ordered" => (&["dependency", "lock"][..], 0),
        _ => (&["commit order", "lock"][..], 1),
    };
    assert_eq!(waits_of_workers(subscriber, waits.len()), waits, "{table} as {triggers}");
    assert_eq!(subscriber.value::<u32>(FIRED), before + fired, "{table} as {triggers}");
    drop(blocker);
    subscription.wait_for_catch_up();
    assert_eq!(subscriber.value::<u32>(FIRED), before + 1, "{table} as {triggers}");
}

/// None of the published tables `leaf`, `loose` and `whole` has partitions on the publisher.
fn pair_with_partitions() -> Pair {
    let pair = pair_with_deadlock_timeout("1h");
    pair.execute_on_both(
        "CREATE TABLE leaf (LIKE item INCLUDING ALL);
         CREATE TABLE loose (LIKE item INCLUDING ALL)",
    );
    pair.publisher.execute("CREATE TABLE whole (LIKE item INCLUDING ALL)");
    pair.subscriber.execute(&format!(
        "CREATE TABLE root (LIKE item INCLUDING ALL) PARTITION BY RANGE (id);
         CREATE TABLE middle PARTITION OF root DEFAULT PARTITION BY RANGE (id);
         ALTER TABLE middle ATTACH PARTITION leaf DEFAULT;
         CREATE TABLE whole (LIKE item INCLUDING ALL) PARTITION BY RANGE (id);
         CREATE TABLE part PARTITION OF whole DEFAULT;
         {AUDIT} {}",
        ["root", "loose", "whole"].map(|table| trigger(table, "AFTER INSERT", "note")).concat()
    ));
    pair
}

#[test]
fn a_change_of_the_option_needs_no_restart() {
    let pair = pair_with_partitions();
    let (subscription, subscriber) = (pair.subscription().create(), &pair.subscriber);
    subscription.wait_for_status("workers_running = 4");
    let pids = apply_pids(subscriber);
    let set = |table, triggers| declare_triggers(subscriber, table, triggers);
    let reset = |table| {
        subscriber.execute(&format!("SELECT parallel_apply.reset_table_option('{table}')"));
    };
    let expect = |table, triggers| assert_treated_as(&subscription, table, triggers);

    expect("leaf", "serial");
    set("root", "independent");
    expect("leaf", "independent");
    set("middle", "ordered");
    expect("leaf", "ordered");
    set("leaf", "independent");
    expect("leaf", "independent");
    reset("leaf");
    expect("leaf", "ordered");
    subscriber.execute("SECURITY LABEL FOR parallel_apply ON TABLE middle IS NULL");
    expect("leaf", "independent");

    expect("loose", "serial");
    subscriber.execute(
        "ALTER TABLE root DETACH PARTITION middle;
         CREATE TRIGGER note AFTER INSERT ON leaf FOR EACH ROW EXECUTE FUNCTION note();
         ALTER TABLE leaf ENABLE ALWAYS TRIGGER note;
         DROP TRIGGER note ON loose;
         ALTER TABLE root ATTACH PARTITION loose DEFAULT",
    );
    expect("loose", "independent");
    expect("leaf", "serial");

    set("whole", "independent");
    expect("whole", "independent");
    set("part", "ordered");
    expect("whole", "ordered");
    reset("part");
    expect("whole", "independent");
    reset("whole");
    expect("whole", "serial");

    assert_converges(&subscription);
    assert_eq!(apply_pids(subscriber), pids);
}

#[test]
fn now_follows_the_commit_order_and_is_one_for_all_triggers_of_a_transaction() {
    let pair = audited_pair("ordered");
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    subscriber.execute("ALTER TABLE audit ADD time timestamptz DEFAULT now()");
    let subscription = pair.subscription().option("group_transactions", "off").create();

    for (id, triggers) in [(1, "ordered"), (3, "independent")] {
        declare_triggers(subscriber, "account", triggers);
        subscriber.execute("TRUNCATE audit");
        let blocker = block_a_worker(&subscription);
        publisher.execute(&format!("UPDATE item SET val = 0; INSERT INTO account VALUES ({id})"));
        waits_of_workers(subscriber, 2);
        // This one begins before the last, which waits before its first row.
        publisher.execute(&format!(
            "INSERT INTO other VALUES ({id});
             INSERT INTO account VALUES ({id} + 1); UPDATE account SET val = 1 WHERE id = {id}"
        ));
        wait_for_writers(subscriber, "other", 1);
        drop(blocker);

        assert_converges(&subscription);
        assert_eq!(audited(subscriber, "dense_rank() OVER (ORDER BY time)"), ["1", "2", "2"]);
    }
}

#[test]
fn no_declaration_covers_the_trigger_of_a_foreign_key() {
    let pair = audited_pair("independent");
    let subscriber = &pair.subscriber;
    let _subscription = pair.subscription().create();
    subscriber
        .execute("ALTER TABLE other ADD FOREIGN KEY (id) REFERENCES account ON DELETE CASCADE");
    let class = "SELECT class FROM parallel_apply.tables WHERE relid = 'account'::regclass";
    let enable = subscriber.query(
        "SELECT format('ALTER TABLE account ENABLE ALWAYS TRIGGER %I', tgname) FROM pg_trigger
         WHERE tgfoid = '\"RI_FKey_cascade_del\"'::regproc",
    );
    subscriber.execute(&enable);
    assert_eq!(subscriber.query(class), "serial");

    subscriber.execute(&subscriber.query(
        "SELECT substring(hint FROM 'ALTER TABLE [^,]*') FROM parallel_apply.diagnose()
         WHERE problem ~ 'serial'",
    ));
    assert_eq!(subscriber.query(class), "keyed");
}
