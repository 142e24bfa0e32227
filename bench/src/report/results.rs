//! What one run of the benchmarks has measured.

use std::fmt;

use serde::Serialize;

use super::row::{self, Row};

const LEGEND: &str = "\
The baseline is stock apply, unless another is named. A figure is a median, with the least and the
greatest run in brackets. A ratio with `x` is a speed-up, and one with `%` is a share of the
baseline's CPU time or memory. A target is the ratio that the project aims for with a release build,
on two cores, at `--scale 1`.";

#[derive(Serialize)]
pub struct Results {
    pub(super) conditions: String,
    /// Each with the name of its workload.
    pub(super) rows: Vec<(&'static str, Row)>,
}

impl Results {
    pub fn new(conditions: String) -> Self {
        Self { conditions, rows: Vec::new() }
    }

    /// Rows that this system cannot measure are left out.
    pub fn add(&mut self, workload: &'static str, rows: Vec<Row>) {
        self.rows.extend(rows.into_iter().filter(Row::is_measured).map(|row| (workload, row)));
    }
}

/// As Markdown.
impl fmt::Display for Results {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "| Workload {}\n|---{}", row::HEADER, row::RULE)?;
        for (workload, row) in &self.rows {
            writeln!(out, "| `{workload}` {row}")?;
        }
        writeln!(out, "\n{}.\n\n{LEGEND}", self.conditions)
    }
}
