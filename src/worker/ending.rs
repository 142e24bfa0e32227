//! Ends local transactions, in the publisher's order, and advances the origin with each.

use std::ffi::CString;

use pgoutput::{Ending, Finish, Lsn, Timestamp, Xid};
use schedule::retention::LocalXid;

use super::state::Worker;
use crate::failpoint;
use crate::pg::error::{Level, Report};
use crate::pg::origin::OriginId;
use crate::pg::text::text;
use crate::pg::transaction::{Snapshot, Transaction};
use crate::pg::{origin, xact};
use crate::shared::horizon;
use crate::shared::pool::WorkerState;

/// The horizon follows after this many rows. A hot row stays on its page only if its old versions
/// can be pruned by the time that the page is full.
const MOST_WRITES_RETAINED: u64 = 32;

/// What one ending covers.
#[derive(Clone, Copy)]
pub struct Covered {
    pub transactions: u64,
    pub is_streamed: bool,
}

impl Covered {
    pub fn one(finish: &Finish) -> Self {
        // The first turn of a session only marks its start, and a decision is not a transaction.
        let is_transaction =
            finish.xid != Xid::INVALID && matches!(finish.ending, Ending::Commit | Ending::Prepare);
        Self { transactions: is_transaction.into(), is_streamed: false }
    }
}

impl Worker {
    pub fn end(&mut self, transaction: &mut Transaction, finish: &Finish, covered: Covered) {
        self.attempt.location.transaction.set((*finish).into());
        self.attempt.location.at(message_name(finish.ending, covered.is_streamed), None);
        self.tally.aside.take().into_iter().for_each(|aside| aside.finish(&self.attempt));
        if transaction.is_open() {
            self.attempt.logbook.iter().for_each(|logbook| logbook.check());
        }
        let local_end = match finish.ending {
            Ending::Commit => self.commit(transaction, finish),
            Ending::Prepare => self.prepare(transaction, finish),
            Ending::CommitPrepared | Ending::RollbackPrepared { .. } => {
                self.decide(transaction, finish)
            }
        };
        self.last_commit =
            (finish.ending == Ending::Commit && local_end.is_valid()).then_some(local_end);

        let (slot, me, tally) =
            (self.attempt.slot(), self.attempt.me, std::mem::take(&mut self.tally));
        let was_followed = self.attempt.job().is_following();
        self.attempt.committed(local_end);
        slot.counters.transactions.add(covered.transactions);
        slot.counters.commits.add(local_end.is_valid().into());
        slot.counters.changes.add(tally.changes);
        slot.counters.changes_folded.add(tally.folded);
        slot.counters.streams_applied_early.add(was_followed.into());
        me.transactions.add(covered.transactions);
        me.changes.add(tally.changes);
        self.writes_retained += tally.changes - tally.folded;
        if self.writes_retained >= MOST_WRITES_RETAINED {
            horizon::pass_own(&slot.retention, OriginId::current());
            let writes = std::mem::take(&mut self.writes_retained);
            self.attempt.standstill.observe(slot.retention.horizon().map(LocalXid), writes);
        }
    }

    /// Waits, outside the commit order, for what `synchronous_commit` asks for. So one flush and
    /// one round trip to a standby serve all the commits that were made meanwhile.
    pub fn settle(&mut self, transaction: &mut Transaction) {
        let Some(turn) = self.attempt.job().last_finished() else { return };
        let slot = self.attempt.slot();
        failpoint::reach("before_flush");
        if xact::commits_synchronously() {
            self.attempt.enter(WorkerState::Flush);
            slot.wake_leader();
            // PostgreSQL requires that no two processes wait for a standby at one position.
            let own = self
                .last_commit
                .or_else(|| xact::waits_for_standbys().then(|| commit_in_place(transaction)));
            let end = slot.order.local_end().max(own.unwrap_or_default());
            xact::flush(end);
            // The server may have standbys by a setting that this process has yet to read.
            xact::await_standbys(own.unwrap_or(end));
        }
        slot.order.settle(turn);
    }

    /// Returns the end of the local log that the commit needs to be durable.
    fn commit(&mut self, transaction: &mut Transaction, finish: &Finish) -> Lsn {
        if self.tally.is_skipped {
            self.log_skipped(finish);
            self.attempt.open(transaction);
        }
        if !transaction.is_open() {
            self.attempt.seal();
            return Lsn::INVALID;
        }
        self.clear_skip_lsn(finish.final_lsn);
        transaction.fire_deferred_triggers();
        // A transaction that came to change nothing advances the origin too. If it were sent
        // again, the rows that it missed might be there by then.
        transaction.open().assign_xid();
        self.attempt.seal();
        origin::at(finish.end_lsn, finish.time, || {
            failpoint::reach("before_commit");
            transaction.commit_without_waiting();
        });
        failpoint::reach("after_commit");
        xact::last_commit_end()
    }

    /// The steps of two-phase commit flush their own records.
    fn prepare(&mut self, transaction: &mut Transaction, finish: &Finish) -> Lsn {
        self.attempt.open(transaction);
        transaction.begin_block();
        transaction.fire_deferred_triggers();
        self.attempt.seal();
        origin::at(finish.end_lsn, finish.time, || {
            failpoint::reach("before_prepare");
            transaction.prepare(&self.gid(finish.xid));
        });
        failpoint::reach("after_prepare");
        if self.tally.is_skipped {
            self.log_skipped(finish);
        }
        self.clear_skip_lsn(finish.final_lsn);
        xact::flushed()
    }

    fn decide(&mut self, transaction: &mut Transaction, finish: &Finish) -> Lsn {
        self.attempt.seal();
        let gid = self.gid(finish.xid);
        if let Ending::RollbackPrepared { prepare_end_lsn, prepare_time } = finish.ending
            && !xact::is_prepared(&gid, prepare_end_lsn, prepare_time)
        {
            // A skip LSN that happens to be this one has opened it.
            if transaction.is_open() {
                transaction.commit();
            }
            return Lsn::INVALID;
        }
        let open = self.attempt.open(transaction);
        let snapshot = Snapshot::take(open);
        let commit = finish.ending == Ending::CommitPrepared;
        origin::at(finish.end_lsn, finish.time, || open.finish_prepared(&gid, commit));
        snapshot.release();
        transaction.commit();
        self.clear_skip_lsn(finish.end_lsn);
        xact::flushed()
    }

    /// Stock's name for it, so that stock apply can finish what was prepared here.
    fn gid(&self, xid: Xid) -> CString {
        text!["pg_gid_", self.attempt.view.subscription.oid.to_u32(), "_", xid].to_c_string()
    }

    fn log_skipped(&self, finish: &Finish) {
        Report::plain(text![
            "logical replication completed skipping transaction at LSN ",
            finish.final_lsn
        ])
        .log(Level::Log);
    }

    /// A skip LSN is for the very next transaction, and is used up whether it matches or not.
    fn clear_skip_lsn(&self, reached: Lsn) {
        let subscription = &self.attempt.view.subscription;
        let wanted = subscription.skip_lsn;
        if wanted.is_valid() && xact::ensure(|| subscription.clear_skip_lsn()) && wanted != reached
        {
            Report::plain(text!["skip-LSN of subscription \"", subscription.name, "\" cleared"])
                .detail(text![
                    "Remote transaction's finish WAL location (LSN) ",
                    reached,
                    " did not match skip-LSN ",
                    wanted,
                    "."
                ])
                .log(Level::Warning);
        }
    }
}

/// Commits whatever is open, even nothing, and leaves the origin's position as it is. Returns the end
/// of the record.
pub fn commit_in_place(transaction: &mut Transaction) -> Lsn {
    transaction.open().assign_xid();
    origin::at(Lsn::INVALID, Timestamp(0), || transaction.commit_without_waiting());
    xact::last_commit_end()
}

fn message_name(ending: Ending, is_streamed: bool) -> &'static str {
    match (ending, is_streamed) {
        (Ending::Commit, false) => "COMMIT",
        (Ending::Commit, true) => "STREAM COMMIT",
        (Ending::Prepare, false) => "PREPARE",
        (Ending::Prepare, true) => "STREAM PREPARE",
        (Ending::CommitPrepared, _) => "COMMIT PREPARED",
        (Ending::RollbackPrepared { .. }, _) => "ROLLBACK PREPARED",
    }
}
