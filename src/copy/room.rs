//! How many more processes and connections a copy may take, so that stock's workers still get theirs.

use super::remote::Remote;
use crate::pg::subscription::Subscription;
use crate::pg::{guc, process};
use crate::shared::copies::Limit;

/// The walsender of a process that has exited lasts a moment longer, and a standby may reconnect.
const SPARE_WAL_SENDERS: usize = 1;

pub fn process_slots(subscription: &Subscription) -> usize {
    process::free_slots().saturating_sub(subscription.sync_workers_to_come())
}

/// How many of the `wanted` copy workers to start, and what is in the way of the rest.
pub fn for_workers(
    wanted: usize,
    subscription: &Subscription,
    remote: &Remote,
) -> (usize, Option<Limit>) {
    let to_come = subscription.sync_workers_to_come();
    let (setting, taken) =
        (remote.max_wal_senders, remote.wal_senders + to_come + SPARE_WAL_SENDERS);
    let (senders, slots) = (setting.saturating_sub(taken), process_slots(subscription));
    if senders.min(slots) >= wanted {
        (wanted, None)
    } else if senders <= slots {
        (senders, Some(Limit::WalSenders { setting, needed: taken + wanted }))
    } else {
        (slots, Some(lack_of_slots(wanted + to_come - process::free_slots().min(wanted + to_come))))
    }
}

pub fn lack_of_slots(missing: usize) -> Limit {
    Limit::ProcessSlots { needed: guc::max_worker_processes() + missing }
}
