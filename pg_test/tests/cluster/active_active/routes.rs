//! A change goes across once, by whichever subscription has its row.

use pg_test::Subscription;

use super::{assert_converge, link, nodes};
use crate::support::{as_backlog, commit_each};

fn changes_go_across_once(parts: &[&str]) {
    let nodes = nodes("");
    let subscriptions = link(&nodes, parts, "auto");

    commit_each(&nodes[0], 120, "INSERT INTO item VALUES (i)");
    commit_each(&nodes[1], 120, "INSERT INTO item VALUES (1000 + i)");

    // The second wait is for whatever the first round of applying sent back.
    assert_converge(&nodes, &subscriptions);
    assert_converge(&nodes, &subscriptions);
    for subscription in &subscriptions {
        subscription.assert_applied_by_extension();
        subscription.wait_for_status(&format!("changes = {}", 120 / parts.len()));
        subscription.subscriber.log().assert_lacks("conflict detected");
    }

    // Rows cross from one filter to another.
    commit_each(&nodes[0], 120, "UPDATE item SET id = 2001 + i WHERE id = 1000 + i");
    assert_converge(&nodes, &subscriptions);
    for subscription in &subscriptions {
        let xid = subscription.subscriber.query("SELECT pg_current_xact_id()");
        subscription.wait_for_status(&format!("retention_xmin::text::int8 > {xid}"));
    }
}

#[test]
fn changes_go_across_once_with_one_subscription_each_way() {
    changes_go_across_once(&["item"]);
}

#[test]
fn changes_go_across_once_with_many_row_filters() {
    changes_go_across_once(&[
        "item WHERE (id % 3 = 0)",
        "item WHERE (id % 3 = 1)",
        "item WHERE (id % 3 = 2)",
    ]);
}

/// One subscription deletes the row and the other inserts it, with one key and one commit time.
#[test]
fn a_row_that_crosses_a_filter_on_its_value_stays_in_either_order_of_arrival() {
    let nodes = nodes(
        "ALTER TABLE item REPLICA IDENTITY FULL; INSERT INTO item SELECT generate_series(1, 50)",
    );
    let subscriptions =
        link(&nodes, &["item WHERE (val % 2 = 0)", "item WHERE (val % 2 = 1)"], "on");
    let (early, late) = (&subscriptions[0], &subscriptions[1]);

    // The early one has the deletes in the first round, and the inserts in the second.
    for conflicts in ["0|0", "50|50"] {
        late.disable();
        as_backlog(early, "item", |east| {
            commit_each(east, 50, "UPDATE item SET val = val + 1 WHERE id = i");
        });
        early.wait_for_catch_up();
        late.enable();

        assert_converge(&nodes, &subscriptions);
        let met = [early.status("confl_insert_exists"), late.status("confl_delete_origin_differs")];
        assert_eq!(met.join("|"), conflicts);
    }
    [early, late].into_iter().for_each(Subscription::assert_applied_by_extension);
}
