//! Planted differences are found, and named.

use pg_test::{Config, Installation, Pair};

use super::{assert_all_equal, verify, verify_one};

#[test]
fn every_kind_of_difference_is_named_from_13() {
    let old = Config::stock().installation(Installation::of_major(13));
    let pair = Pair::with(old, Config::preloaded());
    pair.execute_on_both(
        r#"CREATE TYPE couple AS (a int, b text);
           CREATE TABLE plain (id int PRIMARY KEY, big int8, a text, b text, at timestamptz,
                               f float8, blob bytea, list int[], c couple, n numeric DEFAULT 1,
                               ok bool DEFAULT false, day date DEFAULT 'infinity', u uuid, t time DEFAULT '1:00');
           CREATE TABLE "Odd ""name" ("it's" text, "b,c" date, v int, PRIMARY KEY ("it's", "b,c"));
           CREATE TABLE bag (a int, b text);
           CREATE TABLE nothing ();
           CREATE TABLE parent (id int PRIMARY KEY);
           CREATE TABLE child () INHERITS (parent);
           CREATE TABLE tree (id int PRIMARY KEY) PARTITION BY LIST (id);
           CREATE TABLE leaf PARTITION OF tree DEFAULT"#,
    );
    pair.publisher.execute(
        r#"INSERT INTO plain SELECT g, 1, 'ab', '', '2000-01-01 00:00+0', 0.1, '\x00', '{1,2}', '(,)'
           FROM generate_series(1, 20) g;
           INSERT INTO "Odd ""name" VALUES ('x"''\', '2020-02-03', 1);
           INSERT INTO bag VALUES (1, 'twice'), (1, 'twice'), (2, NULL), (3, repeat('x', 9999));
           INSERT INTO nothing DEFAULT VALUES; INSERT INTO child VALUES (1); INSERT INTO tree VALUES (1)"#,
    );
    let subscription = pair.subscription().create();
    pair.publisher.execute("INSERT INTO parent VALUES (2); UPDATE plain SET u = md5(a)::uuid");
    assert_all_equal(&pair.subscriber, 7);
    subscription.assert_applied_by_extension();

    pair.subscriber.execute(
        r#"DELETE FROM plain WHERE id = 1;
           INSERT INTO plain (id) VALUES (0);
           UPDATE plain SET big = 1::int8 << 32 WHERE id = 2;
           UPDATE plain SET a = b, b = a WHERE id = 3;
           UPDATE plain SET b = NULL WHERE id = 4;
           UPDATE plain SET a = 'ab ' WHERE id = 5;
           UPDATE plain SET at = at + '01:11:34.967297' WHERE id = 6;
           UPDATE plain SET f = 0.10000000000000002 WHERE id = 7;
           UPDATE plain SET blob = '\x0000' WHERE id = 8;
           UPDATE plain SET c = NULL WHERE id = 9;
           UPDATE plain SET list = '[0:1]={1,2}' WHERE id = 10;
           UPDATE plain SET n = -1 WHERE id = 11;
           UPDATE plain SET ok = NULL WHERE id = 12;
           UPDATE plain SET day = '-infinity' WHERE id = 13;
           UPDATE plain SET u = gen_random_uuid() WHERE id = 14;
           UPDATE "Odd ""name" SET v = 2;
           DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag WHERE a = 1);
           INSERT INTO bag VALUES (2, NULL), (2, NULL);
           DELETE FROM nothing; DELETE FROM child; DELETE FROM tree"#,
    );

    let changed =
        [10, 11, 12, 13, 14, 2, 3, 4, 5, 6, 7, 8, 9].map(|id| format!(r#"changed{{"id": {id}}}"#));
    assert_eq!(
        verify(&pair.subscriber),
        [
            r#""Odd ""name" differs changed{"b,c": "2020-02-03", "it's": "x\"'\\"}"#,
            r#"bag differs missing{"a": 1, "b": "twice"} extra{"a": 2, "b": null} extra{"a": 2, "b": null}"#,
            r#"child differs missing{"id": 1}"#,
            r#"leaf differs missing{"id": 1}"#,
            "nothing differs missing{}",
            "parent equal",
            &format!(
                r#"plain differs extra{{"id": 0}} {} missing{{"id": 1}} {}"#,
                changed[..5].join(" "),
                changed[5..].join(" ")
            ),
        ]
    );
    let counts = "relid, publisher_rows, subscriber_rows, lsn IS NOT NULL";
    assert_eq!(pair.subscriber.query(&verify_one("bag", counts)), "bag|4|5|t");
    assert_eq!(pair.subscriber.query(&verify_one("tree", counts)), "leaf|1|0|t");
    pair.publisher.execute("CREATE TABLE twig PARTITION OF tree FOR VALUES IN (2)");
    assert_eq!(pair.subscriber.rows(&verify_one("tree", "result")), ["differs", "not compared"]);
}

#[test]
fn a_large_table_is_narrowed_down_and_no_row_of_an_equal_one_is_sent() {
    let pair = Pair::with(Config::stock().set("log_statement", "all"), Config::preloaded());
    pair.execute_on_both("CREATE TABLE wide (id text PRIMARY KEY, v int)");
    pair.publisher.execute("INSERT INTO wide SELECT g, g FROM generate_series(1, 100000) g");
    pair.subscription().create();
    let log = pair.publisher.log().from_now();
    let scans = || (log.lines_with("GROUP BY 1").len(), log.lines_with("to_json").len());

    assert_all_equal(&pair.subscriber, 1);
    assert_eq!(scans(), (1, 0));

    // Swapped values leave each column's sum as it was.
    pair.subscriber.execute("UPDATE wide SET v = 100001 - v WHERE v <= 50 OR v > 99950");
    let found = verify_one("wide", "jsonb_array_elements(differences) AS d");
    let right = "count(DISTINCT d) FILTER (WHERE d ->> 'kind' = 'changed'
                 AND (d #>> '{key, id}')::int NOT BETWEEN 51 AND 99950), count(*)";
    assert_eq!(
        pair.subscriber.query(&format!("SELECT {right} FROM ({found}) AS found")),
        "100|100"
    );
    assert_eq!(scans(), (4, 1), "a second scan of buckets comes before that of keys");

    pair.subscriber.execute("DELETE FROM wide");
    let summary = verify_one("wide", "result, subscriber_rows, jsonb_array_length(differences)");
    assert_eq!(pair.subscriber.query(&summary), "differs|0|100");
}
