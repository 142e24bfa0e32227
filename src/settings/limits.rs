//! Whether the server's limits leave room for the workers that are asked for.

use super::in_force::Settings;
use crate::pg::error::Report;
use crate::pg::subscription::{self, Subscription};
use crate::pg::text::text;
use crate::pg::{SqlState, guc, query};

/// Core's launcher, and the extension's.
const LAUNCHERS: usize = 2;

/// The limits that are too low for `subscription` with `settings`, beside all others that are
/// enabled in any database.
pub fn shortages(subscription: &Subscription, settings: &Settings) -> impl Iterator<Item = Report> {
    let enabled = query::rows("SELECT oid FROM pg_subscription WHERE subenabled");
    let others = enabled.iter().map(|[oid]| query::oid(oid)).filter(|oid| *oid != subscription.oid);
    let counts: Vec<usize> =
        others.map(|oid| Settings::load(oid).workers).chain([settings.workers]).collect();

    let wanted: usize = counts.iter().sum();
    let workers = wanted.min(settings.max_workers);
    let (hosts, leaders) = (counts.len(), counts.iter().filter(|count| **count > 0).count());
    let sync = subscription::max_sync_workers();
    let needed = workers + leaders + hosts + sync + LAUNCHERS;

    let too_low = |setting: &str, value: usize, needed: usize| {
        let message = text!["\"", setting, "\" is ", value, ", but ", needed, " are needed"];
        (value < needed)
            .then(|| Report::new(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, message))
    };
    let processes = too_low("max_worker_processes", guc::max_worker_processes(), needed);
    let processes = processes.map(|problem| {
        problem
            .detail(format!(
                "The subscriptions need {workers} for workers, {leaders} for leaders, {hosts} for \
                 stock apply workers, {sync} for table synchronization and {LAUNCHERS} for \
                 launchers. Parallel queries and other extensions need more."
            ))
            .hint(format!(
                "Run ALTER SYSTEM SET max_worker_processes = {needed}, and restart the server."
            ))
    });
    let total =
        too_low("parallel_apply.max_workers", settings.max_workers, wanted).map(|problem| {
            problem.hint(format!(
                "Run ALTER SYSTEM SET parallel_apply.max_workers = {wanted}, and reload the \
             configuration."
            ))
        });
    processes.into_iter().chain(total)
}
