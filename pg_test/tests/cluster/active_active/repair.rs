//! The procedures of `docs/pair-repair.md`, and `resync()` in a pair.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pg_test::{Node, SqlState, Subscription};

use super::copies::WAITING_COPIES;
use super::load::{apply_more, while_writing};
use super::{assert_converge, link, nodes};
use crate::manual::{Hosts, Page};

/// It leaves the keys below 100 alone.
fn random_write(rng: &mut fastrand::Rng, table: &str) -> String {
    let (id, name) = (rng.u32(100..200), rng.u32(..));
    let change = match rng.u8(..3) {
        0 => format!("INSERT INTO {table} VALUES ({id}, '{name}') ON CONFLICT DO NOTHING"),
        1 => format!("UPDATE {table} SET name = '{name}' WHERE id = {id}"),
        _ => format!("DELETE FROM {table} WHERE id = {id}"),
    };
    format!("{change}; SELECT pg_sleep(0.01)")
}

#[test]
fn the_procedures_add_and_repair_tables_under_load() {
    let page = Page(include_str!("../../../../docs/pair-repair.md"));
    let [create, skip_copy, copy, hold, refresh, release, is_ready, ref repair @ .., mend] =
        page.blocks("sql")[..]
    else {
        panic!("the page has other steps");
    };
    let &[verify_east, verify_west, save, resync] = repair else { panic!("{repair:?}") };
    let nodes = nodes("");
    let [east, west] = &nodes;
    let hosts = Hosts([("east", east), ("west", west)]);
    let set_up = Page(include_str!("../../../../docs/active-active.md")).blocks("sql");
    for block in &set_up[..3] {
        hosts.run(&block.replace("dbname=shop", "dbname=postgres"));
    }
    let subscriptions = [
        Subscription::named("from_east", east, west),
        Subscription::named("from_west", west, east),
    ];
    subscriptions.iter().for_each(Subscription::enable);
    let await_copy = || {
        for node in &nodes {
            pg_test::wait_until("the copy", || node.psql(is_ready) == "t");
        }
        apply_more(&subscriptions, 20);
    };
    let seed = |node: &Node, table: &str, rows: &str| {
        node.execute(&format!(
            "INSERT INTO {table} SELECT i, 'seed' FROM generate_series({rows}) i"
        ));
    };
    let count = |node: &Node, table: &str| {
        node.query(&format!("SELECT count(*) FROM {table} WHERE id < 100"))
    };

    hosts.run(&create.replace("product", "stock"));
    seed(east, "stock", "50, 150");
    let may_both_write = AtomicBool::new(false);
    let write = |rng: &mut fastrand::Rng, node| {
        let may_write = node == 0 || may_both_write.load(Relaxed);
        random_write(rng, if may_write { "stock" } else { "customer" })
    };
    while_writing([east, west], &["stock"], 1, write, || {
        hosts.run(skip_copy);
        hosts.run(copy);
        may_both_write.store(true, Relaxed);
        await_copy();
    });
    assert_eq!(count(west, "stock"), "50");
    assert_converge(&nodes, &subscriptions);

    hosts.run(create);
    seed(east, "product", "1, 150");
    seed(west, "product", "0, 170");
    while_writing(
        [east, west],
        &["product"],
        2,
        |rng, _| random_write(rng, "product"),
        || {
            [hold, refresh, release].into_iter().for_each(|block| _ = hosts.run(block));
            await_copy();
        },
    );
    hosts.run(mend);
    assert_converge(&nodes, &subscriptions);
    assert_eq!(count(east, "product"), "99");

    seed(east, "customer", "1, 5");
    subscriptions[0].wait_for_catch_up();
    // What is written with an origin is not sent.
    west.psql(
        "SELECT pg_replication_origin_create('fault'), pg_replication_origin_session_setup('fault');
         DELETE FROM customer WHERE id = 1; UPDATE customer SET name = 'wrong' WHERE id = 2;
         INSERT INTO customer VALUES (7, 'kept'), (8, 'stray')",
    );
    let assert_verified = |result: &str| {
        for block in [verify_east, verify_west] {
            let expected = format!("customer|{result}|");
            pg_test::wait_until(&expected, || hosts.run(block).starts_with(&expected));
        }
    };
    while_writing(
        [east, west],
        &["customer"],
        3,
        |rng, _| random_write(rng, "customer"),
        || {
            apply_more(&subscriptions, 20);
            assert_verified("differs");
            hosts.run(save);
            hosts.run(resync);
            await_copy();
            assert_verified("equal");
        },
    );
    let names = "SELECT string_agg(name, ' ' ORDER BY id) FROM customer WHERE id < 100";
    assert_eq!(west.query(names), "seed seed seed seed seed kept");
    assert_eq!(west.query("SELECT name FROM customer_before WHERE id = 8"), "stray");
    west.execute("DROP TABLE customer_before");
    assert_converge(&nodes, &subscriptions);
}

#[test]
fn resync_leaves_one_node_with_every_row() {
    let nodes = nodes("");
    let [east, west] = &nodes;
    let subscriptions = link(&nodes, &["item"], "on");
    let [from_east, from_west] = &subscriptions[..] else { unreachable!() };
    let on_east = "SELECT parallel_apply.resync('from_west_0', 'item')";
    let on_west = "SELECT parallel_apply.resync('from_east_0', 'item')";
    let assert_refused = |node: &Node, sql: &str, words: &str| {
        let error = node.error(sql);
        let is_unfit = error.code() == &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE;
        assert!(is_unfit && error.message().contains(words), "{error:?}");
    };
    east.execute("INSERT INTO item VALUES (1)");

    west.execute("SELECT pg_create_logical_replication_slot('onward', 'pgoutput')");
    assert_refused(west, on_west, "sends it on");
    west.execute("SELECT pg_drop_replication_slot('onward')");
    from_west.disable();
    assert_refused(west, on_west, "has not applied the changes of this node");
    from_west.enable();

    // This row has yet to arrive when the table is emptied.
    let mut gate = east.begin("INSERT INTO item VALUES (2)");
    let mut resync = west.begin(&format!("INSERT INTO item VALUES (2, 2); {on_west}"));
    assert_refused(east, on_east, "is being altered or resynced");
    resync.execute("COMMIT");
    assert_refused(east, on_east, "is copying it from this node");
    assert_refused(west, "INSERT INTO item VALUES (3)", "during its copy");
    west.wait_for(WAITING_COPIES, "1");
    assert_eq!(
        east.query("SELECT count(*) FROM pg_replication_slots WHERE database IS NOT NULL"),
        "1"
    );
    // A copy that is under way can be started over.
    gate.execute("ROLLBACK");
    west.execute(on_west);
    from_east.wait_for_sync();
    assert_eq!(west.rows("SELECT * FROM item ORDER BY id"), ["1|0", "2|2"]);

    // Each commit waits until the other node has applied it.
    for (node, subscription) in [(east, from_east), (west, from_west)] {
        node.set("synchronous_standby_names", &subscription.name);
        node.reload();
        node.wait_until("SELECT bool_or(sync_state = 'sync') FROM pg_stat_replication");
    }
    east.execute(&format!("SET LOCAL synchronous_commit = remote_apply; {on_east}"));
    from_west.wait_for_sync();
    assert_eq!(east.query("SELECT count(*) FROM item"), "2");
    for node in &nodes {
        node.set("synchronous_standby_names", "");
        node.reload();
    }
    assert_converge(&nodes, &subscriptions);
}
