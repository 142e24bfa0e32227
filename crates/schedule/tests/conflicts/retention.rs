//! The horizon never passes a delete while a transaction that committed before it is not durable.
//!
//! A commit on the publisher, and a sample, each take several steps, between any two of which
//! anything else may happen. The subscriber's transaction IDs wrap around in most runs.

use fastrand::Rng;
use pgoutput::{Lsn, Timestamp};
use schedule::retention::{Horizon, LocalXid, Round, Sample, reachable};

use crate::{assert_every_seed_passes, some_seed_fails};

const PAGE: u64 = 128;
const HEADER: u64 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bug {
    TrustsTheClock,
    TakesXmaxForNextXid,
    TakesTheWritePosition,
    KeepsThePageHeader,
    IgnoresTableSync,
    IgnoresLocalTransactions,
}

#[derive(Clone, Copy, Debug, Default)]
struct Remote {
    commit_time: Option<i64>,
    commit_end: Option<u64>,
    has_ended: bool,
    /// The stream passes over it, and leaves it to table sync.
    awaits_sync: bool,
}

#[derive(Default)]
struct Publisher {
    /// By transaction ID.
    transactions: Vec<Remote>,
    record_ends: Vec<u64>,
    written: u64,
}

impl Publisher {
    fn log_end(&self) -> u64 {
        self.record_ends.last().copied().unwrap_or(PAGE)
    }

    fn insert_position(&self) -> u64 {
        let end = self.log_end();
        if end.is_multiple_of(PAGE) { end + HEADER } else { end }
    }

    fn append_record(&mut self, rng: &mut Rng) -> u64 {
        let start = self.insert_position();
        let end = start + 8 * rng.u64(3..10);
        let spills = (end - 1) / PAGE > start / PAGE;
        self.record_ends.push(if spills { end + HEADER } else { end });
        self.log_end()
    }

    fn take_commit_step(&mut self, xid: usize, clock: i64, rng: &mut Rng) {
        match self.transactions[xid] {
            Remote { commit_time: None, .. } => self.transactions[xid].commit_time = Some(clock),
            Remote { commit_end: None, .. } => {
                self.transactions[xid].commit_end = Some(self.append_record(rng));
            }
            _ => self.transactions[xid].has_ended = true,
        }
    }

    fn running(&self) -> Vec<usize> {
        (0..self.transactions.len()).filter(|xid| !self.transactions[*xid].has_ended).collect()
    }

    fn xmax(&self) -> u64 {
        self.transactions
            .iter()
            .rposition(|remote| remote.has_ended)
            .map_or(0, |xid| xid as u64 + 1)
    }
}

struct World {
    rng: Rng,
    bug: Option<Bug>,
    now: i64,
    skew: i64,
    publisher: Publisher,
    flushed: u64,
    is_syncing: bool,
    first_xid: u32,
    /// When each local transaction, all of which delete, committed.
    deletes: Vec<Option<i64>>,
    horizon: Horizon,
    round: Option<Round>,
    /// The sample being read, and how many of its fields have been.
    reading: (Sample, u8),
}

impl World {
    fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let first_xid = 0_u32.wrapping_sub(rng.u32(..40));
        let blank =
            Sample { clock: Timestamp(0), oldest_running: 0, next_xid: 0, inserted: Lsn::INVALID };
        Self {
            skew: if rng.bool() { 0 } else { rng.i64(-20..20) },
            rng,
            bug,
            now: 0,
            publisher: Publisher::default(),
            flushed: PAGE,
            is_syncing: false,
            first_xid,
            deletes: Vec::new(),
            horizon: Horizon { xid: LocalXid(first_xid), time: Timestamp(0) },
            round: None,
            reading: (blank, 0),
        }
    }

    fn xid(&self, index: usize) -> LocalXid {
        LocalXid(self.first_xid.wrapping_add(index as u32))
    }

    fn start_something(&mut self) {
        match self.rng.u8(..12) {
            0..=3 => {
                let awaits_sync = self.is_syncing && self.rng.bool();
                self.publisher.transactions.push(Remote { awaits_sync, ..Remote::default() });
            }
            4..=8 => self.deletes.push(None),
            9 => _ = self.publisher.append_record(&mut self.rng),
            10 => self.is_syncing = true,
            _ => self.round = None,
        }
    }

    fn carry_on(&mut self) {
        let publisher = &mut self.publisher;
        match self.rng.u8(..16) {
            0..=2 => self.now += 1,
            3..=5 => {
                if let Some(xid) = self.rng.choice(publisher.running()) {
                    publisher.take_commit_step(xid, self.now + self.skew, &mut self.rng);
                }
            }
            6 => {
                let open = self.deletes.iter_mut().filter(|delete| delete.is_none());
                if let Some(delete) = self.rng.choice(open.collect::<Vec<_>>()) {
                    *delete = Some(self.now);
                }
            }
            7 => publisher.written = publisher.log_end(),
            8 => {
                let next = publisher.record_ends.iter().find(|end| **end > self.flushed);
                self.flushed =
                    *next.filter(|end| **end <= publisher.written).unwrap_or(&self.flushed);
            }
            9 if self.rng.u8(..8) == 0 => {
                publisher.transactions.iter_mut().for_each(|remote| remote.awaits_sync = false);
                self.is_syncing = false;
            }
            _ => self.probe(),
        }
    }

    fn probe(&mut self) {
        let has = |bug| self.bug == Some(bug);
        let Some(mut round) = self.round else {
            let running = self.deletes.iter().position(Option::is_none);
            let oldest = running.filter(|_| !has(Bug::IgnoresLocalTransactions));
            let xid = self.xid(oldest.unwrap_or(self.deletes.len()));
            self.round = Some(Round::begin(Horizon { xid, time: Timestamp(self.now) }));
            return;
        };
        // A sample may have begun in an earlier round.
        let (publisher, (sample, fields)) = (&self.publisher, &mut self.reading);
        match fields {
            0 if has(Bug::TrustsTheClock) => sample.clock = Timestamp(self.now),
            0 => sample.clock = Timestamp(self.now + self.skew),
            1 => {
                let running = publisher.running().first().map_or(u64::MAX, |xid| *xid as u64);
                sample.oldest_running = running.min(publisher.xmax());
            }
            2 if has(Bug::TakesXmaxForNextXid) => sample.next_xid = publisher.xmax(),
            2 => sample.next_xid = publisher.transactions.len() as u64,
            3 if has(Bug::TakesTheWritePosition) => sample.inserted = Lsn(publisher.written),
            3 if has(Bug::KeepsThePageHeader) => sample.inserted = Lsn(publisher.insert_position()),
            3 => sample.inserted = reachable(Lsn(publisher.insert_position()), PAGE),
            _ => round.observe(*sample),
        }
        *fields = (*fields + 1) % 5;
        let proven =
            round.conclude(Lsn(self.flushed), !self.is_syncing || has(Bug::IgnoresTableSync));
        self.horizon = proven.map_or(self.horizon, |proven| self.horizon.advanced_to(proven));
        self.round = proven.is_none().then_some(round);
    }

    fn check(&self) -> Result<(), String> {
        let released = &self.deletes[..self.horizon.xid.0.wrapping_sub(self.first_xid) as usize];
        if released.contains(&None) {
            return Err("the horizon has passed a local transaction that still runs".to_owned());
        }
        let latest_delete = released.iter().max().copied().flatten();
        let is_lacking = |remote: &&Remote| {
            remote.commit_time.is_some()
                && remote.commit_time <= latest_delete
                && (remote.awaits_sync || remote.commit_end.is_none_or(|end| end > self.flushed))
        };
        match self.publisher.transactions.iter().find(is_lacking) {
            Some(remote) => Err(format!("a delete at {latest_delete:?} went before {remote:?}")),
            None => Ok(()),
        }
    }
}

fn simulate(seed: u64, bug: Option<Bug>) -> Result<(), String> {
    let mut world = World::new(seed, bug);
    let rarity = world.rng.u8(4..40);
    for _ in 0..800 {
        if world.rng.u8(..rarity) == 0 {
            world.start_something()
        } else {
            world.carry_on()
        }
        world.check()?;
    }
    for _ in 0..20_000 {
        world.carry_on();
        world.check()?;
        let is_fresh = world.horizon.time.0 + 5 > world.now && world.publisher.running().is_empty();
        if world.horizon.xid == world.xid(world.deletes.len()) && (is_fresh || world.skew < 0) {
            return Ok(());
        }
    }
    Err("the horizon does not catch up with an idle pair".to_owned())
}

#[test]
fn the_horizon_is_safe_and_catches_up() {
    assert_every_seed_passes(|seed| simulate(seed, None));
}

#[test]
fn each_step_of_a_round_is_needed() {
    for bug in [
        Bug::TrustsTheClock,
        Bug::TakesXmaxForNextXid,
        Bug::TakesTheWritePosition,
        Bug::KeepsThePageHeader,
        Bug::IgnoresTableSync,
        Bug::IgnoresLocalTransactions,
    ] {
        assert!(some_seed_fails(|seed| simulate(seed, Some(bug))), "{bug:?} went unnoticed");
    }
}
