//! `reset_stats`.

use super::checks::require_preloaded;
use super::subscriptions;
use crate::pg::function::{Call, sql_function};
use crate::pg::privilege;
use crate::shared::registry;

sql_function!(parallel_apply_reset_stats, reset_stats);

fn reset_stats(call: &mut Call) {
    require_preloaded();
    let chosen = match call.text(0) {
        Some(name) => vec![subscriptions::named(&name)],
        None => subscriptions::all(),
    };
    for subscription in &chosen {
        privilege::require_ownership(subscription.oid, &subscription.name);
    }
    for slot in chosen.iter().filter_map(|subscription| registry::find(subscription.oid)) {
        slot.reset_statistics();
    }
}
