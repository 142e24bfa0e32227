//! The publisher's side of the protocol, which shares no code with the scanner.

use std::ffi::CString;

use pgoutput::{Error, Message, Scanner};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Datum {
    Null,
    Unchanged,
    Text(Vec<u8>),
    Binary(Vec<u8>),
}

/// The log record that ends a transaction, or one phase of it.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub xid: u32,
    pub lsn: u64,
    pub end_lsn: u64,
    pub time: i64,
}

pub const RECORD: Record = Record { xid: 7, lsn: 0x100, end_lsn: 0x130, time: 5 };

#[derive(Clone, Debug)]
pub struct Attribute {
    pub flags: u8,
    pub name: CString,
    pub type_oid: u32,
    pub type_modifier: i32,
}

/// What carries the XID of its subtransaction when it is streamed.
#[derive(Clone, Debug)]
pub enum Content {
    Relation {
        id: u32,
        namespace: CString,
        name: CString,
        identity: u8,
        columns: Vec<Attribute>,
    },
    Type,
    Logical(Vec<u8>),
    /// Each tuple comes with its marker.
    Change {
        tag: u8,
        relation: u32,
        tuples: Vec<(u8, Vec<Datum>)>,
    },
    Truncate {
        flags: u8,
        relations: Vec<u32>,
    },
}

#[derive(Clone, Debug)]
pub enum Sent {
    Begin(Record),
    Commit(Record),
    BeginPrepare(Record),
    Prepare(Record),
    CommitPrepared(Record),
    RollbackPrepared {
        prepare: Record,
        rollback: Record,
    },
    StreamStart {
        xid: u32,
        first: bool,
    },
    StreamStop,
    StreamCommit(Record),
    StreamPrepare(Record),
    /// The record is sent only under `streaming = parallel`.
    StreamAbort {
        xid: u32,
        subxid: u32,
        record: Option<Record>,
    },
    Origin,
    Content {
        subxid: Option<u32>,
        content: Content,
    },
}

struct Writer(Vec<u8>);

impl Writer {
    fn new(tag: u8) -> Self {
        Self(vec![tag])
    }

    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn int8(self, value: u8) -> Self {
        self.bytes(&[value])
    }

    fn int16(self, value: usize) -> Self {
        self.bytes(&u16::try_from(value).unwrap().to_be_bytes())
    }

    fn int32(self, value: u32) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    fn int64(self, value: u64) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    fn time(self, value: i64) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    fn counted(self, bytes: &[u8]) -> Self {
        self.int32(bytes.len() as u32).bytes(bytes)
    }

    fn record(self, record: Record) -> Self {
        self.int64(record.lsn).int64(record.end_lsn).time(record.time)
    }

    fn xid_and_gid(self, record: Record) -> Self {
        self.int32(record.xid).bytes(b"a \"gid\" \xff\0")
    }

    fn tuple(self, (marker, values): &(u8, Vec<Datum>)) -> Self {
        values.iter().fold(self.int8(*marker).int16(values.len()), |out, value| match value {
            Datum::Null => out.int8(b'n'),
            Datum::Unchanged => out.int8(b'u'),
            Datum::Text(bytes) => out.int8(b't').counted(bytes),
            Datum::Binary(bytes) => out.int8(b'b').counted(bytes),
        })
    }

    fn attribute(self, column: &Attribute) -> Self {
        let named = self.int8(column.flags).bytes(column.name.as_bytes_with_nul());
        named.int32(column.type_oid).bytes(&column.type_modifier.to_be_bytes())
    }
}

impl Content {
    fn write(&self, subxid: Option<u32>) -> Writer {
        let start = |tag| subxid.into_iter().fold(Writer::new(tag), Writer::int32);
        match self {
            Self::Relation { id, namespace, name, identity, columns } => {
                let named = start(b'R').int32(*id).bytes(namespace.as_bytes_with_nul());
                let head = named.bytes(name.as_bytes_with_nul()).int8(*identity);
                columns.iter().fold(head.int16(columns.len()), Writer::attribute)
            }
            Self::Type => start(b'Y').int32(16_400).bytes(b"public\0mood\0"),
            Self::Logical(bytes) => start(b'M').int8(1).int64(9).bytes(b"prefix\0").counted(bytes),
            Self::Change { tag, relation, tuples } => {
                tuples.iter().fold(start(*tag).int32(*relation), Writer::tuple)
            }
            Self::Truncate { flags, relations } => {
                let head = start(b'T').int32(relations.len() as u32).int8(*flags);
                relations.iter().copied().fold(head, Writer::int32)
            }
        }
    }
}

impl Sent {
    pub fn encode(&self) -> Vec<u8> {
        let start = Writer::new;
        let two_phase = |tag, record| start(tag).int8(0).record(record).xid_and_gid(record);
        let writer = match *self {
            Self::Begin(end) => start(b'B').int64(end.lsn).time(end.time).int32(end.xid),
            Self::Commit(end) => start(b'C').int8(0).record(end),
            Self::BeginPrepare(end) => start(b'b').record(end).xid_and_gid(end),
            Self::Prepare(end) => two_phase(b'P', end),
            Self::CommitPrepared(end) => two_phase(b'K', end),
            Self::RollbackPrepared { prepare, rollback } => {
                let positions = start(b'r').int8(0).int64(prepare.end_lsn).int64(rollback.end_lsn);
                positions.time(prepare.time).time(rollback.time).xid_and_gid(rollback)
            }
            Self::StreamStart { xid, first } => start(b'S').int32(xid).int8(first.into()),
            Self::StreamStop => start(b'E'),
            Self::StreamCommit(end) => start(b'c').int32(end.xid).int8(0).record(end),
            Self::StreamPrepare(end) => two_phase(b'p', end),
            Self::StreamAbort { xid, subxid, record } => {
                let head = start(b'A').int32(xid).int32(subxid);
                record.into_iter().fold(head, |out, end| out.int64(end.lsn).time(end.time))
            }
            Self::Origin => start(b'O').int64(0).bytes(b"pg_16390\0"),
            Self::Content { subxid, ref content } => content.write(subxid),
        };
        writer.0
    }
}

pub fn scan_after<'a>(earlier: &[Sent], bytes: &'a [u8]) -> Result<Message<'a>, Error> {
    let mut scanner = Scanner::default();
    for sent in earlier {
        scanner.scan(&sent.encode()).expect("the earlier messages are valid");
    }
    scanner.scan(bytes)
}
