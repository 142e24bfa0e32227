//! Options follow their subscription wherever it goes, and go when it does.

use pg_test::{Config, Installation, Node, Pair, Shutdown, SqlState, Subscription, run};

use super::node_with_subscription;
use crate::support::{
    declare_triggers, insert_items, pair_with_items, wait_for_no_apply_process, with_items,
};

const LABELS: &str = "SELECT label FROM pg_shseclabel";
const TABLE_LABELS: &str = "SELECT label FROM pg_seclabel";
const OWN_OPTIONS: &str =
    "SELECT subname, option, value FROM parallel_apply.options WHERE source = 'subscription'";

fn retaining() -> Config {
    Config::preloaded().set("track_commit_timestamp", "on")
}

#[test]
fn options_follow_a_rename() {
    let pair = pair_with_items();
    pair.subscription().workers(3).create().alter("RENAME TO renamed");
    let renamed = Subscription::named("renamed", &pair.publisher, &pair.subscriber);

    pair.subscriber.log().wait_for("leader for subscription \"renamed\" has started");
    pair.publisher.execute(&insert_items(1, 10));

    renamed.assert_converges();
    renamed.wait_for_status("workers_running = 3");
    assert_eq!(pair.subscriber.query(OWN_OPTIONS), "renamed|workers|3");
}

#[test]
fn a_dump_restores_even_where_the_combination_cannot_work() {
    let old = node_with_subscription(retaining());
    old.execute(
        "SELECT parallel_apply.set_workers('sub', 3),
                parallel_apply.set_option('sub', 'retain_dead_tuples', true)",
    );
    let new = Node::start("new", Config::preloaded());

    new.psql(&run(&mut old.command("pg_dump")));

    assert_eq!(new.query(OWN_OPTIONS), "sub|workers|3\nsub|retain_dead_tuples|on");
    let problem =
        new.query("SELECT problem FROM parallel_apply.diagnose() WHERE severity = 'error'");
    assert!(problem.contains("track_commit_timestamp"), "{problem}");
}

#[test]
fn options_and_progress_survive_pg_upgrade() {
    let of = |major| Config::preloaded().installation(Installation::of_major(major));
    let pair = with_items(Pair::with(Config::stock(), of(17).initdb(&[])));
    let subscription = pair.subscription().workers(3).option("memory_limit", "64MB").create();
    pair.publisher.execute(&insert_items(1, 10));
    subscription.assert_converges();
    pair.subscriber.stop(Shutdown::Fast);
    pair.publisher.execute(&insert_items(11, 20));
    let new = Node::create("new", of(18).initdb(&["--no-data-checksums"]));

    let mut upgrade = new.installation().server_command("pg_upgrade");
    upgrade.current_dir(new.data_dir().parent().unwrap());
    upgrade.args(["--no-sync", "--username=postgres"]);
    upgrade.arg("--old-bindir").arg(pair.subscriber.installation().bindir());
    upgrade.arg("--old-datadir").arg(pair.subscriber.data_dir());
    upgrade.arg("--new-datadir").arg(new.data_dir());
    upgrade.arg(format!("--old-port={}", pair.subscriber.port()));
    run(upgrade.arg(format!("--new-port={}", new.port())));
    new.start_again();

    assert_eq!(new.query(OWN_OPTIONS), "sub|workers|3\nsub|memory_limit|64MB");
    Subscription::named("sub", &pair.publisher, &new).assert_converges();
}

#[test]
fn a_label_goes_with_its_subscription_unless_that_is_rolled_back() {
    let node = node_with_subscription(Config::preloaded());
    node.execute("SELECT parallel_apply.set_workers('sub', 2); DROP EXTENSION parallel_apply");

    node.execute("BEGIN; DROP SUBSCRIPTION sub; ROLLBACK");
    assert_eq!(node.query(LABELS), r#"{"workers":2}"#);
    node.execute("DROP SUBSCRIPTION sub");
    assert_eq!(node.query(LABELS), "");
}

#[test]
fn changes_at_the_same_time_lose_no_option_and_leave_no_orphan() {
    let node = node_with_subscription(Config::preloaded());
    let overlap = |first: &str, second: &str| {
        let mut first = node.begin(first);
        let second = node.session().spawn(second);
        node.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
        first.execute("COMMIT");
        second.wait();
        node.query(LABELS)
    };
    let set_workers = "SELECT parallel_apply.set_workers('sub', 2)";
    let set_memory = "SELECT parallel_apply.set_option('sub', 'memory_limit', '8MB')";

    assert_eq!(overlap(set_workers, set_memory), r#"{"memory_limit":"8MB","workers":2}"#);
    node.execute("SELECT parallel_apply.reset_option('sub')");
    assert_eq!(overlap(set_workers, "DROP SUBSCRIPTION sub"), "");
}

#[test]
fn a_label_set_directly_takes_effect() {
    let pair = pair_with_items();
    let subscription = pair.subscription().workers(0).create();
    let relabel = "SECURITY LABEL FOR parallel_apply ON SUBSCRIPTION sub IS";

    pair.subscriber.execute(&format!(r#"{relabel} '{{"workers": 2}}'"#));
    subscription.wait_for_status("state = 'applying' AND workers_running = 2");
    pair.subscriber.execute(&format!("{relabel} NULL"));
    subscription.wait_for_state("stock");
}

#[test]
fn a_damaged_label_is_reported_and_stops_nothing() {
    let node = node_with_subscription(Config::preloaded());
    node.execute("SELECT parallel_apply.set_workers('sub', 2)");
    let toasted = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 1000) i)";
    let ignored =
        "SELECT count(*) FROM parallel_apply.diagnose() WHERE problem LIKE '%is ignored%'";

    for (label, workers) in
        [(r#"'{"workers": 3, "colour": 1}'"#, "3"), ("'{'", "0"), (toasted, "0")]
    {
        node.execute(&format!("UPDATE pg_shseclabel SET label = {label}"));
        node.restart(Shutdown::Fast);
        node.wait_until(
            "SELECT wait_event_type = 'Extension' FROM pg_stat_activity
             WHERE backend_type = 'parallel_apply launcher'",
        );
        assert_eq!(node.query("SELECT workers_wanted FROM parallel_apply.status"), workers);
        assert_eq!(node.query(ignored), "1");
    }

    node.execute("SELECT parallel_apply.set_workers('sub', 1)");
    assert_eq!(node.query(ignored), "0");
    node.log().assert_lacks("ERROR");
    node.log().assert_lacks("without having selected a database");
}

#[test]
fn a_standby_shows_the_options_and_refuses_to_change_them() {
    let primary = node_with_subscription(Config::preloaded());
    let standby = primary.start_standby("standby", Config::default());

    primary.execute("SELECT parallel_apply.set_workers('sub', 2)");

    standby.wait_for(OWN_OPTIONS, "sub|workers|2");
    assert_eq!(standby.query("SELECT count(*) FROM parallel_apply.diagnose()"), "0");
    let error = standby.error("SELECT parallel_apply.set_workers('sub', 3)");
    assert_eq!(error.code(), &SqlState::READ_ONLY_SQL_TRANSACTION);
}

#[test]
fn the_way_out_leaves_nothing_behind() {
    let pair = with_items(Pair::with(Config::stock(), retaining()));
    let subscription = pair.subscription().option("retain_dead_tuples", true).create();
    let (subscriber, slots) = (&pair.subscriber, "SELECT slot_name FROM pg_replication_slots");
    pair.publisher.execute(&insert_items(1, 10));
    subscription.assert_converges();
    subscriber.wait_for(slots, "parallel_apply_conflict_detection");
    declare_triggers(subscriber, "item", "ordered");

    subscriber.execute("SELECT parallel_apply.reset_option(subname) FROM parallel_apply.status");
    subscriber.execute(
        "SELECT parallel_apply.reset_table_option(objoid) FROM pg_seclabel
         WHERE provider = 'parallel_apply'",
    );
    subscription.wait_for_state("stock");
    wait_for_no_apply_process(subscriber);
    subscriber.wait_for(slots, "");
    subscriber.execute("DROP EXTENSION parallel_apply; DROP SCHEMA parallel_apply");
    subscriber.set("shared_preload_libraries", "");
    subscriber.restart(Shutdown::Fast);

    pair.publisher.execute(&insert_items(11, 20));
    subscription.wait_for_catch_up();
    pg_test::assert_same_data(&pair.publisher, subscriber);
    assert_eq!(subscriber.query(LABELS) + &subscriber.query(slots), "");
    assert!(!run(&mut subscriber.command("pg_dumpall")).contains("parallel_apply"));
}

#[test]
fn without_preloading_a_label_can_only_be_removed() {
    let node = node_with_subscription(Config::preloaded());
    node.execute("SELECT parallel_apply.set_workers('sub', 2); CREATE TABLE item ()");
    declare_triggers(&node, "item", "ordered");
    node.set("shared_preload_libraries", "");
    node.restart(Shutdown::Fast);

    let views = ["status", "workers", "tables", "options", "conflicts"];
    let calls = [
        "set_workers('sub', 1)",
        "set_table_option('item', 'triggers', 'serial')",
        "reset_stats()",
        "wait_for_lsn('sub', '0/1', '1s')",
    ];
    for object in views.into_iter().chain(calls) {
        let error = node.error(&format!("SELECT * FROM parallel_apply.{object}"));
        assert_eq!(error.code(), &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "{object}");
        assert!(error.hint().unwrap().contains("shared_preload_libraries"), "{object}");
    }
    let findings =
        "SELECT severity, hint ~ 'shared_preload_libraries' FROM parallel_apply.diagnose()";
    assert_eq!(node.query(findings), "error|t");

    node.execute("SELECT parallel_apply.reset_option('sub')");
    node.execute("SELECT parallel_apply.reset_table_option('item')");
    assert_eq!(node.query(LABELS) + &node.query(TABLE_LABELS), "");
}
