//! Whatever a value or a name holds, the log keeps it as data.

use pg_test::{Config, Database, Pair, Proxy, Shutdown, Subscription, is_soak};

use super::probes::{assert_settles_down, first_row, stored};
use super::{TOO_LONG, narrow_pair, set_aside, setting_aside, with_notes};

/// Makes the subscriber refuse every row of `table`.
fn refuse(subscriber: &Database, table: &str) {
    subscriber.execute(&format!("ALTER TABLE {table} ADD CHECK (false)"));
}

#[test]
fn odd_values_and_names_are_kept_as_the_publisher_spells_them() {
    const TABLE: &str = r#""Sch.éma"."t'""; --""#;
    let pair = Pair::start();
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    pair.execute_on_both(&format!(
        r#"CREATE SCHEMA "Sch.éma";
           CREATE TABLE {TABLE} ("ключ, ""a""" int PRIMARY KEY, "raw_text" text, "\" bytea, doc jsonb)"#
    ));
    refuse(subscriber, TABLE);
    let subscription = setting_aside(pair.subscription());

    let lsn = set_aside(
        &subscription,
        &format!(
            r#"INSERT INTO {TABLE}
               SELECT n, value, convert_to(value, 'UTF8') || '\x00ff', to_jsonb(value)
               FROM unnest(ARRAY[NULL, 'null', '', ' ', '''); DROP TABLE apply_log; --', '"', '\',
                                 '\u0000', '\N', '$1 %s', '{{"raw_text": 1}}', 'é€𝄞',
                                 (SELECT string_agg(chr(c), '') FROM generate_series(1, 160) c)])
                    WITH ORDINALITY AS odd (value, n)"#
        ),
    );

    assert_eq!(
        subscriber.rows("SELECT new_row, raw_values FROM apply_log ORDER BY position"),
        publisher.rows(&format!(
            r#"SELECT jsonb_build_object('ключ, "a"', n::text, 'raw_text', value, '\', bytes::text,
                                         'doc', doc::text), NULL
               FROM {TABLE} t (n, value, bytes) ORDER BY n"#
        ))
    );
    assert_eq!(
        first_row(&subscription, &lsn, "table_name, identity_columns[1]"),
        format!(r#"{TABLE}|ключ, "a""#)
    );
    assert_settles_down(&subscription, &[]);
}

#[test]
fn binary_values_are_spelled_if_their_type_is_simple_and_else_kept_raw() {
    const SIMPLE: &str =
        "true, 1::int2, -2, 3::int8, 0.1::float4, 1e-300::float8 / 3, 'NaN'::numeric,
        1.50, 'é\"'::text, 'a '::char(3), '{\"a\":  1}'::json, '{\"a\": [1]}'::jsonb,
        md5('')::uuid, date '2020-01-02', time '03:04', timestamp '2020-01-02 03:04:05.678',
        interval '1 mon -2 days 03:00', NULL::int";
    let pair = Pair::start();
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    let names = ('a'..='r').map(String::from).collect::<Vec<_>>().join(", ");
    let row = format!("SELECT {SIMPLE}, ARRAY[1, NULL], '\\x00ff'::bytea");
    pair.execute_on_both(&format!("CREATE TABLE t ({names}, list, bytes) AS {row} WITH NO DATA"));
    refuse(subscriber, "t");
    subscriber.set("datestyle", "German");
    subscriber.set("extra_float_digits", -5);
    subscriber.reload();
    let subscription = setting_aside(pair.subscription());

    let as_text = set_aside(&subscription, &format!("INSERT INTO t {row}"));
    subscription.disable();
    subscription.alter("SET (binary = true)");
    subscription.enable();
    let as_binary = set_aside(&subscription, &format!("INSERT INTO t {row}"));

    let simple = |lsn| first_row(&subscription, lsn, "new_row - 'list' - 'bytes'");
    assert_eq!(simple(&as_binary), simple(&as_text));
    let raw = "raw_values[(new_row->'list'->>'raw_binary')::int],
               raw_values[(new_row->'bytes'->>'raw_binary')::int]";
    assert_eq!(
        first_row(&subscription, &as_binary, raw),
        publisher.query("SELECT DISTINCT array_send(list), bytes FROM t")
    );
    assert_settles_down(&subscription, &[]);
}

#[test]
fn a_toasted_value_that_is_not_sent_is_named_and_not_taken_for_null() {
    let pair = narrow_pair();
    pair.execute_on_both(
        "CREATE TABLE t (id int PRIMARY KEY, wide text, val int);
         ALTER TABLE t ALTER wide SET STORAGE EXTERNAL",
    );
    pair.publisher.execute("INSERT INTO t VALUES (1, repeat('x', 9000), 0)");
    pair.subscriber.execute("ALTER TABLE t ADD CHECK (val >= 0)");
    let subscription = setting_aside(pair.subscription());
    let columns = "new_row, unchanged_columns, length(old_row->>'wide')";

    let lsn = set_aside(&subscription, "UPDATE t SET val = -1");
    assert_eq!(first_row(&subscription, &lsn, columns), r#"{"id": "1", "val": "-1"}|{wide}|"#);

    let lsn =
        set_aside(&subscription, "ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET val = -2");
    assert_eq!(first_row(&subscription, &lsn, columns), r#"{"id": "1", "val": "-2"}|{wide}|9000"#);

    let lsn = set_aside(&subscription, "UPDATE t SET wide = NULL");
    assert_eq!(first_row(&subscription, &lsn, "new_row->'wide', unchanged_columns"), "null|");
    assert_settles_down(&subscription, &[]);
}

#[test]
fn bytes_are_kept_in_any_encoding_even_if_they_are_invalid() {
    let pair = Pair::start();
    let hex = |value: &str| format!("encode(convert_to({value}, getdatabaseencoding()), 'hex')");
    for (name, from, to, parameters, kept) in [
        ("latin", "UTF8", "LATIN1", "", "e922|"),
        ("ascii", "SQL_ASCII", "SQL_ASCII", "", "e922|"),
        ("binary", "SQL_ASCII", "SQL_ASCII", "binary = true", "e922|"),
        ("widened", "LATIN1", "UTF8", "", "c3a922|"),
    ] {
        let [publisher, subscriber] =
            [(&pair.publisher, from), (&pair.subscriber, to)].map(|(node, encoding)| {
                let options = format!("TEMPLATE template0 LOCALE 'C' ENCODING {encoding}");
                let database = node.create_database(name, &options);
                database.execute(r#"CREATE TABLE "café" ("é" text)"#);
                database
            });
        refuse(&subscriber, r#""café""#);
        let subscription = Subscription::builder(name, &publisher, &subscriber).with(parameters);
        let subscription = setting_aside(subscription);

        let value = if from == "UTF8" { r#"'é"'"# } else { r#"E'\xe9"'"# };
        let lsn = set_aside(&subscription, &format!(r#"INSERT INTO "café" VALUES ({value})"#));

        let columns = format!("table_name, {}, raw_values", hex("new_row->>'é'"));
        assert_eq!(
            first_row(&subscription, &lsn, &columns),
            format!(r#"public."café"|{kept}"#),
            "{name}"
        );
        assert_settles_down(&subscription, &[]);
        subscription.remove();
    }
}

/// A walsender checks text, so only a value that is sent as another type can be invalid.
#[test]
fn bytes_that_are_no_text_here_are_kept_raw() {
    let pair = Pair::start();
    pair.publisher.execute("CREATE TABLE t (val bytea)");
    pair.subscriber.execute("CREATE TABLE t (val text)");
    let proxy = Proxy::start(&pair.publisher);
    let subscription =
        setting_aside(pair.subscription().with("binary = true").conninfo(&proxy.conninfo()));
    let raw = |tag| format!("error_sqlstate, raw_values[(new_row->'val'->>'{tag}')::int]");

    let lsn = set_aside(&subscription, r"INSERT INTO t VALUES ('\x61ff00')");
    assert_eq!(first_row(&subscription, &lsn, &raw("raw_binary")), r"22021|\x61ff00");

    // The proxy stands in for a publisher that does not check.
    subscription.disable();
    subscription.alter("SET (binary = false)");
    pair.publisher.execute("ALTER TABLE t ALTER val TYPE text");
    pair.subscriber.execute("ALTER TABLE t ALTER val TYPE int USING 0");
    proxy.rewrite(|mut frame| {
        if frame.ends_with(b"spoil") {
            *frame.last_mut().unwrap() = 0xff;
        }
        vec![frame]
    });
    subscription.enable();
    let lsn = set_aside(&subscription, "INSERT INTO t VALUES ('spoil')");
    assert!(first_row(&subscription, &lsn, &raw("raw_text")).ends_with(r"|\x73706f69ff"));
    // The errors quote those bytes, and a client must still be able to read them.
    pair.subscriber.execute("TABLE apply_log");
    assert_settles_down(&subscription, &[]);
}

#[test]
fn a_row_that_is_too_large_for_jsonb_is_kept_in_part_raw() {
    if !is_soak() {
        return;
    }
    let pair = Pair::start();
    pair.execute_on_both("CREATE TABLE t (a text, b text)");
    refuse(&pair.subscriber, "t");
    let subscription = setting_aside(pair.subscription());

    let lsn = set_aside(
        &subscription,
        "INSERT INTO t VALUES (repeat('a', 140 << 20), repeat('b', 140 << 20))",
    );

    assert_eq!(
        first_row(
            &subscription,
            &lsn,
            "md5(new_row->>'a'), md5(raw_values[(new_row->'b'->>'raw_text')::int])"
        ),
        pair.publisher.query("SELECT md5(a), md5(b) FROM t")
    );
    assert_settles_down(&subscription, &[]);
}

/// Stock apply runs no SQL, and so works under all of these.
#[test]
fn the_subscribers_settings_change_nothing() {
    let publisher = Config::stock().set("track_commit_timestamp", "on");
    let pair = with_notes(Pair::with(publisher, Config::preloaded()));
    let subscriber = &pair.subscriber;
    let subscription = setting_aside(pair.subscription());
    subscriber.execute("DELETE FROM item");
    let commit_time = |time| format!("extract(epoch FROM {time})");

    for (id, settings) in [
        // IST reads back as Israel's time.
        &[("timezone", "Asia/Kolkata"), ("datestyle", "SQL, DMY")][..],
        &[
            ("standard_conforming_strings", "off"),
            ("array_nulls", "off"),
            ("bytea_output", "escape"),
        ],
        &[("default_transaction_isolation", "serializable"), ("debug_parallel_query", "on")],
        &[("default_transaction_read_only", "on")],
    ]
    .into_iter()
    .enumerate()
    {
        settings.iter().for_each(|(name, value)| subscriber.set(name, value));
        subscriber.restart(Shutdown::Fast);

        pair.publisher.execute("UPDATE item SET val = val + 1");
        let lsn = set_aside(&subscription, &format!("INSERT INTO note VALUES ({id}, {TOO_LONG})"));

        let remote = commit_time("pg_xact_commit_timestamp(xmin)");
        assert_eq!(
            first_row(&subscription, &lsn, &commit_time("remote_commit_time")),
            pair.publisher.query(&format!("SELECT {remote} FROM note WHERE id = {id}")),
            "{settings:?}"
        );
        let missed = "SELECT count(*) FROM apply_log WHERE conflict_type = 'update_missing'";
        assert_eq!(subscriber.value::<usize>(missed), id + 1, "{settings:?}");
    }
    subscription.assert_applied_by_extension();
}

#[test]
fn a_long_error_is_cut_between_characters_and_a_row_may_have_no_columns() {
    let pair = Pair::start();
    pair.execute_on_both("CREATE TABLE bare ()");
    pair.publisher.execute("CREATE TABLE t (id text PRIMARY KEY)");
    pair.subscriber.execute("CREATE TABLE t (id int PRIMARY KEY)");
    let subscription = setting_aside(pair.subscription());

    for padding in ["", "x", "xx"] {
        let lsn = set_aside(
            &subscription,
            &format!(
                "INSERT INTO t VALUES ('{padding}' || repeat('€', 800)); INSERT INTO bare DEFAULT VALUES"
            ),
        );
        let columns =
            "octet_length(error_message) < 1100, error_message LIKE '%€%', length(new_row->>'id')";
        assert_eq!(first_row(&subscription, &lsn, columns), format!("t|t|{}", 800 + padding.len()));
        assert_eq!(stored(&subscription, &lsn)[1], "INSERT public.bare {}");
    }
    assert_settles_down(&subscription, &[]);
}
