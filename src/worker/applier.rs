//! Applies changes in a local transaction, and recovers when that fails.

use std::rc::Rc;
use std::time::{Duration, Instant};

use hashbrown::HashSet;
use pgoutput::{Change, ChangeKind, Lsn};
use schedule::failure::Response;
use schedule::resolution::Resolution;
use schedule::{Event, Job, Task};

use super::attempt::Attempt;
use super::known::{KnownTables, LocalTable};
use super::rows::RowWriter;
use super::tables::{OpenTable, Tables};
use crate::failpoint;
use crate::pg::compat::OnTimeout;
use crate::pg::error::{self, Level, Report};
use crate::pg::executor::{self, Leaf, Snapshot, Target};
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{Oid, compat, invalidation, memory, origin, process, signals, xact};
use crate::shared::pool::WorkerState;
use crate::shared::record::{Begin, Record, TableVersion};

/// How long [`Response::RedoAfterPause`] pauses.
const REDO_PAUSE: Duration = Duration::from_millis(250);

/// What the open local transaction holds.
#[derive(Default)]
pub struct Local {
    pub is_open: bool,
    /// The transaction is the one that `ALTER SUBSCRIPTION ... SKIP` names.
    pub is_skipped: bool,
    pub changes: u64,
    pub folded: u64,
    /// The position of the open table that the last change went to.
    last_table: Option<usize>,
    /// For an open stream, whose locks the leader cannot count: the tables that it has written to.
    pub written: HashSet<Oid>,
}

pub struct Applier {
    pub attempt: Attempt,
    pub local: Local,
    /// The end of the commit record with which the last turn ended, if it wrote one.
    pub last_commit: Option<Lsn>,
    pub(super) known: KnownTables,
    pub(super) tables: Tables,
    origin_name: Rc<Text>,
}

impl Applier {
    pub fn new(attempt: Attempt) -> Self {
        let origin_name = Rc::new(origin::name_for(attempt.view.subscription.oid));
        let (local, known, tables) = Default::default();
        Self { attempt, local, last_commit: None, known, tables, origin_name }
    }

    pub fn begin_job(&mut self) {
        self.attempt.begin_job();
        self.known.begin_job();
    }

    /// Has `perform` make each attempt that `job` asks for. A real error ends the session, and the
    /// process.
    pub fn run(&mut self, job: Job, mut perform: impl FnMut(&mut Self, Task)) {
        self.attempt.take(job);
        while let Some(task) = self.attempt.next_task() {
            signals::reload_if_asked();
            self.refresh_view();

            let (location, origin_name) =
                (Rc::clone(&self.attempt.location), Rc::clone(&self.origin_name));
            let result = error::catch(|| {
                self.attempt.start();
                error::with_context(|| location.describe(&origin_name), || perform(self, task));
            });
            self.attempt.allow_yield(false);
            location.nowhere();
            if let Err(report) = result {
                self.recover(&report);
            }
        }
    }

    fn recover(&mut self, report: &Report) {
        self.roll_back();
        let response = self.attempt.failed(report.kind());
        match response {
            Response::Discard => return,
            Response::Restart | Response::Raise => {
                self.attempt
                    .session
                    .fail(report, self.attempt.location.transaction.get().final_lsn);
                process::exit();
            }
            Response::RedoAndBlame => {
                self.attempt.me.table().into_iter().for_each(|table| self.attempt.me.blame(table));
            }
            Response::Redo | Response::RedoAfterPause => {}
        }
        self.note_retry(report);
        failpoint::reach("mid_retry");
        let began = Instant::now();
        while response == Response::RedoAfterPause && began.elapsed() < REDO_PAUSE {
            wait::wait(WaitEvent::Dependency, REDO_PAUSE);
        }
    }

    fn refresh_view(&mut self) {
        invalidation::accept();
        if self.attempt.view.refresh() {
            self.tables.forget_privileges();
        }
    }

    pub fn roll_back(&mut self) {
        self.attempt.allow_yield(false);
        failpoint::reach("in_abort");
        xact::abort();
        // The abort has freed what was open, and may have left half made what was on the shelf.
        self.tables = Tables::default();
        self.local = Local::default();
        self.attempt.me.set_awaited(None);
        self.attempt.enter(WorkerState::Applying);
    }

    fn note_retry(&self, report: &Report) {
        self.attempt.slot().counters.retries.add(1);
        let message =
            text!["parallel_apply worker will redo its work in commit order: ", report.message];
        Report { context: report.context.clone(), ..Report::plain(message) }.log(Level::Debug);
    }

    /// Starts on one of the publisher's transactions.
    pub fn begin(&mut self, begin: Begin) {
        self.attempt.location.transaction.set(begin);
        self.attempt.location.at("BEGIN", None);
        self.attempt.me.set_position(begin.xid, Oid::INVALID);
        let skip_lsn = self.attempt.view.subscription.skip_lsn;
        if skip_lsn.is_valid() {
            self.attempt.meet(Event::NeedsOrder, "a transaction is to be skipped");
            // The transaction that this one has just waited for may have used it up.
            self.refresh_view();
            self.local.is_skipped = self.attempt.view.subscription.skip_lsn == begin.final_lsn
                && begin.final_lsn.is_valid();
            if self.local.is_skipped {
                Report::plain(text![
                    "logical replication starts skipping transaction at LSN ",
                    begin.final_lsn
                ])
                .log(Level::Log);
            }
        }
        if self.attempt.resolution() == Resolution::LastUpdateWins {
            self.attempt.meet(Event::NeedsCommitTime, "conflicts are resolved by commit time");
            self.await_clock(begin);
        }
    }

    /// Whatever is written locally after this transaction must count as later than it.
    fn await_clock(&mut self, begin: Begin) {
        if process::now() > begin.time {
            return;
        }
        self.attempt.enter(WorkerState::Clock);
        while process::now() <= begin.time {
            wait::wait(
                WaitEvent::ClockSkew,
                begin.time.since(process::now()).min(Duration::from_secs(1)),
            );
        }
        self.attempt.enter(WorkerState::Applying);
    }

    /// Applies a record from inside a transaction.
    #[inline]
    pub fn apply(&mut self, record: &Record<'_>) {
        match *record {
            Record::Table { declared, relation } => self.known.declare(declared, relation),
            Record::Change { table, kind, body } => self.change(table, kind, body, 0),
            Record::Truncate { restart_identity, ref tables } => {
                self.truncate(tables, restart_identity)
            }
            Record::Begin(begin) => self.begin(begin),
            Record::Subtransaction(_) | Record::Abort(_) | Record::Finish(_) => {}
        }
    }

    /// Applies a change that stands in for `folded` earlier ones.
    pub fn change(&mut self, version: TableVersion, kind: ChangeKind, body: &[u8], folded: u32) {
        if self.local.is_skipped {
            return;
        }
        signals::check_for_interrupts();
        memory::check();
        self.open_transaction();
        failpoint::may_invalidate("before_change");
        // Stock apply hears of changes as it locks the indexes again, which an open table does not.
        invalidation::accept();
        let change = Change::parse(kind, body).expect("the scanner has checked it");
        let Some(position) = self.open_table(version, &change) else { return };
        let LocalTable { relid, is_serial, is_as_scheduled, .. } =
            *self.tables.open[position].local;
        if is_serial {
            self.attempt.meet(Event::NeedsTurn, "the table cannot be changed ahead of the commit");
        }
        if !is_as_scheduled {
            self.attempt.meet(Event::StalePlan, "the table was altered after it was scheduled");
        }

        if is_serial {
            xact::begin_statement();
        }
        // Only a merged commit may write the rows of different tables out of order.
        let previous =
            self.local.last_table.replace(position).filter(|previous| *previous != position);
        if let Some(previous) = previous.filter(|_| !self.attempt.job().is_merged()) {
            self.write_staged(previous);
        }
        if kind != ChangeKind::Insert {
            self.write_staged(position);
        }
        self.attempt.me.set_position(self.attempt.location.transaction.get().xid, relid);
        self.writer(position, kind).apply(&change, folded > 0);
        self.local.changes += 1 + u64::from(folded);
        self.local.folded += u64::from(folded);
        failpoint::may_invalidate("after_change");
        if is_serial {
            self.close_tables();
        }
    }

    pub fn open_transaction(&mut self) {
        if !std::mem::replace(&mut self.local.is_open, true) {
            xact::begin();
            // Its time includes waits and other transactions, so only a redo can tell.
            if self.attempt.job().is_tentative() {
                compat::time_transaction(OnTimeout::Yield);
            }
        }
    }

    /// Becomes the user that the table's code runs as.
    #[inline]
    fn writer(&mut self, position: usize, kind: ChangeKind) -> RowWriter<'_> {
        let owner = self.tables.open[position].table.target.owner();
        self.attempt.location.at(kind.name(), None);
        self.tables.run_as((!self.attempt.view.subscription.run_as_owner).then_some(owner));
        let open = &self.tables.open[position];
        self.attempt.location.at(kind.name(), Some(&open.local.remote));
        RowWriter::new(&mut self.attempt, open)
    }

    #[inline]
    fn write_staged(&mut self, position: usize) {
        if self.tables.open[position].table.has_staged_rows() {
            self.writer(position, ChangeKind::Insert).write_staged();
        }
    }

    pub fn write_all_staged(&mut self) {
        (0..self.tables.open.len()).for_each(|position| self.write_staged(position));
    }

    /// Writes what is staged, and fires AFTER triggers.
    pub fn close_tables(&mut self) {
        self.write_all_staged();
        let has_triggers = |open: &OpenTable| open.table.leaves().any(Leaf::has_triggers);
        // A partition that has just been given a trigger leaves its events to the table on top.
        let may_keep = !self.tables.open.iter().any(has_triggers);
        while let Some(open) = self.tables.open.pop() {
            if has_triggers(&open) && !self.attempt.view.subscription.run_as_owner {
                self.tables.run_as(Some(open.table.target.owner()));
            }
            if self.attempt.job().is_following() {
                self.local.written.extend(open.table.leaves().map(Leaf::relid));
            }
            self.tables.close(open, may_keep);
        }
        self.tables.all_closed();
        self.local.last_table = None;
    }

    fn truncate(&mut self, versions: &[TableVersion], restart_identity: bool) {
        if self.local.is_skipped {
            return;
        }
        self.attempt.meet(Event::NeedsOrder, "the transaction truncates a table");
        self.open_transaction();
        self.close_tables();
        self.attempt.location.at("TRUNCATE", None);
        xact::begin_statement();
        let snapshot = Snapshot::take();
        let locked =
            versions.iter().filter_map(|version| self.lock(*version, Target::for_truncate));
        let targets = locked.map(|(_, target)| target).collect();
        executor::truncate(targets, restart_identity, !self.attempt.view.subscription.run_as_owner);
        snapshot.release();
        self.local.changes += 1;
    }
}
