//! Kinds of table, and their triggers.

use super::{Rig, overwrite, replay};
use crate::set_aside::{narrow_pair, set_aside};

#[test]
fn each_kind_of_table_is_replayed() {
    let pair = narrow_pair();
    pair.publisher.execute("CREATE TABLE part (id int PRIMARY KEY, val int); CREATE TABLE wider (id int PRIMARY KEY, val int)");
    pair.subscriber.execute(
        "CREATE TABLE part (id int PRIMARY KEY, val int) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF part FOR VALUES FROM (0) TO (10);
         CREATE TABLE high (val int, id int NOT NULL);
         ALTER TABLE part ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
         CREATE TABLE wider (own serial, val int, id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * val) STORED)",
    );
    let schema = r#"
        CREATE TABLE keyless (id int, val text); ALTER TABLE keyless REPLICA IDENTITY FULL;
        CREATE TABLE whole (id int PRIMARY KEY, body text, val int); ALTER TABLE whole REPLICA IDENTITY FULL;
        CREATE TABLE doc (LIKE whole INCLUDING ALL);
        ALTER TABLE doc ALTER body SET STORAGE EXTERNAL; ALTER TABLE whole ALTER body SET STORAGE EXTERNAL;
        CREATE TABLE "odd.""name'" ("it's" int PRIMARY KEY, "a""b\" int);
        CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int REFERENCES parent)"#;
    let rig = Rig::on(pair, schema, |builder| builder);
    let odd = r#""odd.""name'""#;
    let tables = ["part", "wider", "keyless", "whole", "doc", odd, "parent", "child"];
    rig.publish(
        "INSERT INTO part VALUES (1, 0), (2, 0), (11, 0); INSERT INTO keyless VALUES (1, NULL), (1, NULL), (2, '');
         INSERT INTO doc VALUES (1, repeat('a', 9999), 0); INSERT INTO whole TABLE doc;
         INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1)",
    );
    let changes = format!(
        "INSERT INTO part VALUES (3, 1), (13, 1); UPDATE part SET id = 12 WHERE id = 2;
         UPDATE part SET val = val + 1; DELETE FROM part WHERE id = 11;
         INSERT INTO wider VALUES (1, 1), (2, 1); UPDATE wider SET val = 4 WHERE id = 2;
         UPDATE keyless SET val = 'one' WHERE id = 1; DELETE FROM keyless WHERE id = 2;
         UPDATE doc SET val = 1; UPDATE whole SET val = 1; INSERT INTO {odd} VALUES (1, 1);
         INSERT INTO parent VALUES (2); TRUNCATE parent, child; INSERT INTO parent VALUES (3)"
    );
    let lsn = rig.aside(&changes);
    // The queries on the log and on the publisher must cope with each of these tables.
    rig.local(&format!(
        "BEGIN; UPDATE apply_log SET local_files = NULL WHERE table_name <> 'public.poison'; {}; ROLLBACK",
        replay(&lsn)
    ));
    rig.replay(&lsn);
    rig.assert_same(&tables);
    assert_eq!(rig.query("SELECT id, own > 0, twice FROM wider ORDER BY 1"), "1|t|2\n2|t|8");

    let lsn =
        set_aside(&rig.subscription, "TRUNCATE part; INSERT INTO part VALUES (1, 1), (21, 1)");
    rig.local("CREATE TABLE rest PARTITION OF part DEFAULT");
    rig.replay(&lsn);
    rig.assert_same(&["part"]);

    let lsn =
        rig.aside("INSERT INTO keyless VALUES (3, NULL); INSERT INTO whole VALUES (2, '', 0)");
    rig.publish("DELETE FROM keyless WHERE id = 3; UPDATE whole SET val = 1 WHERE id = 2");
    let detail = rig.refusal(&lsn);
    assert!(
        detail.contains("Row (id, val)=(3, null) of table public.keyless was changed"),
        "{detail}"
    );
    assert!(detail.contains("Row (id)=(2) of table public.whole was changed"), "{detail}");

    // A missing row comes back only if the update has all its values.
    let lsn = rig.aside("UPDATE whole SET val = 2 WHERE id = 1; UPDATE doc SET val = 2");
    rig.local("DELETE FROM whole; DELETE FROM doc");
    assert_eq!(rig.error(&overwrite(&lsn)), "55000: could not restore a row of table public.doc");
    rig.local(r#"UPDATE apply_log SET new_row = new_row || '{"body": "b"}' WHERE table_name = 'public.doc'"#);
    rig.local(&overwrite(&lsn));
    assert_eq!(
        rig.query("SELECT length(body), val FROM (TABLE whole UNION ALL TABLE doc) t"),
        "9999|2\n1|2"
    );
}

#[test]
fn triggers_fire_as_on_a_replica() {
    let rig = Rig::new("");
    let (first, second) = (
        rig.aside("INSERT INTO item VALUES (1), (2); UPDATE item SET val = 1 WHERE id = 0"),
        rig.aside("DELETE FROM item WHERE id = 1; INSERT INTO item VALUES (3)"),
    );
    rig.local(
        "CREATE TABLE audit (id serial, what text);
         CREATE TABLE parent (id int PRIMARY KEY);
         CREATE TABLE child (id int REFERENCES parent DEFERRABLE INITIALLY DEFERRED);
         CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             BEGIN INSERT INTO public.audit (what) VALUES ('undone'); PERFORM 1 / 0;
             EXCEPTION WHEN division_by_zero THEN END;
             INSERT INTO public.audit (what) SELECT concat_ws(' ', TG_NAME, TG_OP, count(*),
                 current_setting('session_replication_role'), current_setting('search_path')) FROM public.item;
             RETURN coalesce(NEW, OLD);
         END $$;
         CREATE TRIGGER origin AFTER INSERT ON item FOR EACH ROW EXECUTE FUNCTION audit();
         CREATE TRIGGER after AFTER INSERT ON item FOR EACH ROW EXECUTE FUNCTION audit();
         CREATE TRIGGER before BEFORE UPDATE OR DELETE ON item FOR EACH ROW EXECUTE FUNCTION audit();
         CREATE CONSTRAINT TRIGGER late AFTER UPDATE OR DELETE ON item INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION audit();
         ALTER TABLE item ENABLE REPLICA TRIGGER after, ENABLE ALWAYS TRIGGER before, ENABLE REPLICA TRIGGER late",
    );

    // A trigger can neither start another replay, nor get at the rows of this one.
    for (body, state) in [
        (format!("PERFORM parallel_apply.replay('sub', '{second}')"), "0A000"),
        (
            "EXECUTE (SELECT format('FETCH %I', min(name)) FROM pg_cursors WHERE name <> '')"
                .into(),
            "55000",
        ),
    ] {
        let error = rig.error(&format!(
            "CREATE OR REPLACE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$; {}",
            replay(&first)
        ));
        assert!(error.starts_with(state), "{error}");
    }

    // The caller's own foreign key stays deferred, and the call may be part of any statement.
    let mut session = rig
        .pair
        .subscriber
        .begin("INSERT INTO child VALUES (1); CREATE TEMP TABLE calls (done text)");
    session.execute(&format!("INSERT INTO calls {}::text", replay(&first)));
    session.execute(&replay(&second));
    let expected = [
        "after INSERT 2",
        "after INSERT 3",
        "before UPDATE 3",
        "late UPDATE 3",
        "before DELETE 3",
        "after INSERT 3",
        "late DELETE 3",
    ];
    assert_eq!(
        session.rows("SELECT what FROM audit ORDER BY id"),
        expected.map(|what| format!("{what} replica "))
    );
    let settings =
        "SELECT current_setting('session_replication_role'), current_setting('search_path')";
    assert_eq!(session.query(settings), "origin|\"$user\", public");
    session.execute("INSERT INTO parent VALUES (1); COMMIT");
    rig.assert_same(&["item"]);
}
