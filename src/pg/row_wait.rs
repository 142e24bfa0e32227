//! Waiting for a row without joining a lock's queue, as [`Patience`] explains.

use std::cell::Cell;
use std::time::Duration;

use schedule::{CommitOrder, Patience};

use super::SqlState;
use super::error::Report;
use super::wait::{self, WaitEvent};

const PAUSE: Duration = Duration::from_millis(1);

thread_local! {
    static PATIENCE: Cell<Option<(Patience, &'static CommitOrder)>> = const { Cell::new(None) };
}

/// With `None`, rows are waited for as in any other process.
pub fn set_patience(patience: Option<(Patience, &'static CommitOrder)>) {
    PATIENCE.set(patience);
}

/// If not, whoever finds a row taken is to [`pause`], and try again.
#[inline]
pub(super) fn may_queue() -> bool {
    PATIENCE.get().is_none()
}

/// Raises an error once the patience has run out.
pub(super) fn pause() {
    let (mut patience, order) = PATIENCE.get().expect("a process that may queue does so");
    if !patience.lasts(order) {
        let message = "another transaction holds a row that the group needs";
        Report::new(SqlState::ERRCODE_LOCK_NOT_AVAILABLE, message).raise();
    }
    PATIENCE.set(Some((patience, order)));
    wait::wait(WaitEvent::RowLock, PAUSE);
}
