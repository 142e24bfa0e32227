//! Past `max_set_aside` unsettled transactions of its own, a subscription stops.

use pg_test::Subscription;

use super::probes::{assert_settles_down, stop, wait_for_retries};
use super::{
    TOO_LONG, UNSETTLED, narrow_pair, set_aside, setting_aside, unsettled, wait_for_unsettled,
};
use crate::support::{as_backlog, commit_each};

fn bad(table: &str) -> String {
    format!("INSERT INTO {table} SELECT count(*), {TOO_LONG} FROM {table}")
}

#[test]
fn a_flood_stops_apply_until_one_is_settled_or_the_limit_is_raised() {
    let pair = narrow_pair();
    let subscriber = &pair.subscriber;
    let subscription = setting_aside(pair.subscription().option("max_set_aside", 2));
    let assert_stops_before = |id: u32, count| {
        subscriber.wait_for("SELECT max(id) + 1 FROM note", &id.to_string());
        wait_for_retries(&subscription);
        assert_eq!(subscriber.value::<u32>("SELECT max(id) + 1 FROM note"), id);
        assert_eq!(unsettled(&subscription).len(), count);
    };

    let every_tenth =
        format!("INSERT INTO note VALUES (i, CASE WHEN i % 10 = 0 THEN {TOO_LONG} END)");
    as_backlog(&subscription, "note", |publisher| commit_each(publisher, 55, &every_tenth));
    assert_stops_before(30, 2);
    assert_eq!(
        subscription.status("last_error_sqlstate, last_error"),
        r#"53400|subscription "sub" has too many transactions set aside"#
    );

    let oldest = &unsettled(&subscription)[0];
    subscriber.execute(&format!("SELECT parallel_apply.discard('sub', '{oldest}')"));
    assert_stops_before(40, 2);

    subscription.set_option("max_set_aside", 4);
    assert_settles_down(&subscription, &[]);
    let ids = "SELECT string_agg(new_row->>'id', ' ' ORDER BY finish_lsn) FROM apply_log";
    assert_eq!(subscriber.query(ids), "10 20 30 40 50");
    assert_eq!(subscriber.query("SELECT count(*) FROM note"), "50");
}

#[test]
fn each_subscription_of_a_log_has_its_own_count_under_any_name() {
    let pair = narrow_pair();
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    pair.execute_on_both("CREATE TABLE memo (LIKE note INCLUDING ALL)");
    let first = pair.subscription().publication("FOR TABLE note").option("max_set_aside", 1);
    let first = setting_aside(first);
    let second = Subscription::builder("second", publisher, subscriber)
        .publication("FOR TABLE memo")
        .option("log_table", "public.apply_log")
        .option("on_error", "set_aside")
        .option("max_set_aside", 2)
        .create();

    // Each gets its part of this, under the same LSN.
    publisher.execute(&format!("{}; {}", bad("note"), bad("memo")));
    wait_for_unsettled(&first, 2);
    set_aside(&second, &bad("memo"));
    stop(&second, &bad("memo"), "53400");

    first.alter("RENAME TO renamed");
    let renamed = Subscription::named("renamed", publisher, subscriber);
    let message = stop(&renamed, &bad("note"), "53400");
    assert_eq!(message, r#"subscription "renamed" has too many transactions set aside"#);
    renamed.set_option("max_set_aside", 2);

    wait_for_unsettled(&renamed, 4);
    assert_settles_down(&renamed, &[]);
    assert_eq!(
        subscriber.rows(&format!("SELECT subname, table_name FROM {UNSETTLED} ORDER BY 1")),
        ["renamed|public.note", "second|public.memo", "second|public.memo", "sub|public.note"]
    );
}
