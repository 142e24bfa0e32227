//! Findings about the tables, columns and types that the publisher has, and this side lacks.

use super::code::Code;
use super::finding::{Finding, Severity, Subject};
use crate::compare::catalogs::{
    Loss, MissingColumn, MissingLabels, MissingTable, NarrowerType, OldRows,
};
use crate::pg::query::identifier;
use crate::pg::text::{Text, text};
use crate::settings::dropped;

pub(super) fn missing_type(name: &Text, create: Option<Text>) -> Finding {
    let problem =
        text!["type ", name, " is needed for a published column, but does not exist here"];
    let finding = |hint| Finding::new(Code::MissingType, Severity::Error, &problem, hint);
    match create {
        Some(create) => finding(text!["Run ", create, "."]).here(create),
        None => {
            finding(text!["Create it as it is on the publisher, or the extension that has it."])
        }
    }
}

pub(super) fn missing_labels(missing: MissingLabels) -> Finding {
    let MissingLabels { relid, name, labels, add, rename } = missing;
    let noun = if labels.len() == 1 { "label " } else { "labels " };
    let problem =
        text!["enum ", name.spelled(), " lacks the publisher's ", noun, Text::join(labels, ", ")];
    let finding = |hint| Finding::new(Code::MissingEnumLabel, Severity::Error, &problem, hint);
    let finding = match rename {
        Some(rename) => finding(renamed_or_added(&rename, &add)),
        None => finding(text!["Run ", add, "."]).here(add),
    };
    finding.about(relid).shown_by(name.name)
}

fn renamed_or_added(rename: &Text, add: &Text) -> Text {
    text!["If the publisher has renamed it, run ", rename, ". Otherwise run ", add, "."]
}

/// A finding that `statement` mends, once the type that it `awaits` is as the publisher's.
fn mended_by(code: Code, problem: Text, statement: Text, awaits: Option<Text>) -> Finding {
    let finding = |hint| Finding::new(code, Severity::Error, &problem, hint);
    match awaits {
        Some(name) => finding(text!["Mend type ", name, ", and then run ", statement, "."]),
        None => finding(text!["Run ", statement, "."]).here(statement),
    }
}

pub(super) fn missing_table(missing: MissingTable) -> Finding {
    let MissingTable { table, root, create, awaits } = missing;
    let Some((relid, root)) = root else {
        let problem = text!["table ", table.spelled(), " is published, but does not exist here"];
        let sign = table.in_messages();
        return mended_by(Code::MissingTable, problem, create, awaits).shown_by(sign);
    };
    let problem = text![
        "table ",
        root.spelled(),
        " has no partition for the rows of the publisher's ",
        table.spelled()
    ];
    let sign = root.in_messages();
    mended_by(Code::MissingPartition, problem, create, awaits).about(relid).shown_by(sign)
}

pub(super) fn not_a_table(name: &Text) -> Finding {
    Finding::new(
        Code::MissingTable,
        Severity::Error,
        text!["table ", name, " is published, but the relation of that name here is not a table"],
        "Rename or drop that relation.",
    )
}

pub(super) fn missing_column(subject: &Subject, missing: MissingColumn) -> Finding {
    let MissingColumn { relid, table, column, add, awaits, old_rows, is_in_key } = missing;
    let problem = text!["table ", table, " lacks the published column ", identifier(&column)];
    let mut finding = mended_by(Code::MissingColumn, problem, add.clone(), awaits);
    match old_rows {
        OldRows::Nothing => {}
        OldRows::Default => {
            let why = "The default is what the publisher's older rows have, which is not sent. ";
            finding.hint = text![why, finding.hint];
        }
        // Adding the column would end the finding, and leave the rows different in silence.
        OldRows::Unknown => {
            let why =
                " The values that the publisher's older rows have in it are not sent, so then run ";
            finding.hint.push(&text![why, subject.resync(&table), "."]);
            finding.statement = None;
        }
        OldRows::Renamed(rename) => {
            (finding.hint, finding.statement) = (renamed_or_added(&rename, &add), None);
        }
    }
    if !is_in_key && let Some(offer) = dropped::offer(relid, std::slice::from_ref(&column)) {
        finding.hint = text![offer, " Otherwise it must be added. ", finding.hint];
        // A column that is added again on one node is empty there.
        finding.statement.take_if(|_| subject.is_active_active());
    }
    finding.about(relid).shown_by(text!["\"", column, "\""])
}

pub(super) fn generated_column(table: &Text, column: &Text) -> Finding {
    let name = identifier(column);
    Finding::new(
        Code::GeneratedColumn,
        Severity::Error,
        text!["column ", name, " of table ", table, " is published, but is generated here"],
        text![
            "Leave it out of the publication, or run ALTER TABLE ",
            table,
            " ALTER COLUMN ",
            name,
            " DROP EXPRESSION."
        ],
    )
    .shown_by(text!["\"", column, "\""])
}

pub(super) fn required_column(table: &Text, column: &Text, is_in_key: bool) -> Finding {
    let name = identifier(column);
    let why = " is not published, but is NOT NULL here and has no default";
    let problem = text!["an insert stops apply, because column ", name, " of table ", table, why];
    let alter = text!["ALTER TABLE ", table, " ALTER COLUMN ", name, " DROP NOT NULL"];
    let finding = |hint| Finding::new(Code::RequiredColumn, Severity::Error, &problem, hint);
    let finding = match is_in_key {
        true => finding(text!["Drop the column, or give it a default."]),
        false => {
            finding(text!["Drop the column, give it a default, or run ", alter, "."]).here(alter)
        }
    };
    finding.shown_by(text!["\"", column, "\""])
}

fn of_both_types(table: &Text, column: &Text, ours: &Text, theirs: &Text) -> Text {
    let types = text![" is ", ours, " here, but ", theirs, " on the publisher, "];
    text!["column ", identifier(column), " of table ", table, types]
}

pub(super) fn binary_mismatch(
    subject: &Subject,
    table: &Text,
    column: &Text,
    ours: &Text,
    theirs: &Text,
) -> Finding {
    let effect = "so with binary = true a value stops apply, or is misread";
    let problem = text![of_both_types(table, column, ours, theirs), effect];
    let statement = subject.ask_for_text();
    Finding::new(Code::BinaryMismatch, Severity::Error, problem, text!["Run ", statement, "."])
        .here(statement)
        .shown_by(text!["\"", column, "\""])
}

pub(super) fn narrower_type(subject: &Subject, narrower: NarrowerType) -> Finding {
    let NarrowerType { relid, table, column, ours, theirs, loss, alter, is_pinned } = narrower;
    let effect = match loss {
        Loss::Refused => "so a larger value stops apply",
        Loss::Rounded => "so a value may be rounded, or stop apply",
        Loss::Unreadable => "so a value of another form stops apply",
    };
    let problem = text![of_both_types(&table, &column, &ours, &theirs), effect];
    let obstacle = match loss {
        _ if is_pinned => {
            Some("Remove what depends on the column's type, such as a view, and run ")
        }
        // Replication is a common way to convert such a column.
        Loss::Unreadable => Some("Unless that is meant, run "),
        Loss::Refused | Loss::Rounded => None,
    };
    let mut hint = text![obstacle.unwrap_or("Run "), alter, "."];
    if loss == Loss::Rounded {
        hint.push(&text![
            " To replace values that were rounded, run ",
            subject.resync(&table),
            "."
        ]);
    }
    let finding = Finding::new(Code::NarrowerType, Severity::Warning, problem, hint);
    let finding = if obstacle.is_some() { finding } else { finding.here(alter) };
    finding.about(relid).shown_by(text!["\"", column, "\""])
}
