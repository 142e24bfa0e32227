//! How much this process reads into the shared buffers, and how often it has to wait for that.

use super::{sys, wait};

pub fn shared_buffers() -> usize {
    // SAFETY: reads a setting.
    unsafe { sys::NBuffers as usize }
}

/// The pages that this process has read, from storage or from the kernel's cache.
pub fn pages_read() -> u64 {
    // SAFETY: reads a global.
    unsafe { sys::pgBufferUsage.shared_blks_read as u64 }
}

/// Counts the reads for which the process has slept.
pub struct WaitGauge {
    pages: u64,
    sleeps: i64,
}

impl Default for WaitGauge {
    fn default() -> Self {
        Self { pages: pages_read(), sleeps: sleeps() }
    }
}

impl WaitGauge {
    /// The waits since the last reading. It takes a system call only if a page has been read.
    pub fn read(&mut self) -> u64 {
        if pages_read() == self.pages {
            return 0;
        }
        let before = std::mem::take(self);
        u64::try_from(self.sleeps - before.sleeps).unwrap_or(0).min(self.pages - before.pages)
    }
}

/// How often the process has given up its core, less its waits on the latch, of which a few ended
/// without that.
fn sleeps() -> i64 {
    // SAFETY: the struct is all integers, and the call writes only that.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_nvcsw as i64 - wait::count() as i64
}
