//! The publisher's tables, each with the profile that its changes are scheduled by.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use pgoutput::{Relation, RelationId, Row, Timestamp, Value};
use schedule::{Class, Key, Target};

use super::binding::Binding;
use crate::failpoint;
use crate::pg::catalog::{self, LeafFacts, TableFacts};
use crate::pg::error::Report;
use crate::pg::invalidation::{Source, Validity};
use crate::pg::text::text;
use crate::pg::{Oid, SqlState, process, xact};
use crate::shared::profile::{self, Profile};
use crate::shared::record::{Declaration, Record, TableVersion};
use crate::shared::{remote_tables, rivals};

/// A table that causes this many retries within `RETRY_WINDOW` runs in order for `DEMOTION`.
const RETRIES: u32 = 3;
const RETRY_WINDOW: Duration = Duration::from_secs(5);
const DEMOTION: Duration = Duration::from_secs(30);

/// How soon to look again at a table that was missing or locked. Nothing tells when a lock goes.
const SECOND_LOOK: Duration = Duration::from_millis(10);

/// A Relation message.
pub struct Description {
    message: Rc<[u8]>,
    version: RefCell<Option<Rc<Version>>>,
    /// `None` until the first change after the message has arrived, or has arrived again.
    binding: Cell<Option<Binding>>,
}

/// A description, with what the catalog said of its local table.
pub struct Version {
    pub declared: Declaration,
    pub profile: Profile,
    /// Whether it has [rivals](rivals::of), or conflicts are resolved by a deferrable key.
    pub needs_own_commits: bool,
    message: Rc<[u8]>,
    validity: Validity,
    /// Set if the table could not be read.
    expires: Option<Instant>,
    partitions: Vec<Rc<LeafFacts>>,
    /// The last job or spool segment in which it was declared.
    declared_in: Cell<Option<Batch>>,
}

/// Names a run of records that a worker will read from its start, without gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch(u64);

impl Version {
    /// Writes the declaration, unless it is known to be in the batch already.
    #[inline]
    pub fn declare(&self, batch: Batch, out: &mut Vec<u8>) {
        if self.declared_in.replace(Some(batch)) != Some(batch) {
            Record::Table { declared: self.declared, relation: &self.message }.write(out);
        }
    }

    #[inline]
    fn is_current(&self) -> bool {
        self.validity.is_current() && self.expires.is_none_or(|time| Instant::now() < time)
    }
}

/// The descriptions in force, each with the time of its arrival. A stream has a set of its own,
/// since it may have altered a table that other transactions still see as it was.
#[derive(Default)]
pub struct Descriptions(HashMap<RelationId, (u64, Rc<Description>)>);

struct Retries {
    count: u32,
    first: Timestamp,
}

pub struct Tables {
    subscription: Oid,
    binary: bool,
    committed: Descriptions,
    /// Numbers descriptions, versions and batches.
    counter: u64,
    retries: HashMap<Oid, Retries>,
    demoted: HashMap<Oid, Timestamp>,
}

impl Tables {
    pub fn new(subscription: Oid, binary: bool) -> Self {
        Self {
            subscription,
            binary,
            committed: Descriptions::default(),
            counter: 0,
            retries: HashMap::new(),
            demoted: HashMap::new(),
        }
    }

    pub fn new_batch(&mut self) -> Batch {
        self.counter += 1;
        Batch(self.counter)
    }

    pub fn describe(&mut self, relation: &Relation<'_>, stream: Option<&mut Descriptions>) {
        let known = stream
            .as_deref()
            .into_iter()
            .chain([&self.committed])
            .filter_map(|set| set.0.get(&relation.id));
        let same = known
            .map(|(_, description)| description)
            .find(|description| *description.message == *relation.body);
        let description = same.cloned().unwrap_or_else(|| {
            let (message, version, binding) = (relation.body.into(), None.into(), Cell::default());
            Rc::new(Description { message, version, binding })
        });
        // Stock apply too forgets what it knew, each time that a table is described.
        description.binding.take();
        self.counter += 1;
        stream.unwrap_or(&mut self.committed).0.insert(relation.id, (self.counter, description));
    }

    /// The publisher does not describe a table again that a committed stream has described.
    pub fn adopt(&mut self, stream: Descriptions) {
        for (id, entry) in stream.0 {
            if self.committed.0.get(&id).is_none_or(|(arrival, _)| *arrival < entry.0) {
                self.committed.0.insert(id, entry);
            }
        }
    }

    #[inline]
    pub fn version(&mut self, id: RelationId, stream: Option<&Descriptions>) -> Rc<Version> {
        let entry =
            stream.and_then(|stream| stream.0.get(&id)).or_else(|| self.committed.0.get(&id));
        let Some((_, description)) = entry else {
            let message = text!["no relation map entry for remote relation ID ", id.0];
            Report::new(SqlState::ERRCODE_PROTOCOL_VIOLATION, message).raise();
        };
        if let Some(version) = description.version.borrow().as_ref()
            && version.is_current()
            && description.binding.get().is_some()
        {
            return Rc::clone(version);
        }
        let description = Rc::clone(description);
        xact::ensure(|| self.classify(&description))
    }

    fn classify(&mut self, description: &Description) -> Rc<Version> {
        let relation = Relation::parse(&description.message).expect("the scanner has checked it");
        let (previous, mut validity) = (description.version.take(), Validity::begin());
        let last = description.binding.get().unwrap_or_default();
        let found = last.renew(self.subscription, &relation);
        let facts = found.and_then(|Binding { relid, .. }| {
            validity.depend_on([Source::of_sync_state(self.subscription, relid)]);
            failpoint::may_invalidate("in_leader");
            catalog::describe(relid, previous.as_ref().map_or(&[], |old| &old.partitions))
        });
        // The name may be between two tables, and have its next one when a worker looks.
        let binding = found.unwrap_or(last);
        description.binding.set(Some(binding));
        let profile = facts
            .as_ref()
            .map_or_else(Profile::unknown, |facts| Profile::new(facts, &relation, self.binary));
        if let Some(facts) = &facts {
            let demoted_until = self.demoted.get(&facts.relid).copied().unwrap_or_default();
            remote_tables::publish(
                self.subscription,
                facts.relid,
                profile::summarize(facts, &relation).demoted(demoted_until),
            );
        }
        self.counter += 1;
        let Binding { namespace, subscribed_as, .. } = binding;
        let (version, fingerprint) = (TableVersion(self.counter), profile.fingerprint);
        let fresh = Declaration { version, fingerprint, namespace, subscribed_as };
        // Workers keep what they know of a version, so one that is declared alike keeps its number.
        let declared =
            previous.map(|old| old.declared).filter(|old| Declaration { version, ..*old } == fresh);
        validity.depend_on(facts.iter().flat_map(|facts| facts.sources.iter().copied()));
        let needs_own_commits = facts.as_ref().is_some_and(|facts| {
            !rivals::of(self.subscription, facts, &mut validity).is_empty()
                || profile.has_deferrable_key && rivals::is_timed(self.subscription, &mut validity)
        });
        let version = Rc::new(Version {
            declared: declared.unwrap_or(fresh),
            profile,
            needs_own_commits,
            message: Rc::clone(&description.message),
            validity,
            expires: facts.is_none().then(|| Instant::now() + SECOND_LOOK),
            partitions: facts
                .filter(TableFacts::is_partitioned)
                .map(|facts| facts.leaves)
                .unwrap_or_default(),
            declared_in: None.into(),
        });
        description.version.replace(Some(Rc::clone(&version)));
        version
    }

    /// How to schedule a change. Its keys replace the contents of `keys`.
    #[inline]
    pub fn target(&self, version: &Version, row: &Row<'_>, keys: &mut Vec<Key>) -> Target {
        let mut target = version.profile.target;
        target.needs_room = version.profile.digests_large_values
            && row
                .new_tuple()
                .is_some_and(|new| new.values().any(|value| value == Value::Unchanged));
        keys.clear();
        if target.class < Class::Ordered
            && (self.demoted.contains_key(&version.profile.relid)
                || find_keys(&version.profile, row, keys).is_none())
        {
            target.class = Class::Ordered;
        }
        target
    }

    /// Records that a dependency which its keys do not show has cost a retry.
    pub fn count_retry(&mut self, table: Oid) {
        let now = process::now();
        self.retries.retain(|_, retries| now.since(retries.first) < RETRY_WINDOW);
        let retries = self.retries.entry(table).or_insert(Retries { count: 0, first: now });
        retries.count += 1;
        if retries.count >= RETRIES {
            let until = Timestamp(now.0 + DEMOTION.as_micros() as i64);
            self.demoted.insert(table, until);
            if let Some(summary) = remote_tables::find(self.subscription, table) {
                remote_tables::publish(self.subscription, table, summary.demoted(until));
            }
        }
    }

    pub fn end_demotions(&mut self) {
        let now = process::now();
        self.demoted.retain(|_, until| now < *until);
    }
}

/// `None` if the row that the change means cannot be told from the wire.
#[inline]
fn find_keys(profile: &Profile, row: &Row<'_>, keys: &mut Vec<Key>) -> Option<()> {
    match &profile.identity {
        Some(identity) => {
            for tuple in row.old_tuple().into_iter().chain(row.new_tuple()) {
                keys.push(identity.key(tuple)?);
            }
            keys.dedup();
        }
        None if matches!(row, Row::Insert { .. }) => {}
        None => return None,
    }
    if let Some(new) = row.new_tuple() {
        keys.extend(
            profile
                .other_keys
                .iter()
                .filter(|key| !key.has_null(new))
                .filter_map(|key| key.key(new)),
        );
    }
    Some(())
}
