//! What keeps an update or a delete from being sent, or its row from being found.

use pg_test::{Pair, Subscription, assert_same_tables};

use super::{column_of, mend_all, serious, wait_for_serious};

#[test]
fn identities_and_keys_are_mended_on_the_side_that_lacks_them() {
    let pair = Pair::start();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    pair.execute_on_both(
        "CREATE TYPE spot AS (at point[]);
         CREATE TABLE bare (id int, val int); CREATE TABLE muted (id int PRIMARY KEY, val int);
         CREATE TABLE unkeyed (id int, val int); CREATE TABLE rekeyed (id int, val int);
         CREATE TABLE doc (id int, val int, body spot); CREATE TABLE keyed_doc (id int PRIMARY KEY, body json);
         CREATE TABLE part (id int, val int) PARTITION BY LIST (id);
         CREATE TABLE part_1 PARTITION OF part FOR VALUES IN (1); CREATE TABLE part_2 PARTITION OF part DEFAULT;
         CREATE TABLE filtered (id int PRIMARY KEY, val int);
         CREATE TABLE listed (id int PRIMARY KEY, val int); CREATE TABLE appended (id int, body json)",
    );
    publisher.execute(
        "ALTER TABLE muted REPLICA IDENTITY NOTHING; ALTER TABLE part_2 REPLICA IDENTITY FULL;
         ALTER TABLE unkeyed ADD PRIMARY KEY (id); ALTER TABLE rekeyed ADD PRIMARY KEY (id);
         ALTER TABLE doc ADD PRIMARY KEY (id), REPLICA IDENTITY FULL; ALTER TABLE keyed_doc REPLICA IDENTITY FULL;
         CREATE UNLOGGED TABLE unrelated (); CREATE PUBLICATION inserts FOR TABLE appended WITH (publish = insert)",
    );
    subscriber.execute(
        "ALTER TABLE rekeyed ADD PRIMARY KEY (val); CREATE INDEX ON bare (id); CREATE INDEX ON part (id)",
    );
    let tables = ["bare", "muted", "unkeyed", "rekeyed", "doc", "part", "filtered"];
    let publication = format!(
        "FOR TABLE keyed_doc, {} WHERE (val > 0) WITH (publish_via_partition_root)",
        tables.join(", ")
    );
    let subscription = pair.subscription().publication(&publication).create();
    subscription.alter("ADD PUBLICATION inserts");

    let expected = [
        "key_not_sent rekeyed on subscriber",
        "key_not_sent unkeyed on subscriber",
        "no_equality doc on subscriber",
        "no_replica_identity bare on publisher",
        "no_replica_identity filtered on publisher",
        "no_replica_identity muted on publisher",
        "no_replica_identity part_1 on publisher",
        "no_usable_index doc",
    ];
    wait_for_serious(subscriber, &expected);
    for table in ["bare", "muted", "part_1", "filtered"] {
        publisher.error(&format!("UPDATE {table} SET val = 2"));
    }
    publisher.execute("INSERT INTO unkeyed VALUES (9, 9); DELETE FROM unkeyed");
    subscription.wait_for_state("error");
    assert!(column_of(subscriber, "apply_failed", "hint").contains("ADD PRIMARY KEY (id)"));

    mend_all(&subscription);
    for table in tables {
        publisher.execute(&format!(
            "INSERT INTO {table} VALUES (1, 1), (2, 2); UPDATE {table} SET val = val + 2;
             DELETE FROM {table} WHERE id = 2"
        ));
    }
    subscription.wait_for_catch_up();
    assert_same_tables(publisher, subscriber, &tables);
    subscription.assert_applied_by_extension();

    // No identity helps here: the first lacks its key, and the second could not be compared.
    publisher.execute("ALTER PUBLICATION sub SET TABLE listed (val), appended");
    let found = serious(subscriber);
    assert_eq!(found[..2], ["no_replica_identity appended", "no_replica_identity listed"]);

    publisher.execute("CREATE PUBLICATION whole FOR TABLES IN SCHEMA public");
    subscription.alter("SET PUBLICATION whole WITH (refresh = false)");
    let statement = column_of(subscriber, "unlogged_table", "statement");
    assert_eq!(statement, "ALTER TABLE public.unrelated SET LOGGED, REPLICA IDENTITY FULL");
}

/// Leaves `doomed` behind, ready for inserts but not valid.
fn cancel_a_unique_build(subscription: &Subscription) {
    let subscriber = &subscription.subscriber;
    let mut old = subscriber.session();
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    let mut builder = subscriber.session();
    let pid = builder.pid();
    let build = builder.spawn("CREATE UNIQUE INDEX CONCURRENTLY doomed ON item (val)");
    subscriber
        .wait_for("SELECT phase FROM pg_stat_progress_create_index", "waiting for old snapshots");
    assert_eq!(serious(subscriber), [""; 0], "an index that is being built is left alone");
    subscriber.execute(&format!("SELECT pg_cancel_backend({pid})"));
    assert!(build.try_wait().1.is_err());
}

#[test]
fn an_invalid_index_is_found_where_it_stops_apply() {
    let pair = Pair::start();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    pair.execute_on_both(
        "CREATE TABLE item (id int PRIMARY KEY, val int);
         CREATE TABLE bag (id int, val int); ALTER TABLE bag REPLICA IDENTITY FULL",
    );
    publisher.execute("INSERT INTO item VALUES (1, 1); INSERT INTO bag VALUES (1, 0), (1, 0)");
    subscriber.execute("CREATE INDEX spare ON bag (id)");
    let subscription = pair.subscription().create();

    cancel_a_unique_build(&subscription);
    assert_eq!(serious(subscriber), ["invalid_index item on subscriber"]);
    publisher.execute("INSERT INTO item VALUES (2, 1)");
    subscription.wait_for_state("error");
    let hint = column_of(subscriber, "apply_failed", "hint");
    assert!(hint.starts_with("Run DROP INDEX IF EXISTS public.doomed. To go on"), "{hint}");
    mend_all(&subscription);

    // These two never become ready.
    subscriber.error("CREATE UNIQUE INDEX CONCURRENTLY harmless ON item (val)");
    subscriber.error("CREATE UNIQUE INDEX CONCURRENTLY empty ON bag (id)");
    subscriber.execute("DROP INDEX spare; CREATE INDEX ON bag (id)");
    let changes = "UPDATE item SET val = val + 1; UPDATE bag SET val = val + 1";
    publisher.execute(changes);
    subscription.wait_for_catch_up();
    subscription.assert_applied_by_extension();
    assert_eq!(column_of(subscriber, "invalid_index", "severity, relid"), "warning|bag");

    subscription.set_workers(0);
    subscriber.wait_for(
        "SELECT state_reason FROM parallel_apply.status",
        "the subscription has no workers",
    );
    let errors = "SELECT apply_error_count FROM pg_stat_subscription_stats";
    let before = subscriber.query(errors);
    publisher.execute(changes);
    subscriber.wait_until(&format!("SELECT ({errors}) > {before}"));
    assert_eq!(column_of(subscriber, "invalid_index", "severity, relid"), "error|bag");
    mend_all(&subscription);
    subscriber.execute("DROP INDEX harmless");
    subscription.wait_for_catch_up();
    assert_same_tables(publisher, subscriber, &["item", "bag"]);
}
