//! What is wrong or slow in this set-up, and how to mend it.
//!
//! A finding holds no row data, since `pg_monitor` may ask for it.

mod apply;
mod code;
mod constraint;
mod copy;
mod drift;
mod dropped;
mod failure;
mod feeds;
mod finding;
mod indexes;
mod keys;
mod log;
mod lost_writes;
mod pair;
mod pair_tables;
mod publisher;
mod schema;
mod sequences;
mod tables;

use hashbrown::HashSet;

pub use self::code::Code;
pub use self::finding::{Finding, Severity};
use self::finding::{Subject, contains};
use super::progress::Progress;
use super::sync::{self, Listed, SyncState};
use super::tables::classify;
use crate::compare::catalogs::{Comparison, Inquiry};
use crate::pg::inspection::inspect;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::xact;

/// Each with the name of its subscription, the most severe first.
pub fn findings(subscriptions: Vec<Subscription>) -> Vec<(Text, Finding)> {
    let subjects: Vec<_> = subscriptions.into_iter().map(Subject::new).collect();
    let found = inspect(|inspection| {
        // Compiling a query on the catalogs would take longer than running it.
        inspection.set(c"jit", c"off");
        find(&subjects)
    });
    let mut findings = found.unwrap_or_else(|error| error.raise());

    // Two subscriptions may need one type, whose statement cannot be run twice.
    let mut types = HashSet::new();
    findings.retain(|(_, it)| it.code != Code::MissingType || types.insert(it.problem.clone()));
    // Scripts run whatever follows these words in any hint, and a name may have them too.
    for (_, finding) in &mut findings {
        if finding.code != Code::SequenceLags && contains(&finding.hint, b"SELECT setval") {
            finding.hint =
                text!["The hint is left out, since a script could take a name in it for SQL."];
        }
    }
    findings.sort_by_key(|(_, finding)| finding.severity);
    findings
}

fn find(subjects: &[Subject]) -> Vec<(Text, Finding)> {
    // A standby applies nothing, and can mend nothing.
    let asked = subjects.iter().filter(|_| !xact::is_in_recovery());
    let inquiries = Inquiry::begin(&Vec::from_iter(asked.map(|subject| &subject.subscription)));
    // The publishers work meanwhile.
    let listed = Vec::from_iter(subjects.iter().map(|it| sync::tables(&it.subscription).collect()));
    let lagging = sequences::findings(subjects.iter().zip(&listed));

    let (mut findings, mut inquiries) = (Vec::new(), inquiries.into_iter());
    for (subject, listed) in subjects.iter().zip(listed) {
        let found = of_subscription(subject, listed, inquiries.next()).into_iter();
        findings.extend(found.map(|finding| (subject.subscription.name.clone(), finding)));
    }
    // The other node hands out values too, though this one does not know of a pair.
    let is_in_pair = |name: &Text| {
        findings.iter().any(|(subname, it)| subname == name && it.code == Code::ResolutionMismatch)
    };
    let lagging = Vec::from_iter(lagging.into_iter().filter(|(name, _)| !is_in_pair(name)));
    findings.extend(lagging);
    findings
}

fn of_subscription(
    subject: &Subject,
    listed: Vec<Listed>,
    inquiry: Option<Inquiry>,
) -> Vec<Finding> {
    let subscription = &subject.subscription;
    let is_copied =
        |table: &Listed| matches!(table.sync.state, SyncState::CatchingUp | SyncState::Ready);
    let subscribed = listed.iter().map(|table| (table.relid, is_copied(table))).collect();
    let (comparison, unanswered) = match inquiry.map(|it| it.finish(subscription, &subscribed)) {
        Some(Ok(comparison)) => (comparison, None),
        Some(Err(failure)) => {
            (Comparison::default(), Some(publisher::unanswered(subject, &failure)))
        }
        None => (Comparison::default(), None),
    };
    let progress = Progress::of(subscription, &subject.settings);

    let copies = copy::findings(subject, &listed);
    let tables = Vec::from_iter(listed.into_iter().map(|it| classify(subscription, it)));
    let mut causes = publisher::findings(subject, comparison.differences);
    causes.extend(indexes::invalid(&progress, &tables));
    causes.extend(unanswered);
    causes.extend(log::findings(subject, &progress));
    [
        apply::findings(subject, &progress, &causes),
        causes,
        copies,
        drift::findings(subject, &progress),
        lost_writes::findings(subject, &progress),
        comparison.hazards.into_iter().map(|hazard| pair::finding(subject, hazard)).collect(),
        tables::findings(subject, &tables, &comparison.sends_old_rows, &comparison.withholds_toast),
    ]
    .into_iter()
    .flatten()
    .collect()
}
