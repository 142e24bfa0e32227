//! Findings about the option `dropped_columns`.

use super::code::Code;
use super::finding::{Finding, Severity, Subject};
use crate::compare::catalogs::{ListedColumns, Listing};
use crate::pg::Oid;
use crate::pg::catalog;
use crate::pg::query::identifier;
use crate::pg::subscription::{self, Readiness};
use crate::pg::text::{Text, text};
use crate::settings::dropped::statement_to_unlist;

pub(super) fn finding(subject: &Subject, listed: ListedColumns) -> Finding {
    let ListedColumns { relid, columns, listing } = listed;
    let names = Text::join(columns.iter().map(identifier), ", ");
    let lists =
        text!["option \"dropped_columns\" of table ", catalog::spelled(relid), " lists ", names];
    let (unlist, leave_stock) = (statement_to_unlist(relid, &columns), subject.leave_stock());
    let info = |which: &str, hint| {
        Finding::new(Code::DroppedColumn, Severity::Info, text![lists, which], hint)
    };
    let finding = match listing {
        Listing::Kept => info(
            ", which the table still has",
            text!["Unless a DROP COLUMN is to follow, run ", unlist, "."],
        ),
        Listing::Sent if !leave_stock.is_empty() => Finding::new(
            Code::MissingColumn,
            Severity::Error,
            text![lists, ", but stock apply passes over no published column"],
            text!["Run ", Text::join(leave_stock, "; "), "."],
        )
        .shown_by(text!["\"", columns[0], "\""]),
        Listing::Sent => info(
            ", whose published values are passed over",
            text!["If they are wanted here, add the column again and copy the table."],
        ),
        Listing::Draining => info(
            ", which the publisher no longer sends with new changes",
            text!["Once its earlier changes are applied, run ", unlist, "."],
        ),
        Listing::LeftOver => {
            let problem = text![lists, ", which neither side has any more"];
            let why =
                "The values of a later column of that name would be lost until it is added here. ";
            let finding =
                |hint| Finding::new(Code::DroppedColumnLeftOver, Severity::Warning, &problem, hint);
            match is_shared(subject, relid) {
                true => finding(text![why, "If no other subscription needs it, run ", unlist, "."]),
                false => finding(text![why, "Run ", unlist, "."]).here(unlist),
            }
        }
    };
    finding.about(relid)
}

/// Whether the table's option may hold for another subscription too.
fn is_shared(subject: &Subject, table: Oid) -> bool {
    let members = catalog::describe(table, &[]).map_or(vec![table], |facts| facts.members);
    subscription::list_all().iter().filter(|other| other.oid != subject.subscription.oid).any(
        |other| {
            members
                .iter()
                .any(|member| Readiness::of(other.oid, *member) != Readiness::Unsubscribed)
        },
    )
}
