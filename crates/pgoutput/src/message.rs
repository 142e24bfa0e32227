//! What the scanner yields.

use crate::reader::Reader;
use crate::{Change, Error, Lsn, Relation, Timestamp, Truncate, Xid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// BEGIN or BEGIN PREPARE, with the position and time of the record that ends the transaction.
    Begin {
        xid: Xid,
        final_lsn: Lsn,
        time: Timestamp,
    },
    Relation(Relation<'a>),
    /// `subxid` is the (sub)transaction that made the change, and is sent only in a stream.
    Change {
        subxid: Option<Xid>,
        change: Change<'a>,
    },
    Truncate {
        subxid: Option<Xid>,
        truncate: Truncate,
    },
    /// COMMIT or PREPARE of the transaction that is open.
    Finish(Finish),
    /// COMMIT PREPARED or ROLLBACK PREPARED.
    ///
    /// A walsender may stream a transaction that was prepared before its start position. Nothing
    /// but this ends such a stream, and its changes are not to be applied.
    Decide(Finish),
    StreamStart {
        xid: Xid,
        first: bool,
    },
    StreamStop,
    /// STREAM COMMIT or STREAM PREPARE.
    StreamFinish(Finish),
    /// Undoes `subxid`, which is the whole transaction if it equals `xid`.
    StreamAbort {
        xid: Xid,
        subxid: Xid,
    },
    /// ORIGIN, TYPE or MESSAGE: well formed, and of no consequence to a subscriber.
    Informational,
}

/// A message that ends a transaction, or one phase of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finish {
    pub ending: Ending,
    pub xid: Xid,
    /// The position that names the transaction, in errors and to `ALTER SUBSCRIPTION ... SKIP`.
    pub final_lsn: Lsn,
    /// The position from which to resume once this is applied.
    pub end_lsn: Lsn,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Commit,
    Prepare,
    CommitPrepared,
    /// The fields identify the PREPARE, which the subscriber may never have been sent.
    RollbackPrepared {
        prepare_end_lsn: Lsn,
        prepare_time: Timestamp,
    },
}

impl Finish {
    pub(crate) fn commit(reader: &mut Reader<'_>, xid: Xid) -> Result<Self, Error> {
        reader.no_flags()?;
        Ok(Self {
            ending: Ending::Commit,
            xid,
            final_lsn: reader.valid_lsn()?,
            end_lsn: reader.valid_lsn()?,
            time: reader.timestamp()?,
        })
    }

    /// PREPARE and COMMIT PREPARED are a COMMIT followed by the XID and the GID. The GID is of no
    /// use, as a subscriber makes up its own.
    pub(crate) fn two_phase(reader: &mut Reader<'_>, ending: Ending) -> Result<Self, Error> {
        let commit = Self::commit(reader, Xid::INVALID)?;
        let xid = reader.xid()?;
        reader.string()?;
        Ok(Self { ending, xid, ..commit })
    }

    pub(crate) fn rollback_prepared(reader: &mut Reader<'_>) -> Result<Self, Error> {
        reader.no_flags()?;
        let prepare_end_lsn = reader.valid_lsn()?;
        let end_lsn = reader.valid_lsn()?;
        let prepare_time = reader.timestamp()?;
        let time = reader.timestamp()?;
        let xid = reader.xid()?;
        reader.string()?;
        let ending = Ending::RollbackPrepared { prepare_end_lsn, prepare_time };
        Ok(Self { ending, xid, final_lsn: end_lsn, end_lsn, time })
    }
}
