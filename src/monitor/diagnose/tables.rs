//! Findings about the subscribed tables.

use schedule::{Class, Triggers};

use super::finding::{Finding, Severity, Subject};
use crate::monitor::tables::{Table, subscribed_tables};
use crate::pg::catalog::{TableFacts, TriggerFacts};
use crate::pg::invalidation::Validity;
use crate::pg::query;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, compat};
use crate::shared::remote_tables::Identity;
use crate::shared::rivals;

pub(super) fn findings(subject: &Subject) -> Vec<Finding> {
    let mut findings = Vec::new();
    for table in subscribed_tables(&subject.subscription) {
        let Some(facts) = &table.facts else { continue };
        // Until the publisher has described the table, it is taken to mirror this one.
        let is_full =
            table.remote.map_or(facts.full_identity, |remote| remote.identity == Identity::Full);
        findings.extend(class(&table, facts));
        findings.extend(shared(subject, &table, facts));
        if is_full {
            findings.extend(unindexed(&table, facts));
        } else if subject.is_active_active() {
            findings.extend(unchanged_toast(&table, facts));
        }
    }
    findings
}

fn class(table: &Table, facts: &TableFacts) -> Option<Finding> {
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
            (Severity::Warning, " forces serial apply: ", how_to_declare(table, trigger))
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
    Some(Finding::new(severity, text!["table ", table.name, effect, table.reason], hint))
}

fn how_to_declare(table: &Table, trigger: &TriggerFacts) -> Text {
    // What is declared on a partition overrides what is declared above it.
    let name = spelled(trigger.declared.map_or(table.relid, |declared| declared.table));
    let is_old = !query::rows::<0>(
        "SELECT FROM pg_extension WHERE extname = 'parallel_apply' AND extversion = '0.1.0'",
    )
    .is_empty();
    text![
        "If you are sure that its triggers read and write only their own row and tables that are ",
        "not subscribed, run ",
        if is_old { "ALTER EXTENSION parallel_apply UPDATE, and then " } else { "" },
        "SELECT parallel_apply.set_table_option(",
        query::literal(&name),
        ", 'triggers', 'ordered')."
    ]
}

/// A table's name, as SQL must spell it.
fn spelled(table: Oid) -> Text {
    let name = query::rows(text!["SELECT ", table.to_u32(), "::regclass"]).pop();
    name.map(|[name]| name).unwrap_or_default()
}

fn shared(subject: &Subject, table: &Table, facts: &TableFacts) -> Option<Finding> {
    if subject.settings.why_not_grouping().is_some() {
        return None;
    }
    let rival = rivals::of(subject.subscription.oid, facts, &mut Validity::begin()).pop()?;
    Some(Finding::new(
        Severity::Info,
        text![
            "transactions that change table ",
            table.name,
            " are not grouped, because subscription \"",
            rival.name,
            "\" has it too, and last_update_wins compares the commit times of the two"
        ],
        "To have them grouped, keep the table in one subscription.",
    ))
}

/// Apply can use an index that is not partial, and whose first key is a column that the publisher
/// sends: a B-tree, or from PostgreSQL 17 on a hash index.
fn unindexed(table: &Table, facts: &TableFacts) -> Option<Finding> {
    let sent = facts.columns.iter();
    let sent =
        sent.filter(|column| table.remote.is_none_or(|remote| remote.is_sent(column.number)));
    let [leaf] = query::rows(text![
        "SELECT c.oid::regclass FROM pg_class c
         WHERE c.oid IN (",
        members(facts),
        ") AND c.relkind = 'r' AND NOT EXISTS (
             SELECT FROM pg_index i
             JOIN pg_class x ON x.oid = i.indexrelid
             JOIN pg_am m ON m.oid = x.relam
             JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[0]
             WHERE i.indrelid = c.oid AND i.indisvalid AND i.indpred IS NULL
               AND m.amname IN ('",
        compat::METHODS_THAT_FIND_ROWS.join("', '"),
        "') AND a.attname = ANY (ARRAY[",
        Text::join(sent.map(|column| query::literal(&column.name)), ", "),
        "]::name[])) LIMIT 1"
    ])
    .pop()?;
    Some(Finding::new(
        Severity::Warning,
        text![
            "table ",
            leaf,
            " has no usable index for REPLICA IDENTITY FULL, so each update or delete scans it"
        ],
        text!["Run CREATE INDEX ON ", table.name, " (column), for a selective published column."],
    ))
}

fn unchanged_toast(table: &Table, facts: &TableFacts) -> Option<Finding> {
    let [] = query::rows(text![
        "SELECT FROM pg_class WHERE reltoastrelid <> 0 AND oid IN (",
        members(facts),
        ") LIMIT 1"
    ])
    .pop()?;
    Some(Finding::new(
        Severity::Warning,
        text![
            "table ",
            table.name,
            " may not converge under last_update_wins, because an update does not send the TOAST ",
            "values that it leaves unchanged"
        ],
        text!["Run ALTER TABLE ", table.name, " REPLICA IDENTITY FULL on both nodes."],
    ))
}

fn members(facts: &TableFacts) -> Text {
    Text::join(facts.members.iter().map(|member| text![member.to_u32()]), ", ")
}
