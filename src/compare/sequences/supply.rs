//! The values that a sequence is yet to hand out, and whether another can hand out one of them.

use super::target::Definition;
use crate::pg::sequence::Position;

/// Two sequences that stand this many steps apart are taken to have been given a range each.
const FAR: i128 = 100_000_000;

#[derive(Clone, Copy)]
pub struct Supply {
    pub definition: Definition,
    /// `None` if it cannot be read. The sequence is then taken to have kept in step with its start.
    pub position: Option<Position>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Overlap {
    None,
    /// Only once one of the two has come all the way to where the other stands.
    Distant,
    Near,
}

/// Values at equal distances. Nothing here can overflow 128 bits.
#[derive(Clone, Copy)]
struct Run {
    first: i128,
    step: i128,
    limit: i128,
}

impl Run {
    /// The lowest and the highest, in the wrong order if there are none.
    fn span(self) -> (i128, i128) {
        if self.step > 0 { (self.first, self.limit) } else { (self.limit, self.first) }
    }

    fn overlap_of_spans(self, other: Self) -> Overlap {
        let ((low, high), (other_low, other_high)) = (self.span(), other.span());
        if low.max(other_low) > high.min(other_high) {
            Overlap::None
        } else if (self.first - other.first).abs() >= FAR * self.step.abs().max(other.step.abs()) {
            Overlap::Distant
        } else {
            Overlap::Near
        }
    }

    fn overlap(self, other: Self) -> Overlap {
        let is_in_step = (self.first - other.first) % common_divisor(self.step, other.step) == 0;
        if is_in_step { self.overlap_of_spans(other) } else { Overlap::None }
    }
}

impl Supply {
    /// It is beyond the limit if the sequence is used up, or about to cycle.
    pub fn next_value(&self) -> i128 {
        let Definition { start, increment, .. } = self.definition;
        self.position.map_or(start.into(), |Position { last_value, is_called }| {
            i128::from(last_value) + if is_called { increment.into() } else { 0 }
        })
    }

    fn until_limit(&self) -> Run {
        let Definition { increment, limit, .. } = self.definition;
        Run { first: self.next_value(), step: increment.into(), limit: limit.into() }
    }

    fn runs(&self) -> impl Iterator<Item = Run> {
        let (run, Definition { origin, cycles, .. }) = (self.until_limit(), self.definition);
        std::iter::once(run).chain(cycles.then_some(Run { first: origin.into(), ..run }))
    }

    pub fn overlap(&self, other: &Self) -> Overlap {
        let all = self.runs().flat_map(|ours| other.runs().map(move |theirs| ours.overlap(theirs)));
        all.max().unwrap_or(Overlap::None)
    }

    /// Whether it is their ranges that keep the two apart.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        self.until_limit().overlap_of_spans(other.until_limit()) != Overlap::Near
    }

    /// Which of so many nodes, from 1, has all of its values for a share.
    pub fn share(&self, nodes: i32) -> Option<i32> {
        let node_of = |run: Run| {
            let nodes = i128::from(nodes);
            (run.step % nodes == 0).then(|| (run.first - 1).rem_euclid(nodes) as i32 + 1)
        };
        node_of(self.until_limit()).filter(|node| self.runs().all(|it| node_of(it) == Some(*node)))
    }
}

pub fn common_divisor(one: i128, other: i128) -> i128 {
    if other == 0 { one.abs() } else { common_divisor(other, one % other) }
}
