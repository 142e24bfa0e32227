//! Moves horizons without asking the publisher, and has the conflict slot follow the least of them.

use schedule::retention::{Horizon, LocalXid};

use super::registry;
use super::retention::{Retention, RetentionState};
use crate::pg::origin::{self, OriginId};
use crate::pg::shmem::{SharedGuard, SharedMutex, SharedSlice};
use crate::pg::{catalog_commits, conflict_slot, process, xact};

static KEEPING: SharedSlice<SharedMutex<()>> = SharedSlice::new(c"parallel_apply horizon", || 1);

pub(super) fn reserve() {
    KEEPING.reserve();
    catalog_commits::watch(|| horizons().next().is_some());
}

/// The right to change the conflict slot's `xmin`, and to start or stop retention. So the slot never
/// passes a horizon that is just being started.
pub struct Keeping(#[expect(dead_code, reason = "it is only held")] SharedGuard<'static, ()>);

impl Keeping {
    pub fn begin() -> Self {
        Self(KEEPING.get()[0].lock())
    }

    /// Moves the conflict slot up to the least horizon, and says whether there is any.
    pub fn follow_horizons(&self) -> bool {
        horizons().reduce(LocalXid::older).map(conflict_slot::advance).is_some()
    }
}

/// Moves a horizon past all that cannot be in conflict with the subscription that writes as `own`.
pub fn pass_own(retention: &Retention, own: OriginId) {
    if retention.horizon().is_none() {
        return;
    }
    let keeping = Keeping::begin();
    let RetentionState::Active(horizon) = retention.state() else { return };
    let is_foreign = |xid| match origin::commit_of(xid) {
        Some((_, origin)) => origin != own && !catalog_commits::includes(xid),
        None => !xact::has_aborted(xid),
    };
    let oldest_running = Horizon { xid: conflict_slot::oldest_running_xid(), time: process::now() };
    let passed = horizon.past(oldest_running, is_foreign);
    if passed != horizon {
        retention.advance(passed);
        keeping.follow_horizons();
    }
}

fn horizons() -> impl Iterator<Item = LocalXid> {
    registry::slots().iter().filter_map(|slot| slot.retention.horizon()).map(LocalXid)
}
