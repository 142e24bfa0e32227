//! The steps that all kinds of change share, each with what it means to the attempt.

use schedule::Event;

use super::attempt::Attempt;
use super::conflict::{Conflict, Finding, Stop};
use super::known::LocalTable;
use super::referee::Referee;
use crate::failpoint;
use crate::log_table::Heading;
use crate::pg::error::Report;
use crate::pg::invalidation::Source;
use crate::table::{Incoming, Leaf, Row, Side, Table};

/// Makes one change to an open table.
pub struct RowWriter<'a> {
    pub attempt: &'a mut Attempt,
    pub table: &'a Table<'a>,
    pub local: &'a LocalTable,
    /// Whether the change stands in for others, whose conflicts would go unreported.
    pub is_folded: bool,
    /// `None` for inserts that have waited in a batch.
    pub sent: Option<pgoutput::Change<'a>>,
}

impl<'a> RowWriter<'a> {
    pub fn new(attempt: &'a mut Attempt, table: &'a Table<'a>, local: &'a LocalTable) -> Self {
        Self { attempt, table, local, is_folded: false, sent: None }
    }

    /// Takes a row in the table's format as far as it goes before being stored, unless a trigger
    /// cancels the insert.
    #[inline]
    pub fn prepare_insert(&mut self, row: Row<'a>) -> Option<(Leaf<'a>, Row<'a>)> {
        let leaf = self.route(row);
        let row = leaf.convert(Side::New, row);
        leaf.prepare_insert(row).then_some((leaf, row))
    }

    /// A version that wins over the change is not waited for: whatever replaces it is later still.
    #[inline]
    pub fn find(&mut self, leaf: Leaf<'a>, search: Row<'a>) -> Option<Row<'a>> {
        let referee = Referee::of(self.attempt);
        let wins =
            |row: Row<'_>| leaf.foreign_stamp(row).is_some_and(|by| referee.is_sure_to_lose(by));
        self.attempt.believe(|| leaf.find(search, wins), Option::is_none)
    }

    /// The leaf in which to look for a row, and the row in its format.
    #[inline]
    pub fn aim(&mut self, row: Row<'a>) -> (Leaf<'a>, Row<'a>) {
        let leaf = self.route(row);
        leaf.require_searchable();
        (leaf, leaf.convert(Side::Old, row))
    }

    #[inline]
    fn route(&mut self, row: Row<'_>) -> Leaf<'a> {
        let leaf = self.table.route(row);
        failpoint::may_invalidate("after_route");
        // A partition is locked only now, and so may have been altered since it was described.
        let may_differ = || {
            self.table.is_partitioned()
                && self.local.validity.predates(Source::Relation(leaf.relid()))
        };
        let has_new_trigger = leaf.has_triggers() && self.local.triggers.is_none();
        if !self.local.is_serial && (has_new_trigger || may_differ()) {
            self.attempt.meet(Event::NeedsOrder, "a partition has been altered");
        }
        leaf
    }

    #[inline]
    pub fn decode(&self, side: Side, incoming: Incoming<'_>) -> Row<'a> {
        self.table.decode(side, incoming, &self.attempt.location.column)
    }

    pub fn report(&mut self, conflict: Conflict<'_>) {
        let finding = self.describe(conflict);
        self.attempt.report(finding, self.is_folded);
        // A rollback takes it out again, so it need not be held back.
        if let Some(logbook) = &self.attempt.logbook {
            let entry = conflict.entry(&self.local.remote.relation(), self.sent.map(|it| it.row));
            logbook.with(|log| log.add(&self.heading(conflict), &entry));
        }
    }

    /// Stops apply at a conflict, with `instead` as the error if given.
    pub fn fail(&mut self, conflict: Conflict<'_>, instead: Option<Report>) -> ! {
        self.attempt.stop = self.attempt.logbook.is_some().then(|| Stop {
            heading: self.heading(conflict),
            entry: conflict
                .entry(&self.local.remote.relation(), self.sent.map(|it| it.row))
                .into_owned(),
        });
        self.describe(conflict).raise(self.attempt.slot(), instead)
    }

    fn heading(&self, conflict: Conflict<'_>) -> Heading<'static> {
        let location = &self.attempt.location;
        Heading {
            transaction: location.transaction.get(),
            position: self.sent.map(|_| location.position.get()),
            conflict: Some((conflict.kind, conflict.outcome)),
            is_lost_write: conflict.is_lost_write(self.attempt.resolution()),
            ..Heading::default()
        }
    }

    fn describe(&self, conflict: Conflict<'_>) -> Finding {
        conflict.describe(&self.attempt.view, self.attempt.location.transaction.get())
    }
}
