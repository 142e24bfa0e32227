//! Follows `docs/set-aside.md` with its own text.

use pg_test::Subscription;

use super::{TOO_LONG, narrow_pair};
use crate::manual::Page;
use crate::support::insert_items;

#[test]
fn the_page_sets_aside_names_each_column_and_trims_only_what_is_not_needed() {
    let page = Page(include_str!("../../../../docs/set-aside.md"));
    let [turn_on, list, trim] = page.blocks("sql")[..] else { panic!("the page has other steps") };
    let pair = narrow_pair();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    let subscription = Subscription::builder("orders", publisher, subscriber).create();
    publisher.execute(&insert_items(1, 6));
    subscription.assert_converges();
    subscriber.execute("DELETE FROM item");

    subscription.disable();
    subscriber.psql(turn_on);
    subscription.enable();
    // Each is known by its id: the odd ones are conflicts, and the even ones are set aside.
    for id in 1..=6 {
        publisher.execute(&match id % 2 {
            0 => format!("INSERT INTO note VALUES ({id}, {TOO_LONG})"),
            _ => format!("UPDATE item SET val = 1 WHERE id = {id}"),
        });
    }
    subscription.wait_for_catch_up();
    subscription.assert_applied_by_extension();

    assert_eq!(subscriber.psql(list).matches("value too long").count(), 3);
    let columns =
        "SELECT attname FROM pg_attribute WHERE attrelid = 'orders_log'::regclass AND attnum > 0";
    for column in subscriber.rows(columns) {
        assert!(page.0.contains(&format!("`{column}`")), "{column}");
    }

    let trim_after = |change: &str| {
        subscriber.execute(&format!("UPDATE orders_log SET {change}"));
        subscriber.psql(trim);
        subscriber.rows("SELECT new_row->>'id' FROM orders_log ORDER BY 1").join(" ")
    };
    let settled = |id: u32, days: u32| {
        format!("settled_at = now() - interval '{days} days' WHERE new_row->>'id' = '{id}'")
    };
    assert_eq!(trim_after("logged_at = now() - interval '29 days'"), "1 2 3 4 5 6");
    assert_eq!(trim_after("logged_at = now() - interval '50 days'"), "2 3 4 5 6");
    assert_eq!(trim_after(&settled(6, 40)), "2 3 4 5 6");
    assert_eq!(trim_after(&settled(2, 40)), "2 4 5 6");
    assert_eq!(trim_after(&settled(4, 1)), "4");
}
