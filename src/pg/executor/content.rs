//! Telling rows apart by all that they hold.

use std::slice::from_raw_parts;

use pgrx::varlena::varlena_to_byte_slice;
use xxhash_rust::xxh3::Xxh3;

use super::relation::ResultRelation;
use super::row::{Row, StoredSlot};
use super::scan::Cursor;
use crate::pg::{context, sys};

impl ResultRelation {
    /// Covers the bytes of a row's values in those columns, however they are stored. So it needs no
    /// operator, and tells `1.0` from `1.00`. Unlike a [digest](Self::digest), it can stand for the row.
    pub fn fingerprint(&self, row: Row<'_>, columns: &[usize]) -> u128 {
        self.format.readable(row);
        let mut hasher = Xxh3::new();
        for &column in columns {
            let (attribute, value) = (self.attribute(column), row.get(column));
            hasher.update(&[value.is_some().into()]);
            let Some(value) = value else { continue };
            let mut add = |bytes: &[u8]| {
                hasher.update(&bytes.len().to_ne_bytes());
                hasher.update(bytes);
            };
            match (attribute.attbyval, attribute.attlen) {
                // What lies above a narrow value depends on where it came from.
                (true, len) => add(&(value.value() as u64).to_le_bytes()[..len as usize]),
                (false, len @ 0..) => {
                    // SAFETY: the value is of the column's type, and so points to that many bytes.
                    add(unsafe { from_raw_parts(value.cast_mut_ptr(), len as usize) });
                }
                // SAFETY: any other column holds a varlena, of which a copy is freed once it is read.
                (false, _) => self.format.state.per_change(|_| unsafe {
                    let stored = value.cast_mut_ptr();
                    let plain = sys::pg_detoast_datum_packed(stored);
                    add(varlena_to_byte_slice(plain));
                    if plain != stored {
                        sys::pfree(plain.cast());
                    }
                }),
            }
        }
        hasher.digest128()
    }

    /// Passes `each` every row that the active snapshot sees. `during` is the row of the change under way.
    pub fn scan_rows(&self, during: Row<'_>, slot: &StoredSlot, each: impl FnMut(Row<'_>)) {
        self.format.readable(during);
        // SAFETY: an executor has an active snapshot. That and the memory last until the scan has ended.
        context::with_scratch_memory(|| unsafe {
            Cursor::lend(&self.format, None, during.lend(), sys::GetActiveSnapshot(), |rows| {
                std::iter::from_fn(|| rows.next(slot)).for_each(each);
            });
        });
    }
}
