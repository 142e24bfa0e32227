//! An allocation that fails is an error of the subscription, and never a crash of the server.

use std::fs;

use pg_test::{Config, Pair, SqlState, Subscription};

use super::{WORKER_COUNT, apply_pids};
use crate::support::streaming_publisher;

const MB: u64 = 1 << 20;
const VALUE_BYTES: u64 = 12 * MB;

/// Enough for libpq to receive a value, which takes a buffer of 16 MB and a copy, and no more.
const ROOM_TO_RECEIVE: u64 = 34 * MB;

/// What stock apply needs for any number of values, with a little to spare.
const ROOM_TO_APPLY: u64 = 9 * VALUE_BYTES;

struct Limited {
    pair: Pair,
    subscription: Subscription,
    /// The address space of the largest process of apply, before it has seen a large value.
    idle_bytes: u64,
}

impl Limited {
    fn start(streaming: &str, memory_limit: &str) -> Self {
        let pair = Pair::with(streaming_publisher(), Config::preloaded());
        pair.execute_on_both("CREATE TABLE t (id serial PRIMARY KEY, val text)");
        let subscription = pair
            .subscription()
            .with(&format!("copy_data = false, streaming = {streaming}"))
            .option("memory_limit", memory_limit)
            .create();
        pair.publisher.execute("INSERT INTO t (val) VALUES ('')");
        subscription.assert_converges();
        subscription.wait_for_status(&format!("workers_running = {WORKER_COUNT}"));
        let sizes = apply_pids(&pair.subscriber).into_iter().map(address_space);
        Self { idle_bytes: sizes.max().unwrap(), pair, subscription }
    }

    /// Restarts apply behind `values` transactions, with `room` for each process to grow in.
    fn restart(&self, values: u32, room: u64) {
        self.subscription.disable();
        self.pair.subscriber.execute("SELECT parallel_apply.reset_stats()");
        for _ in 0..values {
            let insert = format!("INSERT INTO t (val) VALUES (repeat('x', {VALUE_BYTES}))");
            self.pair.publisher.execute(&insert);
        }
        self.pair.subscriber.limit_address_space(Some(self.idle_bytes + room));
        self.subscription.enable();
    }

    /// Waits until apply has caught up, or `condition` holds for its status.
    #[track_caller]
    fn wait_for_catch_up_or(&self, condition: &str) {
        let end = self.pair.publisher.query("SELECT pg_current_wal_lsn()");
        let condition = format!("applied_lsn >= '{end}' OR {condition}");
        let query = self.subscription.select(&condition, "parallel_apply.status");
        pg_test::wait_until(&condition, || {
            self.pair.subscriber.log().assert_lacks("was terminated by signal");
            self.pair.subscriber.try_query(&query).is_ok_and(|row| row == "t")
        });
    }

    #[track_caller]
    fn assert_finishes_without_limit(&self) {
        self.pair.subscriber.limit_address_space(None);
        self.wait_for_catch_up_or("false");
        self.subscription.assert_applied_by_extension();
        let values = "SELECT id, md5(val) FROM t";
        pg_test::assert_same_rows(&self.pair.publisher, &self.pair.subscriber, values);
    }
}

fn address_space(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    size.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

fn assert_backlog_is_applied(streaming: &str) {
    let limited = Limited::start(streaming, "256MB");
    limited.restart(12, ROOM_TO_APPLY);
    limited.wait_for_catch_up_or("false");
    limited.assert_finishes_without_limit();
}

#[test]
fn a_backlog_of_large_values_fits_where_it_does_under_stock() {
    assert_backlog_is_applied("off");
}

#[test]
fn a_backlog_of_streamed_values_fits_where_it_does_under_stock() {
    assert_backlog_is_applied("parallel");
}

/// Each further value's worth of room lets the next copy of it be the one that fails.
fn assert_shortage_is_an_error(streaming: &str, memory_limit: &str) {
    let limited = Limited::start(streaming, memory_limit);
    for copies in 0..3 {
        limited.restart(1, ROOM_TO_RECEIVE + copies * VALUE_BYTES);

        limited.wait_for_catch_up_or("last_error IS NOT NULL");
        let code = limited.subscription.status("last_error_sqlstate");
        if copies == 0 || !code.is_empty() {
            assert_eq!(code, SqlState::OUT_OF_MEMORY.code(), "with room for {copies} copies");
        }
        limited.assert_finishes_without_limit();
    }
}

#[test]
fn a_value_that_does_not_fit_is_an_error() {
    assert_shortage_is_an_error("off", "256MB");
}

#[test]
fn a_value_that_does_not_fit_is_an_error_in_a_large_transaction() {
    assert_shortage_is_an_error("off", "16MB");
}

#[test]
fn a_value_that_does_not_fit_is_an_error_in_a_stream() {
    assert_shortage_is_an_error("parallel", "256MB");
}

/// Each of the copies that an error's fields go through is in turn the one that fails.
#[test]
fn an_error_that_quotes_a_large_value_is_no_crash() {
    let limited = Limited::start("off", "256MB");
    let subscriber = &limited.pair.subscriber;
    subscriber.execute("ALTER TABLE t ALTER val TYPE jsonb USING NULL");
    let fits = (0..40).any(|step| {
        limited.restart((step == 0).into(), 4 * VALUE_BYTES + step * VALUE_BYTES / 4);
        let now = subscriber.query("SELECT now()");
        limited.wait_for_catch_up_or(&format!("last_error_time > '{now}'"));
        limited.subscription.status("last_error") == "invalid input syntax for type json"
    });
    assert!(fits, "the value's own error was never raised");
}
