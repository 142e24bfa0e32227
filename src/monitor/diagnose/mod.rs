//! What is wrong or slow in this set-up, and how to mend it.
//!
//! A finding holds no row data, since `pg_monitor` may ask for it.

mod apply;
mod copy;
mod finding;
mod sequences;
mod tables;

use self::finding::Subject;
pub use self::finding::{Finding, Severity};
use crate::pg::subscription::Subscription;
use crate::pg::text::Text;

/// Each with the name of its subscription, the most severe first.
pub fn findings(subscriptions: Vec<Subscription>) -> Vec<(Text, Finding)> {
    let subjects: Vec<_> = subscriptions.into_iter().map(Subject::new).collect();
    let mut findings = Vec::new();
    for subject in &subjects {
        let found = [apply::findings, copy::findings, tables::findings].map(|find| find(subject));
        findings.extend(
            found.into_iter().flatten().map(|finding| (subject.subscription.name.clone(), finding)),
        );
    }
    findings.extend(sequences::findings(&subjects));
    findings.sort_by_key(|(_, finding)| finding.severity);
    findings
}
