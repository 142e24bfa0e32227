//! How a group waits for a row that another transaction holds.
//!
//! A group holds the locks of many transactions, in an order of its own, so it can close a cycle
//! with a local session that none of them would. The deadlock detector ends whichever of the two
//! looks first. It cannot find a cycle through a process that is in no lock's queue, so a group
//! joins none. It pauses and tries again, and soon gives way.

use crate::order::{CommitOrder, Wait};

/// How often in all a group pauses once it is the oldest.
const MAX_PAUSES: u8 = 10;

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    predecessor: Wait,
    pauses: u8,
}

impl Patience {
    pub(crate) fn new(predecessor: Wait) -> Self {
        Self { predecessor, pauses: 0 }
    }

    /// Whether to pause once more, rather than start over. Until the earlier turns have finished,
    /// the row may be with one of them. If that is blocked, the group is asked to yield.
    pub fn lasts(&mut self, order: &CommitOrder) -> bool {
        if !order.has_finished(self.predecessor.turn) {
            return !self.predecessor.is_in_vain(order);
        }
        self.pauses = self.pauses.saturating_add(1);
        self.pauses <= MAX_PAUSES
    }
}
