//! A subscription's tables, each with the class that its leader would give it.

use schedule::Class;

use super::sync::{self, Listed, SyncStatus};
use crate::pg::catalog::{self, TableFacts};
use crate::pg::subscription::Subscription;
use crate::pg::text::Text;
use crate::pg::{Oid, process, signals};
use crate::shared::profile::Profile;
use crate::shared::remote_tables::{self, RemoteTable};

pub struct Table {
    pub relid: Oid,
    /// With its schema, as SQL must spell it.
    pub name: Text,
    pub class: Class,
    pub reason: Text,
    /// `None` while the table is locked against readers.
    pub facts: Option<TableFacts>,
    /// `None` until a leader has seen the publisher's description of the table.
    pub remote: Option<RemoteTable>,
    pub sync: SyncStatus,
}

impl Table {
    /// The tables that hold its rows. While it is locked, it stands for them itself.
    pub fn leaves(&self) -> impl Iterator<Item = Oid> {
        let leaves = self.facts.iter().flat_map(|facts| &facts.leaves).map(|leaf| leaf.relid);
        leaves.chain(self.facts.is_none().then_some(self.relid))
    }
}

pub fn subscribed_tables(subscription: &Subscription) -> impl Iterator<Item = Table> {
    sync::tables(subscription).map(|listed| classify(subscription, listed))
}

/// Waits for no table's lock.
pub fn classify(subscription: &Subscription, Listed { relid, name, sync }: Listed) -> Table {
    signals::check_for_interrupts();
    let (facts, remote) =
        (catalog::describe(relid, &[]), remote_tables::find(subscription.oid, relid));
    let (class, reason) = match &facts {
        Some(facts) => Profile::estimate(facts, remote, subscription.binary, process::now()),
        None => {
            let Profile { target, reason, .. } = Profile::unknown();
            (target.class, reason)
        }
    };
    Table { relid, name, class, reason, facts, remote, sync }
}
