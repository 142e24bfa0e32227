//! Sleeping on the process's latch.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_long};
use std::time::Duration;

use super::{compat, signals, sys};

/// Shown as `wait_event` on PostgreSQL 17 and later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitEvent {
    LauncherMain,
    HostMain,
    HostDrain,
    HostShutdown,
    LeaderMain,
    LeaderGather,
    WorkerMain,
    WorkerInput,
    Dependency,
    CommitOrder,
    WaitForLsn,
    ClockSkew,
}

thread_local! {
    static EVENT_IDS: [Cell<u32>; WaitEvent::ClockSkew as usize + 1] = Default::default();
}

impl WaitEvent {
    fn name(self) -> &'static CStr {
        match self {
            Self::LauncherMain => c"ParallelApplyLauncherMain",
            Self::HostMain => c"ParallelApplyHostMain",
            Self::HostDrain => c"ParallelApplyHostDrain",
            Self::HostShutdown => c"ParallelApplyHostShutdown",
            Self::LeaderMain => c"ParallelApplyLeaderMain",
            Self::LeaderGather => c"ParallelApplyLeaderGather",
            Self::WorkerMain => c"ParallelApplyWorkerMain",
            Self::WorkerInput => c"ParallelApplyWorkerInput",
            Self::Dependency => c"ParallelApplyDependency",
            Self::CommitOrder => c"ParallelApplyCommitOrder",
            Self::WaitForLsn => c"ParallelApplyWaitForLsn",
            Self::ClockSkew => c"ParallelApplyClockSkew",
        }
    }

    fn id(self) -> u32 {
        EVENT_IDS.with(|ids| {
            let id = &ids[self as usize];
            if id.get() == 0 {
                id.set(compat::new_wait_event(self.name()));
            }
            id.get()
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socket(pub(super) sys::pgsocket);

/// Sleeps until the latch is set or the time is up, and then acts on interrupts. Callers test
/// their condition in a loop around it.
pub fn wait(event: WaitEvent, timeout: Duration) {
    wait_or_read(event, timeout, None);
}

/// As [`wait`], but also until `socket` has data.
pub fn wait_or_read(event: WaitEvent, timeout: Duration, socket: Option<Socket>) {
    const EVENTS: u32 = sys::WL_LATCH_SET | sys::WL_TIMEOUT | sys::WL_EXIT_ON_PM_DEATH;
    let millis = timeout.as_micros().div_ceil(1000).min(i32::MAX as u128) as c_long;
    // SAFETY: the latch is this process's own.
    unsafe {
        match socket {
            Some(Socket(socket)) => {
                let events = (EVENTS | sys::WL_SOCKET_READABLE) as c_int;
                sys::WaitLatchOrSocket(sys::MyLatch, events, socket, millis, event.id())
            }
            None => sys::WaitLatch(sys::MyLatch, EVENTS as c_int, millis, event.id()),
        };
        sys::ResetLatch(sys::MyLatch);
    }
    signals::check_for_interrupts();
}
