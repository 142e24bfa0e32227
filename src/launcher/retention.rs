//! Starts and stops retention, and keeps the least horizon as the conflict slot's `xmin`.

use std::time::{Duration, Instant};

use hashbrown::HashMap;
use pgoutput::Timestamp;
use schedule::failure::{self, Response, Stage};
use schedule::retention::{Horizon, LocalXid};

use super::subscriptions::{Retaining, Subscriptions};
use crate::pg::conflict_slot::{self, ConflictSlot, Found};
use crate::pg::error::{self, Level, Report};
use crate::pg::text::{Text, text};
use crate::pg::{context, process, xact};
use crate::shared::horizon::Keeping;
use crate::shared::retention::{RetentionState, WaitingFor};
use crate::shared::{registry, rewrites};

const RETRY: Duration = Duration::from_secs(1);

/// The age at which a horizon is first warned of, and the longest time between two warnings.
const FIRST_WARNING: Duration = Duration::from_secs(30);
const RAREST_WARNING: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct ConflictSlotKeeper {
    subscriptions: Subscriptions,
    slot: Option<ConflictSlot>,
    /// The last error, which is not logged again, and when it happened.
    failure: Option<(Text, Instant)>,
    /// By subscription slot, the age at which a horizon that is stuck is next warned of.
    next_warnings: HashMap<usize, Duration>,
}

impl ConflictSlotKeeper {
    /// Raises no error but a cancel, since the launcher has leaders to start whatever happens here.
    pub fn tick(&mut self) {
        if self.failure.as_ref().is_some_and(|(_, failed_at)| failed_at.elapsed() < RETRY) {
            return;
        }
        // Outside a transaction nothing else frees what an error leaves, and one may come every second.
        let outcome = error::catch(|| self.subscriptions.refresh())
            .and_then(|()| context::with_scratch_memory(|| error::catch(|| self.keep())));
        match outcome {
            Ok(()) => self.failure = None,
            Err(error) => {
                xact::abort();
                if failure::respond(error.kind(), Stage::Upkeep) != Response::TryLater {
                    error.raise();
                }
                self.fail(*error);
            }
        }
    }

    fn keep(&mut self) {
        let Some(retaining) = self.subscriptions.retaining() else { return };
        forget_rewrites(retaining);
        if retaining.is_empty() {
            return remove(self.slot.take());
        }
        let slot = self.slot.get_or_insert_with(|| acquire(retaining));

        let keeping = Keeping::begin();
        for subscription in retaining {
            review(subscription, slot, process::now());
            warn_if_stuck(subscription, &mut self.next_warnings);
        }
        if !keeping.follow_horizons() {
            slot.lift();
        }
        // Workers are not to wait for the disk.
        drop(keeping);
        slot.record();
    }

    fn fail(&mut self, error: Report) {
        let holds_xmin = conflict_slot::find() == Found::Ours { has_xmin: true };
        for subscription in self.subscriptions.retaining().unwrap_or_default() {
            subscription.slot.retention.lose_conflict_slot(holds_xmin);
        }
        if self.failure.as_ref().is_none_or(|(message, _)| *message != error.message) {
            let message =
                text!["could not maintain replication slot \"", conflict_slot::NAME, "\": "];
            let mut warning = Report { message: text![message, error.message], ..error.clone() };
            if warning.hint.is_empty() && self.slot.is_none() {
                warning = warning.hint(WaitingFor::ConflictSlot.hint());
            }
            warning.detail("Retention of dead tuples depends on it.").log(Level::Warning);
        }
        self.failure = Some((error.message, Instant::now()));
    }
}

/// Once a horizon has passed a rewrite, all changes still to come are later than that.
fn forget_rewrites(retaining: &[Retaining]) {
    let horizon =
        |it: &Retaining| it.slot.retention.horizon().and_then(|xid| xact::full_id(LocalXid(xid)));
    rewrites::forget_before(
        retaining.iter().map(|it| horizon(it).unwrap_or(0)).min().unwrap_or(u64::MAX),
    );
}

/// Takes the slot over from an earlier launcher, or makes it.
fn acquire(retaining: &[Retaining]) -> ConflictSlot {
    let found = conflict_slot::find();
    let slot = ConflictSlot::acquire();
    match found {
        // All retention had stopped, and a restart of the server is no reason to resume.
        Found::Ours { has_xmin: false } => {
            retaining.iter().for_each(|subscription| subscription.slot.retention.stay_stopped());
        }
        Found::Nothing => log_slot("created"),
        _ => {}
    }
    slot
}

fn remove(held: Option<ConflictSlot>) {
    let left_over = || matches!(conflict_slot::find(), Found::Ours { .. });
    if let Some(slot) = held.or_else(|| left_over().then(ConflictSlot::acquire)) {
        slot.remove();
        log_slot("dropped");
    }
}

fn log_slot(verb: &str) {
    let message = text!["parallel_apply ", verb, " replication slot \"", conflict_slot::NAME, "\""];
    Report::plain(message).log(Level::Log);
}

/// Starts, stops or resumes one subscription's retention, if it is time to.
fn review(subscription: &Retaining, slot: &mut ConflictSlot, now: Timestamp) {
    let retention = &subscription.slot.retention;
    let is_too_old = |time| subscription.limit.is_some_and(|limit| now.since(time) > limit);
    let is_kept = |xid: LocalXid| slot.xmin().is_some_and(|xmin| !xid.precedes(xmin));
    let verb = match retention.state() {
        RetentionState::Active(horizon) if is_too_old(horizon.time) => return stop(subscription),
        // It is not kept if the slot was dropped while no launcher held it.
        RetentionState::Active(horizon) if is_kept(horizon.xid) => return,
        RetentionState::Stopped { proven }
            if subscription.limit.is_some() && proven.is_none_or(is_too_old) =>
        {
            return;
        }
        RetentionState::Stopped { .. } => "resumed",
        _ => "started",
    };
    let horizon = Horizon { xid: slot.protect(), time: process::now() };
    retention.start(horizon);
    Report::plain(announcement(subscription, verb)).log(Level::Log);
}

fn stop(subscription: &Retaining) {
    let retention = &subscription.slot.retention;
    let waiting_for = retention.status().waiting_for.unwrap_or_default();
    retention.stop();
    Report::plain(announcement(subscription, "stopped"))
        .detail(text![
            "The horizon grew older than \"max_retention_duration\" while waiting for ",
            waiting_for.name(),
            ". Until retention resumes, an update of a deleted row is taken for update_missing."
        ])
        .hint(waiting_for.hint())
        .log(Level::Warning);
}

fn announcement(subscription: &Retaining, verb: &str) -> Text {
    text![
        "parallel_apply has ",
        verb,
        " retaining dead tuples for subscription \"",
        subscription.name,
        "\""
    ]
}

fn warn_if_stuck(subscription: &Retaining, next_warnings: &mut HashMap<usize, Duration>) {
    let (status, index) =
        (subscription.slot.retention.status(), registry::index_of(subscription.slot));
    let Some(age) = status.age.filter(|age| *age >= FIRST_WARNING) else {
        next_warnings.remove(&index);
        return;
    };
    let next = next_warnings.entry(index).or_default();
    if age < *next {
        return;
    }
    *next = age + age.min(RAREST_WARNING);
    let waiting_for = status.waiting_for.unwrap_or_default();
    let message =
        text!["retention of dead tuples for subscription \"", subscription.name, "\" is stalled"];
    Report::plain(message)
        .detail(text![
            "Its horizon is ",
            age.as_secs(),
            " seconds old, and holds back vacuum in all databases. It is waiting for ",
            waiting_for.name(),
            "."
        ])
        .hint(waiting_for.hint())
        .log(Level::Warning);
}
