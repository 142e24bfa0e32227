//! Gets all rows of one table into it, and then its indexes up to date.

use std::time::{Duration, Instant};

use super::crew::{Crew, Event};
use super::message::Setup;
use super::parts::{self, FIRST_WITH_RANGE_SCANS, Parts};
use super::remote::{self, PAGE_BYTES, Remote, Size, WalSenders};
use super::statement::{Statement, refusal};
use super::{indexes, progress, room};
use crate::failpoint;
use crate::pg::copy::{Batch, Layout, Loader, Parser, Rows, Source, Table};
use crate::pg::error::{Level, Report};
use crate::pg::subscription::{self, Subscription};
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{SqlState, process, query, xact};
use crate::settings::Settings;
use crate::shared::copies::{Limit, Stage};

/// How often to look for room for more workers. That also keeps a firewall from dropping the
/// connection as silent.
const SECOND_LOOK: Duration = Duration::from_secs(5);

/// Given the memory, staged rows may take this much, and so may each queue: enough for a worker to go on
/// while the writer waits for the disk.
const BUFFER_BYTES: usize = 4 << 20;
const LEAST_QUEUE_BYTES: usize = 64 << 10;

/// A table that is just large enough is split into at most this many parts.
const PARTS_OF_SMALLEST: u64 = 8;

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

impl Job<'_> {
    pub fn run(&self) -> Outcome {
        let began = Instant::now();
        let mut loader = Loader::open(self.table, &self.layout.columns, self.memory(BUFFER_BYTES));
        let workers = self.read_with_workers(&mut loader);
        if workers == 0 {
            self.read_alone(&mut loader);
        }
        // The publisher need not keep its snapshot and its locks for the index builds.
        if let Err(reason) = self.source.run("COMMIT") {
            let message = text!["table copy could not finish transaction on publisher: ", reason];
            Report::new(SqlState::ERRCODE_CONNECTION_FAILURE, message).raise();
        }
        let indexes = loader.close();
        progress::update(|status| status.stage = Stage::Indexing);
        let indexes = indexes::complete(&indexes, self.table, &self.subscription, began.elapsed());
        Outcome { workers, indexes }
    }

    /// For the queues, and as much again for staged rows. All of a subscription's copies together
    /// take at most a quarter of `memory_limit`, which apply leaves for what is in flight.
    fn memory(&self, most: usize) -> usize {
        (self.settings.memory_limit / 8 / subscription::max_sync_workers().max(1)).min(most)
    }

    /// `None` if the table is read whole.
    fn split(&self, workers: usize) -> Option<Parts> {
        let Self { statement, remote, settings, layout, .. } = self;
        let least_pages = settings.min_parallel_copy_size / PARTS_OF_SMALLEST / PAGE_BYTES;
        // Few pages can point to many TOAST values.
        let pages: u64 = remote.leaves.iter().map(|leaf| leaf.pages).sum();
        let least_pages = least_pages * pages / (self.size.bytes / PAGE_BYTES).max(1);
        let version = self.source.major_version();
        let split =
            || Parts::split(statement, remote, version, workers, least_pages, layout.is_binary);
        (workers > 1).then(split).flatten()
    }

    /// How many of `wanted` more workers there is room for.
    fn claim(&self, wanted: usize) -> usize {
        let senders = WalSenders::count(self.source).unwrap_or_else(|reason| self.refuse(&reason));
        if wanted == 0 {
            0
        } else {
            room::claim(wanted, &self.subscription, &self.settings, senders)
        }
    }

    /// Returns how many workers have read a part. Unless that is none, they have read all.
    fn read_with_workers(&self, loader: &mut Loader<'_>) -> usize {
        let most = self.settings.workers.min(self.settings.max_workers);
        let most = if self.remote.may_share { most } else { 0 };
        let mut wanted = most.min(self.split(most).map_or(1, |parts| parts.len()));
        let mut granted = self.claim(wanted);
        if granted == 0 {
            return 0;
        }
        if self.source.major_version() < FIRST_WITH_RANGE_SCANS {
            wanted = granted;
        }
        let parts = self.split(wanted);
        let queue_bytes = (self.memory(wanted * BUFFER_BYTES) / wanted).max(LEAST_QUEUE_BYTES);
        let mut crew = Crew::new(self.setup(parts.is_some()), queue_bytes);
        let whole = parts.is_none().then(|| self.statement.whole(self.layout.is_binary));
        let mut parts = parts.into_iter().flatten().chain(whole).peekable();

        let (mut shown, mut looked_at) = (None, Instant::now());
        loop {
            let missing = (0..std::mem::take(&mut granted)).filter(|_| !crew.grow()).count();
            if missing > 0 {
                progress::update(|status| status.limit = Some(room::lack_of_slots(missing)));
            }
            let (connecting, reading) = crew.census();
            if reading == 0 && (connecting == 0 || parts.peek().is_none()) {
                break;
            }
            if shown.replace((connecting, reading)) != shown {
                progress::update(|status| {
                    (status.workers_starting, status.workers) = (connecting, reading)
                });
            }
            let has_news = crew.poll(&mut parts, |event| match event {
                Event::Rows(rows) => self.store(rows, loader),
                Event::Dropout(report) => self.go_on_without(report),
                Event::Lost => self.start_again("a copy worker was stopped"),
            });
            if looked_at.elapsed() >= SECOND_LOOK {
                granted = self.claim(parts.peek().map_or(0, |_| wanted - crew.ever_started()));
                (shown, looked_at) = (None, Instant::now());
            } else if !has_news {
                wait::wait(WaitEvent::CopyRows, SECOND_LOOK);
            }
        }
        let used = crew.used;
        assert!(used == 0 || parts.peek().is_none(), "a worker reads until no part is left");
        crew.dismiss();
        progress::update(|status| (status.workers_starting, status.workers) = (0, 0));
        used
    }

    fn setup(&self, is_split: bool) -> Setup {
        let exported = self.source.rows("SELECT pg_export_snapshot()").and_then(remote::one);
        let [snapshot] = exported.unwrap_or_else(|reason| self.refuse(&reason));
        let started_at = query::literal(&self.remote.started_at);
        let is_same = text!["extract(epoch FROM pg_postmaster_start_time())::text = ", started_at];
        let mut preamble = vec![
            text!["BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ"],
            text!["SET TRANSACTION SNAPSHOT ", query::literal(&snapshot)],
            text!["SELECT ", remote::assertion(&is_same, "this is another server")],
            // DDL that waits for the sync worker's lock would have this one wait for it in turn.
            text!["SET LOCAL lock_timeout = '1s'"],
            remote::lock(&self.statement),
            text!["SET LOCAL lock_timeout TO DEFAULT"],
        ];
        preamble.extend(remote::never_idle(self.source));
        preamble.extend(parts::planner_settings(&self.statement).filter(|_| is_split));
        Setup {
            database: self.subscription.database,
            subscription: self.subscription.oid,
            owner: self.subscription.owner,
            run_as_owner: self.subscription.run_as_owner,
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
        // The one writer would otherwise wait for the disk each time that it reuses its buffers.
        xact::flush_in_background();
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

    fn refuse(&self, reason: &Text) -> ! {
        refusal(&self.statement.label, reason).raise()
    }
}
