//! The publisher's history, and what applying it one transaction at a time gives.

use fastrand::Rng;
use pgoutput::Lsn;
use schedule::{Class, Triggers, WorkerId};

use crate::change::{Change, Edit, Shape, UNIQUE_TABLE};
use crate::database::{Database, IDS, Obstacle, Owner, Rows, TABLES};

/// Leaves room for keepalives between the ends of two transactions.
const LSN_SPACING: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Commit,
    Prepare,
    CommitPrepared(usize),
    RollbackPrepared(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Whole,
    Unbounded,
    Streamed,
}

#[derive(Debug)]
pub struct Published {
    pub changes: Vec<Change>,
    pub ending: Ending,
    pub delivery: Delivery,
    pub has_trigger: bool,
    /// What a reader sees once this and all before it are applied.
    pub serial_result: Rows,
}

impl Published {
    pub fn end(&self, index: usize, owner: Owner, database: &mut Database) {
        match self.ending {
            Ending::Commit => database.commit(owner),
            Ending::Prepare => database.prepare(owner, index),
            Ending::CommitPrepared(name) => database.commit(Owner::Prepared(name)),
            Ending::RollbackPrepared(name) => database.roll_back(Owner::Prepared(name)),
        }
    }
}

/// The position at which the first `count` transactions have ended.
pub fn position_after(count: usize) -> Lsn {
    Lsn((count as u64 + 1) * LSN_SPACING)
}

/// How many transactions end at or before `position`.
pub fn count_through(position: Lsn) -> usize {
    (position.0 / LSN_SPACING).saturating_sub(1) as usize
}

pub fn percent(rng: &mut Rng, chance: u32) -> bool {
    rng.u32(..100) < chance
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Each chance is zero for many seeds, so that no one feature drowns out the rest.
struct Mix {
    tables: &'static [usize],
    ids: usize,
    longest: usize,
    deletes: u32,
    key_changes: u32,
    partial_updates: u32,
    missing_rows: u32,
    reshapes: u32,
    triggers: u32,
    declared_triggers: u32,
    prepares: u32,
    streams: u32,
    unbounded: u32,
}

struct Generator<'a> {
    rng: &'a mut Rng,
    mix: Mix,
    shapes: [Shape; TABLES],
    database: Database,
    undecided: Vec<usize>,
}

const SERIAL_WORKER: Owner = Owner::Worker(WorkerId::FIRST);

/// A backlog is long, and has little in it that runs alone.
pub fn generate(rng: &mut Rng, is_backlog: bool) -> Vec<Published> {
    let mut mix = Mix {
        tables: pick(rng, &[&[UNIQUE_TABLE][..], &[1], &[1, 2], &[UNIQUE_TABLE, 1, 2]]),
        ids: rng.usize(1..=IDS),
        longest: rng.usize(1..=6),
        deletes: pick(rng, &[0, 10, 30]),
        key_changes: pick(rng, &[0, 10, 30]),
        partial_updates: pick(rng, &[0, 20, 50]),
        missing_rows: pick(rng, &[0, 0, 15]),
        reshapes: pick(rng, &[0, 0, 5, 25]),
        triggers: pick(rng, &[0, 0, 0, 5]),
        declared_triggers: pick(rng, &[0, 0, 0, 60]),
        prepares: pick(rng, &[0, 0, 15]),
        streams: pick(rng, &[0, 0, 10, 40]),
        unbounded: pick(rng, &[0, 0, 0, 8]),
    };
    if is_backlog {
        (mix.triggers, mix.streams, mix.unbounded) = (0, mix.streams / 10, 0);
    }
    let length = rng.usize(if is_backlog { 40..=90 } else { 5..=36 });
    let mut shapes = std::array::from_fn(|table| shape(rng, table, &mix));
    if is_backlog && percent(rng, 30) {
        // No key shows who wants a unique value, so the hands of a deal meet in its lock.
        (mix.tables, mix.ids, mix.reshapes, mix.longest) = (&[UNIQUE_TABLE], IDS, 0, 2);
        shapes[UNIQUE_TABLE] = Shape { class: Class::Keyed, signature: 0, triggers: None };
    }
    let database = Database::default();
    let mut generator = Generator { rng, mix, shapes, database, undecided: Vec::new() };
    (0..length).map(|index| generator.transaction(index)).collect()
}

fn shape(rng: &mut Rng, table: usize, mix: &Mix) -> Shape {
    let freest = if table == UNIQUE_TABLE { Class::Keyed } else { Class::Free };
    let class = pick(rng, &[freest, freest, freest, Class::Keyed, Class::Ordered]);
    let triggers = percent(rng, mix.declared_triggers)
        .then(|| pick(rng, &[Triggers::Ordered, Triggers::Independent]));
    let class = match triggers {
        Some(Triggers::Ordered) => Class::Ordered,
        Some(_) => class.max(Class::Keyed),
        None => class,
    };
    Shape { class, signature: rng.u64(..3), triggers }
}

impl Generator<'_> {
    fn transaction(&mut self, index: usize) -> Published {
        let (mut changes, mut delivery) = (Vec::new(), Delivery::Whole);
        let ending = if !self.undecided.is_empty() && percent(self.rng, 30) {
            let name = self.undecided.swap_remove(self.rng.usize(..self.undecided.len()));
            pick(self.rng, &[Ending::CommitPrepared(name), Ending::RollbackPrepared(name)])
        } else {
            let length = self.rng.usize(1..=self.mix.longest);
            changes.extend((0..4 * length).filter_map(|_| self.try_change()).take(length));
            if percent(self.rng, self.mix.streams) {
                delivery = Delivery::Streamed;
            } else if percent(self.rng, self.mix.unbounded) {
                delivery = Delivery::Unbounded;
            }
            if percent(self.rng, self.mix.prepares) {
                self.undecided.push(index);
                Ending::Prepare
            } else {
                Ending::Commit
            }
        };
        let has_trigger = changes.iter().any(|change| change.shape.class == Class::Serial);
        let mut published =
            Published { changes, ending, delivery, has_trigger, serial_result: Rows::default() };
        published.end(index, SERIAL_WORKER, &mut self.database);
        published.serial_result = self.database.committed;
        published
    }

    /// A change on which serial apply neither fails nor waits for a prepared transaction.
    fn try_change(&mut self) -> Option<Change> {
        let (rng, mix) = (&mut *self.rng, &self.mix);
        let (table, id) = (pick(rng, mix.tables), rng.usize(..mix.ids));
        if percent(rng, mix.reshapes) {
            self.shapes[table] = shape(rng, table, mix);
        }
        let mut shape = self.shapes[table];
        if percent(rng, mix.triggers) {
            (shape.class, shape.triggers) = (Class::Serial, None);
        }
        // Few values for the unique key, so that rows hand them to one another.
        let columns = [rng.u32(..), rng.u32(..if table == UNIQUE_TABLE { 7 } else { u32::MAX })];
        let edit = if percent(rng, mix.deletes) {
            Edit::Delete
        } else {
            let new_id = if percent(rng, mix.key_changes) { rng.usize(..IDS) } else { id };
            let set = columns.map(|value| (!percent(rng, mix.partial_updates)).then_some(value));
            Edit::Update { new_id, set }
        };
        let may_miss = percent(rng, mix.missing_rows);
        [edit, Edit::Insert(columns)].into_iter().find_map(|edit| {
            let mut change = Change { table, id, edit, shape, misses: false };
            let mut trial = self.database.clone();
            match trial.apply(SERIAL_WORKER, &change) {
                Ok(()) => self.database = trial,
                Err(Obstacle::Missing) if may_miss => change.misses = true,
                Err(_) => return None,
            }
            Some(change)
        })
    }
}
