//! What the leader holds of a transaction until a worker has it.

use std::rc::Rc;

use pgoutput::{Change, Finish, Row};
use schedule::Payload;

use super::spool::Spool;
use super::tables::{Batch, Version};
use crate::pg::memory;
use crate::shared::record::Record;

pub enum Body {
    Kept(Kept),
    /// Too large to keep: the intake passes it on as it arrives.
    Large,
    Spooled(Box<Spool>, Finish),
}

#[derive(Default)]
pub struct Kept {
    records: Vec<u8>,
    /// Each use of a table, with where its record starts. Without a TRUNCATE, which rules out
    /// folding, there is one for each change.
    uses: Vec<(usize, Rc<Version>)>,
}

impl Kept {
    /// With room for a typical small transaction.
    pub fn new() -> Self {
        Self { records: Vec::with_capacity(512), uses: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, record: &Record<'_>, tables: impl IntoIterator<Item = Rc<Version>>) {
        for table in tables {
            memory::push(&mut self.uses, (self.records.len(), table));
        }
        record.write(&mut self.records);
    }

    pub fn bytes(&self) -> usize {
        self.records.capacity() + self.uses.capacity() * size_of::<(usize, Rc<Version>)>()
    }

    /// Writes the records, after the declarations that `batch` lacks for them.
    pub fn write(&self, batch: Batch, out: &mut Vec<u8>) {
        self.uses.iter().for_each(|(_, table)| table.declare(batch, out));
        memory::append(out, &self.records);
    }

    fn row(&self, change: usize) -> Option<Row<'_>> {
        match Record::read(&mut &self.records[self.uses[change].0..])? {
            Record::Change { kind, body, .. } => Some(Change::parse(kind, body).ok()?.row),
            _ => None,
        }
    }
}

impl Payload for Body {
    fn inserts(&self, change: usize) -> bool {
        matches!(self, Self::Kept(kept) if matches!(kept.row(change), Some(Row::Insert { .. })))
    }

    fn supersedes(&self, later: usize, other: &Self, earlier: usize) -> bool {
        let (Self::Kept(this), Self::Kept(other)) = (self, other) else { return false };
        let table = &this.uses[later].1;
        let Some(rule) =
            table.profile.fold.as_ref().filter(|_| Rc::ptr_eq(table, &other.uses[earlier].1))
        else {
            return false;
        };
        this.row(later)
            .zip(other.row(earlier))
            .is_some_and(|(later, earlier)| rule.supersedes(&later, &earlier))
    }
}
