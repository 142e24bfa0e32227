//! Holds the copy of a pair's table back until no write of this node is on its way to the publisher.
//!
//! Such a write would be missing from the snapshot, and would never come back in the stream. The
//! [guard](super::guard) lets no new one begin.

use std::time::{Duration, Instant};

use crate::compare::readers::{Reader, Stage, with_family};
use crate::pg::copy::Source;
use crate::pg::error::Report;
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{Oid, SqlState, catalog, context, fresh, signals, subscription, xact};

const NAP: Duration = Duration::from_millis(50);

enum Obstacle {
    /// It goes away by itself, however long that takes.
    Passing,
    /// This is raised if it lasts for `wal_receiver_timeout`.
    Doubtful(Box<Report>),
}

/// Call it before the publisher's snapshot is taken.
pub fn run(table: Oid, source: &Source) {
    if catalog::is_published(table) {
        await_writers(table);
    }
    if was_ever_written(table) {
        await_readers(table, source);
    }
}

pub fn readers(table: Oid, source: &Source) -> Vec<Reader> {
    Reader::list(table, source.major_version(), |sql| source.rows(sql)).unwrap_or_else(|reason| {
        let message = text!["could not read the subscriptions of the publisher: ", reason];
        Report::new(SqlState::ERRCODE_CONNECTION_FAILURE, message).raise()
    })
}

fn await_writers(table: Oid) {
    let earlier = writers(table);
    poll(table, || {
        // A transaction that is prepared may go by another name.
        let is_earlier = |[id, pid]: &[Text; 2]| {
            pid.is_empty() || earlier.iter().any(|[earlier, _]| earlier == id)
        };
        let [_, pid] = writers(table).into_iter().find(is_earlier)?;
        let hint = match pid.is_empty() {
            true => text!["Commit or roll back the transaction, which is in pg_prepared_xacts."],
            false => text!["End the transaction of process ", pid, "."],
        };
        let problem = Report::unfit("a transaction that has written to it is still open");
        Some(Obstacle::Doubtful(problem.hint(hint).into()))
    });
}

/// The virtual transaction ID and the process of each. Sync workers would wait for each other.
fn writers(table: Oid) -> Vec<[Text; 2]> {
    fresh::rows(text![
        with_family(table.to_u32()),
        " SELECT virtualtransaction, pid FROM pg_locks l JOIN pg_database d ON d.oid = database
         WHERE datname = current_database() AND relation IN (TABLE family)
           AND mode = 'RowExclusiveLock' AND granted
           AND NOT EXISTS (SELECT FROM pg_stat_get_subscription(NULL) w WHERE w.pid = l.pid)"
    ])
}

/// If not, the copy can go ahead while the other node's subscription is disabled, as when a pair is
/// set up. A table that `resync()` has emptied has new files.
fn was_ever_written(table: Oid) -> bool {
    let written = fresh::rows::<1>(text![
        with_family(table.to_u32()),
        " SELECT oid FROM pg_class WHERE oid IN (TABLE members) AND relkind = 'r'
           AND (relfilenode <> oid OR pg_relation_size(oid) > 0) LIMIT 1"
    ]);
    !written.is_empty()
}

fn await_readers(table: Oid, source: &Source) {
    let mut position = None;
    poll(table, || {
        let readers = readers(table, source);
        let is_behind =
            |reader: &Reader| reader.is_behind(*position.get_or_insert_with(xact::flush_all));
        let reader = readers.into_iter().find(is_behind)?;
        // A copy may take any time, and one that has its slot waits for nothing here.
        if reader.stage == Stage::Copying && reader.has_sync_worker {
            return Some(Obstacle::Passing);
        }
        Some(Obstacle::Doubtful(reader.lag().into()))
    });
}

/// Returns once `find` finds none.
fn poll(table: Oid, mut find: impl FnMut() -> Option<Obstacle>) {
    let mut since = Instant::now();
    while let Some(obstacle) = context::with_scratch_memory(&mut find) {
        let has_lasted =
            subscription::receiver_timeout().is_some_and(|limit| since.elapsed() > limit);
        match obstacle {
            Obstacle::Passing => since = Instant::now(),
            Obstacle::Doubtful(report) if has_lasted => {
                let name = catalog::spelled(table);
                let message = text!["cannot start the copy of table ", name, ": ", report.message];
                Report { message, ..*report }.raise();
            }
            Obstacle::Doubtful(_) => {}
        }
        wait::wait(WaitEvent::CopyPair, NAP);
        signals::reload_if_asked();
    }
}
