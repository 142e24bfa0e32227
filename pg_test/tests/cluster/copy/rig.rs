//! A running subscription, to which tables are added one by one, and whose copies can be held.

use pg_test::{Config, Log, Node, Pair, Subscription, assert_same_tables, wait_for};

use super::leftovers::wait_for_no_leftovers;
use super::report::Report;
use crate::support::{streaming_publisher, with_items};

/// The failpoints of a copy, in the order in which it reaches them. Two are in the copy workers.
pub const POINTS: [&str; 5] = [
    "copy_worker_start",
    "copy_worker_rows",
    "copy_rows",
    "copy_before_indexes",
    "copy_after_indexes",
];

/// These fill enough pages for each copy worker to have some.
pub const ROWS: u32 = 3000;

/// The copy of a table from [`Rig::create_table`], if nothing is in its way.
pub const UNHINDERED: Report = Report { rows: ROWS, has_workers: true, indexes: 2 };

/// The same, where the sync worker reads the rows itself.
pub const ALONE: Report = Report { has_workers: false, ..UNHINDERED };

/// A subscriber that copies even the smallest table in parallel.
pub fn splitting() -> Config {
    Config::preloaded().set("parallel_apply.min_parallel_copy_size", 0)
}

pub struct Rig {
    pub subscription: Subscription,
    pub subscriber: Node,
    pub publisher: Node,
}

impl Rig {
    /// With `disable_on_error`, so that no error is made good by another attempt.
    pub fn start() -> Self {
        Self::with(streaming_publisher(), splitting(), "disable_on_error = true")
    }

    /// Subscribes to the tables of [`with_items`], as the publisher's role `sender`.
    pub fn with(publisher: Config, subscriber: Config, parameters: &str) -> Self {
        // Autovacuum takes locks, and analyzes, at times of its own.
        let pair = with_items(Pair::with(publisher, subscriber.set("autovacuum", "off")));
        pair.publisher.execute("CREATE ROLE sender LOGIN SUPERUSER PASSWORD 'sesame'");
        pair.subscriber.execute("INSERT INTO item VALUES (0)");
        let subscription = pair
            .subscription()
            .publication("FOR TABLE item, other")
            .conninfo("user=sender password=sesame")
            .with("copy_data = false")
            .with(parameters)
            .create();
        Self { subscription, subscriber: pair.subscriber, publisher: pair.publisher }
    }

    /// Creates `table` on both, with two indexes, and fills it on the publisher.
    pub fn create_table(&self, table: &str) {
        for node in [&self.publisher, &self.subscriber] {
            node.execute(&format!(
                "CREATE TABLE {table} (id int PRIMARY KEY, val int, body text);
                 CREATE INDEX ON {table} (val)"
            ));
        }
        self.fill(table);
    }

    pub fn fill(&self, table: &str) {
        self.publisher.execute(&format!(
            "INSERT INTO {table} SELECT g, g % 100, md5(g::text) FROM generate_series(1, {ROWS}) g"
        ));
    }

    pub fn start_copy(&self, tables: &str) {
        self.publisher.execute(&format!("ALTER PUBLICATION sub ADD TABLE {tables}"));
        self.subscription.alter("REFRESH PUBLICATION");
    }

    /// Starts to copy `table`, and returns a process that is held at `point`.
    pub fn start_copy_until(&self, table: &str, point: &str) -> u32 {
        self.hold_at(point);
        self.start_copy(table);
        self.held_at(point, 1)[0]
    }

    /// Lets a copy that is held go on to `point`, and returns a process that is held there.
    pub fn advance_to(&self, point: &str) -> u32 {
        self.hold_at(point);
        self.held_at(point, 1)[0]
    }

    /// Later points are set too, since a process takes in a new setting only while it is held.
    pub fn hold_at(&self, point: &str) {
        let points = POINTS.iter().skip_while(|earlier| **earlier != point);
        let holds: Vec<_> = points.map(|point| format!("{point}=hold")).collect();
        self.set("parallel_apply.failpoints", &holds.join(", "));
    }

    pub fn release(&self) {
        self.set("parallel_apply.failpoints", "");
    }

    pub fn set(&self, name: &str, value: &str) {
        self.subscriber.set(name, value);
        self.subscriber.reload();
    }

    /// Waits until at least `count` processes that are still alive have been held at `point`.
    #[track_caller]
    pub fn held_at(&self, point: &str, count: usize) -> Vec<u32> {
        wait_for(&format!("{count} held at {point}"), || {
            let alive = self.subscriber.try_query("SELECT pid FROM pg_stat_activity");
            let alive = alive.map_err(|error| error.to_string())?;
            let lines = self.log().lines_with(&format!("failpoint {point}=hold reached"));
            let is_held = |pid: &&str| lines.iter().any(|line| line.contains(&format!("[{pid}]")));
            let held: Vec<_> = alive.lines().filter(is_held).flat_map(str::parse).collect();
            if held.len() >= count { Ok(held) } else { Err(format!("{held:?}")) }
        })
    }

    /// The process id of the one sync worker.
    #[track_caller]
    pub fn sync_worker(&self) -> u32 {
        self.subscriber.value("SELECT pid FROM pg_stat_subscription WHERE relid IS NOT NULL")
    }

    pub fn log(&self) -> &Log {
        self.subscriber.log()
    }

    /// Fails unless `table` becomes ready, with the publisher's rows, and its copy leaves nothing.
    #[track_caller]
    pub fn assert_copied(&self, table: &str) {
        wait_for_copies(&self.subscription);
        self.subscription.wait_for_catch_up();
        assert_same_tables(&self.publisher, &self.subscriber, &[table]);
        wait_for_no_leftovers(&self.subscription);
    }

    /// Releases the copy of `table`, and fails unless the extension completes it.
    #[track_caller]
    pub fn finish(&self, table: &str) -> Report {
        self.release();
        self.assert_copied(table);
        Report::of(self.log(), table)
    }
}

/// [`Subscription::wait_for_sync`], which fails at once if `disable_on_error` trips.
#[track_caller]
pub fn wait_for_copies(subscription: &Subscription) {
    let is_enabled = subscription.select("subenabled", "pg_subscription");
    subscription.subscriber.wait_until(&format!(
        "SELECT bool_and(srsubstate = 'r') OR NOT ({is_enabled}) FROM pg_subscription_rel"
    ));
    assert_eq!(subscription.subscriber.query(&is_enabled), "t", "disable_on_error has tripped");
}
