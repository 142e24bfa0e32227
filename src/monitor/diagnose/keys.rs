//! Findings about replica identities and keys, on either side.

use super::code::Code;
use super::finding::{Finding, Severity};
use crate::compare::catalogs::{KeyFault, KeyProblem, Mend};
use crate::pg::text::text;

pub(super) fn finding(KeyProblem { relid, table, published, fault, mend }: KeyProblem) -> Finding {
    let refused = |why| {
        let problem = text!["the publisher refuses to update or delete in table ", table, why];
        let advice =
            "Give the table a replica identity that is published and covers any row filter.";
        (Code::NoReplicaIdentity, Severity::Warning, problem, advice)
    };
    let lost = |code, why| {
        let problem =
            text!["an update or a delete in table ", table, " stops apply, because ", why];
        (code, Severity::Error, problem, "Give the table the same primary key on both sides.")
    };
    let (code, severity, problem, advice) = match fault {
        KeyFault::NoIdentity => refused(text![", which has no replica identity there"]),
        KeyFault::IdentityNotPublished(column) => {
            refused(text![", whose replica identity has the unpublished column ", column])
        }
        KeyFault::FilterBeyondIdentity(column) => {
            refused(text![", whose replica identity lacks column ", column, " of its row filter"])
        }
        KeyFault::NoKey => lost(
            Code::KeyNotSent,
            text!["it has no key here, and the publisher's replica identity is not FULL"],
        ),
        KeyFault::KeyNotSent(column) => lost(
            Code::KeyNotSent,
            text!["column ", column, " of its key here is not in the publisher's replica identity"],
        ),
        KeyFault::PartitionSendsLess(partition) => (
            Code::KeyNotSent,
            Severity::Error,
            text![
                "an update or a delete in table ",
                table,
                " can miss its row, because the replica identity of the publisher's partition ",
                partition,
                " lacks columns by which rows are found here"
            ],
            "Give each partition the replica identity of its root.",
        ),
        KeyFault::NoEquality { column, type_name } => lost(
            Code::NoEquality,
            text![
                "it has no key here, and type ",
                type_name,
                " of column ",
                column,
                " has no equality"
            ],
        ),
    };
    let sign = published.in_messages();
    let finding = |hint| Finding::new(code, severity, &problem, hint).about(relid).shown_by(sign);
    match mend {
        Some(Mend::Here(sql)) => finding(text!["Run ", sql, "."]).here(sql),
        Some(Mend::OnPublisher(sql)) => {
            finding(text!["On the publisher, run ", sql, "."]).on_publisher(sql)
        }
        None => finding(text![advice]),
    }
}
