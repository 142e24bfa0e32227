//! A streamed transaction's temporary file.
//!
//! The file only grows, so that a worker can follow it. What a subtransaction's abort undoes is
//! noted twice: as a record, for a worker that has applied it, and as a range for a replay to skip.

use std::ops::Range;

use hashbrown::HashMap;
use pgoutput::{Finish, Xid};
use schedule::{Turn, WorkerId};

use super::tables::{Batch, Descriptions, Version};
use crate::pg::memory;
use crate::pg::tempfile::TempFile;
use crate::shared::job::Replay;
use crate::shared::record::Record;

const BUFFER_BYTES: usize = 64 << 10;

/// Whether a worker applies the stream as it arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follower {
    NotYet,
    Worker(WorkerId),
    /// One has tried and given up, so the stream waits for its commit.
    Never,
}

pub struct Spool {
    pub descriptions: Descriptions,
    pub follower: Follower,
    file: TempFile,
    buffer: Vec<u8>,
    /// Changes whenever declarations may have been undone.
    batch: Batch,
    /// The (sub)transaction that made the last change.
    current: Xid,
    /// Where each subtransaction's first change is.
    starts: HashMap<Xid, u64>,
    undone: Vec<Range<u64>>,
}

impl Spool {
    pub fn create(batch: Batch) -> Self {
        Self {
            descriptions: Descriptions::default(),
            follower: Follower::NotYet,
            file: TempFile::create(),
            buffer: Vec::new(),
            batch,
            current: Xid::INVALID,
            starts: HashMap::new(),
            undone: Vec::new(),
        }
    }

    pub fn file(&self) -> &TempFile {
        &self.file
    }

    #[inline]
    pub fn push<'t>(
        &mut self,
        subxid: Xid,
        record: &Record<'_>,
        tables: impl IntoIterator<Item = &'t Version>,
    ) {
        if std::mem::replace(&mut self.current, subxid) != subxid {
            let position = self.len();
            self.starts.try_reserve(1).unwrap_or_else(|_| memory::exhausted());
            self.starts.entry(subxid).or_insert(position);
            Record::Subtransaction(subxid).write(&mut self.buffer);
        }
        tables.into_iter().for_each(|table| table.declare(self.batch, &mut self.buffer));
        let message = record.write_head(&mut self.buffer);
        if self.buffer.len() + message.len() < BUFFER_BYTES {
            return memory::append(&mut self.buffer, message);
        }
        self.file.append(&self.buffer);
        self.buffer.clear();
        self.file.append(message);
    }

    /// Whatever came after a subtransaction's first change was done inside it, and goes with it.
    pub fn abort(&mut self, subxid: Xid, next_batch: Batch) {
        let Some(start) = self.starts.remove(&subxid) else { return };
        // It has already gone with a subtransaction that it was inside.
        let nearest = self.undone.partition_point(|range| range.start <= start);
        if nearest > 0 && self.undone[nearest - 1].contains(&start) {
            return;
        }
        Record::Abort(subxid).write(&mut self.buffer);
        self.undone.truncate(nearest);
        let end = self.len();
        memory::push(&mut self.undone, start..end);
        (self.batch, self.current) = (next_batch, Xid::INVALID);
    }

    /// Writes out and frees the buffer: any number of streams may be waiting for their next chunk.
    pub fn flush(&mut self) {
        self.file.append(&std::mem::take(&mut self.buffer));
    }

    fn len(&self) -> u64 {
        self.file.written() + self.buffer.len() as u64
    }

    /// Call it after the last flush.
    pub fn replay(&self, turn: Turn, finish: Finish) -> Replay {
        let starts = [0].into_iter().chain(self.undone.iter().map(|range| range.end));
        let ends = self.undone.iter().map(|range| range.start).chain([self.len()]);
        let mut live = Vec::new();
        starts.zip(ends).for_each(|(start, end)| memory::push(&mut live, start..end));
        Replay { turn, path: self.file.path().to_owned(), live, finish }
    }
}
