//! Indexes are built last where they can be, and are as whole and as defined as before either way.

use pg_test::{Config, Subscription, assert_indexes_are_whole, assert_same_rows};

use super::leftovers::catalog;
use super::report::Report;
use super::rig::{ROWS, Rig, UNHINDERED, splitting, wait_for_copies};
use super::trio::Trio;

const ROW_BY_ROW: Report = Report { indexes: 0, ..UNHINDERED };

#[test]
fn every_kind_of_index_is_as_it_was() {
    let trio = Trio::start();
    let tables = ["dressed", "methods", "excluding", "deferring", "invalid"];
    for table in tables {
        trio.execute_on_all(&format!(
            "CREATE TABLE {table} (id int NOT NULL, val int, list int[], span int4range)"
        ));
        trio.publisher.execute(&format!(
            "INSERT INTO {table} SELECT g, g % 10, ARRAY[g, -g], int4range(g, g + 1)
             FROM generate_series(1, 2000) g"
        ));
    }
    trio.execute_on_subscribers(
        "ALTER TABLE dressed ADD PRIMARY KEY (id), CLUSTER ON dressed_pkey;
         CREATE UNIQUE INDEX identity ON dressed (id DESC) INCLUDE (val) WITH (fillfactor = 50);
         ALTER TABLE dressed REPLICA IDENTITY USING INDEX identity;
         CREATE UNIQUE INDEX partial ON dressed ((val + 1)) NULLS NOT DISTINCT WHERE id < 10;
         COMMENT ON INDEX partial IS 'kept';
         COMMENT ON CONSTRAINT dressed_pkey ON dressed IS 'kept';
         CREATE TABLE referring (id int REFERENCES dressed);
         CREATE INDEX ON methods USING hash (id);
         CREATE INDEX ON methods USING brin (val);
         CREATE INDEX ON methods USING gin (list);
         CREATE INDEX ON methods USING gist (span);
         ALTER TABLE excluding ADD PRIMARY KEY (id), ADD EXCLUDE USING gist (span WITH &&);
         ALTER TABLE deferring ADD UNIQUE (val) DEFERRABLE,
           ADD UNIQUE (id) DEFERRABLE INITIALLY DEFERRED, ADD EXCLUDE (val WITH =) DEFERRABLE;
         ALTER TABLE invalid ADD PRIMARY KEY (id);
         CREATE INDEX kept_up ON invalid (val);
         CREATE UNIQUE INDEX unready ON invalid (val);
         UPDATE pg_index SET indisvalid = false, indisready = indexrelid = 'kept_up'::regclass
         WHERE indexrelid IN ('kept_up'::regclass, 'unready'::regclass)",
    );
    let before = catalog(&trio.parallel);

    trio.copy(|builder| builder);

    trio.assert_split_all_but(&[]);
    assert_eq!(catalog(&trio.parallel), before);
    let tables = ["dressed", "methods", "excluding", "invalid"];
    assert_eq!(tables.map(|table| trio.report(table).indexes), [3, 4, 1, 1]);
    // amcheck looks only at valid B-trees.
    trio.parallel.execute("UPDATE pg_index SET indisvalid = true WHERE indisready");
    assert_indexes_are_whole(&trio.parallel);
    for (rows, expected) in [
        ("methods WHERE id = 77", "1"),
        ("methods WHERE val = 7", "200"),
        ("methods WHERE list && '{77, -78}'", "2"),
        ("methods WHERE span && '[1, 1001)'", "1000"),
        ("excluding WHERE span && '[1, 1001)'", "1000"),
    ] {
        let count = format!("SET enable_seqscan = off; SELECT count(*) FROM {rows}");
        assert_eq!(trio.parallel.query(&count), expected, "{rows}");
    }
    for table in ["dressed", "deferring"] {
        let error = trio.parallel.error(&format!("INSERT INTO {table} VALUES (77)"));
        assert!(error.message().contains("duplicate key"), "{error}");
    }
}

fn impatient_rig() -> Rig {
    let subscriber = splitting().set("deadlock_timeout", "200ms");
    Rig::with(Config::stock(), subscriber, "disable_on_error = true")
}

#[test]
fn local_sessions_are_neither_failed_nor_waited_for() {
    let rig = impatient_rig();
    for table in ["written", "read", "indexed"] {
        rig.create_table(table);
    }
    // Such rows have their index entries already, or need none.
    let write = |table| {
        rig.subscriber.psql(&format!(
            "INSERT INTO {table} VALUES (-1, 0), (-2, 0), (1, 0);
             UPDATE {table} SET body = 'hot' WHERE id = -1;
             DELETE FROM {table} WHERE id <> -1;"
        ));
    };
    let finish = |table| {
        rig.release();
        wait_for_copies(&rig.subscription);
        assert_indexes_are_whole(&rig.subscriber);
        let removed = format!("DELETE FROM {table} WHERE id = -1 RETURNING body");
        assert_eq!(rig.subscriber.query(&removed), "hot");
        rig.finish(table)
    };

    rig.start_copy_until("written", "copy_before_indexes");
    write("written");
    assert_eq!(finish("written"), UNHINDERED);

    rig.start_copy_until("read", "copy_before_indexes");
    write("read");
    let mut reader = rig.subscriber.begin("TABLE read");
    assert_eq!(finish("read"), ROW_BY_ROW);
    assert_eq!(reader.query("SELECT val FROM read WHERE id = 77"), "77");
    drop(reader);

    rig.start_copy_until("indexed", "copy_before_indexes");
    let build = rig.subscriber.session().spawn("CREATE INDEX CONCURRENTLY ON indexed (body)");
    rig.subscriber.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
    rig.release();
    build.wait();
    assert_eq!(rig.finish("indexed"), ROW_BY_ROW);
}

#[test]
fn two_subscriptions_copy_into_one_table_at_once() {
    let rig = impatient_rig();
    rig.create_table("t");
    let other = rig.publisher.create_database("other", "");
    other.execute(&format!("CREATE TABLE t AS SELECT -generate_series(1, {ROWS}) id"));
    rig.start_copy_until("t", "copy_before_indexes");
    let second = Subscription::builder("second", &other, &rig.subscriber)
        .with("disable_on_error = true")
        .create_disabled();
    second.enable();
    rig.held_at("copy_before_indexes", 2);

    rig.release();

    wait_for_copies(&second);
    wait_for_copies(&rig.subscription);
    assert_same_rows(&rig.publisher, &rig.subscriber, "SELECT * FROM t WHERE id > 0");
    assert_same_rows(&other, &rig.subscriber, "SELECT id FROM t WHERE id < 0");
    assert_eq!(rig.log().lines_with("parallel_apply copied table").len(), 2);
    assert!(rig.log().contains("indexes built last 0"));
}

#[test]
fn indexes_are_filled_where_a_build_would_fail_or_block_apply() {
    let subscriber = splitting().set("maintenance_work_mem", "1MB").set("temp_file_limit", 0);
    let rig = Rig::with(Config::stock(), subscriber, "disable_on_error = true");
    for table in ["spilling", "handed_back"] {
        rig.create_table(table);
    }
    rig.subscriber.execute("CREATE INDEX ON spilling (repeat(body, 15), repeat(body, 14))");
    rig.start_copy("spilling");
    assert_eq!(rig.finish("spilling"), ROW_BY_ROW);
    rig.log().wait_for("temp_file_limit");

    // Stock apply locks a table even for a change that it passes over.
    rig.start_copy_until("handed_back", "copy_before_indexes");
    rig.subscription.set_workers(0);
    rig.subscription.wait_for_state("stock");
    rig.advance_to("copy_after_indexes");
    rig.publisher.execute("UPDATE handed_back SET val = -1 WHERE id = 1");
    rig.subscription.wait_for_catch_up();
    assert_eq!(rig.finish("handed_back"), ROW_BY_ROW);
}

#[test]
fn a_build_that_loses_a_parallel_worker_is_no_error() {
    let rig = Rig::start();
    rig.create_table("t");
    rig.subscriber.execute(
        "CREATE FUNCTION gate(int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN $1; END';
         CREATE INDEX ON t (gate(id));
         ALTER TABLE t SET (parallel_workers = 1)",
    );
    let mut gate = rig.subscriber.begin("SELECT pg_advisory_xact_lock(1)");
    rig.start_copy("t");

    rig.subscriber.wait_until(
        "SELECT coalesce(bool_or(pg_terminate_backend(pid)), false) FROM pg_stat_activity
         WHERE backend_type = 'parallel worker' AND wait_event = 'advisory'",
    );
    gate.execute("COMMIT");

    assert_eq!(rig.finish("t"), ROW_BY_ROW);
}

#[test]
fn an_index_that_becomes_invalid_meanwhile_stays_so() {
    let rig = Rig::start();
    rig.create_table("t");
    rig.start_copy_until("t", "copy_before_indexes");
    let is_valid = "SELECT indisvalid FROM pg_index WHERE indexrelid = 't_val_idx'::regclass";
    let mut session = rig.subscriber.session();
    let pid = session.pid();
    let dropping = session.spawn("DROP INDEX CONCURRENTLY t_val_idx");
    rig.subscriber.wait_for(is_valid, "f");

    rig.subscriber.execute(&format!("SELECT pg_cancel_backend({pid})"));
    assert!(dropping.try_wait().1.is_err());

    assert_eq!(rig.finish("t"), ROW_BY_ROW);
    assert_eq!(rig.subscriber.query(is_valid), "f");
}
