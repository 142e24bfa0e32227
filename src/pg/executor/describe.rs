//! Rows and keys as text, for the log and for the `conflicts` view.

use std::ffi::CStr;

use super::index_column;
use super::leaf::Leaf;
use super::row::Row;
use super::unique::{Clash, UniqueIndex};
use crate::pg::catalog::relation_name;
use crate::pg::error::Report;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, compat, sys};

/// How much of a value the log shows, as in PostgreSQL's own messages.
const LOG_VALUE_BYTES: usize = 64;
const JSON_VALUE_BYTES: usize = 256;

impl Leaf {
    fn namespace(&self) -> Text {
        // SAFETY: the relation is open.
        self.state.per_change(|_| unsafe {
            Text::from_ptr(sys::get_namespace_name((*(*self.relation).rd_rel).relnamespace))
        })
    }

    pub fn qualified_name(&self) -> Text {
        // SAFETY: the relation is open.
        text![self.namespace(), ".", unsafe { relation_name(self.relation) }]
    }

    /// `(1, null, text)`, if the current user may see the row.
    pub fn describe_row(&self, row: Row<'_>) -> Option<Text> {
        // SAFETY: the row is in this leaf's format.
        self.state.per_change(|_| unsafe {
            compat::describe_row(self.relation, row.0, LOG_VALUE_BYTES, || {
                let mut described = Text::default();
                for (_, column) in self.stored_columns(row) {
                    described.push(if described.is_empty() { "(" } else { ", " });
                    described.push(
                        &self.output(row, column, LOG_VALUE_BYTES).unwrap_or_else(|| text!["null"]),
                    );
                }
                text![described, ")"]
            })
        })
    }

    /// `(id)=(1)`, if the table has a key and the current user may see it.
    pub fn describe_key(&self, row: Row<'_>) -> Option<Text> {
        self.describe_index_entry(self.key_index()?, row)
    }

    pub fn describe_clash(&self, clash: &Clash<'_>) -> Option<Text> {
        self.describe_index_entry(clash.index, clash.holder)
    }

    fn describe_index_entry(&self, index: &UniqueIndex, row: Row<'_>) -> Option<Text> {
        let (mut values, mut nulls) = self.index_values(index, row)?;
        // SAFETY: the values are the index's.
        let described = self.state.per_change(|_| unsafe {
            Text::from_ptr(sys::BuildIndexValueDescription(
                index.relation,
                values.as_mut_ptr(),
                nulls.as_mut_ptr(),
            ))
        });
        (!described.is_empty()).then_some(described)
    }

    /// The row as a JSON object of at most `limit` bytes. Long values end in `...`, and columns
    /// that do not fit are left out.
    pub fn row_json(&self, row: Row<'_>, limit: usize) -> Text {
        self.json(row, self.stored_columns(row), limit)
    }

    /// As [`row_json`](Self::row_json), for the columns of the index that clashed, or else those
    /// that identify the row.
    pub fn key_json(&self, row: Row<'_>, clash: Option<&Clash<'_>>, limit: usize) -> Text {
        let Some(index) = clash.map(|clash| clash.index).or_else(|| self.key_index()) else {
            return self.row_json(row, limit);
        };
        // SAFETY: the index is open.
        let columns: Vec<usize> = unsafe {
            (0..(*(*index.relation).rd_index).indnkeyatts as usize)
                .filter_map(|key| index_column(index.relation, key))
                .collect()
        };
        self.json(
            row,
            self.stored_columns(row).filter(|(_, column)| columns.contains(column)),
            limit,
        )
    }

    /// It uses output functions, since a cast to JSON could run a user's code and fail.
    fn json<'t>(
        &self,
        row: Row<'_>,
        columns: impl Iterator<Item = (&'t sys::FormData_pg_attribute, usize)>,
        limit: usize,
    ) -> Text {
        let mut members = Text::default();
        for (attribute, column) in columns {
            let value = match self.output(row, column, JSON_VALUE_BYTES) {
                None => text!["null"],
                Some(value) => json_value(attribute.atttypid, &value),
            };
            // SAFETY: a name is a C string.
            let name = unsafe { CStr::from_ptr(attribute.attname.data.as_ptr()) };
            let member =
                text![if members.is_empty() { "" } else { "," }, json_string(name), ":", value];
            if members.as_bytes().len() + member.as_bytes().len() + "{}".len() <= limit {
                members.push(&member);
            }
        }
        text!["{", members, "}"]
    }

    fn stored_columns(
        &self,
        row: Row<'_>,
    ) -> impl Iterator<Item = (&sys::FormData_pg_attribute, usize)> {
        // SAFETY: the columns are those of the open relation.
        let all = (0..row.width())
            .map(|column| (unsafe { compat::attribute((*self.relation).rd_att, column) }, column));
        all.filter(|(attribute, _)| !attribute.attisdropped && attribute.attgenerated as u8 != b'v')
    }

    fn output(&self, row: Row<'_>, column: usize, limit: usize) -> Option<Text> {
        let value = row.get(column)?;
        // SAFETY: the value is of the column's type.
        let start = self.state.per_change(|_| unsafe {
            let (mut function, type_oid) =
                (Oid::INVALID, compat::attribute((*self.relation).rd_att, column).atttypid);
            sys::getTypeOutputInfo(type_oid, &mut function, &mut false);
            Text::from_ptr_clipped(sys::OidOutputFunctionCall(function, value), 2 * limit)
        });
        Some(if start.as_bytes().len() > limit {
            text![start.clipped(limit), "..."]
        } else {
            start
        })
    }
}

fn json_value(type_oid: Oid, value: &Text) -> Text {
    const NUMBERS: [Oid; 6] =
        [sys::INT2OID, sys::INT4OID, sys::INT8OID, sys::FLOAT4OID, sys::FLOAT8OID, sys::NUMERICOID];
    let bytes = value.as_bytes();
    // SAFETY: takes no pointers.
    match unsafe { sys::getBaseType(type_oid) } {
        sys::BOOLOID => text![if bytes == b"t" { "true" } else { "false" }],
        // NaN, the infinities and a number that was cut short all end in something else.
        base if NUMBERS.contains(&base) && bytes.last().is_some_and(u8::is_ascii_digit) => {
            value.clone()
        }
        sys::JSONBOID if !bytes.ends_with(b"...") => value.clone(),
        _ => json_string(&value.to_c_string()),
    }
}

fn json_string(string: &CStr) -> Text {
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

impl Clash<'_> {
    pub fn index_name(&self) -> Text {
        // SAFETY: the index is open.
        unsafe { relation_name(self.index.relation) }
    }
}

/// The error that stock apply raises for a duplicate, on versions where that is an ordinary
/// unique violation. Later ones report a conflict.
pub fn duplicate_key(leaf: &Leaf, row: Row<'_>, clash: &Clash<'_>) -> Option<Report> {
    if compat::REPORTS_CONFLICTS {
        return None;
    }
    let message =
        text!["duplicate key value violates unique constraint \"", clash.index_name(), "\""];
    let mut report = Report::new(SqlState::ERRCODE_UNIQUE_VIOLATION, message);
    if let Some(key) = leaf.describe_index_entry(clash.index, row) {
        report = report.detail(text!["Key ", key, " already exists."]);
    }
    // SAFETY: the relation is open.
    let table = unsafe { relation_name(leaf.relation) };
    report.names = [leaf.namespace(), table, Text::default(), Text::default(), clash.index_name()];
    Some(report)
}
