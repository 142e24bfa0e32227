//! Queries on the catalogs that must see what has committed during a wait.

use super::text::{Piece, Text};
use super::{query, sys, xact};

/// As [`query::rows`], but with a snapshot of this moment, at any isolation level.
pub fn rows<const N: usize>(sql: impl Piece) -> Vec<[Text; N]> {
    xact::assert_open();
    // SAFETY: a transaction is open, and the snapshot is copied. After an error the abort pops it.
    unsafe {
        sys::PushActiveSnapshot(sys::GetLatestSnapshot());
        let rows = query::rows(sql);
        sys::PopActiveSnapshot();
        rows
    }
}
