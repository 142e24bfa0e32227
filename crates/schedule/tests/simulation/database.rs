//! A few small tables, with row locks and unique checks that wait as PostgreSQL's do.

use std::hash::{DefaultHasher, Hash, Hasher};

use schedule::{Class, WorkerId};

use crate::change::{Change, Columns, Edit, UNIQUE_COLUMN, UNIQUE_TABLE};

pub const TABLES: usize = 3;
pub const IDS: usize = 6;

pub type Rows = [Option<Row>; TABLES * IDS];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Row {
    columns: Columns,
    /// Set by the trigger of a serial table, from every row that it can see.
    digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Worker(WorkerId),
    /// A prepared transaction, named by its place in the commit order.
    Prepared(usize),
}

/// Why a change was not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Missing,
    Clash,
    Locked(Owner),
}

#[derive(Clone, Debug, Default)]
pub struct Database {
    pub committed: Rows,
    /// Who has locked each row, and what it sees there.
    uncommitted: [Option<(Owner, Option<Row>)>; TABLES * IDS],
}

impl Database {
    /// After an obstacle no row has changed, but the old row may stay locked.
    pub fn apply(&mut self, owner: Owner, change: &Change) -> Result<(), Obstacle> {
        let from = change.table * IDS + change.id;
        let to = change.table * IDS + change.new_id();
        let mut row = match change.edit {
            Edit::Insert(columns) => {
                self.check_vacant(owner, to)?;
                Row { columns, digest: 0 }
            }
            Edit::Update { set, .. } => {
                let old = self.lock(owner, from)?;
                if to != from {
                    self.check_vacant(owner, to)?;
                }
                Row { columns: [0, 1].map(|at| set[at].unwrap_or(old.columns[at])), ..old }
            }
            Edit::Delete => {
                self.lock(owner, from)?;
                self.uncommitted[from] = Some((owner, None));
                return Ok(());
            }
        };
        if let Some(value) = change.unique_value() {
            self.check_unique(owner, from, value)?;
        }
        if change.shape.class == Class::Serial {
            row.digest = self.digest(owner);
        }
        self.uncommitted[from] = Some((owner, None));
        self.uncommitted[to] = Some((owner, Some(row)));
        Ok(())
    }

    /// Locks nothing, but waits for whoever has the row.
    pub fn look_up(&self, owner: Owner, change: &Change) -> Result<(), Obstacle> {
        self.check_unlocked(owner, change.table * IDS + change.id)
    }

    pub fn commit(&mut self, owner: Owner) {
        for (committed, uncommitted) in self.committed.iter_mut().zip(&mut self.uncommitted) {
            if let Some((_, row)) = uncommitted.take_if(|(holder, _)| *holder == owner) {
                *committed = row;
            }
        }
    }

    pub fn roll_back(&mut self, owner: Owner) {
        for uncommitted in &mut self.uncommitted {
            uncommitted.take_if(|(holder, _)| *holder == owner);
        }
    }

    pub fn prepare(&mut self, owner: Owner, name: usize) {
        for (holder, _) in self.uncommitted.iter_mut().flatten() {
            if *holder == owner {
                *holder = Owner::Prepared(name);
            }
        }
    }

    /// Only prepared transactions outlive their sessions.
    pub fn end_sessions(&mut self) {
        for uncommitted in &mut self.uncommitted {
            uncommitted.take_if(|(holder, _)| matches!(holder, Owner::Worker(_)));
        }
    }

    fn visible(&self, owner: Owner, slot: usize) -> Option<Row> {
        match self.uncommitted[slot] {
            Some((holder, row)) if holder == owner => row,
            _ => self.committed[slot],
        }
    }

    fn check_unlocked(&self, owner: Owner, slot: usize) -> Result<(), Obstacle> {
        match self.uncommitted[slot] {
            Some((holder, _)) if holder != owner => Err(Obstacle::Locked(holder)),
            _ => Ok(()),
        }
    }

    fn lock(&mut self, owner: Owner, slot: usize) -> Result<Row, Obstacle> {
        let row = self.visible(owner, slot).ok_or(Obstacle::Missing)?;
        self.check_unlocked(owner, slot)?;
        self.uncommitted[slot] = Some((owner, Some(row)));
        Ok(row)
    }

    fn check_vacant(&self, owner: Owner, slot: usize) -> Result<(), Obstacle> {
        self.check_unlocked(owner, slot)?;
        self.visible(owner, slot).map_or(Ok(()), |_| Err(Obstacle::Clash))
    }

    fn check_unique(&self, owner: Owner, own_slot: usize, value: u32) -> Result<(), Obstacle> {
        let has_value = |row: Option<Row>| row.is_some_and(|r| r.columns[UNIQUE_COLUMN] == value);
        for slot in (UNIQUE_TABLE * IDS..).take(IDS).filter(|slot| *slot != own_slot) {
            let written = self.uncommitted[slot].and_then(|(_, row)| row);
            if has_value(self.visible(owner, slot)) || has_value(written) {
                self.check_unlocked(owner, slot)?;
                return Err(Obstacle::Clash);
            }
        }
        Ok(())
    }

    fn digest(&self, owner: Owner) -> u64 {
        let mut hasher = DefaultHasher::new();
        (0..TABLES * IDS).for_each(|slot| self.visible(owner, slot).hash(&mut hasher));
        hasher.finish()
    }
}
