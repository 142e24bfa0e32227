//! Sequences are not replicated, so after a cutover one may hand out values that rows already have.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use hashbrown::HashSet;

use super::code::Code;
use super::feeds::Feeds;
use super::finding::{Finding, Severity, Subject};
use crate::monitor::sync::Listed;
use crate::pg::catalog::Bounds;
use crate::pg::inspection::inspect;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, catalog, query, signals};

/// One finding for each sequence, however many columns it feeds, with the name of a subscription
/// that writes to the column that it mentions.
///
/// It may scan a table, if the column has no index.
pub(super) fn findings<'s>(
    subjects: impl Iterator<Item = (&'s Subject, &'s Vec<Listed>)> + Clone,
) -> Vec<(Text, Finding)> {
    let feeds = LazyCell::new(Feeds::read);
    let (mut sequences, mut seen) = (BTreeMap::new(), HashSet::new());
    let may_be_pair = subjects.clone().any(|(subject, _)| subject.subscription.origin_none);
    // Each node of a pair hands out values of its own, and there is no cutover.
    for (subject, tables) in subjects.filter(|(subject, _)| !subject.is_active_active()) {
        let mut feeds = feeds.of(tables.iter().map(|table| table.relid).collect());
        feeds.retain(|feed| seen.insert((feed.sequence, feed.table, feed.column.clone())));
        feeds.sort_by_cached_key(|feed| (catalog::spelled(feed.table), feed.column.clone()));
        for feed in feeds {
            let name = catalog::spelled(feed.sequence);
            let stride = Some(feed.increment).filter(|it| may_be_pair && it.unsigned_abs() > 1);
            let sequence =
                Sequence { oid: feed.sequence, name: name.clone(), bounds: feed.bounds, stride };
            let (_, columns) = sequences.entry(name).or_insert((sequence, Vec::new()));
            columns.push(Column {
                subname: subject.subscription.name.clone(),
                relid: feed.table,
                table: catalog::spelled(feed.table),
                name: query::identifier(&feed.column),
                unquoted: feed.column,
                is_readable: feed.is_readable,
            });
        }
    }
    // One that has just been dropped has no name.
    sequences.remove(&Text::default());
    sequences.values().filter_map(|(sequence, columns)| finding(sequence, columns)).collect()
}

/// Names here and in [`Column`] are as SQL must spell them.
struct Sequence {
    oid: Oid,
    name: Text,
    bounds: Bounds,
    /// Its increment, if it must move by whole steps, since it may be interleaved with another node's.
    stride: Option<i64>,
}

struct Column {
    subname: Text,
    relid: Oid,
    table: Text,
    name: Text,
    unquoted: Text,
    /// Whether the current user may read it in every row.
    is_readable: bool,
}

impl Column {
    fn describe(&self) -> Text {
        text!["column ", self.name, " of table ", self.table]
    }
}

impl Sequence {
    /// The `FROM` and `WHERE` of a query that has a row only if the sequence lags one of `columns`.
    /// Its `used` is then the furthest value in them.
    ///
    /// It holds no value of a row or of the sequence, so it stays right whenever it is run. Values
    /// out of bounds cannot be handed out, and `setval` would refuse them. The sequence is read in
    /// a subquery so that this happens after the scans, which may be long.
    fn lag_behind(&self, columns: &[&Column]) -> Text {
        let Self { name: sequence, bounds: Bounds { min, max, ascends }, .. } = self;
        let (of_all, of_one, beyond) =
            if *ascends { ("greatest", "max", ">") } else { ("least", "min", "<") };
        let furthest = columns.iter().map(|Column { table, name, .. }| {
            let in_bounds = text![name, " BETWEEN ", min, " AND ", max];
            text![
                "(SELECT ",
                of_one,
                "(",
                name,
                ")::bigint FROM ",
                table,
                " WHERE ",
                in_bounds,
                ")"
            ]
        });
        let used = text![of_all, "(", Text::join(furthest, ", "), ") AS used"];
        let lags = text!["used ", beyond, " last_value OR used = last_value AND NOT is_called"];
        text!["FROM ", used, " WHERE (SELECT ", lags, " FROM ", sequence, ")"]
    }

    /// Where to set it, in terms of `used`.
    fn target(&self) -> Text {
        let Some(step) = self.stride else { return text!["used"] };
        let Bounds { min, max, ascends } = self.bounds;
        let (nearest, limit) = if ascends { ("least", max) } else { ("greatest", min) };
        let rest =
            text!["mod(mod(last_value::numeric - used, ", step, ") + ", step, ", ", step, ")"];
        text!["(SELECT ", nearest, "(used + ", rest, ", ", limit, ")::bigint FROM ", self.name, ")"]
    }

    /// `None` if the table is locked.
    fn lags(&self, column: &Column) -> Option<bool> {
        self.lags_at_a_glance(column).or_else(|| {
            let lags =
                || !query::rows::<0>(text!["SELECT ", self.lag_behind(&[column])]).is_empty();
            // The locks of thousands of tables would not fit into the lock table together.
            inspect(|_| catalog::try_lock_for_query(column.relid).then(lags))
                .unwrap_or_else(|error| error.raise())
        })
    }

    /// What [`lag_behind`](Self::lag_behind) would say, where that takes no query.
    fn lags_at_a_glance(&self, column: &Column) -> Option<bool> {
        let used = catalog::furthest_value(column.relid, &column.unquoted, self.bounds)?;
        let Some(used) = used else { return Some(false) };
        let (last, is_called) = catalog::sequence_position(self.oid)?;
        Some(if used == last { !is_called } else { (used > last) == self.bounds.ascends })
    }
}

fn finding(sequence: &Sequence, columns: &[Column]) -> Option<(Text, Finding)> {
    let (readable, unreadable): (Vec<_>, Vec<_>) =
        columns.iter().partition(|column| column.is_readable);
    let mut locked = None;
    let lagged = readable.iter().find(|column| {
        signals::check_for_interrupts();
        sequence.lags(column).unwrap_or_else(|| {
            locked.get_or_insert(**column);
            false
        })
    });
    // Running the statement without need does no harm, while a cutover without it may.
    let (column, lag) = match (lagged, locked) {
        (Some(&column), _) => (column, text![" lags ", column.describe()]),
        (None, Some(column)) => {
            (column, text![" may lag ", column.describe(), ", which is locked"])
        }
        (None, None) => return None,
    };
    let mut problem = text!["sequence ", sequence.name, lag];
    if let Some(column) = unreadable.first() {
        let why = ", which the current user may not read in full";
        problem.push(&text![", and may lag ", column.describe(), why]);
    }
    // Scripts take the statement to reach from "SELECT setval" to the last parenthesis of the hint.
    let setval =
        text!["SELECT setval(", query::literal(&sequence.name), ", ", sequence.target(), ") "];
    let statement = text![setval, sequence.lag_behind(&readable)];
    let hint = text![
        "parallel_apply.sync_sequences() takes the publisher's own value, which also covers rows ",
        "that are gone. Before a cutover, run ",
        statement,
        "."
    ];
    let finding = Finding::new(Code::SequenceLags, Severity::Info, problem, hint);
    Some((column.subname.clone(), finding.about(column.relid).here(statement)))
}
