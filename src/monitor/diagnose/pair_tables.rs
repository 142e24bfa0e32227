//! Findings about the tables in which conflicts are resolved: their keys, indexes and columns.

use super::code::Code;
use super::finding::{Finding, Severity, Subject, is_extension_old};
use crate::compare::catalogs::{LoneColumn, SecondIndex, SharedValues};
use crate::pg::query::identifier;
use crate::pg::text::{Text, text};

pub(super) fn shared_values(shared: SharedValues) -> Finding {
    let SharedValues { relid, table, column, sequence, is_distant, is_unread, node, has_share } =
        shared;
    let problem = text![
        "sequence ",
        sequence,
        if is_unread { " may" } else { " can" },
        " hand out the same values as the other node's for column ",
        identifier(&column),
        " of table ",
        table,
        if is_distant { ", once one has come to where the other stands" } else { "" },
        ", and unrelated rows then overwrite each other or stop apply"
    ];
    let call =
        |node: i32| text!["SELECT * FROM parallel_apply.interleave_sequences(", node, ", 2)"];
    let (here, there) = node.map_or((call(1), call(2)), |node| (call(node), call(3 - node)));
    let mut hint = Text::default();
    if is_unread {
        hint.push(
            "On both nodes, grant the role of the other's subscription SELECT on the sequence. ",
        );
    }
    if is_extension_old() {
        hint.push("Update the extension with ALTER EXTENSION parallel_apply UPDATE. ");
    }
    hint.push(&match has_share {
        true => text!["On the other node, run ", there, "."],
        false => text!["Run ", here, " here, and ", there, " on the other node."],
    });
    if is_distant {
        hint.push(" Or keep each sequence to its range, with MINVALUE and MAXVALUE.");
    }
    let severity = if is_distant { Severity::Info } else { Severity::Warning };
    let finding = Finding::new(Code::SequenceOverlap, severity, problem, hint).about(relid);
    match has_share {
        _ if is_distant || is_unread || node.is_none() => finding,
        true => finding.on_publisher(there),
        false => finding.here(here),
    }
}

pub(super) fn second_index(second: SecondIndex) -> Finding {
    let SecondIndex { relid, table, index, is_here, is_exclusion, is_deferrable } = second;
    let problem = text![
        "rows of table ",
        table,
        " with different keys can clash in ",
        if is_here { "" } else { "the other node's " },
        if is_exclusion { "exclusion constraint " } else { "unique index " },
        index,
        match is_deferrable {
            true => ", and since it is deferrable, apply lets both in without an error",
            false => " if the nodes write one each, which stops apply",
        }
    ];
    let hint = "Let only one node hand out such values, or drop it on both nodes. If a clash does \
                come, move each node's row to a placeholder value, and do not delete it.";
    Finding::new(Code::SecondUniqueIndex, Severity::Warning, problem, hint).about(relid)
}

pub(super) fn no_key(table: &Text, has_unfit_key: bool) -> Finding {
    let (but, hint) = match has_unfit_key {
        true => (
            " but a deferrable one WITHOUT OVERLAPS",
            text!["On both nodes, replace its primary key with one that is NOT DEFERRABLE."],
        ),
        false => (
            "",
            text![
                "Give it a primary key on both nodes, with ALTER TABLE ",
                table,
                " ADD PRIMARY KEY."
            ],
        ),
    };
    let problem = text![
        "table ",
        table,
        " has no key",
        but,
        ", so a row that both nodes update is left in two versions"
    ];
    Finding::new(Code::TableWithoutKey, Severity::Warning, problem, hint)
}

pub(super) fn lone_column(lone: LoneColumn) -> Finding {
    let LoneColumn { relid, table, column, is_here, is_sent } = lone;
    let place = if is_here { "this node" } else { "the other node" };
    let (severity, effect) = match is_sent {
        true => (Severity::Warning, ", so a write to the table here stops the other node's apply"),
        false => (Severity::Info, ", and is not published"),
    };
    let problem =
        text!["column ", identifier(&column), " of table ", table, " is only on ", place, effect];
    let hint = match is_sent {
        true => {
            "Add it on the other node, whose finding missing_column has the statement. If it is being dropped, \
                 list it in the table option \"dropped_columns\" on both nodes."
        }
        false => "Unless it is meant for one node, add it on both, and publish it.",
    };
    Finding::new(Code::OneSidedColumn, severity, problem, hint).about(relid)
}

pub(super) fn index_only_here(subject: &Subject, table: &Text, index: &Text) -> Finding {
    Finding::new(
        Code::UniqueOnlyHere,
        Severity::Warning,
        text![
            "the publisher has nothing like unique index ",
            index,
            " of table ",
            table,
            ", so of two of its rows that clash in it, apply_remote deletes the earlier one here"
        ],
        text![
            "Drop it here, or create it on the publisher too. To have such a row stop apply instead, run ",
            subject.set_option("conflict_resolution", "stock"),
            "."
        ],
    )
}
