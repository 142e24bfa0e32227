//! A log that cannot be written stops apply with a clear error, and nothing is lost.

use super::probes::{assert_settles_down, stop, stored};
use super::{TOO_LONG, narrow_pair, set_aside, setting_aside, wait_for_unsettled};

const HEALTHY: &str = "INSERT INTO other SELECT count(*) FROM other";

fn bad() -> String {
    format!("UPDATE item SET val = val + 1; INSERT INTO note SELECT count(*), {TOO_LONG} FROM note")
}

#[test]
fn one_that_is_unfit_stops_even_a_healthy_transaction() {
    let pair = narrow_pair();
    let subscriber = &pair.subscriber;
    subscriber.execute("CREATE ROLE stranger");
    let subscription = setting_aside(pair.subscription());
    let alter = |action| format!("ALTER TABLE apply_log {action}");
    let (rename_back, own) = ("ALTER TABLE moved RENAME TO apply_log", "OWNER TO postgres");
    let create = "SELECT parallel_apply.create_log('sub', 'apply_log')";

    let cases = [
        ("DROP TABLE apply_log".to_owned(), "42P01", "does not exist", create.to_owned()),
        (alter("RENAME TO moved"), "42P01", "does not exist", rename_back.to_owned()),
        (alter("SET UNLOGGED"), "42809", "survives a crash", alter("SET LOGGED")),
        (alter("DROP local_row"), "55000", "no column \"local_row\"", alter("ADD local_row jsonb")),
        (
            alter("ALTER error_message TYPE varchar(200)"),
            "55000",
            "no column \"error_message\" of type text",
            alter("ALTER error_message TYPE text"),
        ),
        (alter("OWNER TO stranger"), "42501", "subscription's owner", alter(own)),
    ];
    for (done, (damage, sqlstate, problem, repair)) in cases.into_iter().enumerate() {
        subscriber.execute(&damage);
        let message = stop(&subscription, HEALTHY, sqlstate);
        assert!(
            message.starts_with(r#"log table public.apply_log of subscription "sub" "#),
            "{message}"
        );
        assert!(message.contains(problem), "{message}");
        assert_eq!(subscriber.value::<usize>("SELECT count(*) FROM other"), done);
        pair.publisher.execute(&bad());

        subscriber.execute(&repair);
        assert_settles_down(&subscription, &["other"]);
        wait_for_unsettled(&subscription, done + 1);
    }
}

/// The errors of the first two are of the classes that set a transaction aside.
#[test]
fn one_that_refuses_a_row_stops_the_transaction_that_needs_it() {
    let pair = narrow_pair();
    let subscriber = &pair.subscriber;
    subscriber.execute(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
         CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
    );
    let subscription = setting_aside(pair.subscription());
    let trigger = |definition| {
        format!("CREATE {definition}; ALTER TABLE apply_log ENABLE ALWAYS TRIGGER obstacle")
    };
    let drop_trigger = "DROP TRIGGER obstacle ON apply_log";

    // Added columns and indexes do no harm.
    subscriber.execute(
        "ALTER TABLE apply_log ADD seen bool DEFAULT false; CREATE INDEX ON apply_log (seen)",
    );
    set_aside(&subscription, &bad());

    let cases = [
        (
            "ALTER TABLE apply_log ADD CONSTRAINT obstacle CHECK (position = 1) NOT VALID"
                .to_owned(),
            "ALTER TABLE apply_log DROP CONSTRAINT obstacle",
        ),
        (
            trigger(
                "TRIGGER obstacle AFTER INSERT ON apply_log FOR EACH ROW EXECUTE FUNCTION refuse()",
            ),
            drop_trigger,
        ),
        (
            trigger(
                "TRIGGER obstacle BEFORE INSERT ON apply_log FOR EACH ROW EXECUTE FUNCTION swallow()",
            ),
            drop_trigger,
        ),
    ];
    for (done, (damage, repair)) in (1..).zip(cases) {
        subscriber.execute(&damage);
        let message = stop(&subscription, &bad(), "55000");
        assert!(message.starts_with("could not write to log table public.apply_log"), "{message}");
        assert_eq!(subscriber.value::<usize>("SELECT count(*) FROM apply_log"), 2 * done);
        pair.publisher.execute(HEALTHY);

        subscriber.execute(repair);
        assert_settles_down(&subscription, &["other"]);
        let lsn = wait_for_unsettled(&subscription, done + 1).remove(done);
        assert_eq!(stored(&subscription, &lsn).len(), 2);
    }

    // Nor is a healthy transaction set aside because its conflict cannot be logged.
    subscriber.execute(
        "ALTER TABLE apply_log ADD CONSTRAINT obstacle CHECK (kind <> 'conflict');
         DELETE FROM other WHERE id = 0",
    );
    stop(&subscription, &format!("{HEALTHY}; DELETE FROM other WHERE id = 0"), "55000");
    subscriber.execute("ALTER TABLE apply_log DROP CONSTRAINT obstacle");
    assert_settles_down(&subscription, &["other"]);
    let kinds = "SELECT kind, count(*) FROM apply_log GROUP BY 1 ORDER BY 1";
    assert_eq!(subscriber.rows(kinds), ["conflict|1", "set aside|8"]);
}
