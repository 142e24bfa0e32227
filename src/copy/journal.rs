//! Lists the files of index builds, so that those of a copy which a crash has cut off are removed.
//!
//! A journal is named after its database and its transaction, and has a line with the tablespace and
//! the number of each file. Only a crash leaves one behind. Losing one costs disk space and no data,
//! so nothing here fails a copy, and a journal is always removed before its files are.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::pg::copy::files::{self, FileId};
use crate::pg::error::{Level, Report};
use crate::pg::process;
use crate::pg::text::text;
use crate::pg::xact::{self, Fate};

/// Relative to the data directory.
const DIRECTORY: &str = "pg_logical";

thread_local! {
    static JOURNAL: RefCell<Option<(PathBuf, File)>> = const { RefCell::new(None) };
}

fn prefix() -> String {
    format!("parallel_apply-{}-", process::database().to_u32())
}

/// Starts the journal of the open transaction.
pub fn begin() {
    let path = Path::new(DIRECTORY).join(format!("{}{}", prefix(), xact::durable_id()));
    let file = File::create(&path).inspect_err(|error| complain(&path, error));
    JOURNAL.set(file.ok().map(|file| (path, file)));
}

pub fn add(file: FileId) {
    let line = format!("{} {}\n", file.tablespace.to_u32(), file.number.to_u32());
    // A line that is written in part must stay the last.
    if JOURNAL
        .with_borrow_mut(|journal| journal.as_mut()?.1.write_all(line.as_bytes()).err())
        .is_some()
    {
        end();
    }
}

/// Call it when a commit or an abort has seen to the files, or is about to.
pub fn end() {
    if let Some((path, _)) = JOURNAL.take() {
        _ = fs::remove_file(path);
    }
}

/// Deals with the journals of this database's transactions that have ended. Call it outside one.
pub fn sweep() {
    for (path, xid) in journals() {
        xact::ensure(|| match xact::fate(xid) {
            Fate::Open => {}
            Fate::Aborted => {
                let lines = fs::read_to_string(&path).unwrap_or_default();
                // Of two workers that have read it, only one goes on.
                if fs::remove_file(&path).is_ok() {
                    lines.split_inclusive('\n').filter_map(parse).for_each(files::drop_unless_used);
                }
            }
            Fate::Committed | Fate::Unknown => _ = fs::remove_file(&path),
        });
    }
}

fn journals() -> Vec<(PathBuf, u64)> {
    let entries = fs::read_dir(DIRECTORY).into_iter().flatten().flatten();
    let journal = |entry: fs::DirEntry| {
        Some((entry.path(), entry.file_name().to_str()?.strip_prefix(&prefix())?.parse().ok()?))
    };
    entries.filter_map(journal).collect()
}

/// `None` for a line that was not written to its end.
fn parse(line: &str) -> Option<FileId> {
    let (tablespace, number) = line.strip_suffix('\n')?.split_once(' ')?;
    let oid = |digits: &str| digits.parse::<u32>().ok().map(Into::into);
    Some(FileId { tablespace: oid(tablespace)?, number: oid(number)? })
}

fn complain(path: &Path, error: &std::io::Error) {
    Report::plain(text![format!("could not create file \"{}\": {error}", path.display())])
        .detail("A crash during the index builds would leave their files behind.")
        .log(Level::Log);
}
