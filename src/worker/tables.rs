//! The tables that a worker knows of, and those that it has open.

use std::rc::Rc;

use hashbrown::HashMap;
use pgoutput::{Relation, RelationId};
use schedule::Class;

use crate::pg::executor::{self, Inputs, Shelved, Snapshot, Table, Target, UserSwitch};
use crate::pg::invalidation::{self, Epoch, Topic};
use crate::pg::{Oid, catalog};
use crate::shared::profile::Profile;
use crate::shared::record::TableVersion;

/// How many tables to keep input functions and profiles for.
const MAX_KNOWN: usize = 2048;

/// How many tables and partitions to keep open, or on the shelf. An open one may pin buffers and
/// hold a batch.
const MAX_OPEN: usize = 32;

/// After this many changes the executor state is made afresh, which frees whatever it has leaked.
const MAX_CHANGES: u32 = 1 << 16;

/// The publisher's table, as the leader declared it.
pub struct RemoteTable {
    pub version: TableVersion,
    /// The signature of the profile that the leader scheduled by.
    pub signature: u64,
    id: RelationId,
    message: Vec<u8>,
}

impl RemoteTable {
    pub fn relation(&self) -> Relation<'_> {
        Relation::parse(&self.message).expect("the scanner has checked it")
    }
}

/// What the worker has found out for itself, with the table locked.
#[derive(Clone)]
struct LocalTable {
    inputs: Rc<Inputs>,
    members: Rc<[Oid]>,
    signature: u64,
    is_serial: bool,
    /// Whether its rows run no code but input functions and defaults.
    is_inert: bool,
}

pub struct OpenTable {
    pub remote: Rc<RemoteTable>,
    pub table: Table,
    pub signature: u64,
    /// Its rows run code that may do anything, so it is open for one change, and alone.
    pub is_serial: bool,
    is_inert: bool,
    members: Rc<[Oid]>,
}

/// A table that is locked, and may be opened once nothing [is in its way](Tables::is_in_the_way).
pub struct LockedTable {
    remote: Rc<RemoteTable>,
    target: Target,
    local: LocalTable,
}

#[derive(Default)]
pub struct Tables {
    remote: HashMap<TableVersion, Rc<RemoteTable>>,
    local: HashMap<TableVersion, LocalTable>,
    /// What core's relation map holds.
    defined: HashMap<RelationId, TableVersion>,
    epochs: [Epoch; 3],
    pub open: Vec<OpenTable>,
    /// The most recently used is last.
    shelf: Vec<(TableVersion, Shelved)>,
    /// Whether something open no longer matches the catalog.
    is_stale: bool,
    changes: u32,
    snapshot: Option<Snapshot>,
    user: Option<UserSwitch>,
}

impl Tables {
    /// Each job declares the tables that it uses, so between jobs all may be forgotten.
    pub fn begin_job(&mut self) {
        if self.remote.len() > MAX_KNOWN {
            self.remote = HashMap::new();
        }
    }

    pub fn declare(&mut self, version: TableVersion, signature: u64, message: &[u8]) {
        self.remote.entry(version).or_insert_with(|| {
            let id = Relation::parse(message).expect("the scanner has checked it").id;
            Rc::new(RemoteTable { version, signature, id, message: message.to_vec() })
        });
    }

    #[inline]
    pub fn position(&self, version: TableVersion) -> Option<usize> {
        self.open.iter().position(|open| open.remote.version == version)
    }

    /// Counts a change, and says whether all must be closed before it.
    #[inline]
    pub fn is_due_for_closing(&mut self) -> bool {
        self.catch_up();
        self.changes += 1;
        self.is_stale
            || self.changes > MAX_CHANGES
            || self.open.iter().map(|open| open.table.leaf_count().max(1)).sum::<usize>() > MAX_OPEN
    }

    /// Whether another version of the same table is open, which core's map cannot hold too.
    pub fn has_other_version_open(&self, version: TableVersion) -> bool {
        let id = self.remote[&version].id;
        self.open.iter().any(|open| open.remote.id == id)
    }

    /// Puts a version into core's map.
    pub fn define(&mut self, version: TableVersion) -> RelationId {
        self.catch_up();
        let remote = &self.remote[&version];
        if self.defined.insert(remote.id, version) != Some(version) {
            executor::define(&remote.message);
        }
        remote.id
    }

    pub fn lock(&mut self, version: TableVersion, binary: bool) -> LockedTable {
        // Finding the table is the subscription owner's business.
        self.run_as(None);
        let target = Target::for_rows(self.define(version));
        self.catch_up();
        let remote = Rc::clone(&self.remote[&version]);
        let local =
            self.local.get(&version).filter(|local| local.members.first() == Some(&target.relid()));
        let local = local.cloned().unwrap_or_else(|| {
            let facts = catalog::describe(target.relid());
            let profile = facts.as_ref().map_or_else(Profile::unknown, |facts| {
                Profile::new(facts, &remote.relation(), binary)
            });
            let local = LocalTable {
                inputs: Rc::new(Inputs::new(&target)),
                is_inert: facts.as_ref().is_some_and(|facts| !facts.evaluates_rows),
                members: facts.map(|facts| facts.members).unwrap_or_default().into(),
                signature: profile.target.signature,
                is_serial: profile.target.class == Class::Serial,
            };
            if self.local.len() >= MAX_KNOWN {
                self.local.clear();
            }
            self.local.insert(version, local.clone());
            local
        });
        LockedTable { remote, target, local }
    }

    /// Two of the publisher's tables may lead to the same local rows, and neither would see the
    /// rows that the other has staged.
    pub fn is_in_the_way(&self, locked: &LockedTable) -> bool {
        locked.local.is_serial
            || self.open.iter().any(|open| {
                open.members.contains(&locked.target.relid())
                    || locked.local.members.contains(&open.table.target.relid())
            })
    }

    /// Returns its position.
    pub fn add(&mut self, LockedTable { remote, target, local }: LockedTable) -> usize {
        self.snapshot.get_or_insert_with(Snapshot::take);
        let LocalTable { inputs, members, signature, is_serial, is_inert } = local;
        let resumed = match self.shelf.iter().position(|(version, _)| *version == remote.version) {
            Some(position) => self.shelf.remove(position).1.resume(target, self.epochs[0]),
            None => Err(target),
        };
        let table = resumed.unwrap_or_else(|target| Table::new(target, inputs));
        self.open.push(OpenTable { remote, table, signature, is_serial, is_inert, members });
        self.open.len() - 1
    }

    /// Closes a table that was taken from `open`.
    pub fn close(&mut self, OpenTable { remote, table, is_serial, is_inert, .. }: OpenTable) {
        // A partition that has just been given a trigger leaves its events to the table on top.
        self.catch_up();
        if is_serial || !is_inert || self.is_stale {
            return table.close();
        }
        self.shelf.extend(table.shelve().map(|shelved| (remote.version, shelved)));
        if self.shelf.len() > MAX_OPEN {
            self.shelf.remove(0);
        }
    }

    /// Runs what follows as a table's owner or, given `None`, as the subscription's.
    #[inline]
    pub fn run_as(&mut self, user: Option<Oid>) {
        if self.user.as_ref().map(|switch| switch.user) != user {
            self.user.take().into_iter().for_each(UserSwitch::end);
            self.user = user.map(UserSwitch::to);
        }
    }

    /// Call it once every table has been closed.
    pub fn all_closed(&mut self) {
        self.run_as(None);
        self.snapshot.take().into_iter().for_each(Snapshot::release);
        (self.is_stale, self.changes) = (false, 0);
    }

    /// Executor state remembers which privileges it has checked, and not for whom.
    pub fn forget_privileges(&mut self) {
        self.shelf.clear();
        self.is_stale |= !self.open.is_empty();
    }

    /// Forgets what an abort has freed, or may have left half made.
    pub fn after_abort(&mut self) {
        *self = Self { remote: std::mem::take(&mut self.remote), ..Self::default() };
    }

    #[inline]
    fn catch_up(&mut self) {
        let epochs =
            [Topic::Tables, Topic::TableStates, Topic::Subscription].map(invalidation::epoch);
        let seen = std::mem::replace(&mut self.epochs, epochs);
        if seen[0] != epochs[0] {
            let changed = invalidation::take_changed_tables();
            self.local.retain(|_, local| !changed.includes_any(&local.members));
            self.shelf.retain(|(_, shelved)| !shelved.is_among(&changed));
            let is_changed = |open: &OpenTable| {
                changed.includes_any(&open.members) || open.table.has_index_among(&changed)
            };
            self.is_stale |= self.open.iter().any(is_changed);
        }
        // Core takes a table that was once READY to be READY for good, though it may have been
        // removed from the subscription and added again.
        if seen[1] != epochs[1] {
            self.defined.clear();
        }
        if seen[2] != epochs[2] {
            self.forget_privileges();
        }
    }
}
