//! Rows that have changed since: the refusals, and what `overwrite` makes of them.

use super::{Rig, discard, overwrite, replay};
use crate::set_aside::set_aside;
use crate::support::insert_items;

const WRITTEN: &str = "has been written since the transaction was set aside";

fn row(id: u32, reason: &str) -> String {
    format!("Row (id)=({id}) of table public.item {reason}.")
}

#[test]
fn a_replay_is_refused_unless_it_may_overwrite() {
    let rig = Rig::new("");
    rig.publish(&insert_items(1, 9));
    let lsn = rig.aside(
        "UPDATE item SET val = 1 WHERE id IN (1, 2, 3); DELETE FROM item WHERE id IN (4, 5);
         INSERT INTO item VALUES (10, 1), (11, 1), (12, 1); UPDATE item SET id = 13 WHERE id = 6;
         UPDATE item SET val = 1 WHERE id = 7",
    );
    // Row 1 is back at the values that it had.
    rig.publish("UPDATE item SET val = 0 WHERE id = 1; DELETE FROM item WHERE id = 3");
    rig.publish("DELETE FROM item WHERE id = 11");
    let later =
        rig.query("SELECT finish_lsn FROM apply_log WHERE conflict_type = 'delete_missing'");
    rig.local(
        "UPDATE item SET val = 9 WHERE id IN (2, 4, 8); DELETE FROM item WHERE id = 5;
         INSERT INTO item VALUES (10, 9), (13, 9)",
    );
    rig.local("VACUUM FREEZE item");
    let before = rig.items("true");
    let expected = [
        row(1, WRITTEN),
        row(2, WRITTEN),
        row(3, "is missing"),
        row(4, WRITTEN),
        row(10, "exists already"),
        row(13, "exists already"),
        row(
            11,
            &format!("was changed by the later transaction {later}, which met a conflict there"),
        ),
    ];
    assert_eq!(rig.refusal(&lsn), expected.join("\n"));
    assert_eq!(rig.items("true"), before);
    rig.local(&overwrite(&lsn));
    assert_eq!(rig.items("true"), "0=0 1=1 2=1 3=1 7=1 8=9 9=0 10=1 11=1 12=1 13=0");

    // The caller's own transaction counts too, and only so many rows are named.
    rig.publish(&insert_items(100, 199));
    let lsn = rig.aside("UPDATE item SET val = 1 WHERE id >= 100");
    let error = rig.pair.subscriber.error(&format!("UPDATE item SET val = 2; {}", replay(&lsn)));
    let detail = error.detail().expect("it is a refusal");
    assert_eq!(
        (detail.lines().count(), detail.lines().last()),
        (11, Some("There are more such rows."))
    );
    rig.replay(&lsn);

    // Another unique value is no key to overwrite by.
    rig.local("CREATE UNIQUE INDEX ON other (val); INSERT INTO other VALUES (1, 1)");
    let lsn = set_aside(&rig.subscription, "INSERT INTO other VALUES (2, 1)");
    assert!(rig.error(&overwrite(&lsn)).starts_with("23505: duplicate key value"));
    rig.local("DELETE FROM other");
    rig.replay(&lsn);

    // Apply meets no conflict if it finds the row that the transaction would have replaced.
    let gone = "has been changed or deleted on the publisher";
    let lsn = rig.aside("DELETE FROM item WHERE id = 9; INSERT INTO item VALUES (9, 1)");
    rig.publish("DELETE FROM item WHERE id = 9");
    assert_eq!(rig.refusal(&lsn), row(9, gone));
    rig.local("INSERT INTO item VALUES (20, 9)");
    let lsn = set_aside(&rig.subscription, "INSERT INTO item VALUES (20, 1)");
    rig.publish("UPDATE item SET val = 2 WHERE id = 20");
    rig.local("DELETE FROM item WHERE id = 20");
    assert_eq!(rig.refusal(&lsn), row(20, gone));

    let lsn = rig.aside("TRUNCATE other; INSERT INTO other VALUES (3, 3)");
    rig.publish("INSERT INTO other VALUES (4, 4)");
    let expected = format!("Table public.other is to be truncated, and has a row that {WRITTEN}.");
    assert_eq!(rig.refusal(&lsn), expected);
    rig.local(&overwrite(&lsn));
    assert_eq!(rig.query("TABLE other"), "3|3");
}

#[test]
fn transactions_are_replayed_in_order() {
    let rig = Rig::new("");
    let all = [
        "INSERT INTO item VALUES (1, 1), (2, 1); UPDATE item SET val = 1 WHERE id = 0",
        "UPDATE item SET val = 2 WHERE id = 1",
        "UPDATE item SET val = 3 WHERE id = 0",
        "DELETE FROM item WHERE id = 2",
    ]
    .map(|sql| rig.aside(sql));
    let [first, second, third, fourth] = &all;
    let expected = row(1, &format!("is missing, and transaction {first} has yet to be replayed"));
    assert_eq!(rig.refusal(second), expected);
    for (early, expected) in [
        (third, row(0, "was written by the replay of a later transaction")),
        (
            fourth,
            row(
                2,
                &format!("was changed by the later transaction {fourth}, which has been replayed"),
            ),
        ),
    ] {
        let error = rig.pair.subscriber.error(&format!("{}; {}", replay(early), replay(first)));
        assert_eq!(error.detail(), Some(expected.as_str()));
    }

    rig.replay(first);
    rig.local(&format!(
        "SELECT parallel_apply.replay('sub', finish_lsn)
         FROM (SELECT finish_lsn FROM {} ORDER BY 1) unsettled",
        crate::set_aside::UNSETTLED
    ));
    rig.assert_same(&["item"]);

    // One that is given up stands in nobody's way.
    let [first, second] = [4, 5].map(|val| rig.aside(&format!("UPDATE item SET val = {val}")));
    rig.local(&discard(&second));
    rig.replay(&first);
    assert_eq!(rig.items("true"), "0=4 1=4");
}
