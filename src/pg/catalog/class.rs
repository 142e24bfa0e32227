//! A table's owner, columns and files.

use std::ptr::null_mut;

use super::family::members;
use super::names::name_of;
use super::rows;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, sys, xact};

/// A table that is not partitioned, and that survives a crash.
pub struct PlainTable {
    pub owner: Oid,
    /// The name and the type of each.
    pub columns: Vec<(Text, Oid)>,
}

impl PlainTable {
    /// `None` if the relation is gone, or of another kind.
    pub fn read(relid: Oid) -> Option<Self> {
        xact::assert_open();
        let owner = rows::CLASSES.read(relid, |class| {
            let is_plain = class.relkind as u8 == sys::RELKIND_RELATION
                && class.relpersistence as u8 == sys::RELPERSISTENCE_PERMANENT;
            is_plain.then_some(class.relowner)
        })??;
        let mut columns = Vec::new();
        rows::COLUMNS.scan(relid, |rows::Row { form, .. }| {
            if form.attnum > 0 && !form.attisdropped {
                columns.push((name_of(&form.attname), form.atttypid));
            }
        });
        Some(Self { owner, columns })
    }
}

/// A relation's owner, and whether it is partitioned.
pub(in crate::pg) fn owner_and_kind(relid: Oid) -> Option<(Oid, bool)> {
    xact::assert_open();
    rows::CLASSES.read(relid, |class| {
        (class.relowner, class.relkind as u8 == sys::RELKIND_PARTITIONED_TABLE)
    })
}

/// The type that SQL spells as `name`, which must exist.
pub fn find_type(name: &str) -> Oid {
    xact::assert_open();
    let (name, mut oid) = (text![name].to_c_string(), Oid::INVALID);
    // SAFETY: the name is only read, and the function writes the type and its modifier.
    unsafe { sys::parseTypeString(name.as_ptr(), &mut oid, &mut 0, null_mut()) };
    oid
}

/// The numbers of the files of a table, or of its partitions. TRUNCATE and rewrites give new ones.
pub fn heap_files(table: Oid) -> Vec<Oid> {
    let file = |member| rows::CLASSES.read(member, |class| class.relfilenode);
    members(table).into_iter().filter_map(file).filter(|file| *file != Oid::INVALID).collect()
}
