//! Keeps track of the stock apply worker's own errors, and of when it has got past one.

use std::time::Instant;

use pgoutput::Lsn;

use crate::pg::hooks::StockWorker;
use crate::pg::process::Process;
use crate::pg::stock_failure::StockFailure;
use crate::pg::{Oid, SqlState, error_context};
use crate::shared::control::{ErrorSource, RECOVERED_AFTER};
use crate::shared::registry;

pub fn record(failure: &StockFailure) {
    if !failure.report.is(SqlState::ERRCODE_ADMIN_SHUTDOWN) {
        registry::record_stock_failure(failure, error_context::finish_lsn(&failure.report));
    }
}

/// Watches stock apply get past the error that ended an earlier worker.
pub struct Recovery {
    subscription: Oid,
    goal: Goal,
}

enum Goal {
    /// To finish the transaction at fault.
    Pass(Lsn),
    /// To read this far again, and last. A transaction that failed as it was streamed has no end yet.
    Reach(Lsn, Option<Instant>),
}

impl Recovery {
    /// `None` unless the subscription is failing.
    pub fn begin(subscription: Oid) -> Option<Self> {
        let error = registry::find(subscription)?.failure()?;
        let goal = match error.source {
            _ if error.lsn.is_valid() => Goal::Pass(error.lsn),
            ErrorSource::Stock { received } => Goal::Reach(received, None),
            ErrorSource::Session => Goal::Reach(Lsn::INVALID, None),
        };
        Some(Self { subscription, goal })
    }

    /// Call it between transactions. Says whether it is over.
    pub fn advance(&mut self, worker: StockWorker) -> bool {
        let received = worker.received();
        let is_past = match &mut self.goal {
            Goal::Pass(lsn) => received > *lsn,
            Goal::Reach(lsn, reached_at) => {
                received >= *lsn
                    && reached_at.get_or_insert_with(Instant::now).elapsed() >= RECOVERED_AFTER
            }
        };
        if is_past && let Some(slot) = registry::find(self.subscription) {
            slot.recover(Process::current().pid);
        }
        is_past
    }
}
