//! What a worker carries from one change, and from one transaction, to the next.

use hashbrown::HashSet;
use pgoutput::Lsn;
use schedule::Event;

use super::aside::Aside;
use super::attempt::Attempt;
use super::known::KnownTables;
use super::scout::Scout;
use super::tables::KeptTables;
use crate::pg::error::{Level, Report};
use crate::pg::text::text;
use crate::pg::transaction::Transaction;
use crate::pg::{Oid, invalidation};
use crate::shared::record::Begin;

/// What has gone into the local transaction.
#[derive(Default)]
pub struct Tally {
    /// The transaction is the one that `ALTER SUBSCRIPTION ... SKIP` names.
    pub is_skipped: bool,
    /// Where its changes go if it is skipped or has failed, and there is a log.
    pub aside: Option<Aside>,
    /// Whether a row has run code that may run queries.
    pub has_run_queries: bool,
    pub changes: u64,
    pub folded: u64,
    /// For an open stream, whose locks the leader cannot count: the tables that it has written to.
    pub written: HashSet<Oid>,
}

impl Tally {
    /// Whether the transaction's changes are not to be applied.
    #[inline]
    pub fn is_left_out(&self) -> bool {
        self.is_skipped || self.aside.is_some()
    }
}

pub struct Worker {
    pub attempt: Attempt,
    pub tally: Tally,
    /// The end of the commit record with which the last turn ended, if it wrote one.
    pub last_commit: Option<Lsn>,
    /// The rows that it has written since it last had the horizon follow.
    pub writes_retained: u64,
    pub known: KnownTables,
    pub kept: KeptTables,
    pub scout: Scout,
}

impl Worker {
    pub fn new(attempt: Attempt) -> Self {
        let (tally, known, kept, scout) = Default::default();
        Self { attempt, tally, last_commit: None, writes_retained: 0, known, kept, scout }
    }

    pub fn begin_job(&mut self) {
        self.attempt.begin_job();
        self.known.begin_job();
    }

    /// No table may be open.
    pub fn refresh_view(&mut self) {
        invalidation::accept();
        // A kept table remembers which privileges it has checked, and not for whom.
        if self.attempt.refresh_view() {
            self.kept.clear();
        }
    }

    /// Starts on one of the publisher's transactions. No table may be open.
    pub fn begin(&mut self, transaction: &Transaction, begin: Begin) {
        self.attempt.location.transaction.set(begin);
        self.attempt.location.position.set(0);
        self.attempt.location.at("BEGIN", None);
        self.attempt.me.set_position(begin.xid, Oid::INVALID);
        let skip_lsn = self.attempt.view.subscription.skip_lsn;
        if skip_lsn.is_valid() {
            self.attempt.meet(Event::NeedsOrder, "a transaction is to be skipped");
            // The transaction that this one has just waited for may have used it up.
            self.refresh_view();
            self.tally.is_skipped = self.attempt.view.subscription.skip_lsn == begin.final_lsn
                && begin.final_lsn.is_valid();
            if self.tally.is_skipped {
                Report::plain(text![
                    "logical replication starts skipping transaction at LSN ",
                    begin.final_lsn
                ])
                .log(Level::Log);
            }
        }
        self.attempt.await_clock(begin.time);
        let attempt = &self.attempt;
        self.tally.aside = match attempt.failure() {
            Some(error) => Some(Aside::for_failure(attempt, attempt.open(transaction), error)),
            None if self.tally.is_skipped => Aside::for_skip(attempt, attempt.open(transaction)),
            None => None,
        };
    }
}
