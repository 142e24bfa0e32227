//! Bugs that are planted between the scheduler and the model.

use pgoutput::Lsn;
use schedule::{Assignment, Mode, Positions, Turn};

use crate::change::Remote;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    WaitsForOneTurnTooFew,
    WaitsForItsOwnTurn,
    DefersAChangeButNotItsDependents,
    FoldsOnAHash,
    ForgetsWhatWasFolded,
    ReversesASerialRun,
    RunsTriggersBesideOthers,
    IgnoresDeclaredTriggers,
    ConfirmsWhatIsReceived,
    ConfirmsWhatIsNotFlushed,
    OmitsTheFirstTurn,
    IgnoresTheOrigin,
    GroupsNeverYield,
    StreamsNeverYield,
    BelievesWhatItFirstSees,
    HandsIgnoreEachOther,
    HandsNeverYield,
    WatchesTheFirstTurn,
    ReadersWait,
    RaisesWhatAReaderMeets,
}

impl Bug {
    pub fn corrupt_assignment(self, assignment: &mut Assignment<Remote<'_>>) {
        let first = assignment.first();
        let Assignment { mode, transactions, steps, .. } = assignment;
        let waiting = steps.iter_mut().filter(|step| step.after != Turn::NONE);
        match self {
            Self::WaitsForOneTurnTooFew => {
                waiting.for_each(|step| step.after = step.after.previous());
            }
            Self::WaitsForItsOwnTurn => waiting.for_each(|step| step.after = first),
            Self::DefersAChangeButNotItsDependents if *mode == Mode::Merged => {
                steps.sort_by_key(|step| step.after != Turn::NONE);
            }
            Self::ForgetsWhatWasFolded => steps.iter_mut().for_each(|step| step.folded = 0),
            Self::HandsIgnoreEachOther if let Mode::Dealt { after } = *mode => {
                waiting.for_each(|step| step.after = step.after.min(after));
            }
            Self::ReversesASerialRun if *mode == Mode::Alone => {
                let payloads: Vec<_> = transactions.iter().map(|next| next.payload).collect();
                for (transaction, payload) in transactions.iter_mut().rev().zip(payloads) {
                    transaction.payload = payload;
                }
            }
            _ => {}
        }
    }

    pub fn corrupt_feedback(self, positions: &mut Positions, received: Lsn) {
        match self {
            Self::ConfirmsWhatIsReceived => positions.applied = positions.applied.max(received),
            Self::ConfirmsWhatIsNotFlushed => positions.flushed = positions.applied,
            _ => {}
        }
    }
}
