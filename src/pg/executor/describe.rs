//! A relation's names and values as text.

use std::ffi::CStr;

use super::relation::ResultRelation;
use super::row::Row;
use crate::pg::catalog::relation_name;
use crate::pg::text::Text;
use crate::pg::{Oid, compat, sys};

/// What a column's type is, with any domains taken off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnKind {
    Boolean,
    Number,
    Jsonb,
    Other,
}

impl ResultRelation {
    pub fn name(&self) -> Text {
        // SAFETY: the relation is open.
        unsafe { relation_name(self.format.relation) }
    }

    pub fn namespace(&self) -> Text {
        // SAFETY: the relation is open.
        self.format.state.per_change(|_| unsafe {
            Text::from_ptr(sys::get_namespace_name((*(*self.format.relation).rd_rel).relnamespace))
        })
    }

    pub fn column_name(&self, column: usize) -> Text {
        // SAFETY: a name is a C string.
        unsafe { Text::from_ptr(self.attribute(column).attname.data.as_ptr()) }
    }

    pub fn column_kind(&self, column: usize) -> ColumnKind {
        // SAFETY: takes no pointers.
        match unsafe { sys::getBaseType(self.attribute(column).atttypid) } {
            sys::BOOLOID => ColumnKind::Boolean,
            sys::INT2OID | sys::INT4OID | sys::INT8OID => ColumnKind::Number,
            sys::FLOAT4OID | sys::FLOAT8OID | sys::NUMERICOID => ColumnKind::Number,
            sys::JSONBOID => ColumnKind::Jsonb,
            _ => ColumnKind::Other,
        }
    }

    /// At most `limit` bytes of what the type's output function makes of a value, unless it is NULL.
    pub fn output(&self, row: Row<'_>, column: usize, limit: usize) -> Option<Text> {
        self.format.readable(row);
        let (value, mut function) = (row.get(column)?, Oid::INVALID);
        // SAFETY: the value is of the column's type.
        Some(self.format.state.per_change(|_| unsafe {
            sys::getTypeOutputInfo(self.attribute(column).atttypid, &mut function, &mut false);
            Text::from_ptr_clipped(sys::OidOutputFunctionCall(function, value), limit)
        }))
    }

    /// A row as PostgreSQL's messages show it, if the current user may see it. Where the function
    /// for that is not exported, `fallback` does it.
    pub fn describe(
        &self,
        row: Row<'_>,
        value_bytes: usize,
        fallback: impl FnOnce() -> Text,
    ) -> Option<Text> {
        let row = self.format.readable(row);
        // SAFETY: the row has this relation's format.
        self.format.state.per_change(|_| unsafe {
            compat::describe_row(self.format.relation, row, value_bytes, fallback)
        })
    }
}

pub fn json_string(string: &CStr) -> Text {
    let mut buffer = sys::StringInfoData::default();
    // SAFETY: the buffer is initialised, filled and freed here.
    unsafe {
        sys::initStringInfo(&mut buffer);
        sys::escape_json(&mut buffer, string.as_ptr());
        let escaped = Text::from_ptr(buffer.data);
        sys::pfree(buffer.data.cast());
        escaped
    }
}
