//! The log line that tells the extension's copy from stock's.

use pg_test::Log;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    pub rows: u32,
    /// Whether any came through a copy worker. How many of those get a part is left to chance.
    pub has_workers: bool,
    /// Those that were built last.
    pub indexes: u32,
}

impl Report {
    /// That of the last copy of `table`, which is unquoted, and in `public` unless it has a dot.
    pub fn find(log: &Log, table: &str) -> Option<Self> {
        let schema = if table.contains('.') { "" } else { "public." };
        let start = format!("parallel_apply copied table \"{schema}{table}\": rows ");
        let line = log.lines_with(&start).pop()?;
        let (_, counts) = line.split_once(&start)?;
        let (rows, counts) = counts.split_once(", copy workers ").expect(&line);
        let (workers, indexes) = counts.split_once(", indexes built last ").expect(&line);
        let [rows, workers, indexes] = [rows, workers, indexes].map(|n| n.parse().expect(&line));
        Some(Self { rows, has_workers: workers > 0, indexes })
    }

    /// Fails unless the extension has copied `table`.
    #[track_caller]
    pub fn of(log: &Log, table: &str) -> Self {
        let Some(report) = Self::find(log, table) else {
            panic!("the extension has not copied {table}");
        };
        report
    }
}
