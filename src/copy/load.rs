//! Gets all rows of one table into it, and then its indexes up to date.

use std::iter::Peekable;
use std::time::{Duration, Instant};

use super::crew::{Crew, Event};
use super::message::Setup;
use super::parts::{PLANNER_SETTINGS, Parts};
use super::remote::{self, Remote, Size};
use super::statement::{Statement, refusal};
use super::{indexes, progress, room};
use crate::failpoint;
use crate::pg::copy::{Batch, Layout, Loader, Parser, Rows, Source, Table};
use crate::pg::error::{Level, Report};
use crate::pg::subscription::{self, Subscription};
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{SqlState, process, query};
use crate::settings::Settings;
use crate::shared::copies::{Limit, Stage};

/// A firewall may drop a connection that is silent for long.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// A connection on which stock's copy would be busy is idle here at times.
const NEVER_IDLE: &str =
    "SELECT set_config(name, '0', name <> 'idle_session_timeout') FROM pg_settings
    WHERE name IN ('idle_in_transaction_session_timeout', 'idle_session_timeout')";

/// A table that is just large enough is split into at most this many parts.
const PARTS_OF_SMALLEST: u64 = 8;
const PAGE_BYTES: u64 = 8192;

/// What a sort takes for each row of an index with a short key.
const SORT_BYTES_PER_ROW: u64 = 56;

pub struct Job<'a> {
    pub subscription: Subscription,
    pub settings: Settings,
    pub table: &'a Table,
    /// The sync worker's own connection, which has the slot's snapshot.
    pub source: &'a Source,
    pub statement: Statement,
    pub remote: Remote,
    pub layout: Layout,
    pub size: Size,
}

pub struct Outcome {
    pub workers: usize,
    /// How many were built after the rows.
    pub indexes: usize,
}

type Statements = Peekable<Box<dyn Iterator<Item = Text>>>;

impl Job<'_> {
    pub fn run(&self) -> Outcome {
        let began = Instant::now();
        let mut loader = Loader::open(self.table, &self.layout.columns, self.memory(4 << 20));
        self.ask(NEVER_IDLE);
        let (workers, mut parts) = self.split();
        let workers =
            if workers > 0 { self.read_with(workers, &mut parts, &mut loader) } else { 0 };
        if workers == 0 {
            self.read_alone(&mut loader);
        }
        // The publisher need not keep its snapshot and its locks for the index builds.
        if let Err(reason) = self.source.run("COMMIT") {
            let message = text!["table copy could not finish transaction on publisher: ", reason];
            Report::new(SqlState::ERRCODE_CONNECTION_FAILURE, message).raise();
        }
        progress::update(|status| (status.stage, status.workers) = (Stage::Indexing, 0));
        Outcome { workers, indexes: indexes::complete(loader, self.table, began.elapsed()) }
    }

    /// For the queues, and as much again for staged rows. All of a subscription's copies together
    /// take at most a quarter of `memory_limit`, which apply leaves for what is in flight.
    fn memory(&self, most: usize) -> usize {
        (self.settings.memory_limit / 8 / subscription::max_sync_workers().max(1)).min(most)
    }

    /// How many copy workers to start, and the statements for them.
    fn split(&self) -> (usize, Statements) {
        let Self { statement, remote, settings, .. } = self;
        let least_pages = settings.min_parallel_copy_size / PARTS_OF_SMALLEST / PAGE_BYTES;
        // Few pages can point to many TOAST values.
        let pages: u64 = remote.leaves.iter().map(|leaf| leaf.pages).sum();
        let least_pages = least_pages * pages / (self.size.bytes / PAGE_BYTES).max(1);
        let (version, is_binary) = (self.source.major_version(), self.layout.is_binary);
        let split =
            |workers| Parts::split(statement, remote, version, workers, least_pages, is_binary);

        let most = if remote.may_share { settings.workers.min(settings.max_workers) } else { 0 };
        let wanted = most.min(split(most.max(1)).map_or(1, |parts| parts.len()));
        let (workers, limit) = room::for_workers(wanted, &self.subscription, remote);
        progress::update(|status| status.limit = limit);
        let parts: Box<dyn Iterator<Item = Text>> =
            match (workers > 1).then(|| split(workers)).flatten() {
                Some(parts) => Box::new(parts),
                None => Box::new([statement.whole(is_binary)].into_iter()),
            };
        (workers, parts.peekable())
    }

    /// Returns how many workers have read a part. Unless that is none, they have read all.
    fn read_with(&self, workers: usize, parts: &mut Statements, loader: &mut Loader<'_>) -> usize {
        let queue_bytes = (self.memory(workers << 20) / workers).max(64 << 10);
        let mut crew = Crew::start(&self.setup(), workers, queue_bytes);
        if crew.len() < workers {
            progress::update(|status| {
                status.limit = Some(room::lack_of_slots(workers - crew.len()))
            });
        }
        let (mut reading, mut asked_at) = (0, Instant::now());
        while crew.reading() > 0 || crew.len() > 0 && parts.peek().is_some() {
            let has_news = crew.poll(parts, |event| match event {
                Event::Rows(rows) => self.store(rows, loader),
                Event::Dropout(report) => self.go_on_without(report),
                Event::Lost => self.start_again("a copy worker was stopped"),
            });
            if reading != crew.reading() {
                reading = crew.reading();
                progress::update(|status| status.workers = reading);
            }
            if asked_at.elapsed() >= KEEPALIVE {
                self.ask("SELECT 1");
                asked_at = Instant::now();
            }
            if !has_news {
                wait::wait(WaitEvent::CopyRows, KEEPALIVE);
            }
        }
        let used = crew.used;
        assert!(used == 0 || parts.peek().is_none(), "a worker reads until no part is left");
        crew.dismiss();
        used
    }

    fn setup(&self) -> Setup {
        let exported = self.source.rows("SELECT pg_export_snapshot()").and_then(remote::one);
        let [snapshot] = exported.unwrap_or_else(|reason| self.refuse(&reason));
        let started_at = query::literal(&self.remote.started_at);
        let is_same = text!["extract(epoch FROM pg_postmaster_start_time())::text = ", started_at];
        let preamble = vec![
            text!["BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ"],
            text!["SET TRANSACTION SNAPSHOT ", query::literal(&snapshot)],
            text!["SELECT ", remote::assertion(&is_same, "this is another server")],
            text![NEVER_IDLE],
            text![PLANNER_SETTINGS],
            // DDL that waits for the sync worker's lock would have this one wait for it in turn.
            text!["SET LOCAL lock_timeout = '1s'"],
            remote::lock(&self.statement),
            text!["SET LOCAL lock_timeout TO DEFAULT"],
        ];
        Setup {
            database: self.subscription.database,
            subscription: self.subscription.oid,
            owner: self.subscription.owner,
            relid: self.table.relid(),
            label: self.statement.label.clone(),
            preamble,
            layout: self.layout.clone(),
        }
    }

    fn read_alone(&self, loader: &mut Loader<'_>) {
        let (statement, mut batch) =
            (self.statement.whole(self.layout.is_binary), Batch::default());
        let mut parser = Parser::start(self.table, self.source, &statement, &self.layout)
            .unwrap_or_else(|reason| self.refuse(&reason));
        while let Some(rows) = parser.next(&mut batch) {
            self.store(rows, loader);
        }
    }

    fn store(&self, rows: Rows<'_>, loader: &mut Loader<'_>) {
        let Ok(count) = loader.store(rows) else {
            self.start_again("a partition has been attached or altered")
        };
        progress::count_rows(count);
        let mut rows_to_sort = loader.most_rows_to_sort();
        if rows_to_sort > 0 && !self.table.is_partitioned() && self.statement.filter.is_none() {
            rows_to_sort = rows_to_sort.max(self.size.rows.unwrap_or_default());
        }
        progress::update(|status| status.sort_bytes = rows_to_sort * SORT_BYTES_PER_ROW);
        failpoint::reach("copy_rows");
    }

    fn go_on_without(&self, report: Option<Box<Report>>) {
        progress::update(|status| status.limit = status.limit.or(Some(Limit::Publisher)));
        let message = text![
            "parallel_apply is copying table \"",
            self.statement.label,
            "\" with one copy worker fewer"
        ];
        let reason = report.map_or_else(|| text!["it was stopped"], |report| report.message);
        Report::plain(message)
            .detail(text!["The worker could not begin: ", reason])
            .log(Level::Log);
    }

    /// An error would trip `disable_on_error`, where stock's copy would have gone on.
    fn start_again(&self, reason: &str) -> ! {
        let message = text![
            "parallel_apply will start the copy of table \"",
            self.statement.label,
            "\" again, because ",
            reason
        ];
        Report::plain(message).log(Level::Log);
        process::exit()
    }

    fn ask(&self, sql: &str) {
        self.source.run(sql).unwrap_or_else(|reason| self.refuse(&reason));
    }

    fn refuse(&self, reason: &Text) -> ! {
        refusal(&self.statement.label, reason).raise()
    }
}
