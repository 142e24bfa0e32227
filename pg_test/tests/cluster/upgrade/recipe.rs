//! Follows the upgrade recipe from 13, with its own text, and that of 0.1.0.

use std::process::Command;

use pg_test::{Background, Config, Database, Installation, Node, Subscription, assert_same_data};

use super::{UNFIT, assert_refused};
use crate::manual::{Hosts, Page};
use crate::support::commit_each;

const SHOP: &str = "
    CREATE TABLE account (id int PRIMARY KEY, balance int NOT NULL DEFAULT 0);
    INSERT INTO account SELECT generate_series(1, 100);
    CREATE TABLE history (id int GENERATED ALWAYS AS IDENTITY, account int REFERENCES account);
    CREATE TABLE sale (id bigserial, month int, PRIMARY KEY (id, month)) PARTITION BY LIST (month);
    CREATE TABLE sale_1 PARTITION OF sale FOR VALUES IN (1);
    CREATE SEQUENCE receipt INCREMENT -1;
    CREATE FUNCTION sell(buyer int) RETURNS void LANGUAGE sql AS $$
        UPDATE account SET balance = balance + nextval('receipt') WHERE id = buyer;
        INSERT INTO history (account) VALUES (buyer);
        INSERT INTO sale (month) SELECT count(*) FROM pg_inherits WHERE inhparent = 'sale'::regclass
    $$";

const SEQUENCES: &str = "SELECT sequencename, last_value FROM pg_sequences ORDER BY 1";

fn node_of_13() -> Node {
    Node::start("old", Config::stock().installation(Installation::of_major(13)))
}

/// Runs a shell block with the programs of `new`.
fn shell(hosts: &Hosts, new: &Database, block: &str) {
    let path = format!("{}:/usr/bin:/bin", new.installation().bindir().display());
    pg_test::run(
        Command::new("sh").env_clear().env("PATH", path).args(["-c", &hosts.locate(block)]),
    );
}

/// Starts the application, whose commits are asynchronous.
fn application(node: &Node, shop: &Database) -> Background {
    node.append_to("sell.sql", "\\set buyer random(1, 100)\nSELECT sell(:buyer);\n");
    let mut pgbench = shop.command("pgbench");
    pgbench.args(["--no-vacuum", "--client=3", "--rate=200", "--time=3600", "--file"]);
    pgbench.arg(node.data_dir().join("sell.sql")).env("PGOPTIONS", "-c synchronous_commit=off");
    Background::spawn(&mut pgbench)
}

fn wait_for_sales(shop: &Database, table: &str) {
    let before: u32 = shop.value(&format!("SELECT count(*) FROM {table}"));
    shop.wait_until(&format!("SELECT count(*) > {before} + 20 FROM {table}"));
}

/// The given column of each row that a block prints, but for the results that are void.
fn column(output: &str, position: usize) -> Vec<&str> {
    output
        .lines()
        .filter(|row| row.contains('|'))
        .filter_map(|row| row.split('|').nth(position))
        .collect()
}

#[test]
fn the_recipe_moves_a_busy_database_from_13_and_back() {
    let page = Page(include_str!("../../../../docs/upgrade.md"));
    let (old_node, new_node) = (node_of_13(), page.node("new"));
    let [old, new] = [&old_node, &new_node].map(|node| node.create_database("shop", ""));
    let hosts = Hosts([("old", &old), ("new", &new)]);
    let (mut sql, mut sh) = (page.blocks("sql").into_iter(), page.blocks("sh").into_iter());
    let mut step = |words: &str| {
        let block = sql.next().expect("the recipe has more steps");
        assert!(block.contains(words), "the next step is another:\n{block}");
        block
    };
    let subscription = Subscription::named("upgrade", &old, &new);
    old.execute(SHOP);
    let load = application(&old_node, &old);
    wait_for_sales(&old, "sale");

    let without_identity = step("relreplident");
    assert_eq!(old.psql(without_identity), "history");
    hosts.run(step("REPLICA IDENTITY FULL"));
    assert_eq!(old.psql(without_identity), "");
    shell(&hosts, &new, sh.next().unwrap());
    hosts.run(step("CREATE PUBLICATION upgrade"));
    let findings = new.psql(&hosts.locate(step("parallel_apply.findings")));
    let severities = column(&findings, 0);
    assert!(severities.contains(&"info") && !severities.contains(&"error"), "{findings}");

    hosts.run(step("ENABLE"));
    let watch = step("sync_state");
    pg_test::wait_until("the copy", || hosts.run(watch).starts_with("applying|3|3|"));
    wait_for_sales(&new, "sale_1");

    hosts.run(step("-- on new\nALTER TABLE account"));
    hosts.run(step("-- on old\nALTER TABLE account"));
    old.execute("UPDATE account SET note = 'new' WHERE id = 1");
    wait_for_sales(&old, "sale_2");
    let too_early = "SELECT parallel_apply.cutover('upgrade')";
    assert_refused(&new, too_early, UNFIT, "public.sale_2 is not subscribed");
    hosts.run(step("REFRESH PUBLICATION"));
    pg_test::wait_until("the copy", || hosts.run(watch).starts_with("applying|4|4|"));
    wait_for_sales(&new, "sale_2");

    let proof = new.psql(step("verify"));
    assert_eq!(column(&proof, 1), ["equal"; 4], "{proof}");

    load.finish_pgbench();
    assert!(hosts.run(step("cutover")).contains('/'));
    assert_same_data(&old, &new);
    assert_eq!(new.rows(SEQUENCES), old.rows(SEQUENCES));
    subscription.assert_applied_by_extension();
    subscription.assert_no_apply_error();
    hosts.run(step("DROP SUBSCRIPTION upgrade"));

    hosts.run(step("CREATE PUBLICATION way_back"));
    hosts.run(step("CREATE SUBSCRIPTION way_back"));
    let load = application(&new_node, &new);
    wait_for_sales(&old, "sale");
    load.finish_pgbench();

    let (flush, has_arrived) = step("\\gset").split_once("\\gset").unwrap();
    let lsn = hosts.run(&format!("{flush}\\gset\n\\echo :lsn"));
    pg_test::wait_until("old to have all", || {
        new.psql(&format!("\\set lsn {lsn}{has_arrived}")) == "t"
    });
    assert_same_data(&new, &old);
    shell(&hosts, &new, sh.next().unwrap());
    assert_eq!(old.rows(SEQUENCES), new.rows(SEQUENCES));
    hosts.run(step("DROP SUBSCRIPTION way_back"));
    hosts.run(step("DROP PUBLICATION way_back"));

    assert_eq!((sql.next(), sh.next()), (None, None));
    old.execute("SELECT sell(1)");
    for shop in [&old, &new] {
        assert_eq!(shop.query("SELECT count(*) FROM pg_replication_slots"), "0");
    }
}

#[test]
fn the_released_recipe_still_moves_a_database_from_13() {
    let (old, new) = (node_of_13(), Node::start("new", Config::preloaded()));
    let hosts = Hosts([("old", &old), ("new", &new)]);
    let sell = "INSERT INTO sale DEFAULT VALUES";
    old.execute(&format!("CREATE TABLE sale (id serial PRIMARY KEY); {sell}"));
    let subscription = Subscription::named("upgrade", &old, &new);

    shell(
        &hosts,
        &new,
        "pg_dump --schema-only 'host=old dbname=postgres' |
         psql --set ON_ERROR_STOP=1 'host=new dbname=postgres'",
    );
    old.psql("CREATE PUBLICATION upgrade FOR ALL TABLES;");
    new.psql(&hosts.locate(
        "CREATE EXTENSION parallel_apply;
         CREATE SUBSCRIPTION upgrade CONNECTION 'host=old dbname=postgres' PUBLICATION upgrade
             WITH (enabled = false);
         SELECT parallel_apply.set_workers('upgrade', 8);
         ALTER SUBSCRIPTION upgrade ENABLE;",
    ));
    subscription.wait_for_sync();
    subscription.wait_for_state("applying");
    new.psql(
        "SELECT relid, sync_state, rows_copied, rows_estimated, sync_error
         FROM parallel_apply.tables WHERE sync_state <> 'ready';
         SELECT state, tables_ready, tables_total, bottleneck, lag, lag_bytes FROM parallel_apply.status;
         SELECT * FROM parallel_apply.diagnose();",
    );
    commit_each(&old, 100, sell);
    old.psql(&format!("SET synchronous_commit = off; {sell}"));
    let lsn = hosts.run(
        "-- on old
         SET synchronous_commit = local;
         SELECT pg_logical_emit_message(true, 'cutover', '');
         SELECT pg_current_wal_lsn() AS lsn;",
    );

    let wait = format!("SELECT parallel_apply.wait_for_lsn('upgrade', '{lsn}', '5 min');");
    assert_eq!(new.psql(&wait), "t");
    assert_same_data(&old, &new);
    subscription.assert_applied_by_extension();
    new.psql(
        r"SELECT substring(hint FROM 'SELECT setval.*[)]') FROM parallel_apply.diagnose() \gexec
          DROP SUBSCRIPTION upgrade;
          ANALYZE;",
    );
    assert_eq!(new.query(&format!("{sell} RETURNING id")), "103");
    assert_eq!(old.query("SELECT count(*) FROM pg_replication_slots"), "0");
}
