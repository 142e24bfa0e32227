//! The calls themselves: their errors, their transaction, and what they leave in the log.

use super::{Rig, discard, overwrite, replay};
use crate::set_aside::{TOO_LONG, set_aside, unsettled, wait_for_unsettled};
use crate::support::insert_items;

#[test]
fn a_transaction_is_settled_once_and_with_the_callers() {
    let rig = Rig::new("");
    let subscription = &rig.subscription;
    let bad =
        |id| format!("{}; INSERT INTO note VALUES ({id}, {TOO_LONG})", insert_items(id, id + 4999));
    let (first, second) = (set_aside(subscription, &bad(1)), set_aside(subscription, &bad(5001)));
    let marks = |lsn| {
        rig.query(&format!(
            "SELECT resolution, count(settled_at), count(replay_xid) FROM apply_log
             WHERE finish_lsn = '{lsn}' GROUP BY 1"
        ))
    };

    let error = rig.pair.subscriber.error(&overwrite(&first));
    assert_eq!(error.code().code(), "22001");
    let context = format!(
        "replaying INSERT on table public.note, column \"body\", at position 5001 of transaction \
         {first} of subscription \"sub\""
    );
    assert_eq!(error.where_(), Some(context.as_str()));
    rig.local("ALTER TABLE note ALTER body TYPE text");
    rig.local(&format!("BEGIN; {}; {}; ROLLBACK", replay(&first), discard(&second)));
    assert_eq!((rig.items("true"), marks(&first)), ("0=0".into(), "|0|0".into()));

    for (call, expected) in [
        ("replay(NULL, '0/1')", "22004: argument \"subscription\" must not be null"),
        ("discard('sub', NULL)", "22004: argument \"finish_lsn\" must not be null"),
        ("replay('sub', '0/1', NULL)", "22004: argument \"overwrite\" must not be null"),
        ("discard('none', '0/1')", "42704: subscription \"none\" does not exist"),
        ("replay('sub', '0/1')", "42704: subscription \"sub\" has no transaction set aside at 0/1"),
    ] {
        assert_eq!(rig.error(&format!("SELECT parallel_apply.{call}")), expected);
    }
    for (mode, state) in [("READ ONLY", "25006"), ("ISOLATION LEVEL REPEATABLE READ", "0A000")] {
        let mut session = rig.pair.subscriber.begin(&format!("SET TRANSACTION {mode}"));
        assert_eq!(session.error(&replay(&first)).code().code(), state);
    }

    // The second of two calls waits for the first. Neither needs apply to run.
    subscription.disable();
    let mut winner = rig.pair.subscriber.begin(&replay(&first));
    let loser = rig.pair.subscriber.session().spawn(&overwrite(&first));
    rig.pair.subscriber.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
    winner.execute("COMMIT");
    let error = loser.try_wait().1.expect_err("it has been replayed");
    let error = error.as_db_error().expect("the server has refused");
    assert!(error.message().ends_with("has already been replayed"), "{error}");
    assert!(error.detail().is_some_and(|detail| detail.starts_with("It was replayed at 2")));
    assert_eq!(marks(&first), "replayed|5001|1");
    let writer = "SELECT DISTINCT xmin::text FROM item WHERE id > 0";
    assert_eq!(rig.query(writer), rig.query("SELECT max(replay_xid) FROM apply_log"));

    rig.local(&discard(&second));
    assert_eq!(marks(&second), "discarded|5001|0");
    assert!(rig.error(&replay(&second)).ends_with("has already been discarded"));
    assert_eq!(
        rig.query("SELECT count(*), (SELECT body FROM note) FROM item"),
        "5001|longer than ten"
    );

    // A SKIP is undone, under stock apply too.
    rig.pair.publisher.execute("INSERT INTO other VALUES (1, 1), (2, 2)");
    rig.local("INSERT INTO other VALUES (2, 0)");
    subscription.set_option("on_error", "stop");
    subscription.enable();
    let stopped = "SELECT finish_lsn FROM apply_log WHERE resolution = 'error'";
    rig.pair.subscriber.wait_until(&format!("SELECT EXISTS ({stopped})"));
    subscription.alter(&format!("SKIP (lsn = '{}')", rig.query(stopped)));
    let skipped = wait_for_unsettled(subscription, 1).remove(0);
    subscription.set_workers(0);
    rig.pair
        .subscriber
        .wait_until("SELECT bool_and(local_files IS NULL) FROM apply_log WHERE settled_at IS NULL");
    rig.local("DELETE FROM other");
    rig.replay(&skipped);
    assert_eq!(rig.query("TABLE other"), "1|1\n2|2");
    assert!(unsettled(subscription).is_empty());

    rig.local("SELECT parallel_apply.reset_option('sub', 'log_table')");
    assert_eq!(rig.error(&discard(&first)), "55000: subscription \"sub\" has no log table");
}

#[test]
fn a_damaged_log_is_an_error() {
    let rig = Rig::new("");
    rig.local("CREATE TABLE private (id int PRIMARY KEY, val int)");
    let lsn = rig.aside(
        "INSERT INTO item VALUES (1); UPDATE item SET val = 1; DELETE FROM item WHERE id = 0",
    );
    let wide = "(SELECT jsonb_object_agg(n, n) FROM generate_series(1, 70000) n)";
    let set = |position, change: &str| {
        format!("UPDATE apply_log SET {change} WHERE position = {position}")
    };
    let (partial, invalid) = ("is not whole in the log", "22000: invalid change at position");
    for (damage, expected) in [
        ("DELETE FROM apply_log WHERE position = 1".into(), partial),
        ("DELETE FROM apply_log WHERE position = 3".into(), partial),
        ("DELETE FROM apply_log WHERE position = 5".into(), partial),
        (set(3, "position = 2"), partial),
        (set(3, "position = NULL"), partial),
        (set(3, "settled_at = now()"), partial),
        (set(1, "changes = NULL"), partial),
        (set(1, "table_name = NULL"), invalid),
        (set(1, "table_name = 'a.b.c'"), invalid),
        (set(1, "table_name = 'public.item; SELECT 1'"), invalid),
        (set(1, "table_name = 'public.none'"), "does not exist"),
        (set(1, "table_name = '\"\".\"\"'"), "does not exist"),
        (set(1, "table_name = 'public.private'"), "is not in subscription"),
        (set(1, "table_name = 'pg_catalog.pg_authid'"), "is not in subscription"),
        (set(1, "operation = 'MERGE'"), invalid),
        (set(1, "operation = 'DELETE'"), invalid),
        (set(1, "new_row = NULL"), invalid),
        (set(1, "new_row = '[1]'"), invalid),
        (set(1, "new_row = '1'"), invalid),
        (set(1, "new_row = '{}'"), "23502"),
        (set(1, &format!("new_row = {wide}")), invalid),
        (set(1, r#"new_row = new_row || '{"none": 1}'"#), "is missing replicated column"),
        (set(1, r#"new_row = new_row || '{"val": [1]}'"#), "22P02"),
        (set(1, r#"new_row = new_row || '{"val": {"raw_text": 1}}'"#), invalid),
        (
            set(1, r#"new_row = new_row || '{"val": {"raw_text": -1e99}}', raw_values = '{1}'"#),
            invalid,
        ),
        (
            set(1, r#"new_row = new_row || '{"val": {"raw_text": 1}}', raw_values = '{NULL}'"#),
            invalid,
        ),
        (
            set(
                1,
                r#"new_row = new_row || '{"val": {"raw_text": 1}}', raw_values = ARRAY['\x3100'::bytea]"#,
            ),
            invalid,
        ),
        (
            set(1, r#"new_row = new_row || '{"val": {"raw_binary": 1}}', raw_values = '{{1}}'"#),
            "08P01",
        ),
        (set(2, "new_row = new_row - 'id'"), invalid),
        (set(2, "identity_columns = '{NULL}'"), "did not send replica identity column"),
        (set(2, "full_identity = true"), invalid),
        (set(4, "old_row = '{}'"), invalid),
    ] {
        let error = rig.error(&format!("{damage}; {}", replay(&lsn)));
        assert!(error.contains(expected) && !error.starts_with("XX"), "{damage}: {error}");
    }
    // The same session goes on, and what is only odd does no harm.
    rig.local(&set(1, "local_files = '{{NULL}}', remote_commit_time = 'infinity'"));
    rig.local(&replay(&lsn));
    rig.assert_same(&["item"]);

    let lsn = rig.aside("INSERT INTO item VALUES (2)");
    rig.local("DELETE FROM apply_log WHERE position = 2");
    rig.local(&discard(&lsn));
    assert!(unsettled(&rig.subscription).is_empty());
}
