//! Comparing two rows of a relation.

use std::cell::OnceCell;

use super::row::{Format, Row};
use crate::pg::error::Report;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, compat, sys};

/// Compares some columns as their types' default operators do, except that NULL equals NULL.
pub struct Comparison {
    format: Format,
    columns: Vec<Equality>,
}

struct Equality {
    column: usize,
    type_oid: Oid,
    collation: Oid,
    /// Looked up on first use: a type without one is an error only if it has to be compared.
    operator: OnceCell<*mut sys::FmgrInfo>,
}

impl Comparison {
    pub(super) fn new(format: &Format, columns: impl Iterator<Item = usize>) -> Self {
        let columns = columns.map(|column| {
            // SAFETY: the relation is open, and the column is checked to be one of its own.
            let attribute = unsafe {
                let layout = (*format.relation).rd_att;
                assert!(column < (*layout).natts as usize);
                compat::attribute(layout, column)
            };
            let (type_oid, collation) = (attribute.atttypid, attribute.attcollation);
            Equality { column, type_oid, collation, operator: OnceCell::new() }
        });
        Self { format: *format, columns: columns.collect() }
    }

    pub fn are_equal(&self, left: Row<'_>, right: Row<'_>) -> bool {
        self.all(left, right, |each, left, right| {
            let operator = *each.operator.get_or_init(|| find_operator(each.type_oid));
            // SAFETY: the values are of the operator's type.
            unsafe { is_true(operator, each.collation, left, right) }
        })
    }

    /// Whether they have the same bytes, TOAST aside. That needs no operator.
    pub fn are_identical(&self, left: Row<'_>, right: Row<'_>) -> bool {
        // SAFETY: the relation is open, and the values are of that column's type.
        self.all(left, right, |each, left, right| unsafe {
            let attribute = compat::attribute((*self.format.relation).rd_att, each.column);
            sys::datum_image_eq(left, right, attribute.attbyval, attribute.attlen.into())
        })
    }

    fn all(
        &self,
        left: Row<'_>,
        right: Row<'_>,
        matches: impl Fn(&Equality, sys::Datum, sys::Datum) -> bool,
    ) -> bool {
        // This may outlive its executor, but then no row has the format.
        self.format.readable(left);
        self.format.readable(right);
        self.format.state.per_change(|_| {
            self.columns.iter().all(|each| match (left.get(each.column), right.get(each.column)) {
                (Some(left), Some(right)) => matches(each, left, right),
                (left, right) => left.is_none() && right.is_none(),
            })
        })
    }
}

fn find_operator(type_oid: Oid) -> *mut sys::FmgrInfo {
    // SAFETY: type cache entries last as long as the process.
    unsafe {
        let entry = sys::lookup_type_cache(type_oid, sys::TYPECACHE_EQ_OPR_FINFO as i32);
        if (*entry).eq_opr_finfo.fn_oid == Oid::INVALID {
            let name = Text::from_ptr(sys::format_type_be(type_oid));
            let message = text!["could not identify an equality operator for type ", name];
            Report::new(SqlState::ERRCODE_UNDEFINED_FUNCTION, message).raise();
        }
        &raw mut (*entry).eq_opr_finfo
    }
}

/// # Safety
/// `operator` takes two such values, and returns a boolean.
#[inline]
pub(super) unsafe fn is_true(
    operator: *mut sys::FmgrInfo,
    collation: Oid,
    left: sys::Datum,
    right: sys::Datum,
) -> bool {
    // SAFETY: by the caller's promise.
    unsafe { sys::FunctionCall2Coll(operator, collation, left, right).value() as u8 != 0 }
}
