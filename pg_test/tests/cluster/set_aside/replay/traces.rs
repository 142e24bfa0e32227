//! Later changes that leave little trace on the subscriber, and mends that only look like one.

use super::{Rig, discard, overwrite, replay};
use crate::set_aside::{TOO_LONG, narrow_pair, set_aside};

fn changed(table: &str, id: u32) -> String {
    format!("Row (id)=({id}) of table public.{table} has been changed or deleted on the publisher.")
}

#[test]
fn a_replay_is_judged_by_what_has_really_happened_since() {
    let pair = narrow_pair();
    pair.publisher.execute("CREATE TABLE part (id int PRIMARY KEY, val int)");
    pair.subscriber.execute(
        "CREATE TABLE part (id int PRIMARY KEY, val int) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF part FOR VALUES FROM (0) TO (10)",
    );
    let rig = Rig::on(pair, "CREATE TABLE event (what text); CREATE TABLE bare (id int)", |it| it);
    a_later_unsettled_transaction_hides_nothing(&rig);
    an_earlier_one_has_left_its_row(&rig);
    the_log_was_another(&rig);
    the_table_was_copied_again(&rig);
    only_rows_of_unknown_age_are_warned_of(&rig);
    a_table_in_use_is_not_truncated(&rig);
    a_new_partition_needs_no_publisher(&rig);
}

fn a_later_unsettled_transaction_hides_nothing(rig: &Rig) {
    let both = [1, 2].map(|val| rig.aside(&format!("UPDATE item SET val = {val}")));
    rig.publish("UPDATE item SET val = 3");
    rig.local("ALTER TABLE item ALTER val TYPE bigint");
    assert_eq!(rig.refusal(&both[0]), changed("item", 0));
    both.iter().for_each(|lsn| rig.local(&discard(lsn)));
}

/// The last delete finds the row that the first should have taken away, and so is no conflict.
fn an_earlier_one_has_left_its_row(rig: &Rig) {
    for (id, removal) in [(1, "DELETE FROM note"), (2, "TRUNCATE note")] {
        rig.publish(&format!("INSERT INTO note VALUES ({id})"));
        let first = rig.aside(removal);
        let second =
            set_aside(&rig.subscription, &format!("INSERT INTO note VALUES ({id}, {TOO_LONG})"));
        rig.publish("DELETE FROM note");
        rig.local(
            r#"UPDATE apply_log SET new_row = new_row || '{"body": ""}' WHERE new_row ? 'body'"#,
        );
        rig.local(&if id == 1 { replay(&first) } else { discard(&first) });
        assert_eq!(rig.refusal(&second), changed("note", id));
        rig.local(&discard(&second));
    }
}

fn the_log_was_another(rig: &Rig) {
    let lsn = rig.aside("INSERT INTO item VALUES (1)");
    rig.local("SELECT parallel_apply.create_log('sub', 'second_log')");
    rig.publish("DELETE FROM item WHERE id = 1");
    rig.subscription.set_option("log_table", "apply_log");
    assert!(rig.refusal(&lsn).starts_with(&changed("item", 1)));
    rig.local(&discard(&lsn));
}

/// The copy has the transaction's row, and has gone into the table's old file.
fn the_table_was_copied_again(rig: &Rig) {
    let lsn = rig.aside("INSERT INTO event VALUES ('once')");
    for (before, after) in [("event", "away"), ("away", "event")] {
        rig.pair.publisher.execute(&format!("ALTER TABLE {before} RENAME TO {after}"));
        rig.local("CREATE TABLE IF NOT EXISTS away (what text)");
        rig.subscription.alter("REFRESH PUBLICATION");
        rig.subscription.wait_for_sync();
    }
    let expected = "Table public.event has been copied again since the transaction was set aside.";
    assert_eq!(rig.refusal(&lsn), expected);
    rig.local(&discard(&lsn));
}

fn only_rows_of_unknown_age_are_warned_of(rig: &Rig) {
    let reload = rig.aside("TRUNCATE other; INSERT INTO other VALUES (1, 0), (2, 0)");
    let [first, second] =
        [1, 2].map(|id| rig.aside(&format!("UPDATE other SET val = 1 WHERE id = {id}")));
    rig.replay(&reload);
    rig.replay(&first);
    rig.local("UPDATE other SET val = 9 WHERE id = 2");
    assert_eq!(
        rig.warnings(&second),
        ["local changes to table public.other may have been overwritten"]
    );

    let lsn = rig.aside("UPDATE other SET val = 2");
    rig.local("VACUUM FULL other");
    rig.replay(&lsn);
    rig.assert_same(&["other"]);
}

fn a_table_in_use_is_not_truncated(rig: &Rig) {
    rig.publish("INSERT INTO bare SELECT generate_series(1, 999)");
    let lsn = rig.aside("TRUNCATE bare");
    for call in [replay(&lsn), overwrite(&lsn)] {
        let error =
            rig.error(&format!("DECLARE c CURSOR FOR TABLE bare; FETCH c; {call}; MOVE ALL c"));
        assert!(error.starts_with("55006: cannot TRUNCATE \"bare\""), "{error}");
    }
    rig.replay(&lsn);
}

/// A TRUNCATE would have given the other partition a new file.
fn a_new_partition_needs_no_publisher(rig: &Rig) {
    let first = set_aside(&rig.subscription, "INSERT INTO part VALUES (1, 0), (11, 0)");
    let second = set_aside(&rig.subscription, "UPDATE part SET val = 1 WHERE id = 11");
    rig.pair.publisher.stop(pg_test::Shutdown::Fast);
    rig.local("CREATE TABLE rest PARTITION OF part DEFAULT");
    rig.replay(&first);
    rig.replay(&second);
    assert_eq!(rig.query("TABLE part"), "1|0\n11|1");
}
