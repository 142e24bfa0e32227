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

pub type Upcoming<'a> = (TableVersion, ChangeKind, &'a [u8]);

#[derive(Default)]
pub struct Scout {
    gauge: WaitGauge,
    /// The readers' count at the last review.
    readers_waits: u64,
}

impl Scout {
    /// Takes note of the waits for storage, and names more of the `upcoming` changes if that pays.
    pub fn review<'a>(
        &mut self,
        attempt: &mut Attempt,
        known: &KnownTables,
        upcoming: impl Iterator<Item = Upcoming<'a>>,
    ) {
        let (slot, settings) = (attempt.slot(), &attempt.view.settings);
        if !settings.read_ahead || settings.workers < 2 {
            return attempt.lookahead.observe(0);
        }
        let before = std::mem::replace(&mut self.readers_waits, slot.lookups.waits());
        let pretended = if failpoint::is_armed("cold") { u32::MAX.into() } else { 0 };
        attempt.lookahead.observe(self.gauge.read() + (self.readers_waits - before) + pretended);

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
        let fresh = Vec::from_iter(changes.into_iter().filter_map(|next| cut_down(known, next)));
        let waiting = slot.lookups.add(&fresh, skip + take);
        slot.pool.wake_spare(waiting.div_ceil(LOOKUPS_AT_ONCE));
    }
}

/// `None` unless this worker has applied a change to the table before.
fn cut_down(known: &KnownTables, (version, kind, body): Upcoming<'_>) -> Option<Lookup> {
    let table = known.last_seen(version).filter(|table| table.readiness == Readiness::Ready)?;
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
