//! The messages of the streaming replication protocol, which carry `pgoutput`'s.

use crate::reader::Reader;
use crate::{Error, Lsn, Timestamp};

/// A message from the walsender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    Data {
        position: Lsn,
        sent_at: Timestamp,
        payload: &'a [u8],
    },
    /// Every transaction that committed before `position` has been sent.
    Keepalive {
        position: Lsn,
        sent_at: Timestamp,
        wants_reply: bool,
    },
}

impl<'a> Frame<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader(bytes);
        match reader.u8()? {
            b'w' => Ok(Self::Data {
                position: reader.lsn()?.max(reader.lsn()?),
                sent_at: reader.timestamp()?,
                payload: reader.rest(),
            }),
            b'k' => Ok(Self::Keepalive {
                position: reader.lsn()?,
                sent_at: reader.timestamp()?,
                wants_reply: reader.u8()? != 0,
            }),
            other => Err(Error::UnknownFrame(other)),
        }
    }
}

/// A status update for the walsender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feedback {
    pub applied: Lsn,
    pub flushed: Lsn,
    pub sent_at: Timestamp,
    pub wants_reply: bool,
}

impl Feedback {
    /// The write position is the applied one: what has only been received is held in memory, and
    /// `remote_write` promises more than that.
    pub fn encode(&self) -> [u8; 34] {
        let mut bytes = [0; 34];
        bytes[0] = b'r';
        bytes[1..9].copy_from_slice(&self.applied.0.to_be_bytes());
        bytes[9..17].copy_from_slice(&self.flushed.0.to_be_bytes());
        bytes[17..25].copy_from_slice(&self.applied.0.to_be_bytes());
        bytes[25..33].copy_from_slice(&self.sent_at.0.to_be_bytes());
        bytes[33] = self.wants_reply.into();
        bytes
    }
}
