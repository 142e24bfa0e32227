//! Workers run side by side, and readers still see whole transactions in the publisher's order.

use pg_test::{Pair, wait_until};

use crate::support::{
    assert_balanced, block_a_worker, commit_each, pair_with_deadlock_timeout, pair_with_items,
    steady_load, wait_for_blocked_worker, wait_for_receipt, wait_for_writers, waits_of_workers,
    watch_balance,
};

fn pgbench_stays_balanced(groups: &str) {
    let pair = Pair::start();
    pair.init_pgbench(2);
    let subscription = pair.subscription().option("group_transactions", groups).create();

    subscription.disable();
    pair.publisher.pgbench(&["--no-vacuum", "--client=4", "--transactions=1500"]);
    let load = steady_load(&pair.publisher);
    subscription.enable();
    watch_balance(&pair.subscriber, 7000);
    load.finish_pgbench();

    subscription.assert_converges();
    subscription.assert_no_apply_error();
    let busy =
        subscription.select("count(*) FILTER (WHERE changes > 0) > 1", "parallel_apply.workers");
    pair.subscriber.wait_until(&busy);
    assert_balanced(&pair.subscriber);
}

#[test]
fn pgbench_stays_balanced_in_groups() {
    pgbench_stays_balanced("on");
}

#[test]
fn pgbench_stays_balanced_without_groups() {
    pgbench_stays_balanced("off");
}

#[test]
fn independent_transactions_appear_in_order() {
    let pair = pair_with_items();
    let subscription = pair.subscription().option("group_transactions", "off").create();
    subscription.disable();
    // A slow transaction now and then gives its successors the chance to overtake it.
    pair.subscriber.execute(
        "CREATE FUNCTION slow(id int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS
           $$ BEGIN IF id % 20 = 0 THEN PERFORM pg_sleep(0.01); END IF; RETURN true; END $$;
         ALTER TABLE other ADD CHECK (slow(id))",
    );
    commit_each(&pair.publisher, 3000, "INSERT INTO other VALUES (i)");

    subscription.enable();
    let mut reader = pair.subscriber.session();
    wait_until("all rows", || {
        let row = reader.query("SELECT count(*), coalesce(max(id), 0) FROM other");
        let (count, highest) = row.split_once('|').unwrap();
        assert_eq!(count, highest, "a transaction overtook an earlier one");
        count == "3000"
    });
    subscription.assert_converges();
}

#[test]
fn a_later_transaction_is_applied_beside_a_blocked_one_but_commits_after_it() {
    let pair = pair_with_deadlock_timeout("1h");
    let subscription = pair.subscription().create();
    let blocker = block_a_worker(&subscription);

    pair.publisher.execute("INSERT INTO other SELECT generate_series(1, 100)");
    wait_for_writers(&pair.subscriber, "other", 1);
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM other"), "0");

    drop(blocker);
    subscription.assert_converges();
}

fn changes_of_one_row_wait_for_each_other(groups: &str) {
    let pair = pair_with_deadlock_timeout("1h");
    pair.publisher.execute("INSERT INTO other VALUES (0)");
    let subscription = pair.subscription().option("group_transactions", groups).create();
    let mut blocker = pair.subscriber.begin("SELECT FROM item FOR UPDATE");

    // The first is held up before it gets to the row, so no lock keeps the second from it.
    pair.publisher.execute("UPDATE item SET val = 1; UPDATE other SET val = 1");
    wait_for_blocked_worker(&pair.subscriber, &mut blocker);
    pair.publisher.execute("UPDATE other SET val = 2");
    assert_eq!(waits_of_workers(&pair.subscriber, 2), ["dependency", "lock"]);
    assert_eq!(pair.subscriber.query("SELECT xmax FROM other"), "0", "the row was written to");

    commit_each(&pair.publisher, 50, "UPDATE other SET id = i, val = val * 3 % 1009 + i");
    wait_for_receipt(&subscription);
    drop(blocker);
    subscription.assert_converges();
    subscription.assert_no_apply_error();
    assert_eq!(subscription.counter("retries"), 0);
}

#[test]
fn changes_of_one_row_wait_for_each_other_in_groups() {
    changes_of_one_row_wait_for_each_other("on");
}

#[test]
fn changes_of_one_row_wait_for_each_other_without_groups() {
    changes_of_one_row_wait_for_each_other("off");
}
