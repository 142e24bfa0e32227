//! `verify()` while both nodes write.

use pg_test::{Node, is_soak};

use super::load::{apply_more, under_load};
use super::{link, nodes};

const FOUND: &str = "concat_ws(' ', result, (SELECT string_agg(concat(d ->> 'kind', d #> '{key, id}'), ' ' ORDER BY d ->> 'kind')
                                             FROM jsonb_array_elements(differences) AS d))";

fn verify(subscription: &str, columns: &str) -> String {
    format!("SELECT {columns} FROM parallel_apply.verify('{subscription}')")
}

/// With an origin, which keeps it from being sent.
fn damage(node: &Node, sql: &str) {
    node.execute("SELECT pg_replication_origin_create('hidden')");
    node.session().execute(&format!("SELECT pg_replication_origin_session_setup('hidden'); {sql}"));
}

#[test]
fn under_load_it_names_damaged_rows_and_no_others() {
    let nodes = nodes("INSERT INTO item SELECT generate_series(0, 999)");
    let subscriptions = link(&nodes, &["item"], "on");
    let [east, west] = &nodes;
    // A third party that never catches up.
    west.execute("SELECT pg_create_logical_replication_slot('idle', 'pgoutput')");
    let both = |columns| {
        [west.query(&verify("from_east_0", columns)), east.query(&verify("from_west_0", columns))]
    };
    under_load(&nodes, &["item"], 1, || {
        apply_more(&subscriptions, 20);
        for _ in 0..if is_soak() { 100 } else { 3 } {
            for outcome in both("result, reason, differences") {
                assert!(outcome.starts_with("equal|"), "{outcome}");
            }
        }
        damage(
            west,
            "UPDATE item SET val = 1 WHERE id = 500; UPDATE item SET id = 1000 WHERE id = 600",
        );
        let expected = ["changed500 extra1000 missing600", "changed500 extra600 missing1000"];
        assert_eq!(both(FOUND), expected.map(|keys| format!("differs {keys}")));
    });
    subscriptions.iter().for_each(|subscription| subscription.assert_applied_by_extension());
}

#[test]
fn writes_that_are_on_their_way_are_left_out() {
    let nodes = nodes(
        "CREATE TABLE tree (id int, name text, val int, body text, PRIMARY KEY (id, name))
             PARTITION BY LIST (id);
         CREATE TABLE leaf (gone int, val int, name text NOT NULL, id int NOT NULL,
                            body text STORAGE EXTERNAL);
         ALTER TABLE leaf DROP gone;
         ALTER TABLE tree ATTACH PARTITION leaf DEFAULT;
         INSERT INTO tree SELECT n, 'a', 0 FROM generate_series(1, 9) n",
    );
    let subscriptions = link(&nodes, &["tree WITH (publish_via_partition_root)"], "on");
    let [east, west] = &nodes;
    // Each call needs a difference, without which it may return before the other node has confirmed.
    damage(west, "UPDATE tree SET body = repeat('x', 5000) WHERE id = 1");
    west.set("parallel_apply.failpoints", "verify_confirmed=gate");
    west.reload();
    let verify_during = |writes: &dyn Fn()| {
        let gate = west.begin("SELECT pg_advisory_xact_lock(0)");
        let call = west.session().spawn(&verify("from_east_0", &format!("{FOUND}, reason")));
        west.wait_until(
            "SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted",
        );
        writes();
        drop(gate);
        call.try_wait().1.expect("it raises no error").remove(0)
    };
    let own_writes =
        "this node's own writes may be on their way to the other, so the comparison leaves out";

    // Neither what is undone, nor what the other node has written, leaves its key in doubt.
    let outcome = verify_during(&|| {
        west.execute("INSERT INTO tree VALUES (10, 'a')");
        east.execute("UPDATE tree SET val = 2 WHERE id = 9");
        subscriptions.iter().for_each(|subscription| subscription.wait_for_catch_up());
        subscriptions[1].disable();
        // Of the first row, only a dead version is left here.
        west.execute("DELETE FROM tree WHERE id = 10; UPDATE tree SET id = 11 WHERE id = 2");
        west.execute("BEGIN; DELETE FROM tree WHERE id = 1; ROLLBACK");
        west.execute("VACUUM tree");
    });
    assert_eq!(outcome, format!("differs changed1|{own_writes} 3 keys that it had just written"));

    let verify_during_update = |assignment: &str| {
        subscriptions[1].enable();
        subscriptions[1].wait_for_catch_up();
        verify_during(&|| {
            subscriptions[1].disable();
            west.execute(&format!("UPDATE tree SET {assignment} WHERE id = 1"));
        })
    };
    // This does not send the value that differs, and so will not mend it.
    let outcome = verify_during_update("val = 3");
    assert!(outcome.starts_with("not compared|the hashes differ"), "{outcome}");
    let outcome = verify_during_update("body = 'short'");
    assert_eq!(outcome, format!("equal|{own_writes} 1 key that it had just written"));
}
