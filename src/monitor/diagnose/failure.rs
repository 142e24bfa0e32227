//! The finding for apply that has failed, which leads to its cause where that is known.

use super::code::Code;
use super::finding::{Finding, Severity, Subject, contains};
use crate::monitor::progress::{Progress, State};
use crate::pg::error::Report;
use crate::pg::text::text;

/// `causes` are the findings that can stop apply.
pub(super) fn finding(
    subject: &Subject,
    progress: &Progress,
    causes: &[Finding],
) -> Option<Finding> {
    let error = progress.failure()?;
    let report = error.report.get();
    let problem = text!["apply has failed: ", progress.reason];
    let hint = "See the server log, and remove the cause.";
    let mut finding = Finding::new(Code::ApplyFailed, Severity::Error, problem, hint);
    let enable = (progress.state == State::Disabled).then(|| text![subject.alter(), " ENABLE"]);
    let is_misread =
        error.lsn.is_valid() && ["08P01", "22P03", "42804"].contains(&report.sql_state().as_str());

    if let Some(cause) = cause(&report, causes) {
        (finding.hint, finding.relid) = (cause.hint.clone(), cause.relid);
        // Whoever runs all statements runs this one twice, which a new key does not stand.
        let is_repeatable = !matches!(cause.code, Code::KeyNotSent | Code::NoEquality);
        finding.statement = cause.statement.clone().filter(|_| is_repeatable);
    } else if is_misread && subject.subscription.binary {
        // The types may be alike by now, but a change is sent with those that it was made with.
        let statement = subject.ask_for_text();
        finding.hint = text!["A value was sent as another type. Run ", statement, "."];
        finding = finding.here(statement);
    } else if is_misread || is_about_schema(&report) {
        // All later changes of the table would fail too, so skipping one loses it for nothing.
        finding.hint = text![
            "See the server log, and remove the cause. A table here may differ from the publisher's."
        ];
        let is_mended = causes.iter().all(|cause| cause.code != Code::PublisherUnreachable);
        if let Some(enable) = enable.as_ref().filter(|_| is_mended) {
            finding = finding.here(enable);
        }
    } else if error.lsn.is_valid() {
        let skip = text![subject.alter(), " SKIP (lsn = '", error.lsn, "')"];
        finding.hint.push(&text![" To lose the whole transaction instead, run ", skip, "."]);
    }
    if let Some(enable) = enable {
        finding.hint.push(&text![" Then run ", enable, "."]);
    }
    Some(finding)
}

/// Messages may be translated, so it goes by the SQLSTATE and by the names in them.
fn cause<'c>(error: &Report, causes: &'c [Finding]) -> Option<&'c Finding> {
    let codes: &[Code] = match error.sql_state().as_str() {
        "3F000" => return causes.iter().find(|cause| cause.code == Code::MissingTable),
        "55000" => {
            &[Code::MissingTable, Code::MissingColumn, Code::GeneratedColumn, Code::KeyNotSent]
        }
        "42809" => &[Code::MissingTable],
        "42883" => &[Code::NoEquality],
        "22P02" => &[Code::MissingEnumLabel, Code::NarrowerType],
        "22001" | "22003" | "22007" | "22008" | "22026" => &[Code::NarrowerType],
        "22021" => &[Code::BinaryMismatch],
        "23502" => &[Code::RequiredColumn],
        "23514" => &[Code::MissingPartition],
        "23505" | "23P01" | "XX000" | "XX001" | "XX002" => &[Code::InvalidIndex],
        _ => return None,
    };
    let said = text![error.message, error.detail, error.context];
    causes
        .iter()
        .find(|cause| codes.contains(&cause.code) && contains(&said, cause.sign.as_bytes()))
}

/// Whether it is an error that a difference between the schemas gives, and hardly any row.
fn is_about_schema(error: &Report) -> bool {
    match error.sql_state().as_str() {
        "3F000" | "55000" | "42809" | "42883" => true,
        "22P02" => contains(&error.message, b"input value for enum"),
        "23514" => contains(&error.message, b"no partition of relation"),
        _ => false,
    }
}
