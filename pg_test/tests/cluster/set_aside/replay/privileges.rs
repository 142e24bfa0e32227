//! A replay needs the rights of the stream, and the caller's too.

use super::{Rig, discard, overwrite, replay};

#[test]
fn the_caller_and_the_owner_both_need_their_rights() {
    let rig = Rig::new("");
    let lsn = rig.aside("INSERT INTO item VALUES (1); DELETE FROM item WHERE id = 0");
    rig.subscription.disable();
    rig.local(
        "CREATE ROLE keeper; CREATE ROLE boss; CREATE ROLE stranger; CREATE ROLE heir;
         GRANT USAGE ON SCHEMA parallel_apply TO PUBLIC;
         GRANT keeper TO boss WITH INHERIT false; GRANT boss TO heir WITH SET false;
         ALTER TABLE item OWNER TO keeper; ALTER TABLE poison OWNER TO keeper;
         ALTER TABLE apply_log OWNER TO boss; ALTER SUBSCRIPTION sub OWNER TO boss;
         GRANT INSERT ON poison TO boss; GRANT INSERT, DELETE ON item TO boss;
         ALTER TABLE item ADD writer name DEFAULT current_user",
    );
    let run =
        |role: &str, before: &str, call: &str| format!("{before}; SET LOCAL ROLE {role}; {call}");
    let (plain, forced) = (replay(&lsn), overwrite(&lsn));
    let denied = "42501: permission denied for table item";
    let as_owner = "ALTER SUBSCRIPTION sub SET (run_as_owner = true)";
    let hidden = "0A000: user \"boss\" cannot replicate into relation with row-level security enabled: \"item\"";
    for (role, before, call, expected) in [
        ("stranger", "", &plain, "42501: must be owner of subscription sub"),
        ("stranger", "", &discard(&lsn), "42501: must be owner of subscription sub"),
        ("heir", "", &plain, "42501: role \"heir\" cannot SET ROLE to \"boss\""),
        ("boss", "REVOKE DELETE ON item FROM boss", &plain, denied),
        ("boss", "INSERT INTO item VALUES (1)", &forced, denied),
        ("boss", "ALTER TABLE item ENABLE ROW LEVEL SECURITY", &plain, hidden),
        // A superuser lends the stream none of its rights.
        (
            "NONE",
            "REVOKE keeper FROM boss",
            &plain,
            "42501: role \"boss\" cannot SET ROLE to \"keeper\"",
        ),
        ("NONE", "REVOKE DELETE ON item FROM keeper", &plain, denied),
        ("NONE", as_owner, &plain, denied),
    ] {
        assert_eq!(rig.error(&run(role, before, call)), expected, "{role} after {before}");
    }

    let writer = "RESET ROLE; SELECT writer FROM item";
    let before = format!("{as_owner}; GRANT SELECT ON item TO boss");
    let mut session = rig.pair.subscriber.begin(&run("NONE", &before, &plain));
    assert_eq!(session.query(writer), "boss");
    session.execute("ROLLBACK; SET ROLE boss");
    session.execute(&plain);
    assert_eq!(session.query("SELECT current_user"), "boss");
    assert_eq!(session.query(writer), "keeper");
}
