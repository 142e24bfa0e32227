//! Temporary files that outlast transactions and count against `temp_file_limit`.

use std::ffi::CStr;
use std::io;

use super::error::Report;
use super::text::text;
use super::{SqlState, sys};

/// A file that this process appends to and others may read. It is deleted when dropped, when the
/// process exits, or when the server next starts.
pub struct TempFile {
    file: sys::File,
    len: u64,
}

impl TempFile {
    pub fn create() -> Self {
        // SAFETY: takes no pointers.
        Self { file: unsafe { sys::OpenTemporaryFile(true) }, len: 0 }
    }

    /// Relative to the data directory, which is every server process's working directory.
    pub fn path(&self) -> &CStr {
        // SAFETY: the name lives until the file is closed.
        unsafe { CStr::from_ptr(sys::FilePathName(self.file)) }
    }

    pub fn written(&self) -> u64 {
        self.len
    }

    pub fn append(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (data, len) = (bytes.as_ptr().cast(), bytes.len().min(1 << 20));
            let event = sys::WaitEventIO::WAIT_EVENT_BUFFILE_WRITE;
            // SAFETY: the function reads at most `len` bytes.
            let written = unsafe { sys::FileWrite(self.file, data, len, self.len as i64, event) };
            if written <= 0 {
                fail("write to", self.path(), &io::Error::last_os_error());
            }
            self.len += written as u64;
            bytes = &bytes[written as usize..];
        }
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: `self` owns the file.
            unsafe { sys::FileClose(self.file) };
        }
    }
}

/// Raises the error for a failed operation on a file.
#[track_caller]
pub fn fail(verb: &str, path: &CStr, error: &io::Error) -> ! {
    let code = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => SqlState::ERRCODE_DISK_FULL,
        _ => SqlState::ERRCODE_IO_ERROR,
    };
    Report::new(code, text!["could not ", verb, " file \"", path, "\": ", error.to_string()])
        .raise()
}
