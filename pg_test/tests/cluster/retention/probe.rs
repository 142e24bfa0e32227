//! The second connection to the publisher, and what happens when it cannot be trusted.

use std::fs;

use pg_test::{Config, Node, Pair, Signal, Subscription, signal, wait_until};

use super::{assert_advances, assert_held_by, pair, retaining, tracking};
use crate::support::with_items;

const PROBE: &str = "pg_stat_activity WHERE application_name = 'parallel_apply probe'";
const CONNECTION: &str = "a second connection to the publisher";

/// Has `name` in `pg_catalog` be `definition` until [`unmock`]. The original becomes `real`.
fn mock(publisher: &Node, name: &str, definition: &str) {
    publisher.execute(&format!(
        "ALTER FUNCTION {name} RENAME TO real; CREATE FUNCTION pg_catalog.{name}{definition}"
    ));
}

fn unmock(publisher: &Node, name: &str) {
    publisher
        .execute(&format!("DROP FUNCTION {name}; ALTER FUNCTION pg_catalog.real RENAME TO {name}"));
}

/// Fails unless the fault was logged once with `hint`, holds the horizon, and lets apply go on.
#[track_caller]
fn assert_fault(subscription: &Subscription, cause: &str, hint: &str) {
    let (log, warning) = (subscription.subscriber.log(), format!("\"sub\" is waiting for {cause}"));
    log.wait_for(&warning);
    log.wait_for(hint);
    assert_held_by(subscription, cause);
    assert_eq!(log.lines_with(&warning).len(), 1);
}

#[track_caller]
fn assert_applies(subscription: &Subscription) {
    subscription.publisher.execute("INSERT INTO other VALUES (1)");
    subscription.subscriber.wait_for("SELECT count(*) FROM other", "1");
    subscription.assert_applied_by_extension();
}

#[test]
fn it_is_no_walsender_and_is_not_taken_for_the_stream() {
    let pair = pair();
    retaining(&pair).conninfo("application_name=mine replication=database").create();
    pair.publisher.wait_for(&format!("SELECT backend_type FROM {PROBE}"), "client backend");
    pair.publisher.wait_for("SELECT application_name FROM pg_stat_replication", "mine");
}

#[test]
fn it_does_not_hold_up_a_smart_shutdown() {
    let pair = pair();
    assert_advances(&retaining(&pair).create());
    pair.publisher.disconnect();
    signal(pair.publisher.postmaster_pid().unwrap(), Signal::SIGTERM);
    wait_until("the publisher to stop", || !pair.publisher.is_running());
}

#[test]
fn it_ends_with_the_stream() {
    let pair = pair();
    let subscription = retaining(&pair).create();
    assert_advances(&subscription);
    subscription.disable();
    pair.publisher.wait_for(&format!("SELECT count(*) FROM {PROBE}"), "0");
    subscription.wait_for_status("retention_waiting_for = 'the subscription to run'");
}

#[test]
fn a_refusal_holds_the_horizon_until_it_ends() {
    let pair = pair();
    pair.publisher.execute("CREATE ROLE feed LOGIN REPLICATION IN ROLE pg_read_all_data");
    let subscription = retaining(&pair).conninfo("user=feed").create();
    assert_advances(&subscription);

    pair.publisher.execute("ALTER ROLE feed NOLOGIN");
    assert_fault(&subscription, CONNECTION, "make an ordinary connection");
    assert_applies(&subscription);
    subscription.assert_no_apply_error();

    pair.publisher.execute("ALTER ROLE feed LOGIN");
    assert_advances(&subscription);
}

#[test]
fn without_retention_it_reads_the_position_and_a_refusal_is_silent() {
    let pair = pair();
    pair.publisher.execute("CREATE ROLE feed LOGIN REPLICATION IN ROLE pg_read_all_data");
    let subscription = pair.subscription().conninfo("user=feed").create();
    assert_applies(&subscription);
    let position = pair.publisher.query("SELECT pg_current_wal_lsn()");
    subscription.wait_for_status(&format!("publisher_lsn >= '{position}' AND lag_bytes = 0"));

    pair.publisher.execute("ALTER ROLE feed NOLOGIN");
    subscription.wait_for_status("publisher_lsn IS NULL AND lag_bytes IS NULL");
    pair.subscriber.log().assert_lacks("WARNING");
}

#[test]
fn password_required_is_enforced() {
    let pair = pair();
    let authenticate = |method: &str| {
        let rules =
            format!("host all feed 127.0.0.1/32 {method}\nhost all all 127.0.0.1/32 trust\n");
        fs::write(pair.publisher.data_dir().join("pg_hba.conf"), rules).unwrap();
        pair.publisher.reload();
    };
    pair.publisher.execute("CREATE ROLE feed LOGIN SUPERUSER PASSWORD 'secret'");
    authenticate("scram-sha-256");
    let subscription = retaining(&pair).conninfo("user=feed password=secret").create_disabled();
    pair.subscriber.execute(
        "CREATE ROLE keeper LOGIN; ALTER TABLE item OWNER TO keeper;
         ALTER TABLE other OWNER TO keeper; ALTER SUBSCRIPTION sub OWNER TO keeper",
    );
    subscription.enable();
    assert_advances(&subscription);

    authenticate("trust");
    assert_fault(&subscription, CONNECTION, "password is required");
}

#[test]
fn an_answer_that_never_comes_holds_only_the_horizon() {
    let pair = pair();
    let subscription = retaining(&pair).create();
    let definition =
        "(OUT system_identifier int8, OUT slept text) RETURN (0::int8, pg_sleep(600)::text)";
    mock(&pair.publisher, "pg_control_system", definition);
    pair.publisher.wait_until(&format!("SELECT wait_event = 'PgSleep' FROM {PROBE}"));

    assert_held_by(&subscription, "an answer from the publisher");
    assert_applies(&subscription);

    unmock(&pair.publisher, "pg_control_system");
    assert_advances(&subscription);
}

#[test]
fn a_clock_that_is_behind_holds_the_horizon() {
    let pair = pair();
    let subscription = retaining(&pair).create();
    mock(&pair.publisher, "now", "() RETURNS timestamptz RETURN pg_catalog.real() - interval '1h'");

    assert_fault(&subscription, "the publisher's clock", "Synchronize the clocks");

    unmock(&pair.publisher, "now");
    assert_advances(&subscription);
}

#[test]
fn another_system_holds_the_horizon() {
    let pair = pair();
    let subscription = retaining(&pair).create();
    let definition = "(OUT system_identifier int8, OUT version int) RETURN (1::int8, 0)";
    mock(&pair.publisher, "pg_control_system", definition);

    let cause = "both connections to reach the same publisher";
    assert_fault(&subscription, cause, "lead to one server");
}

#[test]
fn a_standby_holds_the_horizon_until_it_is_promoted() {
    let pair = with_items(Pair::with(Config::stock(), tracking()));
    pair.publisher.execute("CREATE PUBLICATION sub FOR ALL TABLES");
    let standby = pair.publisher.start_standby("standby", Config::default());
    let creating = pair.subscriber.session().spawn(&format!(
        "CREATE SUBSCRIPTION sub CONNECTION $${}$$ PUBLICATION sub WITH (copy_data = false)",
        standby.conninfo()
    ));
    wait_until("the standby to make a slot", || {
        pair.publisher.execute("SELECT pg_log_standby_snapshot()");
        creating.is_finished()
    });
    creating.wait().execute("CREATE EXTENSION parallel_apply");
    let subscription = Subscription::named("sub", &standby, &pair.subscriber);
    subscription.set_workers(2);
    subscription.set_option("retain_dead_tuples", "on");

    assert_fault(&subscription, "a publisher that is not a standby", "Subscribe to the primary");

    standby.promote();
    assert_advances(&subscription);
}
