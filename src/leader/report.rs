//! Keeps the leader's account of itself up to date, for the `status` view.

use std::time::Instant;

use pgoutput::Lsn;

use super::bottleneck::Shares;
use super::dispatch::Dispatcher;
use super::link::Link;
use crate::pg::process;
use crate::shared::control::RECOVERED_AFTER;
use crate::shared::slot::SubscriptionSlot;
use crate::shared::stats::LeaderStatus;

pub struct Reporter {
    slot: &'static SubscriptionSlot,
    status: LeaderStatus,
    shares: Shares,
    started: Instant,
    /// The transaction at which the last session failed, until this one is past it.
    failed_at: Option<Lsn>,
}

impl Reporter {
    pub fn new(slot: &'static SubscriptionSlot) -> Self {
        let now = Instant::now();
        let (status, failed_at) = (slot.leader_status(), slot.failure().map(|error| error.lsn));
        Self { slot, status, shares: Shares::new(now), started: now, failed_at }
    }

    pub fn publish(&mut self, dispatcher: &Dispatcher, link: &Link, now: Instant) {
        let positions = dispatcher.positions();
        let status = &mut self.status;
        if positions.applied > status.applied {
            status.last_progress = Some(process::now());
        }
        // Nothing is confirmed until the first turn has settled, but nothing was undone either.
        status.applied = status.applied.max(positions.applied);
        status.flushed = status.flushed.max(positions.flushed);
        status.received = link.received();
        status.last_message = link.received_at().or(status.last_message);
        status.oldest_pending = dispatcher.oldest_commit_time();
        status.newest_received = dispatcher.newest_commit_time().or(status.newest_received);
        status.grouping = dispatcher.is_grouping();
        status.bottleneck = self.shares.add(dispatcher.bottleneck(now), now);
        self.slot.publish_leader_status(*status);

        let is_past = |lsn: &mut Lsn| {
            if lsn.is_valid() {
                positions.applied > *lsn
            } else {
                now - self.started > RECOVERED_AFTER
            }
        };
        if self.failed_at.take_if(is_past).is_some()
            && let Some(host) = self.slot.host()
        {
            self.slot.recover(host.pid);
        }
    }
}
