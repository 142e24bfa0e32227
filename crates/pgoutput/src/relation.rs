//! The publisher's description of a table.

use std::ffi::CStr;

use crate::reader::Reader;
use crate::{Error, RelationId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation<'a> {
    pub id: RelationId,
    pub namespace: &'a CStr,
    pub name: &'a CStr,
    pub full_identity: bool,
    pub columns: Vec<Column<'a>>,
    /// The bytes that [`Relation::parse`] read this from.
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Column<'a> {
    pub name: &'a CStr,
    pub in_identity: bool,
    pub type_oid: u32,
    pub type_modifier: i32,
}

impl<'a> Relation<'a> {
    /// Reads a Relation message from after its type byte and, in a stream, its XID.
    pub fn parse(body: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader(body);
        // Core's relation map takes 0 for an empty entry, and would free that twice.
        let id = Some(reader.u32()?).filter(|id| *id != 0).ok_or(Error::InvalidRelation)?;
        let namespace = Some(reader.string()?).filter(|name| !name.is_empty());
        let name = reader.string()?;
        let full_identity = reader.u8()? == b'f';
        let columns = (0..reader.u16()?)
            .map(|_| {
                Ok(Column {
                    in_identity: reader.u8()? & 1 != 0,
                    name: reader.string()?,
                    type_oid: reader.u32()?,
                    type_modifier: reader.u32()?.cast_signed(),
                })
            })
            .collect::<Result<_, Error>>()?;
        reader.end()?;
        let namespace = namespace.unwrap_or(c"pg_catalog");
        Ok(Self { id: RelationId(id), namespace, name, full_identity, columns, body })
    }
}
