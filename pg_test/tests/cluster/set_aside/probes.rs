//! Checks of what the workers have written, and of why they have stopped.

use pg_test::{Subscription, assert_same_tables};

/// A value of `streaming` and a number of rows for each way in which a transaction can arrive, with
/// a `memory_limit` of 1MB: kept in memory, passed through, spooled, and applied as it is streamed.
pub const SIZES: [(&str, u32); 4] = [("off", 1), ("off", 3000), ("on", 3000), ("parallel", 3000)];

/// The changes of the transaction that is stored under `lsn`, such as `DELETE public.t {"id": "1"}`.
#[track_caller]
pub fn stored(subscription: &Subscription, lsn: &str) -> Vec<String> {
    subscription.subscriber.rows(&format!(
        "SELECT concat_ws(' ', operation, table_name, old_row, new_row) FROM apply_log
         WHERE kind = 'set aside' AND finish_lsn = '{lsn}' ORDER BY position"
    ))
}

/// Evaluates `columns` over the first row of the transaction that is stored under `lsn`.
#[track_caller]
pub fn first_row(subscription: &Subscription, lsn: &str, columns: &str) -> String {
    subscription.subscriber.query(&format!(
        "SELECT {columns} FROM apply_log
         WHERE kind = 'set aside' AND finish_lsn = '{lsn}' AND position = 1"
    ))
}

/// Waits to catch up. Fails unless the extension got there, `tables` equal the publisher's, and each
/// transaction in the log is there whole and once, with one error.
#[track_caller]
pub fn assert_settles_down(subscription: &Subscription, tables: &[&str]) {
    subscription.wait_for_catch_up();
    assert_same_tables(&subscription.publisher, &subscription.subscriber, tables);
    subscription.assert_applied_by_extension();
    let damaged = subscription.subscriber.rows(
        "SELECT finish_lsn FROM apply_log WHERE kind = 'set aside' GROUP BY subid, finish_lsn
         HAVING (min(position), max(position), count(DISTINCT position), sum(changes),
                 count(changes), count(local_snapshot), count(error_message),
                 count(DISTINCT (error_sqlstate, error_message, remote_commit_time)))
                IS DISTINCT FROM (1, count(*), count(*), count(*), 1, 1, count(*), 1)",
    );
    assert!(damaged.is_empty(), "not stored whole and once: {damaged:?}");
}

#[track_caller]
pub fn assert_log_is_empty(subscription: &Subscription) {
    let rows = "SELECT kind, table_name, error_sqlstate, error_message FROM apply_log LIMIT 5";
    assert_eq!(subscription.subscriber.query(rows), "");
}

/// Commits `sql`, and waits until apply stops with `sqlstate`. Returns the message.
#[track_caller]
pub fn stop(subscription: &Subscription, sql: &str, sqlstate: &str) -> String {
    let began = subscription.subscriber.query("SELECT now()");
    subscription.publisher.execute(sql);
    let error = format!("last_error_time > '{began}', last_error_sqlstate");
    let error = subscription.select(&error, "parallel_apply.status");
    subscription.subscriber.wait_for(&error, &format!("t|{sqlstate}"));
    subscription.status("last_error")
}

/// Waits until apply has failed three more times.
#[track_caller]
pub fn wait_for_retries(subscription: &Subscription) {
    let errors = |columns: &str| subscription.select(columns, "pg_stat_subscription_stats");
    let before: u64 = subscription.subscriber.value(&errors("apply_error_count"));
    subscription.subscriber.wait_until(&errors(&format!("apply_error_count >= {before} + 3")));
}

/// Has the next transaction come over a connection with that value of `streaming`.
#[track_caller]
pub fn set_streaming(subscription: &Subscription, streaming: &str) {
    subscription.disable();
    subscription.alter(&format!("SET (streaming = {streaming})"));
    subscription.enable();
    subscription.wait_for_state("applying");
}
