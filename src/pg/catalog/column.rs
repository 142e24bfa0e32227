//! The facts of a column.

use super::rows;
use super::spelling::ColumnType;
use crate::pg::text::Text;
use crate::pg::{Oid, sys, xact};

#[derive(Clone, Debug)]
pub struct ColumnFacts {
    pub name: Text,
    pub number: usize,
    pub generated: bool,
    pub not_null: bool,
    /// Whether its value picks a partition.
    pub routes: bool,
    pub column_type: ColumnType,
    /// Why evaluating its default may read or write other tables.
    pub default_hazard: Option<Text>,
}

/// Whether apply can compare values of this type, as it must to find a row without a key.
pub fn has_equality(type_oid: Oid) -> bool {
    xact::assert_open();
    // SAFETY: type cache entries last as long as the process.
    let operator =
        |_: &_| unsafe { (*sys::lookup_type_cache(type_oid, sys::TYPECACHE_EQ_OPR as i32)).eq_opr };
    rows::TYPES.read(type_oid, operator) != Some(Oid::INVALID)
}
