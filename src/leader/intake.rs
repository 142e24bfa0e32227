//! Turns the publisher's messages into transactions for the scheduler.

use std::rc::Rc;
use std::time::Duration;

use hashbrown::HashMap;
use pgoutput::{Change, Ending, Finish, Message, Timestamp, Truncate, Xid};
use schedule::{Commit, Key, Scheduler, Source, Transaction, Turn};

use super::body::{Body, Kept};
use super::budget::Budget;
use super::spool::{Follower, Spool};
use super::tables::{Batch, Tables, Version};
use crate::pg::memory;
use crate::shared::record::{Begin, Record, TableVersion};

/// What a spooled transaction counts as in the queue, so that only so many files pile up there.
const SPOOLED_WEIGHT: usize = 64 << 10;

/// A transaction may start before its end has arrived once it has this size...
const EARLY_START_BYTES: usize = 256 << 10;

/// ...unless it committed longer ago than this. It then has the pool to itself, which would slow a
/// backlog down.
const EARLY_START_AGE: Duration = Duration::from_millis(500);

/// A transaction that is too large to keep, on its way through.
struct Large {
    turn: Turn,
    records: Vec<u8>,
    has_ended: bool,
    /// How much of the last record is still to be copied, from the end of the frame that it came in.
    missing: usize,
    batch: Batch,
}

pub struct Intake {
    budget: Budget,
    tables: Tables,
    open: Option<Transaction<Body>>,
    large: Option<Large>,
    streams: HashMap<Xid, Box<Spool>>,
    /// The stream of which a chunk is arriving. It is out of `streams` meanwhile.
    chunk: Option<(Xid, Box<Spool>)>,
    arriving: Option<Timestamp>,
    newest: Option<Timestamp>,
    keys: Vec<Key>,
}

impl Intake {
    pub fn new(tables: Tables, budget: Budget) -> Self {
        Self {
            budget,
            tables,
            open: None,
            large: None,
            streams: HashMap::new(),
            chunk: None,
            arriving: None,
            newest: None,
            keys: Vec::new(),
        }
    }

    pub fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
    }

    pub fn tables(&mut self) -> &mut Tables {
        &mut self.tables
    }

    /// The commit time of the transaction that is arriving.
    pub fn arriving(&self) -> Option<Timestamp> {
        self.arriving
    }

    /// The commit time of the last transaction that began to arrive.
    pub fn newest(&self) -> Option<Timestamp> {
        self.newest
    }

    /// Whether there is room for more. There always is if nothing could make room.
    #[inline]
    pub fn wants_more(&self, scheduler: &Scheduler<Body>) -> bool {
        match &self.large {
            Some(large) => !large.has_ended && large.records.len() < self.budget.part_bytes,
            None => self.budget.has_room(scheduler),
        }
    }

    /// Takes another part of a change that is too large to copy whole, and returns its length.
    #[inline]
    pub fn take_more_of(&mut self, last_frame: &[u8]) -> usize {
        let Some(large) = self.large.as_mut().filter(|large| large.missing > 0) else { return 0 };
        let len = large.missing.min(self.budget.part_bytes);
        memory::append(&mut large.records, &last_frame[last_frame.len() - large.missing..][..len]);
        large.missing -= len;
        len
    }

    /// The turn of a large transaction, and what has arrived of it and has not been passed on.
    pub fn part_of_large(&self) -> Option<(Turn, &[u8])> {
        let large = self.large.as_ref().filter(|large| !large.records.is_empty())?;
        Some((large.turn, &large.records))
    }

    /// Makes room for the next part, now that this one has been passed on.
    pub fn drop_part_of_large(&mut self) {
        let large = self.large.as_mut().expect("there was a part");
        large.records.clear();
        large.records.shrink_to(2 * self.budget.part_bytes);
        self.large.take_if(|large| large.has_ended);
    }

    /// The last turn that has arrived whole.
    pub fn last_complete(&self, scheduler: &Scheduler<Body>) -> Turn {
        match &self.large {
            Some(large) if !large.has_ended => large.turn.previous(),
            _ => scheduler.last_enqueued(),
        }
    }

    /// The scanner has made sure that each message comes where it may.
    #[inline]
    pub fn accept(&mut self, message: Message<'_>, scheduler: &mut Scheduler<Body>) {
        memory::check();
        match message {
            Message::Change { subxid, change } => self.change(subxid, &change, scheduler),
            Message::Begin { xid, final_lsn, time } => {
                let mut kept = Kept::new();
                kept.push(&Record::Begin(Begin { xid, final_lsn, time }), None);
                self.begin(Commit::Shared, kept);
                (self.arriving, self.newest) = (Some(time), Some(time));
            }
            Message::Finish(finish) => self.finish(finish, scheduler),
            Message::Relation(relation) => {
                self.tables.describe(
                    &relation,
                    self.chunk.as_mut().map(|(_, spool)| &mut spool.descriptions),
                );
            }
            Message::Truncate { subxid, truncate } => {
                self.truncate(subxid, &truncate);
                self.pass_through_if_large(scheduler);
            }
            Message::Decide(finish) => self.finish_without_changes(finish, scheduler),
            Message::StreamStart { xid, .. } => {
                let spool = self
                    .streams
                    .remove(&xid)
                    .unwrap_or_else(|| Box::new(Spool::create(self.tables.new_batch())));
                self.chunk = Some((xid, spool));
            }
            Message::StreamStop => {
                let (xid, mut spool) = self.chunk.take().expect("a chunk is open");
                spool.flush();
                self.streams.insert(xid, spool);
            }
            Message::StreamAbort { xid, subxid } => {
                let spool = self.streams.get_mut(&xid).expect("the stream has started");
                spool.abort(subxid, self.tables.new_batch());
                spool.flush();
            }
            Message::StreamFinish(finish) => self.finish_stream(finish, scheduler),
            Message::Informational => {}
        }
    }

    /// Gives a turn to an end that has no changes before it.
    pub fn finish_without_changes(&mut self, finish: Finish, scheduler: &mut Scheduler<Body>) {
        self.begin(Commit::Own, Kept::new());
        self.finish(finish, scheduler);
    }

    /// Every open stream, with or without a chunk under way.
    pub fn open_streams(&mut self) -> impl Iterator<Item = (Xid, &mut Spool)> {
        let chunk = self.chunk.iter_mut().map(|(xid, spool)| (*xid, &mut **spool));
        self.streams.iter_mut().map(|(xid, spool)| (*xid, &mut **spool)).chain(chunk)
    }

    /// Call it between two chunks of a stream that has started.
    pub fn stream(&self, xid: Xid) -> &Spool {
        &self.streams[&xid]
    }

    /// Drops the stream of a transaction, if it has one, and says who was applying it.
    pub fn discard_stream(&mut self, xid: Xid) -> Option<Follower> {
        self.streams.remove(&xid).map(|spool| spool.follower)
    }

    fn begin(&mut self, commit: Commit, kept: Kept) {
        assert!(self.open.is_none() && self.large.is_none(), "transactions arrive one at a time");
        self.open = Some(Transaction::new(commit, Source::Memory, Body::Kept(kept)));
    }

    #[inline]
    fn change(
        &mut self,
        subxid: Option<Xid>,
        change: &Change<'_>,
        scheduler: &mut Scheduler<Body>,
    ) {
        let table = self
            .tables
            .version(change.relation, self.chunk.as_ref().map(|(_, spool)| &spool.descriptions));
        let record = Record::Change {
            table: table.declared.version,
            kind: change.row.kind(),
            body: change.body,
        };
        if self.open.is_some() && change.body.len() > self.budget.large_change_bytes {
            self.pass_through(scheduler);
        }
        if let Some(open) = &mut self.open {
            let target = self.tables.target(&table, &change.row, &mut self.keys);
            open.try_reserve(self.keys.len()).unwrap_or_else(|_| memory::exhausted());
            open.push(target, &self.keys);
            if table.needs_own_commits {
                open.commit = Commit::Own;
            }
        }
        self.push(subxid, &record, &[table]);
        self.pass_through_if_large(scheduler);
    }

    fn truncate(&mut self, subxid: Option<Xid>, truncate: &Truncate) {
        let stream = self.chunk.as_ref().map(|(_, spool)| &spool.descriptions);
        let tables: Vec<Rc<Version>> =
            truncate.relations.iter().map(|id| self.tables.version(*id, stream)).collect();
        let numbers: Vec<TableVersion> =
            tables.iter().map(|table| table.declared.version).collect();
        self.open.iter_mut().for_each(Transaction::run_alone);
        self.push(
            subxid,
            &Record::Truncate { restart_identity: truncate.restart_identity, tables: numbers },
            &tables,
        );
    }

    #[inline]
    fn push(&mut self, subxid: Option<Xid>, record: &Record<'_>, tables: &[Rc<Version>]) {
        if let (Some((_, spool)), Some(subxid)) = (&mut self.chunk, subxid) {
            spool.push(subxid, record, tables.iter().map(Rc::as_ref));
        } else if let Some(large) = &mut self.large {
            tables.iter().for_each(|table| table.declare(large.batch, &mut large.records));
            match record.write_head(&mut large.records) {
                message if message.len() > self.budget.part_bytes => large.missing = message.len(),
                message => memory::append(&mut large.records, message),
            }
        } else if let Some(open) = &mut self.open
            && let Body::Kept(kept) = &mut open.payload
        {
            kept.push(record, tables.iter().cloned());
            open.payload_bytes = kept.bytes();
        } else {
            unreachable!("the scanner lets no change through outside a transaction");
        }
    }

    /// Starts on the transaction that is arriving, if that is sizeable. Call it when there is nothing
    /// else to do. `now` is the publisher's time.
    pub fn start_early(&mut self, now: Timestamp, scheduler: &mut Scheduler<Body>) {
        if self.open.as_ref().is_some_and(|open| open.payload_bytes > EARLY_START_BYTES)
            && self.arriving.is_some_and(|committed| now.since(committed) < EARLY_START_AGE)
        {
            self.pass_through(scheduler);
        }
    }

    #[inline]
    fn pass_through_if_large(&mut self, scheduler: &mut Scheduler<Body>) {
        if self.open.as_ref().is_some_and(|open| open.bytes() > self.budget.large_bytes) {
            self.pass_through(scheduler);
        }
    }

    /// Gives the open transaction its turn now, and stops keeping it.
    fn pass_through(&mut self, scheduler: &mut Scheduler<Body>) {
        let Some(Body::Kept(kept)) = self.open.take().map(|open| open.payload) else {
            unreachable!("only a transaction that is kept can grow too large");
        };
        let (batch, mut records) = (self.tables.new_batch(), Vec::new());
        kept.write(batch, &mut records);
        let turn = scheduler.enqueue(Transaction::new(Commit::Own, Source::Stream, Body::Large));
        self.large = Some(Large { turn, records, has_ended: false, missing: 0, batch });
    }

    fn finish(&mut self, finish: Finish, scheduler: &mut Scheduler<Body>) {
        self.push(None, &Record::Finish(finish), &[]);
        if let Some(large) = &mut self.large {
            large.has_ended = true;
        } else if let Some(mut open) = self.open.take() {
            if finish.ending != Ending::Commit {
                open.commit = Commit::Own;
            }
            scheduler.enqueue(open);
        }
        self.arriving = None;
    }

    fn finish_stream(&mut self, finish: Finish, scheduler: &mut Scheduler<Body>) {
        let mut spool = self.streams.remove(&finish.xid).expect("the stream has started");
        self.tables.adopt(std::mem::take(&mut spool.descriptions));
        let source = match spool.follower {
            Follower::Worker(worker) => Source::Follower(worker),
            Follower::NotYet | Follower::Never => Source::Stream,
        };
        let mut transaction = Transaction::new(Commit::Own, source, Body::Spooled(spool, finish));
        transaction.payload_bytes = SPOOLED_WEIGHT;
        scheduler.enqueue(transaction);
        self.newest = Some(finish.time);
    }
}
