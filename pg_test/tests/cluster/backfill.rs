//! A long run of inserts is entered into each B-tree in key order, some thousand rows at a time.

use crate::support::{flush_wal, pair_with_deadlock_timeout, wait_for_blocked_worker};
use crate::twins::Twins;

const PUBLISHED: &str = "
    CREATE TABLE purchase (id uuid PRIMARY KEY, n int, code int, label name, note text, tags int[]);
    CREATE TABLE split (id uuid PRIMARY KEY, n int);";

const SUBSCRIBED: &str = r#"
    CREATE TABLE purchase (id uuid PRIMARY KEY, n int, code int UNIQUE, label name, note text,
                           tags int[], UNIQUE (n) DEFERRABLE, EXCLUDE USING btree (note WITH =));
    CREATE INDEX ON purchase (label DESC NULLS LAST, n) INCLUDE (code);
    CREATE INDEX ON purchase (upper(note) COLLATE "C") WHERE n % 3 = 0;
    CREATE INDEX ON purchase USING gin (tags);
    CREATE TABLE split (id uuid PRIMARY KEY, n int) PARTITION BY HASH (id);
    CREATE TABLE split_0 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE split_1 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 1);"#;

/// `code` is an expression of `n`. Some notes are long enough to be compressed in an index.
fn insert(first: u32, last: u32, code: &str) -> String {
    format!(
        "INSERT INTO purchase
         SELECT md5(n::text)::uuid, n, {code}, nullif(n % 7, 0)::text,
                repeat(md5(n::text), CASE WHEN n % 100 = 0 THEN 150 ELSE 1 END), ARRAY[n % 5]
         FROM generate_series({first}, {last}) n;"
    )
}

#[test]
fn every_index_gets_its_rows_and_duplicates_are_stocks_errors() {
    let twins = Twins::start(PUBLISHED, SUBSCRIBED, "streaming = off");
    let Twins { parallel, publisher, .. } = &twins;

    for (first, memory_limit) in [(0, "256MB"), (10_000, "2MB")] {
        parallel.set_option("memory_limit", memory_limit);
        publisher.execute(&format!(
            "{} UPDATE purchase SET label = 'changed' WHERE n % 500 = 0;
             {} DELETE FROM purchase WHERE n % 700 = 0;
             INSERT INTO split SELECT id, n FROM purchase WHERE n > {first}",
            insert(first + 1, first + 3000, "CASE WHEN n % 9 > 0 THEN -n END"),
            insert(first + 3001, first + 4000, "-n"),
        ));
        twins.assert_agree();
    }
    for twin in twins.both() {
        let by_gin = "SET enable_seqscan = off; SELECT count(*) FROM purchase WHERE tags @> '{1}'";
        assert_eq!(twin.subscriber.query(by_gin), "1600");
    }

    // A local row that is in the way is waited for, and may yet go.
    parallel.set_option("memory_limit", "256MB");
    let mut local = parallel.subscriber.begin(&insert(21_000, 21_000, "n"));
    publisher.execute(&insert(20_001, 21_500, "-n"));
    flush_wal(publisher);
    wait_for_blocked_worker(&parallel.subscriber, &mut local);
    drop(local);
    twins.assert_agree();

    // In key order, the later duplicate comes first.
    let taken = "CASE n WHEN 31000 THEN -1 WHEN 31200 THEN -2 ELSE -n END";
    twins.assert_same_error(&insert(30_001, 31_500, taken), "(code)=(-1)");
    let twice = "CASE WHEN n IN (40700, 41300) THEN 5 ELSE -n END";
    twins.assert_same_error(&insert(40_001, 41_500, twice), "(code)=(5)");
}

/// Its old index stays open in the worker, and is marked as immediate.
#[test]
fn a_deferrable_key_may_be_reindexed_while_rows_wait_to_be_indexed() {
    let pair = pair_with_deadlock_timeout("1h");
    pair.publisher.execute("CREATE TABLE t (id int PRIMARY KEY, u int, v int)");
    pair.subscriber.execute(
        "CREATE TABLE t (id int, u int UNIQUE DEFERRABLE, v int);
         ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ON t (v);
         CREATE FUNCTION gate(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
         BEGIN
           IF $1 = 1000 THEN PERFORM pg_advisory_xact_lock_shared(0); END IF;
           RETURN true;
         END $$;
         ALTER TABLE t ADD CHECK (gate(id))",
    );
    let subscription = pair.subscription().with("streaming = off").create();
    let subscriber = &pair.subscriber;
    let mut gate = subscriber.begin("SELECT pg_advisory_xact_lock(0)");
    let snapshot = subscriber.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT");
    let reindex = subscriber.session().spawn("REINDEX INDEX CONCURRENTLY t_u_key");
    let phase = "SELECT phase FROM pg_stat_progress_create_index";
    subscriber.wait_for(phase, "waiting for old snapshots");

    pair.publisher.execute("INSERT INTO t SELECT n, -n, n * 2 FROM generate_series(1, 2000) n");
    wait_for_blocked_worker(subscriber, &mut gate);
    drop(snapshot);
    subscriber.wait_for(phase, "waiting for readers before marking dead");
    drop(gate);

    reindex.wait();
    subscription.assert_converges();
    subscription.assert_no_apply_error();
}

#[test]
fn a_uuid_is_read_as_its_input_function_reads_it() {
    let twins =
        Twins::start("CREATE TABLE t (id text)", "CREATE TABLE t (id uuid)", "binary = false");
    twins.publisher.execute(
        "INSERT INTO t VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'),
           ('00EEBC99-9C0B-4EF8-BB6D-6BB9BD380AFF'), ('a0ee-bc999c0b-4ef8bb6d-6bb9bd38-0a12'),
           ('{a0eebc999c0b4ef8bb6d6bb9bd380a13}')",
    );
    twins.assert_agree();
    for bad in ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a1g", "a0eebc99+9c0b-4ef8-bb6d-6bb9bd380a11"] {
        twins.assert_same_error(&format!("INSERT INTO t VALUES ('{bad}')"), "type uuid");
    }
}
