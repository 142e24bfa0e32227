//! Keeps a sync worker's [record](crate::shared::copies), whoever does the copy.

use std::cell::{Cell, RefCell};

use crate::pg::SqlState;
use crate::pg::copy::sync_worker::SyncWorker;
use crate::pg::error::Report;
use crate::pg::process::{self, ExitStage};
use crate::pg::text::{Text, split_first, text};
use crate::shared::copies::{CopyRecord, CopyStatus, Limit, Stage};

/// Parts are read side by side, so one bad row does not end each attempt after the same number.
const MARGIN_ROWS: u64 = 100_000;

thread_local! {
    static IS_WATCHED: Cell<bool> = const { Cell::new(false) };
    static RECORD: Cell<Option<&'static CopyRecord>> = const { Cell::new(None) };
    static ERROR: RefCell<Option<Report>> = const { RefCell::new(None) };
    /// With this many rows, the copy has got past what the last attempt failed at.
    static MENDED_AT: Cell<u64> = const { Cell::new(u64::MAX) };
}

pub fn begin(worker: SyncWorker) {
    if RECORD.get().is_none() {
        watch_exit(worker);
        RECORD.set(Some(CopyRecord::claim(worker.subscription, worker.relid)));
    }
}

/// It takes no lock, which the error may have left held.
pub fn fail(worker: SyncWorker, error: &Report) {
    if !error.is(SqlState::ERRCODE_ADMIN_SHUTDOWN) {
        watch_exit(worker);
        let mut error = error.clone();
        if let Some(column) = column_in(error.context.as_bytes()) {
            error.names[2] = column;
        }
        ERROR.set(Some(error));
    }
}

fn watch_exit(worker: SyncWorker) {
    if !IS_WATCHED.replace(true) {
        process::at_exit(ExitStage::Early, move || {
            begin(worker);
            if let Some(error) = ERROR.take() {
                record().fail(&error);
            }
            update(|status| {
                (status.stage, status.workers, status.workers_starting) = (Stage::Gone, 0, 0)
            });
        });
    }
}

/// The column of `COPY table, line 1, column name: "value"`, which ends the CONTEXT of a bad value.
fn column_in(context: &[u8]) -> Option<Text> {
    let (_, rest) = split_first(context, "COPY ")?;
    let (_, rest) = split_first(rest, ", line ")?;
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let rest = rest[digits..].strip_prefix(b", column ")?;
    Some(text![split_first(rest, ": ").map_or(rest, |(column, _)| column)])
}

fn record() -> &'static CopyRecord {
    RECORD.get().expect("a record is claimed before the first statement")
}

pub fn update(change: impl FnOnce(&mut CopyStatus)) {
    record().update(change);
}

pub fn claim_workers(decide: impl FnOnce(usize) -> (usize, Option<Limit>)) -> usize {
    record().claim_workers(decide)
}

pub fn begin_rows() {
    let failed_at = record().restart();
    MENDED_AT.set(2 * failed_at + MARGIN_ROWS);
}

#[inline]
pub fn count_rows(more: u64) {
    record().count_rows(more);
    if rows() >= MENDED_AT.get() {
        end_rows();
    }
}

pub fn rows() -> u64 {
    record().rows()
}

/// Forgets the failure of an earlier attempt.
pub fn end_rows() {
    MENDED_AT.set(u64::MAX);
    update(|status| status.failure = None);
}
