//! Names the rows that a worker is about to change, for [readers](super::reader) to look up.

use pgoutput::{Change, ChangeKind};
use schedule::Span;

use super::attempt::Attempt;
use super::known::KnownTables;
use super::reader::LOOKUPS_AT_ONCE;
use crate::failpoint;
use crate::pg::storage::{self, WaitGauge};
use crate::pg::subscription::Readiness;
use crate::shared::lookups::Lookup;
use crate::shared::record::TableVersion;
use crate::shared::slot::SubscriptionSlot;

/// Of a cached table, a change is still looked up now and then. This is prime, so that tables which
/// take turns are all sampled.
const SAMPLE_ONE_IN: u64 = 31;

pub type Upcoming<'a> = (TableVersion, ChangeKind, &'a [u8]);

#[derive(Default)]
pub struct Scout {
    gauge: WaitGauge,
    /// The readers' count at the last review.
    readers_waits: u64,
    /// The changes to tables that seemed to be cached.
    passed_over: u64,
}

impl Scout {
    /// Takes note of the waits for storage, and names more of the `upcoming` changes if that pays.
    pub fn review<'a>(
        &mut self,
        attempt: &mut Attempt,
        known: &KnownTables,
        upcoming: impl Iterator<Item = Upcoming<'a>>,
    ) {
        let slot = attempt.slot();
        if !is_wanted(attempt) {
            return attempt.lookahead.observe(0);
        }
        let before = std::mem::replace(&mut self.readers_waits, slot.lookups.waits());
        let pretended = if failpoint::is_armed("cold") { u32::MAX.into() } else { 0 };
        let readers = if attempt.lookahead.is_on() { self.readers_waits - before } else { 0 };
        attempt.lookahead.observe(self.gauge.read() + readers + pretended);

        // No other turn holds up the rest, and a stream's has yet to come.
        let is_oldest =
            attempt.job().turn().is_none_or(|turn| slot.order.has_finished(turn.previous()));
        let wanted = attempt.lookahead.wanted(storage::shared_buffers()).filter(|_| is_oldest);
        let Some(Span { skip, take, at_least }) = wanted else { return };
        let changes: Vec<Upcoming<'a>> = upcoming.skip(skip).take(take).collect();
        if changes.len() < at_least {
            return attempt.lookahead.named(0);
        }
        attempt.lookahead.named(changes.len());
        let fresh =
            Vec::from_iter(changes.into_iter().filter_map(|next| self.cut_down(slot, known, next)));
        let waiting = slot.lookups.add(&fresh, skip + take);
        slot.pool.wake_spare(waiting.div_ceil(LOOKUPS_AT_ONCE));
    }

    /// Looks up the rows of a transaction that is about to be applied ahead of its turn, if their
    /// pages are likely to be missing.
    ///
    /// The time is not counted. Short transactions would otherwise seem slow enough to be handed out
    /// one by one, which costs far more than to have readers keep ahead of a run of them.
    pub fn read_first<'a>(
        &mut self,
        attempt: &mut Attempt,
        known: &KnownTables,
        changes: impl Iterator<Item = Upcoming<'a>>,
    ) {
        let span = attempt.lookahead.wanted(storage::shared_buffers());
        let Some(Span { take, .. }) = span.filter(|_| is_wanted(attempt)) else { return };
        let (reader, share) = (attempt.reader(), take.div_ceil(attempt.view.settings.workers));
        let lookups =
            changes.take(share).filter_map(|next| self.cut_down(reader.slot, known, next));
        attempt.uncounted(|| reader.look_up(lookups));
    }

    /// `None` unless this worker has applied a change to the table before.
    fn cut_down(
        &mut self,
        slot: &SubscriptionSlot,
        known: &KnownTables,
        (version, kind, body): Upcoming<'_>,
    ) -> Option<Lookup> {
        let table = known.last_seen(version).filter(|table| table.readiness == Readiness::Ready)?;
        if slot.lookups.is_cached(table.relid) {
            self.passed_over += 1;
            if !self.passed_over.is_multiple_of(SAMPLE_ONE_IN) {
                return None;
            }
        }
        let row = Change::parse(kind, body).expect("the scanner has checked it").row;
        let mut lookup = Lookup::new(table.relid, kind);
        for (is_old, tuple) in [(true, row.old_tuple()), (false, row.new_tuple())] {
            let values = tuple.iter().flat_map(|tuple| tuple.values()).zip(&table.sought_by);
            for (value, column) in values.filter_map(|(value, column)| Some((value, (*column)?))) {
                lookup.add(column, is_old, value);
            }
        }
        (!lookup.is_empty()).then_some(lookup)
    }
}

fn is_wanted(attempt: &Attempt) -> bool {
    attempt.view.settings.read_ahead && attempt.view.settings.workers > 1
}
