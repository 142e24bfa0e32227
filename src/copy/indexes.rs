//! Brings the indexes up to date that were left out while the rows were stored.
//!
//! A rebuild needs stronger locks than stock's copy ever takes, temporary files and more processes.
//! Where it fails, the rows are entered one by one instead, as stock would have done.

use std::time::{Duration, Instant};

use schedule::failure::ErrorKind;

use super::journal;
use crate::failpoint;
use crate::pg::copy::index::{self, Patience};
use crate::pg::copy::{DeferredIndex, Table};
use crate::pg::error::{self, Level, Report};
use crate::pg::process::{self, ExitStage};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{SqlState, locks, signals};
use crate::settings::Settings;
use crate::shared::control::Phase;
use crate::shared::registry;

/// How long queries are let through between two tries for the locks, and at most kept waiting.
const PAUSE: Duration = Duration::from_millis(500);

/// How long to go on trying, however quick the load was.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

/// Returns how many indexes were rebuilt. Storing the rows has taken `load_time`.
pub fn complete(
    indexes: &[DeferredIndex],
    table: &Table,
    subscription: &Subscription,
    load_time: Duration,
) -> usize {
    failpoint::reach("copy_before_indexes");
    // By now the user may have followed the advice on `maintenance_work_mem`.
    signals::reload_if_asked();
    // Filling an index takes longer than the load did, so a fraction of that is worth a wait.
    let deadline = Instant::now() + (load_time / 2).max(LEAST_PATIENCE);
    let mut rebuilt = indexes.len();
    if let Some(Err(reason)) =
        (rebuilt > 0).then(|| rebuild(indexes, table, subscription, deadline))
    {
        Report::plain(text![
            "parallel_apply is filling the indexes of table \"",
            table.label(),
            "\" row by row"
        ])
        .detail(text!["They could not be rebuilt: ", reason, "."])
        .log(Level::Log);
        error::with_context(|| Some(context(table)), || index::fill(indexes));
        rebuilt = 0;
    }
    failpoint::reach("copy_after_indexes");
    rebuilt
}

/// An error says what is in the way. It raises only a duplicate key and a cancel: if a row is to blame
/// for anything else, filling the index meets that again.
fn rebuild(
    indexes: &[DeferredIndex],
    table: &Table,
    subscription: &Subscription,
    deadline: Instant,
) -> Result<(), Text> {
    // Autovacuum gives way to a process that has waited for `deadlock_timeout`. A session that queues
    // behind this one must be let go before it looks for a deadlock, of which it would be the victim.
    let timeout = locks::deadlock_timeout();
    let patience = Patience {
        for_vacuum: (2 * timeout).min(10 * PAUSE),
        for_queries: (timeout / 2).min(PAUSE),
    };
    process::at_exit(ExitStage::Early, journal::end);
    let mut with_stock_since = None;
    loop {
        let (obstacle, deadline) = if is_left_to_stock(subscription) {
            // An apply worker that is about to hand its stream over looks the same for a moment.
            let since = *with_stock_since.get_or_insert_with(Instant::now);
            (text!["the stock apply worker would wait for their locks"], since + LEAST_PATIENCE)
        } else {
            with_stock_since = None;
            journal::begin();
            let Err(report) = index::try_rebuild(indexes, patience, journal::add) else {
                return Ok(());
            };
            journal::end();
            if report.is(SqlState::ERRCODE_UNIQUE_VIOLATION)
                || report.is(SqlState::ERRCODE_QUERY_CANCELED)
            {
                as_in_stock(*report, table).raise();
            }
            if !report.is(SqlState::ERRCODE_LOCK_NOT_AVAILABLE)
                && report.kind() != ErrorKind::Deadlock
            {
                return Err(report.message);
            }
            (text!["another transaction has a lock on the table"], deadline)
        };
        let resume_at = Instant::now() + PAUSE;
        if resume_at > deadline {
            return Err(obstacle);
        }
        while let Some(rest) = resume_at.checked_duration_since(Instant::now()) {
            wait::wait(WaitEvent::CopyIndexLock, rest);
        }
    }
}

/// Stock apply locks a table for each change, even one that it passes over.
fn is_left_to_stock(subscription: &Subscription) -> bool {
    !Settings::load(subscription.oid).wants_extension()
        || subscription.has_apply_worker()
            && registry::find(subscription.oid).is_none_or(|slot| slot.phase() == Phase::Idle)
}

fn context(table: &Table) -> Text {
    text!["COPY ", table.name()]
}

/// The error of a build, as that of the row which stock would have failed to store.
fn as_in_stock(mut report: Report, table: &Table) -> Report {
    let [.., constraint] = &report.names;
    if report.is(SqlState::ERRCODE_UNIQUE_VIOLATION) && !constraint.is_empty() {
        report.message =
            text!["duplicate key value violates unique constraint \"", constraint, "\""];
        let key = report.detail.as_bytes().strip_suffix(b" is duplicated.");
        report.detail = key.map_or(report.detail.clone(), |key| text![key, " already exists."]);
    }
    let inner = report.context.as_bytes();
    let inner = inner.strip_suffix(b"parallel worker").unwrap_or(inner).trim_ascii_end();
    report.context = text![inner, if inner.is_empty() { "" } else { "\n" }, context(table)];
    report
}
