//! Each value arrives as under stock, in whichever format it travels.

use pg_test::{Config, assert_same_rows};

use super::trio::Trio;

/// Types that mean the same on every server, each with a value that is easy to get wrong.
const BUILT_IN: [(&str, &str); 34] = [
    ("bool", "true"),
    ("int2", "-32768"),
    ("int8", "-9223372036854775808"),
    ("float4", "1.1754944e-38"),
    ("float8", "0.30000000000000004"),
    ("float8[]", "{NaN,-0,-Infinity,NULL}"),
    ("numeric", "1.500"),
    ("numeric(6, 2)", "NaN"),
    ("money", "-12.34"),
    ("text", "tab\t, newline\n, return\r, \\N, \\, \n\\.\n and 🐘"),
    ("text", "\\N"),
    ("text", ""),
    ("text[]", r#"[2:3][0:0]={{"a,\"b"},{NULL}}"#),
    ("char(5)", "a"),
    ("varchar(5)", "a  "),
    ("\"char\"", "\\377"),
    ("name", "a name"),
    ("bytea", "\\x005c0aff"),
    ("date", "0044-03-02 BC"),
    ("timetz", "24:00+05:30"),
    ("timestamp", "infinity"),
    ("timestamptz", "2001-02-03 04:05:06.789+01"),
    ("interval", "-1 year +2 days -03:04:05.6"),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", r#"{"a":  1, "a": "\n"}"#),
    ("jsonb", r#"{"a": [1.0, null, "\\"]}"#),
    ("jsonpath", "$.a[*] ? (@ > 1)"),
    ("inet", "::1/64"),
    ("varbit", "101"),
    ("polygon", "((0,0),(0.1,1),(1,0))"),
    ("tsvector", "a:1A 'b c':2"),
    ("tsquery", "a & !b:*"),
    ("tstzrange", "[2001-02-03,)"),
    ("int4range", "empty"),
];

/// Creates `table` everywhere, with a column for each type. Every third value is NULL.
fn create_with_values(trio: &Trio, table: &str, values: &[(&str, &str)]) {
    let (mut columns, mut expressions) = (String::new(), String::new());
    for (number, (of_type, value)) in values.iter().enumerate() {
        let value = pg_test::quote_literal(value);
        columns += &format!(", c{number} {of_type}");
        expressions += &format!(", CASE WHEN (g + {number}) % 3 > 0 THEN {value}::{of_type} END");
    }
    trio.execute_on_all(&format!("CREATE TABLE {table} (id int PRIMARY KEY {columns})"));
    trio.publisher.execute(&format!(
        "INSERT INTO {table} SELECT g {expressions} FROM generate_series(1, 500) g"
    ));
}

/// Tables that either format can carry.
pub fn create_typed_tables(trio: &Trio) {
    trio.execute_on_all(
        "CREATE TYPE mood AS ENUM ('sad', 'glad');
         CREATE DOMAIN positive AS int CHECK (VALUE > 0);
         CREATE TYPE pair AS (mood mood, note text)",
    );
    create_with_values(trio, "built_in", &BUILT_IN);
    let own = [("mood", "glad"), ("mood[]", "{sad}"), ("positive", "1"), ("pair", "(sad,\"a,b\")")];
    create_with_values(trio, "own_types", &own);
}

#[test]
fn many_types_arrive_whatever_the_servers_print() {
    let publisher = Config::stock()
        .set("datestyle", "SQL, DMY")
        .set("intervalstyle", "sql_standard")
        .set("extra_float_digits", -3)
        .set("bytea_output", "escape")
        .set("timezone", "UTC-9");
    let trio = Trio::with(publisher, |subscriber| subscriber.set("timezone", "UTC+3"));
    create_typed_tables(&trio);
    // The first two hold OIDs, which differ between the servers, and the last has no binary form.
    create_with_values(&trio, "named", &[("regclass", "built_in"), ("regtype", "mood")]);
    create_with_values(&trio, "named_in_array", &[("regclass[]", "{built_in}")]);
    create_with_values(&trio, "only_text", &[("aclitem", "=r/postgres")]);
    // PostgreSQL cannot read its own binary form of these values.
    for of_type in ["tsquery", "int2vector", "oidvector"] {
        create_with_values(&trio, &format!("empty_{of_type}"), &[(of_type, "")]);
    }
    let from = [
        ("int", "7"),
        ("float8", "0.30000000000000004"),
        ("timestamp", "2001-02-03 04:05"),
        ("timestamptz", "2001-02-03 04:05+00"),
        ("interval", "-1 day -02:00"),
    ];
    create_with_values(&trio, "converted", &from);
    let from = [("numeric", "1.255"), ("text", "a"), ("timestamp", "2001-02-03 04:05:06.789")];
    create_with_values(&trio, "rounded", &from);
    trio.publisher.execute("ALTER TABLE rounded ALTER c1 TYPE char(2)");
    trio.execute_on_subscribers(
        "ALTER TABLE converted ALTER c0 TYPE int8, ALTER c1 TYPE numeric,
           ALTER c2 TYPE timestamptz, ALTER c3 TYPE text, ALTER c4 TYPE text;
         ALTER TABLE rounded ALTER c0 TYPE numeric(5, 2), ALTER c1 TYPE char(4),
           ALTER c2 TYPE timestamp(0)",
    );

    trio.copy(|builder| builder);

    trio.assert_split_all_but(&[]);
}

#[test]
fn a_binary_subscription_reads_what_stock_would() {
    let trio = Trio::start();
    create_typed_tables(&trio);
    // Only in binary are these bits a valid value of the other type.
    create_with_values(&trio, "reinterpreted", &[("int", "1")]);
    trio.execute_on_subscribers("ALTER TABLE reinterpreted DROP c0, ADD c0 date");

    trio.copy(|builder| builder.with("binary = true"));

    trio.assert_split_all_but(&[]);
}

#[test]
fn text_is_converted_between_encodings() {
    let servers = Trio::start();
    for (name, from, to, word, binary) in [
        ("widened", "LATIN1", "UTF8", "Größe", false),
        ("narrowed", "UTF8", "LATIN1", "Größe", true),
        ("alike", "EUC_JP", "EUC_JP", "注文", false),
        ("unchecked", "SQL_ASCII", "UTF8", "Größe", false),
    ] {
        let trio = servers.in_encodings(name, from, to);
        trio.execute_on_all(&format!(
            "CREATE TABLE {name} (\"{word}\" text PRIMARY KEY, list varchar[], document jsonb)"
        ));
        trio.publisher.execute(&format!(
            "INSERT INTO {name} SELECT '{word}' || g, '{{{word}}}', '[\"{word}\"]'
             FROM generate_series(1, 1000) g"
        ));

        trio.copy(|builder| {
            builder
                .publication(&format!("FOR TABLE {name} WHERE (\"{word}\" <> '{word}1')"))
                .with(&format!("binary = {binary}"))
        });

        trio.assert_split_all_but(&[]);
        let found = format!("SELECT count(*) FROM {name} WHERE list[1] = '{word}'");
        assert_eq!(trio.parallel.query(&found), "999", "{name}");
    }
}

#[test]
fn large_values_are_stored_as_their_columns_ask() {
    let trio = Trio::start();
    let has_lz4 = "SELECT 'lz4' = ANY (enumvals) FROM pg_settings WHERE name ~ 'toast_compression'";
    let method = if trio.parallel.query(has_lz4) == "t" { "lz4" } else { "pglz" };
    let tables = [
        ("extended", "(id int, a text, b text)".to_owned()),
        ("external", "(id int, a text STORAGE EXTERNAL, b text)".to_owned()),
        ("main", "(id int, a text STORAGE MAIN, b text STORAGE EXTERNAL)".to_owned()),
        ("plain", "(id int, a text, b text STORAGE PLAIN)".to_owned()),
        ("method", format!("(id int, a text COMPRESSION {method}, b text COMPRESSION pglz)")),
        ("roomy", "(id int, a text, b text) WITH (toast_tuple_target = 8000)".to_owned()),
        ("routed", "(id int, a text, b text) PARTITION BY HASH (id)".to_owned()),
    ];
    // Lengths on both sides of each threshold, of text that shrinks and of text that does not.
    trio.publisher.execute(
        "CREATE VIEW large AS
         WITH noise AS (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 10000) g),
           value (text) AS (
             SELECT left(source, length)
             FROM unnest('{100, 1500, 2100, 5000, 9000}'::int[]) length,
               (TABLE noise UNION ALL SELECT repeat('ab', 5000)) sources (source)
             UNION ALL TABLE noise UNION ALL SELECT repeat('x', 300000) UNION ALL SELECT NULL)
         SELECT (row_number() OVER ())::int id, a.text a, b.text b FROM value a, value b
         WHERE length(a.text) + length(b.text) < 302000 OR b.text IS NULL",
    );
    for (table, definition) in &tables {
        trio.publisher.execute(&format!("CREATE TABLE {table} AS TABLE large"));
        trio.execute_on_subscribers(&format!("CREATE TABLE {table} {definition}"));
    }
    trio.publisher.execute("DELETE FROM plain WHERE length(b) > 5000");
    trio.execute_on_subscribers(&format!(
        "CREATE TABLE leaf_0 (b text COMPRESSION {method}, a text STORAGE EXTERNAL, id int);
         ALTER TABLE routed ATTACH PARTITION leaf_0 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE leaf_1 PARTITION OF routed FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE INDEX ON extended (md5(a), length(b))"
    ));

    trio.copy(|builder| builder);

    trio.assert_split_all_but(&[]);
    for (table, _) in tables {
        // A small value beside a large one may be compressed where stock leaves it.
        let storage = [("a", "b"), ("b", "a")].map(|(column, other)| {
            format!(
                "SELECT id, '{column}', pg_column_compression({column}), pg_column_size({column})
                 FROM {table} WHERE length({column}) > 2000 OR coalesce(length({other}), 0) < 2000"
            )
        });
        assert_same_rows(&trio.stock, &trio.parallel, &storage.join(" UNION ALL "));
    }
}
