//! Decides between the publisher's change and what someone else did to its row.

use pgoutput::Timestamp;
use schedule::resolution::{Challenger, Resolution, Writer};

use super::attempt::Attempt;
use crate::pg::origin::OriginId;
use crate::pg::process;
use crate::shared::slot::SubscriptionSlot;
use crate::table::Stamp;

#[derive(Clone, Copy)]
pub struct Referee {
    resolution: Resolution,
    /// That of the change's own transaction, in a group too.
    time: Timestamp,
    slot: &'static SubscriptionSlot,
}

impl Referee {
    /// For the change under way.
    #[inline]
    pub fn of(attempt: &Attempt) -> Self {
        let time = attempt.location.transaction.get().time;
        Self { resolution: attempt.resolution(), time, slot: attempt.slot() }
    }

    /// Whether the publisher's change replaces what a foreign transaction did.
    pub fn overrides(self, stamp: Stamp) -> bool {
        self.resolution != Resolution::LastUpdateWins || {
            let wins_ties = self.slot.publisher_system_id() > process::system_identifier();
            self.resolution.overrides(Challenger { time: self.time, wins_ties }, writer(stamp))
        }
    }
}

fn writer(stamp: Stamp) -> Writer {
    match stamp.commit {
        Some((time, OriginId::LOCAL)) => Writer::Local(time),
        Some((_, origin)) if origin.is_table_sync() => Writer::Upstream,
        Some((time, _)) if stamp.is_delete => Writer::DeletingPeer(time),
        Some((time, _)) => Writer::Peer(time),
        None => Writer::Upstream,
    }
}
