//! What leaders have learnt of the publisher's tables, so that the `tables` view can classify a
//! table as its leader does. It is a cache: a table that is not in it is taken to mirror the
//! local one.

use pgoutput::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use crate::pg::Oid;
use crate::pg::shmem::{SharedMutex, SharedSlice};

const WAYS: usize = 8;

type Bucket = [Option<((Oid, Oid), RemoteTable)>; WAYS];

static BUCKETS: SharedSlice<SharedMutex<Bucket>> =
    SharedSlice::new(c"parallel_apply tables", || 1024);

pub(super) fn reserve() {
    BUCKETS.reserve();
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Identity {
    /// The publisher can send no update or delete.
    #[default]
    Nothing,
    Key,
    Full,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RemoteTable {
    pub identity: Identity,
    /// A bit for each local column number, modulo 256, that the publisher does not send.
    unsent: [u64; 4],
    /// Until then its changes run in order, because they kept causing retries.
    pub demoted_until: Timestamp,
}

impl RemoteTable {
    pub fn demoted(self, until: Timestamp) -> Self {
        Self { demoted_until: until, ..self }
    }

    pub fn mark_unsent(&mut self, column: usize) {
        self.unsent[column / 64 % 4] |= 1 << (column % 64);
    }

    pub fn is_sent(&self, column: usize) -> bool {
        self.unsent[column / 64 % 4] & (1 << (column % 64)) == 0
    }
}

/// The bucket, and the way to evict from it when it is full.
fn place(subscription: Oid, table: Oid) -> (&'static SharedMutex<Bucket>, usize) {
    let key = u64::from(subscription.to_u32()) << 32 | u64::from(table.to_u32());
    let (hash, buckets) = (xxh3_64(&key.to_ne_bytes()) as usize, BUCKETS.get());
    (&buckets[hash % buckets.len()], hash / buckets.len() % WAYS)
}

pub fn publish(subscription: Oid, table: Oid, summary: RemoteTable) {
    let (bucket, victim) = place(subscription, table);
    let mut bucket = bucket.lock();
    let way =
        bucket.iter().position(|entry| entry.is_none_or(|(key, _)| key == (subscription, table)));
    bucket[way.unwrap_or(victim)] = Some(((subscription, table), summary));
}

pub fn find(subscription: Oid, table: Oid) -> Option<RemoteTable> {
    let bucket = place(subscription, table).0.lock();
    bucket
        .iter()
        .flatten()
        .find(|(key, _)| *key == (subscription, table))
        .map(|(_, summary)| *summary)
}
