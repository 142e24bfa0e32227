//! One test for each cell of the table in `docs/active-active.md`, and the rules beside it.

use super::*;

/// Each test lists who commits later, how the conflict is resolved, and the rows that result.
macro_rules! cells {
    ($resolution:ident { $($name:ident: $case:expr, $($later:ident => $outcome:literal $rows:literal),+;)+ }) => {
        mod $resolution {
            use super::*;
            $(
                #[test]
                fn $name() {
                    let arena = Arena::new(stringify!($resolution));
                    $(
                        assert_eq!(arena.provoke($case, Later::$later), $outcome);
                        assert_eq!(arena.rows(), $rows);
                    )+
                }
            )+
        }
    };
}

const INSERT_ON_SECOND_KEY: Case =
    Case { remote: "INSERT INTO t VALUES (5, 'd', 'remote')", ..INSERT_EXISTS };

const INSERT_OF_A_DELETED_KEY: Case = Case {
    kind: "update_deleted",
    local: "INSERT INTO t VALUES (4, 'd', 'local'); DELETE FROM t WHERE id = 4",
    ..INSERT_EXISTS
};

const KEY_CHANGE_OF_AN_UPDATED_ROW: Case =
    Case { remote: "UPDATE t SET id = 4, tag = 'd' WHERE id = 1", ..UPDATE_ORIGIN_DIFFERS };

const KEY_CHANGE_ONTO_A_ROW: Case =
    Case { remote: "UPDATE t SET id = 4 WHERE id = 1", ..INSERT_EXISTS };

cells!(stock {
    insert_exists: INSERT_EXISTS, Remote => "error" "1a 2b 4d=local";
    update_origin_differs: UPDATE_ORIGIN_DIFFERS, Local => "applied" "1a=remote 2b";
    update_exists: UPDATE_EXISTS, Remote => "error" "1a 2b 4d=local";
    update_deleted: UPDATE_DELETED, Remote => "skipped" "2b";
    update_missing: UPDATE_MISSING, Remote => "skipped" "1a 2b";
    delete_origin_differs: DELETE_ORIGIN_DIFFERS, Local => "applied" "2b";
    delete_missing: DELETE_MISSING, Remote => "skipped" "1a 2b";
    multiple_unique_conflicts:
        MULTIPLE_UNIQUE_CONFLICTS, Remote => "error" "1a 2b 4d=local 5e=local";
});

cells!(apply_remote {
    insert_exists: INSERT_EXISTS, Local => "applied" "1a 2b 4e=remote";
    insert_on_a_second_key: INSERT_ON_SECOND_KEY, Local => "applied" "1a 2b 5d=remote";
    update_origin_differs: UPDATE_ORIGIN_DIFFERS, Local => "applied" "1a=remote 2b";
    update_exists: UPDATE_EXISTS, Local => "applied" "1d 2b";
    update_deleted: UPDATE_DELETED, Local => "applied" "1a=remote 2b";
    update_missing: UPDATE_MISSING, Local => "applied" "1a 2b 3c=remote";
    delete_origin_differs: DELETE_ORIGIN_DIFFERS, Local => "applied" "2b";
    delete_missing: DELETE_MISSING, Local => "skipped" "1a 2b";
    multiple_unique_conflicts: MULTIPLE_UNIQUE_CONFLICTS, Local => "applied" "1a 2b 4e=remote";
});

cells!(last_update_wins {
    insert_exists: INSERT_EXISTS,
        Local => "skipped" "1a 2b 4d=local",
        Remote => "applied" "1a 2b 4e=remote";
    insert_on_a_second_key: INSERT_ON_SECOND_KEY, Remote => "error" "1a 2b 4d=local";
    insert_older_than_a_delete: INSERT_OF_A_DELETED_KEY, Local => "skipped" "1a 2b";
    update_origin_differs: UPDATE_ORIGIN_DIFFERS,
        Local => "skipped" "1a 2b",
        Remote => "applied" "1a=remote 2b";
    update_exists: UPDATE_EXISTS, Remote => "error" "1a 2b 4d=local";
    update_deleted: UPDATE_DELETED,
        Local => "skipped" "2b",
        Remote => "applied" "1a=remote 2b";
    update_missing: UPDATE_MISSING, Local => "applied" "1a 2b 3c=remote";
    delete_origin_differs: DELETE_ORIGIN_DIFFERS,
        Local => "skipped" "1a 2b",
        Remote => "applied" "2b";
    delete_missing: DELETE_MISSING, Remote => "skipped" "1a 2b";
    multiple_unique_conflicts:
        MULTIPLE_UNIQUE_CONFLICTS, Remote => "error" "1a 2b 4d=local 5e=local";
    the_old_key_of_a_key_change_is_a_delete: KEY_CHANGE_OF_AN_UPDATED_ROW,
        Local => "skipped" "1a 2b 4d",
        Remote => "applied" "2b 4d";
    the_new_key_of_a_key_change_is_an_insert: KEY_CHANGE_ONTO_A_ROW,
        Local => "skipped" "2b 4d=local",
        Remote => "applied" "2b 4a";
});

/// Has an update that leaves a TOASTed value alone meet a row that was deleted earlier.
fn revive_a_wide_row(identity: &str) -> Arena {
    let table = format!("{TABLE}; ALTER TABLE t ALTER val SET STORAGE EXTERNAL");
    let published = format!("{table}; ALTER TABLE t REPLICA IDENTITY {identity}");
    let arena = Arena::with("last_update_wins", &published, &table);
    arena.pair.publisher.execute("INSERT INTO t VALUES (1, 'a', repeat('x', 9000))");
    arena.subscription.wait_for_catch_up();
    arena.pair.subscriber.execute("DELETE FROM t");
    arena.pair.publisher.execute("UPDATE t SET tag = 'b'");
    arena.subscription.wait_for_catch_up();
    arena.subscription.assert_applied_by_extension();
    arena
}

#[test]
fn an_update_that_lacks_a_toasted_value_does_not_become_an_insert() {
    let arena = revive_a_wide_row("DEFAULT");
    assert_eq!(arena.rows(), "");
    pg_test::assert_indexes_are_whole(&arena.pair.subscriber);
    arena.pair.subscriber.log().wait_for("WARNING:  could not restore a row");
}

#[test]
fn replica_identity_full_supplies_the_toasted_value() {
    let arena = revive_a_wide_row("FULL");
    assert_eq!(arena.pair.subscriber.query("SELECT tag, length(val) FROM t"), "b|9000");
    pg_test::assert_indexes_are_whole(&arena.pair.subscriber);
}

/// Only with the column that the subscriber adds does the new row have the other's unique value.
#[test]
fn an_insert_that_becomes_an_update_keeps_its_old_row_while_it_evicts_another() {
    let arena = Arena::new("apply_remote");
    let Pair { publisher, subscriber } = &arena.pair;
    subscriber.execute(
        "CREATE UNIQUE INDEX ON t (val, note);
         INSERT INTO t VALUES (1, 'a', 'old', 'same'), (2, 'b', 'new', 'same');
         CREATE TABLE updates (old text, new text);
         CREATE FUNCTION note_update() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO public.updates VALUES (OLD.val, NEW.val); RETURN NULL; END';
         CREATE TRIGGER noted AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note_update();
         ALTER TABLE t ENABLE ALWAYS TRIGGER noted",
    );
    publisher.execute("INSERT INTO t VALUES (1, 'c', 'new')");
    arena.subscription.wait_for_catch_up();
    arena.subscription.assert_applied_by_extension();
    assert_eq!(arena.rows(), "1c=new");
    assert_eq!(subscriber.query("SELECT * FROM updates"), "old|new");
    pg_test::assert_indexes_are_whole(subscriber);
}
