//! The checkers. Each holds one promise against the publisher's history, and none stops the run,
//! so that one fault shows in all the promises that it breaks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use schedule::{Positions, Triggers, WorkerId};

use crate::change::Change;
use crate::server::Server;
use crate::workload::{Delivery, Published, count_through};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    SerialResult,
    CommitOrder,
    AlwaysAPrefix,
    ExactlyOnce,
    TruthfulFeedback,
    OnlyRealErrors,
    /// A conflict is reported if, and only if, serial apply meets it.
    RealConflicts,
    /// Row locks and retries hide a missed dependency from the other checkers, at a cost in speed.
    Dependencies,
    /// An ordered trigger fires only once all earlier transactions have committed.
    TriggersSeeAllEarlier,
    /// The declared triggers of an attempt fire in the publisher's order.
    TriggersKeepOrder,
    /// A transaction that fires a declared trigger shares its commit with no other.
    TriggersCommitAlone,
    Drains,
}

macro_rules! situations {
    ($($name:ident),* $(,)?) => {
        /// What the seeds must between them bring about, if passing is to mean anything.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Situation { $($name),* }

        pub const SITUATIONS: &[Situation] = &[$(Situation::$name),*];
    };
}

situations![
    Folded,
    Deferred,
    MergedCommit,
    SeparateGroup,
    SerialRun,
    LockWait,
    WaitOnPrepared,
    EarlyMissingRow,
    EarlyClash,
    RowReallyMissing,
    WatchFoundCycle,
    Redone,
    DeadlockForgiven,
    ConflictHeld,
    GroupCutShort,
    RestGivenBack,
    TakenBack,
    RealError,
    StreamCommitted,
    StreamAborted,
    StreamGivenUp,
    StreamRedone,
    CrashLostCommits,
    ReconnectedUnflushed,
    WorkerRetired,
    HandRanAhead,
    HandAwaitedAHand,
    HandYielded,
    HandRedone,
    DealTakenBack,
    ErrorInADeal,
    CrashInADeal,
    ResizedInADeal,
    RowLookedUp,
    TurnEndedReading,
    RecallEndedReading,
    ReaderWaited,
    ReaderYielded,
    ReadErrorDiscarded,
    CrashWhileReading,
    ResizedWhileReading,
    TriggerFiredAhead,
    TriggerRearranged,
    TriggerInADeal,
];

#[derive(Debug, Default)]
pub struct Verdict {
    /// The first breach of each promise.
    pub broken: BTreeMap<Promise, String>,
    pub seen: BTreeSet<Situation>,
}

pub struct Checkers<'a> {
    pub history: &'a [Published],
    pub verdict: Verdict,
}

impl Checkers<'_> {
    pub fn saw(&mut self, situation: Situation) {
        self.verdict.seen.insert(situation);
    }

    pub fn saw_if(&mut self, has_arisen: bool, situation: Situation) {
        if has_arisen {
            self.saw(situation);
        }
    }

    pub fn breach(&mut self, promise: Promise, detail: String) {
        self.verdict.broken.entry(promise).or_insert(detail);
    }

    /// `worker` is about to apply a change of transaction `index`, in an attempt that goes on
    /// from transaction `first`.
    pub fn change(
        &mut self,
        server: &Server,
        worker: WorkerId,
        first: usize,
        index: usize,
        change: &Change,
    ) {
        let has_trigger = self.history[index].has_trigger;
        // Stock apply, too, runs a stream that it follows in another session.
        let may_be_followed = self.history[index].delivery == Delivery::Streamed;
        if has_trigger && worker != WorkerId::FIRST && !may_be_followed {
            self.breach(Promise::Dependencies, format!("{worker:?} ran the trigger of {index}"));
        }
        let overtaken = (server.applied_count()..first).find(|earlier| {
            let earlier = &self.history[*earlier];
            has_trigger
                || earlier.has_trigger
                || earlier.changes.iter().any(|other| change.visibly_conflicts_with(other))
        });
        if let Some(earlier) = overtaken {
            self.breach(Promise::Dependencies, format!("{index} overtook {earlier}: {change:?}"));
        }
    }

    /// A change of transaction `index` is about to fire declared triggers. `last` is where in the
    /// history the attempt has last done so, and is moved here.
    pub fn trigger(
        &mut self,
        server: &Server,
        index: usize,
        change: &Change,
        last: &mut Option<(usize, usize)>,
    ) {
        let count = server.applied_count();
        self.saw_if(count < index, Situation::TriggerFiredAhead);
        if change.shape.triggers == Some(Triggers::Ordered) && count != index {
            self.breach(Promise::TriggersSeeAllEarlier, format!("{index} fired after {count}"));
        }
        let changes = &self.history[index].changes;
        let position = changes.iter().position(|other| std::ptr::eq(other, change));
        let place = (index, position.expect("the change is one of its transaction's"));
        if let Some(last) = last.replace(place).filter(|last| *last > place) {
            self.breach(Promise::TriggersKeepOrder, format!("{place:?} fired after {last:?}"));
        }
    }

    /// Serial apply meets no clash, so one that no earlier group explains comes from the plan.
    pub fn clash_as_oldest(&mut self, index: usize, change: &Change) {
        self.breach(Promise::Dependencies, format!("{index} clashed as the oldest: {change:?}"));
    }

    pub fn conflict(&mut self, index: usize, change: &Change) {
        self.saw(Situation::RowReallyMissing);
        if !change.misses {
            self.breach(Promise::RealConflicts, format!("{index} invented one: {change:?}"));
        }
    }

    /// These transactions have just become visible, and are not yet in the log. The attempt at them
    /// has reported so many `conflicts`.
    pub fn commit(&mut self, server: &Server, transactions: &Range<usize>, conflicts: usize) {
        let changes = self.history[transactions.clone()].iter().flat_map(|next| &next.changes);
        if transactions.len() > 1 && changes.clone().any(|change| change.shape.triggers.is_some()) {
            self.breach(Promise::TriggersCommitAlone, format!("{transactions:?} shared a commit"));
        }
        if changes.filter(|change| change.misses).count() != conflicts {
            self.breach(Promise::RealConflicts, format!("{transactions:?} reported {conflicts}"));
        }
        let count = server.applied_count();
        if transactions.start != count {
            self.breach(Promise::CommitOrder, format!("{transactions:?} came after {count}"));
        }
        if server.database.committed != self.history[transactions.end - 1].serial_result {
            self.breach(Promise::AlwaysAPrefix, format!("wrong rows after {transactions:?}"));
        }
    }

    pub fn feedback(&mut self, server: &Server, positions: Positions) {
        let durable = server.durable_count();
        let applied = if server.synchronous { durable } else { server.applied_count() };
        if count_through(positions.applied) > applied
            || count_through(positions.flushed) > durable
            || positions.flushed > positions.applied
        {
            let detail = format!("{positions:?} with {applied} applied and {durable} durable");
            self.breach(Promise::TruthfulFeedback, detail);
        }
    }

    /// Apply has stopped with an error that names transaction `index`.
    pub fn error(&mut self, server: &Server, index: usize) {
        let count = server.applied_count();
        if server.failing != Some(index) || count != index {
            self.breach(Promise::OnlyRealErrors, format!("{index} failed with {count} applied"));
        }
    }

    /// Apply has nothing left to do.
    pub fn drained(&mut self, server: &Server) {
        let logged: Vec<_> = server.log.iter().flat_map(|r| r.transactions.clone()).collect();
        let mut sorted = logged.clone();
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..self.history.len()) {
            self.breach(Promise::ExactlyOnce, format!("the log holds {logged:?}"));
        }
        if self.history.last().is_some_and(|last| last.serial_result != server.database.committed) {
            self.breach(Promise::SerialResult, format!("{:?}", server.database.committed));
        }
    }
}
