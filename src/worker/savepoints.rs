//! The savepoints with which a worker follows the subtransactions of an open stream.

use pgoutput::Xid;
use schedule::Event;

use super::attempt::Attempt;
use crate::pg::transaction::Transaction;
use crate::shared::record::Record;

/// The stream does not say when a subtransaction is released, so savepoints only pile up, each
/// with a lock. A transaction that needs more than this is replayed at its commit, with none.
const MAX_SAVEPOINTS: usize = 256;

pub struct Savepoints {
    top: Xid,
    /// The subtransactions that have made changes, in the order of their first.
    stack: Vec<Xid>,
}

pub enum Step {
    Push(Xid),
    /// Rolls back until this many are left.
    RollBack(usize),
}

impl Savepoints {
    pub fn new(top: Xid) -> Self {
        Self { top, stack: Vec::new() }
    }

    /// What a record calls for, if anything.
    #[inline]
    pub fn step_for(&self, record: &Record<'_>, attempt: &mut Attempt) -> Option<Step> {
        match *record {
            Record::Subtransaction(xid) if xid != self.top && !self.stack.contains(&xid) => {
                if self.stack.len() == MAX_SAVEPOINTS {
                    attempt.meet(Event::NeedsTurn, "the transaction has many subtransactions");
                }
                Some(Step::Push(xid))
            }
            Record::Abort(xid) => {
                self.stack.iter().position(|other| *other == xid).map(Step::RollBack)
            }
            _ => None,
        }
    }

    pub fn take(&mut self, step: Step, attempt: &Attempt, transaction: &mut Transaction) {
        match step {
            Step::Push(xid) => {
                attempt.open(transaction);
                transaction.push_savepoint();
                self.stack.push(xid);
            }
            Step::RollBack(depth) => {
                self.stack.drain(depth..).for_each(|_| transaction.roll_back_savepoint())
            }
        }
    }

    pub fn release_all(self, transaction: &mut Transaction) {
        self.stack.iter().for_each(|_| transaction.release_savepoint());
    }
}
