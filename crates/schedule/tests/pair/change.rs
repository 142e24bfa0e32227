//! Changes, and transactions as a subscription receives them.

use pgoutput::{Lsn, Timestamp};
use schedule::{Commit, Key, Payload, Scope, Source, TableId, Target, Transaction};

use crate::row::{ChangeId, Row, RowKey};
use crate::settings::Settings;

/// An insert has no old row, and a delete no new one.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub id: ChangeId,
    pub old: Option<Row>,
    pub new: Option<Row>,
}

impl Change {
    /// An update that crosses the filter becomes an insert or a delete.
    pub fn filtered(self, filter: impl Fn(&Row) -> bool) -> Option<Self> {
        let (old, new) = (self.old.filter(&filter), self.new.filter(&filter));
        old.or(new).map(|_| Self { old, new, ..self })
    }

    pub fn keys(self) -> impl Iterator<Item = RowKey> {
        let new = self.new.filter(|_| self.updated_key().is_none());
        self.old.into_iter().chain(new).map(|row| row.key)
    }

    pub fn table(self) -> u8 {
        self.old.or(self.new).expect("a change has a row").key.table
    }

    /// The key, if it is an update that keeps it.
    pub fn updated_key(self) -> Option<RowKey> {
        self.old.zip(self.new).filter(|(old, new)| old.key == new.key).map(|(old, _)| old.key)
    }
}

/// When and where a transaction committed on its publisher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Finish {
    pub time: Timestamp,
    pub end: Lsn,
}

#[derive(Clone, Debug)]
pub struct Remote {
    pub finish: Finish,
    pub changes: Vec<Change>,
}

impl Payload for Remote {
    fn supersedes(&self, later: usize, other: &Self, earlier: usize) -> bool {
        let key = self.changes[later].updated_key();
        key.is_some() && key == other.changes[earlier].updated_key()
    }

    fn inserts(&self, change: usize) -> bool {
        self.changes[change].old.is_none()
    }
}

impl Remote {
    pub fn describe(self, commit: Commit, settings: &Settings) -> Transaction<Self> {
        let changes = self.changes.clone();
        let mut transaction = Transaction::new(commit, Source::Memory, self);
        for change in changes {
            let table = change.table();
            let target = Target {
                scope: Scope(table.into()),
                table: TableId(table.into()),
                class: settings.classes[usize::from(table)],
                triggers: None,
                signature: 0,
                needs_room: false,
                locks_per_change: 0,
                locks_at_most: 0,
            };
            let keys: Vec<_> = change.keys().map(|key| Key(key.hash(settings.hashes))).collect();
            transaction.push(target, &keys);
        }
        transaction
    }
}
