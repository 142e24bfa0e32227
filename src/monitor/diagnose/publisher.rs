//! Findings about the publisher: that it cannot be asked, and what of it does not arrive.

use super::code::Code;
use super::finding::{Finding, Severity, Subject, some_of};
use super::{dropped, keys, schema};
use crate::compare::catalogs::{Difference, Name};
use crate::monitor::progress::message_for_owner;
use crate::pg::Oid;
use crate::pg::error::Report;
use crate::pg::text::{Text, text};

pub(super) fn unanswered(subject: &Subject, failure: &Report) -> Finding {
    // The messages of libpq quote parts of the connection string.
    let reason = message_for_owner(&subject.subscription, failure);
    Finding::new(
        Code::PublisherUnreachable,
        Severity::Warning,
        text!["the publisher could not be asked, so its tables were not compared: ", reason],
        "Check that the publisher accepts an ordinary connection with the subscription's connection \
         string, and that no published table is locked there.",
    )
}

pub(super) fn findings(subject: &Subject, differences: Vec<Difference>) -> Vec<Finding> {
    // A refresh fails for a missing table, and drops the tables of a missing publication.
    let blocks_refresh = differences.iter().any(|difference| match difference {
        Difference::MissingTable(missing) => missing.root.is_none(),
        other => matches!(other, Difference::MissingPublication(_) | Difference::NotATable { .. }),
    });
    let word = |difference| match difference {
        Difference::MissingPublication(name) => missing_publication(subject, &name),
        Difference::MissingType { name, create } => schema::missing_type(&name, create),
        Difference::MissingLabels(missing) => schema::missing_labels(missing),
        Difference::MissingTable(missing) => schema::missing_table(missing),
        Difference::NotATable { relid, table } => schema::not_a_table(&table).about(relid),
        Difference::MissingColumn(missing) => schema::missing_column(subject, missing),
        Difference::Listed(listed) => dropped::finding(subject, listed),
        Difference::GeneratedColumn { relid, table, column } => {
            schema::generated_column(&table, &column).about(relid)
        }
        Difference::RequiredColumn { relid, table, column, is_in_key } => {
            schema::required_column(&table, &column, is_in_key).about(relid)
        }
        Difference::NarrowerType(narrower) => schema::narrower_type(subject, narrower),
        Difference::BinaryMismatch { relid, table, column, ours, theirs } => {
            schema::binary_mismatch(subject, &table, &column, &ours, &theirs).about(relid)
        }
        Difference::Key(problem) => keys::finding(problem),
        Difference::Unsubscribed { tables, have_rows } => {
            unsubscribed(subject, &tables, have_rows, blocks_refresh)
        }
        Difference::Unpublished(tables) => unpublished(subject, &tables),
        Difference::UnloggedTable { table, is_partition, has_identity } => {
            unlogged(&table, is_partition, has_identity)
        }
        Difference::MaterializedView(view) => materialized_view(&view),
        Difference::LargeObjects => Finding::new(
            Code::LargeObjects,
            Severity::Warning,
            "the publisher has large objects, which are not replicated",
            "Once writes have stopped, copy them with pg_dump --large-objects --exclude-schema='*'.",
        ),
    };
    differences.into_iter().map(word).collect()
}

fn missing_publication(subject: &Subject, name: &Text) -> Finding {
    Finding::new(
        Code::MissingPublication,
        Severity::Error,
        text!["publication \"", name, "\" does not exist on the publisher"],
        text![
            "Create it there, or correct the name with ",
            subject.alter(),
            " SET PUBLICATION. Changes from before it existed are not sent."
        ],
    )
}

/// The problem of tables that are `what`, with the table if it is only one.
fn get_no_rows(tables: &[(Oid, Text)], what: &str) -> (Option<Oid>, Text) {
    match some_of(tables) {
        (None, names) => (None, text!["tables ", names, " are ", what, ", and get no rows"]),
        (relid, name) => (relid, text!["table ", name, " is ", what, ", and gets no rows"]),
    }
}

fn unpublished(subject: &Subject, tables: &[(Oid, Text)]) -> Finding {
    let (relid, problem) = get_no_rows(tables, "subscribed but not published");
    let hint = text![
        "If that is meant, run ",
        subject.alter(),
        " REFRESH PUBLICATION. Otherwise publish each table again, and copy it with ",
        "parallel_apply.resync()."
    ];
    Finding::new(Code::TableNotPublished, Severity::Warning, problem, hint).about(relid)
}

fn unsubscribed(
    subject: &Subject,
    tables: &[(Oid, Text)],
    have_rows: bool,
    is_blocked: bool,
) -> Finding {
    let (relid, problem) = get_no_rows(tables, "published but not subscribed");
    let refresh = text![subject.alter(), " REFRESH PUBLICATION"];
    let uncopied = text![refresh, " WITH (copy_data = false)"];
    let subscription = &subject.subscription;
    let finding = |hint| Finding::new(Code::TableNotSubscribed, Severity::Error, &problem, hint);
    let finding = if is_blocked {
        finding(text!["Mend the missing tables and publications, and then run ", refresh, "."])
    } else if !subscription.enabled {
        finding(text!["Enable the subscription, and then run ", refresh, "."])
    } else if subscription.two_phase && !subscription.two_phase_is_pending {
        finding(text![
            "With two_phase no table can be copied. Stop the writes to them, copy their rows ",
            "yourself, and run ",
            uncopied,
            "."
        ])
    } else if subscription.origin_none {
        finding(text![
            "If both nodes have the same rows, run ",
            uncopied,
            ". If only the publisher has any, run ",
            refresh,
            "."
        ])
    } else if have_rows {
        finding(text![
            "There are rows here, which a copy would add to. Empty the tables and run ",
            refresh,
            ", or, if they are up to date, run ",
            uncopied,
            "."
        ])
    } else {
        finding(text!["Run ", refresh, "."]).here(&refresh)
    };
    finding.about(relid)
}

fn unlogged(table: &Name, is_partition: bool, has_identity: bool) -> Finding {
    let name = table.spelled();
    // Once it is published, the publisher would refuse to update a table without an identity.
    let identity = if has_identity { "" } else { ", REPLICA IDENTITY FULL" };
    let statement = text!["ALTER TABLE ", name, " SET LOGGED", identity];
    let problem = text!["table ", name, " is unlogged on the publisher, so it is not replicated"];
    let hint =
        text!["If its rows are needed, on the publisher run ", statement, ", which rewrites it."];
    let mut finding = Finding::new(Code::UnloggedTable, Severity::Warning, problem, hint);
    match is_partition {
        // It may count as subscribed already, and then nothing would say that rows are missing.
        true => finding.hint.push(" Then copy its rows with parallel_apply.resync()."),
        false => finding = finding.on_publisher(statement),
    }
    finding.about(table.relation_here())
}

fn materialized_view(view: &Name) -> Finding {
    let (name, relid) = (view.spelled(), view.relation_here());
    let first = if relid.is_some() { "" } else { "create it here and " };
    Finding::new(
        Code::MaterializedView,
        Severity::Info,
        text!["materialized view ", name, " is not replicated"],
        text![
            "Once the tables are up to date, ",
            first,
            "run REFRESH MATERIALIZED VIEW ",
            name,
            "."
        ],
    )
    .about(relid)
}
