//! The initial copy of a table, inside stock's table sync worker.
//!
//! That worker is the only writer, in the one transaction that stock would use. So a reader sees no
//! rows or all, and after a crash stock can start again. Copy workers read parts of the table
//! from the slot's snapshot, each over a connection of its own, and send it the rows as heap tuples.
//!
//! | File | Its part |
//! |---|---|
//! | `statement` | what stock was about to ask the publisher for |
//! | `remote`, `local` | whether the table is for the extension to copy, and in which format |
//! | `parts` | splits the table |
//! | `load` | stores the rows that the `crew` of `worker`s sends, or reads them itself |
//! | `indexes`, `analyze` | what follows the last row |
//! | `journal` | removes the files of index builds after a crash |
//! | `merge` | takes the place of all those where the table has rows, and conflicts are resolved |
//! | `guard`, `settle` | in a pair: keep local writes out, and wait for earlier ones to arrive |
//! | `progress` | tells the views |

mod analyze;
mod crew;
mod guard;
mod indexes;
mod journal;
mod load;
mod local;
mod merge;
mod message;
mod parts;
mod progress;
mod remote;
mod room;
mod settle;
mod statement;
mod worker;

use std::cell::Cell;
use std::ffi::CStr;

use self::load::Job;
use self::merge::Merge;
use self::statement::Statement;
use crate::pg::copy::sync_worker::{self, Hooks, SyncWorker};
use crate::pg::copy::{Layout, Source, Table};
use crate::pg::error::{Level, Report};
use crate::pg::text::text;
use crate::pg::{write_guard, xact};
use crate::settings::Settings;

thread_local! {
    /// Set from the start of a copy whose table is to be analyzed, to whether it is partitioned.
    static TO_ANALYZE: Cell<Option<bool>> = const { Cell::new(None) };
    /// Whether the table may have rows that the publisher lacks. An earlier worker may have made the copy.
    static MAY_BE_MERGED: Cell<bool> = const { Cell::new(true) };
}

pub fn install() {
    sync_worker::install(Hooks {
        active,
        prepare,
        copy,
        row: || progress::count_rows(1),
        copied,
        catch_up,
        preview: merge::catch_up::preview,
        hand_over,
        failed: progress::fail,
    });
    write_guard::install(guard::check);
}

fn active(worker: SyncWorker) {
    progress::begin(worker);
    // As when stock drops the slot of an attempt that has failed.
    if !xact::is_open() {
        journal::sweep();
    }
}

fn prepare(worker: SyncWorker, source: &Source) {
    if Settings::load(worker.subscription).can_pair(&worker.read_subscription()) {
        settle::run(worker.relid, source);
    }
}

fn copy(worker: SyncWorker, source: &Source, sql: &CStr) -> bool {
    progress::begin_rows();
    let settings = Settings::load(worker.subscription);
    if settings.conflict_resolution.upserts() {
        let (merge, is_partitioned) = Table::open(worker.relid, false, |table| {
            (Merge::prepare(table, sql.to_bytes()), table.is_partitioned())
        });
        if merge.is_some_and(|merge| merge.run(worker, source, &settings)) {
            TO_ANALYZE.set(settings.copies_tables().then_some(is_partitioned));
            return true;
        }
    }
    MAY_BE_MERGED.set(false);
    if !settings.copies_tables() {
        return false;
    }
    Table::open(worker.relid, false, |table| {
        TO_ANALYZE.set(Some(table.is_partitioned()));
        let Some(statement) = Statement::parse(sql.to_bytes(), table) else { return false };
        let plan = remote::survey(source, || {
            let size = remote::size(source, &statement)?;
            progress::update(|status| status.rows_estimated = size.rows);
            if size.bytes < settings.min_parallel_copy_size {
                return Ok(None);
            }
            let Some(local) = local::inspect(table, &statement.columns) else { return Ok(None) };
            let remote = remote::inspect(source, &statement)?;
            let layout = Layout {
                columns: statement.columns.clone(),
                is_binary: statement.is_binary || remote.spells_as(&local, &statement.columns),
                compressed: local.compressed,
            };
            Ok(Some((remote, layout, size)))
        });
        let Some((remote, layout, size)) = plan else { return false };

        let subscription = worker.read_subscription();
        let job = Job { subscription, settings, table, source, statement, remote, layout, size };
        let outcome = job.run();
        progress::update(|status| (status.limit, status.sort_bytes) = (None, 0));
        Report::plain(text![
            "parallel_apply copied table \"",
            job.statement.label,
            "\": rows ",
            progress::rows(),
            ", copy workers ",
            outcome.workers,
            ", indexes built last ",
            outcome.indexes
        ])
        .log(Level::Log);
        true
    })
}

fn copied(worker: SyncWorker) {
    // An empty table is better off with the planner's guess for one that was never analyzed.
    TO_ANALYZE.set(TO_ANALYZE.get().filter(|_| progress::rows() > 0));
    if TO_ANALYZE.get().is_some() {
        analyze::table(worker.relid);
    }
    progress::end_rows();
}

fn catch_up(worker: SyncWorker) -> bool {
    if TO_ANALYZE.take() == Some(true) {
        analyze::partitions_later(worker);
    }
    MAY_BE_MERGED.get()
        && xact::ensure(|| {
            let resolves = Settings::load(worker.subscription).conflict_resolution.upserts();
            resolves.then(|| merge::catch_up::begin(worker)).is_some()
        })
}

/// If a crash takes this commit back, the table needs a slot that is gone. Stock leaves the commit to
/// the WAL writer, and so the way to that open for much longer.
fn hand_over(worker: SyncWorker) {
    if Settings::load(worker.subscription).copies_tables() {
        xact::flush_at_commit();
    }
}
