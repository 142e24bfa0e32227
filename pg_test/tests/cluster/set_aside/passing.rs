//! No healthy transaction is set aside, whatever keeps it from being applied for a time.

use pg_test::{Config, Pair, Proxy};

use super::probes::{assert_log_is_empty, assert_settles_down, set_streaming, stop};
use super::{TOO_LONG, narrow_pair, setting_aside, wait_for_unsettled, with_notes};
use crate::support::{
    block_a_worker, flush_wal, insert_items, streaming_publisher, wait_for_blocked_worker,
    wait_for_receipt,
};

const TABLES: &[&str] = &["item", "other", "note"];

#[test]
fn an_error_that_is_met_only_ahead_of_its_turn() {
    let patient = Config::preloaded().set("deadlock_timeout", "1h");
    let pair = with_notes(Pair::with(Config::stock(), patient));
    pair.execute_on_both(
        "CREATE TABLE guest (id int PRIMARY KEY, name text);
         CREATE TABLE seat (id int PRIMARY KEY, span int4range, ticket int)",
    );
    pair.publisher
        .execute("INSERT INTO guest VALUES (1, 'ann'); INSERT INTO seat VALUES (1, '[0,5)')");
    pair.subscriber.execute(
        "CREATE UNIQUE INDEX ON guest (lower(name));
         CREATE FUNCTION is_sold(int) RETURNS bool IMMUTABLE STRICT LANGUAGE plpgsql
           AS 'BEGIN RETURN EXISTS (SELECT FROM public.other WHERE id = $1); END';
         ALTER TABLE seat ADD CHECK (is_sold(ticket)), ADD EXCLUDE USING gist (span WITH &&)",
    );
    let subscription = setting_aside(pair.subscription().option("group_transactions", "off"));

    // The leader can see only that the first two depend on each other.
    for (first, second, failures) in [
        ("UPDATE guest SET name = 'bob'", "INSERT INTO guest VALUES (2, 'ANN')", 0),
        ("INSERT INTO other VALUES (7)", "INSERT INTO seat VALUES (2, NULL, 7)", 1),
        ("DELETE FROM seat WHERE id = 1", "INSERT INTO seat VALUES (3, '[3,8)')", 1),
        // This one has its turn by the time that it fails, but not its snapshot.
        (
            "INSERT INTO other VALUES (8); UPDATE guest SET name = 'cy' WHERE id = 1",
            "INSERT INTO guest VALUES (3, 'BOB'); INSERT INTO seat VALUES (4, NULL, 8)",
            1,
        ),
    ] {
        let retries = subscription.counter("retries");
        let mut blocker = pair.subscriber.begin("SELECT FROM item FOR UPDATE");
        pair.publisher.execute(&format!("UPDATE item SET val = val + 1; {first}"));
        wait_for_blocked_worker(&pair.subscriber, &mut blocker);
        pair.publisher.execute(second);
        pair.subscriber
            .wait_until("SELECT count(*) = 2 FROM parallel_apply.workers WHERE state = 'waiting'");
        drop(blocker);

        assert_settles_down(&subscription, &["item", "other", "guest", "seat"]);
        assert_log_is_empty(&subscription);
        subscription.wait_for_status(&format!("retries >= {retries} + {failures}"));
    }
}

#[test]
fn a_bad_row_that_the_publisher_rolls_back() {
    let pair = narrow_pair();
    let subscription = setting_aside(pair.subscription().with("disable_on_error = true"));
    let mut first = 1;
    for streaming in ["on", "parallel"] {
        set_streaming(&subscription, streaming);
        for ending in ["ROLLBACK TO s; COMMIT", "ROLLBACK"] {
            let mut open = pair.publisher.begin(&format!(
                "{}; SAVEPOINT s; INSERT INTO note VALUES (1, {TOO_LONG}); {}",
                insert_items(first, first + 999),
                insert_items(first + 1000, first + 2999)
            ));
            flush_wal(&pair.publisher);
            wait_for_receipt(&subscription);
            open.execute(ending);
            pair.publisher.execute("UPDATE item SET val = val + 1 WHERE id = 0");
            first += 1000;

            assert_settles_down(&subscription, TABLES);
            assert_log_is_empty(&subscription);
        }
    }
}

#[test]
fn a_lock_timeout_a_deadlock_or_a_cut_connection() {
    let pair = narrow_pair();
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    publisher.execute("INSERT INTO item VALUES (1), (2)");
    let proxy = Proxy::start(publisher);
    let subscription = setting_aside(pair.subscription().conninfo(&proxy.conninfo()));
    let update = |id| format!("UPDATE item SET val = val + 1 WHERE id = {id};");
    let lock = |id| format!("SELECT FROM item WHERE id = {id} FOR UPDATE");

    let blocker = block_a_worker(&subscription);
    publisher.execute(&insert_items(10, 3000));
    proxy.cut();
    drop(blocker);
    assert_settles_down(&subscription, TABLES);

    // The worker is the last to wait, and the only one to look for a deadlock.
    subscriber.set("deadlock_timeout", "100ms");
    subscriber.reload();
    let mut gate = subscriber.begin(&lock(1));
    let mut rival = subscriber.begin(&format!("SET deadlock_timeout = '1h'; {}", lock(2)));
    let rival_pid = rival.pid();
    publisher.execute(&[0, 1, 2].map(update).concat());
    wait_for_blocked_worker(subscriber, &mut gate);
    let rival = rival.spawn(&lock(0));
    subscriber.wait_until(&format!("SELECT pg_blocking_pids({rival_pid}) <> '{{}}'"));
    drop(gate);
    drop(rival.wait());
    assert_settles_down(&subscription, TABLES);
    subscriber.wait_until("SELECT sum(deadlocks) > 0 FROM pg_stat_database");

    subscriber.set("lock_timeout", "50ms");
    subscriber.reload();
    let blocker = subscriber.begin(&lock(0));
    stop(&subscription, &update(0), "55P03");
    drop(blocker);
    assert_settles_down(&subscription, TABLES);
    assert_log_is_empty(&subscription);
}

#[test]
fn a_schema_or_a_privilege_that_is_lacking() {
    let pair = narrow_pair();
    pair.subscriber.execute(
        "CREATE ROLE app; ALTER TABLE other OWNER TO app;
         CREATE FUNCTION overloaded() RETURNS trigger LANGUAGE plpgsql
           AS $$ BEGIN RAISE disk_full; END $$",
    );
    let subscription = setting_aside(pair.subscription());

    for (damage, sqlstate, repair) in [
        ("ALTER TABLE other RENAME val TO v", "55000", "ALTER TABLE other RENAME v TO val"),
        ("ALTER TABLE other RENAME TO gone", "55000", "ALTER TABLE gone RENAME TO other"),
        ("REVOKE INSERT ON other FROM app", "42501", "GRANT INSERT ON other TO app"),
        (
            "CREATE TRIGGER overloaded BEFORE INSERT ON other FOR EACH ROW EXECUTE FUNCTION overloaded();
             ALTER TABLE other ENABLE REPLICA TRIGGER overloaded",
            "53100",
            "DROP TRIGGER overloaded ON other",
        ),
    ] {
        pair.subscriber.execute(damage);
        let change = "UPDATE item SET val = val + 1; INSERT INTO other SELECT count(*) FROM other";
        stop(&subscription, change, sqlstate);
        pair.subscriber.execute(repair);

        assert_settles_down(&subscription, TABLES);
        assert_log_is_empty(&subscription);
    }
}

/// The bad one after it is set aside for its own error, once there is room to keep it.
#[test]
fn a_lack_of_room_for_temporary_files() {
    let pair = with_notes(Pair::with(streaming_publisher(), Config::preloaded()));
    let subscription = setting_aside(pair.subscription().option("memory_limit", "1MB"));
    let set_limit = |limit| {
        pair.subscriber.set("temp_file_limit", limit);
        pair.subscriber.reload();
    };
    for (round, streaming) in (1..).zip(["off", "on"]) {
        set_limit("64kB");
        set_streaming(&subscription, streaming);
        let first = round * 10_000;
        stop(&subscription, &insert_items(first, first + 4999), "53400");
        pair.publisher.execute(&format!(
            "INSERT INTO note SELECT generate_series({first}, {first} + 2999), {TOO_LONG}"
        ));
        set_limit("-1");

        assert_settles_down(&subscription, &["item"]);
        wait_for_unsettled(&subscription, round as usize);
    }
    let stored = "SELECT table_name, error_sqlstate, count(*) FROM apply_log GROUP BY 1, 2";
    assert_eq!(pair.subscriber.query(stored), "public.note|22001|6000");
}
