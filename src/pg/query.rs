//! Read-only SQL, for the views and `diagnose()`, and the spelling of names and values in any SQL.

use std::ffi::c_int;
use std::ptr::null;
use std::str::FromStr;

use super::text::{Piece, Text, text};
use super::{Oid, sys, xact};

/// Runs `sql` as the current user, with the snapshot of the calling statement. It must have `N`
/// columns, which come back as they are printed; NULL comes back as empty text.
pub fn rows<const N: usize>(sql: impl Piece) -> Vec<[Text; N]> {
    // SAFETY: there is no parameter.
    unsafe { rows_given(sql, None) }
}

/// The same, with the type and the value of `$1`, if it has that.
///
/// # Safety
/// The value is of that type.
pub(super) unsafe fn rows_given<const N: usize>(
    sql: impl Piece,
    parameter: Option<(Oid, sys::Datum)>,
) -> Vec<[Text; N]> {
    xact::assert_open();
    let (sql, count) = (text![sql].to_c_string(), parameter.is_some().into());
    let (mut type_oid, mut value) = parameter.unwrap_or((Oid::INVALID, sys::Datum::null()));
    // SAFETY: a SELECT that succeeds leaves a table with `numvals` rows, which are copied before
    // the connection ends. After an error it is the abort that ends it.
    unsafe {
        assert!(sys::ActiveSnapshotSet(), "a statement is running");
        sys::SPI_connect();
        let status = sys::SPI_execute_with_args(
            sql.as_ptr(),
            count,
            &mut type_oid,
            &mut value,
            null(),
            true,
            0,
        );
        assert_eq!(status, sys::SPI_OK_SELECT as c_int, "the statement is a SELECT");
        let table = &*sys::SPI_tuptable;
        assert_eq!((*table.tupdesc).natts as usize, N, "the number of columns");
        let rows = (0..table.numvals as usize).map(|row| {
            std::array::from_fn(|column| {
                let (tuple, number) = (*table.vals.add(row), column as c_int + 1);
                Text::from_ptr(sys::SPI_getvalue(tuple, table.tupdesc, number))
            })
        });
        let rows = rows.collect();
        sys::SPI_finish();
        rows
    }
}

/// The number in a column. `None` for NULL.
pub fn number<T: FromStr>(column: &Text) -> Option<T> {
    str::from_utf8(column.as_bytes()).ok()?.parse().ok()
}

/// The numbers in a column that has spaces between them.
pub fn numbers<T: FromStr>(column: &Text) -> impl Iterator<Item = T> {
    let words = str::from_utf8(column.as_bytes()).unwrap_or_default().split(' ');
    words.filter_map(|word| word.parse().ok())
}

pub fn is_true(column: &Text) -> bool {
    column.as_bytes() == b"t"
}

pub fn oid(column: &Text) -> Oid {
    number::<u32>(column).map_or(Oid::INVALID, Oid::from)
}

/// `name` as SQL must spell it.
pub fn identifier(name: &Text) -> Text {
    let name = name.to_c_string();
    // SAFETY: the result is a C string, which may be `name` itself.
    unsafe { Text::from_ptr(sys::quote_identifier(name.as_ptr())) }
}

/// `value` as an SQL string.
pub fn literal(value: &Text) -> Text {
    // SAFETY: the result is a new C string.
    unsafe { Text::from_ptr(sys::quote_literal_cstr(value.to_c_string().as_ptr())) }
}

/// A constant for the relation that SQL spells as `name`.
pub fn regclass(name: &Text) -> Text {
    text![literal(name), "::regclass"]
}
