//! The part of a subscription's shared state that changes under one lock.

use std::time::Duration;

use pgoutput::{Lsn, Timestamp};

use super::overlap::Overlap;
use crate::pg::connection::StreamOptions;
use crate::pg::error::{FixedReport, Report};
use crate::pg::origin::OriginId;
use crate::pg::process::{self, Pid, Process};
use crate::pg::text::{FixedText, text};
use crate::pg::{Oid, SqlState};

/// An error that names no transaction is behind a stream that has lasted this long.
pub const RECOVERED_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// There is no session. If there is a host, stock apply has the subscription.
    #[default]
    Idle,
    /// The host can neither have a session nor leave the subscription to stock apply.
    Waiting,
    /// The host has asked the launcher for a leader.
    Requested,
    LeaderLaunched,
    /// The leader has workers, so the host can give up its own connection.
    WorkersLaunched,
    /// The leader may connect.
    HostDisconnected,
    Streaming,
    Ended(End),
}

impl Phase {
    pub(super) fn is_live(self) -> bool {
        !matches!(self, Self::Idle | Self::Waiting | Self::Ended(_))
    }

    pub(super) fn may_follow(self, previous: Self) -> bool {
        match self {
            Self::Requested | Self::Waiting => !previous.is_live(),
            Self::LeaderLaunched => previous == Self::Requested,
            // A launcher may fail between starting the leader and recording that.
            Self::WorkersLaunched => matches!(previous, Self::Requested | Self::LeaderLaunched),
            Self::HostDisconnected => previous == Self::WorkersLaunched,
            Self::Streaming => previous == Self::HostDisconnected,
            Self::Ended(_) => previous != Self::Idle,
            Self::Idle => matches!(previous, Self::Ended(_)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// There is no room for the leader, or for a single worker.
    Shortage(Shortage),
    /// Nothing is wrong with the data: a member was signalled, the stream ended, or the host stops.
    Stopped,
    /// The host is to raise the last error.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    ProcessSlots,
    MaxWorkers,
}

impl Shortage {
    pub fn describe(self) -> Report {
        let (message, setting) = match self {
            Self::ProcessSlots => {
                ("there are too few free background worker slots", "max_worker_processes")
            }
            Self::MaxWorkers => (
                "the limit on workers over all subscriptions is reached",
                "parallel_apply.max_workers",
            ),
        };
        Report::new(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, message).hint(text![
            "You might need to increase \"",
            setting,
            "\"."
        ])
    }
}

/// What the host hands to the members of a session.
#[derive(Clone, Copy, Debug, Default)]
pub struct SessionParameters {
    pub subscription: Oid,
    pub database: Oid,
    pub owner: Oid,
    /// The [fingerprint](crate::pg::subscription::Subscription::fingerprint) that the host saw.
    pub fingerprint: u64,
    pub origin: OriginId,
    pub start: Lsn,
    pub options: StreamOptions,
}

#[derive(Clone, Copy, Debug)]
pub struct LastError {
    pub report: FixedReport,
    pub time: Timestamp,
    /// The transaction at fault, if there is one.
    pub lsn: Lsn,
    /// The stock apply worker whose life it ended.
    pub(super) apply_worker: Option<Pid>,
    pub source: ErrorSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorSource {
    /// A leader or a worker.
    Session,
    /// The stock apply worker, or one of its own parallel workers.
    Stock {
        /// How far the stream had come, if it was the latter.
        received: Lsn,
    },
}

#[derive(Default)]
pub(super) struct Control {
    /// Tells a process that was started for an earlier session that it is too late.
    pub generation: u32,
    pub phase: Phase,
    pub parameters: SessionParameters,
    /// Known once the leader has connected.
    pub publisher_system_id: u64,
    pub reason: FixedText<256>,
    pub last_error: Option<LastError>,
    pub failing: bool,
    pub overlap: Overlap,
    pub last_host: Option<Process>,
    pub unsubscribed: Warned,
}

/// The tables of which a session has warned. Beyond its size, the earliest may be warned of again.
pub(super) struct Warned([Oid; 1024]);

impl Default for Warned {
    fn default() -> Self {
        Self([Oid::INVALID; _])
    }
}

impl Warned {
    /// Adds a table, and says whether it is new.
    pub fn insert(&mut self, table: Oid) -> bool {
        let is_new = !self.0.contains(&table);
        if is_new {
            self.0.rotate_right(1);
            self.0[0] = table;
        }
        is_new
    }
}

impl Control {
    pub fn record_error(
        &mut self,
        report: &Report,
        lsn: Lsn,
        apply_worker: Option<Pid>,
        source: ErrorSource,
    ) {
        let (report, time) = (FixedReport::new(report), process::now());
        self.last_error = Some(LastError { report, time, lsn, apply_worker, source });
        self.failing = true;
    }
}
