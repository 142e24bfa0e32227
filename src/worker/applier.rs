//! Applies changes in a local transaction: opens the table of each, and hands it the row.

use pgoutput::{Change, ChangeKind, Finish, Relation};
use schedule::{Event, Triggers};

use super::attempt::Attempt;
use super::doubts::Doubted;
use super::known::LocalTable;
use super::scout::Upcoming;
use super::state::Worker;
use super::tables::OpenTables;
use super::{locking, rows};
use crate::failpoint;
use crate::log_table::Entry;
use crate::pg::transaction::{Open, Snapshot, Transaction};
use crate::pg::{invalidation, locks, memory, signals, xact};
use crate::shared::record::{Record, TableVersion, records};
use crate::table::{self, Purpose};

/// A table, with its TOAST table and the index of that, stays locked until the commit.
const LOCKS_PER_TABLE: usize = 3;

/// It has tables open, and so is [finished](Self::finish) before a commit or a savepoint, or else
/// dropped before the abort.
pub struct Applier<'x> {
    worker: &'x mut Worker,
    transaction: &'x Transaction,
    tables: OpenTables<'x>,
}

impl<'x> Applier<'x> {
    pub fn new(worker: &'x mut Worker, transaction: &'x Transaction) -> Self {
        Self { tables: OpenTables::new(transaction, &mut worker.kept), worker, transaction }
    }

    pub fn finish(mut self) {
        if !self.worker.attempt.doubts.is_empty() {
            self.settle_doubts();
        }
        self.close_tables();
        self.tables.retire(&mut self.worker.kept);
    }

    #[inline]
    pub fn attempt(&mut self) -> &mut Attempt {
        &mut self.worker.attempt
    }

    /// Applies the whole records that `bytes` start with, up to the end of the transaction. Returns
    /// that, if it is among them.
    pub fn apply_records(&mut self, bytes: &mut &[u8]) -> Option<Finish> {
        while let Some(record) = Record::read(bytes) {
            if let Record::Finish(finish) = record {
                return Some(finish);
            }
            self.apply(&record);
            self.look_ahead(|| records(bytes).filter_map(|record| record.change()));
        }
        None
    }

    /// Call it after each change, with those that follow and are at hand.
    #[inline]
    pub fn look_ahead<'a, I: Iterator<Item = Upcoming<'a>>>(
        &mut self,
        upcoming: impl FnOnce() -> I,
    ) {
        let Worker { attempt, known, scout, tally, .. } = self.worker;
        if attempt.lookahead.advance() && !tally.is_left_out() {
            scout.review(attempt, known, upcoming());
        }
    }

    /// Applies a record from inside a transaction.
    #[inline]
    pub fn apply(&mut self, record: &Record<'_>) {
        match *record {
            Record::Table { declared, relation } => self.worker.known.declare(declared, relation),
            Record::Change { table, kind, body } => self.change(table, kind, body, 0),
            Record::Truncate { restart_identity, ref tables } => {
                self.truncate(tables, restart_identity)
            }
            Record::Begin(begin) => {
                assert!(self.tables.is_empty(), "a transaction begins before its changes");
                self.worker.begin(self.transaction, begin);
            }
            Record::Subtransaction(_) | Record::Abort(_) | Record::Finish(_) => {}
        }
    }

    /// Applies a change that stands in for `folded` earlier ones.
    pub fn change(&mut self, version: TableVersion, kind: ChangeKind, body: &[u8], folded: u32) {
        let change = Change::parse(kind, body).expect("the scanner has checked it");
        if self.worker.tally.is_left_out() {
            return self.store(version, |relation| Entry::change(relation, &change.row));
        }
        self.worker.attempt.location.position.update(|position| position + 1);
        signals::check_for_interrupts();
        memory::check();
        let open = self.worker.attempt.open(self.transaction);
        failpoint::may_invalidate("before_change");
        // Stock apply hears of changes as it locks the indexes again, which an open table does not.
        invalidation::accept();
        let Some(position) = self.open_table(open, version, &change) else { return };
        let Worker { attempt, tally, .. } = self.worker;
        let local = &*self.tables.get(position).local;
        let LocalTable { relid, triggers, is_as_scheduled, needs_own_commits, .. } = *local;
        let runs_queries = local.runs_queries();
        if runs_queries {
            attempt.meet(Event::NeedsTurn, "the table cannot be changed ahead of the commit");
        }
        if !is_as_scheduled {
            attempt.meet(Event::StalePlan, "the table was altered after it was scheduled");
        }
        if needs_own_commits {
            attempt.meet(Event::NeedsOwnCommit, "another subscription has the table too");
        }
        if triggers == Some(Triggers::Ordered) {
            attempt.await_triggers_turn();
        }

        if runs_queries {
            xact::begin_statement();
        }
        // As under stock, such code is later than the transactions before it, and sees them.
        if runs_queries && attempt.began_ahead {
            if !std::mem::replace(&mut tally.has_run_queries, true) {
                xact::renew_start_time();
            }
            self.tables.renew_snapshot();
        }
        self.tables.keep_order(attempt, position, kind);
        attempt.me.set_position(attempt.location.transaction.get().xid, relid);
        self.tables.write(attempt, position, kind, |writer| {
            writer.local.with_change(&change, |change| writer.apply(change, folded > 0));
        });
        tally.changes += 1 + u64::from(folded);
        tally.folded += u64::from(folded);
        failpoint::may_invalidate("after_change");
        if runs_queries {
            self.close_tables();
        }
    }

    fn settle_doubts(&mut self) {
        let doubts = std::mem::take(&mut self.worker.attempt.doubts);
        doubts.for_each(|Doubted { doubt, position, table, change }| {
            signals::check_for_interrupts();
            if doubts.is_void(self.worker.known.remote(table).id, position) {
                return;
            }
            self.worker.attempt.location.position.set(position);
            let open = self.worker.attempt.open(self.transaction);
            let Some(place) = self.open_table(open, table, &change) else { return };
            let runs_queries = self.tables.get(place).local.runs_queries();
            if runs_queries {
                xact::begin_statement();
            }
            let (attempt, kind) = (&mut self.worker.attempt, change.row.kind());
            self.tables.write_all_staged(attempt);
            self.tables.write(attempt, place, kind, |writer| {
                writer.local.with_change(&change, |change| writer.settle(doubt, change));
            });
            if runs_queries {
                self.close_tables();
            }
        });
    }

    fn store<'a>(&mut self, version: TableVersion, entry: impl FnOnce(&Relation<'_>) -> Entry<'a>) {
        let Worker { attempt, known, tally, .. } = self.worker;
        if let Some(aside) = &mut tally.aside {
            aside.add(attempt, known, version, entry);
        }
    }

    /// Finds the row of an update or a delete, so that it is at hand when the change is made.
    pub fn look_up(&mut self, version: TableVersion, kind: ChangeKind, body: &[u8]) {
        signals::check_for_interrupts();
        let open = self.worker.attempt.open(self.transaction);
        let change = Change::parse(kind, body).expect("the scanner has checked it");
        let Some(position) = self.open_table(open, version, &change) else { return };
        let local = &self.tables.get(position).local;
        if local.is_as_scheduled && local.is_inert && !local.runs_queries() {
            let attempt = &mut self.worker.attempt;
            self.tables.write(attempt, position, kind, |writer| {
                writer.local.with_change(&change, |change| writer.look_up(change));
            });
        }
    }

    pub fn write_staged(&mut self) {
        self.tables.write_all_staged(&mut self.worker.attempt);
    }

    /// Writes what is staged, and fires AFTER triggers.
    pub fn close_tables(&mut self) {
        let Worker { attempt, kept, tally, .. } = self.worker;
        if attempt.job().is_following() {
            tally.written.extend(self.tables.leaves());
        }
        self.tables.close_all(attempt, kept);
    }

    /// Returns the table's position among those that are open, unless the change is not for apply
    /// to make.
    #[inline]
    fn open_table(
        &mut self,
        open: Open<'x>,
        version: TableVersion,
        change: &Change<'_>,
    ) -> Option<usize> {
        if self.tables.is_due_for_closing() {
            self.close_tables();
        }
        let resolution = self.worker.attempt.resolution();
        let update = rows::updated_values(&change.row, resolution);
        if let Some(position) = self.tables.position(version) {
            let (known, attempt) = (self.tables.get(position), &self.worker.attempt);
            let suits = |change: &Change<'_>| {
                rows::updated_values(&change.row, resolution).is_none_or(|it| known.table.suits(it))
            };
            if known.local.readiness.covers(attempt.location.transaction.get().final_lsn)
                && (!known.table.computes_columns() || known.local.with_change(change, suits))
            {
                return Some(position);
            }
        }
        if self.tables.has_open(self.worker.known.remote(version).id) {
            self.close_tables();
        }
        let Worker { attempt, known, tally, .. } = self.worker;
        let locks = tally.written.len() * LOCKS_PER_TABLE * attempt.view.settings.workers;
        if locks > locks::budget() as usize {
            attempt.meet(Event::NeedsTurn, "the transaction locks many tables");
        }
        attempt.location.at(change.row.kind().name(), None);
        // Finding the table is the subscription owner's business.
        self.tables.run_as(None);
        let (local, target) = locking::lock(attempt, known, open, version, Purpose::Rows)?;
        if self.tables.is_in_the_way(&local) {
            self.close_tables();
        }
        Some(self.tables.add(local, target, update, &mut self.worker.kept))
    }

    fn truncate(&mut self, versions: &[TableVersion], restart_identity: bool) {
        if self.worker.tally.is_left_out() {
            let entry = |relation: &Relation<'_>| Entry::truncate(relation, restart_identity);
            return versions.iter().for_each(|version| self.store(*version, entry));
        }
        self.worker.attempt.location.position.update(|position| position + versions.len() as u64);
        self.worker.attempt.meet(Event::NeedsOrder, "the transaction truncates a table");
        let open = self.worker.attempt.open(self.transaction);
        self.close_tables();
        let Worker { attempt, known, tally, .. } = self.worker;
        attempt.location.at("TRUNCATE", None);
        for version in versions {
            attempt
                .doubts
                .note_truncate(known.remote(*version).id, attempt.location.position.get());
        }
        xact::begin_statement();
        let snapshot = Snapshot::take(open);
        let lock = |version: &_| locking::lock(attempt, known, open, *version, Purpose::Truncate);
        let targets = versions.iter().filter_map(lock).map(|(_, target)| target).collect();
        let as_table_owner = !attempt.view.subscription.run_as_owner;
        table::truncate(&snapshot, targets, restart_identity, as_table_owner);
        snapshot.release();
        tally.changes += 1;
    }
}
