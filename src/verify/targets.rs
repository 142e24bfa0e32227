//! Which tables to compare, and which of them cannot be.

use hashbrown::{HashMap, HashSet};

use crate::compare::published::{Operations, Published, PublishedTable};
use crate::monitor::sync;
use crate::pg::error::Report;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, SqlState, query};

pub struct Target<'a> {
    pub relid: Option<Oid>,
    /// With its schema, as SQL must spell it.
    pub name: Text,
    /// For a partition that is missing here, the table that it should be part of.
    belongs_to: Option<Oid>,
    /// The table on each side, or why there is nothing to compare.
    pub table: Result<(Oid, &'a PublishedTable), Text>,
}

/// All that are published or subscribed, by name, or else those that are `wanted`.
pub fn list<'a>(
    subscription: &Subscription,
    published: &'a Published,
    wanted: Option<&[Oid]>,
) -> Vec<Target<'a>> {
    let mut subscribed: HashMap<_, _> =
        sync::tables(subscription).map(|table| (table.relid, table.name)).collect();
    let mut targets = Vec::from_iter(published.tables.iter().map(|table| {
        let (relid, name) = (table.local(), table.name());
        let belongs_to = relid.is_none().then(|| table.local_root()).flatten();
        let table = match relid {
            None => Err(text!["published table ", name, " is missing here"]),
            Some(relid) if subscribed.remove(&relid).is_none() => {
                Err(text!["the table is published, but not subscribed, so its changes are dropped"])
            }
            Some(relid) => obstacle(table).map_or(Ok((relid, table)), Err),
        };
        Target { relid, name, belongs_to, table }
    }));
    let unpublished = |(relid, name)| refused(relid, name, "the table is no longer published");
    targets.extend(subscribed.into_iter().map(unpublished));
    targets.sort_by(|one, other| one.name.cmp(&other.name));
    match wanted {
        Some(wanted) => select(targets, wanted),
        None => targets,
    }
}

/// A partitioned table stands for those of its partitions that are sent under their own names.
fn select<'a>(mut targets: Vec<Target<'a>>, wanted: &[Oid]) -> Vec<Target<'a>> {
    let known: HashSet<_> = targets.iter().filter_map(|target| target.relid).collect();
    let (mut chosen, mut strangers) = (HashSet::new(), Vec::new());
    for &relid in wanted {
        let family = query::rows(text![
            "WITH RECURSIVE family (relid) AS (
                 SELECT oid FROM pg_class WHERE oid = ",
            relid.to_u32(),
            "    UNION ALL
                 SELECT c.oid FROM family JOIN pg_inherits i ON i.inhparent = relid
                 JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition
             )
             SELECT relid, relid::regclass FROM family"
        ]);
        let Some([_, name]) = family.first() else {
            let message = text!["relation with OID ", relid.to_u32(), " does not exist"];
            Report::new(SqlState::ERRCODE_UNDEFINED_TABLE, message).raise();
        };
        let members = family.iter().map(|[member, _]| query::oid(member));
        let members = Vec::from_iter(members.filter(|member| known.contains(member)));
        if members.is_empty() && chosen.insert(relid) {
            let reason = "the table is not in the subscription under its own name";
            strangers.push(refused(relid, name.clone(), reason));
        }
        chosen.extend(members);
    }
    targets.retain(|target| match target.relid {
        Some(relid) => chosen.contains(&relid),
        None => target.belongs_to.is_some_and(|root| wanted.contains(&root)),
    });
    targets.extend(strangers);
    targets
}

fn refused<'a>(relid: Oid, name: Text, reason: &str) -> Target<'a> {
    Target { relid: Some(relid), name, belongs_to: None, table: Err(text![reason]) }
}

fn obstacle(table: &PublishedTable) -> Option<Text> {
    let Operations { insert, update, delete, truncate } = table.operations;
    let all = [("INSERT", insert), ("UPDATE", update), ("DELETE", delete), ("TRUNCATE", truncate)];
    let names = all.into_iter().filter(|(_, is_sent)| !is_sent).map(|(name, _)| text![name]);
    let names = Text::join(names, ", ");
    let left_out = match names.is_empty() {
        true if table.is_filtered_alike() => return None,
        true => text!["some operations for some rows"],
        false => names,
    };
    Some(text!["the publications leave out ", left_out, ", so the two sides need not be equal"])
}
