//! A backlog that is made once and drained many times.
//!
//! The publisher keeps a slot from before the backlog, and each subscriber keeps a database in the
//! state of that time. A run gets a copy of both.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use pg_test::{Database, Session};

use crate::check::Expected;
use crate::lab::Lab;
use crate::neighbours::Neighbours;
use crate::replay::{Recording, Relay};
use crate::schema::POSITION;
use crate::server::{Server, Settings};
use crate::sink::Source;
use crate::variant::{NAME, RETAIN, Receiver, Variant};
use crate::{schema, usage};

/// The error that polling adds to a time, against the CPU that it takes from the servers.
const START_POLL: Duration = Duration::from_millis(1);
const END_POLL: Duration = Duration::from_millis(5);
const PROGRESS_POLL: Duration = Duration::from_millis(200);

const LOCAL_DELETE: &str = "INSERT INTO marker VALUES (0); DELETE FROM marker";
const NO_WALSENDER: &str = "SELECT NOT bool_or(active) FROM pg_replication_slots";

#[derive(Clone, Default)]
pub struct Recipe {
    /// Creates and fills the tables, on both sides.
    pub tables: String,
    /// Runs after that on the subscriber.
    pub subscriber_script: String,
    pub subscriber_settings: Settings,
    /// They are at work before apply starts.
    pub neighbours: Neighbours,
    /// Whether a local delete keeps retention's horizon from moving until the backlog is applied.
    pub holds_horizon: bool,
    /// PL/pgSQL for one transaction. Each session numbers its own in `i`.
    pub transaction: String,
    pub transactions: u64,
    /// Whether two sessions can write them side by side.
    pub is_concurrent: bool,
    /// Tables whose rows are updated over and over.
    pub hot_tables: &'static [&'static str],
    /// Reading the memory maps takes time from the servers.
    pub samples_memory: bool,
}

pub struct Drain {
    pub seconds: f64,
    pub per_second: f64,
    pub cpu_seconds: Option<f64>,
    pub peak_megabytes: Option<f64>,
    pub high_water_megabytes: Option<f64>,
    /// Of the [`Recipe::hot_tables`], afterwards.
    pub hot_kilobytes: Option<f64>,
}

impl fmt::Display for Drain {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:6.2} s", self.seconds)?;
        self.cpu_seconds.map_or(Ok(()), |cpu| write!(out, ", {cpu:.2} s of apply CPU"))?;
        self.hot_kilobytes.map_or(Ok(()), |size| write!(out, ", {size} kB in hot tables"))
    }
}

pub struct Backlog<'a> {
    lab: &'a Lab,
    subscribers: Vec<&'a Server>,
    recipe: Recipe,
    /// Of the slot, and of the database on each server.
    name: String,
    source: Database,
    start: u64,
    /// Only the last commit lies beyond this position.
    end: u64,
    expected: Expected,
    /// By the command that asks for each.
    recordings: RefCell<HashMap<Vec<u8>, Recording>>,
}

impl<'a> Backlog<'a> {
    pub fn new(lab: &'a Lab, recipe: Recipe) -> Self {
        Self::for_subscribers(lab, vec![&lab.subscriber], recipe)
    }

    pub fn for_subscribers(lab: &'a Lab, subscribers: Vec<&'a Server>, recipe: Recipe) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("backlog_{}", MADE.fetch_add(1, Relaxed));
        let tables = format!("{}; {}", recipe.tables, schema::MARKER);
        let copy = format!("{tables}; {}", recipe.subscriber_script);
        let publisher = &lab.publisher;
        let source = thread::scope(|scope| {
            for subscriber in &subscribers {
                scope.spawn(|| {
                    subscriber.restart_with(&vec![]);
                    subscriber.load(&name, &copy)
                });
            }
            publisher.restart_with(&vec![]);
            publisher.load(&name, &format!("{tables}; CREATE PUBLICATION {NAME} FOR ALL TABLES"))
        });
        source.execute(&format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"));

        let start = source.value(POSITION);
        write_transactions(&source, &recipe);
        let end = source.value(&format!("INSERT INTO marker VALUES (1); {POSITION}"));
        let expected = Expected::of_schemas(&source, &["public"]);
        let recordings = RefCell::default();
        Self { lab, subscribers, recipe, name, source, start, end, expected, recordings }
    }

    pub fn drain(&self, variant: &Variant) -> Drain {
        self.drain_and_check(variant, |_| ())
    }

    /// `check` sees the subscriber's database afterwards, before that is compared with the publisher's.
    pub fn drain_and_check(&self, variant: &Variant, check: impl FnOnce(&Database)) -> Drain {
        self.run(&self.lab.subscriber, variant, &ProgressBar::hidden(), check)
    }

    /// `progress` counts bytes of WAL.
    pub fn drain_into(&self, server: &Server, variant: &Variant, progress: &ProgressBar) -> Drain {
        self.run(server, variant, progress, |_| ())
    }

    /// Applies the whole backlog, and checks the data.
    fn run(
        &self,
        server: &Server,
        variant: &Variant,
        progress: &ProgressBar,
        check: impl FnOnce(&Database),
    ) -> Drain {
        self.lab.publisher.restart_with(&variant.publisher_settings());
        let copy_slot =
            format!("SELECT pg_copy_logical_replication_slot('{}', '{NAME}')", self.name);
        self.source.execute(&copy_slot);
        if variant.receiver == Receiver::Sink {
            return self.discard();
        }
        let target = server.copy_database(&self.name, NAME);
        let settings = [variant.subscriber_settings(), self.recipe.subscriber_settings.clone()];
        server.restart_with(&settings.concat());
        let relay = variant.is_alone.then(|| Relay::start(self.source.port()));
        let route = relay.as_ref().map(Relay::conninfo).unwrap_or_default();
        let parameters = "streaming = parallel, origin = none";
        let subscription = variant.subscribe(&self.source, &target, &route, parameters);
        if variant.has(RETAIN) {
            subscription.wait_for_status("retention_active");
            if self.recipe.holds_horizon {
                target.execute(LOCAL_DELETE);
            }
        }

        let apply = || self.apply(server, &target, relay.as_ref(), progress);
        let mut drain = self.recipe.neighbours.around(&target, apply);
        drain.hot_kilobytes = schema::kilobytes(&target, self.recipe.hot_tables);

        check(&target);
        self.expected.assert_matches(&target);
        variant.assert_did_the_work(&subscription, self.recipe.transactions + 1);
        subscription.remove();
        server.drop_database(NAME);
        drain
    }

    /// Enables the subscription, and measures it until the last transaction is visible.
    fn apply(
        &self,
        server: &Server,
        target: &Database,
        relay: Option<&Relay>,
        progress: &ProgressBar,
    ) -> Drain {
        let (mut publisher, mut subscriber) = (self.source.session(), target.session());
        let postmaster = server.postmaster_pid().expect("the subscriber is running");
        let cpu_before = usage::cpu_seconds(postmaster, &mut subscriber);
        progress.set_length(self.end - self.start);

        let enable = format!("ALTER SUBSCRIPTION {NAME} ENABLE");
        let finish = |subscriber: &mut Session| {
            let drain = self.follow(subscriber, progress);
            let cpu_after = usage::cpu_seconds(postmaster, subscriber);
            Drain {
                cpu_seconds: cpu_after.zip(cpu_before).map(|(after, before)| after - before),
                high_water_megabytes: usage::high_water_megabytes(subscriber),
                ..drain
            }
        };
        let Some(relay) = relay else {
            return self.lab.measured(|| {
                subscriber.execute(&enable);
                wait_for_streaming(&mut publisher);
                finish(&mut subscriber)
            });
        };
        subscriber.execute(&enable);
        let request = relay.wait_for_request();
        let mut recordings = self.recordings.borrow_mut();
        let recording = recordings
            .entry(request.command.clone())
            .or_insert_with_key(|command| self.record(command));
        self.lab.measured(|| {
            recording.play(request).expect("the recording is readable");
            finish(&mut subscriber)
        })
    }

    /// Times from now until the last transaction is visible.
    fn follow(&self, subscriber: &mut Session, progress: &ProgressBar) -> Drain {
        let start = Instant::now();
        progress.reset_elapsed();

        let mut moved_at = start;
        let (mut looked_at, mut applied, mut peak_megabytes) = (start, 0, None::<f64>);
        loop {
            let is_done = !subscriber.rows("SELECT FROM marker").is_empty();
            let elapsed = start.elapsed();
            if is_done || looked_at.elapsed() >= PROGRESS_POLL {
                looked_at = Instant::now();
                if self.recipe.samples_memory {
                    let sample = usage::megabytes(subscriber);
                    peak_megabytes = peak_megabytes.into_iter().chain(sample).reduce(f64::max);
                }
                let position: u64 = subscriber.value(
                    "SELECT coalesce(max(remote_lsn) - '0/0', 0) FROM pg_replication_origin_status",
                );
                if position > applied {
                    (applied, moved_at) = (position, looked_at);
                    progress.set_position(applied.saturating_sub(self.start));
                }
                // One large transaction shows no progress until it commits.
                let patience = pg_test::timeout() * (1 + ((self.end - self.start) >> 28) as u32);
                assert!(moved_at.elapsed() < patience, "apply has stalled");
            }
            if is_done {
                progress.finish();
                return Drain { peak_megabytes, ..self.took(elapsed) };
            }
            thread::sleep(END_POLL);
        }
    }

    fn record(&self, command: &[u8]) -> Recording {
        let recording = Recording::make(&self.stream(), command);
        self.source.wait_until(NO_WALSENDER);
        recording.expect("the publisher sends the backlog")
    }

    fn stream(&self) -> Source<'_> {
        Source { port: self.source.port(), database: &self.name, end: self.end }
    }

    fn discard(&self) -> Drain {
        let received = self.lab.measured(|| self.stream().discard());
        self.source.wait_until(NO_WALSENDER);
        self.source.execute(&format!("SELECT pg_drop_replication_slot('{NAME}')"));
        self.took(received.expect("the publisher sends the backlog"))
    }

    fn took(&self, elapsed: Duration) -> Drain {
        let seconds = elapsed.as_secs_f64();
        let per_second = self.recipe.transactions as f64 / seconds;
        Drain {
            seconds,
            per_second,
            cpu_seconds: None,
            peak_megabytes: None,
            high_water_megabytes: None,
            hot_kilobytes: None,
        }
    }
}

impl Drop for Backlog<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            // The slot goes with its database.
            self.lab.publisher.drop_database(&self.name);
            self.subscribers.iter().for_each(|server| server.drop_database(&self.name));
        }
    }
}

fn wait_for_streaming(publisher: &mut Session) {
    let start = Instant::now();
    while publisher.rows("SELECT FROM pg_stat_replication WHERE state <> 'startup'").is_empty() {
        assert!(start.elapsed() < pg_test::timeout(), "streaming did not start");
        thread::sleep(START_POLL);
    }
}

fn write_transactions(source: &Database, recipe: &Recipe) {
    let second = if recipe.is_concurrent { recipe.transactions / 2 } else { 0 };
    thread::scope(|scope| {
        for count in [recipe.transactions - second, second] {
            scope.spawn(move || {
                let mut session = source.session();
                session.execute("SET synchronous_commit = off");
                session.execute(&format!(
                    "DO $$ BEGIN FOR i IN 1..{count} LOOP {}; COMMIT; END LOOP; END $$",
                    recipe.transaction
                ));
            });
        }
    });
}
