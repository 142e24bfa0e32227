//! The parts of the GUC machinery that pgrx does not wrap.

use std::ffi::{CStr, CString, c_int};
use std::ptr::null_mut;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::sys;

/// An enum GUC in which one value may have several spellings. A reload changes it.
pub struct EnumGuc<T: 'static> {
    /// The first is the default. Only the first spelling of each value is ever shown.
    spellings: &'static [(&'static str, T)],
    position: AtomicI32,
}

impl<T: Copy + PartialEq> EnumGuc<T> {
    pub const fn new(spellings: &'static [(&'static str, T)]) -> Self {
        Self { spellings, position: AtomicI32::new(0) }
    }

    pub fn get(&self) -> T {
        self.spellings[self.position.load(Relaxed) as usize].1
    }

    pub fn define(&'static self, name: &'static CStr, summary: &'static CStr, more: &'static CStr) {
        let entries = self.spellings.iter().enumerate().map(|(position, (word, value))| {
            let first = self.spellings.iter().take_while(|(_, other)| other != value).count();
            let name = CString::new(*word).expect("a spelling has no NUL").into_raw();
            sys::config_enum_entry { name, val: first as c_int, hidden: first != position }
        });
        let end = sys::config_enum_entry { name: null_mut(), val: 0, hidden: false };
        let entries = Vec::from_iter(entries.chain([end])).leak();
        // SAFETY: all that is passed lives as long as the process, and the entries end as they must.
        unsafe {
            sys::DefineCustomEnumVariable(
                name.as_ptr(),
                summary.as_ptr(),
                more.as_ptr(),
                self.position.as_ptr(),
                0,
                entries.as_ptr(),
                sys::GucContext::PGC_SIGHUP,
                0,
                None,
                None,
                None,
            );
        }
    }
}

/// Makes a misspelt setting under `prefix` an error, rather than a placeholder.
pub fn reserve_prefix(prefix: &CStr) {
    // SAFETY: the string is copied.
    unsafe { sys::MarkGUCPrefixReserved(prefix.as_ptr()) };
}

/// Whether the GUC has its built-in value because nothing sets it.
pub fn is_unset(name: &str) -> bool {
    let name = super::text::text![name].to_c_string();
    // SAFETY: the result is null or a GUC, which lives as long as the process.
    let guc =
        unsafe { sys::find_option(name.as_ptr(), false, true, sys::PGERROR as c_int).as_ref() };
    guc.is_none_or(|guc| guc.source == sys::GucSource::PGC_S_DEFAULT)
}

/// Sets a GUC until the present level of settings ends, or puts the configured value back.
pub(super) fn set_for_level(name: &CStr, value: Option<&CStr>) {
    set_as(sys::GucContext::PGC_USERSET, name, value);
}

/// The same for one that only a superuser may set, whoever the user is.
pub(super) fn force_for_level(name: &CStr, value: &CStr) {
    set_as(sys::GucContext::PGC_SUSET, name, Some(value));
}

fn set_as(context: sys::GucContext::Type, name: &CStr, value: Option<&CStr>) {
    let (name, value) = (name.as_ptr(), value.map_or(std::ptr::null(), CStr::as_ptr));
    let (source, action) = (sys::GucSource::PGC_S_SESSION, sys::GucAction::GUC_ACTION_SAVE);
    // SAFETY: both strings are copied, and a value that is null resets the setting.
    unsafe { sys::set_config_option(name, value, context, source, action, true, 0, false) };
}

/// Runs `body` at a level of settings of its own. After an error it is the abort that ends that.
pub(super) fn within_level<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: neither takes a pointer, and the level is the innermost.
    unsafe {
        let level = sys::NewGUCNestLevel();
        let result = body();
        sys::AtEOXact_GUC(false, level);
        result
    }
}

/// Runs `body` as if it were declared with `SET search_path = pg_catalog, pg_temp`.
pub fn with_safe_search_path<T>(body: impl FnOnce() -> T) -> T {
    within_level(|| {
        set_for_level(c"search_path", Some(c"pg_catalog, pg_temp"));
        body()
    })
}

pub fn max_worker_processes() -> usize {
    // SAFETY: reads a setting.
    unsafe { sys::max_worker_processes as usize }
}

/// `maintenance_work_mem`, in bytes.
pub fn maintenance_memory() -> usize {
    // SAFETY: reads a setting.
    unsafe { sys::maintenance_work_mem as usize * 1024 }
}

/// Whether the session acts as replication does, and so takes the pair's rules upon itself.
pub fn is_replica_session() -> bool {
    // SAFETY: reads a setting.
    unsafe { sys::SessionReplicationRole == sys::SESSION_REPLICATION_ROLE_REPLICA as i32 }
}
