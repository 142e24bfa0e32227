//! Findings about a subscription's log table, and the transactions that are set aside in it.

use super::code::Code;
use super::finding::{Finding, Severity, Subject, contains};
use crate::log_table::{LogTable, Unsettled};
use crate::monitor::progress::Progress;
use crate::monitor::survey::Survey;
use crate::pg::error::Report;
use crate::pg::text::{Text, text};
use crate::pg::{SqlState, query, xact};

/// The code of the finding that explains an error, if the log has caused it and not the transaction.
pub(super) fn blamed_for(error: &Report) -> Option<Code> {
    // These are the extension's own messages, which are not translated.
    if error.message.as_bytes().starts_with(b"log table ") || is_failed_write(error) {
        return Some(Code::LogTableUnfit);
    }
    let is_flood = error.is(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED)
        && contains(&error.message, b"has too many transactions set aside");
    is_flood.then_some(Code::SetAsideLimit)
}

fn is_failed_write(error: &Report) -> bool {
    error.message.as_bytes().starts_with(b"could not write to log table ")
}

pub(super) fn findings(subject: &Subject, progress: &Progress) -> Vec<Finding> {
    if xact::is_in_recovery() {
        return Vec::new();
    }
    let mut findings = not_in_effect(subject, progress);
    let error = progress.failure().map(|error| error.report.get());
    match Survey::of(&subject.subscription, subject.settings.log_table.as_deref()) {
        Survey::Absent | Survey::Locked => {}
        Survey::Unfit(problem) => {
            let severity = if progress.is_stock { Severity::Warning } else { Severity::Error };
            findings.push(Finding::from_report(Code::LogTableUnfit, severity, *problem));
        }
        Survey::Read(log, unsettled) => {
            let is_stopped = error.as_ref().and_then(blamed_for) == Some(Code::SetAsideLimit);
            let published = log.publication_problem().map(|problem| {
                Finding::from_report(Code::LogTablePublished, Severity::Warning, problem)
            });
            let found = [
                error.filter(is_failed_write).map(|error| unwritable(&error)),
                at_limit(subject, &log, unsettled.as_ref(), is_stopped),
                unsettled.map(|unsettled| to_settle(subject, &log, &unsettled)),
                published,
            ];
            findings.extend(found.into_iter().flatten().map(|finding| finding.about(log.relid)));
        }
    }
    findings
}

fn not_in_effect(subject: &Subject, progress: &Progress) -> Vec<Finding> {
    let Subject { subscription, settings } = subject;
    let stock = (progress.is_stock && settings.log_table.is_some()).then(|| {
        let steps = Text::join(subject.leave_stock(), "; ");
        Report::plain("stock apply has the subscription, so nothing is logged or set aside").hint(
            match steps.is_empty() {
                true => text!["Remove the cause in state_reason of parallel_apply.status."],
                false => text!["Run ", steps, "."],
            },
        )
    });
    let problems = settings.set_aside_problems(subscription).chain(stock);
    problems.map(|it| Finding::from_report(Code::SetAsideInactive, Severity::Warning, it)).collect()
}

/// The reason is in the error's DETAIL, which may quote a row.
fn unwritable(error: &Report) -> Finding {
    let hint = "See the server log for what keeps rows out of the log table, such as a constraint, \
                a trigger or a full disk, and remove that.";
    Finding::new(Code::LogTableUnfit, Severity::Error, &error.message, hint)
}

fn at_limit(
    subject: &Subject,
    log: &LogTable,
    unsettled: Option<&Unsettled>,
    is_stopped: bool,
) -> Option<Finding> {
    let (count, limit) = (unsettled.map_or(0, |it| it.count), subject.settings.max_set_aside);
    if count < limit || !subject.settings.sets_aside(&subject.subscription) {
        return None;
    }
    let (severity, effect) = match is_stopped {
        true => (Severity::Error, "so apply has stopped"),
        false => (Severity::Warning, "so the next bad transaction stops apply"),
    };
    let problem = text!["\"max_set_aside\" is reached, with ", count, " unsettled, ", effect];
    let raised = count.saturating_mul(2).clamp(1, i32::MAX as u64);
    let hint = text![
        "Remove the cause that ",
        log.name,
        " has in error_message, and replay or discard those transactions. To allow more, run ",
        subject.set_option("max_set_aside", &raised.to_string()),
        "."
    ];
    Some(Finding::new(Code::SetAsideLimit, severity, problem, hint))
}

fn to_settle(subject: &Subject, log: &LogTable, unsettled: &Unsettled) -> Finding {
    let Unsettled { oldest, since, .. } = unsettled;
    let problem = text![
        "the tables lack ",
        unsettled.amount(),
        " set aside in ",
        log.name,
        ", of which the oldest has LSN ",
        oldest,
        " and was set aside at ",
        since
    ];
    let arguments = text!["(", query::literal(&subject.subscription.name), ", '", oldest, "')"];
    let hint = text![
        "Remove the cause that the log has in error_message, and run SELECT parallel_apply.replay",
        arguments,
        ". To give the transaction up instead, run SELECT parallel_apply.discard",
        arguments,
        "."
    ];
    Finding::new(Code::TransactionsSetAside, Severity::Warning, problem, hint)
}
