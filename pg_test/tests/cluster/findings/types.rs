//! Columns whose types differ.

use pg_test::{Pair, wait_for};

use super::{column_of, mend_all, serious};

#[test]
fn only_a_narrower_type_is_found() {
    // The publisher's type and the subscriber's.
    const NARROWER: [(&str, &str); 16] = [
        ("bigint", "int"),
        ("int", "numeric(9)"),
        ("numeric(10)", "int"),
        ("numeric(8, 2)", "numeric(8, 3)"),
        ("numeric(8, 2)", "numeric(9, 1)"),
        ("numeric", "numeric(30, 10)"),
        ("float8", "float4"),
        ("text", "varchar(9)"),
        ("varchar(9)", "varchar(8) COLLATE \"C\""),
        ("char(3)", "char(2)"),
        ("bit(3)", "bit(2)"),
        ("timestamptz", "timestamptz(3)"),
        ("time(2)", "time(1)"),
        ("interval", "interval(0)"),
        ("varchar(9)[]", "varchar(8)[]"),
        ("int", "small"),
    ];
    const WIDE_ENOUGH: [(&str, &str); 11] = [
        ("int", "bigint"),
        ("int", "numeric(10)"),
        ("int", "float8"),
        ("int", "text"),
        ("numeric(9)", "int"),
        ("numeric(8, 2)", "numeric"),
        ("numeric(3, -2)", "int"),
        ("float4", "float8"),
        ("varchar(9)", "text"),
        ("timestamp", "timestamp(6)"),
        ("small[]", "int[]"),
    ];
    let pair = Pair::start();
    pair.execute_on_both("CREATE DOMAIN small AS smallint");
    let (mut theirs, mut ours) = (String::new(), String::new());
    for (number, (their, our)) in NARROWER.iter().chain(&WIDE_ENOUGH).enumerate() {
        theirs += &format!(", c{number} {their}");
        ours += &format!(", c{number} {our}");
    }
    for (node, columns) in [(&pair.publisher, theirs), (&pair.subscriber, ours)] {
        node.execute(&format!(
            "CREATE TABLE t (id int PRIMARY KEY {columns}) PARTITION BY LIST (id);
             CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t2 PARTITION OF t DEFAULT"
        ));
    }
    let subscription = pair.subscription().create();
    pair.subscriber.execute("CREATE VIEW v AS SELECT c1 FROM t2");

    let found = column_of(&pair.subscriber, "narrower_type", "split_part(problem, ' ', 2), run_on");
    let side = |number| if number == 1 { "" } else { "subscriber" };
    let expected = (0..NARROWER.len()).map(|number| format!("c{number}|{}", side(number)));
    assert_eq!(found, Vec::from_iter(expected).join("\n"));

    pair.subscriber.execute("DROP VIEW v");
    pair.publisher.execute("INSERT INTO t (id, c8) VALUES (1, '123456789')");
    subscription.wait_for_state("error");
    let hint = column_of(&pair.subscriber, "apply_failed", "hint");
    let alter = "ALTER TABLE public.t ALTER COLUMN c8 TYPE character varying(9) COLLATE \"C\"";
    assert!(hint.starts_with(&format!("Run {alter}. To go on")), "{hint}");
    mend_all(&subscription);
    subscription.assert_converges();
}

#[test]
fn a_type_that_has_changed_on_the_publisher_is_found() {
    let pair = Pair::start();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    pair.execute_on_both(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE day AS (gone int, felt mood[]);
         CREATE TYPE diary AS (page int, days day[]);
         CREATE TABLE t (id int PRIMARY KEY, kept diary, code int, n bigint, s text, list text[])",
    );
    pair.execute_on_both("ALTER TYPE day DROP ATTRIBUTE gone");
    let subscription = pair.subscription().create();

    publisher.execute("ALTER TYPE mood ADD VALUE 'glad'");
    assert_eq!(serious(subscriber), ["missing_enum_label t on subscriber"]);
    publisher.execute("INSERT INTO t VALUES (1, ROW(1, ARRAY[ROW('{glad}')::day]))");
    mend_all(&subscription);

    let to_text = "ALTER TABLE public.t ALTER COLUMN code TYPE text";
    publisher.execute(to_text);
    assert_eq!(serious(subscriber), ["narrower_type t"]);
    publisher.execute("INSERT INTO t (id, code) VALUES (2, 'x')");
    subscription.wait_for_state("error");
    assert!(
        column_of(subscriber, "apply_failed", "hint").contains(&format!("{to_text}. To go on"))
    );
    subscriber.execute(to_text);
    subscription.wait_for_state("applying");

    publisher
        .execute("ALTER TABLE t ALTER n TYPE int, ALTER s TYPE varchar, ALTER list TYPE varchar[]");
    assert_eq!(serious(subscriber), [""; 0]);
    subscription.alter("SET (binary = true)");
    assert_eq!(column_of(subscriber, "binary_mismatch", "split_part(problem, ' ', 2)"), "n\nlist");
    // The change may still be sent as text, until the stream has been started anew.
    let mut id = 2;
    wait_for("a value in binary", || {
        id += 1;
        publisher.execute(&format!("INSERT INTO t (id, n) VALUES ({id}, 1)"));
        let state = subscription.status("state");
        if state == "error" { Ok(()) } else { Err(state) }
    });
    let offer = column_of(subscriber, "apply_failed", "statement, hint ~ 'SKIP'");
    assert_eq!(offer, "ALTER SUBSCRIPTION sub SET (binary = false)|f");
    mend_all(&subscription);
    subscription.assert_converges();
}
