//! Stores a transaction in the log in place of applying it.
//!
//! Its rows go into the local transaction that moves the origin past it, so it is stored exactly once.

use std::rc::Rc;

use hashbrown::HashMap;
use pgoutput::Relation;

use super::attempt::Attempt;
use super::known::KnownTables;
use super::logbook::Logbook;
use crate::failpoint;
use crate::log_table::{Entry, Heading, Writer};
use crate::pg::error::{Level, Report};
use crate::pg::text::text;
use crate::pg::transaction::Open;
use crate::pg::{SqlState, catalog, context, memory, signals};
use crate::shared::record::TableVersion;

pub struct Aside {
    logbook: Rc<Logbook>,
    /// All rows go into one table, whatever becomes of the option meanwhile.
    writer: Rc<Writer>,
    error: Report,
    changes: u64,
    /// Whether the changes of each table are for apply to make, and so to be stored.
    tables: HashMap<TableVersion, bool>,
}

impl Aside {
    /// For the transaction that has failed. Raises an error if it cannot be set aside after all.
    pub fn for_failure(attempt: &Attempt, _: Open<'_>, error: &Report) -> Self {
        let Some(aside) = Self::open(attempt, error.clone()) else { error.raise() };
        let limit = attempt.view.settings.max_set_aside;
        if aside.write(|log| log.has_reached(limit)) {
            let name = &attempt.view.subscription.name;
            let message = text!["subscription \"", name, "\" has too many transactions set aside"];
            Report::new(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, message)
                .detail(text!["The limit is ", limit, ", and another has failed: ", error.message, "."])
                .hint(
                    "Remove the cause, and call parallel_apply.replay() or parallel_apply.discard() \
                     for each. Or increase the option \"max_set_aside\".",
                )
                .raise();
        }
        attempt.stop.iter().for_each(|stop| aside.write(|log| stop.write(log, error)));
        aside
    }

    /// For the transaction that `ALTER SUBSCRIPTION ... SKIP` names, if there is a log.
    pub fn for_skip(attempt: &Attempt, _: Open<'_>) -> Option<Self> {
        let lsn = attempt.location.transaction.get().final_lsn;
        let error = match attempt.slot().failure().filter(|error| error.lsn == lsn) {
            Some(error) => error.report.get(),
            None => Report::plain("skipped by ALTER SUBSCRIPTION ... SKIP"),
        };
        Self::open(attempt, error)
    }

    fn open(attempt: &Attempt, error: Report) -> Option<Self> {
        let logbook = attempt.logbook.clone()?;
        Some(Self { writer: logbook.open()?, logbook, error, changes: 0, tables: HashMap::new() })
    }

    pub fn add<'a>(
        &mut self,
        attempt: &Attempt,
        known: &KnownTables,
        version: TableVersion,
        entry: impl FnOnce(&Relation<'_>) -> Entry<'a>,
    ) {
        signals::check_for_interrupts();
        memory::check();
        let (transaction, mut files) = (attempt.location.transaction.get(), None);
        let is_wanted = self.tables.entry(version).or_insert_with(|| {
            let local = known.look_for(version, attempt.view.subscription.oid);
            files = local.map(|(relid, _)| catalog::heap_files(relid));
            local.is_none_or(|(_, readiness)| readiness.covers(transaction.final_lsn))
        });
        if !*is_wanted {
            return;
        }
        self.changes += 1;
        let heading = Heading {
            transaction,
            position: Some(self.changes),
            conflict: None,
            is_lost_write: false,
            error: Some(&self.error),
            local_files: files.as_deref(),
        };
        let relation = known.remote(version).relation();
        context::with_scratch_memory(|| self.write(|log| log.add(&heading, &entry(&relation))));
        failpoint::reach("mid_set_aside");
    }

    /// Call it before the commit.
    pub fn finish(self, attempt: &Attempt) {
        if self.changes == 0 {
            return;
        }
        let lsn = attempt.location.transaction.get().final_lsn;
        self.write(|log| log.complete(lsn, self.changes));
        let name = &attempt.view.subscription.name;
        let message =
            text!["subscription \"", name, "\" is setting aside the transaction at LSN ", lsn];
        Report { code: self.error.code, ..Report::plain(message) }
            .detail(text!["It is kept in ", self.writer.log.name, ": ", self.error.message, "."])
            .hint("Apply it with parallel_apply.replay(), or give it up with parallel_apply.discard().")
            .log(Level::Warning);
    }

    fn write<T>(&self, body: impl FnOnce(&Writer) -> T) -> T {
        self.logbook.using(&self.writer, body)
    }
}
