//! The rows that a busy worker is about to change, for idle ones to look up.
//!
//! Nothing depends on a lookup, so any may be lost, late or stale.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use pgoutput::{ChangeKind, Value};
use schedule::WIDEST_WINDOW;
use xxhash_rust::xxh3::xxh3_64;

use crate::pg::Oid;
use crate::pg::shmem::SharedMutex;

/// The room for one change's values. Those that do not fit are left out.
const VALUES_BYTES: usize = 248;
const LONGEST_VALUE: usize = 100;

/// So many lookups in a row that read no page show that a table is cached.
const CACHED_AFTER: u8 = 128;

const IS_OLD: u8 = 1;
const IS_BINARY: u8 = 2;

/// A change, cut down to the values by which its row is routed and indexed.
#[derive(Clone, Copy)]
pub struct Lookup {
    pub table: Oid,
    pub kind: ChangeKind,
    len: u8,
    /// For each: its column's number, flags, a length and the bytes.
    values: [u8; VALUES_BYTES],
}

impl Lookup {
    pub fn new(table: Oid, kind: ChangeKind) -> Self {
        Self { table, kind, len: 0, values: [0; _] }
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a value of the old row or of the new one. A NULL is left out.
    pub fn add(&mut self, column: i16, is_old: bool, value: Value<'_>) {
        let (bytes, format) = match value {
            Value::Text(bytes) => (bytes, 0),
            Value::Binary(bytes) => (bytes, IS_BINARY),
            Value::Null | Value::Unchanged => return,
        };
        let [low, high] = column.to_le_bytes();
        let head = [low, high, format | if is_old { IS_OLD } else { 0 }, bytes.len() as u8];
        let room = self.values[self.len.into()..].get_mut(..head.len() + bytes.len());
        if let Some(room) = room.filter(|_| bytes.len() <= LONGEST_VALUE) {
            room[..head.len()].copy_from_slice(&head);
            room[head.len()..].copy_from_slice(bytes);
            self.len += room.len() as u8;
        }
    }

    /// The values of the old row or of the new one, each with its column's number.
    pub fn values(&self, of_old: bool) -> Vec<(i16, Value<'_>)> {
        let (mut rest, mut values) = (&self.values[..self.len.into()], Vec::new());
        while let Some((&[low, high, flags, len], tail)) = rest.split_first_chunk() {
            let bytes;
            (bytes, rest) = tail.split_at(len.into());
            let value = if flags & IS_BINARY == 0 { Value::Text } else { Value::Binary };
            if (flags & IS_OLD != 0) == of_old {
                values.push((i16::from_le_bytes([low, high]), value(bytes)));
            }
        }
        values
    }
}

struct Ring {
    cells: [Option<Lookup>; WIDEST_WINDOW],
    /// How many have ever been added.
    end: usize,
}

impl Default for Ring {
    fn default() -> Self {
        Self { cells: [None; _], end: 0 }
    }
}

#[derive(Default)]
pub struct Lookups {
    ring: SharedMutex<Ring>,
    /// It is written under the lock.
    len: AtomicUsize,
    /// How often readers have waited for storage.
    waits: AtomicU64,
    /// A few tables share a place, which is that of the last to be looked up in.
    streaks: [Streak; 32],
}

/// A table's lookups in a row that have read no page. A race only makes it a worse guess.
#[derive(Default)]
struct Streak {
    table: AtomicU32,
    len: AtomicU8,
}

impl Streak {
    fn of(&self, table: Oid) -> u8 {
        if self.table.load(Relaxed) == table.to_u32() { self.len.load(Relaxed) } else { 0 }
    }
}

impl Lookups {
    pub fn is_empty(&self) -> bool {
        self.len.load(SeqCst) == 0
    }

    /// Adds those that are `fresh`, and returns how many now wait. Beyond the newest `window`, their
    /// changes have been applied, and they are dropped.
    pub fn add(&self, fresh: &[Lookup], window: usize) -> usize {
        let mut ring = self.ring.lock();
        for lookup in fresh {
            let cell = ring.end % WIDEST_WINDOW;
            (ring.cells[cell], ring.end) = (Some(*lookup), ring.end + 1);
        }
        let len = (self.len.load(Relaxed) + fresh.len()).min(window).min(WIDEST_WINDOW);
        self.len.store(len, SeqCst);
        len
    }

    /// The oldest.
    pub fn take(&self) -> Option<Lookup> {
        let ring = self.ring.lock();
        let len = self.len.load(Relaxed);
        self.len.store(len.checked_sub(1)?, SeqCst);
        ring.cells[(ring.end - len) % WIDEST_WINDOW]
    }

    pub(super) fn clear(&self) {
        self.add(&[], 0);
        self.streaks.iter().for_each(|streak| streak.len.store(0, Relaxed));
    }

    pub fn count_pages(&self, table: Oid, pages: u64) {
        let streak = self.streak(table);
        streak.len.store(if pages > 0 { 0 } else { streak.of(table).saturating_add(1) }, Relaxed);
        streak.table.store(table.to_u32(), Relaxed);
    }

    /// Whether a table's pages have lately been there already.
    pub fn is_cached(&self, table: Oid) -> bool {
        self.streak(table).of(table) >= CACHED_AFTER
    }

    fn streak(&self, table: Oid) -> &Streak {
        &self.streaks[xxh3_64(&table.to_u32().to_ne_bytes()) as usize % self.streaks.len()]
    }

    pub fn count_waits(&self, waits: u64) {
        self.waits.fetch_add(waits, Relaxed);
    }

    pub fn waits(&self) -> u64 {
        self.waits.load(Relaxed)
    }
}
