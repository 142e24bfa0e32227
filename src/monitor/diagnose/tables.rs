//! Findings about the subscribed tables.

use std::cell::LazyCell;

use hashbrown::{HashMap, HashSet};
use schedule::{Class, Triggers};

use super::code::Code;
use super::finding::{Finding, Severity, Subject, is_extension_old};
use super::indexes;
use crate::compare::catalogs::{Name, WithheldToast, any_of};
use crate::monitor::tables::Table;
use crate::pg::catalog::{TableFacts, TriggerFacts, spelled};
use crate::pg::invalidation::Validity;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, query};
use crate::shared::remote_tables::Identity;
use crate::shared::rivals;

/// The two maps are what the publisher has said of its tables, if it could be asked.
pub(super) fn findings(
    subject: &Subject,
    tables: &[Table],
    sends_old_rows: &HashMap<Oid, bool>,
    withholds_toast: &HashMap<Oid, WithheldToast>,
) -> Vec<Finding> {
    let is_grouping = subject.settings.why_not_grouping().is_none();
    let is_old = LazyCell::new(is_extension_old);
    let (mut findings, mut full) = (Vec::new(), Vec::new());
    for table in tables {
        let Some(facts) = &table.facts else { continue };
        findings.extend(class(table, facts, || *is_old));
        if is_grouping {
            findings.extend(shared(subject, table, facts));
        }
        if sends_old_rows.get(&table.relid).copied().unwrap_or_else(|| seems_full(table, facts)) {
            full.push(table);
        }
    }
    findings.extend(indexes::unusable(&full));
    if subject.is_active_active() {
        findings.extend(unchanged_toast(tables, withholds_toast));
    }
    findings
}

/// Until the publisher has described the table, it is taken to mirror this one.
fn seems_full(table: &Table, facts: &TableFacts) -> bool {
    table.remote.map_or(facts.full_identity, |remote| remote.identity == Identity::Full)
}

fn class(table: &Table, facts: &TableFacts, is_old: impl Fn() -> bool) -> Option<Finding> {
    let trigger = facts.trigger.as_ref().map(|trigger| (trigger.triggers(), trigger));
    let (severity, effect, hint) = match (table.class, trigger) {
        (Class::Free | Class::Keyed, _) | (Class::Ordered, Some((Triggers::Ordered, _))) => {
            return None;
        }
        (Class::Serial, Some((_, trigger))) if trigger.is_foreign_key => (
            Severity::Warning,
            " forces serial apply: ",
            text![
                "It belongs to a foreign key, so no declaration covers it. If the publisher has that ",
                "key too, run ALTER TABLE ",
                spelled(trigger.table),
                " ENABLE TRIGGER ",
                query::identifier(&trigger.name),
                ", which has it fire for local changes only."
            ],
        ),
        (Class::Serial, Some((Triggers::Serial, trigger))) => {
            (Severity::Warning, " forces serial apply: ", how_to_declare(table, trigger, is_old()))
        }
        (Class::Ordered, _) => (
            Severity::Info,
            " has its changes applied in order: ",
            text![
                "Give the table a primary key whose values are integers, text or UUIDs, with ",
                "ALTER TABLE ",
                table.name,
                " ADD PRIMARY KEY, and keep other unique values from moving between rows."
            ],
        ),
        (Class::Serial, _) => (
            Severity::Warning,
            " forces serial apply: ",
            text![
                "If replicated rows need not run that code, use ALTER TABLE ",
                table.name,
                " with DROP DEFAULT or DROP CONSTRAINT. If it depends on its arguments alone, ",
                "declare the function IMMUTABLE."
            ],
        ),
    };
    let code = if table.class == Class::Serial { Code::SerialTable } else { Code::OrderedTable };
    let problem = text!["table ", table.name, effect, table.reason];
    Some(Finding::new(code, severity, problem, hint).about(table.relid))
}

/// `is_old` says whether the extension has yet to be updated from 0.1.0.
fn how_to_declare(table: &Table, trigger: &TriggerFacts, is_old: bool) -> Text {
    // What is declared on a partition overrides what is declared above it.
    let name = spelled(trigger.declared.map_or(table.relid, |declared| declared.table));
    text![
        "If you are sure that its triggers read and write only their own row and tables that are ",
        "not subscribed, run ",
        if is_old { "ALTER EXTENSION parallel_apply UPDATE, and then " } else { "" },
        "SELECT parallel_apply.set_table_option(",
        query::literal(&name),
        ", 'triggers', 'ordered')."
    ]
}

fn shared(subject: &Subject, table: &Table, facts: &TableFacts) -> Option<Finding> {
    let rival = rivals::of(subject.subscription.oid, facts, &mut Validity::begin()).pop()?;
    Some(
        Finding::new(
            Code::SharedTable,
            Severity::Info,
            text![
                "transactions that change table ",
                table.name,
                " are not grouped, because subscription \"",
                rival.name,
                "\" has it too, and last_update_wins compares the commit times of the two"
            ],
            "To have them grouped, keep the table in one subscription.",
        )
        .about(table.relid),
    )
}

fn unchanged_toast(
    tables: &[Table],
    withholds_toast: &HashMap<Oid, WithheldToast>,
) -> Vec<Finding> {
    let unasked = tables.iter().filter(|table| !withholds_toast.contains_key(&table.relid));
    let rows = query::rows(text![
        "SELECT oid, reltoastrelid <> 0, relreplident = 'f' FROM pg_class WHERE oid = ",
        any_of(unasked.flat_map(Table::leaves))
    ]);
    let those_with = |column: usize| -> HashSet<Oid> {
        let rows = rows.iter().filter(|row: &&[Text; 3]| query::is_true(&row[column]));
        rows.map(|[leaf, ..]| query::oid(leaf)).collect()
    };
    let (toasted, full) = (those_with(1), those_with(2));
    // The stream describes no partitions, so the publisher's are taken to mirror those here.
    let by_guess = |table: &Table| {
        let facts =
            table.facts.as_ref().filter(|_| table.leaves().any(|it| toasted.contains(&it)))?;
        let top = (!seems_full(table, facts)).then_some(table.relid);
        let below = table.leaves().filter(|leaf| *leaf != table.relid && !full.contains(leaf));
        Some(Vec::from_iter(top.into_iter().chain(below).map(spelled)))
    };
    let finding = |table: &Table| {
        let withheld = withholds_toast.get(&table.relid);
        let (lacking, is_alike) = match withheld {
            Some(WithheldToast { tables: names, .. }) => (
                names.iter().map(Name::spelled).collect(),
                names.iter().all(|name| name.relation_here().is_some()),
            ),
            None => (by_guess(table)?, true),
        };
        let problem = text![
            "table ",
            table.name,
            " may not converge under last_update_wins, because an update does not send the TOAST ",
            "values that it leaves unchanged"
        ];
        let statements =
            lacking.iter().map(|it| text!["ALTER TABLE ", it, " REPLICA IDENTITY FULL"]);
        let statement = Some(Text::join(statements, "; ")).filter(|it| !it.is_empty())?;
        let steps =
            text![statement, if is_alike { " on both nodes." } else { " on the other node." }];
        let finding = |hint| Finding::new(Code::UnchangedToast, Severity::Warning, &problem, hint);
        let finding = match withheld.and_then(|it| it.unpublished.as_ref()) {
            Some(column) => finding(text![
                "Publish all columns, since without ",
                column,
                " the publisher would refuse updates. Then run ",
                steps
            ]),
            // The other node has a finding of its own.
            None => finding(text!["Run ", steps]).on_publisher(statement),
        };
        Some(finding.about(table.relid))
    };
    tables.iter().filter_map(finding).collect()
}
