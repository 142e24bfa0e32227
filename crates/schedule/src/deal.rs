//! A run of short transactions that commit one by one, given out to several workers at once, so that
//! the leader is not in the path of each commit.

use crate::assignment::{Assignment, Mode};
use crate::ids::{Turn, WorkerId};
use crate::plan::Planner;
use crate::transaction::{Payload, Transaction};

pub(crate) struct Deal<P> {
    hands: Vec<Assignment<P>>,
    /// The one that gets the next transaction.
    hand: usize,
    /// The work of the transaction with which that hand took over, and of those after it.
    lead: u64,
    tail: u64,
}

impl<P: Payload> Deal<P> {
    /// For the turns that follow `after`.
    pub(crate) fn new(workers: impl Iterator<Item = WorkerId>, after: Turn) -> Self {
        let mode = Mode::Dealt { after };
        let hands: Vec<_> = workers
            .map(|worker| Assignment { worker, mode, transactions: vec![], steps: vec![] })
            .collect();
        Self { hand: hands.len() - 1, hands, lead: 0, tail: 0 }
    }

    /// Picks the hand for `next`, and says whether there is the memory to add it.
    ///
    /// The hands take turns. But a worker with a short transaction would idle while a long one
    /// before it is applied, so short ones stay with that.
    pub(crate) fn make_room(&mut self, next: &Transaction<P>, planner: &mut Planner) -> bool {
        let work = next.work();
        if 2 * work <= self.lead && self.tail + work <= self.lead {
            self.tail += work;
        } else {
            (self.hand, self.lead, self.tail) = ((self.hand + 1) % self.hands.len(), work, 0);
        }
        let steps = &mut self.hands[self.hand].steps;
        planner.try_reserve(next) && steps.try_reserve(next.changes.len()).is_ok()
    }

    /// Each transaction is planned as a group of its own, so it waits for any earlier one.
    pub(crate) fn add(&mut self, next: Transaction<P>, planner: &mut Planner, finished: Turn) {
        let hand = &mut self.hands[self.hand];
        planner.begin(next.turn, finished, false);
        hand.transactions.push(next);
        planner.add(&hand.transactions);
        planner.finish_into(&mut hand.steps);
    }

    pub(crate) fn into_hands(self) -> impl Iterator<Item = Assignment<P>> {
        self.hands.into_iter().filter(|hand| !hand.transactions.is_empty())
    }
}
