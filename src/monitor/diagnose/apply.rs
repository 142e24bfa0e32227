//! Findings about a subscription as a whole: its state, its settings and its publisher.

use std::time::Duration;

use options::{Grouping, Options};

use super::code::Code;
use super::finding::{Finding, Severity, Subject};
use super::{copy, failure};
use crate::monitor::progress::{NO_WORKER, Progress, State};
use crate::monitor::{sync, waits};
use crate::pg::text::text;
use crate::pg::{label, process, xact};
use crate::settings::limits;
use crate::shared::retention::WaitingFor;

/// Shorter waits for a lock come and go in a healthy subscription.
const LONG_LOCK_WAIT: Duration = Duration::from_secs(1);

/// `causes` are the findings that can stop apply.
pub(super) fn findings(subject: &Subject, progress: &Progress, causes: &[Finding]) -> Vec<Finding> {
    let mut findings = Vec::from_iter(invalid_label(subject));
    if xact::is_in_recovery() {
        return findings;
    }
    findings
        .extend(failure::finding(subject, progress, causes).or_else(|| stopped(subject, progress)));
    let checks = [blocked, retention, awaited_flush];
    findings.extend(checks.into_iter().filter_map(|check| check(subject, progress)));
    if subject.settings.enabled && subject.settings.workers > 0 {
        let known = findings.len();
        let shortages = limits::shortages(&subject.subscription, &subject.settings);
        findings.extend(shortages.map(|problem| {
            Finding::from_report(Code::WorkerLimitTooLow, Severity::Warning, problem)
        }));
        if findings.len() == known {
            findings.extend(short_of_workers(progress));
        }
        findings.extend(ungrouped(subject));
    }
    findings
}

fn invalid_label(subject: &Subject) -> Option<Finding> {
    let error = Options::from_label(label::read(subject.subscription.oid)?.as_bytes()).err()?;
    let statement = subject.set_option("workers", &subject.settings.workers.to_string());
    let problem = format!("part of the subscription's security label is ignored. {error}");
    let hint = text!["Write the label anew with ", statement, "."];
    Some(Finding::new(Code::InvalidLabel, Severity::Warning, problem, hint).here(statement))
}

fn stopped(subject: &Subject, progress: &Progress) -> Option<Finding> {
    let reason = &progress.reason;
    match progress.state {
        State::Waiting => {
            let problem = subject.settings.resolution_problem(&subject.subscription);
            let hint = problem.map(|problem| problem.hint).unwrap_or_else(|| {
                text![
                    "Remove the cause. To leave the subscription to stock apply instead, run ",
                    subject.set_option("conflict_resolution", "stock"),
                    "."
                ]
            });
            Some(Finding::new(
                Code::ApplyWaiting,
                Severity::Error,
                text!["nothing is applied: ", reason],
                hint,
            ))
        }
        State::Disabled => {
            let statement = text![subject.alter(), " ENABLE"];
            let problem = "the subscription is disabled, and its slot keeps WAL on the publisher";
            let hint = text!["Run ", statement, "."];
            Some(
                Finding::new(Code::SubscriptionDisabled, Severity::Info, problem, hint)
                    .here(statement),
            )
        }
        _ if reason.as_bytes() == NO_WORKER.as_bytes() => Some(Finding::new(
            Code::WorkerNotRunning,
            Severity::Warning,
            NO_WORKER,
            "If this lasts, see the server log: the worker is failing, or cannot reach the \
             publisher.",
        )),
        _ => None,
    }
}

fn blocked(_: &Subject, progress: &Progress) -> Option<Finding> {
    let (since, holders) = waits::lock_holders(&progress.slot?.pool)?;
    let (waited, holder) = (process::now().since(since), holders.first()?.0);
    let (who, hint) = match holder {
        0 => (text!["a prepared transaction"], text!["Finish it: see pg_prepared_xacts."]),
        pid => (
            text!["process ", pid],
            text!["End its transaction, or run SELECT pg_terminate_backend(", pid, ")."],
        ),
    };
    let problem = text!["apply has waited ", waited.as_secs(), " s for a lock, behind ", who];
    (waited >= LONG_LOCK_WAIT)
        .then(|| Finding::new(Code::LockWait, Severity::Warning, problem, hint))
}

/// The limits would do, but something else has taken the room.
fn short_of_workers(progress: &Progress) -> Option<Finding> {
    let effect = match progress.state {
        _ if progress.reason.is_empty() => return None,
        State::Stock => "the subscription is left to stock apply: ",
        State::Applying => "the subscription has fewer workers than it wants: ",
        _ => return None,
    };
    let hint = "Increase \"max_worker_processes\", which parallel queries and other extensions \
                draw on too.";
    Some(Finding::new(
        Code::ShortOfWorkers,
        Severity::Warning,
        text![effect, progress.reason],
        hint,
    ))
}

fn ungrouped(subject: &Subject) -> Option<Finding> {
    let settings = &subject.settings;
    let why =
        settings.why_not_grouping().filter(|_| settings.group_transactions == Grouping::Auto)?;
    let statement = subject.set_option("group_transactions", "on");
    let hint = if settings.retain_dead_tuples {
        let folded = match subject.is_active_active() {
            true => ", and of its updates of one row only the last is counted as a conflict",
            false => "",
        };
        text![
            "Run ",
            statement,
            ", which catches up faster and retains far fewer dead rows. In return, a group's ",
            "transactions share one commit time and are decoded as one",
            folded,
            "."
        ]
    } else {
        text![
            "If consecutive transactions may share a commit time, and be decoded as one, run ",
            statement,
            "."
        ]
    };
    let problem = text!["group_transactions = auto has turned grouping off, because ", why];
    Some(Finding::new(Code::GroupingOff, Severity::Info, problem, hint).here(statement))
}

fn retention(subject: &Subject, progress: &Progress) -> Option<Finding> {
    if let Some(problem) = subject.settings.retention_problem() {
        return Some(Finding::from_report(Code::RetentionInactive, Severity::Error, problem));
    }
    let status = progress.slot?.retention.status();
    let cause = status.waiting_for.filter(|_| status.stalled)?;
    let problem = match status.age {
        Some(age) => {
            text!["retention is stalled, and has held back vacuum for ", age.as_secs(), " s"]
        }
        None => text!["retention is not active"],
    };
    let (code, severity) = match status.active {
        true => (Code::RetentionStalled, Severity::Warning),
        false => (Code::RetentionInactive, Severity::Error),
    };
    let problem = text![problem, ": it is waiting for ", cause.name()];
    let failing = || sync::tables(&subject.subscription).find_map(|it| copy::failure(subject, &it));
    Some(match (cause == WaitingFor::TableSync).then(failing).flatten() {
        Some(copy) => {
            Finding::new(code, severity, text![problem, ", and ", copy.problem], copy.hint)
        }
        None => Finding::new(code, severity, problem, cause.hint()),
    })
}

fn awaited_flush(subject: &Subject, progress: &Progress) -> Option<Finding> {
    let is_awaited = progress.slot?.retention.publisher_position()?.awaits_flush;
    let level = options::parse_boolean(subject.subscription.synchronous_commit.as_bytes());
    (is_awaited && level == Ok(false)).then(|| {
        let statement = text![subject.alter(), " SET (synchronous_commit = local)"];
        Finding::new(
            Code::SlowFlush,
            Severity::Warning,
            "commits on the publisher wait for this subscription to flush, which with \
             synchronous_commit = off it does only every wal_writer_delay",
            text!["Run ", statement, "."],
        )
        .here(statement)
    })
}
