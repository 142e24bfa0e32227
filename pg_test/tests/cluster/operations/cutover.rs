//! `wait_for_lsn` is true only when it is safe to switch over, and the statements that `diagnose()`
//! gives for sequences make it safe to write.

use pg_test::{Config, Database, Pair, Shutdown, SqlState, Subscription, assert_same_data};

use super::as_monitor;
use crate::support::{block_a_worker, insert_items, pair_with_items, with_items};

/// A statement that waits for the publisher's present position.
fn wait_for_publisher(pair: &Pair, timeout: &str) -> String {
    let position = pair.publisher.query("SELECT pg_current_wal_lsn()");
    format!("SELECT parallel_apply.wait_for_lsn('sub', '{position}', '{timeout}')")
}

#[test]
fn the_wait_lasts_as_long_as_apply_is_blocked() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    let mut blocker = block_a_worker(&subscription);

    assert_eq!(pair.subscriber.query(&wait_for_publisher(&pair, "200ms")), "f");
    let cancelled = format!("SET statement_timeout = 50; {}", wait_for_publisher(&pair, "1h"));
    assert_eq!(pair.subscriber.error(&cancelled).code(), &SqlState::QUERY_CANCELED);

    let waiter = pair.subscriber.session().spawn(&wait_for_publisher(&pair, "1min"));
    blocker.execute("COMMIT");
    assert_eq!(waiter.try_wait().1.unwrap(), ["t"]);
    assert_same_data(&pair.publisher, &pair.subscriber);
    subscription.assert_applied_by_extension();
}

#[test]
fn what_was_waited_for_survives_a_crash_with_or_without_workers() {
    for workers in [0, 2] {
        let subscriber = Config::preloaded().set("wal_writer_delay", "2s");
        let pair = with_items(Pair::with(Config::stock(), subscriber));
        let subscription = pair.subscription().workers(workers).create();
        pair.publisher.execute(&insert_items(1, 10));
        // This WAL is never sent, so only a keepalive can say that it has been passed.
        pair.publisher.execute("CREATE ROLE unrelated");

        assert_eq!(pair.subscriber.query(&wait_for_publisher(&pair, "1min")), "t");

        assert_eq!(subscription.counter("transactions"), u64::from(workers > 0));
        pair.subscriber.set("max_logical_replication_workers", 0);
        pair.subscriber.restart(Shutdown::Immediate);
        assert_same_data(&pair.publisher, &pair.subscriber);
    }
}

#[test]
fn the_wait_lasts_until_every_table_is_ready() {
    let pair = pair_with_items();
    let subscription = pair.subscription().create();
    pair.execute_on_both("CREATE TABLE late (id int PRIMARY KEY)");
    pair.publisher.execute("INSERT INTO late VALUES (1)");
    let mut blocker = pair.subscriber.begin("LOCK TABLE late IN SHARE MODE");
    subscription.alter("REFRESH PUBLICATION");
    let wait = |timeout| format!("SELECT parallel_apply.wait_for_lsn('sub', '0/1', '{timeout}')");

    assert_eq!(pair.subscriber.query(&wait("200ms")), "f");

    let waiter = pair.subscriber.session().spawn(&wait("1min"));
    pair.subscriber.wait_until(
        "SELECT count(*) = 1 FROM pg_stat_activity
         WHERE backend_type = 'client backend' AND wait_event_type = 'Extension'",
    );
    blocker.execute("COMMIT");
    assert_eq!(waiter.try_wait().1.unwrap(), ["t"]);
    assert_same_data(&pair.publisher, &pair.subscriber);
}

/// As the upgrade recipe of 0.1.0 has it.
const SETVALS: &str =
    "SELECT substring(hint FROM 'SELECT setval.*[)]') FROM parallel_apply.diagnose()";

/// What `diagnose()` has for the recipe to run.
fn setvals(database: &Database) -> Vec<String> {
    database.rows(SETVALS).into_iter().filter(|statement| !statement.is_empty()).collect()
}

/// Follows the recipe, which must set that many sequences and leave none to set.
#[track_caller]
fn set_sequences(database: &Database, count: usize) {
    let statements = setvals(database);
    assert_eq!(statements.len(), count, "{statements:#?}");
    database.psql(&format!("{SETVALS} \\gexec"));
    assert_eq!(setvals(database), [""; 0]);
}

fn sequence_problems(database: &Database) -> String {
    database.query("SELECT problem FROM parallel_apply.diagnose() WHERE problem ~ '^sequence'")
}

/// A subscriber that has copied what `rows` has put in `tables`.
fn copied(tables: &str, rows: &str) -> Pair {
    let pair = Pair::start();
    pair.execute_on_both(tables);
    pair.publisher.execute(rows);
    pair.subscription().create();
    pair
}

#[test]
fn a_sequence_is_set_once_for_all_its_columns_in_all_subscriptions() {
    let pair = Pair::start();
    pair.execute_on_both(
        "CREATE SEQUENCE shared;
         CREATE TABLE a (id int DEFAULT nextval('shared'), spare int8 DEFAULT nextval('shared'));
         CREATE TABLE b (id numeric DEFAULT nextval('shared'));
         CREATE TABLE c (id int2 DEFAULT nextval('shared'));
         CREATE TABLE empty (id int DEFAULT nextval('shared'))",
    );
    pair.publisher
        .execute("INSERT INTO a VALUES (5, 7); INSERT INTO b VALUES (9); INSERT INTO c VALUES (3)");
    for (name, tables) in [("one", "a, empty"), ("two", "b, c")] {
        let builder = Subscription::builder(name, &pair.publisher, &pair.subscriber);
        builder.publication(&format!("FOR TABLE {tables}")).workers(0).create();
    }

    set_sequences(&pair.subscriber, 1);

    assert_eq!(pair.subscriber.query("SELECT nextval('shared')"), "10");
}

#[test]
fn the_sequences_of_a_partitioned_table_are_set_however_it_is_published() {
    for via_root in [false, true] {
        let pair = Pair::start();
        pair.execute_on_both(
            "CREATE TABLE event (id bigserial, own int GENERATED ALWAYS AS IDENTITY, part int,
                                 local int) PARTITION BY LIST (part);
             CREATE TABLE event_9 PARTITION OF event FOR VALUES IN (9);
             CREATE TABLE event_1x PARTITION OF event DEFAULT PARTITION BY LIST (part);
             CREATE TABLE event_10 (local serial, part int, own int NOT NULL, id int8 NOT NULL);
             ALTER TABLE event_1x ATTACH PARTITION event_10 FOR VALUES IN (10)",
        );
        pair.publisher.execute(
            "INSERT INTO event (part, local) SELECT 9, 1000 FROM generate_series(1, 100);
             INSERT INTO event (part, local) SELECT 10, n FROM generate_series(1, 50) n",
        );
        let publication = format!("FOR ALL TABLES WITH (publish_via_partition_root = {via_root})");
        pair.subscription().publication(&publication).create();

        set_sequences(&pair.subscriber, 3);

        let insert = "INSERT INTO event (part) VALUES (9)
                      RETURNING id, own, nextval('event_10_local_seq')";
        assert_eq!(pair.subscriber.query(insert), "151|151|51");
    }
}

#[test]
fn a_sequence_does_not_go_back_when_its_statement_is_run_late_or_again() {
    for (increment, sign) in [(1, ""), (-1, "-")] {
        let pair = copied(
            &format!(
                "CREATE SEQUENCE s INCREMENT {increment};
                 CREATE TABLE t (id int PRIMARY KEY DEFAULT nextval('s'))"
            ),
            "INSERT INTO t SELECT FROM generate_series(1, 10)",
        );
        let [statement] = &setvals(&pair.subscriber)[..] else { panic!("one statement") };
        let check = |before: &str, next: u32| {
            pair.subscriber.execute(&format!("{before}; {statement}; {statement}"));
            let value = pair.subscriber.query("SELECT nextval('s')");
            assert_eq!(value, format!("{sign}{next}"), "after: {before}");
        };

        check("", 11);
        check("SELECT nextval('s')", 13);
        check(&format!("ALTER SEQUENCE s RESTART {sign}10"), 11);
        check(&format!("ALTER SEQUENCE s RESTART {sign}20"), 20);
        check(&format!("INSERT INTO t VALUES ({sign}30)"), 31);
        check("DELETE FROM t WHERE abs(id) > 5", 32);
        check("DELETE FROM t", 33);
    }
}

#[test]
fn values_that_a_sequence_cannot_reach_do_not_count() {
    let pair = copied(
        "CREATE SEQUENCE up MAXVALUE 100;
         CREATE SEQUENCE down INCREMENT -1 MINVALUE -100;
         CREATE SEQUENCE wide;
         CREATE SEQUENCE unused MAXVALUE 100;
         CREATE TABLE t (a int DEFAULT nextval('up'), b int DEFAULT nextval('down'),
                         c numeric DEFAULT nextval('wide'), d int DEFAULT nextval('unused'))",
        "INSERT INTO t VALUES (7, -7, 7.25, 101), (101, -101, 1e30, 0), (-9, 9, 'NaN', NULL)",
    );

    set_sequences(&pair.subscriber, 3);

    assert_eq!(pair.subscriber.query("INSERT INTO t DEFAULT VALUES RETURNING *"), "8|-8|8|1");
}

#[test]
fn a_sequence_is_set_whatever_things_are_named() {
    let table = r#""it's (a) \ ""schema"""."SELECT setval(
)""#;
    let pair = copied(
        &format!(
            r#"CREATE SCHEMA "it's (a) \ ""schema""";
               CREATE SEQUENCE used;
               CREATE TABLE {table} ("Order)" serial, last_value int DEFAULT nextval('used'),
                                     used int DEFAULT nextval('used'))"#
        ),
        &format!("INSERT INTO {table} SELECT FROM generate_series(1, 2)"),
    );

    set_sequences(&pair.subscriber, 2);

    let insert = format!("INSERT INTO {table} DEFAULT VALUES RETURNING *");
    assert_eq!(pair.subscriber.query(&insert), "3|5|6");
}

#[test]
fn a_sequence_is_set_by_what_the_caller_may_read() {
    let pair = copied(
        "CREATE SEQUENCE s;
         CREATE TABLE event (id int DEFAULT nextval('s'), secret text) PARTITION BY RANGE (id);
         CREATE TABLE event_all PARTITION OF event DEFAULT;
         CREATE TABLE guarded (id int DEFAULT nextval('s'));
         CREATE TABLE hidden (id int DEFAULT nextval('s'))",
        "INSERT INTO event VALUES (1); INSERT INTO guarded VALUES (2); INSERT INTO hidden VALUES (3)",
    );
    let monitor = as_monitor(&pair.subscriber);
    let last_value = || pair.subscriber.query("SELECT last_value FROM s");
    pair.subscriber.execute(
        "GRANT SELECT (id) ON event, guarded TO monitor;
         ALTER TABLE guarded ENABLE ROW LEVEL SECURITY",
    );
    assert_eq!(sequence_problems(&monitor), "");

    pair.subscriber.execute("GRANT SELECT, UPDATE ON s TO monitor");
    assert_eq!(
        sequence_problems(&monitor),
        "sequence public.s lags column id of table public.event, and may lag column id of table \
         public.guarded, which the current user may not read in full"
    );
    set_sequences(&monitor, 1);
    assert_eq!(last_value(), "1");

    set_sequences(&pair.subscriber, 1);
    assert_eq!(last_value(), "3");
}

#[test]
fn the_sequence_of_a_locked_table_is_not_left_out() {
    let pair = copied(
        "CREATE TABLE event (id serial) PARTITION BY RANGE (id);
         CREATE TABLE event_old PARTITION OF event FOR VALUES FROM (1) TO (3);
         CREATE TABLE event_new PARTITION OF event DEFAULT",
        "INSERT INTO event SELECT FROM generate_series(1, 5)",
    );
    let mut locker = pair.subscriber.begin("LOCK event_new");

    assert_eq!(
        sequence_problems(&pair.subscriber),
        "sequence public.event_id_seq may lag column id of table public.event, which is locked"
    );
    let statements = setvals(&pair.subscriber);
    locker.execute("COMMIT");

    pair.subscriber.execute(&statements.join(";"));
    assert_eq!(pair.subscriber.query("SELECT nextval('event_id_seq')"), "6");
}

#[test]
fn a_sequence_is_set_without_reading_a_foreign_partition() {
    let pair = copied(
        "CREATE TABLE event (id int GENERATED BY DEFAULT AS IDENTITY) PARTITION BY RANGE (id);
         CREATE TABLE event_new PARTITION OF event FOR VALUES FROM (1) TO (100)",
        "INSERT INTO event SELECT FROM generate_series(1, 5)",
    );
    pair.subscriber.execute(
        "CREATE FOREIGN DATA WRAPPER unusable;
         CREATE SERVER archive FOREIGN DATA WRAPPER unusable;
         CREATE FOREIGN TABLE event_old PARTITION OF event DEFAULT SERVER archive",
    );

    set_sequences(&pair.subscriber, 1);

    assert_eq!(pair.subscriber.query("SELECT nextval('event_id_seq')"), "6");
}
