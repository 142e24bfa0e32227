//! Sleeping on the process's latch.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_long};
use std::ptr::null_mut;
use std::time::Duration;

use super::socket::Socket;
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
    RowLock,
    WaitForLsn,
    Publisher,
    Verify,
    Replay,
    CopyData,
    CopyQueue,
    CopyRows,
    CopyIndexLock,
    CopyPair,
    ClockSkew,
}

thread_local! {
    static EVENT_IDS: [Cell<u32>; WaitEvent::ClockSkew as usize + 1] = Default::default();
    static WAITS: Cell<u64> = const { Cell::new(0) };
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
            Self::RowLock => c"ParallelApplyRowLock",
            Self::WaitForLsn => c"ParallelApplyWaitForLsn",
            Self::Publisher => c"ParallelApplyPublisher",
            Self::Verify => c"ParallelApplyVerify",
            Self::Replay => c"ParallelApplyReplay",
            Self::CopyData => c"ParallelApplyCopyData",
            Self::CopyQueue => c"ParallelApplyCopyQueue",
            Self::CopyRows => c"ParallelApplyCopyRows",
            Self::CopyIndexLock => c"ParallelApplyCopyIndexLock",
            Self::CopyPair => c"ParallelApplyCopyPair",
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

/// Sleeps until the latch is set or the time is up, and then acts on interrupts. Callers test
/// their condition in a loop around it.
pub fn wait(event: WaitEvent, timeout: Duration) {
    const EVENTS: u32 = sys::WL_LATCH_SET | sys::WL_TIMEOUT | sys::WL_EXIT_ON_PM_DEATH;
    // SAFETY: the latch is this process's own.
    unsafe { sys::WaitLatch(sys::MyLatch, EVENTS as c_int, millis(timeout), event.id()) };
    after_waking();
}

/// As [`wait`], but also until `socket` has data or, with `for_room`, can take more.
pub fn wait_for_socket(event: WaitEvent, timeout: Duration, socket: Socket, for_room: bool) {
    let events = sys::WL_LATCH_SET | sys::WL_TIMEOUT | sys::WL_EXIT_ON_PM_DEATH;
    let events = events | sys::WL_SOCKET_READABLE;
    let events = (events | if for_room { sys::WL_SOCKET_WRITEABLE } else { 0 }) as c_int;
    // SAFETY: the latch is this process's own.
    unsafe { sys::WaitLatchOrSocket(sys::MyLatch, events, socket.0, millis(timeout), event.id()) };
    after_waking();
}

/// Waits for one socket again and again, without setting the wait up anew each time.
#[derive(Default)]
pub struct Sleeper(Option<(Socket, *mut sys::WaitEventSet)>);

impl Sleeper {
    /// As [`wait`], but also until `socket` has data.
    pub fn wait_or_read(&mut self, event: WaitEvent, timeout: Duration, socket: Socket) {
        // SAFETY: the set has room for the three events, and lasts as long as the process.
        unsafe {
            let (known, set) = *self.0.get_or_insert_with(|| {
                let (set, none) = (compat::new_wait_event_set(3), sys::PGINVALID_SOCKET);
                sys::AddWaitEventToSet(set, sys::WL_LATCH_SET, none, sys::MyLatch, null_mut());
                sys::AddWaitEventToSet(set, sys::WL_EXIT_ON_PM_DEATH, none, null_mut(), null_mut());
                sys::AddWaitEventToSet(
                    set,
                    sys::WL_SOCKET_READABLE,
                    socket.0,
                    null_mut(),
                    null_mut(),
                );
                (socket, set)
            });
            assert_eq!(known, socket, "a connection keeps its socket");
            sys::WaitEventSetWait(
                set,
                millis(timeout),
                &mut sys::WaitEvent::default(),
                1,
                event.id(),
            );
        }
        after_waking();
    }
}

fn millis(timeout: Duration) -> c_long {
    timeout.as_micros().div_ceil(1000).min(i32::MAX as u128) as c_long
}

/// How often this process has waited here.
pub(super) fn count() -> u64 {
    WAITS.get()
}

fn after_waking() {
    WAITS.set(count() + 1);
    // SAFETY: the latch is this process's own.
    unsafe { sys::ResetLatch(sys::MyLatch) };
    signals::check_for_interrupts();
}
