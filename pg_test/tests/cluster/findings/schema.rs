//! Tables, columns and types that the publisher has and the subscriber lacks.

use pg_test::{Config, Installation, Pair, assert_same_rows, assert_same_tables};

use super::{column_of, mend_all, serious, wait_for_serious};
use crate::support::{insert_items, pair_with_items};

const HOSTILE_TABLE: &str = r#""a ""b"";--"."SELECT setval('x\', 1)""#;

/// With a subscription that has never run, and then with one that runs.
fn statements_bring_the_subscriber_level(publisher: Config) {
    let pair = Pair::with(publisher.set("DateStyle", "SQL, DMY"), Config::preloaded());
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    pair.execute_on_both(
        "CREATE TYPE mood AS ENUM ('so-so', 'fine'); CREATE DOMAIN moods AS mood[];
         CREATE TABLE item (id int PRIMARY KEY, felt moods, grade \"char\");
         CREATE TABLE event (id int, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
         CREATE TABLE event_1 PARTITION OF event FOR VALUES FROM ('2020-01-01') TO ('2020-02-01')",
    );
    publisher.execute("INSERT INTO item VALUES (1); INSERT INTO event VALUES (1, '2020-01-05')");
    let subscription = pair.subscription().create_disabled();
    assert_eq!(serious(subscriber), [""; 0]);

    publisher.execute("CREATE TABLE early (id int PRIMARY KEY)");
    assert_eq!(serious(subscriber), ["missing_table on subscriber"]);
    subscriber
        .psql("SELECT statement FROM parallel_apply.findings WHERE severity = 'error' \\gexec");
    assert_eq!(serious(subscriber), ["table_not_subscribed early"]);
    subscription.enable();
    mend_all(&subscription);

    publisher.psql(&format!(
        r#"ALTER TYPE mood ADD VALUE 'awful' BEFORE 'so-so'; ALTER TYPE mood ADD VALUE 'bad' AFTER 'awful';
           ALTER TYPE mood ADD VALUE 'it''s \ great';
           CREATE SCHEMA "a ""b"";--";
           CREATE TYPE "a ""b"";--"."si'ze" AS ENUM ('s''m', 'l'); CREATE DOMAIN sized AS "a ""b"";--"."si'ze";
           CREATE TABLE {HOSTILE_TABLE} ("i""d" int PRIMARY KEY, "select" sized[] NOT NULL, n numeric(7, 2),
                                         twice int GENERATED ALWAYS AS ("i""d" * 2) STORED);
           ALTER TABLE item ADD "it's" text NOT NULL DEFAULT 'a''\b', ADD tags int[] DEFAULT '{{1,2}}',
                            ADD worst mood DEFAULT 'awful', ADD blank text DEFAULT '', ADD bare int;
           ALTER TABLE event ADD since date DEFAULT '2020-03-04';
           CREATE TABLE event_2 PARTITION OF event FOR VALUES FROM ('2020-02-01') TO ('2020-03-01')
               PARTITION BY HASH (id);
           CREATE TABLE event_2a PARTITION OF event_2 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
           CREATE TABLE log (id int PRIMARY KEY) PARTITION BY LIST (id);
           CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1); CREATE TABLE log_n PARTITION OF log DEFAULT;
           CREATE TABLE coded (code text NOT NULL UNIQUE, val int);
           ALTER TABLE coded REPLICA IDENTITY USING INDEX coded_code_key;
           CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY); INSERT INTO scratch VALUES (1);
           CREATE MATERIALIZED VIEW summary AS SELECT 1; SELECT lo_create(4242);"#
    ));
    let expected = [
        "large_objects",
        "missing_column event on subscriber",
        "missing_column item",
        "missing_column item on subscriber",
        "missing_enum_label item on subscriber",
        "missing_table",
        "missing_table on subscriber",
        "missing_type on subscriber",
        "unlogged_table on publisher",
    ];
    let mut found = serious(subscriber);
    found.dedup();
    assert_eq!(found, expected);
    assert_eq!(column_of(subscriber, "materialized_view", "severity"), "info");
    let four = "SELECT subname, severity, problem, hint FROM parallel_apply";
    assert_eq!(
        subscriber.rows(&format!("{four}.diagnose()")),
        subscriber.rows(&format!("{four}.findings"))
    );
    assert_eq!(subscriber.query(&format!("{four}.diagnose() WHERE hint ~ 'SELECT setval'")), "");

    publisher.execute(&format!(
        "SELECT lo_unlink(4242);
         INSERT INTO {HOSTILE_TABLE} VALUES (1, '{{l}}', 1.25); INSERT INTO item VALUES (2, '{{bad}}');
         INSERT INTO event VALUES (2, '2020-02-05'); INSERT INTO log VALUES (1), (2);
         INSERT INTO coded VALUES ('a', 1)"
    ));
    mend_all(&subscription);

    publisher.execute(
        "UPDATE coded SET val = 2; UPDATE scratch SET id = 2; DELETE FROM log WHERE id = 1",
    );
    subscription.wait_for_catch_up();
    let dates = "SELECT id, day - '2020-01-01', since - '2020-01-01' FROM event";
    let hostile = format!(r#"SELECT "i""d", "select", n FROM {HOSTILE_TABLE}"#);
    for query in [dates, &hostile, "SELECT enum_range(NULL::mood)"] {
        assert_same_rows(publisher, subscriber, query);
    }
    assert_same_tables(publisher, subscriber, &["item", "log", "coded", "scratch"]);
    subscription.assert_applied_by_extension();
}

#[test]
fn statements_bring_the_subscriber_level_with_its_own_version() {
    statements_bring_the_subscriber_level(Config::stock());
}

#[test]
fn statements_bring_the_subscriber_level_with_13() {
    statements_bring_the_subscriber_level(Config::stock().installation(Installation::of_major(13)));
}

#[test]
fn a_failure_offers_the_ddl_and_never_skip() {
    let pair = pair_with_items();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    publisher.execute("CREATE ROLE feed LOGIN REPLICATION IN ROLE pg_read_all_data");
    let builder = pair.subscription().conninfo("user=feed");
    let subscription = builder.with("disable_on_error = true").create();

    for (change, ddl) in [
        ("ALTER TABLE item ADD more int; UPDATE item SET more = 1", "ALTER TABLE public.item ADD"),
        ("CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (1)", "CREATE TABLE"),
        (
            "CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY); INSERT INTO s.t VALUES (1)",
            "CREATE SCHEMA",
        ),
    ] {
        publisher.execute(change);
        subscription.wait_for_state("disabled");
        let offer = column_of(subscriber, "apply_failed", "statement, hint");
        assert!(offer.starts_with(ddl) && offer.matches(ddl).count() == 2, "{offer}");
        assert!(!offer.contains("SKIP"), "{offer}");

        publisher.execute("ALTER ROLE feed NOLOGIN");
        assert_eq!(serious(subscriber), ["apply_failed", "publisher_unreachable"]);
        assert!(!column_of(subscriber, "apply_failed", "hint").contains("SKIP"));
        publisher.execute("ALTER ROLE feed LOGIN");
        mend_all(&subscription);
    }
    publisher.execute(&insert_items(1, 1));
    subscription.assert_converges();
    assert_same_tables(publisher, subscriber, &["s.t"]);
}

#[test]
fn no_statement_is_offered_that_would_leave_rows_wrong() {
    let pair = pair_with_items();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    pair.execute_on_both("CREATE TYPE mood AS ENUM ('sad'); ALTER TABLE other ADD felt mood");
    let subscription = pair.subscription().create();
    let assert_only_hint = |finding: &str, advice: &str| {
        wait_for_serious(subscriber, &[finding]);
        let hint = column_of(subscriber, finding.split(' ').next().unwrap(), "hint");
        assert!(hint.contains(advice), "{hint}");
    };

    for (ddl, finding, advice) in [
        (
            "ALTER TABLE item ADD luck float8 DEFAULT random()",
            "missing_column item",
            "resync('sub'",
        ),
        (
            "ALTER TABLE item RENAME val TO value",
            "missing_column item",
            "RENAME COLUMN val TO value",
        ),
        (
            "ALTER TYPE mood RENAME VALUE 'sad' TO 'low'",
            "missing_enum_label other",
            "'sad' TO 'low'",
        ),
    ] {
        publisher.execute(ddl);
        assert_only_hint(finding, advice);
        subscriber.execute(ddl);
    }
    subscriber.execute("ALTER TABLE other DROP val, ADD val int GENERATED ALWAYS AS (1) STORED");
    assert_only_hint("generated_column other", "DROP EXPRESSION");
    subscriber.execute("ALTER TABLE other ALTER val DROP EXPRESSION");

    pair.execute_on_both("CREATE TABLE seeded (id int PRIMARY KEY); INSERT INTO seeded VALUES (1)");
    assert_only_hint("table_not_subscribed seeded", "There are rows here");
    subscriber.execute("DELETE FROM seeded");
    wait_for_serious(subscriber, &["table_not_subscribed seeded on subscriber"]);
    subscription.alter("SET (origin = none)");
    assert_only_hint("table_not_subscribed seeded", "copy_data = false");
    subscription.alter("SET (origin = any)");
    subscription.alter("ADD PUBLICATION \"no such\" WITH (refresh = false)");
    wait_for_serious(subscriber, &["missing_publication", "table_not_subscribed seeded"]);
}

#[test]
fn a_partition_is_missed_under_its_root_and_a_table_under_two_phase() {
    let pair = Pair::start();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    pair.execute_on_both(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
         CREATE TABLE u (id int PRIMARY KEY) PARTITION BY LIST (id)",
    );
    publisher.execute("CREATE TABLE u1 PARTITION OF u FOR VALUES IN (1)");
    subscriber.execute("CREATE TABLE u_all PARTITION OF u FOR VALUES IN (1, 2)");
    let builder =
        pair.subscription().publication("FOR ALL TABLES WITH (publish_via_partition_root)");
    let subscription = builder.with("two_phase = true").create();

    publisher.execute("CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); INSERT INTO t VALUES (2)");
    wait_for_serious(
        subscriber,
        &["apply_failed t on subscriber", "missing_partition t on subscriber"],
    );
    mend_all(&subscription);
    subscription.wait_for_catch_up();
    assert_same_tables(publisher, subscriber, &["t"]);
    subscription.assert_applied_by_extension();

    pair.execute_on_both(&String::from_iter(
        (1..=7).map(|n| format!("CREATE TABLE n{n} (id int PRIMARY KEY);")),
    ));
    assert_eq!(serious(subscriber), ["table_not_subscribed"]);
    let finding = column_of(subscriber, "table_not_subscribed", "problem, hint");
    assert!(finding.contains("public.n5 and 2 more") && finding.contains("two_phase"), "{finding}");
}

#[test]
fn what_the_publisher_has_dropped_is_found() {
    let pair = Pair::start();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    pair.execute_on_both(
        r#"CREATE TABLE t (id int PRIMARY KEY, "a b" int NOT NULL, old int NOT NULL) PARTITION BY LIST (id);
           CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t2 PARTITION OF t DEFAULT;
           CREATE TABLE remade (id int PRIMARY KEY)"#,
    );
    subscriber.execute(
        "CREATE DOMAIN one AS int DEFAULT 1;
         ALTER TABLE t ADD a int NOT NULL DEFAULT 1, ADD b one NOT NULL, ADD c int;
         ALTER TABLE remade ADD d int GENERATED ALWAYS AS IDENTITY, ADD stamp int NOT NULL;
         CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.stamp = 1; RETURN NEW; END';
         CREATE TRIGGER stamp BEFORE INSERT ON remade FOR EACH ROW EXECUTE FUNCTION stamp();
         ALTER TABLE remade ENABLE REPLICA TRIGGER stamp",
    );
    let subscription = pair.subscription().publication("FOR TABLE t, remade").create();
    subscriber.execute("SELECT parallel_apply.set_table_option('remade', 'triggers', 'ordered')");
    assert_eq!(serious(subscriber), [""; 0]);

    let rename = "ALTER TABLE t RENAME old TO new";
    publisher.execute(rename);
    assert_eq!(serious(subscriber), ["missing_column t"]);
    subscriber.execute(rename);

    publisher.execute(r#"ALTER TABLE t DROP "a b""#);
    assert_eq!(serious(subscriber), ["required_column t on subscriber"]);
    publisher.execute("INSERT INTO t VALUES (1, 1)");
    subscription.wait_for_state("error");
    let hint = column_of(subscriber, "apply_failed", "hint");
    assert!(hint.contains("DROP NOT NULL") && !hint.contains("SKIP"), "{hint}");
    mend_all(&subscription);
    subscription.wait_for_catch_up();
    assert_same_rows(publisher, subscriber, "SELECT id, new FROM t");
    subscription.assert_applied_by_extension();

    publisher.execute("DROP TABLE remade; CREATE TABLE remade (id int PRIMARY KEY)");
    assert_eq!(serious(subscriber), ["table_not_published remade"]);
    subscription.alter("REFRESH PUBLICATION");
    assert_eq!(serious(subscriber), [""; 0]);

    // A publisher of 13 lists both a root and its partitions, if two publications differ in this.
    publisher.execute("ALTER PUBLICATION sub SET (publish_via_partition_root)");
    assert_eq!(serious(subscriber), ["table_not_subscribed t"]);
}
