//! What a worker does while it has nothing to apply: it looks up the rows that a busy one has
//! [named](super::scout).

use std::time::Duration;

use crate::failpoint;
use crate::pg::compat::{self, OnTimeout};
use crate::pg::storage::{self, WaitGauge};
use crate::pg::transaction::Transaction;
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{signals, xact};
use crate::shared::lookups::Lookup;
use crate::shared::pool::WorkerSlot;
use crate::shared::slot::SubscriptionSlot;
use crate::table;

/// How many rows it looks up before it sees to its own work again.
pub const LOOKUPS_AT_ONCE: usize = 4;

#[derive(Clone, Copy)]
pub struct Reader {
    pub slot: &'static SubscriptionSlot,
    pub me: &'static WorkerSlot,
}

impl Reader {
    /// Sleeps on the latch, unless there are rows to look up. Says whether there are.
    pub fn wait(self, event: WaitEvent, timeout: Duration) -> bool {
        self.me.set_spare(true);
        if self.slot.lookups.is_empty() {
            wait::wait(event, timeout);
        }
        self.me.set_spare(false);
        signals::check_for_interrupts();
        !self.slot.lookups.is_empty()
    }

    /// Looks a few up, between two transactions. An error is the busy worker's to meet.
    pub fn read_apart(self, transaction: &mut Transaction) {
        if transaction.catch(|_| self.read()).is_err() {
            transaction.abort();
        }
    }

    /// Looks a few up, in an attempt that can be redone.
    pub fn read(self) {
        let (lookups, mut gauge) = (&self.slot.lookups, WaitGauge::default());
        self.look_up(std::iter::from_fn(|| lookups.take()).take(LOOKUPS_AT_ONCE));
        lookups.count_waits(gauge.read());
    }

    /// It leaves no lock behind.
    pub fn look_up(self, lookups: impl Iterator<Item = Lookup>) {
        let is_apart = !xact::is_open();
        xact::ensure(|| {
            if is_apart {
                compat::time_transaction(OnTimeout::Yield);
            }
            for lookup in lookups {
                failpoint::may_invalidate("before_lookup");
                let (old, new, before) =
                    (lookup.values(true), lookup.values(false), storage::pages_read());
                table::prefetch(lookup.table, lookup.kind, &old, &new);
                let pages = storage::pages_read() - before;
                self.slot.lookups.count_pages(lookup.table, pages);
                self.me.pages_read_ahead.add(pages);
            }
        });
    }
}
