//! Changes that find no row.

use pg_test::{Pair, Subscription};

use super::{column_of, serious, wait_for_serious};

fn lose_a_row(subscription: &Subscription) {
    subscription.subscriber.execute("DELETE FROM t WHERE id = 1");
    subscription.publisher.execute("UPDATE t SET val = val + 1");
    subscription.wait_for_catch_up();
}

/// Has the table copied again, by stock's means.
fn copy_again(subscription: &Subscription) {
    subscription.subscriber.execute("TRUNCATE t");
    for action in ["DROP", "ADD"] {
        subscription.publisher.execute(&format!("ALTER PUBLICATION sub {action} TABLE t"));
        subscription.alter("REFRESH PUBLICATION");
    }
    subscription.wait_for_sync();
}

#[test]
fn drift_is_shown_until_the_table_is_copied_again() {
    let pair = Pair::start();
    let subscriber = &*pair.subscriber;
    pair.execute_on_both(
        "CREATE TABLE t (id int PRIMARY KEY, val int) PARTITION BY LIST (id);
         CREATE TABLE t1 PARTITION OF t DEFAULT",
    );
    pair.publisher.execute("INSERT INTO t VALUES (1, 0), (2, 0)");
    let builder = pair.subscription().publication("FOR TABLE t WITH (publish_via_partition_root)");
    let subscription = builder.create();

    lose_a_row(&subscription);
    assert_eq!(serious(subscriber), ["drift t"]);
    let hint = column_of(subscriber, "drift", "hint");
    assert!(hint.contains("verify('sub')") && hint.contains("resync('sub', 'public.t')"), "{hint}");
    copy_again(&subscription);
    wait_for_serious(subscriber, &[]);
    subscription.assert_converges();

    lose_a_row(&subscription);
    assert_eq!(serious(subscriber), ["drift t"]);
    subscription.alter("SET (origin = none)");
    subscription.set_option("conflict_resolution", "apply_remote");
    assert_eq!(column_of(subscriber, "drift", "code"), "");
    subscription.set_option("conflict_resolution", "stock");
    subscriber.execute("SELECT parallel_apply.reset_stats()");
    wait_for_serious(subscriber, &[]);

    if subscriber.major() >= 18 {
        subscription.set_workers(0);
        subscriber.wait_for(
            "SELECT state_reason FROM parallel_apply.status",
            "the subscription has no workers",
        );
        subscriber.execute("SELECT pg_stat_reset_subscription_stats(NULL)");
        wait_for_serious(subscriber, &[]);
        lose_a_row(&subscription);
        wait_for_serious(subscriber, &["drift"]);
        subscription.alter("DISABLE");
        assert_eq!(serious(subscriber), ["drift"]);
        subscription.enable();
        copy_again(&subscription);
        wait_for_serious(subscriber, &[]);
    }
}
