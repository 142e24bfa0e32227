//! Idle workers read the pages that a busy one is about to need.
//!
//! The subscriber starts with empty buffers, and has each row on a page of its own. A local session
//! stops apply at one row, so whatever pages of later rows are in the buffers were read ahead.

use pg_test::{Config, Pair, Session, Shutdown, Subscription, assert_same_rows};

use crate::support::{
    WORKERS, as_backlog, commit_each, flush_wal, streaming_publisher, wait_for_blocked_worker,
};

const FAILPOINTS: &str = "parallel_apply.failpoints";
const COLD: &str = "cold=always";

const ROWS: u32 = 400;
const STOP: u32 = 100;
/// That of 32MB of buffers.
const WINDOW: u32 = 128;

const COLUMNS: &str = "id int PRIMARY KEY, note text";
const PAGES_READ_AHEAD: &str = "SELECT sum(pages_read_ahead) FROM parallel_apply.workers";

/// How many pages it takes to read some rows of a table.
const MISSES: &str = "
    CREATE FUNCTION misses(name, first int, last int, OUT pages json) LANGUAGE plpgsql
    SET enable_seqscan = off SET enable_bitmapscan = off AS $$
    BEGIN
      EXECUTE format('EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON)
                      SELECT filler FROM %I WHERE id BETWEEN %s AND %s', $1, first, last) INTO pages;
      pages := pages -> 0 -> 'Plan' -> 'Shared Read Blocks';
    END $$;";

/// `setup` makes `tables` on the subscriber, with a column `filler`.
fn start(tables: &[&str], setup: &str) -> Pair {
    let subscriber = Config::preloaded()
        .set(FAILPOINTS, COLD)
        .set("autovacuum", "off")
        .set("deadlock_timeout", "1h");
    let pair = Pair::with(streaming_publisher(), subscriber);
    pair.subscriber.execute(&format!("{MISSES} {setup}"));
    for table in tables {
        let ids = format!("generate_series(1, {ROWS})");
        pair.publisher.execute(&format!(
            "CREATE TABLE {table} ({COLUMNS}); INSERT INTO {table} SELECT {ids}"
        ));
        pair.subscriber
            .execute(&format!("INSERT INTO {table} (id, filler) SELECT {ids}, repeat('x', 700)"));
    }
    pair.subscriber.restart(Shutdown::Fast);
    pair
}

fn plain(tables: &[&str]) -> String {
    let create =
        |table| format!("CREATE TABLE {table} ({COLUMNS}, filler text) WITH (fillfactor = 10);");
    tables.iter().map(create).collect()
}

fn misses(pair: &Pair, table: &str, first: u32, last: u32) -> u32 {
    pair.subscriber.value(&format!("SELECT misses('{table}', {first}, {last})"))
}

fn update(table: &str, bytes: u32) -> String {
    format!("UPDATE {table} SET note = repeat('n', {bytes})")
}

/// Has `publish` change all rows of `table`, and returns the session at whose row apply then waits.
/// The pages up to that row are in the buffers.
fn stop_in(pair: &Pair, table: &str, publish: impl FnOnce()) -> Session {
    misses(pair, table, 1, STOP);
    pair.subscriber.execute("SELECT parallel_apply.reset_stats()");
    let mut blocker = pair.subscriber.begin(&format!(
        "SET LOCAL enable_seqscan = off; SELECT FROM {table} WHERE id = {STOP} FOR UPDATE"
    ));
    publish();
    wait_for_blocked_worker(&pair.subscriber, &mut blocker);
    blocker
}

fn wait_for_pages(pair: &Pair, count: u32) {
    pair.subscriber.wait_until(&format!("SELECT ({PAGES_READ_AHEAD}) >= {count}"));
}

/// Each of the three readers may still be at one of the next rows.
#[track_caller]
fn assert_was_read_ahead(pair: &Pair, table: &str) {
    wait_for_pages(pair, 55);
    assert!(misses(pair, table, STOP + 1, STOP + 40) <= 3, "{table}");
    assert!(misses(pair, table, STOP + WINDOW + 1, ROWS) >= ROWS - STOP - WINDOW, "{table}");
}

/// It checks all indexes, and so reads all tables.
#[track_caller]
fn assert_converges(subscription: &Subscription, tables: &[&str]) {
    subscription.wait_for_catch_up();
    let rows = tables.iter().map(|table| format!("SELECT id, note FROM {table} WHERE id > 0"));
    let rows = Vec::from_iter(rows).join(" UNION ALL ");
    assert_same_rows(&subscription.publisher, &subscription.subscriber, &rows);
    subscription.assert_applied_by_extension();
    subscription.assert_no_apply_error();
}

#[test]
fn in_each_kind_of_transaction() {
    let tables = ["kept", "serial", "followed", "spooled", "passing", "single"];
    let pair = start(&tables, &plain(&tables));
    pair.subscriber.execute(
        "CREATE TRIGGER idle BEFORE UPDATE ON serial
           FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
         ALTER TABLE serial ENABLE ALWAYS TRIGGER idle",
    );
    let subscription = pair.subscription().with("copy_data = false, streaming = parallel").create();
    let check = |table, bytes| {
        let blocker = stop_in(&pair, table, || pair.publisher.execute(&update(table, bytes)));
        assert_was_read_ahead(&pair, table);
        drop(blocker);
        subscription.wait_for_catch_up();
    };
    let stream = |streaming| {
        let log = pair.subscriber.log().from_now();
        subscription.alter(&format!("SET (streaming = {streaming})"));
        log.wait_for("will restart because of a parameter change");
        subscription.wait_for_catch_up();
    };

    check("kept", 1);
    check("serial", 1);

    let mut open = pair.publisher.session();
    let blocker = stop_in(&pair, "followed", || {
        open.execute(&format!("BEGIN; {}", update("followed", 100)));
        flush_wal(&pair.publisher);
    });
    assert_was_read_ahead(&pair, "followed");
    drop(blocker);
    open.execute("COMMIT");
    subscription.wait_for_catch_up();
    stream("on");
    check("spooled", 100);
    stream("off");
    subscription.set_option("memory_limit", "2MB");
    check("passing", 100);

    subscription.set_option("memory_limit", "256MB");
    subscription.set_option("group_transactions", "off");
    subscription.wait_for_status("NOT grouping_active");
    pair.subscriber.execute("SELECT parallel_apply.reset_stats()");
    as_backlog(&subscription, "single", |publisher| {
        commit_each(publisher, ROWS, "UPDATE single SET note = i WHERE id = i");
    });
    wait_for_pages(&pair, 1);
    assert_converges(&subscription, &tables);
}

/// Its key is a domain whose check logs each call, and its partitions have their columns in
/// another order.
fn partitioned() -> String {
    let leaf = |name: &str, parent: &str, bound: &str| {
        format!(
            "CREATE TABLE {name} (filler text, note text, id noisy NOT NULL) WITH (fillfactor = 10);
             ALTER TABLE {parent} ATTACH PARTITION {name} {bound};"
        )
    };
    let listed: Vec<_> = (STOP + 1..=STOP + 10).map(|id| id.to_string()).collect();
    [
        "CREATE FUNCTION noise(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
         BEGIN
           IF current_setting('session_replication_role') = 'replica' THEN RAISE LOG 'noise %;', $1; END IF;
           RETURN true;
         END $$;
         CREATE DOMAIN noisy AS int CHECK (noise(VALUE));
         CREATE TABLE tree (id noisy PRIMARY KEY, note text, filler text) PARTITION BY RANGE (id);",
        &format!(
            "CREATE TABLE listed PARTITION OF tree FOR VALUES FROM ({STOP} + 1) TO ({STOP} + 31)
               PARTITION BY LIST (id);
             CREATE TABLE hashed PARTITION OF listed DEFAULT PARTITION BY HASH (id);"
        ),
        &leaf("early", "tree", &format!("FOR VALUES FROM (1) TO ({STOP} + 1)")),
        &leaf("named", "listed", &format!("FOR VALUES IN ({})", listed.join(", "))),
        &leaf("even", "hashed", "FOR VALUES WITH (MODULUS 2, REMAINDER 0)"),
        &leaf("odd", "hashed", "FOR VALUES WITH (MODULUS 2, REMAINDER 1)"),
        &leaf("locked", "tree", &format!("FOR VALUES FROM ({STOP} + 41) TO ({STOP} + 61)")),
        &leaf("rest", "tree", "DEFAULT"),
    ]
    .concat()
}

#[test]
fn readers_find_partitions_but_run_no_users_code_and_are_in_nobodys_way() {
    let pair = start(&["tree"], &partitioned());
    let subscription = pair.subscription().with("copy_data = false, binary = true").create();
    let locker = pair.subscriber.begin("LOCK locked");

    let blocker = stop_in(&pair, "tree", || pair.publisher.execute(&update("tree", 1)));

    assert_was_read_ahead(&pair, "tree");
    wait_for_pages(&pair, 80);
    let waiting = format!("SELECT count(*) FROM {WORKERS} AND wait_event_type = 'Lock'");
    assert_eq!(pair.subscriber.query(&waiting), "1");
    pair.subscriber.log().assert_lacks(&format!("noise {};", STOP + 1));
    pair.subscriber.execute("REINDEX TABLE named; CLUSTER rest USING rest_pkey");
    drop((locker, blocker));
    assert_converges(&subscription, &["tree"]);
    assert_eq!(pair.subscriber.log().lines_with("noise ").len(), ROWS as usize);
}

#[test]
fn the_leaf_pages_of_new_keys_are_read_for_each_index() {
    let pair = start(
        &["keyed"],
        &format!(
            "{} CREATE INDEX by_note ON keyed (note) WITH (fillfactor = 10);",
            plain(&["keyed"])
        ),
    );
    let note = |id| format!("lpad(({id})::text, 4, '0') || repeat('-', 90)");
    pair.subscriber.execute(&format!(
        "INSERT INTO keyed SELECT -n, {} FROM generate_series(1, 2000) n; REINDEX INDEX by_note",
        note("n")
    ));
    pair.subscriber.restart(Shutdown::Fast);
    let subscription = pair.subscription().with("copy_data = false, streaming = off").create();

    // The updates name no other values of the index than those of one page.
    let blocker = stop_in(&pair, "keyed", || {
        pair.publisher.execute(&format!(
            "UPDATE keyed SET note = '' WHERE id <= {STOP};
             INSERT INTO keyed SELECT 1000 + n, {} FROM generate_series(1, 60) n",
            note("n * 30")
        ));
    });

    wait_for_pages(&pair, 60);
    drop(blocker);
    assert_converges(&subscription, &["keyed"]);
}

#[test]
fn nothing_is_read_ahead_unless_it_is_wanted_and_no_error_matters() {
    let tables = ["cached", "off", "failing"];
    let pair = start(&tables, &plain(&tables));
    let subscription = pair.subscription().with("copy_data = false, streaming = off").create();
    let apply = |table, failpoints| {
        pair.subscriber.set(FAILPOINTS, failpoints);
        pair.subscriber.reload();
        let blocker = stop_in(&pair, table, || pair.publisher.execute(&update(table, 1)));
        if table == "failing" {
            pair.subscriber.log().wait_for("failpoint before_lookup=error reached");
        } else {
            pair.subscriber.log().assert_lacks("failpoint before_lookup");
        }
        drop(blocker);
        subscription.wait_for_catch_up();
        assert_eq!(pair.subscriber.query(PAGES_READ_AHEAD), "0");
        assert_eq!(subscription.counter("retries"), 0);
    };

    // It has been on, and has had the time to stop.
    for failpoints in [COLD, ""] {
        pair.subscriber.set(FAILPOINTS, failpoints);
        pair.subscriber.reload();
        for _ in 0..4 {
            pair.publisher.execute(&update("cached", 1));
            subscription.wait_for_catch_up();
        }
    }
    apply("cached", "before_lookup=log");
    subscription.set_option("read_ahead", "off");
    apply("off", "cold=always, before_lookup=log");
    subscription.set_option("read_ahead", "on");
    apply("failing", "cold=always, before_lookup=error");

    assert_converges(&subscription, &tables);
}
