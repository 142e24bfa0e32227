//! The subscriber: its tables, its log, and the memory that the leader and the workers share.

use std::ops::Range;

use pgoutput::Lsn;
use schedule::CommitOrder;

use crate::database::Database;
use crate::workload::position_after;

/// One local commit, with the state that recovery up to it gives.
#[derive(Debug)]
pub struct Record {
    pub transactions: Range<usize>,
    state: Database,
}

#[derive(Debug, Default)]
pub struct Server {
    pub database: Database,
    pub log: Vec<Record>,
    /// How many records would survive any crash.
    pub flushed: usize,
    pub order: CommitOrder,
    pub synchronous: bool,
    /// The transaction that breaks a constraint of the subscriber's, until that is dropped.
    pub failing: Option<usize>,
}

impl Server {
    /// Returns the end of the record.
    pub fn write(&mut self, transactions: Range<usize>) -> Lsn {
        self.log.push(Record { transactions, state: self.database.clone() });
        Lsn(self.log.len() as u64)
    }

    pub fn flush(&mut self) {
        self.flushed = self.log.len();
    }

    pub fn applied_count(&self) -> usize {
        self.log.last().map_or(0, |record| record.transactions.end)
    }

    pub fn durable_count(&self) -> usize {
        self.log[..self.flushed].last().map_or(0, |record| record.transactions.end)
    }

    pub fn origin(&self) -> Lsn {
        position_after(self.applied_count())
    }

    /// Recovers from a crash that left this many records, of which some may not have been flushed.
    pub fn recover(&mut self, records: usize) {
        self.log.truncate(records);
        self.flush();
        self.database = self.log.last().map(|record| record.state.clone()).unwrap_or_default();
    }

    pub fn stop_apply(&mut self) {
        self.database.end_sessions();
        self.order.reset(Lsn(self.log.len() as u64));
    }
}
