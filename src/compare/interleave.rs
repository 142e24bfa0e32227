//! Gives this node its share of each sequence that feeds a key.
//!
//! `ALTER SEQUENCE` does it, which a rollback undoes and which ends what any session has cached. The
//! other nodes are asked first, so that no sequence is locked during a wait for them.

use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};

use super::catalogs::{FedColumn, fed_columns};
use super::sequences::{self, Definition, Listed, Share, Supply, Surroundings};
use crate::pg::error::{Level, Report};
use crate::pg::inspection::inspect;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, fresh, query, sequence, signals, statement};
use crate::publisher::session::Failure;

pub struct Interleaved {
    pub sequence: Oid,
    pub increment_by: i64,
    pub next_value: i64,
}

struct Step {
    sequence: Oid,
    surroundings: Surroundings,
}

/// By the names of the sequences.
type Steps = BTreeMap<Text, Step>;

pub fn run(subscriptions: &[Subscription], share: Share) -> Result<Vec<Interleaved>, Failure> {
    let (mut steps, listed) = (Steps::new(), Listed::by_oid(Listed::local()));
    for subscription in subscriptions {
        survey(subscription, &listed, &mut steps)?;
    }
    let mut to_alter = Vec::new();
    for step in steps.values() {
        let Some(current) = step.current(&listed) else { continue };
        if step.change(share, &current)?.is_some() {
            to_alter.push(step.sequence);
        }
    }
    sequence::keep_from_users(to_alter.clone());

    let (listed, mut done) = (Listed::by_oid(Listed::local()), Vec::new());
    for step in steps.values() {
        signals::check_for_interrupts();
        let Some(current) = step.current(&listed) else { continue };
        let mut supply = current.supply;
        if to_alter.contains(&step.sequence)
            && let Some(definition) = step.change(share, &current)?
        {
            alter(current.name, definition);
            supply = Supply { definition, position: None };
        }
        step.warn(share, &current);
        done.push(Interleaved {
            sequence: step.sequence,
            increment_by: supply.definition.increment,
            next_value: i64::try_from(supply.next_value()).unwrap_or(supply.definition.limit),
        });
    }
    Ok(done)
}

/// Adds what one subscription's publisher, and its tables here, have used.
fn survey(
    subscription: &Subscription,
    listed: &HashMap<Oid, Listed>,
    steps: &mut Steps,
) -> Result<(), Failure> {
    let mut session = sequences::connect(subscription, c"parallel_apply interleave_sequences")?;
    let columns = fed_columns(&mut session, subscription)?;
    session.deadline = None;
    let wanted: HashSet<Oid> =
        columns.iter().flat_map(|column| &column.theirs).map(|feed| feed.sequence).collect();
    let mut remotes = Listed::remote(&mut session)?;
    remotes.retain(|remote| wanted.contains(&remote.oid));

    let mut local_reads = Vec::new();
    for column in &columns {
        for (feed, local) in
            column.ours.iter().filter_map(|it| Some((it, listed.get(&it.sequence)?)))
        {
            if !local.is_owned {
                let message = text!["must be owner of sequence ", local.name];
                return Err(Report::new(SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE, message).into());
            }
            let step = Step { sequence: local.oid, surroundings: Surroundings::default() };
            let surroundings = &mut steps.entry(local.name.clone()).or_insert(step).surroundings;
            let is_value = feed.expression.is_empty() && column.is_number;
            surroundings.capacities.push(column.capacity.filter(|_| is_value));
            if is_value {
                let [value] = session.row(furthest(column, local.definition)).map_err(unread)?;
                surroundings.used.extend(query::number::<i64>(&value));
                local_reads.push((&local.name, furthest(column, local.definition)));
            }
        }
    }
    for (name, sql) in local_reads {
        // The locks of thousands of tables would not fit into the lock table together.
        let rows = inspect(|inspection| {
            inspection.set(c"row_security", c"off");
            fresh::rows(sql)
        })?;
        let used = rows.iter().filter_map(|[value]| query::number::<i64>(value));
        steps.entry(name.clone()).and_modify(|step| step.surroundings.used.extend(used));
    }

    // These come last, since they go on moving while the tables are read.
    let positions = sequences::positions(&mut session, &remotes)?;
    let supplies = remotes.iter().zip(positions).map(|(it, at)| (it.oid, it.supply(Some(at))));
    let supplies: HashMap<_, _> = supplies.collect();
    for column in &columns {
        for local in column.ours.iter().filter_map(|feed| listed.get(&feed.sequence)) {
            let rivals = column.theirs.iter().filter_map(|feed| supplies.get(&feed.sequence));
            steps.entry(local.name.clone()).and_modify(|it| it.surroundings.rivals.extend(rivals));
        }
    }
    Ok(())
}

/// A query for the furthest value in a column, of those that the sequence could hand out.
fn furthest(column: &FedColumn, Definition { origin, limit, .. }: Definition) -> Text {
    let (name, aggregate) =
        (query::identifier(&column.name), if origin < limit { "max" } else { "min" });
    let in_bounds = text![name, " BETWEEN ", origin.min(limit), " AND ", origin.max(limit)];
    text!["SELECT ", aggregate, "(", name, ")::bigint FROM ", column.table, " WHERE ", in_bounds]
}

fn unread(failure: Failure) -> Failure {
    if !failure.is(SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE) {
        return failure;
    }
    let report = Report { message: text![failure.message, " on the publisher"], ..*failure };
    report
        .hint("Let the subscription's role select all rows of the table, and its sequences.")
        .into()
}

struct Current<'l> {
    name: &'l Text,
    supply: Supply,
}

impl Step {
    /// `None` if the sequence has been dropped.
    fn current<'l>(&self, listed: &'l HashMap<Oid, Listed>) -> Option<Current<'l>> {
        let local = listed.get(&self.sequence)?;
        let supply = local.supply(Some(sequence::position(self.sequence)?));
        Some(Current { name: &local.name, supply })
    }

    /// `None` if the sequence is as it must be.
    fn change(&self, share: Share, current: &Current<'_>) -> Result<Option<Definition>, Failure> {
        let Current { name, supply } = current;
        if !share.holds(supply) && self.surroundings.rivals.iter().any(|it| share.holds(it)) {
            let message = text!["another node has share ", share.node, " of sequence ", name];
            let report = Report::new(SqlState::ERRCODE_INVALID_PARAMETER_VALUE, message);
            return Err(report.hint("Give each node a number of its own.").into());
        }
        let new = share.of(supply, &self.surroundings).ok_or_else(|| {
            let message = text!["sequence ", name, " has no values left for node ", share.node];
            Report::new(SqlState::ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED, message)
                .detail("The next value must be beyond all that the nodes have used.")
                .hint("Widen the bounds of the sequence, or the type of its column.")
        })?;
        // A restart must keep to the share too, and the start is what any role can read.
        let is_settled = share.holds(supply)
            && share.holds(&Supply { position: None, ..*supply })
            && i128::from(new.start) == supply.next_value();
        Ok((!is_settled).then_some(new))
    }

    /// `old` is the sequence as it was found.
    fn warn(&self, share: Share, old: &Current<'_>) {
        let (Current { name, supply }, rivals) = (old, &self.surroundings.rivals);
        let has_run_into = |rival: &Supply| {
            let sign = supply.definition.increment.signum();
            let has_reached = supply.position.is_some_and(|it| {
                it.is_called && (it.last_value.cmp(&rival.definition.start) as i64) * sign >= 0
            });
            has_reached && rival.share(share.nodes).is_some() && !supply.is_apart_from(rival)
        };
        if rivals.iter().any(|rival| share.holds(rival)) {
            Report::plain(text!["another node has share ", share.node, " of sequence ", name])
                .hint("Call parallel_apply.interleave_sequences() there, with another number.")
                .log(Level::Warning);
        } else if supply.share(share.nodes).is_none() && rivals.iter().any(has_run_into) {
            Report::plain(text!["sequence ", name, " may have handed out another node's values"])
                .detail("It had come as far as where that node's share begins.")
                .hint("Look for insert_exists in parallel_apply.conflicts on each node.")
                .log(Level::Warning);
        }
    }
}

fn alter(name: &Text, Definition { start, increment, origin, .. }: Definition) {
    let bound = text![if increment > 0 { " MINVALUE " } else { " MAXVALUE " }, origin];
    let restart = text![" START WITH ", start, " RESTART"];
    statement::execute(text!["ALTER SEQUENCE ", name, " INCREMENT BY ", increment, bound, restart]);
}
