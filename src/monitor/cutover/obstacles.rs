//! What keeps the subscriber from having all of the publisher's rows, however long one waits.

use hashbrown::HashSet;
use pgoutput::Lsn;

use crate::compare::published::{Published, PublishedTable};
use crate::monitor::progress::{Progress, State};
use crate::monitor::survey::Survey;
use crate::pg::error::Report;
use crate::pg::query::{self, is_true};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, fresh};
use crate::publisher::session::{Failure, Session};
use crate::settings::Settings;

pub struct Coverage {
    /// By their OIDs on the publisher.
    pub published: HashSet<Oid>,
    /// The names of the subscribed tables that are no longer published.
    pub abandoned: Vec<Text>,
}

/// Checks that each published table is applied. This runs before the wait and after it, and is the
/// place for any check that no change is left out.
pub fn check_coverage(
    session: &mut Session,
    subscription: &Subscription,
) -> Result<Coverage, Failure> {
    check_log(subscription)?;
    let tables = Published::read(session, subscription)?.into_all_tables()?;
    let rows = fresh::rows::<3>(text![
        "SELECT srrelid, srrelid::regclass, srsubstate = 'r' FROM pg_subscription_rel
         WHERE srsubid = ",
        subscription.oid.to_u32(),
        " ORDER BY 1"
    ]);
    let subscribed: HashSet<_> = rows.iter().map(|[table, ..]| query::oid(table)).collect();
    let name = query::identifier(&subscription.name);
    let refresh = text!["ALTER SUBSCRIPTION ", name, " REFRESH PUBLICATION"];
    let named = |table: &PublishedTable| text!["published table ", table.name()];
    for table in &tables {
        let Some(local) = table.local() else {
            let message = text![named(table), " does not exist on the subscriber"];
            let report = Report::new(SqlState::ERRCODE_UNDEFINED_TABLE, message);
            return Err(report.hint(text!["Create it, and run ", refresh, "."]).into());
        };
        if !subscribed.contains(&local) {
            let report = Report::unfit(text![named(table), " is not subscribed"]);
            return Err(report.hint(text!["Run ", refresh, "."]).into());
        }
    }
    if let Some([_, table, _]) = rows.iter().find(|[.., is_ready]| !is_true(is_ready)) {
        return Err(Report::unfit(text!["table ", table, " is not ready"])
            .hint("The view parallel_apply.tables shows how far its copy has got.")
            .into());
    }
    let filled: HashSet<_> = tables.iter().filter_map(PublishedTable::local).collect();
    let abandoned = rows.into_iter().filter(|[table, ..]| !filled.contains(&query::oid(table)));
    Ok(Coverage {
        published: tables.iter().map(|table| table.oid).collect(),
        abandoned: abandoned.map(|[_, name, _]| name).collect(),
    })
}

/// Checks that no transaction is set aside. Positions count such a one as applied.
pub fn check_log(subscription: &Subscription) -> Result<(), Failure> {
    let unreadable = || text!["the log table cannot be read"];
    let report = match Survey::now(subscription) {
        Survey::Absent | Survey::Read(_, None) => return Ok(()),
        Survey::Locked => Report::new(SqlState::ERRCODE_LOCK_NOT_AVAILABLE, unreadable())
            .detail("Another session has locked it."),
        Survey::Unfit(problem) => {
            Report::unfit(&problem.message).as_reason_for(unreadable()).hint(problem.hint)
        }
        Survey::Read(log, Some(unsettled)) => {
            Report::unfit(text!["it has ", unsettled.amount(), " set aside"])
                .detail(text!["The oldest in ", log.name, " has LSN ", unsettled.oldest, "."])
                .hint("Call parallel_apply.replay() or parallel_apply.discard() for each.")
        }
    };
    Err(report.into())
}

pub fn check_enabled(subscription: &Subscription) -> Result<(), Failure> {
    match subscription.enabled {
        true => Ok(()),
        false => Err(Report::unfit("the subscription is disabled").into()),
    }
}

/// Checks that the publisher's log, read later, has come as far as the origin. Otherwise any position
/// would count as applied, while the stream passes over all that is before the origin.
pub fn check_history(applied: Lsn, end: Lsn) -> Result<(), Failure> {
    if applied <= end {
        return Ok(());
    }
    Err(Report::unfit("the subscription is ahead of the publisher")
        .detail(text!["It has applied up to ", applied, ", but the publisher's log ends at ", end, "."])
        .hint("The publisher may have been restored or replaced. Compare the two with parallel_apply.verify().")
        .into())
}

/// Checks that apply is getting anywhere.
pub fn check_apply(subscription: &Subscription) -> Result<(), Failure> {
    let progress = Progress::of(subscription, &Settings::load(subscription.oid));
    let (message, reason) = match progress.failure() {
        Some(error) => ("apply is failing", error.report.get().message),
        None if progress.state == State::Waiting => ("nothing is being applied", progress.reason),
        None => return Ok(()),
    };
    let report = Report::unfit(reason).as_reason_for(text![message]);
    Err(report.hint("The view parallel_apply.findings says more.").into())
}
