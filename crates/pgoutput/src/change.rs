//! Row changes and truncations.

use crate::reader::Reader;
use crate::{Error, RelationId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum ChangeKind {
    Insert = b'I',
    Update = b'U',
    Delete = b'D',
}

impl ChangeKind {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Insert, Self::Update, Self::Delete].into_iter().find(|kind| *kind as u8 == byte)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

/// An INSERT, UPDATE or DELETE of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change<'a> {
    pub relation: RelationId,
    pub row: Row<'a>,
    /// The bytes that [`Change::parse`] read this from.
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Row<'a> {
    Insert {
        new: Tuple<'a>,
    },
    /// `old` is sent if the identity is FULL, has changed or is stored out of line.
    Update {
        old: Option<Tuple<'a>>,
        new: Tuple<'a>,
    },
    Delete {
        old: Tuple<'a>,
    },
}

impl<'a> Row<'a> {
    pub fn kind(&self) -> ChangeKind {
        match self {
            Self::Insert { .. } => ChangeKind::Insert,
            Self::Update { .. } => ChangeKind::Update,
            Self::Delete { .. } => ChangeKind::Delete,
        }
    }

    pub fn old_tuple(&self) -> Option<Tuple<'a>> {
        match *self {
            Self::Insert { .. } => None,
            Self::Update { old, .. } => old,
            Self::Delete { old } => Some(old),
        }
    }

    pub fn new_tuple(&self) -> Option<Tuple<'a>> {
        match *self {
            Self::Insert { new } | Self::Update { new, .. } => Some(new),
            Self::Delete { .. } => None,
        }
    }
}

impl<'a> Change<'a> {
    /// Reads a change from after its type byte and, in a stream, its XID.
    #[inline]
    pub fn parse(kind: ChangeKind, body: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader(body);
        let relation = RelationId(reader.u32()?);
        let marker = reader.u8()?;
        let first = Tuple::parse(&mut reader)?;
        let row = match (kind, marker) {
            (ChangeKind::Insert, b'N') => Row::Insert { new: first },
            (ChangeKind::Update, b'N') => Row::Update { old: None, new: first },
            (ChangeKind::Update, b'K' | b'O') => match reader.u8()? {
                b'N' => Row::Update { old: Some(first), new: Tuple::parse(&mut reader)? },
                other => return Err(Error::UnknownTuple(other)),
            },
            (ChangeKind::Delete, b'K' | b'O') => Row::Delete { old: first },
            _ => return Err(Error::UnknownTuple(marker)),
        };
        reader.end()?;
        Ok(Self { relation, row, body })
    }
}

/// The columns of one row version, already checked to be well formed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuple<'a> {
    pub(crate) columns: u16,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Tuple<'a> {
    #[inline]
    fn parse(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let columns = reader.u16()?;
        let start = reader.0;
        for _ in 0..columns {
            Value::parse(reader)?;
        }
        Ok(Self { columns, bytes: &start[..start.len() - reader.0.len()] })
    }

    pub fn column_count(&self) -> usize {
        self.columns.into()
    }

    #[inline]
    pub fn values(&self) -> Values<'a> {
        Values(Reader(self.bytes))
    }

    #[inline]
    pub fn get(&self, column: usize) -> Option<Value<'a>> {
        self.values().nth(column)
    }
}

#[derive(Clone, Debug)]
pub struct Values<'a>(Reader<'a>);

impl<'a> Iterator for Values<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        Value::parse(&mut self.0).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    /// An out-of-line value that the update left alone, and that is therefore not sent.
    Unchanged,
    Text(&'a [u8]),
    Binary(&'a [u8]),
}

impl<'a> Value<'a> {
    #[inline]
    fn parse(reader: &mut Reader<'a>) -> Result<Self, Error> {
        match reader.u8()? {
            b'n' => Ok(Self::Null),
            b'u' => Ok(Self::Unchanged),
            b't' => reader.counted().map(Self::Text),
            b'b' => reader.counted().map(Self::Binary),
            other => Err(Error::UnknownValue(other)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Truncate {
    pub restart_identity: bool,
    pub relations: Vec<RelationId>,
}

impl Truncate {
    pub(crate) fn parse(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let count = reader.u32()?;
        // The other flag, CASCADE, says nothing to a subscriber: every table affected is listed.
        let restart_identity = reader.u8()? & 2 != 0;
        let relations = (0..count).map(|_| reader.u32().map(RelationId));
        Ok(Self { restart_identity, relations: relations.collect::<Result<_, _>>()? })
    }
}
