//! The publisher's tables, each with the profile that its changes are scheduled by.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use hashbrown::HashMap;
use pgoutput::{Relation, RelationId, Row, Timestamp};
use schedule::{Class, Key, Target};

use super::fold::FoldRule;
use crate::pg::error::Report;
use crate::pg::invalidation::{self, Epoch, Topic};
use crate::pg::text::text;
use crate::pg::{Oid, SqlState, catalog, process, xact};
use crate::shared::profile::{self, Profile};
use crate::shared::record::{Record, TableVersion};
use crate::shared::shapes;

/// A table that causes this many retries within `STRIKE_WINDOW` runs in order for `DEMOTION`.
const STRIKES: u32 = 3;
const STRIKE_WINDOW: Duration = Duration::from_secs(5);
const DEMOTION: Duration = Duration::from_secs(30);

/// A Relation message.
pub struct Description {
    message: Rc<[u8]>,
    version: RefCell<Option<Rc<Version>>>,
    is_stale: Cell<bool>,
}

/// A description, with what the catalog said of its local table.
pub struct Version {
    pub number: TableVersion,
    pub profile: Profile,
    pub fold: Option<FoldRule>,
    message: Rc<[u8]>,
    members: Vec<Oid>,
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
            let (version, signature) = (self.number, self.profile.target.signature);
            Record::Table { version, signature, relation: &self.message }.write(out);
        }
    }
}

/// The descriptions in force, each with the time of its arrival. A stream has a set of its own,
/// since it may have altered a table that other transactions still see as it was.
#[derive(Default)]
pub struct Descriptions(HashMap<RelationId, (u64, Rc<Description>)>);

struct Strikes {
    count: u32,
    first: Timestamp,
}

pub struct Tables {
    subscription: Oid,
    binary: bool,
    committed: Descriptions,
    all: Vec<Weak<Description>>,
    /// Numbers descriptions, versions and batches.
    counter: u64,
    epoch: Epoch,
    strikes: HashMap<Oid, Strikes>,
    demoted: HashMap<Oid, Timestamp>,
}

impl Tables {
    pub fn new(subscription: Oid, binary: bool) -> Self {
        Self {
            subscription,
            binary,
            committed: Descriptions::default(),
            all: Vec::new(),
            counter: 0,
            epoch: Epoch::default(),
            strikes: HashMap::new(),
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
            let description = Rc::new(Description {
                message: relation.body.into(),
                version: None.into(),
                is_stale: true.into(),
            });
            if self.all.len() == self.all.capacity() {
                self.all.retain(|description| description.strong_count() > 0);
            }
            self.all.push(Rc::downgrade(&description));
            description
        });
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
        self.catch_up();
        let entry =
            stream.and_then(|stream| stream.0.get(&id)).or_else(|| self.committed.0.get(&id));
        let Some((_, description)) = entry else {
            let message = text!["no relation map entry for remote relation ID ", id.0];
            Report::new(SqlState::ERRCODE_PROTOCOL_VIOLATION, message).raise();
        };
        if let Some(version) =
            description.version.borrow().as_ref().filter(|_| !description.is_stale.get())
        {
            return Rc::clone(version);
        }
        let description = Rc::clone(description);
        self.classify(&description)
    }

    fn classify(&mut self, description: &Description) -> Rc<Version> {
        let relation = Relation::parse(&description.message).expect("the scanner has checked it");
        let facts = xact::ensure(|| {
            catalog::describe(catalog::find_table(relation.namespace, relation.name)?)
        });
        description.is_stale.set(facts.is_none());
        let profile = facts
            .as_ref()
            .map_or_else(Profile::unknown, |facts| Profile::new(facts, &relation, self.binary));
        if let Some(facts) = &facts {
            let demoted_until = self.demoted.get(&facts.relid).copied().unwrap_or_default();
            shapes::publish(
                self.subscription,
                facts.relid,
                profile::shape_of(facts, &relation).demoted(demoted_until),
            );
        }
        // Workers keep what they know of a version, so one that schedules alike keeps its number.
        let previous = description
            .version
            .take()
            .filter(|old| old.profile.target.signature == profile.target.signature);
        self.counter += 1;
        let version = Rc::new(Version {
            number: previous.map_or(TableVersion(self.counter), |old| old.number),
            fold: facts.as_ref().and_then(|facts| FoldRule::new(facts, &relation)),
            profile,
            message: Rc::clone(&description.message),
            members: facts.map(|facts| facts.members).unwrap_or_default(),
            declared_in: None.into(),
        });
        description.version.replace(Some(Rc::clone(&version)));
        version
    }

    #[inline]
    fn catch_up(&mut self) {
        let epoch = invalidation::epoch(Topic::Tables);
        if std::mem::replace(&mut self.epoch, epoch) == epoch {
            return;
        }
        let changed = invalidation::take_changed_tables();
        for description in self.all.iter().filter_map(Weak::upgrade) {
            if description
                .version
                .borrow()
                .as_ref()
                .is_some_and(|version| changed.includes_any(&version.members))
            {
                description.is_stale.set(true);
            }
        }
    }

    /// How to schedule a change. Its keys replace the contents of `keys`.
    #[inline]
    pub fn target(&self, version: &Version, row: &Row<'_>, keys: &mut Vec<Key>) -> Target {
        let mut target = version.profile.target;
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
    pub fn strike(&mut self, table: Oid) {
        let now = process::now();
        self.strikes.retain(|_, strikes| now.since(strikes.first) < STRIKE_WINDOW);
        let strikes = self.strikes.entry(table).or_insert(Strikes { count: 0, first: now });
        strikes.count += 1;
        if strikes.count >= STRIKES {
            let until = Timestamp(now.0 + DEMOTION.as_micros() as i64);
            self.demoted.insert(table, until);
            if let Some(shape) = shapes::find(self.subscription, table) {
                shapes::publish(self.subscription, table, shape.demoted(until));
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
