//! Jobs for streamed transactions, which come through a spool file.

use std::ffi::CStr;

use pgoutput::Xid;
use schedule::{Event, Job, Mode};

use super::applier::Applier;
use super::ending::Covered;
use super::inbox::Inbox;
use super::spool::SpoolReader;
use crate::pg::wait::WaitEvent;
use crate::pg::{invalidation, process, xact};
use crate::shared::job::{Message, Replay};
use crate::shared::pool::WorkerState;
use crate::shared::record::{Begin, Record, records};

/// The stream does not say when a subtransaction is released, so savepoints only pile up, each
/// with a lock. A transaction that needs more than this is replayed at its commit, with none.
const MAX_SAVEPOINTS: usize = 256;

/// Applies a stream that has ended, leaving out what was undone.
pub fn replay(applier: &mut Applier, replay: &Replay) {
    applier.run(Job::new(Mode::Alone, vec![replay.turn], &[]), |applier, _| {
        applier.begin(replay.finish.into());
        // An error here would trip `disable_on_error`. The next session gets the stream again.
        let Some(mut spool) = SpoolReader::open(&replay.path) else { process::exit() };
        for mut range in replay.live.iter().cloned() {
            while !range.is_empty() {
                records(spool.next(&mut range)).for_each(|record| applier.apply(&record));
            }
        }
        end(applier, replay);
    });
}

fn end(applier: &mut Applier, Replay { finish, .. }: &Replay) {
    applier.end(finish, Covered { is_streamed: true, ..Covered::one(finish) });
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
pub fn apply_early(applier: &mut Applier, xid: Xid, path: &CStr, inbox: &mut Inbox) {
    let mut verdict = None;
    applier.run(Job::following(), |applier, _| follow(applier, xid, path, inbox, &mut verdict));
    if verdict.is_none() {
        applier.attempt.me.stream.abandon();
        applier.attempt.slot().wake_leader();
        applier.attempt.wait_until(WorkerState::Input, WaitEvent::WorkerInput, || {
            receive_verdict(inbox, &mut verdict)
        });
    }
    if let (Some(Verdict::Replay(ended)), None) = (verdict, applier.attempt.job().last_finished()) {
        replay(applier, &ended);
    }
}

fn follow(
    applier: &mut Applier,
    xid: Xid,
    path: &CStr,
    inbox: &mut Inbox,
    verdict: &mut Option<Verdict>,
) {
    let progress = &applier.attempt.me.stream;
    let Some(mut spool) = SpoolReader::open(path) else {
        applier.attempt.start_over("the stream's spool is gone");
    };
    let mut unread = 0..0;
    let mut savepoints = Savepoints { top: xid, stack: Vec::new() };
    applier.begin(Begin { xid, ..Begin::default() });
    let ended = loop {
        receive_verdict(inbox, verdict);
        // The leader publishes the whole spool before it sends the verdict.
        let after;
        (unread.end, after) = progress.get();
        match verdict {
            Some(Verdict::Release) => {
                applier.roll_back();
                return applier.attempt.drop_stream();
            }
            Some(Verdict::Replay(ended)) if unread.is_empty() => break ended,
            None if unread.is_empty() => {
                // A stream may stay open for hours, and pinned buffers would hold up VACUUM.
                applier.close_tables();
                let has_news = || receive_verdict(inbox, verdict) || progress.get().0 > unread.end;
                applier.attempt.wait_until(WorkerState::Input, WaitEvent::WorkerInput, has_news);
            }
            _ => {
                // Its keys are not tracked, so it may depend on all that committed before it.
                applier
                    .attempt
                    .meet(Event::Dependency(after), "an earlier group has been given back");
                for record in records(spool.next(&mut unread)) {
                    savepoints.apply(applier, &record);
                }
            }
        }
    };
    applier.close_tables();
    savepoints.stack.iter().for_each(|_| xact::release_savepoint());
    applier.attempt.end_stream(ended.turn);
    invalidation::accept();
    if !applier.attempt.view.is_current() {
        applier.attempt.meet(Event::NeedsOrder, "the subscription may have been altered");
    }
    end(applier, ended);
}

struct Savepoints {
    top: Xid,
    /// The subtransactions that have made changes, in the order of their first.
    stack: Vec<Xid>,
}

impl Savepoints {
    fn apply(&mut self, applier: &mut Applier, record: &Record<'_>) {
        match *record {
            Record::Subtransaction(xid) if xid != self.top && !self.stack.contains(&xid) => {
                if self.stack.len() == MAX_SAVEPOINTS {
                    applier
                        .attempt
                        .meet(Event::NeedsTurn, "the transaction has many subtransactions");
                }
                applier.open_transaction();
                applier.close_tables();
                xact::push_savepoint();
                self.stack.push(xid);
            }
            Record::Abort(xid) => {
                if let Some(depth) = self.stack.iter().position(|other| *other == xid) {
                    applier.close_tables();
                    self.stack.drain(depth..).for_each(|_| xact::roll_back_savepoint());
                }
            }
            _ => applier.apply(record),
        }
    }
}
