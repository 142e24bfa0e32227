//! Faithful copies that merely look different are equal.

use pg_test::{Config, Pair, Subscription};

use super::{assert_all_equal, verify, verify_one};

/// The publisher's type, the subscriber's, a value, and another that the subscriber can hold.
const COLUMNS: [[&str; 4]; 23] = [
    ["int2", "int8", "-5", "5"],
    ["numeric", "numeric(10, 3)", "1.5", "1.501"],
    ["numeric(10, 3)", "numeric(5, 1)", "1.555", "1.5"],
    ["int", "numeric(8, 2)", "7", "7.01"],
    ["float8", "float4", "0.123456789012", "0.1234"],
    ["float4", "float8", "0.1", "0.10000000149011612"],
    ["text", "varchar(3)", "ab    ", "ab"],
    ["text", "char(5)", "ab", "abc"],
    ["char(5)", "text", "ab", "ab"],
    ["char(2)", "char(9)", "ab", "a"],
    ["bool", "text", "true", "true"],
    ["json", "jsonb", r#"{"b":1,  "a":2}"#, "{}"],
    ["text", "uuid", "A0EEBC999C0B4EF8BB6D6BB9BD380A11", "00000000000000000000000000000000"],
    ["timestamptz", "timestamptz(0)", "2020-03-04 05:06:07.89+01", "2020-03-04"],
    ["date", "timestamp", "2020-03-04", "2020-04-03"],
    ["numeric[]", "numeric(5, 2)[]", "{1,NULL}", "{1}"],
    ["mood", "text", "sad", "glad"],
    ["numeric", "price", "3", "4"],
    ["numeric[]", "price[]", "{3}", "{4}"],
    ["interval", "interval", "-1 day 2 hours", "1 day"],
    ["bytea", "bytea", "a", "b"],
    ["regclass", "regclass", "pg_class", "pg_type"],
    ["tstzrange", "tstzrange", "[2020-01-01,)", "empty"],
];

#[test]
fn types_settings_and_column_order_do_not_count() {
    let pair = Pair::with(
        Config::stock().set("TimeZone", "Asia/Tokyo").set("bytea_output", "escape"),
        Config::preloaded().set("DateStyle", "SQL, DMY").set("extra_float_digits", -3),
    );
    pair.publisher.execute("ALTER DATABASE postgres SET IntervalStyle = sql_standard");
    pair.execute_on_both(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN price AS numeric(6, 2);
         CREATE TABLE alike (at timestamptz PRIMARY KEY, n numeric)",
    );
    let numbered = || COLUMNS.iter().enumerate();
    let columns = |side: usize| numbered().map(move |(n, column)| format!("c{n} {}", column[side]));
    let values = COLUMNS.map(|column| format!("'{}'", column[2])).join(", ");
    pair.publisher.execute(&format!(
        "CREATE TABLE typed (id numeric PRIMARY KEY, {}, twice numeric GENERATED ALWAYS AS (2 * id) STORED);
         INSERT INTO typed SELECT g, {values} FROM generate_series(0, 29) g;
         INSERT INTO typed (id) VALUES (-1);
         CREATE TABLE zoned (id int PRIMARY KEY, at timestamptz); INSERT INTO zoned VALUES (1, now());
         INSERT INTO alike VALUES (now(), 1.50)",
        Vec::from_iter(columns(0)).join(", ")
    ));
    pair.subscriber.execute(&format!(
        r#"CREATE TABLE typed (own float8 DEFAULT random(), {}, id numeric(5, 2) PRIMARY KEY, twice int);
           CREATE TABLE zoned (id int PRIMARY KEY, at timestamp)"#,
        Vec::from_iter(columns(1).rev()).join(", ")
    ));
    let subscription = pair.subscription().create();
    pair.publisher.execute("UPDATE typed SET id = id WHERE id % 2 = 0");

    assert_eq!(verify(&pair.subscriber), ["alike equal", "typed equal", "zoned not compared"]);
    subscription.assert_applied_by_extension();
    let reason = pair.subscriber.query(&verify_one("zoned", "reason"));
    assert!(reason.ends_with("may look different: in at"), "{reason}");

    for (n, column) in numbered() {
        pair.subscriber.execute(&format!("UPDATE typed SET c{n} = '{}' WHERE id = {n}", column[3]));
    }
    pair.subscriber.execute("DELETE FROM zoned");
    let found = "jsonb_array_length(differences), differences -> 0";
    assert_eq!(
        pair.subscriber.query(&verify_one("typed", found)),
        format!(r#"{}|{{"key": {{"id": 0.00}}, "kind": "changed"}}"#, COLUMNS.len())
    );
    assert_eq!(verify(&pair.subscriber)[2], r#"zoned differs missing{"id": 1}"#);
}

#[test]
fn only_what_is_published_counts_in_any_encoding() {
    let pair = Pair::start();
    let publisher =
        pair.publisher.create_database("latin", "ENCODING LATIN9 LOCALE 'C' TEMPLATE template0");
    let subscriber = &*pair.subscriber;
    pair.publisher.execute("ALTER DATABASE latin SET DateStyle = 'SQL, DMY'");
    publisher.execute(
        r#"CREATE TABLE part (id int PRIMARY KEY, name text, secret int) PARTITION BY HASH (id);
           CREATE TABLE part_0 PARTITION OF part FOR VALUES WITH (MODULUS 2, REMAINDER 0);
           CREATE TABLE part_1 PARTITION OF part FOR VALUES WITH (MODULUS 2, REMAINDER 1);
           INSERT INTO part SELECT g, 'café €', g FROM generate_series(1, 10) g;
           CREATE TABLE word (name text PRIMARY KEY, doc jsonb, padded char(3));
           INSERT INTO word VALUES ('é', '{"a": 1}', 'é'), ('a', NULL, NULL);
           CREATE TABLE journal (id int PRIMARY KEY);
           CREATE PUBLICATION high FOR TABLE part (id, name) WHERE (id > 8 AND '2024-03-14'::date IS NOT NULL)
               WITH (publish_via_partition_root);
           CREATE PUBLICATION inserts FOR TABLE journal WITH (publish = 'insert, truncate')"#,
    );
    subscriber.execute(
        r#"CREATE TABLE part (id int PRIMARY KEY, name text COLLATE "POSIX", secret int);
           CREATE TABLE word (name text PRIMARY KEY, doc jsonb, padded char(3));
           CREATE TABLE journal (id int PRIMARY KEY)"#,
    );
    let subscription = Subscription::builder("sub", &publisher, subscriber)
        .publication(
            "FOR TABLE word, part (id, name) WHERE (id < 3) WITH (publish_via_partition_root)",
        )
        .create_disabled();
    subscription.alter("SET PUBLICATION sub, high WITH (refresh = false)");
    subscription.enable();
    subscription.wait_for_sync();
    publisher.execute("UPDATE part SET name = 'à'");
    assert_all_equal(subscriber, 2);
    subscription.assert_applied_by_extension();
    assert_eq!(subscriber.query(&verify_one("part", "publisher_rows")), "4");

    subscription.alter("ADD PUBLICATION inserts");
    subscriber
        .execute("INSERT INTO part VALUES (5, 'à'); UPDATE word SET padded = 'è' WHERE name = 'é'");
    assert_eq!(
        verify(subscriber),
        [
            "journal not compared",
            r#"part differs extra{"id": 5}"#,
            r#"word differs changed{"name": "é"}"#
        ]
    );
    let reason = subscriber.query(&verify_one("journal", "reason"));
    assert!(reason.starts_with("the publications leave out UPDATE, DELETE,"), "{reason}");
    publisher.execute("ALTER PUBLICATION high ADD TABLE journal WHERE (id > 5)");
    let reason = subscriber.query(&verify_one("journal", "reason"));
    assert!(reason.contains("leave out some operations for some rows"), "{reason}");
}

#[test]
fn xml_that_prints_differently_raises_no_alarm_with_libxml() {
    let pair = Pair::start();
    pair.execute_on_both("CREATE TABLE page (id int PRIMARY KEY, body xml)");
    pair.subscription().create();

    pair.publisher.execute(r#"INSERT INTO page VALUES (1, E'<?xml version="1.0"?>\n\n<a/>')"#);

    assert_eq!(verify(&pair.subscriber), ["page not compared"]);
}
