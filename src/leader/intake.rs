//! Turns the publisher's messages into transactions for the scheduler.

use std::rc::Rc;
use std::time::Duration;

use hashbrown::HashMap;
use pgoutput::{Change, Ending, Finish, Lsn, Message, Timestamp, Truncate, Xid};
use schedule::{Commit, Key, Progress, Scheduler, Source, Transaction, Turn};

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
pub struct Large {
    pub turn: Turn,
    /// What has arrived and has not been passed on.
    pub records: Vec<u8>,
    pub has_ended: bool,
    /// How much of the last record is still to be copied, from the end of the frame that it came in.
    missing: usize,
    batch: Batch,
}

pub struct Intake {
    pub scheduler: Scheduler<Body>,
    pub progress: Progress,
    pub tables: Tables,
    pub budget: Budget,
    pub large: Option<Large>,
    pub streams: HashMap<Xid, Box<Spool>>,
    /// The commit time of the transaction that is arriving, and of the last that began.
    pub arriving: Option<Timestamp>,
    pub newest: Option<Timestamp>,
    open: Option<Transaction<Body>>,
    chunk: Option<(Xid, Box<Spool>)>,
    keys: Vec<Key>,
}

impl Intake {
    pub fn new(tables: Tables, budget: Budget, start: Lsn) -> Self {
        let mut intake = Self {
            scheduler: Scheduler::new(budget.limits),
            progress: Progress::default(),
            tables,
            budget,
            large: None,
            streams: HashMap::new(),
            arriving: None,
            newest: None,
            open: None,
            chunk: None,
            keys: Vec::new(),
        };
        // What earlier sessions applied may not have reached a synchronous standby. An empty first
        // turn has a worker wait for that, before any position is confirmed.
        let (ending, xid, time) = (Ending::Commit, Xid::INVALID, Timestamp::default());
        intake.open = Some(without_changes());
        intake.finish(Finish { ending, xid, final_lsn: Lsn::INVALID, end_lsn: start, time });
        intake
    }

    /// Whether there is room for more. There always is if nothing could make room.
    #[inline]
    pub fn wants_more(&self) -> bool {
        match &self.large {
            Some(large) => !large.has_ended && large.records.len() < self.budget.part_bytes,
            None => self.budget.has_room(&self.scheduler),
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

    /// The last turn that has arrived whole.
    pub fn last_complete(&self) -> Turn {
        match &self.large {
            Some(large) if !large.has_ended => large.turn.previous(),
            _ => self.scheduler.last_enqueued(),
        }
    }

    /// The scanner has made sure that each message comes where it may.
    #[inline]
    pub fn accept(&mut self, message: Message<'_>) {
        memory::check();
        match message {
            Message::Change { subxid, change } => self.change(subxid, &change),
            Message::Begin { xid, final_lsn, time } => {
                let mut kept = Kept::new();
                kept.push(&Record::Begin(Begin { xid, final_lsn, time }), None);
                self.open =
                    Some(Transaction::new(Commit::Shared, Source::Memory, Body::Kept(kept)));
                (self.arriving, self.newest) = (Some(time), Some(time));
            }
            Message::Finish(finish) => self.finish(finish),
            Message::Relation(relation) => {
                self.tables.describe(
                    &relation,
                    self.chunk.as_mut().map(|(_, spool)| &mut spool.descriptions),
                );
            }
            Message::Truncate { subxid, truncate } => self.truncate(subxid, &truncate),
            Message::Decide(finish) => {
                self.open = Some(without_changes());
                self.finish(finish);
            }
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
            Message::StreamFinish(finish) => self.finish_stream(finish),
            Message::Informational => {}
        }
    }

    /// Every open stream, with or without a chunk under way, and the scheduler to find it a worker.
    pub fn open_streams(
        &mut self,
    ) -> (&mut Scheduler<Body>, impl Iterator<Item = (Xid, &mut Spool)>) {
        let chunk = self.chunk.iter_mut().map(|(xid, spool)| (*xid, &mut **spool));
        (
            &mut self.scheduler,
            self.streams.iter_mut().map(|(xid, spool)| (*xid, &mut **spool)).chain(chunk),
        )
    }

    #[inline]
    fn change(&mut self, subxid: Option<Xid>, change: &Change<'_>) {
        let table = self
            .tables
            .version(change.relation, self.chunk.as_ref().map(|(_, spool)| &spool.descriptions));
        let record = Record::Change {
            table: table.declared.version,
            kind: change.row.kind(),
            body: change.body,
        };
        if self.open.is_some() && change.body.len() > self.budget.large_change_bytes {
            self.pass_through();
        }
        if let Some(open) = &mut self.open {
            let target = self.tables.target(&table, &change.row, &mut self.keys);
            open.try_reserve(self.keys.len()).unwrap_or_else(|_| memory::exhausted());
            open.push(target, &self.keys);
        }
        self.push(subxid, &record, &[table]);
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
            if open.bytes() > self.budget.large_bytes && !matches!(record, Record::Finish(_)) {
                self.pass_through();
            }
        } else {
            unreachable!("the scanner lets no change through outside a transaction");
        }
    }

    /// Starts on the transaction that is arriving, if that is sizeable and there is nothing else to
    /// do. `now` is the publisher's time.
    pub fn start_early(&mut self, now: Timestamp) {
        if self.open.as_ref().is_some_and(|open| open.payload_bytes > EARLY_START_BYTES)
            && self.arriving.is_some_and(|committed| now.since(committed) < EARLY_START_AGE)
            && self.progress.oldest_pending().is_none()
        {
            self.pass_through();
        }
    }

    /// Gives the open transaction its turn now, and stops keeping it.
    fn pass_through(&mut self) {
        let Some(Body::Kept(kept)) = self.open.take().map(|open| open.payload) else {
            unreachable!("only a transaction that is kept can grow too large");
        };
        let (batch, mut records) = (self.tables.new_batch(), Vec::new());
        kept.write(batch, &mut records);
        let turn =
            self.scheduler.enqueue(Transaction::new(Commit::Own, Source::Stream, Body::Large));
        self.large = Some(Large { turn, records, has_ended: false, missing: 0, batch });
    }

    fn finish(&mut self, finish: Finish) {
        self.push(None, &Record::Finish(finish), &[]);
        if let Some(large) = &mut self.large {
            large.has_ended = true;
        } else if let Some(mut open) = self.open.take() {
            if finish.ending != Ending::Commit {
                open.commit = Commit::Own;
            }
            self.scheduler.enqueue(open);
        }
        self.progress.push(finish.end_lsn, finish.time);
        self.arriving = None;
    }

    fn finish_stream(&mut self, finish: Finish) {
        let mut spool = self.streams.remove(&finish.xid).expect("the stream has started");
        self.tables.adopt(std::mem::take(&mut spool.descriptions));
        let source = match spool.follower {
            Follower::Worker(worker) => Source::Follower(worker),
            Follower::NotYet | Follower::Never => Source::Stream,
        };
        let mut transaction = Transaction::new(Commit::Own, source, Body::Spooled(spool, finish));
        transaction.payload_bytes = SPOOLED_WEIGHT;
        self.scheduler.enqueue(transaction);
        self.progress.push(finish.end_lsn, finish.time);
        self.newest = Some(finish.time);
    }
}

fn without_changes() -> Transaction<Body> {
    Transaction::new(Commit::Own, Source::Memory, Body::Kept(Kept::new()))
}
