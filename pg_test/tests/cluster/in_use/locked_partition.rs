//! A lock on a partition that gets no changes is nothing to apply.

use pg_test::Pair;

use crate::support::{as_backlog, commit_each};

#[test]
fn the_other_partitions_are_still_applied_in_groups() {
    let pair = Pair::start();
    pair.publisher.execute("CREATE TABLE t (id int PRIMARY KEY)");
    pair.subscriber.execute(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE idle PARTITION OF t FOR VALUES FROM (MINVALUE) TO (0);
         CREATE TABLE rest PARTITION OF t FOR VALUES FROM (0) TO (MAXVALUE)",
    );
    let subscription = pair.subscription().with("copy_data = false").create_disabled();
    let _locker = pair.subscriber.begin("LOCK idle");

    subscription.enable();
    as_backlog(&subscription, "rest", |publisher| {
        commit_each(publisher, 1000, "INSERT INTO t VALUES (i)");
    });

    subscription.wait_for_status("transactions = 1000");
    assert_eq!(subscription.status("commits < 500"), "t");
    assert_eq!(pair.subscriber.query("SELECT class FROM parallel_apply.tables"), "free");
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM rest"), "1000");
}
