//! The settings in force for a subscription, and the combinations that cannot work.

use std::time::Duration;

use options::{Grouping, OnError, Options};
use schedule::resolution::Resolution;

use super::gucs;
use crate::pg::error::Report;
use crate::pg::subscription::{self, Subscription};
use crate::pg::{Oid, label, xact};

/// Whether logical walsenders hold back their writes.
pub fn batch_sends() -> bool {
    gucs::BATCH_SENDS.get()
}

/// A subscription's own options, less any that are not valid. `diagnose()` reports those.
pub fn stored(subscription: Oid) -> Options {
    label::read(subscription).map(|label| Options::salvage(label.as_bytes()).0).unwrap_or_default()
}

/// The GUCs, with the subscription's options laid over them.
#[derive(Clone, Debug)]
pub struct Settings {
    pub enabled: bool,
    pub max_workers: usize,
    pub workers: usize,
    pub group_transactions: Grouping,
    /// In bytes.
    pub memory_limit: usize,
    pub retain_dead_tuples: bool,
    pub max_retention_duration: Option<Duration>,
    pub conflict_resolution: Resolution,
    pub pace_reads: bool,
    pub read_ahead: bool,
    pub parallel_copy: bool,
    /// In bytes.
    pub min_parallel_copy_size: u64,
    /// In UTF-8.
    pub log_table: Option<String>,
    pub on_error: OnError,
    pub max_set_aside: u64,
}

impl Settings {
    /// Call it in a transaction. It needs no database, only the shared catalogs.
    pub fn load(subscription: Oid) -> Self {
        Self::with(&stored(subscription))
    }

    pub fn with(options: &Options) -> Self {
        let Options {
            workers: Some(workers),
            group_transactions: Some(group_transactions),
            memory_limit_kb: Some(memory_limit_kb),
            retain_dead_tuples: Some(retain_dead_tuples),
            max_retention_duration_ms: Some(limit),
            conflict_resolution: Some(conflict_resolution),
            pace_reads: Some(pace_reads),
            parallel_copy: Some(parallel_copy),
            read_ahead: Some(read_ahead),
            log_table,
            on_error: Some(on_error),
            max_set_aside: Some(max_set_aside),
        } = gucs::fill(options)
        else {
            unreachable!("every option has a default");
        };
        Self {
            enabled: gucs::ENABLED.get(),
            max_workers: gucs::TOTAL_WORKERS.get() as usize,
            workers: workers as usize,
            group_transactions,
            memory_limit: memory_limit_kb as usize * 1024,
            retain_dead_tuples,
            max_retention_duration: (limit > 0).then(|| Duration::from_millis(limit.into())),
            conflict_resolution,
            pace_reads,
            read_ahead,
            parallel_copy,
            min_parallel_copy_size: gucs::MIN_PARALLEL_COPY_KB.get() as u64 * 1024,
            log_table,
            on_error,
            max_set_aside: max_set_aside.into(),
        }
    }

    /// Whether the subscription is to be kept from stock apply.
    pub fn wants_extension(&self) -> bool {
        (self.enabled && self.workers > 0) || self.conflict_resolution != Resolution::Stock
    }

    /// Whether the extension takes part in the initial copy of tables.
    pub fn copies_tables(&self) -> bool {
        self.enabled && self.workers > 0 && self.parallel_copy
    }

    /// Whether the subscription is set up as one direction of an active-active pair.
    pub fn can_pair(&self, subscription: &Subscription) -> bool {
        self.conflict_resolution == Resolution::LastUpdateWins && subscription.origin_none
    }

    /// What keeps retention from working, if it is asked for. The message is a lower-case clause.
    pub fn retention_problem(&self) -> Option<Report> {
        self.retention_problems().next()
    }

    pub fn retention_problems(&self) -> impl Iterator<Item = Report> + use<> {
        let requirements = [
            (
                xact::tracks_commit_timestamps(),
                "\"retain_dead_tuples\" requires \"track_commit_timestamp\" to be on",
                "Run ALTER SYSTEM SET track_commit_timestamp = on, and restart the server.",
            ),
            (
                self.workers > 0,
                "\"retain_dead_tuples\" requires at least one worker",
                "Give the subscription workers with parallel_apply.set_workers(), or turn \
                 \"retain_dead_tuples\" off first.",
            ),
        ];
        unmet(self.retain_dead_tuples, requirements)
    }

    /// What keeps conflict resolution from working with these settings, if anything. The message is
    /// a lower-case clause.
    pub fn resolution_problem(&self, subscription: &Subscription) -> Option<Report> {
        let needs_retention = self.conflict_resolution == Resolution::LastUpdateWins;
        let own = self.resolution_problems(subscription).next();
        own.or_else(|| self.retention_problem().filter(|_| needs_retention))
    }

    pub fn resolution_problems(&self, subscription: &Subscription) -> impl Iterator<Item = Report> {
        let requirements = [
            (
                self.retain_dead_tuples,
                "last_update_wins requires \"retain_dead_tuples\" to be on",
                "Turn \"retain_dead_tuples\" on with parallel_apply.set_option(), or reset \
                 \"conflict_resolution\" first.",
            ),
            (
                subscription.origin_none,
                "last_update_wins requires a subscription with origin = none",
                "Use ALTER SUBSCRIPTION ... SET (origin = none).",
            ),
            (
                !subscription.two_phase,
                "last_update_wins cannot be used with two_phase",
                "Use a subscription with two_phase = false.",
            ),
        ];
        unmet(self.conflict_resolution == Resolution::LastUpdateWins, requirements)
    }

    /// Whether a transaction that fails because of its data goes into the log.
    pub fn sets_aside(&self, subscription: &Subscription) -> bool {
        self.on_error == OnError::SetAside && self.set_aside_problems(subscription).next().is_none()
    }

    /// What keeps transactions from being set aside, if that is asked for.
    pub fn set_aside_problems(&self, subscription: &Subscription) -> impl Iterator<Item = Report> {
        let requirements = [
            (
                self.log_table.is_some(),
                "on_error = set_aside requires a log table",
                "Call parallel_apply.create_log(), or reset \"on_error\" first.",
            ),
            (
                !subscription.two_phase,
                "on_error = set_aside cannot be used with two_phase",
                "Use a subscription with two_phase = false.",
            ),
        ];
        unmet(self.on_error == OnError::SetAside, requirements)
    }

    /// Why a group may not be one local commit, if it may not.
    pub fn why_not_grouping(&self) -> Option<&'static str> {
        match self.group_transactions {
            Grouping::Off => Some("group_transactions is off"),
            Grouping::On => None,
            Grouping::Auto if xact::tracks_commit_timestamps() => {
                Some("track_commit_timestamp is on")
            }
            Grouping::Auto if subscription::database_has_logical_slot() => {
                Some("the database has a logical replication slot")
            }
            Grouping::Auto => None,
        }
    }
}

/// Each requirement is whether it is met, a message and a hint.
fn unmet<const N: usize>(
    is_wanted: bool,
    requirements: [(bool, &'static str, &'static str); N],
) -> impl Iterator<Item = Report> {
    let unmet = requirements.into_iter().filter(move |(is_met, ..)| is_wanted && !is_met);
    unmet.map(|(_, message, hint)| Report::unfit(message).hint(hint))
}
