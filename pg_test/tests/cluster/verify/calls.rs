//! Who may call it, how it ends, and what it says where it cannot be exact.

use pg_test::{Config, Pair, SqlState, Subscription};

use super::{AT_GATE, assert_all_equal, close_gate, verify, verify_one};
use crate::support::{insert_items, pair_with_items, with_items};

const CONNECTIONS: &str = "FROM pg_stat_activity WHERE application_name = 'parallel_apply verify'";

#[test]
fn it_reports_progress_refuses_bad_input_and_leaves_nothing_when_cancelled() {
    let pair = pair_with_items();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    let subscription = pair.subscription().create();
    let notices = subscriber.notices("SELECT parallel_apply.verify('sub')");
    assert_eq!(
        Vec::from_iter(notices.iter().map(|notice| notice.message())),
        ["comparing table public.item (1 of 2)", "comparing table public.other (2 of 2)"]
    );
    for (arguments, state) in [
        ("NULL", SqlState::NULL_VALUE_NOT_ALLOWED),
        ("'none'", SqlState::UNDEFINED_OBJECT),
        ("'sub', '{item, NULL}'", SqlState::NULL_VALUE_NOT_ALLOWED),
        ("'sub', '{1}'", SqlState::UNDEFINED_TABLE),
    ] {
        assert_eq!(
            subscriber.error(&format!("SELECT parallel_apply.verify({arguments})")).code(),
            &state
        );
    }
    let list = |tables| {
        subscriber
            .rows(&format!("SELECT relid, result FROM parallel_apply.verify('sub', '{tables}')"))
    };
    assert_eq!(list("{}"), [""; 0]);
    assert_eq!(list("{{item, pg_am}, {item, pg_am}}"), ["item|equal", "pg_am|not compared"]);

    // It sees the present, and takes back its locks and settings.
    let mut session = subscriber
        .begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET TimeZone = 'CET'; SELECT");
    publisher.execute(&insert_items(1, 2));
    assert_eq!(session.query(&verify_one("item", "result, subscriber_rows")), "equal|3");
    let left = "SELECT current_setting('TimeZone'), count(*) FROM pg_locks
                WHERE relation = 'item'::regclass AND pid = pg_backend_pid()";
    assert_eq!(session.query(left), "CET|0");
    session.execute("TABLE other");
    publisher.execute("TRUNCATE other");
    let deadlock = session.error(&verify_one("item", "result"));
    assert_eq!(deadlock.code(), &SqlState::T_R_DEADLOCK_DETECTED);
    drop(session);

    // It is cancelled first while it lists the tables, and then while it has a snapshot.
    let mut session = subscriber.session();
    let pid = session.pid();
    for has_snapshot in [false, true] {
        let gate = close_gate(&pair, "verify_before_lock");
        let mut lock = publisher.begin(if has_snapshot { "" } else { "LOCK pg_publication" });
        let call = session.spawn(&verify_one("item", "result"));
        if has_snapshot {
            subscriber.wait_until(AT_GATE);
            lock.execute("LOCK item");
        }
        drop(gate);
        publisher
            .wait_until(&format!("SELECT count(*) = 1 {CONNECTIONS} AND wait_event_type = 'Lock'"));
        subscriber.execute(&format!("SELECT pg_cancel_backend({pid})"));
        let result;
        (session, result) = call.try_wait();
        assert_eq!(result.unwrap_err().code(), Some(&SqlState::QUERY_CANCELED));
        publisher.wait_until(&format!("SELECT count(*) = 0 {CONNECTIONS}"));
    }
    assert_eq!(session.query(&verify_one("item", "result")), "equal");
    assert_eq!(publisher.query("SELECT slot_name FROM pg_replication_slots"), "sub");

    pair.execute_on_both("CREATE TABLE late (id int)");
    publisher.execute("CREATE TABLE absent (id int); ALTER TABLE other ADD more int");
    assert_eq!(
        subscriber.rows(
            "SELECT relid, reason FROM parallel_apply.verify('sub') WHERE result = 'not compared'"
        ),
        [
            "|published table public.absent is missing here",
            "late|the table is published, but not subscribed, so its changes are dropped",
            "other|column more is missing here"
        ]
    );
    subscription.assert_applied_by_extension();
}

#[test]
fn keys_are_shown_only_to_a_reader_and_hidden_rows_are_no_difference() {
    let pair = pair_with_items();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    publisher
        .execute("CREATE ROLE sender LOGIN REPLICATION; GRANT SELECT ON item, other TO sender");
    let subscription =
        pair.subscription().conninfo("user=sender").with("password_required = false").create();
    subscriber.execute(
        "CREATE ROLE keeper; CREATE ROLE admin LOGIN; CREATE ROLE monitor LOGIN IN ROLE pg_monitor;
         GRANT keeper TO admin WITH INHERIT false;
         ALTER TABLE item OWNER TO keeper; ALTER TABLE other OWNER TO keeper;
         ALTER SUBSCRIPTION sub OWNER TO admin; INSERT INTO item VALUES (7)",
    );
    let admin = subscriber.as_user("admin");
    let refusal = subscriber.as_user("monitor").error("SELECT parallel_apply.verify('sub')");
    assert_eq!(refusal.code(), &SqlState::INSUFFICIENT_PRIVILEGE);

    assert_eq!(verify(&admin), ["item differs", "other equal"]);
    subscriber.execute("GRANT SELECT ON item TO admin");
    assert_eq!(verify(&admin)[0], r#"item differs extra{"id": 7}"#);
    subscriber.execute("ALTER TABLE item ENABLE ROW LEVEL SECURITY");
    assert_eq!(
        admin.query(&verify_one("item", "result, subscriber_rows, differences")),
        "differs|2|"
    );

    publisher.execute("ALTER TABLE item ENABLE ROW LEVEL SECURITY; INSERT INTO other VALUES (1)");
    assert_eq!(verify(subscriber), ["item not compared", "other equal"]);
    subscription.assert_applied_by_extension();
}

#[test]
fn where_it_cannot_be_exact_it_says_so() {
    let quiet = || Config::preloaded().set("autovacuum", "off");
    let pair = with_items(Pair::with(quiet(), quiet()));
    let (east, west) = (&*pair.publisher, &*pair.subscriber);
    let subscription = pair.subscription().with("origin = none").workers(0).create();
    let outcome = || west.query(&verify_one("item", "result, reason"));
    let stock = "stock apply cannot be stopped at one position";

    east.execute(&insert_items(1, 2));
    assert_eq!(
        outcome(),
        format!("equal|the rows are equal, though the comparison was not exact: {stock}")
    );
    west.execute("DELETE FROM item WHERE id = 1");
    assert_eq!(outcome(), format!("differs|{stock}, but nothing was written meanwhile"));
    let writer = east.begin("INSERT INTO other VALUES (1)");
    assert_eq!(outcome(), format!("not compared|the hashes differ, but {stock}"));
    drop(writer);

    subscription.set_workers(2);
    subscription.wait_for_state("applying");
    east.execute("DELETE FROM item WHERE id = 1");
    assert_all_equal(west, 2);
    subscription.assert_applied_by_extension();

    let back =
        Subscription::builder("back", west, east).with("origin = none, copy_data = false").create();
    west.execute(&insert_items(3, 3));
    assert!(outcome().starts_with("equal|"));
    west.execute("SELECT pg_replication_origin_create('hidden')");
    west.session().execute(
        "SELECT pg_replication_origin_session_setup('hidden'); INSERT INTO item VALUES (4)",
    );
    assert!(outcome().starts_with("differs|this node's own writes"), "{}", outcome());
    back.disable();
    west.execute("DELETE FROM item WHERE id = 4; INSERT INTO item VALUES (5)");
    assert!(outcome().starts_with("not compared|the hashes differ, but this node's own writes"));

    subscription.disable();
    assert_eq!(outcome(), "not compared|the hashes differ, but the subscription is disabled");
}

#[test]
fn it_does_not_wait_for_ever_for_stock_apply_that_keeps_failing() {
    let pair = pair_with_items();
    pair.subscription().workers(0).create();
    pair.subscriber.execute(&insert_items(1, 1));
    pair.publisher.execute(&insert_items(1, 2));

    let call = pair.subscriber.session().spawn(&verify_one("item", "result"));

    assert_eq!(call.try_wait().1.unwrap(), ["not compared"]);
}
