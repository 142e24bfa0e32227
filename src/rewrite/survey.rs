//! Collects what a table's file tells of the writes that a change in flight could still lose to.

use hashbrown::HashMap;
use pgoutput::Timestamp;
use schedule::retention::LocalXid;

use super::net;
use crate::pg::keyed_heap::{Deed, KeyedHeap};
use crate::pg::origin::{self, OriginId};
use crate::pg::{Oid, guc, memory, xact};
use crate::shared::registry;
use crate::shared::rewrites::{self, Rewrite, Trace};

/// What one key takes while the table is read, with the room that a growing map has to spare.
const BYTES_PER_KEY: usize = 128;

pub struct Survey {
    pub traces: Vec<Trace>,
    /// The last transaction that left one, or that kept some in an earlier rewrite.
    pub newest: Option<LocalXid>,
    /// Whether there were more than fit into memory.
    pub is_cut_short: bool,
    /// Whether each subscription had a horizon.
    pub is_retained: bool,
    /// The sum of the digests of all live keys, if the statement may change them.
    key_sum: Option<u64>,
}

/// Of a key's traces the greatest counts: that of the live row, or else the last delete.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_live: bool,
    time: Timestamp,
}

impl Survey {
    pub fn take(heap: &KeyedHeap, subscriptions: &[Oid], may_change_key: bool) -> Self {
        // They are listed first: one that is forgotten after this is older than the horizon.
        let mut earlier = rewrites::of(heap.table);
        let horizon_of = |it: &Oid| registry::find(*it)?.retention.horizon().map(LocalXid);
        let horizons: Option<Vec<_>> = subscriptions.iter().map(horizon_of).collect();
        let horizon = horizons.and_then(|all| all.into_iter().reduce(LocalXid::older));
        let (is_retained, horizon) =
            (horizon.is_some(), horizon.unwrap_or_else(|| heap.vacuum_horizon()));
        earlier.retain(|rewrite| {
            !rewrite.xid().precedes(horizon) && !xact::has_aborted(rewrite.xid())
        });
        let kept = earlier.iter().filter(|rewrite| rewrite.has_traces()).map(|it| it.xid());
        let mut survey = Self {
            traces: Vec::new(),
            newest: kept.reduce(LocalXid::newer),
            is_cut_short: false,
            is_retained,
            key_sum: may_change_key.then_some(0),
        };
        if !heap.columns.is_empty() {
            let own = if let [only] = subscriptions { origin::of(*only) } else { None };
            let rivals = Rivals { own, earlier, last: None };
            survey.read(heap, horizon, rivals);
        }
        survey
    }

    fn read(&mut self, heap: &KeyedHeap, horizon: LocalXid, mut rivals: Rivals) {
        let most = guc::maintenance_memory() / BYTES_PER_KEY;
        let mut keys = HashMap::<u64, (Rank, LocalXid)>::new();
        heap.scan(horizon, |deed, digest| {
            let (Deed::Wrote(xid) | Deed::Removed(xid)) = deed;
            let is_live = matches!(deed, Deed::Wrote(_));
            if let Some(sum) = self.key_sum.as_mut().filter(|_| is_live) {
                *sum = sum.wrapping_add(digest());
            }
            let Some(time) = (!xid.precedes(horizon)).then(|| rivals.time_of(xid)).flatten() else {
                return;
            };
            self.newest = Some(self.newest.map_or(xid, |newest| newest.newer(xid)));
            let (key, rank) = (digest(), Rank { is_live, time });
            match keys.get(&key) {
                Some((known, _)) if *known >= rank => {}
                None if keys.len() >= most => self.is_cut_short = true,
                _ => {
                    keys.try_reserve(1).unwrap_or_else(|_| memory::exhausted());
                    keys.insert(key, (rank, xid));
                }
            }
        });
        if heap.is_deferrable && !keys.is_empty() && !self.is_cut_short {
            if let Some(traces) = net::traces(heap, horizon, most, |xid| rivals.time_of(xid)) {
                self.traces = traces;
                return;
            }
            self.is_cut_short = true;
        }
        memory::reserve(&mut self.traces, keys.len());
        let trace =
            |(key, (rank, xid)): (u64, (Rank, _))| Trace { key, xid, is_delete: !rank.is_live };
        self.traces.extend(keys.into_iter().map(trace));
    }

    /// Whether the rewrite of `old` has changed any key, as a `USING` clause can.
    pub fn misses_keys_of(&self, old: &KeyedHeap) -> bool {
        self.key_sum.is_some_and(|before| {
            let (new, mut after) = (old.renewed(), 0_u64);
            if !new.columns.is_empty() {
                new.scan(new.vacuum_horizon(), |_, digest| after = after.wrapping_add(digest()));
            }
            after != before
        })
    }
}

/// Tells the transactions that the publisher's changes can lose to.
struct Rivals {
    /// The subscription's origin, unless there are several, which are each other's rivals.
    own: Option<OriginId>,
    earlier: Vec<Rewrite>,
    /// Neighbouring rows are often one transaction's.
    last: Option<(LocalXid, Option<Timestamp>)>,
}

impl Rivals {
    /// When a transaction committed, if it is one of them.
    fn time_of(&mut self, xid: LocalXid) -> Option<Timestamp> {
        if self.last.is_none_or(|(known, _)| known != xid) {
            self.last = Some((xid, self.look_up(xid)));
        }
        self.last?.1
    }

    fn look_up(&self, xid: LocalXid) -> Option<Timestamp> {
        if self.earlier.iter().any(|rewrite| rewrite.xid() == xid) {
            return None;
        }
        if xact::is_own(xid) {
            return Some(Timestamp(i64::MAX));
        }
        let is_rival = |origin: OriginId| {
            origin == OriginId::LOCAL || Some(origin) != self.own && !origin.is_table_sync()
        };
        origin::commit_of(xid).filter(|(_, origin)| is_rival(*origin)).map(|(time, _)| time)
    }
}
