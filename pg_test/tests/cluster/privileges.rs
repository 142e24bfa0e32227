//! Workers act as the role that stock apply would, and are refused where it would be.

use std::fs;

use pg_test::{Pair, Subscription};

use crate::support::{commit_each, flush_wal, pair_with_items, streaming_publisher};
use crate::twins::Twins;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, val int);";

/// Gives `table` to a new role, with code at every point where apply runs some for it.
/// That code fails unless it runs as `expected`, with an empty search path. A client is exempt,
/// since amcheck always evaluates an index as the table's owner.
fn guarded_table(table: &str, expected: &str) -> String {
    format!(
        "CREATE ROLE {table}_owner;
         CREATE FUNCTION {table}_guard(val int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
         BEGIN
           IF inet_client_addr() IS NULL
              AND (current_user <> '{expected}' OR current_schemas(false) && '{{public}}') THEN
             RAISE 'running as % with %', current_user, current_schemas(false);
           END IF;
           RETURN val;
         END $$;
         CREATE DOMAIN {table}_int AS int CHECK ({table}_guard(VALUE) >= 0);
         CREATE TABLE {table} (
           id {table}_int PRIMARY KEY,
           val int CHECK ({table}_guard(val) >= 0),
           by_default int DEFAULT {table}_guard(1),
           generated int GENERATED ALWAYS AS ({table}_guard(val)) STORED);
         CREATE INDEX ON {table} ({table}_guard(val)) WHERE {table}_guard(id) > 0;
         ALTER TABLE {table} OWNER TO {table}_owner;"
    )
}

fn code_runs_as(run_as_owner: bool, expected: [&str; 3]) {
    let tables = ["first", "second", "triggered"];
    let pair = Pair::with(streaming_publisher(), pg_test::Config::preloaded());
    for (table, expected) in tables.into_iter().zip(expected) {
        pair.publisher.execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY, val int)"));
        pair.subscriber.execute(&guarded_table(table, expected));
    }
    pair.subscriber.execute(
        "CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN PERFORM public.triggered_guard(0); RETURN coalesce(NEW, OLD); END $$;
         CREATE TRIGGER early BEFORE INSERT OR UPDATE OR DELETE ON triggered
           FOR EACH ROW EXECUTE FUNCTION guard();
         CREATE TRIGGER late AFTER INSERT OR UPDATE OR DELETE ON triggered
           FOR EACH ROW EXECUTE FUNCTION guard();
         CREATE TRIGGER emptied BEFORE TRUNCATE ON triggered EXECUTE FUNCTION guard();
         ALTER TABLE triggered ENABLE REPLICA TRIGGER early, ENABLE REPLICA TRIGGER late,
           ENABLE REPLICA TRIGGER emptied",
    );
    let subscription = pair
        .subscription()
        .with(&format!("run_as_owner = {run_as_owner}, streaming = parallel"))
        .with("copy_data = false, disable_on_error = true")
        .create_disabled();

    // In a backlog the tables share groups, so batched and deferred changes follow another owner's.
    commit_each(
        &pair.publisher,
        300,
        "INSERT INTO first VALUES (i, i); INSERT INTO second VALUES (i, i);
         UPDATE first SET val = i WHERE id = 1; UPDATE second SET val = i WHERE id = 1;
         DELETE FROM first WHERE id = i - 5 AND id % 2 = 0",
    );
    pair.publisher.psql(
        "INSERT INTO second SELECT g, g FROM generate_series(1000, 3000) g;
         INSERT INTO triggered VALUES (1, 1);
         TRUNCATE triggered;
         INSERT INTO triggered VALUES (1, 1), (2, 2);
         UPDATE triggered SET val = 3;
         DELETE FROM triggered WHERE id = 1;",
    );
    flush_wal(&pair.publisher);
    subscription.enable();

    subscription.assert_converges();
    subscription.assert_no_apply_error();
}

#[test]
fn a_tables_code_runs_as_the_tables_owner() {
    code_runs_as(false, ["first_owner", "second_owner", "triggered_owner"]);
}

#[test]
fn run_as_owner_runs_it_as_the_subscriptions_owner() {
    code_runs_as(true, ["postgres"; 3]);
}

/// Twins whose subscriptions belong to `admin`, no superuser, and whose table belongs to `alice`.
fn twins_of_an_ordinary_owner(parameters: &str, grants: &str) -> Twins {
    let setup = format!(
        "{TABLE} CREATE ROLE admin LOGIN; CREATE ROLE alice; ALTER TABLE t OWNER TO alice; {grants}"
    );
    let twins = Twins::start(TABLE, &setup, &format!("password_required = false, {parameters}"));
    for subscription in twins.both() {
        subscription.disable();
        subscription.alter("OWNER TO admin");
        subscription.enable();
    }
    twins.publisher.execute("INSERT INTO t VALUES (0, 0)");
    twins.assert_agree();
    twins
}

#[test]
fn the_owner_must_be_able_to_become_the_tables_owner() {
    let twins = twins_of_an_ordinary_owner("run_as_owner = false", "GRANT alice TO admin;");

    twins.execute_on_subscribers("REVOKE alice FROM admin; GRANT ALL ON t TO admin");
    twins.assert_same_error("INSERT INTO t VALUES (1, 1)", "cannot SET ROLE to \"alice\"");

    twins.execute_on_subscribers("GRANT alice TO admin; REVOKE UPDATE ON t FROM alice");
    twins.assert_same_error("UPDATE t SET val = 1 WHERE id = 0", "permission denied for table t");
}

#[test]
fn each_kind_of_change_needs_its_privilege() {
    let twins = twins_of_an_ordinary_owner("run_as_owner = true", "GRANT ALL ON t TO admin;");

    for (privilege, change) in [
        ("INSERT", "INSERT INTO t VALUES (1, 1)"),
        ("UPDATE", "UPDATE t SET val = 1 WHERE id = 0"),
        ("SELECT", "UPDATE t SET val = 2 WHERE id = 0"),
        ("DELETE", "DELETE FROM t WHERE id = 0"),
        ("TRUNCATE", "TRUNCATE t"),
    ] {
        twins.execute_on_subscribers(&format!(
            "GRANT ALL ON t TO admin; REVOKE {privilege} ON t FROM admin"
        ));
        twins.assert_same_error(change, "permission denied for table t");
    }
}

#[test]
fn the_leader_evaluates_no_constant_in_an_index_or_a_partition_key() {
    let pair = Pair::start();
    pair.publisher.execute(TABLE);
    pair.subscriber.execute(
        "CREATE FUNCTION zero() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
         BEGIN
           RAISE LOG 'evaluated by %',
             (SELECT backend_type FROM pg_stat_activity WHERE pid = pg_backend_pid());
           RETURN 0;
         END $$;
         CREATE DOMAIN positive AS int CHECK (VALUE > zero());
         CREATE TABLE t (id int, val positive) PARTITION BY LIST ((id + zero()));
         CREATE TABLE part PARTITION OF t (CHECK (val > zero())) DEFAULT;
         CREATE UNIQUE INDEX ON part ((val + zero())) WHERE id > zero()",
    );
    let subscription = pair.subscription().create();

    pair.publisher.execute("INSERT INTO t VALUES (1, 1)");

    subscription.wait_for_catch_up();
    subscription.assert_applied_by_extension();
    pair.subscriber.log().wait_for("evaluated by parallel_apply worker");
    pair.subscriber.log().assert_lacks("evaluated by parallel_apply leader");
}

#[test]
fn a_running_worker_notices_a_revoked_privilege() {
    let pair = pair_with_items();
    pair.subscriber.execute(
        "CREATE ROLE admin SUPERUSER LOGIN; CREATE ROLE writers; GRANT writers TO admin;
         GRANT ALL ON item TO writers",
    );
    let subscription =
        pair.subscription().with("run_as_owner = true, password_required = false").create();
    subscription.alter("OWNER TO admin");
    pair.subscriber.execute("ALTER ROLE admin NOSUPERUSER");
    let update = "UPDATE item SET val = val + 1";

    for (revoke, grant) in [
        ("REVOKE writers FROM admin", "GRANT writers TO admin"),
        ("REVOKE UPDATE ON item FROM writers", "GRANT UPDATE ON item TO writers"),
    ] {
        commit_each(&pair.publisher, 10, update);
        subscription.assert_converges();
        let log = pair.subscriber.log().from_now();
        pair.subscriber.execute(revoke);
        pair.publisher.execute(update);
        log.wait_for("permission denied for table item");
        pair.subscriber.execute(grant);
    }
    subscription.assert_converges();
}

#[test]
fn row_security_stops_apply_unless_the_role_is_exempt() {
    let twins = twins_of_an_ordinary_owner("run_as_owner = false", "GRANT alice TO admin;");

    twins.execute_on_subscribers("ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    twins.publisher.execute("INSERT INTO t VALUES (1, 1)");
    twins.assert_agree();

    twins.execute_on_subscribers("ALTER TABLE t FORCE ROW LEVEL SECURITY");
    twins.assert_same_error("INSERT INTO t VALUES (2, 2)", "row-level security enabled");
    twins.assert_same_error("DELETE FROM t WHERE id = 1", "row-level security enabled");

    twins.execute_on_subscribers("ALTER ROLE alice BYPASSRLS");
    twins.publisher.execute("INSERT INTO t VALUES (3, 3)");
    twins.assert_agree();
}

#[test]
fn password_required_refuses_a_publisher_that_asks_for_none() {
    let pair = pair_with_items();
    let authenticate = |method| {
        let rules = format!("host all sender samehost {method}\nhost all all samehost trust\n");
        fs::write(pair.publisher.data_dir().join("pg_hba.conf"), rules).unwrap();
        pair.publisher.reload();
    };
    pair.publisher.execute("CREATE ROLE sender LOGIN SUPERUSER PASSWORD 'sesame'");
    authenticate("scram-sha-256");
    pair.subscriber.execute(
        "CREATE EXTENSION parallel_apply;
         CREATE ROLE admin LOGIN IN ROLE pg_create_subscription;
         GRANT CREATE ON DATABASE postgres TO admin;
         ALTER TABLE item OWNER TO admin;
         ALTER TABLE other OWNER TO admin",
    );
    Subscription::builder("sub", &pair.publisher, &pair.subscriber.as_user("admin"))
        .conninfo("user=sender password=sesame")
        .create_disabled()
        .enable();
    let subscription = Subscription::named("sub", &pair.publisher, &pair.subscriber);
    subscription.wait_for_sync();
    pair.publisher.execute("INSERT INTO other VALUES (1)");
    subscription.assert_converges();

    authenticate("trust");
    pair.publisher.execute("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_replication");
    pair.publisher.execute("INSERT INTO other VALUES (2)");

    pair.subscriber.log().wait_for("password is required");
    assert_eq!(pair.subscriber.query("SELECT id FROM other"), "1");
    pair.subscriber.log().assert_lacks("sesame");
}
