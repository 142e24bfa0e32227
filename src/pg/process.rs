//! Background workers: starting, finding, waking and ending them.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pgoutput::Timestamp;

use super::text::Text;
use super::{Oid, sys};

/// Exports `$main(argument: u64)` as the entry point `$symbol` of a background worker.
macro_rules! entry_point {
    ($symbol:ident, $main:path) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $symbol(argument: pgrx::pg_sys::Datum) {
            // SAFETY: the postmaster's C code is the caller, and this frame owns nothing.
            unsafe { $crate::pg::error::boundary(|| $main(argument.value() as u64)) }
        }
    };
}
pub(crate) use entry_point;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pid(pub i32);

/// A server process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: Pid,
    /// The index of its PGPROC.
    number: u32,
}

impl Process {
    pub fn current() -> Self {
        // SAFETY: a PGPROC lies in the array of them all.
        unsafe {
            assert!(!sys::MyProc.is_null(), "the postmaster has no PGPROC");
            let number = sys::MyProc.offset_from((*sys::ProcGlobal).allProcs) as u32;
            Self { pid: Pid(sys::MyProcPid), number }
        }
    }

    /// The PGPROC, which may belong to another process by now.
    pub(super) fn pgproc(self) -> *mut sys::PGPROC {
        // SAFETY: the number came from `current`, so it is in bounds.
        unsafe { (*sys::ProcGlobal).allProcs.add(self.number as usize) }
    }

    /// Sets its latch. If it has exited, some other process may wake for nothing.
    pub fn wake(self) {
        // SAFETY: any process may set a shared latch.
        unsafe { sys::SetLatch(&raw mut (*self.pgproc()).procLatch) };
    }

    pub fn terminate(self) {
        self.signal(libc::SIGTERM);
    }

    pub fn signal(self, signal: c_int) {
        // SAFETY: sending a signal touches no memory.
        unsafe { libc::kill(self.pid.0, signal) };
    }
}

/// A place in shared memory where a process makes itself known.
#[derive(Debug, Default)]
pub struct ProcessCell(AtomicU64);

impl ProcessCell {
    pub fn get(&self) -> Option<Process> {
        let packed = self.0.load(SeqCst);
        (packed != 0).then_some(Process { pid: Pid((packed >> 32) as i32), number: packed as u32 })
    }

    pub fn set(&self, process: Option<Process>) {
        let pack = |process: Process| (process.pid.0 as u64) << 32 | u64::from(process.number);
        self.0.store(process.map_or(0, pack), SeqCst);
    }

    pub fn wake(&self) {
        if let Some(process) = self.get() {
            process.wake();
        }
    }
}

/// What to start.
pub struct Launch<'a> {
    /// Shown as `backend_type`.
    pub kind: &'a str,
    /// Shown by `ps` and in the postmaster's messages.
    pub name: &'a str,
    pub symbol: &'a str,
    pub argument: u64,
}

impl Launch<'_> {
    /// Has the postmaster keep the process running from the end of recovery on.
    pub fn register_at_startup(&self, restart_after: Duration) {
        let mut worker = self.describe();
        worker.bgw_restart_time = restart_after.as_secs() as c_int;
        // SAFETY: the description is complete, and is copied.
        unsafe { sys::RegisterBackgroundWorker(&mut worker) };
    }

    /// Starts the process once, unless no process slot is free. The caller's latch is set when it
    /// has started and when it has exited.
    pub fn start(&self) -> Option<Child> {
        let mut worker = self.describe();
        worker.bgw_notify_pid = Process::current().pid.0;
        let mut handle = std::ptr::null_mut();
        // SAFETY: the description is complete, and is copied. The handle is allocated in the
        // current context, which must outlast transactions.
        unsafe {
            let previous = sys::MemoryContextSwitchTo(sys::TopMemoryContext);
            let registered = sys::RegisterDynamicBackgroundWorker(&mut worker, &mut handle);
            sys::MemoryContextSwitchTo(previous);
            registered.then(|| Child(handle))
        }
    }

    fn describe(&self) -> sys::BackgroundWorker {
        fn fill(field: &mut [c_char], text: &str) {
            let room = field.len() - 1;
            field[..room].iter_mut().zip(text.bytes()).for_each(|(to, from)| *to = from as c_char);
        }
        let mut worker = sys::BackgroundWorker {
            bgw_flags: (sys::BGWORKER_SHMEM_ACCESS | sys::BGWORKER_BACKEND_DATABASE_CONNECTION)
                as c_int,
            bgw_start_time: sys::BgWorkerStartTime::BgWorkerStart_RecoveryFinished,
            bgw_restart_time: sys::BGW_NEVER_RESTART,
            bgw_main_arg: self.argument.into(),
            ..sys::BackgroundWorker::default()
        };
        fill(&mut worker.bgw_type, self.kind);
        fill(&mut worker.bgw_name, self.name);
        fill(&mut worker.bgw_library_name, "parallel_apply");
        fill(&mut worker.bgw_function_name, self.symbol);
        worker
    }
}

/// A background worker that this process started.
pub struct Child(*mut sys::BackgroundWorkerHandle);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChildState {
    Starting,
    Running,
    Exited,
}

impl Child {
    pub fn state(&self) -> ChildState {
        // SAFETY: the handle lives as long as `self`.
        match unsafe { sys::GetBackgroundWorkerPid(self.0, &mut 0) } {
            sys::BgwHandleStatus::BGWH_NOT_YET_STARTED => ChildState::Starting,
            sys::BgwHandleStatus::BGWH_STARTED => ChildState::Running,
            _ => ChildState::Exited,
        }
    }

    pub fn terminate(&self) {
        // SAFETY: the handle lives as long as `self`.
        unsafe { sys::TerminateBackgroundWorker(self.0) };
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: `self` owns the handle.
            unsafe { sys::pfree(self.0.cast()) };
        }
    }
}

/// How many more background workers the server could run, counting none that is yet to start.
pub fn free_slots() -> usize {
    // SAFETY: the array has an entry for each backend. A latch has an owner while its entry is in
    // use; reading that without a lock gives an answer that was true a moment ago.
    unsafe {
        let bgworkers = &raw mut (*sys::ProcGlobal).bgworkerFreeProcs;
        let all =
            (0..sys::MaxBackends as usize).map(|index| (*sys::ProcGlobal).allProcs.add(index));
        all.filter(|entry| (**entry).procgloballist == bgworkers)
            .filter(|entry| (&raw const (**entry).procLatch.owner_pid).read_volatile() == 0)
            .count()
    }
}

pub fn is_preloading() -> bool {
    // SAFETY: reads a global.
    unsafe { sys::process_shared_preload_libraries_in_progress }
}

pub fn is_binary_upgrade() -> bool {
    // SAFETY: reads a global.
    unsafe { sys::IsBinaryUpgrade }
}

/// Connects a background worker to a database as `user`, or to the shared catalogs alone.
pub fn connect(database_and_user: Option<(Oid, Oid)>) {
    let (database, user) = database_and_user.unwrap_or_default();
    // SAFETY: the worker was registered with a database connection.
    unsafe { sys::BackgroundWorkerInitializeConnectionByOid(database, user, 0) };
}

pub fn database() -> Oid {
    // SAFETY: reads a global.
    unsafe { sys::MyDatabaseId }
}

/// Sets a GUC for this process, over any setting of the role, the database or a later reload.
pub fn override_setting(name: &CStr, value: &CStr) {
    let (context, source) = (sys::GucContext::PGC_SUSET, sys::GucSource::PGC_S_OVERRIDE);
    // SAFETY: both strings are copied.
    unsafe { sys::SetConfigOption(name.as_ptr(), value.as_ptr(), context, source) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Activity {
    Idle = sys::BackendState::STATE_IDLE,
    Active = sys::BackendState::STATE_RUNNING,
}

/// Sets `state` and, if given, `query` in `pg_stat_activity`.
pub fn report_activity(activity: Activity, query: Option<&CStr>) {
    // SAFETY: the text is null or a C string, which is copied.
    unsafe {
        sys::SetCurrentStatementStartTimestamp();
        sys::pgstat_report_activity(activity as u32, query.map_or(std::ptr::null(), CStr::as_ptr));
    }
}

pub fn report_application_name(name: &Text) {
    // SAFETY: the string is copied.
    unsafe { sys::pgstat_report_appname(name.to_c_string().as_ptr()) };
}

/// Hands table and subscription statistics to the server, at most once a second unless forced.
/// Call it outside a transaction.
pub fn report_statistics(force: bool) {
    // SAFETY: takes no pointers.
    unsafe { sys::pgstat_report_stat(force) };
}

pub fn now() -> Timestamp {
    // SAFETY: takes no pointers.
    Timestamp(unsafe { sys::GetCurrentTimestamp() })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStage {
    /// While the database can be used. If registered after connecting, also before the open
    /// transaction is aborted.
    Early,
    /// After the abort and the last report of statistics.
    Late,
}

type ExitAction = Box<dyn FnOnce()>;

thread_local! {
    static EXIT_ACTIONS: RefCell<Vec<Option<ExitAction>>> = const { RefCell::new(Vec::new()) };
}

/// Runs `action` when the process exits, which FATAL does without running any destructor.
pub fn at_exit(stage: ExitStage, action: impl FnOnce() + 'static) {
    #[pgrx::pg_guard]
    unsafe extern "C-unwind" fn run(_code: c_int, index: sys::Datum) {
        if let Some(action) = EXIT_ACTIONS.with_borrow_mut(|actions| actions[index.value()].take())
        {
            action();
        }
    }
    let index = EXIT_ACTIONS.with_borrow_mut(|actions| {
        actions.push(Some(Box::new(action)));
        actions.len() - 1
    });
    // SAFETY: the callback is a plain function, and its argument an index.
    unsafe {
        match stage {
            ExitStage::Early => sys::before_shmem_exit(Some(run), index.into()),
            ExitStage::Late => sys::on_shmem_exit(Some(run), index.into()),
        }
    }
}

/// Ends the process without an error.
#[allow(unreachable_code, reason = "only some versions' bindings say that it does not return")]
pub fn exit() -> ! {
    // SAFETY: no destructor is relied on for safety.
    unsafe { sys::proc_exit(0) };
    unreachable!("proc_exit does not return");
}

pub fn system_identifier() -> u64 {
    // SAFETY: takes no pointers.
    unsafe { sys::GetSystemIdentifier() }
}
