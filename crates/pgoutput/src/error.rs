//! Protocol violations, worded as PostgreSQL words them where it detects the same fault.

use crate::{Lsn, Xid};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("insufficient data left in message")]
    Truncated,
    #[error("invalid message format")]
    TrailingBytes,
    #[error("invalid replication message type {0}")]
    UnknownFrame(u8),
    #[error("invalid logical replication message type \"??? ({0})\"")]
    UnknownMessage(u8),
    #[error("unrecognized flags {0} in logical replication message")]
    UnknownFlags(u8),
    #[error("unexpected tuple marker {0} in logical replication message")]
    UnknownTuple(u8),
    #[error("unrecognized data representation type {0}")]
    UnknownValue(u8),
    #[error("invalid transaction ID in replication message")]
    InvalidXid,
    #[error("invalid relation ID in replication message")]
    InvalidRelation,
    #[error("invalid LSN in replication message")]
    InvalidLsn,
    #[error("incorrect commit LSN {found} in commit message (expected {expected})")]
    WrongFinalLsn { found: Lsn, expected: Lsn },
    #[error("{0} message sent out of order")]
    OutOfOrder(&'static str),
    #[error("streamed transaction {0} has not started")]
    UnknownStream(Xid),
    #[error("streamed transaction {0} has already started")]
    DuplicateStream(Xid),
}
