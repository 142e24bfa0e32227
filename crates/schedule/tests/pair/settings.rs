//! What one seed fixes for the whole run.

use std::time::Duration;

use fastrand::Rng;
use schedule::Class;
use schedule::resolution::{Resolution, needs_own_commits};

use crate::bug::Bug;
use crate::row::Row;

pub const TABLES: u8 = 2;

/// How the tables are shared out among the subscriptions, which is the same each way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Single,
    ByTable,
    /// Table 0 is split by a filter on its key, so a row crosses it by changing its key.
    ByKey,
    /// Table 0 is split by a filter on another column, so both subscriptions write the same keys.
    ByColumn,
}

impl Layout {
    pub fn subscriptions(self) -> usize {
        if self == Self::Single { 1 } else { 2 }
    }

    pub fn subscription_of(self, row: Row) -> usize {
        match (self, row.key.table) {
            (Self::ByTable, table) => table.into(),
            (Self::ByKey, 0) => (row.key.id % 2).into(),
            (Self::ByColumn, 0) => row.side.into(),
            _ => 0,
        }
    }

    pub fn is_split(self, table: u8) -> bool {
        matches!(self, Self::ByKey | Self::ByColumn) && table == 0
    }
}

/// The option `group_transactions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    On,
    Auto,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub bug: Option<Bug>,
    pub layout: Layout,
    /// By node.
    pub grouping: [Grouping; 2],
    /// By node. One with none takes no writes.
    pub sessions: [usize; 2],
    pub clocks: [i64; 2],
    /// The clocks tick in this share of their chances. Coarse clocks make ties common.
    pub tick_percent: u8,
    pub classes: [Class; TABLES as usize],
    pub ids: u8,
    /// Keys are hashed to this many values, so a small number makes them collide.
    pub hashes: u64,
    pub most_statements: u8,
    /// The share of statements that update a row if it is there, which is what can be folded.
    pub update_percent: u8,
    pub workers: usize,
    /// The usual effort of an assignment, from which the scheduler sizes groups.
    pub effort: Duration,
}

impl Settings {
    pub fn new(rng: &mut Rng, bug: Option<Bug>) -> Self {
        use Layout::{ByColumn, ByKey, ByTable, Single};
        // Only transactions that commit one by one are dealt or read ahead.
        let grouping_percent = pick(rng, &[0, 95, 95]);
        let skew = pick(rng, &[1, 3, 10, 40]);
        Self {
            bug,
            layout: pick(rng, &[Single, Single, ByTable, ByKey, ByColumn, ByColumn]),
            grouping: [(); 2].map(|()| {
                if percent(rng, grouping_percent) { Grouping::On } else { Grouping::Auto }
            }),
            sessions: [rng.usize(1..=4), pick(rng, &[0, 0, 1, 2, 3, 4])],
            clocks: [(); 2].map(|()| rng.i64(0..skew)),
            tick_percent: pick(rng, &[10, 50, 100]),
            classes: [Class::Free, pick(rng, &[Class::Free, Class::Keyed])],
            ids: pick(rng, &[2, 3, 6]),
            hashes: pick(rng, &[3, u64::MAX, u64::MAX]),
            most_statements: pick(rng, &[1, 2, 4]),
            update_percent: pick(rng, &[0, 50, 85]),
            workers: rng.usize(1..=3),
            effort: Duration::from_micros(pick(rng, &[0, 10, 10, 5_000])),
        }
    }

    pub fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    pub fn resolution(&self) -> Resolution {
        match self.bug {
            Some(Bug::RemoteAlwaysWins) => Resolution::ApplyRemote,
            _ => Resolution::LastUpdateWins,
        }
    }

    /// Both nodes track commit timestamps, which turns `auto` off.
    pub fn merges(&self, node: usize) -> bool {
        self.grouping[node] == Grouping::On || self.has(Bug::AutoGroups)
    }

    pub fn needs_own_commits(&self, table: u8) -> bool {
        self.layout.is_split(table)
            && needs_own_commits(self.resolution(), self.resolution())
            && !self.has(Bug::GroupsASharedTable)
    }
}

pub fn percent(rng: &mut Rng, chance: u8) -> bool {
    rng.u8(..100) < chance
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
