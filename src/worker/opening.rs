//! Opens the table of a change, unless the change is not for apply to make.

use std::rc::Rc;

use pgoutput::{Change, RelationId};
use schedule::Event;

use super::applier::Applier;
use super::known::LocalTable;
use super::rows;
use crate::pg::error::{Level, Report};
use crate::pg::executor::Target;
use crate::pg::subscription::Readiness;
use crate::pg::text::text;
use crate::pg::{locks, query};
use crate::shared::record::TableVersion;

/// A table, with its TOAST table and the index of that, stays locked until the commit.
const LOCKS_PER_TABLE: usize = 3;

impl Applier {
    /// Returns the table's position among those that are open.
    #[inline]
    pub(super) fn open_table(
        &mut self,
        version: TableVersion,
        change: &Change<'_>,
    ) -> Option<usize> {
        if self.tables.is_due_for_closing() {
            self.close_tables();
        }
        let final_lsn = self.attempt.location.transaction.get().final_lsn;
        if let Some(position) = self.tables.position(version) {
            let open = &self.tables.open[position];
            let update = rows::updated_values(&change.row, self.attempt.resolution());
            if open.local.readiness.covers(final_lsn)
                && update.is_none_or(|update| open.table.suits(update))
            {
                return Some(position);
            }
        }
        if self.tables.has_open(self.known.id(version)) {
            self.close_tables();
        }
        if self.local.written.len() * LOCKS_PER_TABLE * self.attempt.view.settings.workers
            > locks::budget() as usize
        {
            self.attempt.meet(Event::NeedsTurn, "the transaction locks many tables");
        }
        self.attempt.location.at(change.row.kind().name(), None);
        let (local, target) = self.lock(version, Target::for_rows)?;
        if self.tables.is_in_the_way(&local) {
            self.close_tables();
        }
        Some(self.tables.add(local, target))
    }

    /// Locks a table, unless it is left to table sync or is not subscribed.
    pub(super) fn lock(
        &mut self,
        version: TableVersion,
        lock: fn(RelationId) -> Target,
    ) -> Option<(Rc<LocalTable>, Target)> {
        // Finding the table is the subscription owner's business.
        self.tables.run_as(None);
        let (local, target) = self.known.lock(version, &self.attempt.view.subscription, lock);
        if matches!(local.readiness, Readiness::From(_) | Readiness::Syncing) {
            self.attempt.meet(Event::NeedsTurn, "the table is being synchronised");
        }
        match local.readiness {
            readiness if readiness.covers(self.attempt.location.transaction.get().final_lsn) => {
                return Some((local, target));
            }
            Readiness::Unsubscribed if !local.has_warned.replace(true) => self.warn_of(&local),
            _ => {}
        }
        target.pass_over();
        None
    }

    /// Stock apply drops the changes of a table that is not subscribed without a word.
    fn warn_of(&self, unsubscribed: &LocalTable) {
        if !self.attempt.slot().is_first_to_warn_of(unsubscribed.relid) {
            return;
        }
        let (table, name) = (unsubscribed.remote.relation(), &self.attempt.view.subscription.name);
        Report::unfit(text![
            "logical replication target relation \"",
            table.namespace,
            ".",
            table.name,
            "\" is not part of subscription \"",
            name,
            "\""
        ])
        .detail("The publisher sends changes for it, which are not applied.")
        .hint(text![
            "Run ALTER SUBSCRIPTION ",
            query::identifier(name),
            " REFRESH PUBLICATION, which copies the table. If it has all its rows already, add ",
            "WITH (copy_data = false)."
        ])
        .log(Level::Warning);
    }
}
