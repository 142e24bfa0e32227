//! Notices changes to the catalogs, so that caches can be kept across transactions.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use hashbrown::HashSet;

use super::sys::SysCacheIdentifier as Cache;
use super::{Oid, sys};

/// Beyond this many, it is cheaper to forget all tables than to tell which changed.
const MAX_RELATIONS: usize = 1024;

/// A count of changes. What was read at one epoch is stale at another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// A subscription, its options, or any role.
    Subscription,
    /// The states of subscribed tables.
    TableStates,
    /// What [`take_changed_tables`] reports.
    Tables,
}

/// The tables whose definition may have changed.
#[derive(Debug, Default)]
pub struct ChangedTables {
    all: bool,
    relations: HashSet<Oid>,
}

impl ChangedTables {
    pub fn includes_any(&self, relations: &[Oid]) -> bool {
        self.all || relations.iter().any(|relation| self.relations.contains(relation))
    }
}

thread_local! {
    static EPOCHS: [Cell<u64>; 3] = const { [const { Cell::new(0) }; 3] };
    static CHANGED: RefCell<ChangedTables> = RefCell::default();
}

/// Starts counting. Call it once, after connecting.
pub fn listen() {
    let caches = [
        (Cache::SUBSCRIPTIONOID, Topic::Subscription),
        (Cache::AUTHOID, Topic::Subscription),
        (Cache::AUTHMEMROLEMEM, Topic::Subscription),
        (Cache::SUBSCRIPTIONRELMAP, Topic::TableStates),
        // A table is not invalidated when a function, a domain or a schema that it uses changes.
        (Cache::PROCOID, Topic::Tables),
        (Cache::TYPEOID, Topic::Tables),
        (Cache::CONSTROID, Topic::Tables),
        (Cache::NAMESPACEOID, Topic::Tables),
    ];
    for (cache, topic) in caches {
        // SAFETY: the callback only updates this module's state.
        unsafe {
            sys::CacheRegisterSyscacheCallback(
                cache as c_int,
                Some(on_row),
                (topic as usize).into(),
            );
        }
        advance(topic as usize);
    }
    // SAFETY: as above.
    unsafe { sys::CacheRegisterRelcacheCallback(Some(on_relation), 0.into()) };
}

/// Takes in what other processes have changed. Starting a transaction or taking a lock does too.
pub fn accept() {
    // SAFETY: takes no pointers.
    unsafe { sys::AcceptInvalidationMessages() };
}

/// After [`listen`], this never equals `Epoch::default()`.
#[inline]
pub fn epoch(topic: Topic) -> Epoch {
    Epoch(EPOCHS.with(|epochs| epochs[topic as usize].get()))
}

/// Differs after a reload, and after a change to any subscription, its owner or its options.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SettingsVersion(Epoch, i64);

impl SettingsVersion {
    /// Catches up, and says whether there was anything to catch up with.
    #[inline]
    pub fn update(&mut self) -> bool {
        let current = Self(epoch(Topic::Subscription), super::signals::config_load_time());
        std::mem::replace(self, current) != current
    }

    pub fn is_current(mut self) -> bool {
        !self.update()
    }
}

/// The tables that have changed since the last call.
pub fn take_changed_tables() -> ChangedTables {
    CHANGED.take()
}

fn advance(topic: usize) {
    EPOCHS.with(|epochs| epochs[topic].update(|epoch| epoch + 1));
}

unsafe extern "C-unwind" fn on_row(topic: sys::Datum, _cache: c_int, _hash: u32) {
    advance(topic.value());
    if topic.value() == Topic::Tables as usize {
        CHANGED.with_borrow_mut(|changed| changed.all = true);
    }
}

unsafe extern "C-unwind" fn on_relation(_: sys::Datum, relation: Oid) {
    // A change of options announces itself by invalidating the catalog that holds them.
    if relation == Oid::from(sys::SharedSecLabelRelationId) {
        return advance(Topic::Subscription as usize);
    }
    advance(Topic::Tables as usize);
    CHANGED.with_borrow_mut(|changed| {
        changed.all |= relation == Oid::INVALID || changed.relations.len() >= MAX_RELATIONS;
        if !changed.all {
            changed.relations.insert(relation);
        }
    });
}
