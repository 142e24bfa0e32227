//! Keeps track of which subscriptions, in any database, retain dead tuples.

use std::time::Duration;

use schedule::resolution::Resolution;

use crate::pg::error::{Level, Report};
use crate::pg::invalidation::{self, SettingsVersion};
use crate::pg::subscription::{self, Listed};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, xact};
use crate::settings::Settings;
use crate::shared::registry;
use crate::shared::slot::SubscriptionSlot;

pub struct Retaining {
    pub name: Text,
    /// `max_retention_duration`.
    pub limit: Option<Duration>,
    /// It cannot be given to another subscription, since its retention is not off.
    pub slot: &'static SubscriptionSlot,
}

#[derive(Default)]
pub struct Subscriptions {
    retaining: Option<Vec<Retaining>>,
    read_at: SettingsVersion,
    /// Subscriptions that were dropped while their host still had a slot.
    dropped: Vec<Oid>,
}

impl Subscriptions {
    /// Catches up with the catalogs, unless they are locked.
    pub fn refresh(&mut self) {
        invalidation::accept();
        let mut version = self.read_at;
        if version.update() && xact::ensure(|| self.read()).is_some() {
            self.read_at = version;
        }
        self.dropped.retain(|subscription| !registry::release(*subscription));
    }

    /// `None` until the catalogs have been read once.
    pub fn retaining(&self) -> Option<&[Retaining]> {
        self.retaining.as_deref()
    }

    fn read(&mut self) -> Option<()> {
        // Taken first, so that a subscription created during the scan does not seem dropped.
        let known: Vec<Oid> =
            registry::slots().iter().filter_map(SubscriptionSlot::subscription).collect();
        let all = subscription::try_list_all()?;
        let is_dropped = |oid: &Oid| all.iter().all(|subscription| subscription.oid != *oid);
        self.dropped = known.into_iter().filter(is_dropped).collect();

        let wanted: Vec<_> = all
            .into_iter()
            .map(|subscription| (Settings::load(subscription.oid), subscription))
            .filter(|(settings, _)| retains(settings))
            .collect();
        for slot in registry::slots() {
            let owner = slot.subscription();
            if !wanted.iter().any(|(_, subscription)| Some(subscription.oid) == owner) {
                slot.retention.turn_off();
            }
        }
        self.retaining = Some(wanted.into_iter().filter_map(request_retention).collect());
        Some(())
    }
}

/// Where no round can ever run, retention would only hold vacuum back. But `last_update_wins` then
/// waits, and will need the rows when it goes on.
fn retains(settings: &Settings) -> bool {
    settings.retain_dead_tuples
        && (settings.retention_problem().is_none()
            || settings.conflict_resolution == Resolution::LastUpdateWins)
}

fn request_retention((settings, subscription): (Settings, Listed)) -> Option<Retaining> {
    let Some(slot) = registry::request_retention(subscription.oid) else {
        let message =
            text!["cannot retain dead tuples for subscription \"", subscription.name, "\""];
        Report::new(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, message)
            .detail("All parallel_apply subscription slots are in use.")
            .hint("You might need to increase \"max_logical_replication_workers\".")
            .log(Level::Warning);
        return None;
    };
    Some(Retaining { name: subscription.name, limit: settings.max_retention_duration, slot })
}
