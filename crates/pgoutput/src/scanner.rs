//! Parses messages and checks that they come in an order that the protocol allows.

use std::collections::HashSet;

use crate::reader::Reader;
use crate::{Change, ChangeKind, Ending, Error, Finish, Lsn, Message, Relation, Truncate, Xid};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Between,
    Transaction {
        xid: Xid,
        final_lsn: Lsn,
        ending: Ending,
    },
    Chunk,
}

/// After an error the stream cannot be trusted, and neither can the scanner.
#[derive(Debug, Default)]
pub struct Scanner {
    state: State,
    streams: HashSet<Xid>,
}

impl Scanner {
    /// Whether the next message is outside any transaction and any chunk of a stream.
    pub fn is_between_transactions(&self) -> bool {
        self.state == State::Between
    }

    #[inline]
    pub fn scan<'a>(&mut self, payload: &'a [u8]) -> Result<Message<'a>, Error> {
        let mut reader = Reader(payload);
        let tag = reader.u8()?;
        if let Some(kind) = ChangeKind::from_byte(tag) {
            let subxid = self.inside(kind.name(), &mut reader)?;
            return Ok(Message::Change { subxid, change: Change::parse(kind, reader.rest())? });
        }
        let message = self.scan_other(tag, &mut reader)?;
        reader.end()?;
        Ok(message)
    }

    fn scan_other<'a>(&mut self, tag: u8, reader: &mut Reader<'a>) -> Result<Message<'a>, Error> {
        match tag {
            b'B' => {
                self.between("BEGIN")?;
                let (final_lsn, time, xid) =
                    (reader.valid_lsn()?, reader.timestamp()?, reader.xid()?);
                self.state = State::Transaction { xid, final_lsn, ending: Ending::Commit };
                Ok(Message::Begin { xid, final_lsn, time })
            }
            b'b' => {
                self.between("BEGIN PREPARE")?;
                let (final_lsn, _end_lsn) = (reader.valid_lsn()?, reader.valid_lsn()?);
                let (time, xid, _gid) = (reader.timestamp()?, reader.xid()?, reader.string()?);
                self.state = State::Transaction { xid, final_lsn, ending: Ending::Prepare };
                Ok(Message::Begin { xid, final_lsn, time })
            }
            b'C' => self.finish("COMMIT", Finish::commit(reader, Xid::INVALID)?),
            b'P' => self.finish("PREPARE", Finish::two_phase(reader, Ending::Prepare)?),
            b'K' => {
                self.decide("COMMIT PREPARED", Finish::two_phase(reader, Ending::CommitPrepared)?)
            }
            b'r' => self.decide("ROLLBACK PREPARED", Finish::rollback_prepared(reader)?),
            b'R' => {
                self.inside("RELATION", reader)?;
                Relation::parse(reader.rest()).map(Message::Relation)
            }
            b'T' => {
                let subxid = self.inside("TRUNCATE", reader)?;
                Ok(Message::Truncate { subxid, truncate: Truncate::parse(reader)? })
            }
            b'Y' => {
                self.inside("TYPE", reader)?;
                let _type = (reader.u32()?, reader.string()?, reader.string()?);
                Ok(Message::Informational)
            }
            b'O' if self.is_between_transactions() => Err(Error::OutOfOrder("ORIGIN")),
            b'O' => {
                let _origin = (reader.lsn()?, reader.string()?);
                Ok(Message::Informational)
            }
            b'M' => {
                self.subxid(reader)?;
                let _message = (reader.u8()?, reader.lsn()?, reader.string()?, reader.counted()?);
                Ok(Message::Informational)
            }
            _ => self.scan_stream_control(tag, reader),
        }
    }

    fn scan_stream_control<'a>(
        &mut self,
        tag: u8,
        reader: &mut Reader<'a>,
    ) -> Result<Message<'a>, Error> {
        match tag {
            b'S' => {
                self.between("STREAM START")?;
                let (xid, first) = (reader.xid()?, reader.u8()? == 1);
                match (first, self.streams.insert(xid)) {
                    (true, false) => return Err(Error::DuplicateStream(xid)),
                    (false, true) => return Err(Error::UnknownStream(xid)),
                    _ => self.state = State::Chunk,
                }
                Ok(Message::StreamStart { xid, first })
            }
            b'E' if self.state != State::Chunk => Err(Error::OutOfOrder("STREAM STOP")),
            b'E' => {
                self.state = State::Between;
                Ok(Message::StreamStop)
            }
            b'c' => {
                let xid = reader.xid()?;
                self.finish_stream("STREAM COMMIT", Finish::commit(reader, xid)?)
            }
            b'p' => {
                self.finish_stream("STREAM PREPARE", Finish::two_phase(reader, Ending::Prepare)?)
            }
            b'A' => {
                self.between("STREAM ABORT")?;
                let (xid, subxid) = (reader.xid()?, reader.xid()?);
                if !reader.0.is_empty() {
                    let _abort_record = (reader.lsn()?, reader.timestamp()?);
                }
                // Some publishers announce the abort of a transaction that they never streamed.
                if !self.streams.contains(&xid) {
                    return Ok(Message::Informational);
                }
                if xid == subxid {
                    self.streams.remove(&xid);
                }
                Ok(Message::StreamAbort { xid, subxid })
            }
            other => Err(Error::UnknownMessage(other)),
        }
    }

    fn finish<'a>(&mut self, name: &'static str, finish: Finish) -> Result<Message<'a>, Error> {
        match std::mem::take(&mut self.state) {
            State::Transaction { xid, final_lsn, ending } if ending == finish.ending => {
                if finish.final_lsn != final_lsn {
                    let (found, expected) = (finish.final_lsn, final_lsn);
                    return Err(Error::WrongFinalLsn { found, expected });
                }
                Ok(Message::Finish(Finish { xid, ..finish }))
            }
            _ => Err(Error::OutOfOrder(name)),
        }
    }

    fn finish_stream<'a>(
        &mut self,
        name: &'static str,
        finish: Finish,
    ) -> Result<Message<'a>, Error> {
        self.between(name)?;
        if !self.streams.remove(&finish.xid) {
            return Err(Error::UnknownStream(finish.xid));
        }
        Ok(Message::StreamFinish(finish))
    }

    fn decide<'a>(&mut self, name: &'static str, finish: Finish) -> Result<Message<'a>, Error> {
        self.between(name)?;
        self.streams.remove(&finish.xid);
        Ok(Message::Decide(finish))
    }

    fn between(&self, name: &'static str) -> Result<(), Error> {
        if self.is_between_transactions() { Ok(()) } else { Err(Error::OutOfOrder(name)) }
    }

    /// Checks that a transaction or a chunk is open, and reads the XID that the latter adds.
    #[inline]
    fn inside(&self, name: &'static str, reader: &mut Reader<'_>) -> Result<Option<Xid>, Error> {
        if self.is_between_transactions() {
            return Err(Error::OutOfOrder(name));
        }
        self.subxid(reader)
    }

    #[inline]
    fn subxid(&self, reader: &mut Reader<'_>) -> Result<Option<Xid>, Error> {
        (self.state == State::Chunk).then(|| reader.xid()).transpose()
    }
}
