//! Finds what each change of a group must wait for, and the order in which to apply them.
//!
//! Dependencies are worked out when a group is formed, not when its changes arrive. Only then is
//! it known which earlier changes are in the same group, and only groups in flight need tracking.

use hashbrown::HashMap;

use crate::assignment::Step;
use crate::ids::Turn;
use crate::transaction::{
    Change, Class, Commit, Key, Payload, Scope, TableId, Transaction, Triggers,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    InOrder,
    Last,
    Folded,
}

/// The latest change to a key.
#[derive(Clone, Copy, Debug, Default)]
struct Touch {
    turn: Turn,
    /// Its index in `Planner::steps`, if `turn` is in the group being planned.
    step: u32,
    rewrites: Rewrites,
}

/// How often a group writes a row that it has written before, not counting what is folded away.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rewrites {
    pub(crate) all: u16,
    pub(crate) inserts: u16,
}

impl Rewrites {
    fn and(self, is_insert: bool) -> Self {
        Self {
            all: self.all.saturating_add(1),
            inserts: self.inserts.saturating_add(is_insert.into()),
        }
    }

    fn max(self, other: Self) -> Self {
        Self { all: self.all.max(other.all), inserts: self.inserts.max(other.inserts) }
    }
}

#[derive(Debug, Default)]
struct ScopeState {
    /// The signature of the latest change, or `None` if it was to be run in order.
    signature: Option<u64>,
    last: Turn,
    /// The last turn whose keys cannot be compared with today's.
    fence: Turn,
    group: ScopeInGroup,
}

#[derive(Debug, Default)]
struct ScopeInGroup {
    /// The last turn of an earlier group that touched the scope.
    last_before: Turn,
    /// The first step after the fence.
    fence_step: u32,
    any_deferred: bool,
    defer_all: bool,
    /// The changes that have no keys, and so may all be to one row.
    keyless: Rewrites,
}

#[derive(Debug, Default)]
pub(crate) struct Planner {
    keys: HashMap<Key, Touch>,
    scopes: HashMap<Scope, ScopeState>,
    prune_at: usize,
    first: Turn,
    finished: Turn,
    reorder: bool,
    steps: Vec<(Step, Place)>,
    /// Room for `steps` in their final order.
    plan: Vec<Step>,
    locks: u32,
    locks_by_table: HashMap<TableId, u32>,
    rewrites: Rewrites,
    needing_room: usize,
    /// Triggers keep their order across tables too, so all that follow such a one go last as well.
    has_deferred_trigger: bool,
    /// The first step that fires a trigger, of the transaction that is being added.
    first_trigger: Option<usize>,
    /// The last turn that may decide a prepared transaction. A row waits for that by its lock, but
    /// a trigger may fire before the row does.
    last_decision: Turn,
}

impl Planner {
    /// Starts a group. With `reorder`, changes are folded, and those that must wait go last.
    pub(crate) fn begin(&mut self, first: Turn, finished: Turn, reorder: bool) {
        if self.keys.len() + self.scopes.len() >= self.prune_at {
            self.keys.retain(|_, touch| touch.turn > finished);
            self.scopes.retain(|_, scope| scope.last > finished);
            self.prune_at = (2 * (self.keys.len() + self.scopes.len())).max(2048);
            self.keys.shrink_to(2 * self.prune_at);
        }
        (self.first, self.finished, self.reorder) = (first, finished, reorder);
        (self.locks, self.rewrites, self.needing_room) = Default::default();
        self.has_deferred_trigger = false;
        self.locks_by_table.clear();
    }

    /// Makes room to plan `transaction`, and says whether there was memory for that.
    pub(crate) fn try_reserve<P>(&mut self, transaction: &Transaction<P>) -> bool {
        self.steps.try_reserve(transaction.changes.len()).is_ok()
            && self.plan.try_reserve(self.steps.capacity()).is_ok()
            && self.keys.try_reserve(transaction.keys.len()).is_ok()
    }

    /// How many of the group's changes so far [need room](crate::Target::needs_room).
    pub(crate) fn needing_room(&self) -> usize {
        self.needing_room
    }

    /// The most that any one row has had in the group so far.
    pub(crate) fn rewrites(&self) -> Rewrites {
        self.rewrites
    }

    /// The heavyweight locks that the group may take so far.
    pub(crate) fn locks(&self) -> u32 {
        self.locks
    }

    /// Plans the last transaction of `group`.
    pub(crate) fn add<P: Payload>(&mut self, group: &[Transaction<P>]) {
        let index = group.len() - 1;
        self.first_trigger = None;
        if group[index].commit == Commit::Own && group[index].changes.is_empty() {
            self.last_decision = group[index].turn;
        }
        for (position, change) in group[index].changes.iter().enumerate() {
            let (transaction, position) = (index as u32, position as u32);
            let step = Step {
                transaction,
                change: position,
                after: Turn::NONE,
                folded: 0,
                is_first: true,
            };
            self.add_change(group, change, step);
        }
    }

    fn add_change<P: Payload>(
        &mut self,
        group: &[Transaction<P>],
        change: &Change,
        mut step: Step,
    ) {
        let transaction = &group[step.transaction as usize];
        let turn = transaction.turn;
        let index = self.steps.len() as u32;
        let target = &change.target;

        let scope = self.scopes.entry(target.scope).or_default();
        if scope.last < self.first {
            scope.group = ScopeInGroup { last_before: scope.last, ..ScopeInGroup::default() };
        }
        let signature = (target.class <= Class::Keyed).then_some(target.signature);
        if signature.is_none() || signature != scope.signature {
            scope.signature = signature;
            scope.fence = scope.last;
            scope.group.fence_step = index;
            scope.group.defer_all = scope.group.any_deferred;
        }
        scope.last = turn;
        step.after = scope.fence.min(scope.group.last_before);
        let mut defer =
            scope.group.defer_all || (target.class != Class::Free && scope.group.any_deferred);

        if signature.is_none() {
            self.rewrites = self.rewrites.max(scope.group.keyless);
            scope.group.keyless = scope.group.keyless.and(false);
        }

        let keys = &transaction.keys[change.keys.clone()];
        step.is_first = !keys.is_empty();
        for key in keys {
            let touch = self.keys.entry(*key).or_default();
            let previous = std::mem::replace(
                touch,
                Touch { turn, step: index, rewrites: Rewrites::default() },
            );
            step.is_first &= previous.turn < self.first;
            if previous.turn < self.first {
                step.after = step.after.max(previous.turn);
                continue;
            }
            // There is no such step yet if this very change has the key twice.
            let Some((earlier, place)) = self.steps.get_mut(previous.step as usize) else {
                continue;
            };
            defer |= *place == Place::Last;
            let other = &group[earlier.transaction as usize];
            if self.reorder
                && target.class == Class::Free
                && keys.len() == 1
                && other.changes[earlier.change as usize].keys.len() == 1
                && previous.step >= scope.group.fence_step
                && transaction.payload.supersedes(
                    step.change as usize,
                    &other.payload,
                    earlier.change as usize,
                )
            {
                *place = Place::Folded;
                step.after = step.after.max(earlier.after);
                step.folded = earlier.folded + 1;
            }
            touch.rewrites = match step.folded {
                0 => previous.rewrites.and(transaction.payload.inserts(step.change as usize)),
                _ => previous.rewrites,
            };
            self.rewrites = self.rewrites.max(touch.rewrites);
        }
        if let Some(triggers) = target.triggers {
            let seen = if triggers == Triggers::Independent { self.last_decision } else { turn };
            step.after = step.after.max(seen.min(self.first.previous()));
        }
        defer |= target.triggers.is_some() && self.has_deferred_trigger;
        defer = self.reorder && (defer || step.after > self.finished);
        self.has_deferred_trigger |= target.triggers.is_some() && defer;
        scope.group.any_deferred |= defer;
        self.needing_room += usize::from(target.needs_room && step.folded == 0);

        debug_assert!(step.after < self.first, "a change waits only for earlier groups");
        self.locks += target.lock(self.locks_by_table.entry(target.table).or_default());
        self.steps.push((step, if defer { Place::Last } else { Place::InOrder }));
        // All its triggers get one `now()`, which must be later than that of any that they follow.
        if target.triggers.is_some() {
            let (first, _) = &mut self.steps[*self.first_trigger.get_or_insert(index as usize)];
            first.after = first.after.max(step.after);
        }
    }

    /// Ends a group of one transaction, which was not reordered, and adds its steps to `steps`.
    pub(crate) fn finish_into(&mut self, steps: &mut Vec<Step>) {
        steps.extend(self.steps.drain(..).map(|(step, _)| step));
    }

    pub(crate) fn finish(&mut self) -> Vec<Step> {
        let (planned, mut steps) =
            (std::mem::take(&mut self.steps), std::mem::take(&mut self.plan));
        for wanted in [Place::InOrder, Place::Last] {
            steps
                .extend(planned.iter().filter(|(_, place)| *place == wanted).map(|(step, _)| step));
        }
        steps
    }
}
