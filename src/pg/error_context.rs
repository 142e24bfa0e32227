//! Reads the line of CONTEXT with which an apply worker, stock's or ours, says where it failed.

use pgoutput::Lsn;

use super::error::Report;
use super::text::{split_first, split_last};

/// The line, less its first words. `None` if there is no such line in English.
fn apply_line(report: &Report) -> Option<&[u8]> {
    let start = "processing remote data for replication origin \"pg_";
    Some(split_last(report.context.as_bytes(), start)?.1)
}

/// The transaction at fault, as `ALTER SUBSCRIPTION ... SKIP` takes it, or else an invalid LSN.
pub fn finish_lsn(report: &Report) -> Lsn {
    let found = match apply_line(report) {
        Some(line) => split_last(line, ", finished at ").and_then(|(_, rest)| parse_lsn(rest)),
        // A translation has its words in any order, but the origin's name in them.
        None => {
            let line = report.context.as_bytes().rsplit(|byte| *byte == b'\n').next();
            let line = line.filter(|line| split_first(line, "pg_").is_some()).unwrap_or_default();
            line.rsplit(|byte| !byte.is_ascii_alphanumeric() && *byte != b'/').find_map(parse_lsn)
        }
    };
    found.unwrap_or(Lsn::INVALID)
}

fn parse_lsn(word: &[u8]) -> Option<Lsn> {
    let (high, low) = str::from_utf8(word).ok()?.split_once('/')?;
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
    Some(Lsn(half(high)? << 32 | half(low)?))
}

/// `schema.table`, or `schema.table" column "name`. Any of these names may itself hold such marks.
pub fn target(report: &Report) -> Option<&[u8]> {
    let (_, rest) = split_first(apply_line(report)?, " for replication target relation \"")?;
    Some(split_last(rest, "\" in transaction ")?.0)
}
