//! From names to objects, and back.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;

use super::rows;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, list, query, sys, xact};

/// Finds a schema by name.
pub fn find_namespace(name: &CStr) -> Option<Oid> {
    xact::assert_open();
    // SAFETY: the name is only read.
    Some(unsafe { sys::get_namespace_oid(name.as_ptr(), true) }).filter(|oid| *oid != Oid::INVALID)
}

/// Finds a table by name, without locking it.
pub fn find_table(namespace: Oid, name: &CStr) -> Option<Oid> {
    xact::assert_open();
    // SAFETY: the name is only read.
    let relid = unsafe { sys::get_relname_relid(name.as_ptr(), namespace) };
    (relid != Oid::INVALID).then_some(relid)
}

/// Finds a relation of any kind by its schema and name, without locking it.
pub fn find_relation(schema: &Text, name: &Text) -> Option<Oid> {
    find_table(find_namespace(&schema.to_c_string())?, &name.to_c_string())
}

/// Finds a relation of any kind by its name with its schema, as SQL spells that.
pub fn find_qualified(spelling: &Text) -> Option<Oid> {
    let [schema, name] = split_qualified(spelling)?;
    find_relation(&schema, &name)
}

/// The two parts of such a name.
pub fn split_qualified(spelling: &Text) -> Option<[Text; 2]> {
    let (mut spelling, mut parts) = (spelling.to_c_string().into_bytes_with_nul(), null_mut());
    // SAFETY: the function cuts the C string up in place, and lists its pieces.
    let parts: Vec<Text> = unsafe {
        sys::SplitIdentifierString(spelling.as_mut_ptr().cast(), b'.' as c_char, &mut parts)
            .then(|| list::pointers(parts).into_iter().map(|part| Text::from_ptr(part)).collect())?
    };
    parts.try_into().ok()
}

/// A relation's name with its schema, as SQL must spell it. Empty if it is gone.
pub fn spelled(relid: Oid) -> Text {
    xact::assert_open();
    let name = rows::CLASSES.read(relid, |class| {
        // SAFETY: the result is null or a C string.
        let schema = unsafe { Text::from_ptr(sys::get_namespace_name(class.relnamespace)) };
        text![query::identifier(&schema), ".", query::identifier(&name_of(&class.relname))]
    });
    name.unwrap_or_default()
}

/// # Safety
/// `relation` is open.
pub(in crate::pg) unsafe fn relation_name(relation: sys::Relation) -> Text {
    // SAFETY: by the caller's promise.
    name_of(unsafe { &(*(*relation).rd_rel).relname })
}

pub(super) fn has_column(table: Oid, name: &Text) -> bool {
    // SAFETY: the name is only read.
    unsafe { sys::get_attnum(table, name.to_c_string().as_ptr()) > 0 }
}

/// `None` for the number 0, which stands for an expression, and if the table is gone.
pub(super) fn column_name(table: Oid, number: i16) -> Option<Text> {
    // SAFETY: the result is null or a C string.
    let name = unsafe { Text::from_ptr(sys::get_attname(table, number, true)) };
    (!name.is_empty()).then_some(name)
}

pub(super) fn name_of(name: &sys::NameData) -> Text {
    // SAFETY: a name is a C string.
    unsafe { Text::from_ptr(name.data.as_ptr()) }
}

pub(in crate::pg) fn is_built_in(oid: Oid) -> bool {
    oid.to_u32() < sys::FirstUnpinnedObjectId
}
