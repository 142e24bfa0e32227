//! What one attempt at some transactions may believe and do, and when it must wait or start over.
//!
//! Only what an attempt in order meets is real. Any other may be seeing the work of an earlier
//! transaction that has yet to commit, or the effect of its own plan.

use crate::ids::Turn;
use crate::order::{CommitOrder, Wait};

/// The memory for conflicts that an attempt holds back until they are known to be real.
const MAX_HELD_BYTES: usize = 2 << 20;

/// What an attempt meets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The next change must come after this turn.
    Dependency(Turn),
    /// A row is missing, or a unique value is taken.
    Surprise,
    /// A conflict is to be reported, which takes `bytes` to hold back. `hides_others` says that its
    /// change stands in for others whose conflicts [must be reported
    /// too](crate::resolution::Resolution::reports_each_conflict).
    Conflict { hides_others: bool, bytes: usize },
    /// A table is not as it was when the leader planned its changes.
    StalePlan,
    /// What comes next is for an attempt in order alone, such as resolving a duplicate key.
    NeedsOrder,
    /// What comes next must see all earlier transactions, as an [ordered](crate::Triggers::Ordered)
    /// trigger must.
    NeedsToBeOldest,
    /// The row that comes next must carry its own transaction's commit time.
    NeedsOwnCommit,
    /// What comes next cannot be done for a stream that has not ended, such as firing a trigger.
    NeedsTurn,
    /// All is applied, and the commit is next.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    Proceed,
    /// Wait, and then report the same event again.
    Await(Wait),
    /// The [surprise](Event::Surprise) was seen before all earlier transactions had committed.
    LookAgain,
    /// Roll back, and report that the attempt has failed.
    StartOver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manner {
    /// One transaction, with all earlier ones committed: as stock apply does it.
    InOrder,
    /// One transaction, ahead of its turn. It comes to be in order by waiting.
    Ahead,
    /// Transactions whose changes are reordered and folded. It never comes to be in order.
    Merged,
    /// One merged transaction that is the oldest, and has come to its ordered triggers. A redo would
    /// leave gaps in their sequences, so it waits for locks as stock does, short of a deadlock.
    Firing,
    /// A stream, ahead of its commit on the publisher.
    Following,
    /// Looking rows up while it waits for its turn. It writes nothing, and gives up at anything.
    Reading,
}

#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    pub(crate) manner: Manner,
    /// How many transactions it ends in one commit.
    pub(crate) count: usize,
    /// The turn that must finish before its own, unless that is known to have.
    predecessor: Option<Turn>,
    /// Whether it began before that had finished, and so may have a snapshot that lacks it.
    pub(crate) began_ahead: bool,
    /// Whether the commit has begun, after which a redo could double the work.
    pub(crate) is_sealed: bool,
    held_bytes: usize,
}

impl Attempt {
    pub(crate) fn new(manner: Manner, count: usize, predecessor: Option<Turn>) -> Self {
        let began_ahead = predecessor.is_some();
        Self { manner, count, predecessor, began_ahead, is_sealed: false, held_bytes: 0 }
    }

    pub(crate) fn is_tentative(&self) -> bool {
        self.manner != Manner::InOrder && !self.is_sealed
    }

    /// `has_turn` is false while it follows a stream that has not ended.
    #[inline]
    pub(crate) fn meet(&mut self, event: Event, has_turn: bool, order: &CommitOrder) -> Reaction {
        use Manner::{Ahead, Firing, Following, InOrder, Merged, Reading};
        debug_assert!(!self.is_sealed, "{event:?} was met after the commit had begun");
        match (event, self.manner) {
            (_, Reading) => Reaction::StartOver,

            (Event::Dependency(turn), _) => after(Wait { turn, has_turn }, order),

            (Event::Surprise, _) if !has_turn => Reaction::StartOver,
            (Event::Surprise, _) if self.predecessor.is_none() => Reaction::Proceed,
            (Event::Surprise, _) => match self.become_oldest(order) {
                Reaction::Proceed => Reaction::LookAgain,
                not_yet => not_yet,
            },

            // The conflicts of the changes that were folded away would go unreported.
            (Event::Conflict { hides_others: true, .. }, manner) => {
                assert!(matches!(manner, Merged | Firing), "only a merged attempt folds changes");
                Reaction::StartOver
            }
            (Event::Conflict { bytes, .. }, Ahead | Merged | Firing)
                if self.held_bytes < MAX_HELD_BYTES =>
            {
                self.held_bytes += bytes;
                Reaction::Proceed
            }

            // A follower has no plan.
            (Event::StalePlan, Following) => Reaction::Proceed,
            (Event::Conflict { .. } | Event::StalePlan | Event::NeedsOrder, InOrder | Ahead) => {
                self.become_oldest(order)
            }
            (
                Event::Conflict { .. } | Event::StalePlan | Event::NeedsOrder,
                Merged | Firing | Following,
            ) => Reaction::StartOver,

            (Event::NeedsToBeOldest, InOrder | Ahead | Merged | Firing) => {
                let reaction = self.become_oldest(order);
                if (reaction, self.manner, self.count) == (Reaction::Proceed, Merged, 1) {
                    self.manner = Firing;
                }
                reaction
            }
            (Event::NeedsToBeOldest, Following) => Reaction::StartOver,

            (Event::NeedsOwnCommit, InOrder | Ahead | Firing | Following) => Reaction::Proceed,
            (Event::NeedsOwnCommit, Merged) => Reaction::StartOver,

            (Event::NeedsTurn, InOrder | Ahead | Merged | Firing) => Reaction::Proceed,
            (Event::NeedsTurn, Following) => Reaction::StartOver,

            (Event::End, _) => {
                assert!(has_turn, "a stream ends before it commits");
                let reaction = self.become_oldest(order);
                self.is_sealed = reaction == Reaction::Proceed;
                reaction
            }
        }
    }

    fn become_oldest(&mut self, order: &CommitOrder) -> Reaction {
        let Some(turn) = self.predecessor else { return Reaction::Proceed };
        let reaction = after(Wait { turn, has_turn: true }, order);
        if reaction == Reaction::Proceed {
            self.predecessor = None;
            if self.manner == Manner::Ahead {
                self.manner = Manner::InOrder;
            }
        }
        reaction
    }
}

#[inline]
fn after(wait: Wait, order: &CommitOrder) -> Reaction {
    if order.has_finished(wait.turn) {
        Reaction::Proceed
    } else if wait.is_in_vain(order) {
        Reaction::StartOver
    } else {
        Reaction::Await(wait)
    }
}
