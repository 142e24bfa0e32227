//! Two rows with different keys take the same value of a second unique index.

use super::load::while_writing;
use super::{assert_converge, link, nodes};
use crate::findings::column_of;
use crate::manual::{Hosts, Page};

#[test]
fn the_steps_for_a_clash_lose_neither_row() {
    let page = Page(include_str!("../../../../docs/pair-clashes.md"));
    let [find, move_east, move_west, are_moved, give_back, drop, are_in, settle, is_unique, add] =
        page.blocks("sql")[..]
    else {
        panic!("the page has other steps");
    };
    let nodes = nodes(
        "CREATE TABLE customer (id bigint PRIMARY KEY, name text UNIQUE);
         ALTER TABLE customer REPLICA IDENTITY FULL",
    );
    let [east, west] = &nodes;
    let subscriptions = link(&nodes, &["customer"], "on");
    let hosts = Hosts([("east", east), ("west", west)]);
    let wait_until = |block| nodes.iter().for_each(|node| node.wait_until(block));
    let clash = |on_west: &str| {
        east.execute("DELETE FROM customer WHERE id < 10");
        west.wait_for("SELECT count(*) FROM customer WHERE id < 10", "0");
        subscriptions.iter().for_each(|it| it.disable());
        east.execute("INSERT INTO customer VALUES (1, 'bob')");
        west.execute("INSERT INTO customer VALUES (2, 'bob')");
        west.execute(on_west);
        subscriptions.iter().for_each(|it| it.enable());
        subscriptions[1].wait_for_status("state = 'error' AND last_error_sqlstate = '23505'");
    };
    let wait_for_both_rows = || {
        let rows = "SELECT string_agg(name, ', ' ORDER BY id) FROM customer WHERE id < 10";
        nodes.iter().for_each(|node| node.wait_for(rows, "bob, bob (2)"));
    };
    let write = |rng: &mut fastrand::Rng, _| {
        let (id, version) = (rng.u32(10..60), rng.u32(..));
        format!(
            "INSERT INTO customer VALUES ({id}, '{id} {version}')
             ON CONFLICT (id) DO UPDATE SET name = excluded.name; SELECT pg_sleep(0.01)"
        )
    };

    while_writing([east, west], &["customer"], 1, write, || {
        clash("SELECT");
        subscriptions[0].wait_for_state("error");
        let hint = column_of(east, "apply_failed", "hint");
        assert!(hint.contains("placeholder") && !hint.contains("SKIP"), "{hint}");
        let rows = hosts.run(find);
        assert!(rows.starts_with("customer|") && rows.matches("bob").count() == 2, "{rows}");
        hosts.run(move_east);
        hosts.run(move_west);
        wait_until(are_moved);
        hosts.run(give_back);
        wait_for_both_rows();

        clash("UPDATE customer SET name = 'bob (2)' WHERE id = 2");
        hosts.run(move_east);
        let lsn = west.query("SELECT pg_current_wal_lsn()");
        east.wait_until(&format!(
            "SELECT parallel_apply.wait_for_lsn('from_west_0', '{lsn}', '1s')"
        ));
        east.execute("UPDATE customer SET name = 'bob' WHERE id = 1");
        wait_for_both_rows();

        clash("SELECT");
        hosts.run(drop);
        wait_until(are_in);
        hosts.run(settle);
        wait_until(is_unique);
        hosts.run(add);
        wait_for_both_rows();
    });

    assert_converge(&nodes, &subscriptions);
    subscriptions.iter().for_each(|it| it.assert_applied_by_extension());
}
