//! Updates and deletes that have found no row, which means that the two sides differ.

use std::collections::BTreeMap;
use std::time::Duration;

use pgoutput::Timestamp;
use schedule::resolution::Resolution;

use super::code::Code;
use super::finding::{Finding, Severity, Subject, counted};
use crate::monitor::progress::Progress;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, catalog, compat, process, query};
use crate::shared::conflicts::{self, ConflictKind};
use crate::shared::copies;

/// How long a finding lasts after the last such change.
const RECENT: Duration = Duration::from_secs(60 * 60);

const KINDS: [ConflictKind; 3] =
    [ConflictKind::UpdateMissing, ConflictKind::UpdateDeleted, ConflictKind::DeleteMissing];

pub(super) fn findings(subject: &Subject, progress: &Progress) -> Vec<Finding> {
    // The nodes of a pair may well delete a row that the other is changing.
    if subject.subscription.origin_none && subject.settings.conflict_resolution != Resolution::Stock
    {
        return Vec::new();
    }
    // None are counted after `reset_stats`.
    let counts = progress.slot.map(|slot| KINDS.map(|kind| slot.counters.conflicts(kind).get()));
    let findings = if counts.unwrap_or_default() == [0; 3] { vec![] } else { by_table(subject) };
    if findings.is_empty() && progress.is_stock && compat::REPORTS_CONFLICTS {
        return Vec::from_iter(under_stock(subject));
    }
    findings
}

pub(super) fn is_recent(time: Timestamp) -> bool {
    process::now().since(time) < RECENT
}

fn by_table(subject: &Subject) -> Vec<Finding> {
    let subscription = subject.subscription.oid;
    let missed = conflicts::recent().filter(|conflict| {
        conflict.subscription == subscription
            && KINDS.contains(&conflict.kind)
            && is_recent(conflict.detected_at)
    });
    let missed = missed.map(|it| text!["(", it.relid.to_u32(), "::oid, '", it.remote_lsn, "')"]);
    let missed = Text::join(missed, ", ");
    if missed.is_empty() {
        return Vec::new();
    }
    // A table that has been copied since has caught up to a later position.
    let rows = query::rows(text![
        "SELECT srrelid FROM (VALUES ",
        missed,
        ") AS missed (leaf, lsn), LATERAL (
             SELECT leaf UNION SELECT relid::oid FROM pg_partition_ancestors(leaf)) AS up (relid)
         JOIN pg_subscription_rel ON srrelid = relid
         WHERE srsubstate IN ('s', 'r') AND coalesce(srsublsn, '0/0') <= lsn::pg_lsn AND srsubid = ",
        subscription.to_u32()
    ]);
    let mut tables = BTreeMap::<_, usize>::new();
    rows.iter().for_each(|[table]| *tables.entry(query::oid(table).to_u32()).or_default() += 1);
    let finding = |(table, count)| {
        let (relid, name) = (Oid::from(table), catalog::spelled(Oid::from(table)));
        let changes = text![counted(count, "recent change"), " found no row to update or delete"];
        let problem = text!["table ", name, " has drifted from the publisher's: ", changes];
        let hint =
            text![verify(subject), ", and copy the table again with ", subject.resync(&name), "."];
        Finding::new(Code::Drift, Severity::Warning, problem, hint).about(relid)
    };
    tables.into_iter().map(finding).collect()
}

/// Stock apply records no table, so any copy is taken for the remedy.
fn under_stock(subject: &Subject) -> Option<Finding> {
    let subscription = subject.subscription.oid;
    let [count] = query::rows(text![
        "SELECT confl_update_missing + confl_delete_missing FROM pg_stat_get_subscription_stats(",
        subscription.to_u32(),
        ")"
    ])
    .pop()?;
    let count: usize = query::number(&count)?;
    let since = conflicts::first_seen(subscription, count as u64);
    let is_copied = copies::of(subscription).any(|copy| copy.begun > since);
    (count > 0 && is_recent(since) && !is_copied).then(|| {
        let changes = text![counted(count, "change"), " found no row to update or delete"];
        let hint =
            text![verify(subject), ", and copy those that differ with parallel_apply.resync()."];
        let problem = text!["tables have drifted from the publisher's: ", changes];
        Finding::new(Code::Drift, Severity::Warning, problem, hint)
    })
}

fn verify(subject: &Subject) -> Text {
    let name = query::literal(&subject.subscription.name);
    text!["Compare the two sides with SELECT * FROM parallel_apply.verify(", name, ")"]
}
