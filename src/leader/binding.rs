//! Which local table one of the publisher's stands for.
//!
//! Stock apply remembers two things that the catalog does not: the table that it found by name, so
//! that renaming the schema stops nothing, and that the table was READY, so that one which takes
//! over the name gets its changes. Any worker may be new to a table, so the leader remembers them,
//! and like stock only until the publisher describes the table again.

use pgoutput::Relation;

use crate::pg::subscription::Readiness;
use crate::pg::{Oid, catalog};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    pub namespace: Oid,
    pub relid: Oid,
    /// The READY table that has the name or, if this one is not subscribed, last had it.
    pub subscribed_as: Oid,
}

impl Binding {
    /// `None` if there is no such table. Call it in a transaction.
    pub fn renew(self, subscription: Oid, remote: &Relation<'_>) -> Option<Self> {
        let mut namespaces =
            catalog::find_namespace(remote.namespace).into_iter().chain([self.namespace]);
        let (namespace, relid) = namespaces.find_map(|namespace| {
            Some((namespace, catalog::find_table(namespace, remote.name)?))
        })?;
        let subscribed_as = match Readiness::of(subscription, relid) {
            Readiness::Ready => relid,
            // It was removed from the subscription, and not replaced.
            Readiness::Unsubscribed if self.subscribed_as == relid => Oid::INVALID,
            // The last table may have become READY only after its last change arrived.
            Readiness::Unsubscribed
                if Readiness::of(subscription, self.relid) == Readiness::Ready =>
            {
                self.relid
            }
            Readiness::Unsubscribed => self.subscribed_as,
            Readiness::From(_) | Readiness::Syncing => Oid::INVALID,
        };
        Some(Self { namespace, relid, subscribed_as })
    }
}
