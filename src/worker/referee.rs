//! Decides between the publisher's change and what someone else did to its row.

use std::rc::Rc;

use pgoutput::Timestamp;
use schedule::resolution::{Challenger, Resolution, Writer};

use super::attempt::Attempt;
use super::logbook::Logbook;
use crate::pg::origin::OriginId;
use crate::pg::{process, xact};
use crate::shared::slot::SubscriptionSlot;
use crate::table::Stamp;

pub struct Referee {
    resolution: Resolution,
    /// That of the change's own transaction, in a group too.
    time: Timestamp,
    slot: &'static SubscriptionSlot,
    logbook: Option<Rc<Logbook>>,
}

impl Referee {
    /// For the change under way.
    #[inline]
    pub fn of(attempt: &Attempt) -> Self {
        let time = attempt.location.transaction.get().time;
        Self {
            resolution: attempt.resolution(),
            time,
            slot: attempt.slot(),
            logbook: attempt.logbook.clone(),
        }
    }

    /// Whether the publisher's change replaces what a foreign transaction did.
    pub fn overrides(&self, stamp: Stamp) -> bool {
        self.resolution != Resolution::LastUpdateWins || {
            let wins_ties = self.slot.publisher_system_id() > process::system_identifier();
            self.resolution.overrides(Challenger { time: self.time, wins_ties }, writer(stamp))
                || self.is_replay(stamp)
        }
    }

    /// Whether the change loses to a write that may not be visible yet. The log tells a replay only
    /// once that is.
    pub fn is_sure_to_lose(&self, stamp: Stamp) -> bool {
        let may_be_unseen_replay = self.logbook.is_some() && xact::is_running(stamp.xid);
        !may_be_unseen_replay && !self.overrides(stamp)
    }

    /// What `replay()` wrote is this subscription's, and older than the stream, whenever it committed.
    fn is_replay(&self, stamp: Stamp) -> bool {
        let ask = |logbook: &Rc<Logbook>| logbook.with(|log| log.has_replayed(stamp.xid));
        self.logbook.as_ref().and_then(ask).unwrap_or(false)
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
