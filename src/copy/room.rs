//! How many more processes and connections a copy may take, so that the subscription's other
//! processes still get theirs.

use super::progress;
use super::remote::WalSenders;
use crate::pg::subscription::Subscription;
use crate::pg::{guc, process};
use crate::settings::Settings;
use crate::shared::copies::Limit;
use crate::shared::registry;

/// The walsender of a process that has exited lasts a moment longer, and a standby may reconnect.
const SPARE_WAL_SENDERS: usize = 1;

/// The process slots that are free, and those of them that table sync and apply are yet to take.
fn process_slots(subscription: &Subscription, settings: &Settings) -> (usize, usize) {
    let members = registry::find(subscription.oid).map_or(0, |slot| slot.members().count());
    let for_apply = (1 + settings.workers.min(settings.max_workers)).saturating_sub(members);
    (process::free_slots(), subscription.sync_workers_to_come() + for_apply)
}

pub fn has_process_slot(subscription: &Subscription, settings: &Settings) -> bool {
    let (free, spoken_for) = process_slots(subscription, settings);
    free > spoken_for
}

/// Claims up to `wanted` more copy workers, shows what is in the way of the rest, and returns how many
/// to start. `senders` must have been counted just now.
pub fn claim(
    wanted: usize,
    subscription: &Subscription,
    settings: &Settings,
    senders: WalSenders,
) -> usize {
    let (free, spoken_for) = process_slots(subscription, settings);
    let taken = senders.running + subscription.sync_workers_to_come() + SPARE_WAL_SENDERS;
    progress::claim_workers(|starting_elsewhere| {
        let (taken, spoken_for) = (taken + starting_elsewhere, spoken_for + starting_elsewhere);
        let (connections, slots) =
            (senders.most.saturating_sub(taken), free.saturating_sub(spoken_for));
        if connections.min(slots) >= wanted {
            (wanted, None)
        } else if connections <= slots {
            (connections, Some(Limit::WalSenders { setting: senders.most, needed: taken + wanted }))
        } else {
            (slots, Some(lack_of_slots(wanted + spoken_for - free)))
        }
    })
}

pub fn lack_of_slots(missing: usize) -> Limit {
    Limit::ProcessSlots { needed: guc::max_worker_processes() + missing }
}
