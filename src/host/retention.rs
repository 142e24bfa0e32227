//! Holds `last_update_wins` back until deleted rows are being kept.

use std::time::{Duration, Instant};

use schedule::resolution::Resolution;

use crate::pg::error::Report;
use crate::pg::subscription::Subscription;
use crate::pg::wait::{self, WaitEvent};
use crate::settings::Settings;
use crate::shared::registry;
use crate::shared::retention::{RetentionState, WaitingFor};

/// Long enough for a launcher that has died to come back.
const PATIENCE: Duration = Duration::from_secs(3);
const NAP: Duration = Duration::from_millis(20);

/// Why the subscription must not be applied yet, if the launcher does not soon start its retention.
///
/// Retention that has stalled or stopped is no obstacle: only applying can get it going again.
pub fn obstacle(subscription: &Subscription, settings: &Settings) -> Option<Report> {
    if settings.conflict_resolution != Resolution::LastUpdateWins {
        return None;
    }
    let began = Instant::now();
    loop {
        let slot = registry::find(subscription.oid);
        match slot.map_or(RetentionState::Off, |slot| slot.retention.state()) {
            RetentionState::Active(_) | RetentionState::Stopped { .. } => return None,
            RetentionState::Unprotected => {
                let problem =
                    Report::unfit("there is no replication slot for retaining dead tuples");
                return Some(problem.hint(WaitingFor::ConflictSlot.hint()));
            }
            RetentionState::Off | RetentionState::Starting if began.elapsed() > PATIENCE => {
                let problem = Report::unfit("retention of dead tuples has not started");
                return Some(problem.hint("Check that the parallel_apply launcher is running."));
            }
            RetentionState::Off | RetentionState::Starting => {
                registry::wake_launcher();
                wait::wait(WaitEvent::HostMain, NAP);
            }
        }
    }
}
