//! Finding the subscriptions that a user means.

use std::ffi::CStr;

use super::checks::require_preloaded;
use crate::pg::error::Report;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, closest_match, text};
use crate::pg::{SqlState, encoding, privilege, query};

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
    let connect = "Connect to the database that the subscription is in";
    let hint = match (near_match(name), other_database_with(name)) {
        (Some(near), None) => near,
        (Some(near), Some(other)) => {
            text![near, " Database \"", other, "\" has the one you named."]
        }
        (None, Some(other)) => text![connect, ", which is \"", other, "\"."],
        (None, None) => text![connect, "."],
    };
    Report::new(SqlState::ERRCODE_UNDEFINED_OBJECT, message).hint(encoding::sendable(&hint)).raise()
}

/// A hint, if a subscription of the current database has nearly that name, whatever its case.
fn near_match(name: &Text) -> Option<Text> {
    let known = query::rows(text![
        "SELECT subname, lower(subname COLLATE \"default\"), lower(",
        query::literal(name),
        ") FROM pg_subscription s JOIN pg_database d ON d.oid = s.subdbid
         WHERE d.datname = current_database() ORDER BY s.subname"
    ]);
    let [_, _, wanted] = known.first()?;
    let mut names = known.iter().map(|[_, lower, _]| lower);
    // Two letters that have changed places are too many edits for a short name.
    let letters = |name: &Text| {
        let mut letters = name.as_bytes().to_vec();
        letters.sort_unstable();
        letters
    };
    let closest = closest_match(wanted, names.clone());
    let [closest, ..] =
        &known[closest.or_else(|| names.position(|name| letters(name) == letters(wanted)))?];
    // The statement's snapshot may still have one that was dropped.
    (closest != name).then(|| text!["Perhaps you meant the subscription \"", closest, "\"."])
}

fn other_database_with(name: &Text) -> Option<Text> {
    let [database] = query::rows(text![
        "SELECT datname FROM pg_subscription s JOIN pg_database d ON d.oid = s.subdbid
         WHERE d.datname <> current_database() AND s.subname = ",
        query::literal(name),
        " ORDER BY 1 LIMIT 1"
    ])
    .pop()?;
    Some(database)
}
