//! Brings the indexes up to date that were left out while the rows were stored.
//!
//! A rebuild needs stronger locks than stock's copy ever takes. To wait for those without end could
//! hang the copy behind an idle reader, or close a cycle, so in that case the rows are entered one
//! by one instead.

use std::time::{Duration, Instant};

use schedule::failure::ErrorKind;

use super::journal;
use crate::failpoint;
use crate::pg::copy::{DeferredIndex, Loader, Table, files, maintenance};
use crate::pg::error::{self, Level, Report};
use crate::pg::text::text;
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{SqlState, locks, signals};

/// How long one request for a lock may keep readers waiting behind it.
const LEAST_WAIT: Duration = Duration::from_secs(1);
const MOST_WAIT: Duration = Duration::from_secs(5);

/// Returns how many indexes were rebuilt. Storing the rows has taken `load_time`.
pub fn complete(mut loader: Loader<'_>, table: &Table, load_time: Duration) -> usize {
    let indexes = loader.finish();
    failpoint::reach("copy_before_indexes");
    // By now the user may have followed the advice on `maintenance_work_mem`.
    signals::reload_if_asked();
    // Filling an index takes longer than the load did, so a fraction of that is worth a wait.
    let is_locked = indexes.is_empty() || lock(&indexes, table, load_time / 2);
    loader.close(!is_locked);
    let rebuilt = if is_locked { &indexes[..] } else { &[] };
    if !rebuilt.is_empty() {
        journal::begin();
    }
    for index in rebuilt {
        let rebuild = || files::watch(index.oid, journal::add, || maintenance::rebuild(*index));
        if let Err(report) = error::catch(rebuild) {
            as_in_stock(*report, table).raise();
        }
    }
    failpoint::reach("copy_after_indexes");
    rebuilt.len()
}

fn lock(indexes: &[DeferredIndex], table: &Table, patience: Duration) -> bool {
    // Autovacuum gives way to a process that has waited for `deadlock_timeout`.
    let (began, each) =
        (Instant::now(), (2 * locks::deadlock_timeout()).clamp(LEAST_WAIT, MOST_WAIT));
    loop {
        let Err(report) = maintenance::try_lock(indexes, each) else { return true };
        if report.kind() == ErrorKind::Interrupt {
            report.raise();
        }
        if began.elapsed() >= patience {
            let name = text![table.schema(), ".", table.name()];
            Report::plain(text![
                "parallel_apply is filling the indexes of table \"",
                name,
                "\" row by row"
            ])
            .detail(text!["They could not be locked for a rebuild: ", report.message, "."])
            .log(Level::Log);
            return false;
        }
        let resume_at = Instant::now() + each;
        while let Some(rest) = resume_at.checked_duration_since(Instant::now()) {
            wait::wait(WaitEvent::CopyIndexLock, rest);
        }
    }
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
    let context = report.context.as_bytes();
    let inner = context.strip_suffix(b"parallel worker").unwrap_or(context).trim_ascii_end();
    report.context = text![inner, if inner.is_empty() { "" } else { "\n" }, "COPY ", table.name()];
    report
}
