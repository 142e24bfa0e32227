//! Learns over a second, ordinary connection what the stream cannot tell: where the publisher's log
//! ends, and when the retention horizon may move.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use pgoutput::{Lsn, Timestamp};
use schedule::retention::{Horizon, LocalXid, Round, Stage};

use crate::pg::conflict_slot;
use crate::pg::connection::Peer;
use crate::pg::error::{Level, Report};
use crate::pg::origin::OriginId;
use crate::pg::process::{self, ExitStage};
use crate::pg::text::{Text, text};
use crate::publisher::connection::{Connection, Polled, Request};
use crate::publisher::status::{Status, StatusQuestion};
use crate::shared::retention::{PublisherPosition, WaitingFor};
use crate::shared::slot::SubscriptionSlot;
use crate::shared::view::SubscriptionView;
use crate::shared::{horizon, registry};

/// Not the subscription's name, by which the publisher and its users know the stream.
const APPLICATION_NAME: &CStr = c"parallel_apply probe";

const TIMEOUT: Duration = Duration::from_secs(15);

/// A smart shutdown waits for ordinary sessions, though not for the stream. So none lasts long.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(5);

/// The longest time between two looks at what there is to do.
const NAP: Duration = Duration::from_millis(100);
const SHORTEST_NAP: Duration = Duration::from_millis(2);

/// From the start of one round to that of the next, while local transactions move the horizon and
/// while they do not. Every row version that dies in between is in some scan's way.
const BRISK_ROUNDS: Duration = Duration::from_millis(100);
const SLOW_ROUNDS: Duration = Duration::from_millis(500);

/// Between two readings of the publisher's position, while apply is busy and while it is not.
/// The `status` view trusts none that is twice as old as the latter.
const BUSY_READINGS: Duration = Duration::from_secs(1);
const IDLE_READINGS: Duration = Duration::from_secs(2);

/// The pause after a failure grows fourfold each time, up to a limit that is high without
/// retention, since the publisher logs each refusal.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const RAREST_RETRY_FOR_RETENTION: Duration = Duration::from_secs(5);
const RAREST_RETRY: Duration = Duration::from_secs(600);

/// A clock that is behind by less only delays the horizon as much, and is not worth a warning.
const TOLERATED_SKEW: Duration = Duration::from_secs(1);

pub struct ProbeWants {
    pub wake_within: Duration,
    /// Whether to ask the walsender for a reply, so that the flushed position can move.
    pub keepalive: bool,
}

/// What keeps rounds from ending, and the details for the log.
struct Fault(WaitingFor, Text);

pub struct Probe {
    slot: &'static SubscriptionSlot,
    origin: OriginId,
    publisher_system_id: u64,
    /// Open, and between two requests.
    idle: Option<Connection>,
    request: Option<Request<StatusQuestion>>,
    /// Nothing needs doing before this, unless the round ends.
    due: Option<Instant>,
    /// When the last request ended.
    answered_at: Option<Instant>,
    /// When the last request was made, by the wall clock.
    asked_at: Timestamp,
    failures: u32,
    position: Option<PublisherPosition>,
    /// An earlier position and its time, kept until apply has passed it.
    milestone: Option<(Lsn, Timestamp)>,
    fault: Option<Fault>,
    warned_of: Option<WaitingFor>,
    round: Option<Round>,
    /// When the last round began, and with which candidate.
    last_round: Option<(Instant, LocalXid)>,
}

impl Probe {
    pub fn new(
        slot: &'static SubscriptionSlot,
        origin: OriginId,
        publisher_system_id: u64,
    ) -> Self {
        process::at_exit(ExitStage::Late, || slot.retention.report(WaitingFor::Leader, None));
        Self {
            slot,
            origin,
            publisher_system_id,
            idle: None,
            request: None,
            due: None,
            answered_at: None,
            asked_at: Timestamp::default(),
            failures: 0,
            position: None,
            milestone: None,
            fault: None,
            warned_of: None,
            round: None,
            last_round: None,
        }
    }

    /// Never waits. `peer` is the server that the stream comes from. All before `flushed` is
    /// applied and durable.
    pub fn tick(
        &mut self,
        view: &SubscriptionView,
        peer: Option<&Peer>,
        flushed: Lsn,
        all_tables_ready: bool,
        now: Instant,
    ) -> ProbeWants {
        if let Some(proven) = self.round.and_then(|round| round.conclude(flushed, all_tables_ready))
        {
            self.slot.retention.advance(proven);
            registry::wake_launcher();
            (self.round, self.due) = (None, None);
        }
        if let Some(due) = self.due.filter(|due| now < *due) {
            return ProbeWants { wake_within: due - now, keepalive: false };
        }

        horizon::pass_own(&self.slot.retention, self.origin);
        let retains = self.slot.retention.state().is_in_force();
        // After the local clock is set back, the publisher's might take as long to pass a candidate.
        self.round.take_if(|round| !retains || process::now() < round.candidate().time);
        if retains && self.request.is_none() {
            self.begin_round_if_due(view, now);
        }
        let pause = self.pause(retains);
        self.idle
            .take_if(|idle| pause > IDLE_READINGS || now - idle.opened_at() >= CONNECTION_LIFETIME);
        if self.request.is_some() {
            self.ask(view, peer, now);
        } else if self.answered_at.is_none_or(|at| now - at >= pause) {
            self.asked_at = process::now();
            self.ask(view, peer, now);
        }
        self.warn(view, retains);
        self.slot.retention.report(self.waiting_for(all_tables_ready), self.position);

        let stage = self.round.map(|round| round.stage());
        let wake_within = match &self.request {
            Some(request) => ((now - request.made_at()) / 2).clamp(SHORTEST_NAP, NAP),
            None => NAP,
        };
        self.due = Some(now + wake_within);
        let keepalive = matches!(stage, Some(Stage::Flush(position))
            if self.request.is_none() && self.slot.leader_status().received < position);
        ProbeWants { wake_within, keepalive }
    }

    fn begin_round_if_due(&mut self, view: &SubscriptionView, now: Instant) {
        if self.round.is_some() {
            return;
        }
        let xid = conflict_slot::oldest_running_xid();
        let is_due = self.last_round.is_none_or(|(began, last_xid)| {
            let period = if xid == last_xid { SLOW_ROUNDS } else { BRISK_ROUNDS };
            let limit = view.settings.max_retention_duration;
            now - began >= limit.map_or(period, |limit| period.min(limit / 4))
        });
        if is_due {
            self.round = Some(Round::begin(Horizon { xid, time: process::now() }));
            self.last_round = Some((now, xid));
        }
    }

    /// How long after one request the next is due.
    fn pause(&self, retains: bool) -> Duration {
        if let Some(earlier) = self.failures.checked_sub(1) {
            let limit = if retains { RAREST_RETRY_FOR_RETENTION } else { RAREST_RETRY };
            return FIRST_RETRY.saturating_mul(4_u32.saturating_pow(earlier)).min(limit);
        }
        match self.round.filter(|_| self.fault.is_none()).map(|round| round.stage()) {
            Some(Stage::Begun) => Duration::ZERO,
            Some(Stage::Clock | Stage::Transactions(_)) => NAP,
            _ if retains || !self.is_caught_up() => BUSY_READINGS,
            _ => IDLE_READINGS,
        }
    }

    fn is_caught_up(&self) -> bool {
        let status = self.slot.leader_status();
        status.oldest_pending.is_none()
            && self.position.is_some_and(|position| position.lsn == status.received)
    }

    fn ask(&mut self, view: &SubscriptionView, peer: Option<&Peer>, now: Instant) {
        let fault = match self.poll(view, peer, now) {
            Ok(None) => return,
            Ok(Some(answer)) if answer.system_id == self.publisher_system_id => {
                (self.answered_at, self.failures) = (Some(now), 0);
                self.note_position(view, &answer);
                self.fault = self.take_in(&answer).err();
                return;
            }
            Ok(Some(answer)) => {
                let detail = text![
                    "The stream comes from system ",
                    self.publisher_system_id,
                    ", but the second connection reached system ",
                    answer.system_id,
                    "."
                ];
                Fault(WaitingFor::SameSystem, detail)
            }
            Err(error) => {
                Fault(WaitingFor::Connection, text!["The second connection failed: ", error])
            }
        };
        self.idle = None;
        (self.answered_at, self.failures) = (Some(now), self.failures.saturating_add(1));
        // One failure may be a session that was ended, or the stream's own end seen early.
        if self.failures > 1 {
            (self.fault, self.position) = (Some(fault), None);
        }
    }

    /// Makes a request unless one is pending, and takes it as far as it will go.
    fn poll(
        &mut self,
        view: &SubscriptionView,
        peer: Option<&Peer>,
        now: Instant,
    ) -> Result<Option<Status>, Text> {
        let request = match self.request.take() {
            Some(pending) => pending,
            None => {
                let open = || Connection::open(&view.subscription, APPLICATION_NAME, peer, now);
                self.idle.take().map_or_else(open, Ok)?.ask(StatusQuestion, TIMEOUT, now)
            }
        };
        match request.poll(now)? {
            Polled::Pending(request) => {
                self.request = Some(request);
                Ok(None)
            }
            Polled::Answered(connection, status) => {
                self.idle = Some(connection);
                Ok(Some(status))
            }
        }
    }

    fn note_position(&mut self, view: &SubscriptionView, answer: &Status) {
        let (lsn, read_at) = (answer.position, process::now());
        let applied = self.slot.leader_status().applied;
        let passed = self.milestone.take_if(|(milestone, _)| *milestone <= applied);
        self.milestone.get_or_insert((lsn, read_at));
        let applied_as_of = passed.map(|(_, time)| time).or_else(|| self.position?.applied_as_of);
        let awaits_flush = !answer.is_standby
            && options::lists_standby(&answer.awaited_standbys, view.subscription.name.as_bytes());
        self.position = Some(PublisherPosition { lsn, read_at, applied_as_of, awaits_flush });
    }

    fn take_in(&mut self, answer: &Status) -> Result<(), Fault> {
        if answer.is_standby {
            let detail = "A standby does not know which transactions its primary is committing.";
            return Err(Fault(WaitingFor::Primary, text![detail]));
        }
        let sample = answer.sample.ok_or_else(|| {
            Fault(WaitingFor::NewerPublisher, text!["The publisher is older than PostgreSQL 13."])
        })?;
        if let Some(round) = &mut self.round {
            round.observe(sample);
        }
        let skew = self.asked_at.since(sample.clock);
        if skew > TOLERATED_SKEW {
            let millis = skew.as_millis().to_string();
            let detail = text!["The publisher's clock is at least ", millis, " ms behind."];
            return Err(Fault(WaitingFor::Clock, detail));
        }
        Ok(())
    }

    /// Logs a fault once. Without retention none is worth a word.
    fn warn(&mut self, view: &SubscriptionView, retains: bool) {
        let fault = self.fault.as_ref().filter(|_| retains);
        let previous = std::mem::replace(&mut self.warned_of, fault.map(|fault| fault.0));
        let Some(Fault(cause, detail)) = fault.filter(|fault| previous != Some(fault.0)) else {
            return;
        };
        let message = text![
            "retention of dead tuples for subscription \"",
            view.subscription.name,
            "\" is waiting for ",
            cause.name()
        ];
        Report::unfit(message).detail(detail).hint(cause.hint()).log(Level::Warning);
    }

    fn waiting_for(&self, all_tables_ready: bool) -> WaitingFor {
        if let Some(Fault(cause, _)) = self.fault {
            return cause;
        }
        match self.round.map(|round| round.stage()) {
            None => WaitingFor::NextRound,
            Some(Stage::Begun) => WaitingFor::Answer,
            Some(Stage::Clock) => WaitingFor::Clock,
            Some(Stage::Transactions(_)) => WaitingFor::PublisherTransactions,
            Some(Stage::Flush(_)) if all_tables_ready => WaitingFor::Apply,
            Some(Stage::Flush(_)) => WaitingFor::TableSync,
        }
    }
}
