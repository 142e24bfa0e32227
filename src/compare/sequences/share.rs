//! Where a sequence must go on, so that it hands out only one node's values, and none that is used.

use super::supply::{Overlap, Supply, common_divisor};
use super::target::Definition;

/// How many values are left to a node that still hands out all of them, until its turn comes.
const HEADROOM: i128 = 1_000_000;

/// The same, where it is not known how large a value the key can hold.
const SMALL_HEADROOM: i128 = 1_000;

/// The headroom takes at most one in so many of the values that are left.
const MOST_TAKEN: i128 = 16;

/// The values that leave the same remainder as `node`, when divided by `nodes`.
#[derive(Clone, Copy)]
pub struct Share {
    pub node: i32,
    pub nodes: i32,
}

/// What a sequence has to keep clear of.
#[derive(Default)]
pub struct Surroundings {
    /// The sequences that feed the same keys on other nodes.
    pub rivals: Vec<Supply>,
    /// The furthest values in those keys, on all nodes.
    pub used: Vec<i64>,
    /// For each of the keys, the largest value of its type, if that is known.
    pub capacities: Vec<Option<i64>>,
}

impl Share {
    /// The sequence as it must be, with its next value for a start. `None` if no value is left.
    pub fn of(self, current: &Supply, surroundings: &Surroundings) -> Option<Definition> {
        let Surroundings { rivals, used, capacities } = surroundings;
        let old = current.definition;
        // Mirrored so that the sequence ascends.
        let sign = i128::from(old.increment.signum());
        let mirror = |value: i64| sign * i128::from(value);
        let restore = |value: i128| i64::try_from(sign * value).ok();
        let nodes = i128::from(self.nodes);
        let first_from =
            |value: i128| value + (sign * i128::from(self.node) - value).rem_euclid(nodes);
        let known = capacities.iter().flatten().map(|capacity| i128::from(*capacity));
        let limit = known.fold(mirror(old.limit), i128::min);
        let headroom = if capacities.contains(&None) { SMALL_HEADROOM } else { HEADROOM };

        let step = mirror(old.increment) / common_divisor(old.increment.into(), nodes) * nodes;
        let mut new = Definition { increment: restore(step)?, ..old };
        if old.cycles {
            new.origin = restore(first_from(mirror(old.origin)))?;
        }
        let mut floor = used.iter().map(|value| mirror(*value) + 1).max().unwrap_or(i128::MIN);
        floor = floor.max(sign * current.next_value());
        for rival in rivals.iter().filter(|it| i128::from(it.definition.increment) * sign > 0) {
            let Some(position) = rival.position else { continue };
            let unused = mirror(position.last_value) + i128::from(position.is_called);
            // One that is beyond the limit has a range of its own.
            if unused > limit {
                continue;
            }
            // One that has just been given its share has used values below that. But two that have
            // theirs must not overtake each other at each call.
            if position.is_called || !self.holds(current) {
                floor = floor.max(unused);
            }
            // Judged from where both have yet to go, since this one may have its headroom already.
            let start = restore(first_from(unused.max(mirror(new.origin))))?;
            let ours = Supply { definition: Definition { start, ..new }, position: None };
            if ours.overlap(rival) == Overlap::Near {
                floor = floor.max(unused + headroom.min((limit - unused) / MOST_TAKEN));
            }
        }
        new.start = restore(Some(first_from(floor)).filter(|next| *next <= limit)?)?;
        Some(new)
    }

    pub fn holds(self, supply: &Supply) -> bool {
        supply.share(self.nodes) == Some(self.node)
    }
}
