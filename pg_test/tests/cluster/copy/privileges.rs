//! A copy has the rights that stock's has, on both servers, and no others.

use std::fs;

use pg_test::{Config, Subscription};

use super::errors::{assert_same_failure, trying_once};
use super::report::Report;
use super::rig::{ALONE, Rig, UNHINDERED, splitting};
use super::sources::partitioned_source;
use super::trio::Trio;

#[test]
fn the_publishers_role_gets_what_it_may_read() {
    let trio = Trio::start();
    let roots = ["root_only", "root_policy", "leaf_policy"];
    for root in roots {
        trio.publisher.execute(&partitioned_source(root));
    }
    for table in ["some_columns", "policy"] {
        trio.publisher.execute(&format!("CREATE TABLE {table} AS TABLE root_only"));
    }
    for table in roots.iter().chain(&["some_columns", "policy"]) {
        trio.execute_on_subscribers(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, shop int, note text)"
        ));
    }
    trio.publisher.execute(
        "CREATE ROLE reader LOGIN REPLICATION;
         GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
         REVOKE ALL ON some_columns, root_only_a, root_only_b, root_only_b1, root_only_b2,
           root_only_c, root_only_d FROM reader;
         GRANT SELECT (id, shop) ON some_columns TO reader;
         ALTER TABLE policy ENABLE ROW LEVEL SECURITY;
         CREATE POLICY few ON policy USING (shop = 1);
         ALTER TABLE root_policy ENABLE ROW LEVEL SECURITY;
         CREATE POLICY few ON root_policy USING (shop = 1);
         ALTER TABLE leaf_policy_a ENABLE ROW LEVEL SECURITY",
    );

    trio.copy(|builder| {
        builder.conninfo("user=reader").publication(
            "FOR TABLE root_only, root_policy, leaf_policy, some_columns (id, shop), policy
             WITH (publish_via_partition_root)",
        )
    });

    // A leaf's policy does not count for those who read its root.
    let tables = ["root_only", "root_policy", "leaf_policy", "some_columns", "policy"];
    assert_eq!(tables.map(|table| trio.report(table).rows), [2000, 200, 2000, 2000, 200]);
}

#[test]
fn a_missing_right_is_stocks_error() {
    let trio = trying_once();
    let cases = [
        ("unreadable", "permission denied for table unreadable"),
        ("hidden", "would be affected by row-level security"),
        ("leaves_only", "permission denied for table leaves_only"),
        ("unwritable", "permission denied for table unwritable"),
        ("forced", "row-level security enabled"),
        ("numbered", "permission denied for sequence numbers"),
        ("allowed", ""),
    ];
    for (table, _) in cases {
        trio.publisher.execute(&match table {
            "leaves_only" => partitioned_source(table),
            _ => format!("CREATE TABLE {table} AS SELECT generate_series(1, 1000) id"),
        });
        trio.execute_on_subscribers(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, shop int, note text)"
        ));
    }
    trio.publisher.execute(
        "CREATE ROLE reader LOGIN REPLICATION;
         GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
         REVOKE ALL ON unreadable, leaves_only FROM reader;
         ALTER TABLE hidden ENABLE ROW LEVEL SECURITY",
    );
    trio.execute_on_subscribers(
        "CREATE ROLE admin LOGIN;
         CREATE SEQUENCE numbers;
         ALTER TABLE numbered ALTER shop SET DEFAULT nextval('numbers');
         GRANT INSERT ON ALL TABLES IN SCHEMA public TO admin;
         REVOKE ALL ON unwritable FROM admin;
         ALTER TABLE forced ENABLE ROW LEVEL SECURITY",
    );

    let subscriptions = trio.subscribe(|builder| {
        builder
            .conninfo("user=reader options=-crow_security=off")
            .publication("FOR ALL TABLES WITH (publish_via_partition_root)")
            .with("run_as_owner = true, password_required = false")
    });
    subscriptions.iter().for_each(|subscription| subscription.alter("OWNER TO admin"));
    subscriptions.iter().for_each(Subscription::enable);

    for (table, expected) in &cases[..cases.len() - 1] {
        assert_same_failure(&trio, table, expected);
    }
    // Stock needs no other right than that to insert.
    trio.parallel.wait_for("SELECT count(*) FROM allowed", "1000");
    assert!(trio.report("allowed").has_workers);
    pg_test::assert_same_data(&trio.stock, &trio.parallel);
}

#[test]
fn a_tables_code_runs_as_the_role_that_stock_would_use() {
    let rig = Rig::start();
    // A client is exempt, since amcheck has the search path of its session.
    rig.subscriber.execute(
        "CREATE ROLE alice;
         CREATE FUNCTION guard(val int, roles name[]) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
         BEGIN
           IF inet_client_addr() IS NULL
              AND (current_user <> ALL (roles) OR current_schemas(false) && '{public}'
                   OR current_setting('session_replication_role') <> 'replica') THEN
             RAISE 'running as % with %', current_user, current_schemas(false);
           END IF;
           RETURN val;
         END $$",
    );
    for (run_as_owner, role) in [(false, "alice"), (true, "postgres")] {
        let table = format!("as_{role}");
        rig.create_table(&table);
        // An index is always built as its table's owner.
        rig.subscriber.execute(&format!(
            "CREATE DOMAIN {table}_int AS int CHECK (guard(VALUE, '{{{role}}}') >= 0);
             ALTER TABLE {table} ALTER val TYPE {table}_int;
             ALTER TABLE {table} OWNER TO alice, ADD CHECK (guard(id, '{{{role}}}') > 0),
               ADD by_default int DEFAULT guard(1, '{{{role}}}'),
               ADD generated int GENERATED ALWAYS AS (guard(id, '{{{role}}}')) STORED;
             CREATE INDEX ON {table} (guard(id, '{{{role}, alice}}'))"
        ));
        rig.subscription.disable();
        rig.subscription.alter(&format!("SET (run_as_owner = {run_as_owner})"));
        rig.subscription.enable();

        rig.start_copy(&table);

        assert_eq!(rig.finish(&table), Report { indexes: 3, ..UNHINDERED });
    }
    rig.log().assert_lacks("running as");
}

#[test]
fn password_required_holds_for_the_copy_workers() {
    let rig = Rig::with(Config::stock(), splitting(), "");
    let authenticate = |method| {
        let rules = format!("host all sender samehost {method}\nhost all all samehost trust\n");
        fs::write(rig.publisher.data_dir().join("pg_hba.conf"), rules).unwrap();
        rig.publisher.reload();
    };
    authenticate("scram-sha-256");
    for table in ["asked", "not_asked"] {
        rig.create_table(table);
    }
    rig.subscriber.execute(
        "CREATE ROLE admin LOGIN;
         ALTER TABLE asked OWNER TO admin;
         ALTER TABLE not_asked OWNER TO admin",
    );
    rig.subscription.disable();
    rig.subscription.alter("OWNER TO admin");
    rig.subscription.enable();
    rig.start_copy("asked");
    assert_eq!(rig.finish("asked"), UNHINDERED);

    rig.start_copy_until("not_asked", "copy_worker_start");
    authenticate("trust");

    assert_eq!(rig.finish("not_asked"), ALONE);
    rig.log().assert_lacks("sesame");
}
