//! Jobs for streamed transactions, which come through a spool file.

use std::ffi::CStr;

use pgoutput::Xid;
use schedule::{Event, Job, Mode};

use super::applier::Applier;
use super::driver;
use super::ending::Covered;
use super::inbox::Inbox;
use super::savepoints::Savepoints;
use super::spool::SpoolReader;
use super::state::Worker;
use crate::pg::transaction::Transaction;
use crate::pg::wait::WaitEvent;
use crate::pg::{invalidation, process};
use crate::shared::job::{Message, Replay};
use crate::shared::pool::WorkerState;
use crate::shared::record::{Begin, Record, records};

/// Applies a stream that has ended, leaving out what was undone.
pub fn replay(worker: &mut Worker, transaction: &mut Transaction, replay: &Replay) {
    let job = Job::new(Mode::Alone, vec![replay.turn], &[]);
    driver::run(worker, transaction, job, |worker, transaction, _| {
        worker.begin(transaction, replay.finish.into());
        // An error here would trip `disable_on_error`. The next session gets the stream again.
        let Some(mut spool) = SpoolReader::open(&replay.path) else { process::exit() };
        let mut applier = Applier::new(worker, transaction);
        for mut range in replay.live.iter().cloned() {
            while !range.is_empty() {
                applier.apply_records(&mut spool.next(&mut range));
            }
        }
        applier.finish();
        end(worker, transaction, replay);
    });
}

fn end(worker: &mut Worker, transaction: &mut Transaction, Replay { finish, .. }: &Replay) {
    worker.end(transaction, finish, Covered { is_streamed: true, ..Covered::one(finish) });
}

/// How the leader has ended the job.
enum Verdict {
    Release,
    Replay(Replay),
}

fn receive_verdict(inbox: &mut Inbox, verdict: &mut Option<Verdict>) -> bool {
    if verdict.is_none() && inbox.poll() {
        *verdict = Some(match inbox.message() {
            Message::Release => Verdict::Release,
            Message::Replay(replay) => Verdict::Replay(replay),
            _ => unreachable!("a worker that has a stream gets no other job"),
        });
    }
    verdict.is_some()
}

/// Applies a stream as it arrives, or failing that once it has ended.
pub fn apply_early(
    worker: &mut Worker,
    transaction: &mut Transaction,
    xid: Xid,
    path: &CStr,
    inbox: &mut Inbox,
) {
    let mut verdict = None;
    driver::run(worker, transaction, Job::following(), |worker, transaction, _| {
        follow(worker, transaction, xid, path, inbox, &mut verdict)
    });
    if verdict.is_none() {
        worker.attempt.me.stream.abandon();
        worker.attempt.slot().wake_leader();
        worker.attempt.wait_until(WorkerState::Input, WaitEvent::WorkerInput, || {
            receive_verdict(inbox, &mut verdict)
        });
    }
    if let (Some(Verdict::Replay(ended)), None) = (verdict, worker.attempt.job().last_finished()) {
        replay(worker, transaction, &ended);
    }
}

fn follow(
    worker: &mut Worker,
    transaction: &mut Transaction,
    xid: Xid,
    path: &CStr,
    inbox: &mut Inbox,
    verdict: &mut Option<Verdict>,
) {
    let progress = &worker.attempt.me.stream;
    let Some(mut spool) = SpoolReader::open(path) else {
        worker.attempt.start_over("the stream's spool is gone");
    };
    let mut unread = 0..0;
    let mut savepoints = Savepoints::new(xid);
    worker.begin(transaction, Begin { xid, ..Begin::default() });
    let mut applier = Applier::new(worker, transaction);
    let ended = loop {
        receive_verdict(inbox, verdict);
        // The leader publishes the whole spool before it sends the verdict.
        let after;
        (unread.end, after) = progress.get();
        match verdict {
            Some(Verdict::Release) => {
                drop(applier);
                driver::roll_back(worker, transaction);
                return worker.attempt.drop_stream();
            }
            Some(Verdict::Replay(ended)) if unread.is_empty() => break ended,
            None if unread.is_empty() => {
                // A stream may stay open for hours, and pinned buffers would hold up VACUUM.
                applier.close_tables();
                let has_news = || receive_verdict(inbox, verdict) || progress.get().0 > unread.end;
                applier.attempt().wait_until(WorkerState::Input, WaitEvent::WorkerInput, has_news);
            }
            _ => {
                // Its keys are not tracked, so it may depend on all that committed before it.
                applier
                    .attempt()
                    .meet(Event::Dependency(after), "an earlier group has been given back");
                let mut rest = spool.next(&mut unread);
                while let Some(record) = Record::read(&mut rest) {
                    if let Some(step) = savepoints.step_for(&record, applier.attempt()) {
                        applier.finish();
                        savepoints.take(step, &worker.attempt, transaction);
                        applier = Applier::new(worker, transaction);
                    } else {
                        applier.apply(&record);
                        applier.look_ahead(|| records(rest).filter_map(|next| next.change()));
                    }
                }
            }
        }
    };
    applier.finish();
    savepoints.release_all(transaction);
    worker.attempt.end_stream(ended.turn);
    invalidation::accept();
    if !worker.attempt.view.is_current() {
        worker.attempt.meet(Event::NeedsOrder, "the subscription may have been altered");
    }
    end(worker, transaction, ended);
}
