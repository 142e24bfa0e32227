//! The subscriber's table may differ from the publisher's, and some kinds keep stock's copy.

use pg_test::assert_same_rows;

use super::report::Report;
use super::rig::{ROWS, Rig, UNHINDERED};
use super::trio::Trio;

/// Gives the publisher `tables` that all have the same rows.
fn publish(trio: &Trio, tables: &[&str]) {
    for table in tables {
        trio.publisher.execute(&format!(
            "CREATE TABLE {table} (id int, val int, doubled int GENERATED ALWAYS AS (id * 2) STORED);
             INSERT INTO {table} SELECT g, g % 10 FROM generate_series(1, 2000) g"
        ));
    }
}

#[test]
fn defaults_generated_columns_partitions_and_local_rows() {
    let trio = Trio::start();
    trio.execute_on_all("CREATE SCHEMA unordered");
    publish(&trio, &["defaults", "generated", "unordered.numbered", "routed", "by_default"]);
    publish(&trio, &["parent", "occupied", "emptied", "unlogged"]);
    trio.execute_on_subscribers(
        "CREATE DOMAIN seven AS int NOT NULL DEFAULT 7;
         CREATE TABLE defaults (mark text NOT NULL DEFAULT 'local', gone int, val int DEFAULT -1,
                                by_domain seven, long text DEFAULT repeat('x', 5000), id int);
         ALTER TABLE defaults DROP gone, ADD late int DEFAULT 3;
         CREATE TABLE generated (doubled int GENERATED ALWAYS AS (id * 20) STORED UNIQUE, id int,
                                 long text GENERATED ALWAYS AS (repeat(val::text, 3000)) STORED,
                                 val int CHECK (doubled > val));
         CREATE TABLE unordered.numbered (id int GENERATED ALWAYS AS IDENTITY, val int,
                                          serial serial UNIQUE, at timestamptz DEFAULT now(),
                                          identity int GENERATED ALWAYS AS IDENTITY);

         CREATE TABLE routed (gone int, val int, id int, mark text DEFAULT 'root',
                              sum int GENERATED ALWAYS AS (id + val) STORED, UNIQUE (id, val))
           PARTITION BY RANGE (id);
         ALTER TABLE routed DROP gone;
         CREATE TABLE routed_a (sum int GENERATED ALWAYS AS (id - val) STORED, id int, gone text,
                                mark text DEFAULT 'leaf', val int);
         ALTER TABLE routed_a DROP gone;
         ALTER TABLE routed ATTACH PARTITION routed_a FOR VALUES FROM (1) TO (700);
         CREATE TABLE routed_b PARTITION OF routed FOR VALUES FROM (700) TO (5000)
           PARTITION BY LIST ((val));
         CREATE TABLE routed_b1 (LIKE routed_a INCLUDING GENERATED);
         ALTER TABLE routed_b ATTACH PARTITION routed_b1 FOR VALUES IN (1, 2);
         CREATE TABLE routed_b2 PARTITION OF routed_b DEFAULT;
         INSERT INTO routed (id, val) VALUES (4000, 1);
         CREATE TABLE by_default (id int, val int, region text DEFAULT 'north')
           PARTITION BY LIST (upper(region));
         CREATE TABLE north PARTITION OF by_default FOR VALUES IN ('NORTH');

         CREATE TABLE parent (id int PRIMARY KEY, val int);
         CREATE TABLE child () INHERITS (parent);
         INSERT INTO child VALUES (1, 1);
         CREATE TABLE occupied (id int PRIMARY KEY, val int);
         INSERT INTO occupied VALUES (-1, 0);
         CREATE TABLE emptied (id int PRIMARY KEY, val int);
         INSERT INTO emptied VALUES (1, 0);
         DELETE FROM emptied;
         CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY, val int)",
    );

    trio.copy(|builder| builder);

    trio.assert_split_all_but(&[]);
    // One leaf of the three has a local row.
    let tables = ["generated", "routed", "parent", "occupied"];
    assert_eq!(tables.map(|table| trio.report(table).indexes), [1, 2, 1, 0]);
    // Which row gets which number is left open.
    assert_same_rows(
        &trio.stock,
        &trio.parallel,
        "SELECT sum(id * val), sum(DISTINCT serial), sum(DISTINCT identity), count(DISTINCT at)
         FROM unordered.numbered",
    );
}

#[test]
fn triggers_code_that_writes_and_unusual_tables_keep_stocks_copy() {
    let trio = Trio::start();
    let by_stock = [
        "row_trigger",
        "statement_trigger",
        "leaf_trigger",
        "writing_default",
        "writing_check",
        "writing_domain",
        "other_method",
        "apart.foreign_leaf",
    ];
    let by_extension = ["idle_trigger", "referring"];
    trio.execute_on_all("CREATE SCHEMA apart");
    publish(&trio, &by_stock);
    publish(&trio, &by_extension);
    trio.execute_on_all("CREATE TABLE no_columns ()");
    trio.publisher.execute("INSERT INTO no_columns SELECT FROM generate_series(1, 1000)");
    trio.execute_on_subscribers(
        "CREATE TABLE audit (source name, id int);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
           'BEGIN INSERT INTO public.audit VALUES (TG_TABLE_NAME, NEW.id); RETURN NEW; END';
         CREATE TABLE row_trigger (id int PRIMARY KEY, val int);
         CREATE TRIGGER note BEFORE INSERT ON row_trigger FOR EACH ROW EXECUTE FUNCTION note();
         ALTER TABLE row_trigger ENABLE REPLICA TRIGGER note;
         CREATE TABLE statement_trigger (LIKE row_trigger);
         CREATE TRIGGER note AFTER INSERT ON statement_trigger EXECUTE FUNCTION note();
         ALTER TABLE statement_trigger ENABLE ALWAYS TRIGGER note;
         CREATE TABLE leaf_trigger (LIKE row_trigger) PARTITION BY LIST (val);
         CREATE TABLE quiet_leaf PARTITION OF leaf_trigger DEFAULT;
         CREATE TABLE noting_leaf PARTITION OF leaf_trigger FOR VALUES IN (1);
         CREATE TRIGGER note AFTER INSERT ON noting_leaf FOR EACH ROW EXECUTE FUNCTION note();
         ALTER TABLE noting_leaf ENABLE REPLICA TRIGGER note;

         CREATE FUNCTION noted(source name) RETURNS int LANGUAGE plpgsql AS
           'BEGIN INSERT INTO public.audit VALUES (source); RETURN 1; END';
         CREATE TABLE writing_default (LIKE row_trigger, mark int DEFAULT noted('default'));
         CREATE TABLE writing_check (LIKE row_trigger, CHECK (noted('check') > 0));
         CREATE DOMAIN noted_int AS int CHECK (noted('domain') > 0);
         CREATE TABLE writing_domain (id int, val noted_int);

         CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;
         CREATE TABLE other_method (LIKE row_trigger) PARTITION BY LIST (val);
         CREATE TABLE other_leaf PARTITION OF other_method DEFAULT USING other;
         CREATE FOREIGN DATA WRAPPER nothing;
         CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
         CREATE TABLE apart.foreign_leaf (LIKE row_trigger) PARTITION BY LIST (val);
         CREATE TABLE near PARTITION OF apart.foreign_leaf DEFAULT;
         CREATE FOREIGN TABLE far PARTITION OF apart.foreign_leaf FOR VALUES IN (-1) SERVER nowhere;

         CREATE TABLE idle_trigger (LIKE row_trigger);
         CREATE TRIGGER note BEFORE INSERT ON idle_trigger FOR EACH ROW EXECUTE FUNCTION note();
         CREATE TABLE referring (id int PRIMARY KEY, val int REFERENCES referring)",
    );

    trio.copy(|builder| builder);

    for table in by_stock.into_iter().chain(["no_columns"]) {
        assert_eq!(Report::find(trio.parallel.log(), table), None, "{table}");
    }
    assert_eq!(by_extension.map(|table| trio.report(table).rows), [2000; 2]);
    trio.parallel.wait_for(&unanalyzed(&["row_trigger", "quiet_leaf", "noting_leaf"]), "");
}

/// A query for those of `tables` that lack statistics.
fn unanalyzed(tables: &[&str]) -> String {
    format!(
        "SELECT unnest('{{{}}}'::name[]) EXCEPT SELECT tablename FROM pg_stats",
        tables.join(",")
    )
}

#[test]
fn settings_leave_a_table_to_stock() {
    let rig = Rig::start();
    let copy = |table| {
        rig.create_table(table);
        rig.start_copy(table);
        rig.assert_copied(table);
        Report::find(rig.log(), table)
    };

    rig.set("parallel_apply.min_parallel_copy_size", "1MB");
    assert_eq!(copy("small"), None);
    assert_eq!(rig.subscriber.query(&unanalyzed(&["small"])), "");
    rig.set("parallel_apply.min_parallel_copy_size", "64kB");
    rig.set("parallel_apply.parallel_copy", "off");
    assert_eq!(copy("off_by_setting"), None);
    rig.subscription.set_option("parallel_copy", "on");
    assert_eq!(copy("on_by_option"), Some(UNHINDERED));
    rig.subscription.set_workers(0);
    assert_eq!(copy("no_workers"), None);
}

#[test]
fn a_copied_table_is_analyzed_if_it_can_be() {
    let rig = Rig::start();
    for table in ["plain", "failing"] {
        rig.create_table(table);
    }
    rig.publisher.execute("CREATE TABLE root (LIKE plain)");
    rig.fill("root");
    rig.subscriber.execute(
        "CREATE STATISTICS ON (1 / val) FROM failing;
         CREATE TABLE root (LIKE plain) PARTITION BY LIST (val);
         CREATE TABLE first PARTITION OF root FOR VALUES IN (1);
         CREATE TABLE rest PARTITION OF root DEFAULT",
    );

    rig.start_copy("plain, failing, root");

    assert_eq!(rig.finish("failing").rows, ROWS);
    assert_eq!(rig.finish("root").rows, ROWS);
    let rows = "SELECT reltuples FROM pg_class WHERE relname = 'plain'";
    assert_eq!(rig.subscriber.value::<u32>(rows), ROWS);
    rig.subscriber.wait_for(&unanalyzed(&["plain", "failing", "root", "first", "rest"]), "failing");
    assert!(rig.log().contains("WARNING:") && rig.log().contains("division by zero"));
    rig.log().assert_lacks("ERROR:");
}
