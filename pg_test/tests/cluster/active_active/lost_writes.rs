//! Only a write that loses to a concurrent one counts as lost, and on one node only.

use pg_test::{Node, Subscription};

use super::{assert_converge, link, nodes};

const MARK: &str = "It is a lost write";

fn findings(node: &Node) -> String {
    node.query(
        "SELECT string_agg(problem, '; ') FROM parallel_apply.findings WHERE code = 'lost_writes'",
    )
}

#[test]
fn concurrent_writes_are_marked_and_writes_in_turn_are_not() {
    let nodes = nodes("INSERT INTO item SELECT generate_series(1, 9)");
    let [east, west] = &nodes;
    let subscriptions = link(&nodes, &["item"], "on");
    let [from_east, from_west] = &subscriptions[..] else { unreachable!() };

    for (node, write) in [
        (east, "UPDATE item SET val = 1"),
        (west, "UPDATE item SET val = 2"),
        (east, "DELETE FROM item WHERE id = 9"),
        (west, "INSERT INTO item VALUES (9)"),
        (east, "UPDATE item SET id = 10 WHERE id = 9"),
    ] {
        node.execute(write);
        assert_converge(&nodes, &subscriptions);
    }
    for subscription in &subscriptions {
        assert_eq!(subscription.status("confl_update_origin_differs > 0, lost_writes"), "t|0");
        assert!(!subscription.subscriber.log().contains(MARK));
    }

    subscriptions.iter().for_each(Subscription::disable);
    east.execute("SELECT parallel_apply.create_log('from_west_0', 'apply_log')");
    west.execute(
        "UPDATE item SET val = val + 1 WHERE id IN (1, 2, 5); DELETE FROM item WHERE id IN (3, 4);
         INSERT INTO item VALUES (11, 1)",
    );
    // The two increments of row 1 give the same value. Both nodes want row 4 gone.
    east.execute(
        "UPDATE item SET val = val + 1 WHERE id IN (1, 3); DELETE FROM item WHERE id IN (2, 4);
         INSERT INTO item VALUES (11, 2)",
    );
    subscriptions.iter().for_each(Subscription::enable);
    from_west.wait_for_catch_up();
    from_east.wait_for_catch_up();

    assert_eq!([from_west, from_east].map(|each| each.counter("lost_writes")), [4, 0]);
    assert_eq!(nodes.each_ref().map(|node| node.log().lines_with(MARK).len()), [4, 0]);
    let lost = "delete_origin_differs insert_exists update_deleted update_origin_differs";
    for source in ["parallel_apply.conflicts", "apply_log"] {
        let types = "string_agg(conflict_type, ' ' ORDER BY conflict_type)";
        assert_eq!(east.query(&format!("SELECT {types} FROM {source} WHERE lost_write")), lost);
    }
    let problem = "table public.item has lost 4 recent changes to concurrent local writes";
    assert_eq!(nodes.each_ref().map(findings), [problem, ""]);

    east.execute("SELECT parallel_apply.reset_stats('from_west_0')");
    assert_eq!((from_west.counter("lost_writes"), findings(east)), (0, String::new()));

    // Each try of a transaction that fails meets the conflict again.
    subscriptions.iter().for_each(Subscription::disable);
    east.execute("ALTER TABLE item ADD CONSTRAINT small CHECK (val < 9)");
    west.execute("UPDATE item SET val = 7 WHERE id = 6; INSERT INTO item VALUES (12, 9)");
    east.execute("UPDATE item SET val = 8 WHERE id = 6");
    subscriptions.iter().for_each(Subscription::enable);
    from_west.wait_for_status("last_error_sqlstate = '23514'");
    east.execute("ALTER TABLE item DROP CONSTRAINT small");
    east.wait_for("SELECT val FROM item WHERE id = 12", "9");
    assert_eq!(from_west.counter("lost_writes"), 1);
}
