//! Faults at chosen points, for tests. Without the `failpoints` feature this does nothing.
//!
//! `parallel_apply.failpoints` holds pairs such as `ahead=error, in_abort=kill`. A process that
//! reaches a named point logs that, and then acts:
//!
//! | Action | Effect |
//! |---|---|
//! | `log` | none |
//! | `error` | raises an ERROR |
//! | `terminate` | exits as on SIGTERM |
//! | `kill` | dies of SIGKILL, so that the server recovers from a crash |
//! | `hold` | waits until the setting no longer says so |
//!
//! Each place at which an invalidation can arrive is a point too, and `anywhere` names them all.
//! They have three more actions, which are not logged:
//!
//! | Action | Effect |
//! |---|---|
//! | `accept` | takes in the invalidations that are pending |
//! | `gate` | does so once advisory lock 0 is free; ending a `hold` takes a reload, which drops what is kept |
//! | `discard` | does so too, and now and then invalidates everything |
//!
//! With `deal=always`, the leader deals out whatever it can, however fast that measures. With
//! `cold=always`, workers read ahead as if each page had to be waited for.

#[cfg(feature = "failpoints")]
pub use armed::{define, is_armed, may_invalidate, reach};

#[cfg(not(feature = "failpoints"))]
pub fn define() {}

#[cfg(not(feature = "failpoints"))]
#[inline(always)]
pub fn reach(_point: &str) {}

#[cfg(not(feature = "failpoints"))]
#[inline(always)]
pub fn may_invalidate(_point: &str) {}

#[cfg(not(feature = "failpoints"))]
pub fn is_armed(_point: &str) -> bool {
    false
}

#[cfg(feature = "failpoints")]
mod armed {
    use std::ffi::CString;
    use std::panic;
    use std::time::{Duration, Instant};

    use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting};

    use crate::pg::error::{Level, Report};
    use crate::pg::process::Process;
    use crate::pg::wait::{self, WaitEvent};
    use crate::pg::{SqlState, invalidation, locks, process, signals};

    /// Invalidating everything at each point would take minutes for a few rows.
    const DISCARD_ONE_IN: i64 = 199;

    const NAP: Duration = Duration::from_secs(1);

    static SETTING: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);

    pub fn define() {
        log_panics();
        GucRegistry::define_string_guc(
            c"parallel_apply.failpoints",
            c"Injects faults, for tests.",
            c"Release builds lack this setting.",
            &SETTING,
            GucContext::Sighup,
            GucFlags::default(),
        );
    }

    /// A failed assertion ends as an ERROR, from which apply recovers, so a test would not notice it.
    /// This logs it as PostgreSQL logs its own. Errors unwind too, but carry no message.
    fn log_panics() {
        let next = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if panic.payload_as_str().is_some() {
                eprintln!("TRAP: {panic}");
            }
            next(panic);
        }));
    }

    pub fn is_armed(point: &str) -> bool {
        action_at(point).is_some()
    }

    pub fn may_invalidate(point: &str) {
        reach(point);
        reach("anywhere");
    }

    pub fn reach(point: &str) {
        let Some(action) = action_at(point) else { return };
        match action.as_str() {
            "discard" if process::now().0 % DISCARD_ONE_IN == 0 => {
                return invalidation::discard_all();
            }
            "gate" => {
                locks::share_advisory(0);
                return invalidation::accept();
            }
            "accept" | "discard" => return invalidation::accept(),
            _ => {}
        }
        Report::plain(format!("failpoint {point}={action} reached")).log(Level::Log);
        match action.as_str() {
            "log" => {}
            "terminate" => {
                Process::current().terminate();
                signals::check_for_interrupts();
            }
            "kill" => Process::current().signal(libc::SIGKILL),
            "hold" => {
                signals::reload_if_asked();
                while action_at(point).is_some_and(|current| current == action) {
                    let began = Instant::now();
                    wait::wait(WaitEvent::WorkerMain, NAP);
                    // PostgreSQL discards a reload that reaches a background worker as it starts.
                    if began.elapsed() >= NAP {
                        Process::current().signal(libc::SIGHUP);
                    }
                    signals::reload_if_asked();
                }
                reach(point);
            }
            _ => Report::new(SqlState::ERRCODE_INTERNAL_ERROR, "injected fault").raise(),
        }
    }

    fn action_at(point: &str) -> Option<String> {
        let setting = SETTING.get()?;
        let mut pairs = setting.to_str().ok()?.split(',').filter_map(|pair| pair.split_once('='));
        pairs.find(|(name, _)| name.trim() == point).map(|(_, action)| action.trim().to_owned())
    }
}
