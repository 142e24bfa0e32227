//! Steering and watching a subscription.

use std::fmt::Display;

use crate::{Database, assert_same_data, quote_ident, quote_literal, wait_until};

/// A subscription, with the databases at its two ends.
#[derive(Clone, Debug)]
pub struct Subscription {
    /// The subscription's name.
    pub name: String,
    /// The database that it reads from.
    pub publisher: Database,
    /// The database that it is in.
    pub subscriber: Database,
}

impl Subscription {
    /// Refers to a subscription that exists, or that the test creates by itself.
    pub fn named(name: &str, publisher: &Database, subscriber: &Database) -> Self {
        Self { name: name.to_owned(), publisher: publisher.clone(), subscriber: subscriber.clone() }
    }

    /// Runs `ALTER SUBSCRIPTION name ...`.
    #[track_caller]
    pub fn alter(&self, action: &str) {
        let name = quote_ident(&self.name);
        self.subscriber.execute(&format!("ALTER SUBSCRIPTION {name} {action}"));
    }

    /// Enables the subscription, without waiting for it to start.
    #[track_caller]
    pub fn enable(&self) {
        self.alter("ENABLE");
    }

    /// Disables the subscription, and waits until its worker and its walsender are gone.
    #[track_caller]
    pub fn disable(&self) {
        self.alter("DISABLE");
        self.subscriber.wait_until(&self.select("count(pid) = 0", "pg_stat_subscription"));
        self.publisher.wait_until(&format!(
            "SELECT NOT active FROM pg_replication_slots WHERE slot_name = {}",
            self.slot()
        ));
    }

    /// Drops the subscription and its slot.
    #[track_caller]
    pub fn remove(&self) {
        let name = quote_ident(&self.name);
        self.subscriber.execute(&format!("DROP SUBSCRIPTION {name}"));
    }

    /// Calls `parallel_apply.set_workers`.
    #[track_caller]
    pub fn set_workers(&self, workers: u32) {
        self.subscriber.execute(&format!(
            "SELECT parallel_apply.set_workers({}, {workers})",
            quote_literal(&self.name)
        ));
    }

    /// Calls `parallel_apply.set_option`.
    #[track_caller]
    pub fn set_option(&self, option: &str, value: impl Display) {
        self.subscriber.execute(&format!(
            "SELECT parallel_apply.set_option({}, {}, {}::text)",
            quote_literal(&self.name),
            quote_literal(option),
            quote_literal(&value.to_string())
        ));
    }

    /// A query for `columns` of this subscription's rows in a view that has a `subname`.
    pub fn select(&self, columns: &str, view: &str) -> String {
        let name = quote_literal(&self.name);
        format!("SELECT {columns} FROM {view} WHERE subname = {name}")
    }

    /// Evaluates `columns` over this subscription's row of `parallel_apply.status`.
    #[track_caller]
    pub fn status(&self, columns: &str) -> String {
        self.subscriber.query(&self.select(columns, "parallel_apply.status"))
    }

    /// A counter of `parallel_apply.status`.
    #[track_caller]
    pub fn counter(&self, column: &str) -> u64 {
        self.subscriber.value(&self.select(column, "parallel_apply.status"))
    }

    /// Waits until `condition` holds for this subscription's row of `parallel_apply.status`.
    #[track_caller]
    pub fn wait_for_status(&self, condition: &str) {
        self.subscriber.wait_until(&self.select(condition, "parallel_apply.status"));
    }

    /// Waits until `parallel_apply.status` shows `state`.
    #[track_caller]
    pub fn wait_for_state(&self, state: &str) {
        self.subscriber.wait_for(&self.select("state", "parallel_apply.status"), state);
    }

    /// Waits until every table is READY and `two_phase` is no longer pending.
    #[track_caller]
    pub fn wait_for_sync(&self) {
        self.subscriber.wait_until(&self.catalog(
            "NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = s.oid AND srsubstate <> 'r')
             AND (subtwophasestate <> 'p'
                  OR NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = s.oid))",
        ));
    }

    /// Waits until the subscriber reports having applied all the WAL that the publisher has written.
    ///
    /// A transaction that committed asynchronously may not be written yet.
    #[track_caller]
    pub fn wait_for_catch_up(&self) {
        let target = self.publisher.query("SELECT pg_current_wal_lsn()");
        let caught_up = format!(
            "SELECT replay_lsn >= '{target}'
             FROM pg_stat_replication JOIN pg_replication_slots ON active_pid = pid
             WHERE slot_name = {}",
            self.slot()
        );
        let gave_up = self.catalog("subdisableonerr AND NOT subenabled");
        wait_until(&format!("subscription {} to reach {target}", self.name), || {
            let answer = self.publisher.try_query(&caught_up).unwrap_or_default();
            if answer.is_empty() && self.subscriber.try_query(&gave_up).is_ok_and(|row| row == "t")
            {
                panic!("subscription {} is disabled, presumably by an error", self.name);
            }
            answer == "t"
        });
    }

    /// Fails unless the extension, rather than stock apply, has been applying transactions.
    #[track_caller]
    pub fn assert_applied_by_extension(&self) {
        self.wait_for_status("state = 'applying' AND transactions > 0");
        let (log, name) = (self.subscriber.log(), &self.name);
        let started = format!("parallel_apply leader for subscription \"{name}\" has started");
        assert!(log.contains(&started), "the log lacks: {started}");
        log.assert_lacks(&format!("\"{name}\" to the stock apply worker"));
    }

    /// Fails if apply has raised an error since the statistics were last reset.
    #[track_caller]
    pub fn assert_no_apply_error(&self) {
        let errors = self.select("apply_error_count", "pg_stat_subscription_stats");
        assert_eq!(self.subscriber.query(&errors), "0", "apply errors");
    }

    /// Waits to catch up, then fails unless the extension got there and both ends have equal data.
    #[track_caller]
    pub fn assert_converges(&self) {
        self.wait_for_catch_up();
        assert_same_data(&self.publisher, &self.subscriber);
        self.assert_applied_by_extension();
    }

    /// The name of the slot, as an SQL literal.
    #[track_caller]
    fn slot(&self) -> String {
        quote_literal(&self.subscriber.query(&self.catalog("subslotname")))
    }

    /// A query on this subscription's row of `pg_subscription`, which all databases share.
    fn catalog(&self, columns: &str) -> String {
        self.select(columns, "pg_subscription s")
            + " AND subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())"
    }
}
