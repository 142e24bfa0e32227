//! The copy reads the rows and columns that stock's statement would.

use pg_test::{assert_same_tables, quote_ident};

use super::trio::Trio;

const ROWS: &str = "SELECT g, g % 10, md5(g::text) FROM generate_series(1, 2000) g";

/// A root with leaves of another column order, with a dropped column, on two levels, and empty.
pub fn partitioned_source(root: &str) -> String {
    format!(
        "CREATE TABLE {root} (id int, shop int, note text) PARTITION BY RANGE (id);
         CREATE TABLE {root}_a (note text, gone int, shop int, id int);
         ALTER TABLE {root}_a DROP gone;
         ALTER TABLE {root} ATTACH PARTITION {root}_a FOR VALUES FROM (0) TO (700);
         CREATE TABLE {root}_b PARTITION OF {root} FOR VALUES FROM (700) TO (1400)
           PARTITION BY LIST (shop);
         CREATE TABLE {root}_b1 PARTITION OF {root}_b FOR VALUES IN (1, 2);
         CREATE TABLE {root}_b2 PARTITION OF {root}_b DEFAULT;
         CREATE TABLE {root}_c PARTITION OF {root} FOR VALUES FROM (5000) TO (6000);
         CREATE TABLE {root}_d PARTITION OF {root} DEFAULT;
         INSERT INTO {root} {ROWS};"
    )
}

#[test]
fn row_filters_column_lists_and_inheritance() {
    let trio = Trio::start();
    for table in
        ["filtered", "listed", "either", "unfiltered", "tricky", "none_match", "holes", "few"]
    {
        trio.execute_on_all(&format!("CREATE TABLE {table} (id int UNIQUE, shop int, note text)"));
        trio.publisher.execute(&format!("INSERT INTO {table} {ROWS}"));
    }
    trio.execute_on_all(
        "CREATE TABLE parent (id int, shop int, note text);
         CREATE TABLE child (extra int DEFAULT 7) INHERITS (parent);
         CREATE TABLE lone_parent (LIKE parent);
         CREATE TABLE unpublished_child () INHERITS (lone_parent);
         CREATE TABLE empty (id int PRIMARY KEY)",
    );
    for table in ["parent", "child", "lone_parent", "unpublished_child"] {
        trio.publisher.execute(&format!("INSERT INTO {table} {ROWS}"));
    }
    trio.publisher.psql(
        "DELETE FROM holes WHERE id < 500 OR id BETWEEN 900 AND 1500;
         VACUUM holes;
         ANALYZE few;
         UPDATE holes SET note = note || note WHERE shop = 1;
         CREATE PUBLICATION second FOR TABLE either WHERE (shop = 2 OR id < 9), unfiltered;",
    );

    let subscriptions = trio.subscribe(|builder| {
        builder.publication(
            r"FOR TABLE filtered WHERE (shop = 1 OR shop = 2), listed (note, id),
                either WHERE (shop = 1), unfiltered WHERE (shop = 1), none_match WHERE (id < 0),
                tricky (id, note) WHERE (note || ') TO STDOUT ''\ %s FROM ' < '8'), holes, empty,
                few WHERE (id < 10), parent, ONLY lone_parent WHERE (shop > 4)",
        )
    });
    for subscription in &subscriptions {
        subscription.alter("ADD PUBLICATION second WITH (refresh = false)");
    }
    trio.assert_same_copies(&subscriptions);

    trio.assert_split_all_but(&["none_match", "empty"]);
    let tables = ["filtered", "either", "unfiltered", "none_match", "parent", "lone_parent"];
    assert_eq!(tables.map(|table| trio.report(table).rows), [400, 406, 2000, 0, 2000, 1000]);
    // An index finds these sooner than any number of range scans.
    assert!(trio.parallel.log().contains("\"public.few\": rows 9, copy workers 1,"));
}

#[test]
fn partitions_are_read_through_their_root_or_one_by_one() {
    let trio = Trio::start();
    for root in ["whole", "filtered", "by_leaf"] {
        trio.publisher.execute(&partitioned_source(root));
    }
    trio.execute_on_all("CREATE TABLE barren (id int) PARTITION BY LIST (id)");
    trio.execute_on_subscribers(
        "CREATE TABLE whole (note text, id int PRIMARY KEY, shop int);
         CREATE TABLE filtered (note text, shop int, id int PRIMARY KEY) PARTITION BY HASH (id);
         CREATE TABLE filtered_0 PARTITION OF filtered FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE filtered_1 PARTITION OF filtered FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE TABLE by_leaf (LIKE whole INCLUDING ALL) PARTITION BY RANGE (id);
         CREATE TABLE by_leaf_a PARTITION OF by_leaf FOR VALUES FROM (0) TO (700)",
    );

    // Only the root's filter counts, and not that of its leaf.
    trio.copy(|builder| {
        builder.publication(
            "FOR TABLE whole, barren, by_leaf_a, filtered (id, shop) WHERE (shop = 1 OR id < 9),
               filtered_b2 (id, shop) WHERE (shop = 9)
             WITH (publish_via_partition_root)",
        )
    });

    trio.assert_split_all_but(&["barren"]);
    let tables = ["whole", "filtered", "by_leaf_a"];
    assert_eq!(tables.map(|table| trio.report(table).rows), [2000, 207, 699]);
}

#[test]
fn generated_columns_are_sent_only_if_published_since_18() {
    let trio = Trio::start();
    for table in ["sent", "listed", "unlisted"] {
        trio.publisher.execute(&format!(
            "CREATE TABLE {table} (id int, stored int GENERATED ALWAYS AS (id * 2) STORED,
                                   virtual int GENERATED ALWAYS AS (id * 3) VIRTUAL);
             INSERT INTO {table} SELECT generate_series(1, 1000)"
        ));
        trio.execute_on_subscribers(&format!(
            "CREATE TABLE {table} (virtual int, stored int, id int PRIMARY KEY,
                                   local int GENERATED ALWAYS AS (id + stored) VIRTUAL)"
        ));
    }

    trio.copy(|builder| {
        builder.publication(
            "FOR TABLE sent, listed (id, stored) WHERE (id > 10), unlisted (id)
             WITH (publish_generated_columns = stored)",
        )
    });

    trio.assert_split_all_but(&[]);
    assert_eq!(trio.parallel.query("SELECT count(stored), count(virtual) FROM sent"), "1000|0");
}

#[test]
fn names_may_look_like_parts_of_the_statement() {
    let trio = Trio::start();
    let names =
        ["a \"b\", c) TO STDOUT", "x FROM ONLY y WHERE (", "Größe 🐘 it's \\ 100%s", "select"];
    let columns = names.map(quote_ident);
    let definitions = columns.each_ref().map(|column| format!("{column} text")).join(", ");
    let tables: Vec<_> = (["public", &columns[0], &columns[1], &columns[2]].iter().zip(&columns))
        .map(|(schema, name)| format!("{schema}.{name}"))
        .collect();
    let mut published = Vec::new();
    for (position, (table, name)) in tables.iter().zip(&columns).enumerate() {
        trio.execute_on_all(&format!(
            "CREATE SCHEMA {name}; CREATE TABLE {table} ({definitions}, UNIQUE ({name}))"
        ));
        trio.publisher.execute(&format!(
            "INSERT INTO {table} SELECT g, -g, g + 1, g + 2 FROM generate_series(1, 1000) g"
        ));
        // A filter gives the statement another form.
        published.push(format!("{table} {}", ["", &format!("WHERE ({name} < '5')")][position % 2]));
    }

    trio.copy(|builder| builder.publication(&format!("FOR TABLE {}", published.join(", "))));

    trio.assert_split_all_but(&[]);
    assert_same_tables(&trio.stock, &trio.parallel, &tables);
}
