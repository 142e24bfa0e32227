//! Narrows two tables down to the keys that differ, in bounded memory.

use std::collections::BTreeMap;

use super::digest::{Digest, Selection, Side};
use crate::pg::query;
use crate::pg::text::Text;
use crate::publisher::session::{Failure, Session};

pub const MOST_DIFFERENCES: usize = 100;

/// Each scan splits a bucket by this many more bits, up to the most that a mask can have.
const BITS_A_SCAN: u32 = 10;
const MOST_BITS: u32 = 60;

/// Keys are fetched once all those of the buckets that differ fit into this.
const KEY_BUDGET: usize = 16 << 20;

/// What a fetched key takes, besides its text.
const KEY_OVERHEAD: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Missing,
    Extra,
    Changed,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    pub kind: Kind,
    /// A JSON object.
    pub key: Text,
}

#[derive(Default)]
struct Bucket {
    rows: u64,
    sum: Text,
    doubtful_sum: Text,
}

/// What one scan of both sides has found.
pub struct Scan {
    /// The publisher's, and the subscriber's.
    pub rows: [u64; 2],
    /// Whether anything differs, counting the columns in which a faithful copy may.
    pub may_differ: bool,
    /// Some of the buckets that differ, and at most how many rows those hold.
    differing: Selection,
    differing_rows: u64,
}

impl Scan {
    pub fn whole(session: &mut Session, digest: &Digest) -> Result<Self, Failure> {
        Self::within(session, digest, &Selection::default())
    }

    pub fn differs(&self) -> bool {
        !self.differing.endings.is_empty()
    }

    /// All the differences, or [`MOST_DIFFERENCES`] of them.
    pub fn differences(
        mut self,
        session: &mut Session,
        digest: &Digest,
    ) -> Result<Vec<Difference>, Failure> {
        let most_rows = (KEY_BUDGET / (digest.key_size() + KEY_OVERHEAD)).max(2 * MOST_DIFFERENCES);
        while self.differing_rows > most_rows as u64 && self.differing.bits < MOST_BITS {
            self = Self::within(session, digest, &self.differing)?;
        }
        // For each key and each row that has it: how many more the publisher has.
        let mut keys = BTreeMap::<Text, (Text, BTreeMap<Text, i64>)>::new();
        let sides = on_both(session, |side| digest.keys(side, &self.differing))?;
        for (rows, sign) in sides.into_iter().zip([1, -1]) {
            for [key, row, count, json] in rows {
                let (_, surplus) = keys.entry(key).or_insert((json, BTreeMap::new()));
                *surplus.entry(row).or_default() += sign * query::number(&count).unwrap_or(0);
            }
        }
        let differences = keys.into_values().flat_map(|(key, surplus)| {
            let count = |sign: i64| surplus.values().map(|by| (sign * by).max(0) as usize).sum();
            let (missing, extra): (usize, usize) = (count(1), count(-1));
            let changed = missing.min(extra);
            [
                (Kind::Missing, missing - changed),
                (Kind::Extra, extra - changed),
                (Kind::Changed, changed),
            ]
            .map(|(kind, count)| std::iter::repeat_n(Difference { kind, key: key.clone() }, count))
        });
        let mut differences = Vec::from_iter(differences.flatten().take(MOST_DIFFERENCES));
        differences.sort();
        Ok(differences)
    }

    fn within(session: &mut Session, digest: &Digest, within: &Selection) -> Result<Self, Failure> {
        let bits = within.bits + BITS_A_SCAN;
        let mut buckets = BTreeMap::<i64, [Bucket; 2]>::new();
        let sides = on_both(session, |side| digest.buckets(side, within, bits))?;
        for (side, rows) in sides.into_iter().enumerate() {
            for [ending, rows, sum, doubtful_sum] in rows {
                let (ending, rows) = (query::number(&ending), query::number(&rows));
                buckets.entry(ending.unwrap_or_default()).or_default()[side] =
                    Bucket { rows: rows.unwrap_or_default(), sum, doubtful_sum };
            }
        }
        let differing = buckets
            .iter()
            .filter(|(_, [remote, local])| (remote.rows, &remote.sum) != (local.rows, &local.sum))
            .take(MOST_DIFFERENCES);
        Ok(Self {
            rows: [0, 1].map(|side| buckets.values().map(|both| both[side].rows).sum()),
            may_differ: differing.clone().next().is_some()
                || buckets
                    .values()
                    .any(|[remote, local]| remote.doubtful_sum != local.doubtful_sum),
            differing_rows: differing.clone().map(|(_, [a, b])| a.rows.max(b.rows)).sum(),
            differing: Selection { bits, endings: differing.map(|(ending, _)| *ending).collect() },
        })
    }
}

/// Runs a query on both sides at the same time.
fn on_both(
    session: &mut Session,
    query: impl Fn(Side) -> Text,
) -> Result<[Vec<[Text; 4]>; 2], Failure> {
    session.send(query(Side::Publisher))?;
    let local = query::rows(query(Side::Subscriber));
    Ok([session.receive()?, local])
}
