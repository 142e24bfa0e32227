//! Where a local sequence must stand, so that it hands out nothing that the publisher's has.

use crate::pg::sequence::Position;

#[derive(Clone, Copy)]
pub struct Definition {
    pub start: i64,
    pub increment: i64,
    /// The bound from which it moves, and to which it cycles.
    pub origin: i64,
    /// The bound towards which it moves.
    pub limit: i64,
    pub cycles: bool,
}

/// What lies beyond the local sequence's limit.
pub enum OutOfBounds {
    Value,
    Margin,
}

pub struct Goal {
    pub local: Definition,
    pub remote: Definition,
    pub published: Position,
    pub margin: u64,
    /// Whether both nodes may draw from the sequence, each its own share of the values.
    pub may_be_interleaved: bool,
}

impl Goal {
    /// `None` if a sequence that stands at `current` is far enough.
    pub fn target(&self, current: Position) -> Result<Option<Position>, OutOfBounds> {
        // Mirrored so that the sequence ascends. Nothing here can overflow 128 bits.
        let sign = i128::from(self.local.increment.signum());
        let [step, limit, ours, theirs] =
            [self.local.increment, self.local.limit, current.last_value, self.published.last_value]
                .map(|value| sign * i128::from(value));
        if theirs > limit {
            return Err(OutOfBounds::Value);
        }
        let rounding =
            if self.is_blank_copy(current) { 0 } else { (ours - theirs).rem_euclid(step) };
        let wanted = theirs + rounding + i128::from(self.margin) * step;
        let (last, is_called) = if wanted <= limit {
            (wanted, self.published.is_called)
        } else if self.local.cycles || theirs + step > limit {
            (limit, true)
        } else {
            return Err(OutOfBounds::Margin);
        };
        let next = |last, is_called| if is_called { last + step } else { last };
        let is_ahead = last >= ours && next(last, is_called) > next(ours, current.is_called);
        Ok(is_ahead.then_some(Position { last_value: (sign * last) as i64, is_called }))
    }

    /// Whether the sequence is as a dump of the publisher's schema leaves it. Any other moves by whole
    /// steps, so that it keeps to its share.
    fn is_blank_copy(&self, current: Position) -> bool {
        let (local, remote) = (self.local, self.remote);
        !self.may_be_interleaved
            && (local.start, local.increment) == (remote.start, remote.increment)
            && current == Position { last_value: local.start, is_called: false }
    }
}
