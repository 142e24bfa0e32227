//! Changes that were given up for a concurrent local write.

use std::collections::BTreeMap;

use super::code::Code;
use super::drift::is_recent;
use super::finding::{Finding, Severity, Subject, counted};
use crate::monitor::progress::Progress;
use crate::pg::text::text;
use crate::pg::{Oid, catalog};
use crate::shared::conflicts;

const HINT: &str = "Both nodes wrote the same rows at about the same time. The rows with lost_write in \
    parallel_apply.conflicts, or in the log table, have what was given up. To avoid it, send all writes \
    of a row to one node. If columns were being added at that time, compare the nodes with \
    parallel_apply.verify().";

pub(super) fn findings(subject: &Subject, progress: &Progress) -> Vec<Finding> {
    // None are counted after `reset_stats`.
    if progress.slot.is_none_or(|slot| slot.counters.lost_writes.get() == 0) {
        return Vec::new();
    }
    let lost = conflicts::recent().filter(|conflict| {
        conflict.subscription == subject.subscription.oid
            && conflict.is_lost_write
            && is_recent(conflict.detected_at)
    });
    let mut tables = BTreeMap::<_, usize>::new();
    lost.for_each(|conflict| *tables.entry(conflict.relid.to_u32()).or_default() += 1);
    let finding = |(table, count)| {
        let (relid, changes) = (Oid::from(table), counted(count, "recent change"));
        let name = catalog::spelled(relid);
        let problem = text!["table ", name, " has lost ", changes, " to concurrent local writes"];
        Finding::new(Code::LostWrites, Severity::Warning, problem, HINT).about(relid)
    };
    tables.into_iter().map(finding).collect()
}
