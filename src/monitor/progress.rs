//! Who applies a subscription now, and how far it has got.

use pgoutput::Lsn;
use schedule::resolution::Resolution;

use crate::pg::error::Report;
use crate::pg::process::Pid;
use crate::pg::subscription::{Subscription, TableSync};
use crate::pg::text::{Text, text};
use crate::pg::{origin, privilege, query, xact};
use crate::settings::Settings;
use crate::shared::control::{LastError, Phase};
use crate::shared::registry;
use crate::shared::slot::{SessionStatus, SubscriptionSlot};
use crate::shared::stats::LeaderStatus;

/// The classes of SQLSTATE whose primary messages name objects, but quote no values.
const CLASSES_WITHOUT_DATA: [&str; 14] =
    ["08", "0A", "23", "25", "28", "3D", "3F", "40", "42", "44", "53", "54", "55", "57"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Stock,
    Disabled,
    Starting,
    Applying,
    Waiting,
    Error,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Disabled => "disabled",
            Self::Starting => "starting",
            Self::Applying => "applying",
            Self::Waiting => "waiting",
            Self::Error => "error",
        }
    }
}

pub struct Progress {
    pub slot: Option<&'static SubscriptionSlot>,
    pub state: State,
    pub reason: Text,
    pub last_error: Option<LastError>,
    /// Whether apply has yet to get past `last_error`.
    pub failing: bool,
    /// Under stock apply, only `received` and `applied` are known.
    pub status: LeaderStatus,
}

impl Progress {
    pub fn of(subscription: &Subscription, settings: &Settings) -> Self {
        // Read first: if no leader has written to the row by later on, none had by now.
        let stock = StockRow::read(subscription);
        let slot = registry::find(subscription.oid);
        let SessionStatus { phase, reason, last_error, failing, last_host } =
            slot.map(SubscriptionSlot::session_status).unwrap_or_default();
        let stock = stock.filter(|row| last_host.is_none_or(|host| host.pid != row.pid));
        let is_attached = stock.is_some() && slot.is_some_and(|slot| slot.host().is_some());
        let error = last_error.filter(|_| failing);
        let error = error.map(|error| error_message(subscription, &error.report.get()));

        let (state, reason) = match (phase, &error) {
            (_, None) if !subscription.enabled => (State::Disabled, Text::default()),
            (_, Some(error)) if !subscription.enabled => (State::Disabled, error.clone()),
            _ if xact::is_in_recovery() => (State::Waiting, text!["the server is in recovery"]),
            (Phase::Waiting, _) => (State::Waiting, reason),
            (Phase::Idle, _) if !settings.wants_extension() => {
                (State::Stock, text![why_stock(settings, stock.is_some())])
            }
            (Phase::Idle, _)
                if is_attached
                    && !reason.is_empty()
                    && settings.conflict_resolution == Resolution::Stock =>
            {
                (State::Stock, reason)
            }
            (_, Some(error)) => (State::Error, error.clone()),
            (Phase::Streaming, None) => (State::Applying, reason),
            (Phase::Idle, None) if stock.is_none() => (State::Starting, text![NO_WORKER]),
            _ => (State::Starting, Text::default()),
        };
        let status = match (state, stock) {
            (State::Stock, Some(StockRow { received, applied, .. })) => {
                LeaderStatus { received, applied, ..LeaderStatus::default() }
            }
            (State::Stock, None) => LeaderStatus::default(),
            _ => slot.map(SubscriptionSlot::leader_status).unwrap_or_default(),
        };
        let failing = failing && state != State::Stock;
        Self { slot, state, reason, last_error, failing, status }
    }
}

/// Whether a publisher's position is applied and durable, and every table is READY.
pub fn has_reached(subscription: &Subscription, target: Lsn) -> bool {
    if subscription.table_sync() != TableSync::Done {
        return false;
    }
    let Progress { state, status, .. } =
        Progress::of(subscription, &Settings::load(subscription.oid));
    match state {
        // Only the leader knows when the subscriber's synchronous standbys have a commit too.
        State::Applying | State::Error => status.flushed >= target,
        // Reading the origin flushes all that had been applied before.
        State::Stock => origin::durable_progress_of(subscription.oid).max(status.applied) >= target,
        State::Disabled | State::Starting | State::Waiting => {
            origin::durable_progress_of(subscription.oid).max(status.flushed) >= target
        }
    }
}

pub const NO_WORKER: &str = "the subscription's apply worker is not running";

fn why_stock(settings: &Settings, is_running: bool) -> &'static str {
    match (is_running, settings.workers) {
        (false, _) => NO_WORKER,
        (true, 0) => "the subscription has no workers",
        (true, _) => "parallel_apply.enabled is off",
    }
}

/// The error's primary message, unless it may quote a value that the current user must not see.
pub fn error_message(subscription: &Subscription, error: &Report) -> Text {
    let state = error.sql_state();
    if CLASSES_WITHOUT_DATA.iter().any(|class| state.starts_with(class))
        || privilege::owns_subscription(subscription.oid)
    {
        return error.message.clone();
    }
    text!["error ", state, ", whose message is shown only to the subscription's owner"]
}

/// The apply worker's row of `pg_stat_subscription`.
struct StockRow {
    pid: Pid,
    received: Lsn,
    /// The worker reads a keepalive only after it has applied all that came before.
    applied: Lsn,
}

impl StockRow {
    fn read(subscription: &Subscription) -> Option<Self> {
        let [pid, received, applied] = query::rows(text![
            "SELECT pid, received_lsn - '0/0', latest_end_lsn - '0/0'
             FROM pg_stat_get_subscription(NULL)
             WHERE relid IS NULL AND leader_pid IS NULL AND subid = ",
            subscription.oid.to_u32()
        ])
        .pop()?;
        let lsn = |column| Lsn(query::number(column).unwrap_or_default());
        Some(Self {
            pid: Pid(query::number(&pid)?),
            received: lsn(&received),
            applied: lsn(&applied),
        })
    }
}
