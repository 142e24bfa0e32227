//! Finds the tables whose rows must carry their own transactions' commit times.

use schedule::resolution::{Resolution, needs_own_commits};

use crate::pg::catalog::TableFacts;
use crate::pg::invalidation::{Source, Topic, Validity};
use crate::pg::subscription::{self, Listed, Readiness};
use crate::pg::{Oid, xact};
use crate::settings::Settings;

/// The other subscriptions that may write a table's rows, where they or this one resolve conflicts
/// by time. Call it in a transaction.
pub fn of(subscription: Oid, table: &TableFacts, validity: &mut Validity) -> Vec<Listed> {
    if !xact::tracks_commit_timestamps() {
        return Vec::new();
    }
    validity.depend_on([Topic::Subscription, Topic::Settings].map(Source::Topic));
    let resolution = |subscription| Settings::load(subscription).conflict_resolution;
    let family = || table.ancestors.iter().chain(&table.members).copied();
    let mut others = subscription::list_all();
    others.retain(|other| {
        other.oid != subscription
            && needs_own_commits(resolution(subscription), resolution(other.oid))
    });
    for other in &others {
        validity.depend_on(family().map(|table| Source::of_sync_state(other.oid, table)));
    }
    others.retain(|other| {
        family().any(|table| Readiness::of(other.oid, table) != Readiness::Unsubscribed)
    });
    others
}

/// Whether a subscription resolves conflicts by time. Call it in a transaction.
pub fn is_timed(subscription: Oid, validity: &mut Validity) -> bool {
    validity.depend_on([Topic::Subscription, Topic::Settings].map(Source::Topic));
    Settings::load(subscription).conflict_resolution == Resolution::LastUpdateWins
}
