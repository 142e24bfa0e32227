//! Makes the attempts of a job, and recovers when one fails.

use std::rc::Rc;
use std::time::{Duration, Instant};

use schedule::failure::Response;
use schedule::{Job, Task};

use super::attempt::Attempt;
use super::doubts::Doubts;
use super::ending::commit_in_place;
use super::state::{Tally, Worker};
use crate::failpoint;
use crate::pg::error::{self, Level, Report};
use crate::pg::text::text;
use crate::pg::transaction::Transaction;
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{process, signals};
use crate::shared::pool::WorkerState;

/// How long [`Response::RedoAfterPause`] pauses.
const REDO_PAUSE: Duration = Duration::from_millis(250);

/// Has `perform` make each attempt that `job` asks for. A real error ends the session, and the
/// process.
pub fn run(
    worker: &mut Worker,
    transaction: &mut Transaction,
    job: Job,
    mut perform: impl FnMut(&mut Worker, &mut Transaction, Task),
) {
    worker.attempt.take(job);
    while let Some(task) = worker.attempt.next_task(transaction) {
        signals::reload_if_asked();
        worker.refresh_view();

        let location = Rc::clone(&worker.attempt.location);
        let origin_name = Rc::clone(&worker.attempt.origin_name);
        let result = transaction.catch(|transaction| {
            worker.attempt.start();
            let describe = || location.describe(&origin_name);
            error::with_context(describe, || perform(worker, transaction, task));
        });
        worker.attempt.allow_yield(false);
        location.nowhere();
        if let Err(report) = result {
            roll_back(worker, transaction);
            recover(&mut worker.attempt, transaction, report);
        }
    }
}

pub fn roll_back(worker: &mut Worker, transaction: &mut Transaction) {
    worker.attempt.allow_yield(false);
    failpoint::reach("in_abort");
    transaction.abort();
    worker.kept.clear();
    worker.tally = Tally::default();
    worker.attempt.doubts = Doubts::default();
    worker.attempt.me.set_awaited(None);
    worker.attempt.enter(WorkerState::Applying);
}

fn recover(attempt: &mut Attempt, transaction: &mut Transaction, error: Box<Report>) {
    let report = &*explain(attempt, error);
    let response = attempt.failed(report);
    match response {
        Response::Discard | Response::SetAside => return,
        Response::Restart | Response::Raise => {
            log_stop(attempt, transaction, report);
            attempt.session.fail(report, attempt.location.transaction.get().final_lsn);
            process::exit();
        }
        Response::RedoAndBlame => {
            attempt.me.table().into_iter().for_each(|table| attempt.me.blame(table));
        }
        Response::Redo | Response::RedoAfterPause => {}
        Response::TryLater => unreachable!("a job is no upkeep"),
    }
    attempt.slot().counters.retries.add(1);
    let message =
        text!["parallel_apply worker will redo its work in commit order: ", report.message];
    Report { context: report.context.clone(), ..Report::plain(message) }.log(Level::Debug);
    failpoint::reach("mid_retry");
    let began = Instant::now();
    while response == Response::RedoAfterPause && began.elapsed() < REDO_PAUSE {
        wait::wait(WaitEvent::Dependency, REDO_PAUSE);
    }
}

fn explain(attempt: &Attempt, error: Box<Report>) -> Box<Report> {
    match &attempt.logbook {
        Some(logbook) => logbook.explain(error),
        None => error,
    }
}

/// Writes the conflict that stops apply to the log table, if it is one. If that fails, it is still
/// the conflict that has to be mended, and the next try writes it again.
fn log_stop(attempt: &Attempt, transaction: &mut Transaction, error: &Report) {
    let (Some(stop), Some(logbook)) = (&attempt.stop, &attempt.logbook) else { return };
    let written = transaction.catch(|transaction| {
        transaction.open();
        logbook.with(|log| stop.write(log, attempt.failure().unwrap_or(error)));
        commit_in_place(transaction);
    });
    if let Err(failure) = written {
        transaction.abort();
        logbook.explain(failure).log(Level::Warning);
    }
}
