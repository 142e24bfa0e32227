//! Waits for the conflicts that apply has met, and has yet to commit.
//!
//! A worker that looks for a row which the replay has inserted waits for the replay. One that looked
//! a moment earlier has found it missing, and the log will say so only when that worker commits. Until
//! then it has a lock on the table. Asking for a stronger lock would stop all other workers, among
//! them those that must commit first. So this only watches, and gives way if it is waited for itself.

use std::time::{Duration, Instant};

use super::stored::Stored;
use super::tables::Touched;
use crate::monitor::waits;
use crate::pg::error::Report;
use crate::pg::process::{Pid, Process};
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{SqlState, context, fresh, locks};
use crate::shared::registry;

const POLL: Duration = Duration::from_millis(10);

/// A worker may follow a transaction for as long as that is open on the publisher.
const PATIENCE: Duration = Duration::from_secs(10);

/// A worker that waits for the replay need not be holding up those that are awaited.
const PATIENCE_WHEN_IN_THE_WAY: Duration = Duration::from_secs(1);

/// Returns once each transaction of apply has ended that is writing now to a table with new keys.
pub fn await_conflicts(stored: &Stored<'_>, tables: &[Touched]) {
    let tables = tables.iter().filter(|table| table.has_new_keys);
    let relids = Text::join(tables.map(|table| text![table.relid.to_u32()]), ",");
    if relids.is_empty() {
        return;
    }
    let began = Instant::now();
    let mut awaited = writers(stored, &relids);
    while !awaited.is_empty() {
        let waits_for_me = |pid| locks::blockers(pid).contains(&Process::current().pid);
        let is_in_the_way = workers(stored).into_iter().any(waits_for_me);
        if began.elapsed() > if is_in_the_way { PATIENCE_WHEN_IN_THE_WAY } else { PATIENCE } {
            let message =
                text!["could not replay ", stored.name(), " while apply is writing to its tables"];
            Report::new(SqlState::ERRCODE_LOCK_NOT_AVAILABLE, message)
                .detail(
                    "A later transaction that has yet to commit may have changed the same rows.",
                )
                .hint("Try again, or disable the subscription first.")
                .raise();
        }
        wait::wait(WaitEvent::Replay, POLL);
        let left = context::with_scratch_memory(|| writers(stored, &relids));
        awaited.retain(|transaction| left.contains(transaction));
    }
}

fn workers(stored: &Stored<'_>) -> Vec<Pid> {
    let slot = registry::find(stored.log.subscription().oid);
    slot.iter().flat_map(|slot| waits::running(&slot.pool)).map(|(_, worker)| worker.pid).collect()
}

/// The virtual IDs of those transactions. One that is prepared has logged its conflicts, if it has any.
fn writers(stored: &Stored<'_>, relids: &Text) -> Vec<[Text; 1]> {
    let pids = Text::join(workers(stored).iter().map(|pid| text![pid.0]), ",");
    fresh::rows(text![
        "SELECT virtualtransaction FROM pg_locks
         WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
           AND mode = 'RowExclusiveLock' AND granted
         GROUP BY virtualtransaction, pid
         HAVING bool_or(relation = ANY ('{",
        relids,
        "}'))
            AND (pid = ANY ('{",
        pids,
        "}') OR pid IS NULL AND bool_or(relation = ",
        stored.log.relid.to_u32(),
        "::oid))"
    ])
}
