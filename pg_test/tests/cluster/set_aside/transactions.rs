//! A bad transaction is stored whole and once, and its healthy neighbours are applied.

use pg_test::{Config, Pair, Subscription};

use super::probes::{SIZES, assert_settles_down, first_row, set_streaming, stored};
use super::{TOO_LONG, narrow_pair, set_aside, setting_aside, unsettled, with_notes};
use crate::support::{as_backlog, commit_each, flush_wal, insert_items, wait_for_receipt};

const BACKLOG: u32 = 3000;

/// Which of the backlog fail: its ends, a run, near neighbours, and the last to update a hot row.
const HAS_LONG_VALUE: [u32; 9] = [1, 700, 701, 702, 704, 1199, 2001, 2500, BACKLOG];
const HAS_DUPLICATE_KEY: [u32; 6] = [2, 703, 1500, 1799, 2003, BACKLOG - 1];

/// Returns in how many local transactions the healthy ones arrived.
fn apply_a_backlog_with_bad_transactions(subscription: &Subscription) -> u32 {
    let Subscription { publisher, subscriber, .. } = subscription;
    publisher.execute(&format!("INSERT INTO item SELECT generate_series(1, {BACKLOG} / 100)"));
    subscription.wait_for_catch_up();
    subscriber.execute(&format!("INSERT INTO other SELECT unnest(ARRAY{HAS_DUPLICATE_KEY:?}), -1"));

    let transaction = format!(
        "UPDATE item SET val = i WHERE id = i / 100;
         INSERT INTO other VALUES (i);
         INSERT INTO note VALUES (i, CASE WHEN i = ANY (ARRAY{HAS_LONG_VALUE:?}) THEN {TOO_LONG} END)"
    );
    as_backlog(subscription, "item", |publisher| commit_each(publisher, BACKLOG, &transaction));
    assert_settles_down(subscription, &[]);

    let mut bad = [&HAS_LONG_VALUE[..], &HAS_DUPLICATE_KEY].concat();
    bad.sort_unstable();
    let lsns = unsettled(subscription);
    assert_eq!(lsns.len(), bad.len());
    for (lsn, i) in lsns.iter().zip(&bad) {
        let (body, sqlstate) = match HAS_LONG_VALUE.contains(i) {
            true => (TOO_LONG.replace('\'', "\""), "22001"),
            false => ("null".to_owned(), "23505"),
        };
        let changes = [
            format!(r#"UPDATE public.item {{"id": "{}", "val": "{i}"}}"#, i / 100),
            format!(r#"INSERT public.other {{"id": "{i}", "val": "0"}}"#),
            format!(r#"INSERT public.note {{"id": "{i}", "body": {body}}}"#),
        ];
        assert_eq!(stored(subscription, lsn), changes);
        assert_eq!(first_row(subscription, lsn, "error_sqlstate"), sqlstate, "of {i}");
    }

    let healthy = format!("generate_series(1, {BACKLOG}) i WHERE i <> ALL (ARRAY{bad:?})");
    for (applied, expected) in [
        ("SELECT id FROM note", format!("SELECT i FROM {healthy}")),
        ("SELECT id FROM other WHERE val = 0", format!("SELECT i FROM {healthy}")),
        (
            "SELECT val FROM item WHERE val > 0",
            format!("SELECT max(i) FROM {healthy} GROUP BY i / 100"),
        ),
    ] {
        let differences =
            format!("({applied} EXCEPT {expected}) UNION ({expected} EXCEPT {applied})");
        assert_eq!(subscriber.query(&differences), "", "{applied}");
    }
    subscriber.value("SELECT count(DISTINCT xmin::text) FROM note")
}

#[test]
fn in_merged_groups() {
    let pair = narrow_pair();
    let subscription = setting_aside(pair.subscription().with("disable_on_error = true"));

    let commits = apply_a_backlog_with_bad_transactions(&subscription);

    assert!(commits < BACKLOG / 4, "{commits} commits");
    subscription.wait_for_status("changes_folded > 0");
}

#[test]
fn in_deals() {
    let pair = narrow_pair();
    pair.subscriber.set("parallel_apply.failpoints", "deal=always");
    pair.subscriber.reload();
    let subscription = pair.subscription().with("disable_on_error = true");
    let subscription = setting_aside(subscription.option("group_transactions", "off"));

    let commits = apply_a_backlog_with_bad_transactions(&subscription);

    assert_eq!(commits as usize, BACKLOG as usize - unsettled(&subscription).len());
}

#[test]
fn in_a_serial_table_whose_trigger_leaves_no_trace_of_them() {
    let pair = narrow_pair();
    pair.subscriber.execute(
        "CREATE TABLE audit (val int);
         CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
           'BEGIN INSERT INTO public.audit VALUES (NEW.val); RETURN NEW; END';
         CREATE TRIGGER audit BEFORE UPDATE ON item FOR EACH ROW EXECUTE FUNCTION audit();
         ALTER TABLE item ENABLE REPLICA TRIGGER audit",
    );
    let subscription = setting_aside(pair.subscription().with("disable_on_error = true"));

    apply_a_backlog_with_bad_transactions(&subscription);

    let in_order = |column, table| format!("SELECT {column} FROM {table} ORDER BY 1");
    let subscriber = &pair.subscriber;
    assert_eq!(
        subscriber.rows(&in_order("val", "audit")),
        subscriber.rows(&in_order("id", "note"))
    );
}

/// One that is not streamed is passed through, since it exceeds a sixteenth of `memory_limit`.
#[test]
fn however_a_large_one_arrives_and_wherever_it_fails() {
    const ROWS: u32 = 3000;
    let pair = narrow_pair();
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    let subscription = pair.subscription().with("disable_on_error = true");
    let subscription = setting_aside(subscription.option("memory_limit", "1MB"));
    let insert = |first: u32, last: u32, bad: u32| {
        format!(
            "INSERT INTO note SELECT n, CASE WHEN n = {bad} THEN {TOO_LONG} ELSE 'fits' END
             FROM generate_series({first}, {last}) n"
        )
    };
    let neighbour = "INSERT INTO other SELECT count(*) FROM other";
    let mut count = 0;
    for streaming in ["off", "on", "parallel"] {
        set_streaming(&subscription, streaming);
        for bad in [1, ROWS] {
            let mut large = publisher.begin(&insert(1, ROWS / 2, bad));
            large.execute(&format!("SAVEPOINT s; {}", insert(ROWS + 1, 2 * ROWS, 0)));
            large.execute("SAVEPOINT t; DELETE FROM note; RELEASE t");
            flush_wal(publisher);
            wait_for_receipt(&subscription);
            large
                .execute(&format!("ROLLBACK TO s; {}; RELEASE s", insert(ROWS / 2 + 1, ROWS, bad)));
            publisher.execute(neighbour);
            large.execute("UPDATE item SET val = val + 1; COMMIT");
            publisher.execute(neighbour);

            assert_settles_down(&subscription, &["other"]);
            count += 1;
            let (lsns, case) = (unsettled(&subscription), format!("{streaming}, row {bad}"));
            assert_eq!(lsns.len(), count, "{case}");
            let lsn = &lsns[count - 1];
            assert_eq!(
                first_row(&subscription, lsn, "changes, error_sqlstate"),
                format!("{}|22001", ROWS + 1),
                "{case}"
            );
            let notes = subscriber.rows(&format!(
                "SELECT new_row->>'id', new_row->>'body' FROM apply_log
                 WHERE finish_lsn = '{lsn}' AND table_name = 'public.note' ORDER BY position"
            ));
            assert_eq!(notes, publisher.rows("TABLE note ORDER BY id"), "{case}");
            assert_eq!(
                subscriber.query("SELECT val, (SELECT count(*) FROM note) FROM item"),
                "0|0"
            );
            publisher.execute("TRUNCATE note");
        }
    }
    publisher.wait_until("SELECT stream_txns >= 4 FROM pg_stat_replication_slots");
    subscriber.wait_for("SELECT count(*) FROM pg_ls_tmpdir()", "0");
}

#[test]
fn for_each_kind_of_error_in_the_data() {
    let pair = narrow_pair();
    pair.publisher.execute(
        "CREATE TABLE t (id int PRIMARY KEY, number text, span int4range);
         CREATE TABLE parted (id int PRIMARY KEY)",
    );
    pair.subscriber.execute(
        "CREATE DOMAIN digits AS smallint CHECK (VALUE <> 13);
         CREATE TABLE t (id int PRIMARY KEY, number digits NOT NULL UNIQUE CHECK (100 / number > 0),
                         span int4range, EXCLUDE USING gist (span WITH &&));
         INSERT INTO t VALUES (0, 99, '[0,10)');
         CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN
           IF TG_NARGS = 0 THEN RAISE 'refused by %', TG_NAME USING DETAIL = 'Why.'; END IF;
           RAISE 'refused by %', TG_NAME USING ERRCODE = TG_ARGV[0];
         END $$;
         CREATE TRIGGER plain BEFORE INSERT ON t
           FOR EACH ROW WHEN (NEW.number = 21) EXECUTE FUNCTION refuse();
         CREATE TRIGGER own AFTER INSERT ON t
           FOR EACH ROW WHEN (NEW.number = 22) EXECUTE FUNCTION refuse('U0001');
         CREATE CONSTRAINT TRIGGER deferred AFTER INSERT ON t INITIALLY DEFERRED
           FOR EACH ROW WHEN (NEW.number = 23) EXECUTE FUNCTION refuse();",
    );
    let subscription = setting_aside(pair.subscription().with("disable_on_error = true"));
    let triggers = "ALTER TABLE t ENABLE REPLICA TRIGGER plain, ENABLE REPLICA TRIGGER own,
                                  ENABLE REPLICA TRIGGER deferred";

    let duplicate = if pair.subscriber.major() >= 18 { "insert_exists" } else { "duplicate key" };
    let cases = [
        ("t VALUES (1, 'one')", "22P02", "invalid input syntax"),
        ("t VALUES (2, 40000)", "22003", "out of range"),
        ("t VALUES (3, 0)", "22012", "division by zero"),
        ("t VALUES (4, NULL)", "23502", "not-null constraint"),
        ("t VALUES (5, -1)", "23514", "t_number_check"),
        ("t VALUES (6, 13)", "23514", "digits_check"),
        ("t VALUES (7, 99)", "23505", duplicate),
        ("t VALUES (8, 1, '[5,15)')", "23P01", "exclusion constraint"),
        ("parted VALUES (1)", "23514", "no partition"),
        ("t VALUES (9, 21)", "P0001", "refused by plain"),
        ("t VALUES (10, 22)", "U0001", "refused by own"),
        ("t VALUES (11, 23)", "P0001", "refused by deferred"),
    ];
    for (row, sqlstate, message) in cases {
        if message == "refused by plain" {
            pair.subscriber.execute(triggers);
        }
        let around = "UPDATE item SET val = val + 1";
        let lsn = set_aside(&subscription, &format!("{around}; INSERT INTO {row}; {around}"));
        pair.publisher.execute("INSERT INTO other SELECT count(*) FROM other");

        let error = first_row(&subscription, &lsn, "changes, error_sqlstate, error_message");
        assert!(error.starts_with(&format!("3|{sqlstate}|")) && error.contains(message), "{error}");
    }

    assert_settles_down(&subscription, &["other"]);
    assert_eq!(pair.subscriber.query("SELECT val, (SELECT count(*) FROM t) FROM item"), "0|1");
    let lsns = unsettled(&subscription);
    assert_eq!(lsns.len(), cases.len());
    assert_eq!(first_row(&subscription, &lsns[9], "error_detail LIKE 'Why.%'"), "t");
}

#[test]
fn with_each_kind_of_change_and_what_identifies_it() {
    let publisher = Config::stock().set("track_commit_timestamp", "on");
    let pair = with_notes(Pair::with(publisher, Config::preloaded()));
    pair.execute_on_both(
        "CREATE TABLE keyless (a int, b text); ALTER TABLE keyless REPLICA IDENTITY FULL;
         CREATE TABLE counted (id serial)",
    );
    pair.publisher.execute(
        "INSERT INTO other VALUES (1), (2); INSERT INTO keyless VALUES (1, NULL);
         INSERT INTO counted DEFAULT VALUES",
    );
    let subscription = setting_aside(pair.subscription());
    // The subscriber does not know of this table, so apply passes over its changes.
    pair.publisher.execute("CREATE TABLE late (id int)");
    pair.subscriber.execute("CREATE TABLE late (id int)");

    let lsn = set_aside(
        &subscription,
        &format!(
            "UPDATE other SET id = 3 WHERE id = 1; DELETE FROM other WHERE id = 2;
             UPDATE keyless SET b = 'b'; INSERT INTO late VALUES (1);
             TRUNCATE counted, keyless RESTART IDENTITY;
             INSERT INTO note VALUES (1, {TOO_LONG});
             TRUNCATE item"
        ),
    );

    assert_eq!(
        stored(&subscription, &lsn),
        [
            r#"UPDATE public.other {"id": "1"} {"id": "3", "val": "0"}"#,
            r#"DELETE public.other {"id": "2"}"#,
            r#"UPDATE public.keyless {"a": "1", "b": null} {"a": "1", "b": "b"}"#,
            "TRUNCATE public.counted",
            "TRUNCATE public.keyless",
            r#"INSERT public.note {"id": "1", "body": "longer than ten"}"#,
            "TRUNCATE public.item",
        ]
    );
    let columns = "identity_columns, full_identity, restart_identity, local_files IS NOT NULL";
    assert_eq!(
        pair.subscriber.rows(&format!("SELECT {columns} FROM apply_log ORDER BY position")),
        [
            "{id}|f||t",
            "{id}|f||f",
            "{a,b}|t||t",
            "{}|f|t|t",
            "{a,b}|t|t|f",
            "{id}|f||t",
            "{id}|f|f|t"
        ]
    );
    assert_eq!(
        first_row(
            &subscription,
            &lsn,
            "subname, subid = (SELECT oid FROM pg_subscription), remote_commit_time"
        ),
        pair.publisher.query("SELECT 'sub', true, pg_xact_commit_timestamp(xmin) FROM note")
    );
    let kept = "SELECT (SELECT count(*) FROM item), (SELECT count(*) FROM counted),
                       (SELECT sum(id) FROM other), (SELECT keyless FROM keyless)";
    assert_eq!(pair.subscriber.query(kept), "1|1|3|(1,)");

    pair.publisher.execute("TRUNCATE other; INSERT INTO other VALUES (4)");
    assert_settles_down(&subscription, &["other"]);
}

/// Folding would leave only the last update, which is healthy.
#[test]
fn though_the_next_update_of_its_row_mends_the_value() {
    let pair = narrow_pair();
    pair.publisher.execute("INSERT INTO note VALUES (0)");
    pair.subscriber.execute("ALTER TABLE item ADD CHECK (val <> 1500)");
    let subscription = setting_aside(pair.subscription().with("disable_on_error = true"));

    let transaction = format!(
        "UPDATE note SET body = CASE i WHEN 1000 THEN {TOO_LONG} ELSE i::text END;
         UPDATE item SET val = i; INSERT INTO other VALUES (i)"
    );
    as_backlog(&subscription, "note", |publisher| commit_each(publisher, 2000, &transaction));

    assert_settles_down(&subscription, &["item", "note"]);
    let missing = "SELECT generate_series(1, 2000) EXCEPT SELECT id FROM other ORDER BY 1";
    let logged = "SELECT new_row->>'id' FROM apply_log WHERE position = 3 ORDER BY finish_lsn";
    assert_eq!([missing, logged].map(|ids| pair.subscriber.rows(ids)), [["1000", "1500"]; 2]);
}

/// The publisher describes a table once, so later transactions rely on what the bad one has told.
#[test]
fn with_the_columns_that_its_table_had_at_each_change_even_if_it_fails_at_its_commit() {
    let pair = narrow_pair();
    pair.execute_on_both("CREATE TABLE t (id int PRIMARY KEY, a text, b text)");
    pair.publisher.execute("ALTER TABLE t DROP b");
    pair.subscriber.execute(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
         CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON other INITIALLY DEFERRED
           FOR EACH ROW EXECUTE FUNCTION refuse();
         ALTER TABLE other ENABLE REPLICA TRIGGER refuse",
    );
    let subscription = pair.subscription().with("disable_on_error = true");
    let subscription = setting_aside(subscription.option("memory_limit", "1MB"));
    let (mut old, mut new) = ("a", "b");

    for (id, (streaming, rows)) in (1..).zip(SIZES) {
        set_streaming(&subscription, streaming);
        let lsn = set_aside(
            &subscription,
            &format!(
                "INSERT INTO t VALUES (-{id}, 'old'); INSERT INTO other VALUES ({id});
                 {};
                 ALTER TABLE t RENAME {old} TO {new}; DELETE FROM t WHERE id = -{id};
                 INSERT INTO t VALUES (-{id}, 'new')",
                insert_items(id * 10_000 + 1, id * 10_000 + rows)
            ),
        );
        pair.publisher.execute(&format!("INSERT INTO t VALUES ({id}, 'healthy')"));

        assert_settles_down(&subscription, &[]);
        let changes = stored(&subscription, &lsn);
        let insert =
            |column, value| format!(r#"INSERT public.t {{"{column}": "{value}", "id": "-{id}"}}"#);
        assert_eq!(changes.len(), rows as usize + 4, "{streaming}");
        assert_eq!(changes[0], insert(old, "old"), "{streaming}");
        assert_eq!(changes[changes.len() - 1], insert(new, "new"), "{streaming}");
        assert_eq!(
            pair.subscriber.query(&format!("SELECT {new} FROM t WHERE abs(id) = {id}")),
            "healthy"
        );
        (old, new) = (new, old);
    }
}

#[test]
fn for_an_owner_who_is_no_superuser_and_writes_the_tables_of_another_role() {
    let pair = narrow_pair();
    pair.subscriber.execute(
        "CREATE ROLE app; CREATE ROLE keeper LOGIN IN ROLE app, pg_create_subscription;
         GRANT CREATE ON DATABASE postgres TO keeper;
         ALTER TABLE item OWNER TO app; ALTER TABLE other OWNER TO app; ALTER TABLE note OWNER TO app",
    );
    let subscription = setting_aside(pair.subscription().with("password_required = false"));
    subscription.disable();
    subscription.alter("OWNER TO keeper");
    pair.subscriber.execute(
        "ALTER TABLE apply_log OWNER TO keeper; DELETE FROM item; INSERT INTO other VALUES (1);
         ALTER TABLE apply_log ADD writer name DEFAULT current_user",
    );
    subscription.enable();

    pair.publisher.execute("DELETE FROM item");
    set_aside(&subscription, "INSERT INTO other VALUES (1)");

    assert_settles_down(&subscription, &["item"]);
    assert_eq!(
        pair.subscriber.rows("SELECT kind, writer FROM apply_log ORDER BY 1"),
        ["conflict|keeper", "conflict|keeper", "set aside|keeper"]
    );
}
