//! `diagnose`.

use super::checks::preload_problem;
use super::subscriptions;
use crate::monitor::diagnose::{self, Code, Finding, Severity};
use crate::pg::function::{Call, sql_function};

sql_function!(parallel_apply_diagnose, diagnose);

/// It serves the `findings` view too. Each of the two takes the columns that it declares.
pub(super) fn diagnose(call: &mut Call) {
    let findings = match preload_problem() {
        Some(problem) => {
            vec![(None, Finding::from_report(Code::NotPreloaded, Severity::Error, problem))]
        }
        None => {
            let found = diagnose::findings(subscriptions::all()).into_iter();
            found.map(|(subname, finding)| (Some(subname), finding)).collect()
        }
    };
    let mut rows = call.rows();
    for (subname, finding) in findings {
        let (side, sql) = finding.statement.unzip();
        rows.push(&[
            ("subname", &subname),
            ("severity", &finding.severity.name()),
            ("problem", &finding.problem),
            ("hint", &finding.hint),
            ("code", &finding.code.name()),
            ("relid", &finding.relid),
            ("statement", &sql),
            ("run_on", &side.map(|side| side.name())),
        ]);
    }
}
