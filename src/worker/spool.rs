//! Reads the records in a spool file, which the leader may still be appending to.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use crate::pg::{memory, tempfile};
use crate::shared::record::Record;

const READ_BYTES: usize = 128 << 10;

pub struct SpoolReader<'a> {
    path: &'a CStr,
    file: File,
    buffer: Vec<u8>,
}

impl<'a> SpoolReader<'a> {
    /// `None` if the file is gone. The leader deletes it when the stream aborts, and as it exits.
    pub fn open(path: &'a CStr) -> Option<Self> {
        match File::open(OsStr::from_bytes(path.to_bytes())) {
            Ok(file) => Some(Self { path, file, buffer: Vec::new() }),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => tempfile::fail("open", path, &error),
        }
    }

    /// One or more whole records from the start of `range`, which is moved past them. The range
    /// must not be empty, and must start and end between records.
    pub fn next(&mut self, range: &mut Range<u64>) -> &[u8] {
        self.fill(range.start, (range.end - range.start).min(READ_BYTES as u64) as usize);
        let mut whole = 0;
        while let Some(len) = Record::len_at(&self.buffer[whole..]) {
            if whole + len > self.buffer.len() {
                if whole > 0 {
                    break;
                }
                self.fill(range.start, len);
            }
            whole += len;
        }
        range.start += whole as u64;
        &self.buffer[..whole]
    }

    pub fn read(&mut self, range: Range<u64>) -> &[u8] {
        self.fill(range.start, (range.end - range.start) as usize);
        &self.buffer
    }

    fn fill(&mut self, offset: u64, len: usize) {
        self.buffer.truncate(len);
        self.buffer.shrink_to(READ_BYTES);
        let more = len - self.buffer.len();
        memory::reserve(&mut self.buffer, more);
        self.buffer.resize(len, 0);
        if let Err(error) = self.file.read_exact_at(&mut self.buffer, offset) {
            tempfile::fail("read from", self.path, &error);
        }
    }
}
