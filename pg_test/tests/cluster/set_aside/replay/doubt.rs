//! Tables whose rows no longer tell their age, so that the publisher is asked.

use super::{Rig, discard, overwrite};
use crate::set_aside::set_aside;
use crate::support::insert_items;

const UNSEEN: &str = "local changes to table public.item may have been overwritten";

#[test]
fn after_a_rewrite_the_publisher_decides() {
    let rig = Rig::new(
        "CREATE TABLE event (at timestamptz, what json, size int);
         CREATE TABLE doc (id int PRIMARY KEY, body text, val int);
         ALTER TABLE doc ALTER body SET STORAGE EXTERNAL",
    );
    let rewrite = |table| rig.local(&format!("VACUUM FULL {table}"));
    let changed = |id| {
        format!(
            "Row (id)=({id}) of table public.item has been changed or deleted on the publisher."
        )
    };
    rig.publish(&insert_items(1, 9));

    rig.pair.publisher.execute("ALTER TABLE item ALTER val TYPE bigint");
    let overflow = set_aside(
        &rig.subscription,
        &format!(
            "UPDATE item SET val = 1 WHERE id = 1; UPDATE item SET val = 1e10 WHERE id IN (1, 2);
             DELETE FROM item WHERE id = 3; UPDATE item SET id = 10 WHERE id = 4; {};
             INSERT INTO event VALUES (now(), '{{}}', NULL)",
            insert_items(100, 6000)
        ),
    );
    let again = set_aside(&rig.subscription, "UPDATE item SET val = 2e10 WHERE id = 2");
    rig.publish("UPDATE item SET val = 5 WHERE id = 5");
    rig.local("ALTER TABLE item ALTER val TYPE bigint; ALTER TABLE event ALTER size TYPE bigint");
    assert_eq!(rig.warnings(&overflow), [UNSEEN]);
    rig.replay(&again);
    rig.assert_same(&["item", "event"]);

    let lsn =
        rig.aside("UPDATE item SET val = 1 WHERE id IN (6, 7); DELETE FROM item WHERE id = 8");
    rig.publish("UPDATE item SET val = 0 WHERE id = 6");
    rig.local("DELETE FROM item WHERE id = 8");
    rig.publish("INSERT INTO item VALUES (8, 8)");
    rewrite("item");
    let back = "Row (id)=(8) of table public.item exists again on the publisher.";
    assert_eq!(rig.refusal(&lsn), format!("{back}\n{}", changed(6)));
    rig.local(&discard(&lsn));

    // The last change of a row does not show all that the transaction gave it.
    rig.publish("INSERT INTO doc VALUES (1, '', 0)");
    let lsn = rig.aside("UPDATE doc SET body = repeat('a', 9999); UPDATE doc SET val = 1");
    rig.publish("UPDATE doc SET body = 'newer'");
    rewrite("doc");
    assert_eq!(rig.refusal(&lsn), changed(1).replace("item", "doc"));
    rig.local(&discard(&lsn));

    let lsn = rig.aside("INSERT INTO item VALUES (20, 1)");
    rig.publish("TRUNCATE item");
    assert_eq!(rig.refusal(&lsn), changed(20));
    rig.local(&discard(&lsn));

    rig.publish("INSERT INTO item VALUES (1)");
    let lsn = rig.aside("TRUNCATE item; INSERT INTO item VALUES (2)");
    rig.publish("INSERT INTO item VALUES (3)");
    rig.local("ALTER TABLE item ALTER val TYPE int");
    assert!(rig.refusal(&lsn).contains("is to be truncated, and has other rows on the publisher"));
    rig.publish("DELETE FROM item WHERE id = 3");
    assert_eq!(rig.warnings(&lsn), [UNSEEN]);
    rig.assert_same(&["item"]);

    let copied = rig.aside("INSERT INTO other VALUES (1)");
    rig.local("SELECT parallel_apply.resync('sub', 'other')");
    rig.subscription.wait_for_sync();
    rig.local("DELETE FROM other");
    let expected = "Table public.other has been copied again since the transaction was set aside.";
    assert_eq!(rig.refusal(&copied), expected);

    let (doubted, reusing) = (
        rig.aside("INSERT INTO item VALUES (4)"),
        rig.aside("TRUNCATE doc; INSERT INTO doc VALUES (2)"),
    );
    rewrite("item");
    rig.pair.publisher.stop(pg_test::Shutdown::Fast);
    assert!(rig.refusal(&doubted).contains("the publisher could not be asked: could not connect"));
    rig.local(&overwrite(&doubted));
    assert_eq!(rig.items("true"), "2=0 4=0");
    assert_eq!(
        rig.warnings(&reusing),
        ["rows of table public.doc may have been changed on the publisher since"]
    );
}
