//! What `status`, `findings`, `verify()` and `cutover()` say of a log, and of a bad transaction.

use pg_test::{Config, Database, SqlState, Subscription, wait_for};

use super::{TOO_LONG, logging, narrow_pair, set_aside, setting_aside, wait_for_unsettled};
use crate::findings::column_of;
use crate::operations::as_monitor;
use crate::support::{block_a_worker, insert_items};

const COUNT: &str = "SELECT transactions_set_aside FROM parallel_apply.status";
const CUTOVER: &str = "SELECT parallel_apply.cutover('sub')";

fn bad_note(id: u32) -> String {
    format!("INSERT INTO note VALUES ({id}, {TOO_LONG})")
}

/// Waits for a failure whose hint has `words`, and returns the hint.
#[track_caller]
fn failure_hint(database: &Database, words: &str) -> String {
    wait_for(&format!("a hint with {words}"), || {
        let hint = column_of(database, "apply_failed", "hint");
        if hint.contains(words) { Ok(hint) } else { Err(hint) }
    })
}

/// The statements that a hint has after `words`, up to the end of that sentence.
#[track_caller]
fn offer<'h>(hint: &'h str, words: &str) -> &'h str {
    let (_, rest) = hint.split_once(words).unwrap_or_else(|| panic!("no {words:?} in {hint}"));
    let (_, rest) = rest.split_once("run ").unwrap();
    rest.split(". ").next().unwrap().trim_end_matches('.')
}

#[track_caller]
fn assert_no_cutover(subscription: &Subscription, words: &str) {
    let error = subscription.subscriber.error(CUTOVER);
    assert!(error.message().contains(words), "{error}");
}

#[test]
fn what_is_unsettled_shows_everywhere() {
    let pair = narrow_pair();
    let subscriber = &*pair.subscriber;
    let subscription = setting_aside(pair.subscription());
    let monitor = as_monitor(subscriber);
    assert_eq!(monitor.query(COUNT), "0");

    // It is set aside only once the cutover is waiting.
    let mut blocker = block_a_worker(&subscription);
    pair.publisher.execute(&bad_note(1));
    let cutover = subscriber.session().spawn(CUTOVER);
    pair.publisher.wait_until(
        "SELECT EXISTS (SELECT FROM pg_stat_activity
                        WHERE application_name = 'parallel_apply cutover' AND query ~ 'pg_locks')",
    );
    blocker.execute("COMMIT");
    let error = cutover.try_wait().1.unwrap_err();
    let error = error.as_db_error().unwrap();
    assert!(error.message().ends_with("it has 1 transaction set aside"), "{error}");
    assert_eq!(error.code(), &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE);
    let oldest = wait_for_unsettled(&subscription, 1).remove(0);
    set_aside(&subscription, &format!("{}; {}", bad_note(2), bad_note(3)));

    assert_eq!(monitor.error("TABLE apply_log").code(), &SqlState::INSUFFICIENT_PRIVILEGE);
    assert_eq!(monitor.query(COUNT), "2");
    assert_eq!(as_standby_shows(&pair.subscriber), "2");
    let finding = column_of(&monitor, "transactions_set_aside", "relid, statement, problem, hint");
    assert!(finding.starts_with("apply_log||the tables lack 2 transactions"), "{finding}");
    assert!(finding.contains(&format!("replay('sub', '{oldest}')")), "{finding}");
    assert!(!monitor.query("TABLE parallel_apply.findings").contains("longer than"));
    let verdict = "SELECT result, reason FROM parallel_apply.verify('sub', '{note}')";
    assert_eq!(subscriber.query(verdict), "differs|the subscription has 2 transactions set aside");

    for lock in ["LOCK apply_log", "REINDEX TABLE apply_log"] {
        let mut locker = subscriber.begin(lock);
        assert_eq!(monitor.query(COUNT), "");
        assert_eq!(column_of(&monitor, "log_table_unfit", "problem"), "");
        assert_eq!(subscriber.error(CUTOVER).code(), &SqlState::LOCK_NOT_AVAILABLE);
        locker.execute("ROLLBACK");
    }

    subscriber.execute("CREATE PUBLICATION onward FOR TABLE apply_log");
    assert_eq!(column_of(&monitor, "log_table_published", "relid"), "apply_log");
    subscriber.execute("UPDATE apply_log SET settled_at = now(), resolution = 'discarded'");
    assert_eq!(monitor.query(COUNT), "0");
    assert_eq!(column_of(&monitor, "transactions_set_aside", "problem"), "");
    subscriber.execute(CUTOVER);
    subscription.assert_applied_by_extension();
}

fn as_standby_shows(primary: &pg_test::Node) -> String {
    let standby = primary.start_standby("standby", Config::preloaded());
    standby.as_user("monitor").query(COUNT)
}

#[test]
fn a_log_that_stops_apply_is_named_as_the_cause() {
    let pair = narrow_pair();
    let subscriber = &*pair.subscriber;
    let subscription = setting_aside(pair.subscription().option("max_set_aside", 1));
    let monitor = as_monitor(subscriber);
    let assert_cause = |words: &str, code: &str| {
        subscription.wait_for_status(&format!("state = 'error' AND last_error ~ '{words}'"));
        let hint = column_of(&monitor, "apply_failed", "hint");
        assert_eq!(column_of(&monitor, code, "severity, hint"), format!("error|{hint}"));
        hint
    };

    set_aside(&subscription, &bad_note(1));
    assert_eq!(column_of(&monitor, "set_aside_limit", "severity"), "warning");
    pair.publisher.execute(&bad_note(2));
    let hint = assert_cause("too many", "set_aside_limit");

    subscriber.execute("ALTER TABLE apply_log ADD CONSTRAINT never CHECK (false) NOT VALID");
    subscriber.execute(offer(&hint, "To allow more"));
    assert_cause("could not write", "log_table_unfit");

    subscriber.execute("ALTER TABLE apply_log DROP CONSTRAINT never, DROP raw_values");
    assert_cause("has no column", "log_table_unfit");
    assert_eq!(monitor.query(COUNT), "");
    assert_no_cutover(&subscription, "the log table cannot be read");

    subscriber.execute("ALTER TABLE apply_log ADD raw_values bytea[]");
    wait_for_unsettled(&subscription, 2);

    // The planner calls this for each query on the log.
    subscriber.execute(
        "CREATE FUNCTION fails() RETURNS bool IMMUTABLE LANGUAGE sql RETURN true;
         CREATE INDEX ON apply_log (kind) WHERE fails();
         CREATE OR REPLACE FUNCTION fails() RETURNS bool IMMUTABLE LANGUAGE plpgsql
         AS $$ BEGIN RAISE 'a secret'; END $$",
    );
    monitor.disconnect();
    assert_eq!(monitor.query(COUNT), "");
    let problem = column_of(&monitor, "log_table_unfit", "problem");
    assert!(problem.contains("cannot be read") && !problem.contains("secret"), "{problem}");
}

#[test]
fn a_failure_offers_the_mend_then_setting_aside_and_then_skip() {
    let pair = narrow_pair();
    let subscriber = &*pair.subscriber;
    let subscription = pair.subscription().workers(0).create();
    assert_eq!(subscriber.query(COUNT), "0");

    pair.publisher.execute(&bad_note(1));
    let hint = failure_hint(subscriber, "SKIP");
    let places = ["ALTER TABLE public.note", "create_log", "'set_aside'", "set_workers", "To lose"]
        .map(|words| hint.find(words));
    assert!(places[0].is_some() && places.is_sorted(), "{hint}");
    assert!(column_of(subscriber, "apply_failed", "statement").starts_with("ALTER TABLE"));
    subscriber.execute(offer(&hint, "To go on"));
    subscriber.wait_for(COUNT, "1");

    subscription.set_option("on_error", "stop");
    subscription.wait_for_catch_up();
    pair.publisher.execute(&bad_note(2));
    let hint = failure_hint(subscriber, "can be replayed");
    assert!(!hint.contains("create_log") && !hint.contains("set_workers"), "{hint}");
    subscriber.execute(offer(&hint, "To leave out"));
    subscriber.wait_for(COUNT, "2");
    subscription.wait_for_state("applying");

    let inactive = || column_of(subscriber, "set_aside_inactive", "problem");
    assert_eq!(inactive(), "");
    subscription.set_workers(0);
    subscription.wait_for_state("stock");
    assert!(inactive().starts_with("stock apply has the subscription"));
    subscriber.execute(
        r#"SECURITY LABEL FOR parallel_apply ON SUBSCRIPTION sub IS '{"on_error": "set_aside"}'"#,
    );
    assert_eq!(inactive(), "on_error = set_aside requires a log table");
}

#[test]
fn a_constraint_that_only_the_subscriber_has_is_named_in_the_hint() {
    let pair = narrow_pair();
    let subscriber = &*pair.subscriber;
    pair.publisher.execute("CREATE TABLE t (id int PRIMARY KEY, a int, b int, c int, d int)");
    subscriber.execute(
        r#"CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b int CONSTRAINT "B" CHECK (b > 0),
                           c int, d int) PARTITION BY RANGE (id);
           CREATE TABLE leaf PARTITION OF t DEFAULT;
           ALTER TABLE leaf ADD CONSTRAINT one_c UNIQUE (c);
           CREATE UNIQUE INDEX one_d ON leaf (d)"#,
    );
    let subscription = logging(pair.subscription());

    for (rows, statement) in [
        ("(1, NULL, 1, 1, 1)", "ALTER TABLE public.t ALTER COLUMN a DROP NOT NULL"),
        ("(2, 2, 0, 2, 2)", r#"ALTER TABLE public.t DROP CONSTRAINT "B""#),
        ("(3, 3, 3, 1, 3)", "ALTER TABLE public.leaf DROP CONSTRAINT one_c"),
        ("(4, 4, 4, 4, 1)", "DROP INDEX public.one_d"),
    ] {
        pair.publisher.execute(&format!("INSERT INTO t VALUES {rows}"));
        let hint = failure_hint(subscriber, statement);
        assert!(hint.contains("'set_aside'") && hint.contains("SKIP"), "{hint}");
        assert_eq!(column_of(subscriber, "apply_failed", "statement"), "");
        // Apply locks a partition before its parent, and DDL after.
        wait_for(statement, || subscriber.try_query(statement).map_err(|it| it.to_string()));
    }
    subscription.wait_for_catch_up();
    subscription.assert_applied_by_extension();

    subscriber.execute(&insert_items(9, 9));
    pair.publisher.execute(&insert_items(9, 9));
    failure_hint(subscriber, "See the server log, and remove the cause. To go on");
}
