//! Decides when one update makes an earlier one of the same row redundant.
//!
//! The earlier one is then never applied, so it must also be one that could not have failed:
//! where stock apply stops at a bad value, so must this.

use hashbrown::HashMap;
use pgoutput::{Relation, Row, Value};

use crate::pg::catalog::TableFacts;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum ColumnRule {
    /// It identifies the row.
    Key,
    /// The subscriber may refuse a value that the publisher took, so it must be applied.
    Checked,
    NotNull,
    Free,
    /// The table lacks it, so its values are passed over, or else no update can be applied.
    Absent,
}

/// A rule for each of the publisher's columns.
#[derive(Clone, Debug, Hash)]
pub struct FoldRule(Vec<ColumnRule>);

impl FoldRule {
    /// `None` if the table's updates must all be applied.
    pub fn new(facts: &TableFacts, remote: &Relation<'_>) -> Option<Self> {
        if facts.evaluates_rows || remote.full_identity {
            return None;
        }
        let columns: HashMap<_, _> =
            facts.columns.iter().map(|local| (local.name.as_bytes(), local)).collect();
        let rules = remote.columns.iter().map(|sent| {
            let Some(local) = columns.get(sent.name.to_bytes()) else {
                return (!sent.in_identity).then_some(ColumnRule::Absent);
            };
            Some(if sent.in_identity {
                ColumnRule::Key
            } else if local.routes || !local.column_type.accepts_all_of(sent) {
                ColumnRule::Checked
            } else if local.not_null || facts.is_partitioned() {
                ColumnRule::NotNull
            } else {
                ColumnRule::Free
            })
        });
        rules.collect::<Option<_>>().map(Self)
    }

    pub fn supersedes(&self, later: &Row<'_>, earlier: &Row<'_>) -> bool {
        let (Row::Update { old: None, new: later }, Row::Update { old: None, new: earlier }) =
            (later, earlier)
        else {
            return false;
        };
        let is_whole =
            later.column_count() == self.0.len() && earlier.column_count() == self.0.len();
        is_whole
            && self.0.iter().zip(later.values().zip(earlier.values())).all(
                |(rule, (later, earlier))| match rule {
                    ColumnRule::Key => later == earlier && later != Value::Unchanged,
                    ColumnRule::Absent => true,
                    _ if later == earlier || earlier == Value::Unchanged => true,
                    _ if later == Value::Unchanged => false,
                    ColumnRule::Checked => false,
                    ColumnRule::NotNull => earlier != Value::Null,
                    ColumnRule::Free => true,
                },
            )
    }
}
