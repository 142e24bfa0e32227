//! `resync`.

use super::checks::{require_preloaded, required};
use super::subscriptions;
use crate::compare;
use crate::pg::function::{Call, sql_function};
use crate::pg::{privilege, resync};

sql_function!(parallel_apply_resync, resync);

fn resync(call: &mut Call) {
    require_preloaded();
    privilege::require_writable(c"resync()");
    let subscription = subscriptions::owned(&required(call.text(0), "subscription"));
    let table = required(call.relation(1), "relid");
    privilege::require_truncate(table);
    resync::begin(subscription.oid);
    let subscription = subscriptions::reread(&subscription);
    privilege::require_ownership(subscription.oid, &subscription.name);
    compare::resync::run(&subscription, table);
}
