//! The changes that have to be looked at again when their transaction ends.

use hashbrown::HashMap;
use pgoutput::{Change, ChangeKind, RelationId};

use super::spool::SpoolReader;
use crate::pg::memory;
use crate::pg::tempfile::TempFile;
use crate::shared::record::{Record, TableVersion, records};

/// Beyond this they go to a temporary file.
const MOST_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    /// Its new row was put beside one that had the key already.
    Shared,
    /// Its old row was not what had the key.
    Unexpected,
}

pub struct Doubted<'a> {
    pub doubt: Doubt,
    /// Within the transaction.
    pub position: u64,
    pub table: TableVersion,
    pub change: Change<'a>,
}

/// Each is a record of a change, whose body starts with the doubt and the position.
#[derive(Default)]
pub struct Doubts {
    earlier: Option<TempFile>,
    latest: Vec<u8>,
    /// The position at which a table was last truncated.
    truncated: HashMap<RelationId, u64>,
}

impl Doubts {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.latest.is_empty()
    }

    pub fn add(&mut self, Doubted { doubt, position, table, change }: Doubted<'_>) {
        if self.latest.len() >= MOST_BYTES {
            let records = std::mem::take(&mut self.latest);
            self.earlier.get_or_insert_with(TempFile::create).append(&records);
        }
        let mut body = vec![doubt as u8];
        body.extend(position.to_ne_bytes());
        memory::append(&mut body, change.body);
        Record::Change { table, kind: change.row.kind(), body: &body }.write(&mut self.latest);
    }

    pub fn note_truncate(&mut self, table: RelationId, position: u64) {
        if !self.is_empty() {
            self.truncated.insert(table, position);
        }
    }

    /// Whether a table has been truncated since a change to it.
    pub fn is_void(&self, table: RelationId, position: u64) -> bool {
        self.truncated.get(&table).is_some_and(|truncated| *truncated > position)
    }

    pub fn for_each(&self, mut visit: impl FnMut(Doubted<'_>)) {
        let mut visit_all = |bytes: &[u8]| {
            let changes = records(bytes).filter_map(|record| record.change());
            changes.for_each(|(table, kind, body)| visit(Doubted::read(table, kind, body)));
        };
        if let Some(file) = &self.earlier {
            let mut reader = SpoolReader::open(file.path()).expect("this process has the file");
            let mut unread = 0..file.written();
            while !unread.is_empty() {
                visit_all(reader.next(&mut unread));
            }
        }
        visit_all(&self.latest);
    }
}

impl<'a> Doubted<'a> {
    fn read(table: TableVersion, kind: ChangeKind, body: &'a [u8]) -> Self {
        let (&[doubt, position @ ..], body) = body.split_first_chunk::<9>().expect("it was added");
        Self {
            doubt: if doubt == Doubt::Shared as u8 { Doubt::Shared } else { Doubt::Unexpected },
            position: u64::from_ne_bytes(position),
            table,
            change: Change::parse(kind, body).expect("the scanner has checked it"),
        }
    }
}
