//! How fast the servers' storage serves random reads, with no server in between.

use std::fmt;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

const PAGE: usize = 8192;

/// Aligned as direct I/O requires.
#[repr(align(4096))]
struct Page([u8; PAGE]);

pub struct Reads {
    /// Of all readers together.
    pub per_second: f64,
}

impl fmt::Display for Reads {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:6.0} reads/s", self.per_second)
    }
}

/// A file that is read past the kernel's cache.
pub struct Probe {
    file: File,
    pages: u64,
}

impl Probe {
    /// The contents are random, so that no storage can compress them, and the file keeps no name.
    pub fn create(directory: &Path, megabytes: u64) -> io::Result<Self> {
        let (bytes, random) = (megabytes << 20, RandomState::new());
        let written = NamedTempFile::new_in(directory)?;
        let mut writer = BufWriter::with_capacity(1 << 20, written.as_file());
        for word in 0..bytes / 8 {
            writer.write_all(&random.hash_one(word).to_ne_bytes())?;
        }
        writer.flush()?;
        written.as_file().sync_all()?;
        let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(written.path())?;
        Ok(Self { file, pages: bytes / PAGE as u64 })
    }

    /// Each of the `readers` waits for one page at a time.
    pub fn read(&self, readers: u32, duration: Duration) -> Reads {
        let start = Instant::now();
        let reads: u64 = thread::scope(|scope| {
            let spawn = |_| scope.spawn(|| self.read_until(start + duration));
            let threads: Vec<_> = (0..readers).map(spawn).collect();
            threads.into_iter().map(|thread| thread.join().expect("a reader finishes")).sum()
        });
        Reads { per_second: reads as f64 / start.elapsed().as_secs_f64() }
    }

    fn read_until(&self, end: Instant) -> u64 {
        let (mut page, random) = (Page([0; PAGE]), RandomState::new());
        let mut reads = 0;
        while Instant::now() < end {
            let offset = random.hash_one(reads) % self.pages * PAGE as u64;
            self.file.read_exact_at(&mut page.0, offset).expect("the file is readable");
            reads += 1;
        }
        reads
    }
}
