//! The types and the enum labels that the publisher's columns need here.

use hashbrown::HashSet;

use super::both::Both;
use super::difference::{Difference, MissingLabels};
use super::types::{Kind, Type, TypeId};
use crate::pg::Oid;
use crate::pg::query::literal;
use crate::pg::text::{Text, text};

/// Notes each difference once, however many columns have the type.
pub(super) struct Needs<'b> {
    both: &'b Both,
    /// Each of the publisher's types that has been looked at, with its counterpart.
    seen: HashSet<(Oid, Option<Oid>)>,
    pub differences: Vec<Difference>,
}

impl<'b> Needs<'b> {
    pub fn new(both: &'b Both) -> Self {
        Self { both, seen: HashSet::new(), differences: Vec::new() }
    }

    /// For a column that is to be created. Gives the type for which that must wait, if any.
    pub fn declare(&mut self, id: TypeId) -> Option<Text> {
        let Both { theirs, ours, .. } = self.both;
        let layers = theirs.types.layers(id).filter(|layer| !matches!(layer.kind, Kind::Array(_)));
        let mut missing = None;
        for layer in layers {
            match ours.types.named(&layer.name) {
                None => missing = Some(layer),
                Some(_) if missing.is_some() => break,
                Some(namesake) => {
                    let (theirs, ours) =
                        (theirs.types.core(id)?.0, ours.types.core(namesake.id)?.0);
                    return self.labels(theirs, ours, None).then(|| ours.name.spelled());
                }
            }
        }
        let missing = missing?;
        if self.seen.insert((missing.id.oid, None)) {
            let (name, create) = (missing.name.spelled(), self.create(missing));
            self.differences.push(Difference::MissingType { name, create });
        }
        Some(missing.name.spelled())
    }

    fn create(&self, missing: &Type) -> Option<Text> {
        let name = missing.name.spelled();
        let statement = match missing.kind {
            Kind::Enum => {
                let labels = Text::join(missing.labels.iter().map(literal), ", ");
                text!["CREATE TYPE ", name, " AS ENUM (", labels, ")"]
            }
            Kind::Domain(base) => {
                text!["CREATE DOMAIN ", name, " AS ", self.both.theirs.types.get(base)?.spelled]
            }
            Kind::Array(_) | Kind::Other => return None,
        };
        Some(text![missing.name.prelude(), statement])
    }

    /// Says whether `ours` is an enum that lacks labels of `theirs`, or has one among its fields.
    pub fn labels(&mut self, theirs: &Type, ours: &Type, relid: Option<Oid>) -> bool {
        let both = self.both;
        if ours.kind != Kind::Enum || theirs.labels == ours.labels {
            let fields = theirs.fields.iter().zip(&ours.fields).filter_map(|(theirs, ours)| {
                Some((both.theirs.types.core(*theirs)?.0, both.ours.types.core(*ours)?.0))
            });
            return fields.filter(|(theirs, ours)| self.labels(theirs, ours, relid)).count() > 0;
        }
        let known: HashSet<_> = ours.labels.iter().collect();
        let missing = Vec::from_iter(
            theirs.labels.iter().enumerate().filter(|(_, label)| !known.contains(label)),
        );
        if missing.is_empty() || !self.seen.insert((theirs.id.oid, Some(ours.id.oid))) {
            return !missing.is_empty();
        }
        let alter = text!["ALTER TYPE ", ours.name.spelled()];
        let add = missing.iter().map(|&(position, label)| {
            let place = match (theirs.labels[..position].last(), ours.labels.first()) {
                (Some(previous), _) => text![" AFTER ", literal(previous)],
                (None, Some(first)) => text![" BEFORE ", literal(first)],
                (None, None) => Text::default(),
            };
            text![alter, " ADD VALUE IF NOT EXISTS ", literal(label), place]
        });
        // No label can be dropped, so one that only this side has was added here, or renamed there.
        let own = ours.labels.iter().find(|label| !theirs.labels.contains(label));
        let rename = own.map(|old| {
            let place = ours.labels.iter().position(|label| label == old).unwrap_or_default();
            let nearest = missing.iter().min_by_key(|(position, _)| position.abs_diff(place));
            let (_, new) = nearest.expect("a label is missing");
            text![alter, " RENAME VALUE ", literal(old), " TO ", literal(new)]
        });
        self.differences.push(Difference::MissingLabels(MissingLabels {
            relid,
            name: ours.name.clone(),
            labels: missing.iter().map(|(_, label)| literal(label)).collect(),
            add: Text::join(add, "; "),
            rename,
        }));
        true
    }
}
