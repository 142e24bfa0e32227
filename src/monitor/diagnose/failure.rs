//! The finding for apply that has failed, which leads to its cause where that is known.

use options::OnError;
use pgoutput::Lsn;

use super::code::Code;
use super::finding::{Finding, Severity, Subject, contains};
use super::{constraint, log};
use crate::monitor::culprit::Culprit;
use crate::monitor::progress::{Progress, State};
use crate::pg::error::Report;
use crate::pg::text::{Text, text};
use crate::pg::{catalog, query};
use crate::settings::dropped;

const CLASH: &str = "Rows with different keys have taken the same value, one on each node. On each \
    node, update that node's own row to a placeholder value. Once both nodes have both rows, give the \
    value back to one of them. Do not delete a row or skip the transaction before that: the row would \
    be lost.";

/// `causes` are the findings that can stop apply. The hint has the ways out, the safest first.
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
    let blame = log::blamed_for(&report);
    let culprit = Culprit::of(&report);
    let cause = match blame {
        Some(code) => causes.iter().find(|cause| cause.code == code),
        None => cause(&report, culprit.as_ref(), causes),
    };
    // The other node has gone on from the row that is held up, and may be stuck on this node's.
    let is_clash = subject.is_active_active()
        && blame.is_none()
        && ["23505", "23P01"].contains(&report.sql_state().as_str());

    if let Some(cause) = cause {
        (finding.hint, finding.relid) = (cause.hint.clone(), cause.relid);
        // Whoever runs all statements runs this one twice, which a new key does not stand.
        let is_repeatable = !matches!(cause.code, Code::KeyNotSent | Code::NoEquality);
        finding.statement = cause.statement.clone().filter(|_| is_repeatable);
    } else if blame.is_some() {
        finding.hint = text!["The cause was in the log table, and may be gone by now."];
        if let Some(enable) = &enable {
            finding = finding.here(enable);
        }
    } else if is_clash {
        (finding.hint, finding.relid) = (text![CLASH], culprit.as_ref().map(Culprit::relid));
    } else if is_misread && subject.subscription.binary {
        // The types may be alike by now, but a change is sent with those that it was made with.
        let statement = subject.ask_for_text();
        finding.hint = text!["A value was sent as another type. Run ", statement, "."];
        finding = finding.here(statement);
    } else if is_misread || is_about_schema(&report) {
        finding.hint = text![
            "See the server log, and remove the cause. A table here may differ from the publisher's."
        ];
        if let Some(missing) = Culprit::of_missing_columns(&report)
            && let Some(offer) = dropped::offer(missing.relid(), missing.columns())
        {
            (finding.hint, finding.relid) =
                (text![offer, " ", finding.hint], Some(missing.relid()));
        }
        let is_mended = causes.iter().all(|cause| cause.code != Code::PublisherUnreachable);
        if let Some(enable) = enable.as_ref().filter(|_| is_mended) {
            finding = finding.here(enable);
        }
    } else if let Some(culprit) = &culprit
        && let Some(hint) = constraint::hint(&report, culprit)
    {
        (finding.hint, finding.relid) = (hint, Some(culprit.relid()));
    }

    // Stock's parallel workers give no LSN.
    let is_bad_data = report.kind().is_about_data() && (error.lsn.is_valid() || culprit.is_some());
    if is_bad_data
        && !is_clash
        && let Some(steps) = steps_to_set_aside(subject, causes)
    {
        let offer = " To go on, and keep such transactions in a log table for later, run ";
        finding.hint.push(&text![offer, steps, "."]);
    }
    // Where later changes of the table would fail too, skipping one loses it for nothing.
    let is_rare = |cause: &Finding| matches!(cause.code, Code::NarrowerType | Code::InvalidIndex);
    let is_lasting =
        is_misread || is_about_schema(&report) || cause.is_some_and(|cause| !is_rare(cause));
    let is_stored = subject.settings.log_table.is_some() && !progress.is_stock;
    if error.lsn.is_valid()
        && blame.is_none()
        && !is_clash
        && (!is_lasting || is_bad_data && is_stored)
    {
        finding.hint.push(&offer_to_skip(subject, error.lsn, is_stored));
    }
    if let Some(enable) = enable {
        finding.hint.push(&text![" Then run ", enable, "."]);
    }
    Some(finding)
}

/// The statements that have bad transactions set aside, if that can be had and is not on yet.
fn steps_to_set_aside(subject: &Subject, causes: &[Finding]) -> Option<Text> {
    let Subject { subscription, settings } = subject;
    let mut steps = Vec::new();
    if settings.log_table.is_none() || causes.iter().any(|it| it.code == Code::LogTableUnfit) {
        let table = query::identifier(&text![subscription.name, "_log"]);
        let arguments = [&subscription.name, &table].map(query::literal);
        steps.push(text!["SELECT parallel_apply.create_log(", Text::join(arguments, ", "), ")"]);
    }
    if settings.on_error != OnError::SetAside {
        steps.push(subject.set_option("on_error", "set_aside"));
    }
    steps.extend(subject.leave_stock());
    (!steps.is_empty() && !subscription.two_phase).then(|| Text::join(steps, "; "))
}

fn offer_to_skip(subject: &Subject, lsn: Lsn, is_stored: bool) -> Text {
    let (verb, fate) = match is_stored {
        true => ("leave out", " It is then stored in the log table, and can be replayed."),
        false => ("lose", ""),
    };
    let what = " the whole transaction instead, with all its changes in every table, run ";
    text![" To ", verb, what, subject.alter(), " SKIP (lsn = '", lsn, "').", fate]
}

/// Messages may be translated, so it goes by the SQLSTATE and by the names in them.
fn cause<'c>(
    error: &Report,
    culprit: Option<&Culprit>,
    causes: &'c [Finding],
) -> Option<&'c Finding> {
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
    // Several tables may have a column of that name.
    let table = culprit.map(Culprit::relid);
    let lineage =
        Vec::from_iter(table.into_iter().chain(table.into_iter().flat_map(catalog::ancestors)));
    causes
        .iter()
        .filter(|cause| codes.contains(&cause.code) && contains(&said, cause.sign.as_bytes()))
        .min_by_key(|cause| !cause.relid.is_some_and(|relid| lineage.contains(&relid)))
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
