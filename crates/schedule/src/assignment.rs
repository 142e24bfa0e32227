//! What the scheduler hands to a worker.

use crate::ids::{Turn, WorkerId};
use crate::transaction::Transaction;

#[derive(Debug)]
pub struct Assignment<P> {
    pub worker: WorkerId,
    pub mode: Mode,
    /// At least one, in commit order. Their [turns](Transaction::turn) have gaps only in a deal.
    pub transactions: Vec<Transaction<P>>,
    pub steps: Vec<Step>,
}

impl<P> Assignment<P> {
    pub fn turns(&self) -> impl Iterator<Item = Turn> {
        self.transactions.iter().map(Transaction::turn)
    }

    pub fn first(&self) -> Turn {
        self.transactions[0].turn
    }

    pub fn last(&self) -> Turn {
        self.transactions[self.transactions.len() - 1].turn
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Follow the steps, and commit once.
    Merged,
    /// Follow the steps, and end each transaction by itself.
    Separate,
    /// The same, for one hand of a deal: the turns in between are with other workers, which all
    /// start once `after` has finished.
    Dealt { after: Turn },
    /// There are no steps. Apply the transactions in order, each by itself; nothing later is
    /// assigned until they are done.
    Alone,
}

/// One change to apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The transaction's index in the group.
    pub transaction: u32,
    /// The change's index in the transaction.
    pub change: u32,
    /// The turn of an earlier group, or of another hand, that must have finished first.
    pub after: Turn,
    /// How many earlier changes this one stands in for.
    pub folded: u32,
    /// Whether it has keys that no earlier change of its group has, so that its row is worth
    /// [looking up](crate::Task::ReadAhead) before the group's turn.
    pub is_first: bool,
}
