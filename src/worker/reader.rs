//! What a worker does while it has nothing to apply: it looks up the rows that a busy one has
//! [named](super::scout).

use std::time::Duration;

use crate::failpoint;
use crate::pg::compat::{self, OnTimeout};
use crate::pg::storage::{self, WaitGauge};
use crate::pg::transaction::Transaction;
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{signals, xact};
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

    /// Looks a few up, in an attempt that can be redone. It leaves no lock behind.
    pub fn read(self) {
        let (lookups, is_apart) = (&self.slot.lookups, !xact::is_open());
        let (mut gauge, pages) = (WaitGauge::default(), storage::pages_read());
        xact::ensure(|| {
            if is_apart {
                compat::time_transaction(OnTimeout::Yield);
            }
            for lookup in std::iter::from_fn(|| lookups.take()).take(LOOKUPS_AT_ONCE) {
                failpoint::may_invalidate("before_lookup");
                let (old, new) = (lookup.values(true), lookup.values(false));
                table::prefetch(lookup.table, lookup.kind, &old, &new);
            }
        });
        lookups.count_waits(gauge.read());
        self.me.pages_read_ahead.add(storage::pages_read() - pages);
    }
}
