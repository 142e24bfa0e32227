//! What the scheduler knows of a transaction.

use std::collections::TryReserveError;
use std::ops::Range;

use hashbrown::HashMap;

use crate::ids::{Turn, WorkerId};

/// Up to this many, a transaction's locks are summed as if each change had a table of its own.
const FEW_LOCKS: u32 = 32;

/// The rows among which keys are compared: a local table, with all its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scope(pub u32);

/// A local table that changes are addressed to. Partitions that are published one by one share a
/// [`Scope`], and each have one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableId(pub u32);

/// A hash of the values by which a row is found or must be unique, seeded with its [`Scope`].
/// Equal values must give equal keys. A collision only costs a needless wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub u64);

/// How freely a table's changes may be scheduled, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    /// Parallel by key; changes may be reordered and folded within a group.
    Free,
    /// Parallel by key; changes keep their order within a group.
    Keyed,
    /// All the table's changes run in order.
    Ordered,
    /// A transaction that touches the table runs alone.
    Serial,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::Free => "free",
            Self::Keyed => "keyed",
            Self::Ordered => "ordered",
            Self::Serial => "serial",
        }
    }
}

/// What a table's owner has declared of its triggers, from the most freedom to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Triggers {
    /// As `Ordered`, but their order matters only for one key.
    Independent,
    /// They touch only their own row, and tables that are not subscribed.
    Ordered,
    /// They may read or write anything.
    #[default]
    Serial,
}

/// The table that a change is applied to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub scope: Scope,
    pub table: TableId,
    pub class: Class,
    /// `None` if none fire.
    pub triggers: Option<Triggers>,
    /// Identifies how keys were made. Keys with different signatures cannot be compared, so a
    /// change waits for all earlier ones in its scope that have another.
    pub signature: u64,
    /// Whether the change costs little only as long as its new version fits into the old one's page.
    pub needs_room: bool,
    /// The heavyweight locks that one change may take.
    pub locks_per_change: u32,
    /// The heavyweight locks that any number of changes to the table may take.
    pub locks_at_most: u32,
}

impl Target {
    /// Adds the locks of one more change to those `held` for its table, and returns how many.
    pub(crate) fn lock(&self, held: &mut u32) -> u32 {
        let more = self.locks_at_most.saturating_sub(*held).min(self.locks_per_change);
        *held += more;
        more
    }
}

/// How a transaction commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    /// It may share a local commit with its neighbours.
    Shared,
    /// It ends by itself, as each step of two-phase commit must.
    Own,
}

/// What a transaction may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Footprint {
    /// Only what its changes name, so it can run beside others.
    Named,
    /// It runs after all earlier transactions and before all later ones.
    Anything,
}

/// Where a worker gets a transaction's changes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// They come with its assignment.
    Memory,
    /// They are too many to keep, and are read as they are applied.
    Stream,
    /// This worker has been applying them since before the transaction had a turn.
    Follower(WorkerId),
}

/// The caller's own part of a transaction.
pub trait Payload {
    /// Whether change `later` of `self` makes change `earlier` of `other` redundant: both update
    /// one row under the same whole, unchanged key, and `later` sets every column that `earlier`
    /// does. A match of [`Key`]s, which is all that the scheduler has seen, does not show that.
    fn supersedes(&self, later: usize, other: &Self, earlier: usize) -> bool;

    /// Whether a change is an insert.
    fn inserts(&self, change: usize) -> bool;
}

#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) target: Target,
    pub(crate) keys: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Transaction<P> {
    pub commit: Commit,
    pub(crate) footprint: Footprint,
    pub(crate) source: Source,
    /// If so it shares no commit, since a trigger can tell where its transaction begins and ends.
    pub(crate) fires_triggers: bool,
    /// Its place in the commit order, once it is queued.
    pub(crate) turn: Turn,
    pub payload: P,
    /// The memory that the payload holds.
    pub payload_bytes: usize,
    pub(crate) changes: Vec<Change>,
    pub(crate) keys: Vec<Key>,
    /// The heavyweight locks that it may take, once it is queued.
    pub(crate) locks: u32,
}

impl<P> Transaction<P> {
    /// The scheduler sees no changes but those in memory, so others may touch anything.
    pub fn new(commit: Commit, source: Source, payload: P) -> Self {
        Self {
            commit,
            footprint: if source == Source::Memory {
                Footprint::Named
            } else {
                Footprint::Anything
            },
            source,
            fires_triggers: false,
            turn: Turn::NONE,
            payload,
            payload_bytes: 0,
            changes: Vec::new(),
            keys: Vec::new(),
            locks: 0,
        }
    }

    pub fn turn(&self) -> Turn {
        self.turn
    }

    /// Whether it runs alone for what it does, and not for its size.
    pub fn is_serial(&self) -> bool {
        (self.footprint, self.source) == (Footprint::Anything, Source::Memory)
    }

    /// Makes room for a change with so many keys, so that [`push`](Self::push) need not allocate.
    #[inline]
    pub fn try_reserve(&mut self, keys: usize) -> Result<(), TryReserveError> {
        self.changes.try_reserve(1)?;
        self.keys.try_reserve(keys)
    }

    /// Adds the next change. Its keys count only on a `Free` or `Keyed` table.
    pub fn push(&mut self, target: Target, keys: &[Key]) {
        let start = self.keys.len();
        self.fires_triggers |= target.triggers.is_some();
        match target.class {
            Class::Free | Class::Keyed => self.keys.extend_from_slice(keys),
            Class::Ordered => {}
            Class::Serial => self.run_alone(),
        }
        self.changes.push(Change { target, keys: start..self.keys.len() });
    }

    pub fn run_alone(&mut self) {
        self.footprint = Footprint::Anything;
    }

    /// All the memory that the transaction holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.payload_bytes
            + self.changes.capacity() * size_of::<Change>()
            + self.keys.capacity() * size_of::<Key>()
    }

    pub(crate) fn count_locks(&mut self) {
        let targets = self.changes.iter().map(|change| &change.target);
        self.locks = targets.clone().fold(0, |sum, next| sum.saturating_add(next.locks_per_change));
        if self.locks > FEW_LOCKS {
            let mut tables = HashMap::<TableId, u32>::new();
            self.locks =
                targets.map(|target| target.lock(tables.entry(target.table).or_default())).sum();
        }
    }

    /// The work that it stands for, in changes. Beginning and ending it counts as one.
    pub(crate) fn work(&self) -> u64 {
        self.changes.len() as u64 + 1
    }
}
