//! Starts and stops retention, and keeps the least horizon as the conflict slot's `xmin`.

use std::time::{Duration, Instant};

use hashbrown::HashMap;
use pgoutput::Timestamp;
use schedule::failure::{self, Response, Stage};
use schedule::retention::{Horizon, LocalXid};

use super::roster::{Retainer, Roster};
use crate::pg::conflict_slot::{self, ConflictSlot, Found};
use crate::pg::error::{self, Level, Report};
use crate::pg::text::{Text, text};
use crate::pg::{process, xact};
use crate::shared::retention::{Standing, WaitingFor};

const RETRY: Duration = Duration::from_secs(1);

/// The age at which a horizon is first warned of, and the longest time between two warnings.
const FIRST_WARNING: Duration = Duration::from_secs(30);
const RAREST_WARNING: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Keeper {
    roster: Roster,
    slot: Option<ConflictSlot>,
    /// The last error, which is not logged again, and when it happened.
    failure: Option<(Text, Instant)>,
    /// By registry slot, the age at which a horizon that is stuck is next warned of.
    next_warnings: HashMap<usize, Duration>,
}

impl Keeper {
    /// Raises no error but a cancel, since the launcher has leaders to start whatever happens here.
    pub fn tick(&mut self) {
        if self.failure.as_ref().is_some_and(|(_, failed_at)| failed_at.elapsed() < RETRY) {
            return;
        }
        // Outside a transaction nothing else frees what an error leaves, and one may come every second.
        let outcome = error::catch(|| self.roster.refresh())
            .and_then(|()| xact::with_scratch_memory(|| error::catch(|| self.keep())));
        match outcome {
            Ok(()) => self.failure = None,
            Err(error) => {
                xact::abort();
                if failure::respond(error.kind(), Stage::Final) == Response::Restart {
                    error.raise();
                }
                self.fail(*error);
            }
        }
    }

    fn keep(&mut self) {
        let Some(retainers) = self.roster.retainers() else { return };
        if retainers.is_empty() {
            return remove(self.slot.take());
        }
        let slot = self.slot.get_or_insert_with(|| take_up(retainers));

        for retainer in retainers {
            review(retainer, slot, process::now());
            warn_if_stuck(retainer, &mut self.next_warnings);
        }
        let horizons = retainers.iter().filter_map(|retainer| retainer.slot.retention.horizon());
        match horizons.map(LocalXid).reduce(LocalXid::older) {
            Some(least) => slot.advance(least),
            None => slot.lift(),
        }
    }

    fn fail(&mut self, error: Report) {
        let is_protected = conflict_slot::find() == Found::Ours { has_xmin: true };
        for retainer in self.roster.retainers().unwrap_or_default() {
            retainer.slot.retention.update(|standing| match standing {
                Standing::Active(_) if is_protected => standing,
                Standing::Stopped { .. } => standing,
                _ => Standing::Unprotected,
            });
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

/// Takes the slot over from an earlier launcher, or makes it.
fn take_up(retainers: &[Retainer]) -> ConflictSlot {
    let found = conflict_slot::find();
    let slot = ConflictSlot::acquire();
    match found {
        // All retention had stopped, and a restart of the server is no reason to resume.
        Found::Ours { has_xmin: false } => {
            for retainer in retainers {
                retainer.slot.retention.update(|standing| match standing {
                    Standing::Starting => Standing::Stopped { proven: None },
                    other => other,
                });
            }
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
fn review(retainer: &Retainer, slot: &mut ConflictSlot, now: Timestamp) {
    let retention = &retainer.slot.retention;
    let is_too_old = |time| retainer.limit.is_some_and(|limit| now.since(time) > limit);
    let is_kept = |xid: LocalXid| slot.xmin().is_some_and(|xmin| !xid.precedes(xmin));
    let verb = match retention.standing() {
        Standing::Active(horizon) if is_too_old(horizon.time) => return stop(retainer),
        // It is not kept if the slot was dropped while no launcher held it.
        Standing::Active(horizon) if is_kept(horizon.xid) => return,
        Standing::Stopped { proven }
            if retainer.limit.is_some() && proven.is_none_or(is_too_old) =>
        {
            return;
        }
        Standing::Stopped { .. } => "resumed",
        _ => "started",
    };
    let horizon = Horizon { xid: slot.protect(), time: process::now() };
    retention.update(|_| Standing::Active(horizon));
    Report::plain(announcement(retainer, verb)).log(Level::Log);
}

fn stop(retainer: &Retainer) {
    let retention = &retainer.slot.retention;
    let waiting_for = retention.status().waiting_for.unwrap_or_default();
    retention.update(|_| Standing::Stopped { proven: None });
    Report::plain(announcement(retainer, "stopped"))
        .detail(text![
            "The horizon grew older than \"max_retention_duration\" while waiting for ",
            waiting_for.name(),
            ". Until retention resumes, an update of a deleted row is taken for update_missing."
        ])
        .hint(waiting_for.hint())
        .log(Level::Warning);
}

fn announcement(retainer: &Retainer, verb: &str) -> Text {
    text![
        "parallel_apply has ",
        verb,
        " retaining dead tuples for subscription \"",
        retainer.name,
        "\""
    ]
}

fn warn_if_stuck(retainer: &Retainer, next_warnings: &mut HashMap<usize, Duration>) {
    let status = retainer.slot.retention.status();
    let Some(age) = status.age.filter(|age| *age >= FIRST_WARNING) else {
        next_warnings.remove(&retainer.slot.index());
        return;
    };
    let next = next_warnings.entry(retainer.slot.index()).or_default();
    if age < *next {
        return;
    }
    *next = age + age.min(RAREST_WARNING);
    let waiting_for = status.waiting_for.unwrap_or_default();
    let message =
        text!["retention of dead tuples for subscription \"", retainer.name, "\" is stalled"];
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
