//! The check of sequences, where it reads tables without a query.

use pg_test::{Config, Pair};

use super::column_of;

#[test]
fn a_sequence_is_held_against_the_end_of_an_index_and_no_lock_is_kept() {
    let pair = Pair::start();
    pair.execute_on_both(
        "CREATE SEQUENCE up MAXVALUE 5000; CREATE SEQUENCE down INCREMENT -1; CREATE SEQUENCE plain;
         CREATE TABLE t (id int PRIMARY KEY, a int2 DEFAULT nextval('up'), b int8 DEFAULT nextval('down'),
                         c int DEFAULT nextval('plain'));
         CREATE INDEX ON t (a DESC); CREATE INDEX ON t (b)",
    );
    pair.publisher.execute(
        "INSERT INTO t SELECT n, n, -n, n FROM generate_series(1, 1001) n;
         INSERT INTO t VALUES (0, NULL, NULL, NULL), (-1, 9000, 7, 1)",
    );
    pair.subscription().create();
    let subscriber = &*pair.subscriber;
    subscriber.execute("DELETE FROM t WHERE id = 1001");
    let lagging_at = |value: i32, is_called: bool| {
        subscriber.execute(&format!(
            "SELECT setval('up', {value}, {is_called}), setval('down', -{value}, {is_called}),
                    setval('plain', {value}, {is_called})"
        ));
        column_of(subscriber, "sequence_lags", "count(*)")
    };

    assert_eq!(lagging_at(1000, true), "0");
    assert_eq!(lagging_at(1000, false), "3");
    assert_eq!(lagging_at(999, true), "3");

    let mut session = subscriber.begin("TABLE parallel_apply.findings");
    let locks = "SELECT count(*) FROM pg_locks JOIN pg_class c ON c.oid = relation
                 WHERE pid = pg_backend_pid() AND relnamespace = 'public'::regnamespace";
    assert_eq!(session.query(locks), "0");
    subscriber.psql(
        "SELECT statement FROM parallel_apply.findings WHERE hint ~ 'sync_sequences' \\gexec",
    );
    assert_eq!(
        subscriber.query("SELECT nextval('up'), nextval('down'), nextval('plain')"),
        "1001|-1001|1001"
    );
}

#[test]
fn the_work_is_linear_before_the_catalogs_are_analyzed() {
    const TABLES: usize = 200;
    let pair = Pair::with(Config::stock(), Config::preloaded().set("autovacuum", "off"));
    let create = |number| format!("CREATE TABLE t{number} (id serial);");
    pair.subscriber.execute(&String::from_iter((0..TABLES).map(create)));
    pair.publisher.execute(&create(0));
    pair.subscription().create_disabled();

    let mut session = pair.subscriber.session();
    session.execute("BEGIN; SELECT FROM parallel_apply.findings");
    let read = session.query(
        "SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index
         WHERE indrelid = 'pg_depend'::regclass",
    );
    assert!(read.parse::<usize>().unwrap() < 20 * TABLES, "{read} rows of pg_depend were read");
}
