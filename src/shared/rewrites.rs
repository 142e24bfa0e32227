//! What is kept of a table's past across a rewrite, which gives all rows one new transaction ID and
//! drops the dead ones.
//!
//! Each rewrite has a file, named after its database, its table and its full transaction ID. That
//! has the number of the key's columns and each one's position, and then the [`Trace`]s in the order of
//! their keys: all as little-endian words of 64 bits. It is on disk before the rewrite commits, never
//! changes, and is removed once all horizons have passed the rewrite.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use schedule::retention::LocalXid;

use crate::pg::shmem::SharedSlice;
use crate::pg::text::text;
use crate::pg::{Oid, process, tempfile};

/// Relative to the data directory.
const DIRECTORY: &str = "pg_logical";
const PREFIX: &str = "parallel_apply.rewrite-";

const WORD_BYTES: u64 = 8;

/// Counts the files that have been made or removed, so that the directory is seldom read.
static CHANGES: SharedSlice<AtomicU64> = SharedSlice::new(c"parallel_apply rewrites", || 1);

thread_local! {
    static LISTED: RefCell<Option<(u64, Vec<Rewrite>)>> = const { RefCell::new(None) };
}

pub(super) fn reserve() {
    CHANGES.reserve();
}

/// The last thing that anyone but the subscription did to a key.
#[derive(Clone, Copy)]
pub struct Trace {
    /// The key's digest.
    pub key: u64,
    pub xid: LocalXid,
    pub is_delete: bool,
}

#[derive(Clone, Copy)]
pub struct Rewrite {
    database: Oid,
    table: Oid,
    full_xid: u64,
}

/// Those of a table of this database, committed or not. Call it with the table locked.
pub fn of(table: Oid) -> Vec<Rewrite> {
    listed(|rewrite| (rewrite.database, rewrite.table) == (process::database(), table))
}

/// Removes the files of all rewrites before this full transaction ID.
pub fn forget_before(full_xid: u64) {
    for rewrite in listed(|rewrite| rewrite.full_xid < full_xid) {
        // One that stays costs only its room, and is tried again.
        _ = fs::remove_file(rewrite.path());
        CHANGES.get()[0].fetch_add(1, SeqCst);
    }
}

fn listed(is_wanted: impl Fn(&Rewrite) -> bool) -> Vec<Rewrite> {
    let changes = CHANGES.get().first().map_or(0, |changes| changes.load(SeqCst));
    LISTED.with_borrow_mut(|listed| {
        listed.take_if(|(read_at, _)| *read_at != changes);
        let (_, all) = listed.get_or_insert_with(|| (changes, read_directory()));
        all.iter().copied().filter(is_wanted).collect()
    })
}

fn read_directory() -> Vec<Rewrite> {
    let entries = fs::read_dir(DIRECTORY).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.unwrap_or_else(|error| fail("read", Path::new(DIRECTORY), &error));
    entries.iter().filter_map(|entry| Rewrite::named(entry.file_name().to_str()?)).collect()
}

impl Rewrite {
    /// Stores the file of a rewrite that has yet to commit. `columns` are those of the key.
    pub fn record(table: Oid, full_xid: u64, columns: &[usize], mut traces: Vec<Trace>) {
        traces.sort_unstable_by_key(|trace| trace.key);
        let header = std::iter::once(columns.len()).chain(columns.iter().copied());
        let body = traces.iter().flat_map(|trace| {
            [trace.key, u64::from(trace.is_delete) << 32 | u64::from(trace.xid.0)]
        });
        let path = Self { database: process::database(), table, full_xid }.path();
        let write = || {
            let mut file = BufWriter::new(File::create(&path)?);
            let mut words = header.map(|number| number as u64).chain(body);
            words.try_for_each(|word| file.write_all(&word.to_le_bytes()))?;
            file.into_inner()?.sync_all()?;
            File::open(DIRECTORY)?.sync_all()
        };
        let written = write();
        CHANGES.get()[0].fetch_add(1, SeqCst);
        written.unwrap_or_else(|error| fail("write", &path, &error));
    }

    /// The one that all rewritten rows have.
    pub fn xid(self) -> LocalXid {
        LocalXid(self.full_xid as u32)
    }

    /// `digest` is given the key's columns, and returns that of the key that is sought. The rewrite
    /// must not have been rolled back.
    pub fn find(self, digest: impl FnOnce(&[usize]) -> u64) -> Option<Trace> {
        self.read(|traces| traces.find(digest))?
    }

    /// The same must hold.
    pub fn has_traces(self) -> bool {
        self.read(|traces| Ok(traces.count > 0)).unwrap_or(false)
    }

    /// `None` if the file has been removed, and so is needed no longer.
    fn read<T>(self, body: impl FnOnce(Traces) -> io::Result<T>) -> Option<T> {
        let path = self.path();
        match File::open(&path).and_then(Traces::new).and_then(body) {
            Ok(result) => Some(result),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => fail("read", &path, &error),
        }
    }

    fn path(self) -> PathBuf {
        let (database, table) = (self.database.to_u32(), self.table.to_u32());
        Path::new(DIRECTORY).join(format!("{PREFIX}{database}-{table}-{}", self.full_xid))
    }

    fn named(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix(PREFIX)?.splitn(3, '-');
        let mut oid = || parts.next()?.parse::<u32>().ok().map(Oid::from);
        Some(Self { database: oid()?, table: oid()?, full_xid: parts.next()?.parse().ok()? })
    }
}

/// An open file.
struct Traces {
    file: File,
    columns: u64,
    count: u64,
}

impl Traces {
    fn new(file: File) -> io::Result<Self> {
        let (columns, words) = (word(&file, 0)?, file.metadata()?.len() / WORD_BYTES);
        Ok(Self { file, columns, count: (words - 1).saturating_sub(columns) / 2 })
    }

    fn find(&self, digest: impl FnOnce(&[usize]) -> u64) -> io::Result<Option<Trace>> {
        if self.count == 0 {
            return Ok(None);
        }
        let columns = (1..=self.columns).map(|place| Ok(word(&self.file, place)? as usize));
        let key = digest(&columns.collect::<io::Result<Vec<_>>>()?);
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            let place = 1 + self.columns + 2 * middle;
            match word(&self.file, place)?.cmp(&key) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => {
                    let rest = word(&self.file, place + 1)?;
                    let (xid, is_delete) = (LocalXid(rest as u32), rest >> 32 != 0);
                    return Ok(Some(Trace { key, xid, is_delete }));
                }
            }
        }
        Ok(None)
    }
}

fn word(file: &File, place: u64) -> io::Result<u64> {
    let mut bytes = [0; WORD_BYTES as usize];
    file.read_exact_at(&mut bytes, place * WORD_BYTES).map(|()| u64::from_le_bytes(bytes))
}

fn fail(verb: &str, path: &Path, error: &io::Error) -> ! {
    tempfile::fail(verb, &text![path.display().to_string()].to_c_string(), error)
}
