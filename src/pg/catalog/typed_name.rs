//! The name of a relation as a user types it, which the user's `search_path` completes.

use std::ptr::null_mut;

use crate::pg::error::Report;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, query, sys, xact};

/// Where a table is to be created.
pub struct NewName {
    pub schema: Text,
    pub name: Text,
}

impl NewName {
    /// Reads the name as `CREATE TABLE` would. `None` if the table would be temporary.
    pub fn read(typed: &Text) -> Option<Self> {
        let parsed = parse(typed);
        // SAFETY: the node is valid, and the names are C strings.
        unsafe {
            let schema = sys::RangeVarGetCreationNamespace(parsed);
            (!sys::isAnyTempNamespace(schema)).then(|| Self {
                schema: Text::from_ptr(sys::get_namespace_name(schema)),
                name: Text::from_ptr((*parsed).relname),
            })
        }
    }

    /// With its schema, as SQL must spell it.
    pub fn spelled(&self) -> Text {
        text![query::identifier(&self.schema), ".", query::identifier(&self.name)]
    }
}

/// Finds a relation of any kind as `to_regclass` would, without locking it.
pub fn find_typed(typed: &Text) -> Option<Oid> {
    let (lock, flags) = (sys::NoLock as i32, sys::RVROption::RVR_MISSING_OK);
    // SAFETY: the node is valid, and there is no callback.
    let relid =
        unsafe { sys::RangeVarGetRelidExtended(parse(typed), lock, flags, None, null_mut()) };
    (relid != Oid::INVALID).then_some(relid)
}

/// The result is in the current memory context.
fn parse(typed: &Text) -> *mut sys::RangeVar {
    xact::assert_open();
    let spelling = typed.to_c_string();
    // SAFETY: the string is copied, and each function raises an error unless it has a result.
    unsafe {
        let parts = sys::stringToQualifiedNameList(spelling.as_ptr(), null_mut());
        let parsed = sys::makeRangeVarFromNameList(parts);
        if Text::from_ptr((*parsed).relname).is_empty() {
            Report::new(SqlState::ERRCODE_INVALID_NAME, "invalid name syntax").raise();
        }
        parsed
    }
}
