//! The publisher's tables, and what a worker has found out about the local ones.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use hashbrown::{HashMap, HashSet};
use pgoutput::{Change, Column, Relation, RelationId};
use schedule::{Class, Triggers};

use super::narrowing::Narrowing;
use crate::failpoint;
use crate::pg::Oid;
use crate::pg::catalog::{self, LeafFacts, TableFacts};
use crate::pg::invalidation::{Source, Validity};
use crate::pg::subscription::{Readiness, Subscription};
use crate::pg::text::Text;
use crate::pg::transaction::Open;
use crate::shared::profile::Profile;
use crate::shared::record::{Declaration, TableVersion};
use crate::shared::rivals;
use crate::table::{self, MapEntry, Purpose, Target};

/// How many declarations to keep beyond one for each table.
const SPARE_DECLARATIONS: usize = 1024;

/// The publisher's table, as the leader declared it.
pub struct RemoteTable {
    pub declared: Declaration,
    pub id: RelationId,
    message: Vec<u8>,
}

impl RemoteTable {
    pub fn relation(&self) -> Relation<'_> {
        Relation::parse(&self.message).expect("the scanner has checked it")
    }

    /// Locks the local table as core would, but cannot fail over a column. It leaves core's entry
    /// without any, to be defined anew.
    fn lock_local<'x>(
        &self,
        open: Open<'x>,
        namespace: Option<Oid>,
        purpose: Purpose,
    ) -> Target<'x> {
        let bare = Relation { full_identity: false, columns: Vec::new(), ..self.relation() };
        table::define(open, &bare.to_bytes(), namespace);
        Target::open(open, self.id, purpose)
    }

    /// The schema in which the leader found the table, if that has been renamed since and the
    /// name does not lead to a subscribed table now.
    fn former_namespace(&self, relation: &Relation<'_>, subscription: Oid) -> Option<Oid> {
        let (named, found) = (catalog::find_namespace(relation.namespace), self.declared.namespace);
        let is_subscribed = |table| Readiness::of(subscription, table) != Readiness::Unsubscribed;
        let is_former = named != Some(found)
            && catalog::find_table(found, relation.name).is_some()
            && !named
                .and_then(|named| catalog::find_table(named, relation.name))
                .is_some_and(is_subscribed);
        is_former.then_some(found)
    }

    /// A table that has taken over the name of a READY one gets its changes.
    fn readiness(&self, relid: Oid, subscription: Oid) -> Readiness {
        let has_predecessor = ![Oid::INVALID, relid].contains(&self.declared.subscribed_as);
        match Readiness::of(subscription, relid) {
            Readiness::Unsubscribed if has_predecessor => Readiness::Ready,
            own => own,
        }
    }
}

/// What the worker has found out for itself, with the table locked. While it is current, so is the
/// table's entry in core's relation map.
pub struct LocalTable {
    /// Without the columns that are passed over.
    pub remote: Rc<RemoteTable>,
    pub relid: Oid,
    pub validity: Validity,
    pub readiness: Readiness,
    /// Whether its profile is the one that the leader scheduled by.
    pub is_as_scheduled: bool,
    /// Its rows run code that may do anything.
    pub is_serial: bool,
    /// `None` if none fire.
    pub triggers: Option<Triggers>,
    /// Whether its rows run no code but that of types, built-in functions and triggers.
    pub is_inert: bool,
    /// Whether it has [rivals](rivals::of).
    pub needs_own_commits: bool,
    /// See [`Profile::has_deferrable_key`].
    pub has_deferrable_key: bool,
    /// For each column that is sent, the local one's number, if rows are routed or indexed by it.
    pub sought_by: Vec<Option<i16>>,
    /// When a group last found the key of one of its inserts to be in conflict.
    pub contested_at: Cell<Option<Instant>>,
    /// Whether this worker has seen to the warning that the table is not subscribed.
    pub has_warned: Cell<bool>,
    narrowing: Option<Narrowing>,
    entry: MapEntry,
    ancestors: Vec<Oid>,
    partitions: Vec<Rc<LeafFacts>>,
}

impl LocalTable {
    /// Puts the table into core's map afresh, and locks it.
    fn read<'x>(
        open: Open<'x>,
        remote: Rc<RemoteTable>,
        subscription: &Subscription,
        partitions: &[Rc<LeafFacts>],
        purpose: Purpose,
    ) -> (Self, Target<'x>) {
        let mut validity = Validity::begin();
        let relation = remote.relation();
        let namespace = || remote.former_namespace(&relation, subscription.oid);
        // Which columns core is told of depends on those of the table, which only a lock holds still.
        let (target, facts, narrowing, applied) = loop {
            let locked = remote.lock_local(open, namespace(), purpose);
            let facts =
                catalog::describe_locked(locked.relid(), partitions).expect("the table is open");
            let narrowing = Narrowing::new(&facts, &relation);
            let applied = narrowing.as_ref().map_or_else(
                || Rc::clone(&remote),
                |narrowing| {
                    Rc::new(RemoteTable { message: narrowing.message(&relation), ..*remote })
                },
            );
            // Core marks its entry as valid only after building it, and so can miss an invalidation.
            table::define(open, &applied.message, namespace());
            let target = Target::open(open, remote.id, purpose);
            locked.pass_over();
            // No lock on a table keeps its schema from being renamed.
            if target.relid() == facts.relid {
                break (target, facts, narrowing, applied);
            }
            target.pass_over();
        };
        let relid = facts.relid;
        if narrowing.is_some() {
            validity.depend_on(facts.ancestors.iter().copied().map(Source::Relation));
        }
        let profile = Profile::new(&facts, &relation, subscription.binary);
        let readiness = remote.readiness(relid, subscription.oid);
        failpoint::may_invalidate("after_describe");
        let needs_own_commits = !rivals::of(subscription.oid, &facts, &mut validity).is_empty();
        let sought_by = sought_by(&facts, &relation);
        let partitions = if facts.is_partitioned() { facts.leaves } else { Vec::new() };
        validity.depend_on(facts.sources);
        validity.depend_on([Source::of_sync_state(subscription.oid, relid)]);
        let local = Self {
            relid,
            validity,
            readiness,
            is_as_scheduled: profile.fingerprint == remote.declared.fingerprint,
            is_serial: profile.target.class == Class::Serial,
            triggers: profile.target.triggers,
            is_inert: !facts.evaluates_rows && !facts.has_user_code,
            needs_own_commits,
            has_deferrable_key: profile.has_deferrable_key,
            sought_by,
            contested_at: Cell::new(None),
            has_warned: Cell::new(false),
            narrowing,
            entry: target.entry(),
            ancestors: facts.ancestors,
            partitions,
            remote: applied,
        };
        (local, target)
    }

    /// Lends `body` a change as it is to be applied: its `row` lacks the values that are passed over.
    /// Its bytes stay those that were sent.
    #[inline]
    pub fn with_change<T>(&self, change: &Change<'_>, body: impl FnOnce(&Change<'_>) -> T) -> T {
        match &self.narrowing {
            None => body(change),
            Some(narrowing) => {
                narrowing.with_row(&change.row, |row| body(&Change { row, ..*change }))
            }
        }
    }

    /// Whether its rows run code that may run queries. It is then open for one change, and alone.
    #[inline]
    pub fn runs_queries(&self) -> bool {
        self.is_serial || self.triggers.is_some()
    }

    /// Whether some rows may belong to both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.relid == other.relid
            || self.ancestors.contains(&other.relid)
            || other.ancestors.contains(&self.relid)
    }
}

fn sought_by(facts: &TableFacts, remote: &Relation<'_>) -> Vec<Option<i16>> {
    let indexed: HashSet<_> =
        facts.leaves.iter().flat_map(|leaf| &leaf.indexed).map(Text::as_bytes).collect();
    let sought = Vec::from_iter(
        facts
            .columns
            .iter()
            .filter(|local| local.routes || indexed.contains(local.name.as_bytes())),
    );
    let number = |sent: &Column<'_>| {
        let local = sought.iter().find(|local| local.name.as_bytes() == sent.name.to_bytes())?;
        Some(local.number as i16)
    };
    remote.columns.iter().map(number).collect()
}

#[derive(Default)]
pub struct KnownTables {
    remote: HashMap<TableVersion, Rc<RemoteTable>>,
    /// Core's map holds one version of each of the publisher's tables, and so does this.
    local: HashMap<RelationId, Option<Rc<LocalTable>>>,
}

impl KnownTables {
    /// Each job declares the tables that it uses, so between jobs all may be forgotten.
    pub fn begin_job(&mut self) {
        if self.remote.len() > self.local.len() + SPARE_DECLARATIONS {
            self.remote.clear();
        }
    }

    pub fn declare(&mut self, declared: Declaration, message: &[u8]) {
        self.remote.entry(declared.version).or_insert_with(|| {
            let id = Relation::parse(message).expect("the scanner has checked it").id;
            Rc::new(RemoteTable { declared, id, message: message.to_vec() })
        });
    }

    pub fn remote(&self, version: TableVersion) -> &RemoteTable {
        &self.remote[&version]
    }

    /// What it found when it last locked this version of the table, whether or not that still holds.
    #[inline]
    pub fn last_seen(&self, version: TableVersion) -> Option<&LocalTable> {
        let local = self.local.get(&self.remote.get(&version)?.id)?.as_deref();
        local.filter(|local| local.remote.declared.version == version)
    }

    /// Whether table sync has the table, and is yet to say up to which position. The table is not locked.
    #[inline]
    pub fn is_being_copied(&self, _: Open<'_>, version: TableVersion, subscription: Oid) -> bool {
        let known = self.last_seen(version).filter(|local| local.validity.is_current());
        let readiness = known.map(|local| local.readiness);
        readiness.or_else(|| Some(self.look_for(version, subscription)?.1))
            == Some(Readiness::Syncing)
    }

    /// The local table that the name leads to now, if any, which is not locked.
    pub fn look_for(&self, version: TableVersion, subscription: Oid) -> Option<(Oid, Readiness)> {
        let remote = self.remote(version);
        let relation = remote.relation();
        let namespace = remote.former_namespace(&relation, subscription);
        let namespace = namespace.or_else(|| catalog::find_namespace(relation.namespace))?;
        let relid = catalog::find_table(namespace, relation.name)?;
        Some((relid, remote.readiness(relid, subscription)))
    }

    /// Locks a table. No version of it may be open.
    pub fn lock<'x>(
        &mut self,
        open: Open<'x>,
        version: TableVersion,
        subscription: &Subscription,
        purpose: Purpose,
    ) -> (Rc<LocalTable>, Target<'x>) {
        let remote = &self.remote[&version];
        // It is taken out meanwhile, since an error may leave core's entry marked as open.
        let place = self.local.entry(remote.id).or_default();
        let known = place.take();
        failpoint::may_invalidate("before_lock");
        let is_good = |local: &&Rc<LocalTable>| {
            local.remote.declared.version == version && local.validity.is_current()
        };
        let reused = known.as_ref().filter(is_good).and_then(|local| {
            let is_current = || {
                failpoint::may_invalidate("after_lock");
                local.validity.is_current()
            };
            Some((Rc::clone(local), Target::reopen(open, local.entry, purpose, is_current)?))
        });
        let (local, target) = reused.unwrap_or_else(|| {
            let partitions = known.as_ref().map_or(&[][..], |local| &local.partitions);
            let (local, target) =
                LocalTable::read(open, Rc::clone(remote), subscription, partitions, purpose);
            (Rc::new(local), target)
        });
        *place = Some(Rc::clone(&local));
        (local, target)
    }
}
