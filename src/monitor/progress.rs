//! Who applies a subscription now, and how far it has got.

use pgoutput::{Lsn, Timestamp};
use schedule::resolution::Resolution;

use super::culprit::Culprit;
use crate::pg::error::Report;
use crate::pg::process::Pid;
use crate::pg::subscription::{Subscription, TableSync};
use crate::pg::text::{Text, text};
use crate::pg::{origin, privilege, query, xact};
use crate::settings::Settings;
use crate::shared::control::{ErrorSource, LastError, Phase};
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
    /// Whether stock apply has the subscription, failing or not, or will once it is enabled.
    pub is_stock: bool,
    pub last_error: Option<LastError>,
    /// Whether apply has yet to get past `last_error`.
    pub failing: bool,
    /// Under stock apply, only `received`, `applied` and `last_message` are known.
    pub status: LeaderStatus,
}

impl Progress {
    pub fn of(subscription: &Subscription, settings: &Settings) -> Self {
        let mut progress = Self::apart_from_errors(subscription, settings);
        if let Some(error) = progress.failure().filter(|_| progress.state != State::Waiting) {
            let report = error.report.get();
            progress.reason = error_message(subscription, &report);
            if let Some(culprit) = Culprit::of(&report) {
                progress.reason.push(&text![" ", culprit.describe()]);
            }
            if progress.state != State::Disabled {
                progress.state = State::Error;
            }
        }
        progress
    }

    /// Its state says who has the subscription, and so is never [`State::Error`].
    fn apart_from_errors(subscription: &Subscription, settings: &Settings) -> Self {
        // Read first: if no leader has written to the row by later on, none had by now.
        let stock = StockRow::read(subscription);
        let slot = registry::find(subscription.oid);
        let SessionStatus { phase, reason, last_error, failing, last_host } =
            slot.map(SubscriptionSlot::session_status).unwrap_or_default();
        let stock = stock.filter(|row| last_host.is_none_or(|host| host.pid != row.pid));
        let is_attached = stock.is_some() && slot.is_some_and(|slot| slot.host().is_some());

        let (state, reason) = match phase {
            _ if !subscription.enabled => (State::Disabled, Text::default()),
            _ if xact::is_in_recovery() => (State::Waiting, text!["the server is in recovery"]),
            Phase::Waiting => (State::Waiting, reason),
            Phase::Idle if !settings.wants_extension() => {
                (State::Stock, text![why_stock(settings, stock.is_some())])
            }
            Phase::Idle
                if is_attached
                    && !reason.is_empty()
                    && settings.conflict_resolution == Resolution::Stock =>
            {
                (State::Stock, reason)
            }
            Phase::Streaming => (State::Applying, reason),
            Phase::Idle if stock.is_none() => (State::Starting, text![NO_WORKER]),
            _ => (State::Starting, Text::default()),
        };
        let mut status = slot.map(SubscriptionSlot::leader_status).unwrap_or_default();
        status.last_message = status.last_message.max(stock.and_then(|row| row.last_message));
        if state == State::Stock {
            let (received, applied) =
                stock.map(|row| (row.received, row.applied)).unwrap_or_default();
            let last_message = status.last_message;
            status = LeaderStatus { received, applied, last_message, ..LeaderStatus::default() };
        }
        let is_stock =
            state == State::Stock || state == State::Disabled && !settings.wants_extension();
        Self { slot, state, reason, is_stock, last_error, failing, status }
    }

    /// The last error, if apply has yet to get past it.
    pub fn failure(&self) -> Option<LastError> {
        self.last_error.filter(|_| self.failing)
    }
}

/// Whether a publisher's position is applied and durable, and every table is READY.
pub fn has_reached(subscription: &Subscription, target: Lsn) -> bool {
    if subscription.table_sync() != TableSync::Done {
        return false;
    }
    let progress = Progress::apart_from_errors(subscription, &Settings::load(subscription.oid));
    let session_failed = progress.failure().is_some_and(|last| last.source == ErrorSource::Session);
    let Progress { state, status, .. } = progress;
    match state {
        // Only the leader knows when the subscriber's synchronous standbys have a commit too.
        State::Applying | State::Error => status.flushed >= target,
        State::Starting if session_failed => status.flushed >= target,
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
    match CLASSES_WITHOUT_DATA.iter().any(|class| state.starts_with(class)) {
        true => error.message.clone(),
        false => message_for_owner(subscription, error),
    }
}

/// The error's primary message for the subscription's owner, and its SQLSTATE for all others.
pub fn message_for_owner(subscription: &Subscription, error: &Report) -> Text {
    if privilege::owns_subscription(subscription.oid) {
        return error.message.clone();
    }
    text!["error ", error.sql_state(), ", whose message is shown only to the subscription's owner"]
}

/// The apply worker's row of `pg_stat_subscription`.
#[derive(Clone, Copy)]
struct StockRow {
    pid: Pid,
    received: Lsn,
    /// The worker reads a keepalive only after it has applied all that came before.
    applied: Lsn,
    last_message: Option<Timestamp>,
}

impl StockRow {
    fn read(subscription: &Subscription) -> Option<Self> {
        // Until the first message, the time is that of the worker's start.
        let [pid, received, applied, last_message] = query::rows(text![
            "SELECT pid, received_lsn - '0/0', latest_end_lsn - '0/0',
                    CASE WHEN received_lsn IS NOT NULL THEN
                        (extract(epoch FROM last_msg_receipt_time - '2000-01-01 00:00+00'::timestamptz)
                         * 1000000)::int8
                    END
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
            last_message: query::number(&last_message).map(Timestamp),
        })
    }
}
