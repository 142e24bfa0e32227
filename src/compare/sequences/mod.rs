//! Moves the local sequences up to the publisher's.
//!
//! No rollback undoes a `setval`. So all that can fail is done first, in making a [`Plan`].

mod listed;
mod share;
mod supply;
mod target;

use std::ffi::CStr;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use schedule::resolution::Resolution;

pub use self::listed::{Listed, known_positions, positions};
pub use self::share::{Share, Surroundings};
pub use self::supply::{Overlap, Supply};
pub use self::target::Definition;
use self::target::{Goal, OutOfBounds};
use crate::pg::error::{Level, Report};
use crate::pg::sequence::{self, Position};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, signals};
use crate::publisher::session::{Failure, Session};
use crate::settings::Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// How many sequences a warning names.
const MOST_NAMED: usize = 10;

pub struct Plan {
    steps: Vec<Step>,
    warnings: Vec<Report>,
}

struct Step {
    sequence: Oid,
    name: Text,
    goal: Goal,
    /// Where it stood when the plan was made.
    found: Position,
    must_move: bool,
}

/// A sequence's `last_value` before and after.
pub struct Synced {
    pub sequence: Oid,
    pub old_value: i64,
    pub new_value: i64,
}

/// A session that may take any time, once it is connected.
pub fn connect(subscription: &Subscription, name: &CStr) -> Result<Session, Failure> {
    let deadline = Some(Instant::now() + CONNECT_TIMEOUT);
    let mut session = Session::open(subscription, name, deadline)?;
    session.deadline = None;
    Ok(session)
}

impl Plan {
    pub fn make(
        session: &mut Session,
        subscription: &Subscription,
        margin: u64,
    ) -> Result<Self, Failure> {
        let mut by_name: HashMap<_, _> =
            Listed::local().into_iter().map(|local| (local.name.clone(), local)).collect();
        let (mut locals, mut remotes) = (Vec::new(), Vec::new());
        let (mut missing, mut opposed) = (Vec::new(), Vec::new());
        let ascends = |sequence: &Listed| sequence.definition.increment > 0;
        for remote in Listed::remote(session)? {
            match by_name.remove(&remote.name) {
                None => missing.push(remote.name),
                Some(local) if ascends(&local) != ascends(&remote) => opposed.push(remote.name),
                Some(local) if !local.may_set => return Err(not_settable(&local.name)),
                Some(local) => {
                    locals.push(local);
                    remotes.push(remote);
                }
            }
        }
        let positions = positions(session, &remotes)?;

        let is_pair =
            Settings::load(subscription.oid).conflict_resolution == Resolution::LastUpdateWins;
        let (mut steps, mut apart) = (Vec::new(), Vec::new());
        for ((local, remote), published) in locals.into_iter().zip(remotes).zip(positions) {
            signals::check_for_interrupts();
            let Some(found) = sequence::position(local.oid) else {
                missing.push(local.name);
                continue;
            };
            // It would go on in the other node's range, and the rows would overwrite each other.
            if is_pair && local.supply(Some(found)).is_apart_from(&remote.supply(Some(published))) {
                apart.push(local.name);
                continue;
            }
            let goal = Goal {
                local: local.definition,
                remote: remote.definition,
                published,
                margin,
                may_be_interleaved: subscription.origin_none,
            };
            let target = goal.target(found).map_err(|what| beyond(&local.name, &goal, what))?;
            let must_move = target.is_some();
            steps.push(Step { sequence: local.oid, name: local.name, goal, found, must_move });
        }
        let warnings = [
            warning("some of the publisher's sequences do not exist here", missing),
            warning("some sequences run the other way on the publisher", opposed),
            warning("some sequences have a range of their own on each node", apart),
        ];
        Ok(Self { steps, warnings: warnings.into_iter().flatten().collect() })
    }

    /// A sequence for which [`carry_out`](Self::carry_out) would have to wait.
    pub fn sequence_in_use(&self) -> Option<&Text> {
        let is_in_use = |step: &&Step| step.must_move && sequence::is_in_use(step.sequence);
        self.steps.iter().find(is_in_use).map(|step| &step.name)
    }

    /// It waits for open transactions that have drawn from a sequence that is to move.
    pub fn carry_out(self) -> Vec<Synced> {
        self.warnings.iter().for_each(|warning| warning.log(Level::Warning));
        sequence::make_durable_at_commit();
        self.steps.iter().filter_map(Step::take).collect()
    }
}

impl Step {
    /// `None` if the sequence has been dropped.
    fn take(&self) -> Option<Synced> {
        let (old, new) = match self.must_move {
            true => sequence::without_users(self.sequence, || self.advance())?,
            false => (self.found, self.found),
        };
        Some(Synced {
            sequence: self.sequence,
            old_value: old.last_value,
            new_value: new.last_value,
        })
    }

    /// It looks again, since another session may have gone past the target by now.
    fn advance(&self) -> Option<(Position, Position)> {
        let old = sequence::position(self.sequence)?;
        let target = self.goal.target(old);
        let target = target.unwrap_or_else(|what| beyond(&self.name, &self.goal, what).raise());
        if let Some(target) = target {
            sequence::set(self.sequence, target);
        }
        Some((old, target.unwrap_or(old)))
    }
}

fn not_settable(name: &Text) -> Failure {
    let message = text!["permission denied for sequence ", name];
    Report::new(SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE, message)
        .detail("Setting a sequence takes the UPDATE privilege on it.")
        .into()
}

fn beyond(name: &Text, goal: &Goal, what: OutOfBounds) -> Failure {
    let (subject, hint) = match what {
        OutOfBounds::Value => ("the publisher's value", "Widen the bounds with ALTER SEQUENCE."),
        OutOfBounds::Margin => {
            ("the margin", "Use a smaller margin, or widen the bounds with ALTER SEQUENCE.")
        }
    };
    let message = text![subject, " is out of bounds for sequence ", name];
    let (value, limit) = (goal.published.last_value, goal.local.limit);
    Report::new(SqlState::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, message)
        .detail(text!["It stands at ", value, " on the publisher, and ends at ", limit, " here."])
        .hint(hint)
        .into()
}

fn warning(message: &str, mut names: Vec<Text>) -> Option<Report> {
    if names.len() > MOST_NAMED {
        let more = names.split_off(MOST_NAMED).len();
        names.push(text!["and ", more, " more"]);
    }
    (!names.is_empty()).then(|| {
        let names = Text::join(names, ", ");
        Report::plain(message).detail(text!["These are not synchronized: ", names, "."])
    })
}
