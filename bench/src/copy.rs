//! Tables that are filled once and copied many times.
//!
//! The publisher keeps the rows, and each subscriber keeps a database with the empty tables. A run
//! gets a copy of that, and a new slot.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use pg_test::{Database, Log, Session, Subscription, assert_indexes_are_whole};

use crate::check::Expected;
use crate::lab::Lab;
use crate::listener::Listener;
use crate::live::Load;
use crate::server::Server;
use crate::variant::{NAME, Variant};
use crate::{schema, throttle, usage};

/// For each table that is not ready. Only the last poll adds an error to the time, and the others
/// take CPU from the servers.
const POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_millis(250);
const WATCH_POLL: Duration = Duration::from_millis(50);

const NOT_READY: &str = "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'";
const SYNC_ERRORS: &str = "SELECT sync_error_count FROM pg_stat_subscription_stats";
const COPIED: &str = "parallel_apply copied table";

#[derive(Clone, Default)]
pub struct Recipe {
    /// Creates the tables, on both sides.
    pub tables: String,
    /// Fills them, on the publisher.
    pub rows: String,
    /// The table that the extension must copy. It must leave all others to stock.
    pub large_table: Option<&'static str>,
    /// The most that the publisher can send on one connection.
    pub bytes_per_second: Option<u32>,
    /// A statement that runs on the publisher throughout, and how often in a second.
    pub load: Option<(String, u32)>,
    /// Reading the memory maps takes time from the servers.
    pub samples_memory: bool,
}

pub struct Copied {
    pub seconds: f64,
    /// On the subscriber.
    pub wal_megabytes: f64,
    pub peak_megabytes: Option<f64>,
}

impl fmt::Display for Copied {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:6.2} s, {:.0} MB of WAL", self.seconds, self.wal_megabytes)?;
        self.peak_megabytes.map_or(Ok(()), |peak| write!(out, ", {peak:.1} MB of memory"))
    }
}

pub struct Original<'a> {
    lab: &'a Lab,
    subscribers: Vec<&'a Server>,
    recipe: Recipe,
    /// Of the database on each server.
    name: String,
    source: Database,
    /// How long it may take until one more table is ready.
    patience: Duration,
    /// `None` if a load changes the rows.
    expected: Option<Expected>,
}

impl<'a> Original<'a> {
    pub fn new(lab: &'a Lab, recipe: Recipe) -> Self {
        Self::for_subscribers(lab, vec![&lab.subscriber], recipe)
    }

    pub fn for_subscribers(lab: &'a Lab, subscribers: Vec<&'a Server>, recipe: Recipe) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("original_{}", MADE.fetch_add(1, Relaxed));
        let Recipe { tables, rows, .. } = &recipe;
        let filled = format!(
            "{tables}; {rows};
             CREATE PUBLICATION {NAME} FOR ALL TABLES WITH (publish_via_partition_root)"
        );
        let source = thread::scope(|scope| {
            for subscriber in &subscribers {
                scope.spawn(|| {
                    subscriber.restart_with(&vec![]);
                    subscriber.load(&name, tables)
                });
            }
            lab.publisher.restart_with(&vec![]);
            lab.publisher.load(&name, &filled)
        });
        let bytes: u64 = source.value("SELECT pg_database_size(current_database())");
        let patience = pg_test::timeout() * (1 + (bytes >> 28) as u32);
        let expected = recipe.load.is_none().then(|| Expected::of_schemas(&source, &["public"]));
        Self { lab, subscribers, recipe, name, source, patience, expected }
    }

    pub fn copy(&self, variant: &Variant) -> Copied {
        let mut peak_megabytes = None::<f64>;
        let copied = self.copy_into(&self.lab.subscriber, variant, |subscriber| {
            if self.recipe.samples_memory {
                let sample = usage::copy_megabytes(subscriber);
                peak_megabytes = peak_megabytes.into_iter().chain(sample).reduce(f64::max);
            }
        });
        Copied { peak_megabytes, ..copied }
    }

    /// Copies all tables, and checks the data. `watch` is called at the start, and then often.
    pub fn copy_into(
        &self,
        server: &Server,
        variant: &Variant,
        watch: impl FnMut(&mut Session),
    ) -> Copied {
        let (source, recipe) = (&self.source, &self.recipe);
        let senders = vec![("max_wal_senders", "20")];
        self.lab.publisher.restart_with(&[variant.publisher_settings(), senders].concat());
        source.execute(&format!("SELECT pg_create_logical_replication_slot('{NAME}', 'pgoutput')"));
        let target = server.copy_database(&self.name, NAME);
        let mut settings = variant.subscriber_settings();
        if variant.uses_extension() && recipe.large_table.is_some() && self.lab.scale.is_trial() {
            settings.push(("parallel_apply.min_parallel_copy_size", "0"));
        }
        server.restart_with(&settings);
        let relay = recipe.bytes_per_second.map(|limit| throttle::start(source.port(), limit));
        let route = relay.as_ref().map(Listener::conninfo).unwrap_or_default();
        let subscription = variant.subscribe_and_copy(source, &target, &route);

        let log = server.log().from_now();
        let load = recipe.load.as_ref().map(|(sql, rate)| Load::steady(source, sql, *rate));
        let mut subscriber = target.session();
        let copied = self.lab.measured(|| self.follow(&mut subscriber, &log, watch));
        load.map(Load::finish);

        self.check(variant, &subscription, &log);
        subscription.remove();
        server.drop_database(NAME);
        copied
    }

    /// Enables the subscription, and measures it until every table is ready.
    fn follow(
        &self,
        subscriber: &mut Session,
        log: &Log,
        mut watch: impl FnMut(&mut Session),
    ) -> Copied {
        let wal_before: u64 = subscriber.value(schema::POSITION);
        let start = Instant::now();
        subscriber.execute(&format!("ALTER SUBSCRIPTION {NAME} ENABLE"));

        let (mut watch_at, mut moved_at, mut left) = (start, start, u32::MAX);
        loop {
            let (not_ready, now) = (subscriber.value(NOT_READY), Instant::now());
            if not_ready == 0 {
                let wal = subscriber.value::<u64>(schema::POSITION) - wal_before;
                return Copied {
                    seconds: (now - start).as_secs_f64(),
                    wal_megabytes: wal as f64 / f64::from(1 << 20),
                    peak_megabytes: None,
                };
            }
            if not_ready < left {
                (left, moved_at) = (not_ready, now);
            }
            assert!(now - moved_at < self.patience, "the copy has stalled:\n{}", log.tail(20));
            if now >= watch_at {
                watch_at = now + WATCH_POLL;
                watch(subscriber);
            }
            thread::sleep(LONGEST_POLL.min(POLL * left));
        }
    }

    fn check(&self, variant: &Variant, subscription: &Subscription, log: &Log) {
        let (source, target) = (&self.source, &subscription.subscriber);
        assert_eq!(target.query(SYNC_ERRORS), "0", "a copy has failed:\n{}", log.tail(20));
        if let Some((statement, _)) = &self.recipe.load {
            // All that the load wrote may have been part of the copies.
            source.execute(statement);
            subscription.wait_for_catch_up();
            variant.assert_did_the_work(subscription, 1);
        }
        match &self.expected {
            Some(expected) => expected.assert_matches(target),
            None => Expected::of_schemas(source, &["public"]).assert_matches(target),
        }
        match self.recipe.large_table.filter(|_| variant.uses_extension()) {
            Some(table) => {
                let lines = log.lines_with(&format!("{COPIED} \"public.{table}\""));
                assert_eq!(lines.len(), 1, "the extension must copy {table}:\n{}", log.tail(20));
                assert_indexes_are_whole(target);
            }
            None => log.assert_lacks(COPIED),
        }
    }
}

impl Drop for Original<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.lab.publisher.drop_database(&self.name);
            self.subscribers.iter().for_each(|server| server.drop_database(&self.name));
        }
    }
}
