//! The job for a transaction that is too large to keep in memory, and comes in parts.

use std::ops::Range;

use pgoutput::Finish;
use schedule::{Job, Mode, Turn};

use super::applier::Applier;
use super::driver;
use super::ending::Covered;
use super::inbox::Inbox;
use super::spool::SpoolReader;
use super::state::Worker;
use crate::pg::memory;
use crate::pg::tempfile::TempFile;
use crate::pg::transaction::Transaction;
use crate::pg::wait::WaitEvent;
use crate::shared::job::Message;
use crate::shared::pool::WorkerState;
use crate::shared::record::{Record, records};

/// The parts that are through, of a transaction that may have to be set aside. The part in which an
/// attempt fails is still in the inbox.
struct Spool {
    file: TempFile,
    parts: Vec<Range<u64>>,
}

/// Applies a transaction as its parts arrive, starting with the one in the inbox.
pub fn apply(worker: &mut Worker, transaction: &mut Transaction, turn: Turn, inbox: &mut Inbox) {
    worker.refresh_view();
    let is_kept = worker.attempt.may_set_aside();
    let job = if is_kept { Job::new(Mode::Alone, vec![turn], &[]) } else { Job::passing(turn) };
    let mut spool = None;
    driver::run(worker, transaction, job, |worker, transaction, _| {
        let mut applier = Applier::new(worker, transaction);
        let finish = pass(&mut applier, inbox, is_kept.then_some(&mut spool));
        applier.finish();
        worker.end(transaction, &finish, Covered::one(&finish));
    });
}

/// Applies the parts in the spool, if any, then that in the inbox, and then those that come.
fn pass(
    applier: &mut Applier<'_>,
    inbox: &mut Inbox,
    mut spool: Option<&mut Option<Spool>>,
) -> Finish {
    let mut cut = Vec::new();
    if let Some(Some(Spool { file, parts })) = &spool {
        let mut reader = SpoolReader::open(file.path()).expect("this process has the file");
        parts.iter().for_each(|part| _ = apply_part(applier, &mut cut, reader.read(part.clone())));
    }
    loop {
        let Message::Large { records: part, .. } = inbox.message() else {
            unreachable!("nothing is assigned until a large transaction has ended");
        };
        if let Some(finish) = apply_part(applier, &mut cut, part) {
            return finish;
        }
        if let Some(spool) = &mut spool {
            spool.get_or_insert_with(Spool::create).keep(part);
        }
        applier.attempt().wait_until(WorkerState::Input, WaitEvent::WorkerInput, || inbox.poll());
    }
}

/// `cut` is the start of a record whose rest has yet to come. Returns the end of the transaction, if
/// that is in this part.
fn apply_part(applier: &mut Applier<'_>, cut: &mut Vec<u8>, mut part: &[u8]) -> Option<Finish> {
    if let Some(len) = Record::len_at(cut) {
        let rest;
        (rest, part) = part.split_at(part.len().min(len - cut.len()));
        cut.extend_from_slice(rest);
        if cut.len() == len {
            records(&std::mem::take(cut)).for_each(|record| applier.apply(&record));
        }
    }
    let finish = applier.apply_records(&mut part);
    if let Some(len) = Record::len_at(part) {
        memory::reserve(cut, len);
        cut.extend_from_slice(part);
    }
    finish
}

impl Spool {
    fn create() -> Self {
        Self { file: TempFile::create(), parts: Vec::new() }
    }

    fn keep(&mut self, part: &[u8]) {
        let start = self.file.written();
        self.file.append(part);
        memory::push(&mut self.parts, start..self.file.written());
    }
}
