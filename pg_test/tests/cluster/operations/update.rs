//! The library serves the SQL objects of 0.1.0, and `ALTER EXTENSION UPDATE` breaks nothing.

use pg_test::{Config, Node, SqlState};

use super::as_monitor;
use crate::support::{insert_items, pair_with_items};

const CREATE_OLD: &str = "CREATE EXTENSION parallel_apply VERSION '0.1.0'";
const UPDATE: &str = "ALTER EXTENSION parallel_apply UPDATE";

/// Each function and view in the schema: its definition, privileges, comment and extension.
const OBJECTS: &str = "
    SELECT pg_describe_object(class, id, 0), definition, acl, obj_description(id, class::text),
           (SELECT extname || extversion FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
            WHERE (classid, objid) = (class, id) AND deptype = 'e')
    FROM (SELECT 'pg_proc'::regclass, oid, pg_get_functiondef(oid), proacl FROM pg_proc
          WHERE pronamespace = 'parallel_apply'::regnamespace
          UNION ALL
          SELECT 'pg_class'::regclass, oid, pg_get_viewdef(oid), relacl FROM pg_class
          WHERE relnamespace = 'parallel_apply'::regnamespace) AS o (class, id, definition, acl)
    ORDER BY 1";

#[test]
fn the_old_views_work_and_what_users_built_on_them_outlasts_the_update() {
    let pair = pair_with_items();
    pair.subscriber.execute(CREATE_OLD);
    let subscription = pair.subscription().create();
    pair.subscriber.execute(
        "CREATE ROLE reader LOGIN;
         GRANT SELECT ON parallel_apply.status, parallel_apply.tables TO reader;
         REVOKE SELECT ON parallel_apply.tables FROM pg_monitor;
         CREATE VIEW overview AS
             SELECT * FROM parallel_apply.status JOIN parallel_apply.tables USING (subname);
         GRANT SELECT ON overview TO reader",
    );
    let (reader, monitor) = (pair.subscriber.as_user("reader"), as_monitor(&pair.subscriber));
    let overview = "SELECT state, relid, class FROM overview ORDER BY relid::text";
    let expected = ["applying|item|free", "applying|other|free"];
    assert_eq!(reader.rows("TABLE parallel_apply.tables"), ["sub|item|free|", "sub|other|free|"]);
    assert_eq!(reader.rows(overview), expected);
    assert_eq!(monitor.query("SELECT * FROM parallel_apply.diagnose()"), "");

    pair.subscriber.execute(UPDATE);

    assert_eq!(reader.rows(overview), expected);
    assert_eq!(reader.query("SELECT tables_ready, tables_total FROM parallel_apply.status"), "2|2");
    assert_eq!(reader.query("SELECT DISTINCT sync_state FROM parallel_apply.tables"), "ready");
    let refusal = monitor.error("TABLE parallel_apply.tables");
    assert_eq!(refusal.code(), &SqlState::INSUFFICIENT_PRIVILEGE);
    let dump = pg_test::run(pair.subscriber.command("pg_dump").arg("--schema-only"));
    assert!(dump.contains("GRANT SELECT ON TABLE parallel_apply.status TO reader"), "{dump}");
    pair.publisher.execute(&insert_items(1, 10));
    subscription.assert_converges();
}

#[test]
fn an_updated_extension_is_a_fresh_one_with_the_old_columns_first() {
    let node = Node::start("subscriber", Config::preloaded());
    let fresh = node.create_database("fresh", "");
    fresh.execute("CREATE EXTENSION parallel_apply");
    node.execute(CREATE_OLD);
    let columns = "SELECT table_name, ordinal_position, column_name, udt_name
                   FROM information_schema.columns WHERE table_schema = 'parallel_apply'";
    let old_columns = node.rows(columns);

    node.execute(UPDATE);

    let objects = node.query(OBJECTS);
    assert_eq!(objects, fresh.query(OBJECTS));
    assert!(objects.contains(concat!("|parallel_apply", env!("CARGO_PKG_VERSION"))), "{objects}");
    assert!(!objects.contains("_old_"), "{objects}");
    let new_columns = node.rows(columns);
    assert!(new_columns.len() > old_columns.len());
    assert!(old_columns.iter().all(|column| new_columns.contains(column)), "{new_columns:#?}");
}
