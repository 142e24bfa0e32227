//! Heap tuples of one table, one after another.
//!
//! A batch starts with a tag, the table's OID and the number of its first line. Each tuple follows
//! its length and a list of columns.

use crate::pg::{Oid, memory};

/// Tells a batch from other messages.
pub(super) const TAG: u8 = b'R';

const HEADER_BYTES: usize = 13;

/// Large enough that passing one on costs nothing, and small enough to stay in the processor's cache.
const BYTES: usize = 64 << 10;

/// Only a [`Parser`](super::Parser) fills one.
#[derive(Default)]
pub struct Batch(Vec<u8>);

impl Batch {
    pub(super) fn begin(&mut self, table: Oid, first_line: u64) {
        self.0.clear();
        // A large row is not to keep its memory.
        self.0.shrink_to(4 * BYTES);
        self.0.push(TAG);
        self.0.extend(table.to_u32().to_ne_bytes());
        self.0.extend(first_line.to_ne_bytes());
    }

    /// # Safety
    /// `tuple` is the header and the data of a heap tuple of the table, with no value out of line.
    #[inline]
    pub(super) unsafe fn push(&mut self, tuple: &[u8], incompressible: &[u16]) {
        memory::reserve(&mut self.0, 6 + size_of_val(incompressible) + tuple.len());
        self.0.extend((tuple.len() as u32).to_ne_bytes());
        self.0.extend((incompressible.len() as u16).to_ne_bytes());
        self.0.extend(incompressible.iter().flat_map(|column| column.to_ne_bytes()));
        self.0.extend_from_slice(tuple);
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.len() >= BYTES
    }

    pub(super) fn rows(&self) -> Option<Rows<'_>> {
        (self.0.len() > HEADER_BYTES).then_some(Rows(&self.0))
    }
}

/// The bytes of a batch, here or in a queue.
#[derive(Clone, Copy)]
pub struct Rows<'a>(pub(super) &'a [u8]);

pub(super) struct Row<'a> {
    /// Its place in the part of the table that it was read with.
    pub(super) line: u64,
    pub(super) tuple: &'a [u8],
    incompressible: &'a [[u8; 2]],
}

impl Row<'_> {
    /// The columns whose values the parser has tried to compress, in vain.
    #[inline]
    pub(super) fn incompressible(&self) -> impl Iterator<Item = usize> {
        self.incompressible.iter().map(|column| u16::from_ne_bytes(*column).into())
    }
}

impl<'a> Rows<'a> {
    #[inline]
    pub(super) fn of(self, table: Oid) -> impl Iterator<Item = Row<'a>> {
        let mut rest = &self.0[1..];
        assert_eq!(
            take(&mut rest).map(u32::from_ne_bytes),
            Some(table.to_u32()),
            "the rows are another table's"
        );
        let first_line = u64::from_ne_bytes(take(&mut rest).expect("a batch has a header"));
        (first_line..).map_while(move |line| {
            let len = u32::from_ne_bytes(take(&mut rest)?) as usize;
            let count = usize::from(u16::from_ne_bytes(take(&mut rest)?));
            let (incompressible, _) = rest.split_off(..2 * count)?.as_chunks();
            Some(Row {
                line,
                incompressible,
                tuple: rest.split_off(..len).expect("a row is whole"),
            })
        })
    }
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
