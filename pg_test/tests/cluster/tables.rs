//! Differences between the two ends that a scenario cannot set up or observe.

use pg_test::{Pair, Subscription};

use crate::support::{pair_with_items, steady_load, wait_for_blocked_worker, watch_balance};

#[test]
fn text_and_names_are_converted_between_encodings() {
    let pair = Pair::start();
    for (name, from, to, binary) in [
        ("narrowing", "UTF8", "LATIN1", false),
        ("widening", "LATIN1", "UTF8", false),
        ("in_binary", "LATIN1", "UTF8", true),
    ] {
        let encoding = |encoding| format!("ENCODING {encoding} TEMPLATE template0");
        let publisher = pair.publisher.create_database(name, &encoding(from));
        let subscriber = pair.subscriber.create_database(name, &encoding(to));
        for database in [&publisher, &subscriber] {
            database.execute("CREATE TABLE \"Straße\" (\"clé\" text PRIMARY KEY, val text)");
        }
        let subscription = Subscription::builder(name, &publisher, &subscriber)
            .with(&format!("binary = {binary}"))
            .create();

        publisher.psql(
            "INSERT INTO \"Straße\" VALUES ('åäö', 'é'), ('ñ', 'ü'), ('ÿ', NULL);
             UPDATE \"Straße\" SET val = val || 'ß' WHERE \"clé\" = 'åäö';
             DELETE FROM \"Straße\" WHERE \"clé\" = 'ñ';",
        );

        subscription.assert_converges();
    }
}

#[test]
fn replica_identity_full_uses_an_index_of_the_subscriber() {
    let pair = Pair::start();
    pair.execute_on_both("CREATE TABLE t (id int, val int); ALTER TABLE t REPLICA IDENTITY FULL");
    pair.subscriber.execute("CREATE INDEX t_id ON t (id)");
    pair.publisher.execute("INSERT INTO t SELECT g / 2, g FROM generate_series(0, 999) g");
    let subscription = pair.subscription().create();

    pair.publisher.psql("UPDATE t SET val = -val WHERE id < 10; DELETE FROM t WHERE id >= 490;");

    subscription.assert_converges();
    pair.subscriber
        .wait_until("SELECT idx_scan >= 40 FROM pg_stat_user_indexes WHERE indexrelname = 't_id'");
}

#[test]
fn the_subscriber_alters_its_tables_under_load() {
    let pair = Pair::start();
    pair.init_pgbench(1);
    let subscription = pair.subscription().with("disable_on_error = true").create();
    let load = steady_load(&pair.publisher);

    for change in [
        "ALTER TABLE pgbench_history ADD note text DEFAULT 'local'",
        "CREATE INDEX CONCURRENTLY by_balance ON pgbench_accounts (abalance)",
        "ALTER TABLE pgbench_tellers ALTER tbalance TYPE bigint",
        "CREATE UNIQUE INDEX ON pgbench_tellers (bid, tid)",
        "ALTER TABLE pgbench_history DROP note, ADD arrival serial",
        "REINDEX INDEX CONCURRENTLY pgbench_branches_pkey",
        "VACUUM FULL pgbench_branches",
        "ALTER TABLE pgbench_history DROP arrival",
    ] {
        pair.subscriber.execute(change);
        watch_balance(&pair.subscriber, 50);
    }
    load.finish_pgbench();

    subscription.assert_converges();
}

#[test]
fn each_change_is_a_statement_of_its_own() {
    let pair = Pair::start();
    pair.publisher.execute("CREATE TABLE item (id int PRIMARY KEY)");
    pair.subscriber.execute(
        "CREATE TABLE item (id int PRIMARY KEY, at timestamptz DEFAULT statement_timestamp());
         CREATE TABLE audit (at timestamptz PRIMARY KEY DEFAULT statement_timestamp());
         CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
           'BEGIN INSERT INTO public.audit DEFAULT VALUES; RETURN NULL; END';
         CREATE TRIGGER audit AFTER DELETE ON item FOR EACH ROW EXECUTE FUNCTION audit()",
    );
    let subscription = pair.subscription().with("disable_on_error = true").create();

    pair.publisher.execute("INSERT INTO item SELECT generate_series(1, 100)");
    subscription.wait_for_catch_up();
    assert_eq!(pair.subscriber.query("SELECT count(DISTINCT at) > 1 FROM item"), "t");

    pair.subscriber.execute("ALTER TABLE item ENABLE REPLICA TRIGGER audit");
    pair.publisher.execute("DELETE FROM item");
    subscription.wait_for_catch_up();
    assert_eq!(pair.subscriber.query("SELECT count(*) FROM audit"), "100");
    pg_test::assert_indexes_are_whole(&pair.subscriber);
    subscription.assert_applied_by_extension();
}

#[test]
fn a_table_that_is_passed_over_is_not_left_locked() {
    let pair = pair_with_items();
    let subscription = pair.subscription().with("two_phase = true").create();
    pair.execute_on_both("CREATE TABLE late (id int)");

    pair.publisher.psql(
        "BEGIN; TRUNCATE late; INSERT INTO late VALUES (1); INSERT INTO item VALUES (1);
         PREPARE TRANSACTION 'held'",
    );

    pair.subscriber.wait_for("SELECT count(*) FROM pg_prepared_xacts", "1");
    pair.subscriber.execute("BEGIN; LOCK late NOWAIT; COMMIT");
    subscription.assert_applied_by_extension();
}

#[test]
fn a_partition_gets_a_trigger_in_the_middle_of_a_transaction() {
    let pair = pair_with_items();
    pair.publisher.execute("CREATE TABLE split (id int PRIMARY KEY)");
    pair.subscriber.execute(
        "CREATE TABLE split (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE one PARTITION OF split FOR VALUES IN (1);
         CREATE TABLE rest PARTITION OF split DEFAULT;
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
           'BEGIN INSERT INTO public.other VALUES (NEW.id); RETURN NULL; END';
         CREATE TRIGGER note AFTER INSERT ON rest FOR EACH ROW EXECUTE FUNCTION note()",
    );
    let subscription = pair.subscription().with("disable_on_error = true").create();
    pair.publisher.execute("INSERT INTO split VALUES (0)");
    subscription.wait_for_catch_up();

    let mut altering = pair.subscriber.begin("ALTER TABLE rest ENABLE ALWAYS TRIGGER note");
    pair.publisher.execute(
        "INSERT INTO split VALUES (1); INSERT INTO item VALUES (1); INSERT INTO split VALUES (2)",
    );
    wait_for_blocked_worker(&pair.subscriber, &mut altering);
    altering.execute("COMMIT");

    subscription.wait_for_catch_up();
    assert_eq!(pair.subscriber.query("SELECT id FROM other"), "2");
    pg_test::assert_indexes_are_whole(&pair.subscriber);
    pair.subscriber.log().assert_lacks("WARNING");
    subscription.assert_applied_by_extension();
}

mod since_18 {
    use super::*;

    #[test]
    fn published_and_virtual_generated_columns_are_applied() {
        let pair = Pair::start();
        pair.publisher.execute(
            "CREATE TABLE t (id int PRIMARY KEY, val int, twice int GENERATED ALWAYS AS (val * 2) STORED)",
        );
        pair.subscriber.execute(
            "CREATE TABLE t (
               next int GENERATED ALWAYS AS (val + 1) VIRTUAL CHECK (next > val),
               id int PRIMARY KEY, val int, twice int)",
        );
        let subscription = pair
            .subscription()
            .publication("FOR TABLE t WITH (publish_generated_columns = stored)")
            .create();

        pair.publisher
            .psql("INSERT INTO t VALUES (1, 1), (2, 2); UPDATE t SET val = 5 WHERE id = 1;");

        subscription.assert_converges();
    }
}
