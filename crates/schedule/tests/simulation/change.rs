//! Row changes, and what the leader tells the scheduler about them.

use schedule::{
    Class, Commit, Key, Payload, Scope, Source, TableId, Target, Transaction, Triggers,
};

/// The second column is the unique one, on the table that has a second unique key.
pub type Columns = [u32; 2];
pub const UNIQUE_COLUMN: usize = 1;
pub const UNIQUE_TABLE: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Insert(Columns),
    /// Moves the row to `new_id`. A column that is `None` is not sent, and keeps its value.
    Update {
        new_id: usize,
        set: [Option<u32>; 2],
    },
    Delete,
}

/// What the leader believes about a table when it reads a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub class: Class,
    pub signature: u64,
    /// What is declared of its triggers, if they do not make it serial.
    pub triggers: Option<Triggers>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub table: usize,
    pub id: usize,
    pub edit: Edit,
    pub shape: Shape,
    /// Whether serial apply finds no row for it, which is a conflict to report.
    pub misses: bool,
}

impl Change {
    pub fn new_id(&self) -> usize {
        match self.edit {
            Edit::Update { new_id, .. } => new_id,
            Edit::Insert(_) | Edit::Delete => self.id,
        }
    }

    /// The value that it gives the second unique key. The old one is not on the wire.
    pub fn unique_value(&self) -> Option<u32> {
        match self.edit {
            _ if self.table != UNIQUE_TABLE => None,
            Edit::Insert(columns) => Some(columns[UNIQUE_COLUMN]),
            Edit::Update { set, .. } => set[UNIQUE_COLUMN],
            Edit::Delete => None,
        }
    }

    /// Under one signature the key is left out of the hash, as an exclusion constraint always is.
    fn hashed_unique_value(&self) -> Option<u32> {
        self.unique_value().filter(|_| self.shape.signature != 0)
    }

    /// Whether the wire shows that the two must keep their order.
    pub fn visibly_conflicts_with(&self, other: &Self) -> bool {
        let unique = self.hashed_unique_value();
        self.table == other.table
            && (self.shape.class.max(other.shape.class) >= Class::Ordered
                || [self.id, self.new_id()]
                    .iter()
                    .any(|id| [other.id, other.new_id()].contains(id))
                || unique.is_some() && unique == other.hashed_unique_value())
    }

    fn keys(&self, hashes: u64) -> Vec<Key> {
        let seed = self.shape.signature * 1_000_003 + self.table as u64 * 10_007;
        let moved = (self.new_id() != self.id).then_some(self.new_id() as u64);
        let unique = self.hashed_unique_value().map(|value| 100 + u64::from(value));
        let values = [Some(self.id as u64), moved, unique];
        values.into_iter().flatten().map(|value| Key((seed + value) % hashes)).collect()
    }

    fn supersedes(&self, earlier: &Self) -> bool {
        let (Edit::Update { set: later_set, .. }, Edit::Update { set: earlier_set, .. }) =
            (self.edit, earlier.edit)
        else {
            return false;
        };
        self.table == earlier.table
            && [self.new_id(), earlier.id, earlier.new_id()] == [self.id; 3]
            && later_set.iter().zip(earlier_set).all(|(new, old)| new.is_some() || old.is_none())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Remote<'a> {
    /// The place in the publisher's commit order, which a connection's first turn lacks.
    pub index: Option<usize>,
    pub changes: &'a [Change],
    pub was_followed: bool,
    /// For a planted bug: any two changes that the scheduler offers are folded.
    pub folds_blindly: bool,
    /// For a planted bug: the scheduler is not told that a table is serial.
    pub hides_triggers: bool,
    /// For a planted bug: nor is it told of triggers that are declared.
    pub hides_declared_triggers: bool,
}

impl Payload for Remote<'_> {
    fn inserts(&self, change: usize) -> bool {
        matches!(self.changes[change].edit, Edit::Insert(_))
    }

    fn supersedes(&self, later: usize, other: &Self, earlier: usize) -> bool {
        self.folds_blindly || self.changes[later].supersedes(&other.changes[earlier])
    }
}

impl Remote<'_> {
    /// Keys are hashed to `hashes` different values, so a small number makes them collide.
    pub fn describe(self, commit: Commit, source: Source, hashes: u64) -> Transaction<Self> {
        let mut transaction = Transaction::new(commit, source, self);
        transaction.payload_bytes = 50 * self.changes.len();
        let strictest = if self.hides_triggers { Class::Ordered } else { Class::Serial };
        if source == Source::Memory {
            for change in self.changes {
                let target = Target {
                    scope: Scope(change.table as u32),
                    table: TableId(change.table as u32),
                    class: change.shape.class.min(strictest),
                    triggers: change.shape.triggers.filter(|_| !self.hides_declared_triggers),
                    signature: change.shape.signature,
                    needs_room: change.table == 1,
                    locks_per_change: 1,
                    locks_at_most: 3,
                };
                transaction.push(target, &change.keys(hashes));
            }
        }
        transaction
    }
}
