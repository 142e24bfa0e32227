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
#[derive(Default)]
pub struct WaitGauge {
    pages: u64,
    /// It takes a system call, and so is not kept up while no page is read.
    sleeps: Option<i64>,
}

impl WaitGauge {
    /// One whose first reading is exact.
    pub fn start() -> Self {
        Self { pages: pages_read(), sleeps: Some(sleeps()) }
    }

    /// The waits since the last reading.
    pub fn read(&mut self) -> u64 {
        let pages = pages_read() - std::mem::replace(&mut self.pages, pages_read());
        let before = std::mem::replace(&mut self.sleeps, (pages > 0).then(sleeps));
        let sleeps = before.zip(self.sleeps).map_or(0, |(before, now)| now - before);
        u64::try_from(sleeps).unwrap_or(0).min(pages)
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
