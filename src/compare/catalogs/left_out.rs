//! What a publication seems to cover, but cannot send.

use super::both::{Both, Match};
use super::difference::Difference;
use super::side::{Name, Side, any_of};
use crate::pg::query::is_true;
use crate::pg::text::{Text, text};
use crate::publisher::session::{Failure, Session};

/// The first version that can publish a schema.
const FIRST_WITH_SCHEMAS: i32 = 15;

/// Looks at all that is in a published database or schema, and at the partitions of published tables.
pub(super) fn find(
    session: &mut Session,
    publications: &Text,
    both: &Both,
    matches: &[Match<'_>],
) -> Result<Vec<Difference>, Failure> {
    let chosen = text!["pg_publication p WHERE pubname IN (", publications, ")"];
    let has_all = text!["EXISTS (SELECT FROM ", chosen, " AND puballtables)"];
    let in_schema = match session.major_version() >= FIRST_WITH_SCHEMAS {
        true => text![
            "relnamespace IN (SELECT pnnspid FROM pg_publication_namespace, ",
            chosen,
            " AND pnpubid = p.oid)"
        ],
        false => text!["false"],
    };
    let leaves = matches.iter().flat_map(|each| both.theirs.tables.leaves(each.theirs));
    let rows = session.ask::<5>(text![
        "SELECT nspname, relname, relkind = 'm', relispartition, relreplident = 'f' OR EXISTS (
                    SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
                      AND (indisreplident OR indisprimary AND relreplident = 'd'))
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE (relkind = 'm' OR relkind = 'r' AND relpersistence = 'u') AND (",
        Text::join([has_all.clone(), in_schema], " OR "),
        " OR c.oid = ",
        any_of(leaves.filter(|leaf| leaf.is_partition).map(|leaf| leaf.oid)),
        ") ORDER BY 1, 2"
    ])?;
    let relations = rows.into_iter().map(|[schema, name, flags @ ..]| {
        let [is_view, is_partition, has_identity]: [bool; 3] = flags.each_ref().map(is_true);
        match (is_view, Name { schema, name }) {
            (true, view) => Difference::MaterializedView(view),
            (false, table) => Difference::UnloggedTable { table, is_partition, has_identity },
        }
    });
    let mut differences = Vec::from_iter(relations);

    let refers_to_them = matches.iter().flat_map(|each| each.sent()).any(|column| {
        let core = both.theirs.types.core(column.type_id);
        core.is_some_and(|(core, _)| core.spelled.as_bytes() == b"oid")
    });
    let large_objects = session.ask::<0>(text![
        "SELECT FROM pg_largeobject_metadata WHERE ",
        if refers_to_them { text!["true"] } else { has_all },
        " LIMIT 1"
    ])?;
    differences.extend(large_objects.first().map(|[]| Difference::LargeObjects));
    Ok(differences)
}
