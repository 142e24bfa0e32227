//! Puts tables and rows that were kept in another form back into the wire format.

use crate::{Relation, Tuple, Value};

impl Relation<'_> {
    /// The bytes from which [`Relation::parse`] reads this. `body` is not looked at.
    ///
    /// # Panics
    /// If there are more columns than a message can count.
    pub fn to_bytes(&self) -> Vec<u8> {
        let count = u16::try_from(self.columns.len()).expect("the columns can be counted");
        let mut bytes = self.id.0.to_be_bytes().to_vec();
        bytes.extend(self.namespace.to_bytes_with_nul());
        bytes.extend(self.name.to_bytes_with_nul());
        bytes.push(if self.full_identity { b'f' } else { b'd' });
        bytes.extend(count.to_be_bytes());
        for column in &self.columns {
            bytes.push(column.in_identity.into());
            bytes.extend(column.name.to_bytes_with_nul());
            bytes.extend(column.type_oid.to_be_bytes());
            bytes.extend(column.type_modifier.to_be_bytes());
        }
        bytes
    }
}

/// A [`Tuple`] that has its own bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedTuple {
    columns: u16,
    bytes: Vec<u8>,
}

impl OwnedTuple {
    /// `None` if the values are too many or too large, for the format or for the memory.
    pub fn new(values: &[Value<'_>]) -> Option<Self> {
        let parts = values.iter().map(|value| match *value {
            Value::Null => (b'n', None),
            Value::Unchanged => (b'u', None),
            Value::Text(bytes) => (b't', Some(bytes)),
            Value::Binary(bytes) => (b'b', Some(bytes)),
        });
        let size = |content: &[u8]| size_of::<i32>() + content.len();
        let mut bytes = Vec::new();
        bytes.try_reserve(parts.clone().map(|(_, it)| 1 + it.map_or(0, size)).sum()).ok()?;
        for (marker, content) in parts {
            bytes.push(marker);
            if let Some(content) = content {
                bytes.extend(i32::try_from(content.len()).ok()?.to_be_bytes());
                bytes.extend_from_slice(content);
            }
        }
        Some(Self { columns: values.len().try_into().ok()?, bytes })
    }

    pub fn as_tuple(&self) -> Tuple<'_> {
        Tuple { columns: self.columns, bytes: &self.bytes }
    }
}
