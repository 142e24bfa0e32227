//! Reading a server's log.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::wait_until;

/// A server's log from some point on, across restarts. Every call reads it anew.
#[derive(Clone, Debug)]
pub struct Log {
    path: PathBuf,
    start: u64,
}

impl Log {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, start: 0 }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The part of the log that is yet to be written.
    pub fn from_now(&self) -> Self {
        Self {
            path: self.path.clone(),
            start: fs::metadata(&self.path).expect("the log exists").len(),
        }
    }

    /// The text. Bytes that are not UTF-8 are replaced.
    pub fn text(&self) -> String {
        let mut bytes = Vec::new();
        let mut file = File::open(&self.path).expect("the log exists");
        file.seek(SeekFrom::Start(self.start))
            .and_then(|_| file.read_to_end(&mut bytes))
            .expect("the log is readable");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Whether `text` has been logged.
    pub fn contains(&self, text: &str) -> bool {
        self.text().contains(text)
    }

    /// The lines that contain `text`.
    pub fn lines_with(&self, text: &str) -> Vec<String> {
        let log = self.text();
        let lines = log.lines().filter(|line| line.contains(text));
        lines.map(str::to_owned).collect()
    }

    /// Waits for a line that contains `text`, and returns the first.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        wait_until(&format!("{text:?} in the log"), || self.contains(text));
        self.lines_with(text).swap_remove(0)
    }

    /// Fails if a line contains `text`.
    #[track_caller]
    pub fn assert_lacks(&self, text: &str) {
        let lines = self.lines_with(text);
        assert!(lines.is_empty(), "the log has:\n{}", lines.join("\n"));
    }

    /// The last `count` lines.
    pub fn tail(&self, count: usize) -> String {
        let log = self.text();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }
}
