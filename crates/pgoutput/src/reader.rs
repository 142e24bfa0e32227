//! A bounds-checked cursor over big-endian fields.

use std::ffi::CStr;

use crate::{Error, Lsn, Timestamp, Xid};

#[derive(Clone, Debug)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn bytes(&mut self, len: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..len).ok_or(Error::Truncated)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Error::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub(crate) fn u8(&mut self) -> Result<u8, Error> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_be_bytes)
    }

    pub(crate) fn lsn(&mut self) -> Result<Lsn, Error> {
        self.array().map(u64::from_be_bytes).map(Lsn)
    }

    pub(crate) fn valid_lsn(&mut self) -> Result<Lsn, Error> {
        Some(self.lsn()?).filter(|lsn| lsn.is_valid()).ok_or(Error::InvalidLsn)
    }

    pub(crate) fn timestamp(&mut self) -> Result<Timestamp, Error> {
        self.array().map(i64::from_be_bytes).map(Timestamp)
    }

    pub(crate) fn xid(&mut self) -> Result<Xid, Error> {
        Some(Xid(self.u32()?)).filter(|xid| *xid != Xid::INVALID).ok_or(Error::InvalidXid)
    }

    /// A flags byte for which no flag is defined.
    pub(crate) fn no_flags(&mut self) -> Result<(), Error> {
        match self.u8()? {
            0 => Ok(()),
            flags => Err(Error::UnknownFlags(flags)),
        }
    }

    pub(crate) fn string(&mut self) -> Result<&'a CStr, Error> {
        let string = CStr::from_bytes_until_nul(self.0).map_err(|_| Error::Truncated)?;
        self.bytes(string.count_bytes() + 1)?;
        Ok(string)
    }

    #[inline]
    pub(crate) fn counted(&mut self) -> Result<&'a [u8], Error> {
        let len = self.u32()?;
        self.bytes(len as usize)
    }

    pub(crate) fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    pub(crate) fn end(&self) -> Result<(), Error> {
        if self.0.is_empty() { Ok(()) } else { Err(Error::TrailingBytes) }
    }
}
