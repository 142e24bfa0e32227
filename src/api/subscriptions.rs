//! Finding the subscriptions that a user means.

use std::ffi::CStr;

use super::checks::require_preloaded;
use crate::pg::error::Report;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{SqlState, privilege, query};

/// Those of the current database, by name.
pub(super) fn all() -> Vec<Subscription> {
    let oids = query::rows(
        "SELECT s.oid FROM pg_subscription s JOIN pg_database d ON d.oid = s.subdbid
         WHERE d.datname = current_database() ORDER BY s.subname",
    );
    oids.iter().filter_map(|[oid]| Subscription::read(query::oid(oid))).collect()
}

/// Those to show in `view`, which the user must have the right to read.
pub(super) fn shown_in(view: &CStr) -> Vec<Subscription> {
    privilege::require_view(view);
    require_preloaded();
    all()
}

pub(super) fn named(name: &Text) -> Subscription {
    Subscription::find(name).unwrap_or_else(|| missing(name))
}

pub(super) fn owned(name: &Text) -> Subscription {
    let subscription = named(name);
    privilege::require_ownership(subscription.oid, name);
    subscription
}

/// The subscription as it is after a wait.
pub(super) fn reread(subscription: &Subscription) -> Subscription {
    Subscription::read(subscription.oid).unwrap_or_else(|| missing(&subscription.name))
}

fn missing(name: &Text) -> ! {
    let message = text!["subscription \"", name, "\" does not exist"];
    Report::new(SqlState::ERRCODE_UNDEFINED_OBJECT, message)
        .hint("Connect to the database that the subscription is in.")
        .raise()
}
