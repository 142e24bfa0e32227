//! Has a user's backend apply changes as a worker would, and leaves its session as it was.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Once;

use super::error::Report;
use super::origin::{self, OriginId};
use super::process::{self, ExitStage};
use super::subscription::Subscription;
use super::text::database_encoding;
use super::transaction::{Open, Transaction, UserSwitch};
use super::{Oid, SqlState, guc, sys, xact};

/// Tells the lock of [`lock`] from those that PostgreSQL takes on a subscription.
const LOCK_PART: u16 = 1;

/// What a session may have set, and a worker has not. `None` is the configured value.
const SETTINGS: [(&CStr, Option<&CStr>); 12] = [
    (c"search_path", Some(c"")),
    (c"row_security", Some(c"on")),
    (c"jit", Some(c"off")),
    (c"standard_conforming_strings", Some(c"on")),
    (c"array_nulls", Some(c"on")),
    (c"xmloption", Some(c"content")),
    (c"IntervalStyle", Some(c"postgres")),
    (c"DateStyle", None),
    (c"TimeZone", None),
    (c"timezone_abbreviations", None),
    (c"lc_monetary", None),
    (c"default_text_search_config", None),
];

/// Waits for any other transaction that has called this for the subscription. Apply is not held up.
pub fn lock(subscription: Oid) {
    xact::assert_open();
    let (catalog, mode) = (sys::SubscriptionRelationId.into(), sys::ExclusiveLock as i32);
    // SAFETY: takes no pointers.
    unsafe { sys::LockSharedObject(catalog, subscription, LOCK_PART, mode) };
}

/// Whether this process is applying changes, so that a trigger must be the caller.
pub fn is_applying() -> bool {
    // SAFETY: reads a global.
    unsafe { !sys::MySubscription.is_null() }
}

/// Runs `body` in a subtransaction, as the subscription's owner and origin, and with a worker's
/// settings. The user must be able to `SET ROLE` to that owner.
pub fn run<T>(subscription: &Subscription, body: impl FnOnce(Open<'_>) -> T) -> T {
    assert!(!is_applying(), "core's relation map is in use");
    Transaction::nest(|open| {
        let owner = UserSwitch::to(subscription.owner, open);
        let result = guc::within_level(|| {
            SETTINGS.iter().for_each(|(name, value)| guc::set_for_level(name, *value));
            guc::force_for_level(c"session_replication_role", c"replica");
            let _role = Role::assume(subscription.oid);
            body(open)
        });
        owner.end();
        result
    })
}

/// Runs `body`, which reads values in binary. Those functions convert strings from the client's
/// encoding, and the publisher has sent them in the database's.
pub fn reading_binary<T>(body: impl FnOnce() -> T) -> T {
    guc::within_level(|| {
        guc::set_for_level(c"client_encoding", Some(&database_encoding().to_c_string()));
        body()
    })
}

/// The session has not acquired the subscription's origin, which the apply worker holds. A commit or
/// an abort, even of a subtransaction, would crash on trying to advance it. So it is set only while
/// this subtransaction is the innermost, and is taken away on every way out, FATAL included.
#[derive(Clone, Copy)]
struct Origins {
    subtransaction: sys::SubTransactionId,
    subscriptions: OriginId,
    sessions: OriginId,
}

thread_local! {
    static ORIGINS: Cell<Option<Origins>> = const { Cell::new(None) };
}

/// While it lasts, the globals are set by which a process is a subscription's worker.
struct Role(());

impl Role {
    fn assume(subscription: Oid) -> Self {
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| {
            process::at_exit(ExitStage::Early, give_up);
            // SAFETY: the callback is a plain function, and needs no argument.
            unsafe { sys::RegisterSubXactCallback(Some(on_subtransaction), null_mut()) };
        });
        let name = origin::name_for(subscription).to_c_string();
        // SAFETY: the name is only read. The subscription lies in the subtransaction's memory, which
        // outlasts the result.
        unsafe {
            let row = sys::GetSubscription(subscription, true);
            if row.is_null() {
                let message = "the subscription has been dropped";
                Report::new(SqlState::ERRCODE_UNDEFINED_OBJECT, message).raise();
            }
            let origins = Origins {
                subtransaction: sys::GetCurrentSubTransactionId(),
                subscriptions: OriginId(sys::replorigin_by_name(name.as_ptr(), true)),
                sessions: OriginId::current(),
            };
            sys::MySubscription = row;
            ORIGINS.set(Some(origins));
            set_origin(origins.subscriptions);
        }
        Self(())
    }
}

impl Drop for Role {
    fn drop(&mut self) {
        give_up();
    }
}

fn give_up() {
    if let Some(origins) = ORIGINS.take() {
        set_origin(origins.sessions);
        // SAFETY: writes a global, which was null before.
        unsafe { sys::MySubscription = null_mut() };
    }
}

fn set_origin(origin: OriginId) {
    // SAFETY: writes a global.
    unsafe { sys::replorigin_session_origin = origin.0 };
}

/// The events that end a subtransaction come after its abort has been logged.
unsafe extern "C-unwind" fn on_subtransaction(
    event: sys::SubXactEvent::Type,
    _own: sys::SubTransactionId,
    parent: sys::SubTransactionId,
    _unused: *mut c_void,
) {
    use sys::SubXactEvent::{SUBXACT_EVENT_ABORT_SUB, SUBXACT_EVENT_COMMIT_SUB};
    if let Some(origins) = ORIGINS.get().filter(|origins| origins.subtransaction == parent) {
        let has_ended = matches!(event, SUBXACT_EVENT_COMMIT_SUB | SUBXACT_EVENT_ABORT_SUB);
        set_origin(if has_ended { origins.subscriptions } else { origins.sessions });
    }
}
