//! Tells whether what was read from the catalogs still holds.
//!
//! An invalidation only notes the time, on a clock that counts invalidations, against the source
//! that it names. Nothing consumes it, so none can be lost once it is here, and an abort makes up
//! for one that an error stops on its way. Whatever is kept has a [`Validity`], which is begun before
//! the first read and asked at each use, after any lock has been taken.
//!
//! | What is kept | By | Its sources |
//! |---|---|---|
//! | the subscription and its options | every process | [`Topic::Subscription`], and reloads |
//! | whether all tables are READY | host, leader | [`Topic::TableStates`] |
//! | which subscriptions of a pair are copying tables | any session that writes | [`Topic::Subscription`] and [`Topic::TableStates`] |
//! | a table's facts, and so its profile | leader, workers | the table, its partitions and indexes, and each type and function that the facts name; with a trigger, also the tables above it, whose options it inherits |
//! | which local table a name means | leader | those of its facts, and its row in `pg_subscription_rel` |
//! | which other subscriptions have a table | leader, workers | those of its facts, their rows in `pg_subscription_rel`, [`Topic::Subscription`] and [`Topic::Settings`] |
//! | core's map entry, and the table's sync state | workers | those of its facts, and its row in `pg_subscription_rel` |
//! | which columns are passed over | workers | those of its facts, and the tables above it |
//! | a `KeptTable`, or an open one: indexes, scans, input functions, compiled expressions, privileges | workers | the same, and [`Topic::Privileges`] |
//! | the log table, and the statements that write it | workers | that table, [`Topic::Subscription`] and [`Topic::Privileges`] |
//!
//! A temporary table is none of these sources. It only helps to fill the record of changes, which
//! makes all stale once in about a thousand such tables.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;

pub use super::delivery::accept;
#[cfg(feature = "failpoints")]
pub use super::delivery::discard_all;
use super::sys::SysCacheIdentifier as Cache;
use super::{Oid, sys, xact};

/// Beyond this many changed sources, all are taken to have changed and the record starts afresh.
const MAX_SOURCES: usize = 7000;

/// A time on the clock of invalidations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// A subscription, its options, or any role.
    Subscription,
    /// The states of subscribed tables.
    TableStates,
    /// What decides, beside a table's own definition, who may do what and what an expression
    /// means: any role, membership, database owner, schema or function.
    Privileges,
    /// The settings, as far as this process has [taken them in](note_new_settings).
    Settings,
}

/// The system caches that are listened to, each with the topics that any of its rows belongs to.
const CACHES: [(Cache::Type, &[Topic]); 8] = [
    (Cache::SUBSCRIPTIONOID, &[Topic::Subscription]),
    (Cache::AUTHOID, &[Topic::Subscription, Topic::Privileges]),
    (Cache::AUTHMEMROLEMEM, &[Topic::Subscription, Topic::Privileges]),
    (Cache::DATABASEOID, &[Topic::Privileges]),
    (Cache::NAMESPACEOID, &[Topic::Privileges]),
    (Cache::PROCOID, &[Topic::Privileges]),
    // A domain's row is invalidated whenever its constraints change.
    (Cache::TYPEOID, &[]),
    (Cache::SUBSCRIPTIONRELMAP, &[Topic::TableStates]),
];

/// Something that an invalidation can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// A table, an index or a composite type.
    Relation(Oid),
    /// A row of a system cache, by the hash of its key.
    Row(Cache::Type, u32),
    Topic(Topic),
}

impl Source {
    pub fn of_type(oid: Oid) -> Self {
        Self::row(Cache::TYPEOID, [oid, Oid::INVALID])
    }

    pub fn of_function(oid: Oid) -> Self {
        Self::row(Cache::PROCOID, [oid, Oid::INVALID])
    }

    /// A table's row in `pg_subscription_rel`, which need not exist.
    pub fn of_sync_state(subscription: Oid, table: Oid) -> Self {
        Self::row(Cache::SUBSCRIPTIONRELMAP, [table, subscription])
    }

    fn row(cache: Cache::Type, [first, second]: [Oid; 2]) -> Self {
        xact::assert_open();
        let unused = sys::Datum::null();
        // SAFETY: the keys of these caches are OIDs.
        Self::Row(cache, unsafe {
            sys::GetSysCacheHashValue(cache as c_int, first.into(), second.into(), unused, unused)
        })
    }
}

/// When each source last changed.
#[derive(Default)]
struct Changes {
    all: Epoch,
    topics: [Epoch; 4],
    others: HashMap<Source, Epoch>,
}

impl Changes {
    fn last(&self, source: Source) -> Epoch {
        match source {
            Source::Topic(topic) => self.topics[topic as usize],
            _ => self.others.get(&source).copied().unwrap_or(self.all),
        }
    }

    /// `None` stands for all sources but the topics.
    fn note(&mut self, source: Option<Source>) {
        CLOCK.fetch_add(1, Relaxed);
        match source {
            Some(Source::Topic(topic)) => self.topics[topic as usize] = now(),
            Some(source) if self.others.len() < MAX_SOURCES => {
                self.others.insert(source, now());
            }
            _ => {
                self.others.clear();
                self.all = now();
            }
        }
    }
}

/// It is read several times for each row, and a library pays a call for a thread's own variable.
static CLOCK: AtomicU64 = AtomicU64::new(0);

#[inline]
fn now() -> Epoch {
    Epoch(CLOCK.load(Relaxed))
}

thread_local! {
    static CHANGES: RefCell<Changes> = RefCell::default();
}

/// The sources of something that is kept, and the time before the first of them was read.
#[derive(Clone, Debug)]
pub struct Validity {
    begun: Epoch,
    /// When none of the sources had changed yet.
    checked: Cell<Epoch>,
    sources: Vec<Source>,
}

impl Validity {
    pub fn begin() -> Self {
        Self { begun: now(), checked: now().into(), sources: Vec::new() }
    }

    pub fn depend_on(&mut self, sources: impl IntoIterator<Item = Source>) {
        self.sources.extend(sources);
        self.checked.set(self.begun);
    }

    pub fn sources(&self) -> impl Iterator<Item = Source> {
        self.sources.iter().copied()
    }

    /// Whether this process has been told of no change to any of the sources.
    #[inline]
    pub fn is_current(&self) -> bool {
        if self.checked.get() != now() {
            if self.sources().any(|source| self.predates(source)) {
                return false;
            }
            self.checked.set(now());
        }
        true
    }

    /// Whether `source` has changed since this was begun.
    #[inline]
    pub fn predates(&self, source: Source) -> bool {
        self.begun != now() && CHANGES.with_borrow(|changes| changes.last(source)) > self.begun
    }
}

/// Starts the clock, unless it runs. Call it after connecting.
pub fn listen() {
    if is_listening() {
        return;
    }
    // A callback must not fail, so it never allocates.
    CHANGES.with_borrow_mut(|changes| changes.others.reserve(MAX_SOURCES));
    for (position, (cache, _)) in CACHES.into_iter().enumerate() {
        // SAFETY: the callback only updates this module's state.
        unsafe {
            sys::CacheRegisterSyscacheCallback(cache as c_int, Some(on_row), position.into());
            on_row(position.into(), cache as c_int, 0);
        }
    }
    // SAFETY: as above.
    unsafe { sys::CacheRegisterRelcacheCallback(Some(on_relation), 0.into()) };
}

/// Before [`listen`], all seems to be current for ever.
pub(super) fn is_listening() -> bool {
    now() != Epoch::default()
}

/// A reload comes with no invalidation.
pub fn note_new_settings() {
    CHANGES.with_borrow_mut(|changes| changes.note(Some(Source::Topic(Topic::Settings))));
}

/// When the topic last changed. After [`listen`], this never equals `Epoch::default()`.
#[inline]
pub fn epoch(topic: Topic) -> Epoch {
    CHANGES.with_borrow(|changes| changes.last(Source::Topic(topic)))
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

unsafe extern "C-unwind" fn on_row(position: sys::Datum, _cache: c_int, hash: u32) {
    let (cache, topics) = CACHES[position.value()];
    CHANGES.with_borrow_mut(|changes| {
        // A hash of zero stands for every row.
        changes.note((hash != 0).then_some(Source::Row(cache, hash)));
        topics.iter().for_each(|topic| changes.note(Some(Source::Topic(*topic))));
    });
}

unsafe extern "C-unwind" fn on_relation(_: sys::Datum, relation: Oid) {
    // A change of options announces itself by invalidating the catalog that holds them.
    let source = if relation == Oid::from(sys::SharedSecLabelRelationId) {
        Some(Source::Topic(Topic::Subscription))
    } else {
        (relation != Oid::INVALID).then_some(Source::Relation(relation))
    };
    CHANGES.with_borrow_mut(|changes| changes.note(source));
}
