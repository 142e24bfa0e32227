//! Splits the publisher's table into ranges of pages, each of which is one `COPY` statement.

use super::remote::{self, Remote};
use super::statement::Statement;
use crate::pg::copy::sync_worker::BINARY_FORMAT;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, query};

/// With this many parts for each worker, all of them end at about the same time.
const PARTS_PER_WORKER: u64 = 16;

/// Parts are read in order, so short ones keep the rows near to the publisher's order.
const MAX_PAGES: u64 = 8192;

/// Before this version, each range is a scan of the whole table.
pub const FIRST_WITH_RANGE_SCANS: i32 = 14;

/// Makes each range a range scan, whatever the statistics and the row filter say, and passes over
/// partitions that the filter rules out.
pub fn planner_settings(statement: &Statement) -> impl Iterator<Item = Text> {
    let off = ["enable_seqscan", "enable_indexscan", "enable_bitmapscan", "jit"];
    let prunes = statement.filter.is_some() && !statement.is_plain;
    let settings = off.into_iter().map(|name| text!["SET LOCAL ", name, " = off"]);
    settings.chain(prunes.then(|| text!["SET LOCAL constraint_exclusion = on"]))
}

/// A table that is read in ranges of its own.
struct Scan {
    /// The statement up to the end of its conditions.
    head: Text,
    pages: u64,
}

pub struct Parts {
    /// The next is last.
    scans: Vec<Scan>,
    /// The first page of the next range in that.
    start: u64,
    pages_per_part: u64,
    format: &'static str,
}

impl Parts {
    /// `None` if the table is one part. A part has at least `least_pages`, unless it ends a leaf.
    pub fn split(
        statement: &Statement,
        remote: &Remote,
        version: i32,
        workers: usize,
        least_pages: u64,
        is_binary: bool,
    ) -> Option<Self> {
        let mut scans = scans(statement, remote)?;
        scans.reverse();
        let share = scans.iter().map(|scan| scan.pages).sum::<u64>().div_ceil(workers as u64);
        let pages = match version {
            ..FIRST_WITH_RANGE_SCANS => share,
            _ => (share / PARTS_PER_WORKER).min(MAX_PAGES),
        };
        let format = if is_binary { BINARY_FORMAT } else { "" };
        let parts = Self { scans, start: 0, pages_per_part: pages.max(least_pages).max(1), format };
        (parts.len() > 1).then_some(parts)
    }

    /// How many are left.
    pub fn len(&self) -> usize {
        let parts = self.scans.iter().map(|scan| scan.pages.div_ceil(self.pages_per_part).max(1));
        (parts.sum::<u64>() - self.start / self.pages_per_part) as usize
    }
}

impl Iterator for Parts {
    type Item = Text;

    fn next(&mut self) -> Option<Text> {
        let scan = self.scans.last()?;
        let (mut part, end) = (scan.head.clone(), self.start + self.pages_per_part);
        part.push(&format!(" AND ctid >= '({},0)'::tid", self.start));
        if end < scan.pages {
            part.push(&format!(" AND ctid < '({end},0)'::tid"));
            self.start = end;
        } else {
            self.scans.pop();
            self.start = 0;
        }
        Some(text![part, ") TO STDOUT", self.format])
    }
}

/// Leaf by leaf if the role may. Otherwise each range goes through the table, and takes those pages
/// of all its leaves.
fn scans(statement: &Statement, remote: &Remote) -> Option<Vec<Scan>> {
    let leaves = &remote.leaves;
    if remote.uses_index || !leaves.iter().all(|leaf| leaf.is_heap) {
        return None;
    }
    if leaves.iter().all(|leaf| leaf.is_readable) {
        let scan = |leaf: &remote::Leaf| {
            let source = text!["ONLY ", leaf.name];
            Scan { head: head(statement, &source, &leaf.name, leaf.oid), pages: leaf.pages }
        };
        return Some(leaves.iter().map(scan).collect());
    }
    // A table that is attached meanwhile must not give some of its ranges.
    let oids = Text::join(leaves.iter().map(|leaf| text![leaf.oid.to_u32()]), ",");
    let head = head(statement, &statement.source(), &statement.name, remote.oid);
    let head = text![head, " AND tableoid = ANY ('{", oids, "}'::oid[])"];
    let pages = leaves.iter().map(|leaf| leaf.pages).max()?;
    remote.is_readable.then(|| vec![Scan { head, pages }])
}

fn head(statement: &Statement, source: &Text, name: &Text, oid: Oid) -> Text {
    // The table's lock does not keep its schema from giving the name to another.
    let is_same = text![query::regclass(name), " = '", oid.to_u32(), "'::oid"];
    let mut head = text![
        "COPY (SELECT ",
        statement.column_list,
        " FROM ",
        source,
        " AS ",
        statement.alias,
        " WHERE ",
        remote::assertion(&is_same, "the schema has been renamed")
    ];
    if let Some(filter) = &statement.filter {
        head.push(&text![" AND (", filter, ")"]);
    }
    head
}
