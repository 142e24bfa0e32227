//! Tables whose triggers fire on the subscriber, and what may be declared of those.

mod declaring;
mod independent;
mod kept;
mod ordered;

use pg_test::{Database, Pair, Subscription, assert_same_tables};

use crate::support::{declare_triggers, pair_with_deadlock_timeout};

/// Has `function` fire for each row of `table`, on a replica too. `events` are such as
/// `BEFORE INSERT`.
fn trigger(table: &str, events: &str, function: &str) -> String {
    format!(
        "CREATE TRIGGER {function} {events} ON {table} FOR EACH ROW EXECUTE FUNCTION {function}();
         ALTER TABLE {table} ENABLE ALWAYS TRIGGER {function};"
    )
}

/// Creates `note()`, which adds a row to `audit`.
const AUDIT: &str = "
    CREATE TABLE audit (position bigserial, id int, val int);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
      INSERT INTO public.audit (id, val) VALUES (NEW.id, NEW.val);
      RETURN NEW;
    END $$;";

/// A pair with items, and a table `account` whose changes the subscriber notes. Its workers keep
/// what they did ahead of their turn for as long as an earlier one is blocked.
fn audited_pair(triggers: &str) -> Pair {
    let pair = pair_with_deadlock_timeout("1h");
    pair.execute_on_both("CREATE TABLE account (LIKE item INCLUDING ALL)");
    let note = trigger("account", "AFTER INSERT OR UPDATE", "note");
    pair.subscriber.execute(&format!("CREATE EXTENSION parallel_apply; {AUDIT} {note}"));
    declare_triggers(&pair.subscriber, "account", triggers);
    pair
}

/// A query for how often `note()` has fired, in transactions that are open or rolled back too.
const FIRED: &str = "SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM audit_position_seq";

/// `columns` of each row of `audit`, in the order in which they were added.
fn audited(subscriber: &Database, columns: &str) -> Vec<String> {
    subscriber.rows(&format!("SELECT {columns} FROM audit ORDER BY position"))
}

/// As [`Subscription::assert_converges`], where the subscriber has further tables.
#[track_caller]
fn assert_converges(subscription: &Subscription) {
    subscription.wait_for_catch_up();
    let tables = subscription.subscriber.rows("SELECT srrelid::regclass FROM pg_subscription_rel");
    assert_same_tables(&subscription.publisher, &subscription.subscriber, &tables);
    subscription.assert_applied_by_extension();
    subscription.assert_no_apply_error();
}
