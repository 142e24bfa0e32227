//! Tells whoever changes the columns of a pair's table what that calls for, while the transaction can
//! still be rolled back.

use hashbrown::HashSet;
use schedule::resolution::Resolution;

use crate::pg::Oid;
use crate::pg::catalog::{self, DroppedColumns};
use crate::pg::column_ddl::{self, ColumnChange, ColumnChangeKind};
use crate::pg::error::{Level, Report};
use crate::pg::subscription::{self, Listed, Readiness};
use crate::pg::text::{Text, text};
use crate::settings::{Settings, dropped};

pub fn install() {
    column_ddl::install(advise);
}

/// A column is spoken of once for a partitioned table and all its partitions.
fn advise(changes: &[ColumnChange]) {
    // No advice is worth making the statement wait.
    let subscriptions = subscription::try_list_all().unwrap_or_default();
    let (mut seen, mut unlisted) = (HashSet::new(), Vec::<(Oid, Vec<Text>)>::new());
    for ColumnChange { table, name, kind } in changes {
        if !subscriptions.iter().any(|subscription| is_in_pair(subscription, *table)) {
            continue;
        }
        let root = catalog::ancestors(*table).pop().unwrap_or(*table);
        let is_listed = DroppedColumns::listed(*table).contains(name.as_bytes());
        let is_dropped = matches!(kind, ColumnChangeKind::Dropped);
        if (is_dropped && is_listed) || !seen.insert((root, name, is_dropped)) {
            continue;
        }
        let column = text!["column \"", name, "\" of table ", catalog::spelled(root)];
        match kind {
            ColumnChangeKind::Added { is_constant } => added(&column, *is_constant, is_listed),
            ColumnChangeKind::Renamed => renamed(&column),
            ColumnChangeKind::Dropped => match unlisted.iter_mut().find(|(it, _)| *it == root) {
                Some((_, names)) => names.push(name.clone()),
                None => unlisted.push((root, vec![name.clone()])),
            },
        }
    }
    unlisted.iter().for_each(|(table, names)| dropped_unlisted(*table, names));
}

fn is_in_pair(subscription: &Listed, table: Oid) -> bool {
    Readiness::of(subscription.oid, table) != Readiness::Unsubscribed
        && Settings::load(subscription.oid).conflict_resolution == Resolution::LastUpdateWins
}

fn added(column: &Text, is_constant: bool, is_listed: bool) {
    Report::plain(text![column, " must not be written until both nodes have it"])
        .detail(
            "A change from a node that lacks the column does not carry it, so the nodes would keep \
             different values. A node that lacks it also stops applying the other's changes.",
        )
        .hint("Add it on the other node, and write it once each node has applied the other's earlier changes.")
        .log(Level::Notice);
    if !is_constant {
        Report::plain(text![column, " will have different values on the two nodes"])
            .detail("Its default is not constant, and each node fills its own rows.")
            .hint(
                "Add the column without a default on both nodes. Then set the default on both, and \
                 update the older rows on one.",
            )
            .log(Level::Warning);
    }
    if is_listed {
        Report::plain(text![column, " is listed in the option \"dropped_columns\""])
            .detail("A node that lists the column, and has yet to add it, passes over its values without an error.")
            .hint("Take it out of the option on both nodes before it is written.")
            .log(Level::Warning);
    }
}

fn renamed(column: &Text) {
    Report::plain(text!["renaming ", column, " can stop apply on both nodes"])
        .detail("A change names the columns that it was made with, and is applied only to a table that has them.")
        .hint(
            "Rename a column only when writes to its table have stopped and both nodes have caught up, \
             and rename it on both before they go on.",
        )
        .log(Level::Warning);
}

fn dropped_unlisted(table: Oid, names: &[Text]) {
    let noun = if names.len() == 1 { "column " } else { "columns " };
    let list = Text::join(names.iter().map(|name| text!["\"", name, "\""]), ", ");
    let statement = dropped::statement_to_list(table, names);
    Report::plain(text![
        "dropping ",
        noun,
        list,
        " of table ",
        catalog::spelled(table),
        " can stop apply"
    ])
    .detail("The other node's changes carry each column that it had when they were made.")
    .hint(text!["On both nodes, run ", statement, "."])
    .log(Level::Warning);
}
