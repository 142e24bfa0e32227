//! `diagnose`.

use super::checks::preload_problem;
use super::subscriptions;
use crate::monitor::diagnose::{self, Finding, Severity};
use crate::pg::function::{Call, sql_function};

sql_function!(parallel_apply_diagnose, diagnose);

fn diagnose(call: &mut Call) {
    let findings = match preload_problem() {
        Some(problem) => vec![(None, Finding::from_report(Severity::Error, problem))],
        None => {
            let found = diagnose::findings(subscriptions::all()).into_iter();
            found.map(|(subname, finding)| (Some(subname), finding)).collect()
        }
    };
    let mut rows = call.rows();
    for (subname, finding) in findings {
        rows.push(&[
            ("subname", &subname),
            ("severity", &finding.severity.name()),
            ("problem", &finding.problem),
            ("hint", &finding.hint),
        ]);
    }
}
