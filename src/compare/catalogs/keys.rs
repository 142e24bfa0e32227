//! Whether the publisher can send updates and deletes, and whether apply can find their rows.

use hashbrown::HashMap;
use schedule::resolution::Resolution;

use super::both::{Both, Match};
use super::difference::{Difference, KeyFault, KeyProblem, Mend, WithheldToast};
use super::side::Side;
use super::tables::{Column, Identity, Table};
use crate::compare::published::FIRST_WITH_FILTERS;
use crate::pg::query::{self, identifier};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, catalog};
use crate::publisher::session::{Failure, Session};
use crate::settings::Settings;

/// The first version that wants the generated columns of a replica identity to be published.
const FIRST_TO_SEND_GENERATED: i32 = 18;

pub(super) fn check(
    session: &mut Session,
    subscription: &Subscription,
    publications: &Text,
    both: &Both,
    matches: &[Match<'_>],
) -> Result<Vec<Difference>, Failure> {
    let filtered = filtered_columns(session, publications)?;
    let resolution = Settings::load(subscription.oid).conflict_resolution;
    let mut problems = Vec::new();
    for &each in matches {
        if !each.published.operations.update && !each.published.operations.delete {
            continue;
        }
        let numbers = filtered.get(&each.theirs.oid).filter(|_| each.published.filter.is_some());
        let filter = Vec::from_iter(each.theirs.numbered(numbers.map_or(&[], Vec::as_slice)));
        let check = Check { both, each, filter, withheld: withheld(session, each), resolution };

        let known = problems.len();
        problems.extend(both.theirs.tables.leaves(each.theirs).filter_map(|it| check.sending(it)));
        // What apply needs depends on how those are mended.
        if let Some(target) = each.target().filter(|_| problems.len() == known) {
            problems.extend(both.ours.tables.leaves(target).filter_map(|it| check.finding(it)));
            if problems.len() == known {
                problems.extend(check.partitions(target));
            }
        }
    }
    Ok(problems.into_iter().map(Difference::Key).collect())
}

/// The columns that are not published, and so must not be in a replica identity.
fn withheld<'b>(session: &Session, each: Match<'b>) -> Vec<&'b Column> {
    let checks_generated = session.major_version() >= FIRST_TO_SEND_GENERATED;
    let withheld = each.theirs.columns.iter().filter(|column| !each.sends(column));
    withheld.filter(|column| checks_generated || !column.is_generated).collect()
}

/// A partition's own identity decides what is logged of its rows, and that of the published table
/// only what this is called in the stream. Neither follows the other, and they should agree.
pub(super) fn without_toast(session: &Session, both: &Both, each: Match<'_>) -> WithheldToast {
    let leaves = Vec::from_iter(both.theirs.tables.leaves(each.theirs));
    if !leaves.iter().any(|leaf| leaf.has_toast) {
        return WithheldToast::default();
    }
    let root = Some(each.theirs).filter(|table| !table.holds_rows());
    let lacking = root.into_iter().chain(leaves).filter(|it| it.identity() != Identity::Full);
    WithheldToast {
        tables: lacking.map(|table| table.name.clone()).collect(),
        unpublished: withheld(session, each).first().map(|column| identifier(&column.name)),
    }
}

/// For each table, the columns in those row filters that apply to updates or deletes.
fn filtered_columns(
    session: &mut Session,
    publications: &Text,
) -> Result<HashMap<Oid, Vec<i16>>, Failure> {
    let mut columns = HashMap::<_, Vec<_>>::new();
    if session.major_version() >= FIRST_WITH_FILTERS {
        let rows = session.ask(text![
            "SELECT prrelid, (regexp_matches(prqual::text, ':varattno ([0-9]+)', 'g'))[1]
             FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
             WHERE (pubupdate OR pubdelete) AND pubname IN (",
            publications,
            ")"
        ])?;
        for [table, number] in rows {
            columns.entry(query::oid(&table)).or_default().extend(query::number::<i16>(&number));
        }
    }
    Ok(columns)
}

struct Check<'b> {
    both: &'b Both,
    each: Match<'b>,
    /// The columns in the row filter.
    filter: Vec<&'b Column>,
    withheld: Vec<&'b Column>,
    resolution: Resolution,
}

impl Check<'_> {
    /// Why the publisher refuses to update or delete rows of one of its leaves.
    fn sending(&self, leaf: &Table) -> Option<KeyProblem> {
        let fault = self.refusal(leaf, leaf.identity())?;
        let (table, key) = (leaf.name.spelled(), &leaf.primary_key);
        let identity = if !key.is_empty() && self.refusal(leaf, Identity::Key(key)).is_none() {
            Some("DEFAULT")
        } else {
            self.can_send_whole_rows().then_some("FULL")
        };
        let mend = identity.map(|it| text!["ALTER TABLE ", table, " REPLICA IDENTITY ", it]);
        let relid = self.both.here(leaf).or(self.each.ours).map(|ours| ours.oid);
        let published = self.each.theirs.name.clone();
        Some(KeyProblem { relid, table, published, fault, mend: mend.map(Mend::OnPublisher) })
    }

    fn refusal(&self, leaf: &Table, identity: Identity<'_>) -> Option<KeyFault> {
        let has = |column: &Column| identifies(leaf, identity, &column.name);
        let name = |column: &&Column| identifier(&column.name);
        if identity == Identity::Nothing {
            return Some(KeyFault::NoIdentity);
        }
        let withheld = self.withheld.iter().find(|column| has(column)).map(name);
        let beyond = self.filter.iter().find(|column| !has(column)).map(name);
        withheld.map(KeyFault::IdentityNotPublished).or(beyond.map(KeyFault::FilterBeyondIdentity))
    }

    /// Whether `REPLICA IDENTITY FULL` would work on both sides.
    fn can_send_whole_rows(&self) -> bool {
        let tables = &self.both.ours.tables;
        let mut leaves = self.each.target().into_iter().flat_map(|target| tables.leaves(target));
        self.withheld.is_empty()
            && leaves.all(|leaf| !leaf.search_key().is_empty() || self.incomparable(leaf).is_none())
    }

    /// A column that keeps apply from finding a whole row in a leaf that has no replica identity index.
    fn incomparable<'t>(&self, leaf: &'t Table) -> Option<&'t Column> {
        let is_sent = |ours: &Column| self.each.sent().any(|theirs| theirs.name == ours.name);
        if self.resolution == Resolution::LastUpdateWins
            && !leaf.deferrable_key.is_empty()
            && leaf.numbered(&leaf.deferrable_key).all(is_sent)
        {
            return None;
        }
        let sent = self.each.sent().filter_map(|theirs| leaf.column(&theirs.name));
        sent.filter(|ours| !ours.is_generated).find(|ours| !catalog::has_equality(ours.type_id.oid))
    }

    /// Why apply cannot find the rows of one of the leaves here.
    fn finding(&self, leaf: &Table) -> Option<KeyProblem> {
        let (theirs, key) = (self.each.theirs, leaf.search_key());
        let identity = theirs.identity();
        let fault = if !key.is_empty() {
            let is_sent = |name| {
                identifies(theirs, identity, name)
                    && theirs.column(name).is_some_and(|column| self.each.sends(column))
            };
            KeyFault::KeyNotSent(identifier(
                &leaf.numbered(key).find(|it| !is_sent(&it.name))?.name,
            ))
        } else if identity == Identity::Full {
            let column = self.incomparable(leaf)?;
            let type_name = self.both.ours.types.get(column.type_id)?.spelled.clone();
            KeyFault::NoEquality { column: identifier(&column.name), type_name }
        } else {
            KeyFault::NoKey
        };
        // Only a key here also helps with the changes that the publisher has already logged.
        let mend = match theirs.search_key() {
            [] if identity != Identity::Full => self.send_whole_rows().map(Mend::OnPublisher),
            _ => self.adopt_key(leaf).map(Mend::Here),
        };
        let (table, published) = (leaf.name.spelled(), theirs.name.clone());
        Some(KeyProblem { relid: Some(leaf.oid), table, published, fault, mend })
    }

    /// Rows are sent under the identity of the published table, with what their partition's has logged.
    fn partitions(&self, target: &Table) -> Option<KeyProblem> {
        let (theirs, tables) = (self.each.theirs, &self.both.ours.tables);
        let ours: HashMap<_, _> = tables.leaves(target).map(|leaf| (&leaf.name, leaf)).collect();
        let is_enough = |sender: &Table, leaf: &Table| match leaf.search_key() {
            [] => sender.identity() == Identity::Full,
            key => leaf.numbered(key).all(|it| identifies(sender, sender.identity(), &it.name)),
        };
        let lacking =
            self.both.theirs.tables.leaves(theirs).filter(|sender| match ours.get(&sender.name) {
                Some(leaf) => !is_enough(sender, leaf),
                None => !ours.values().all(|leaf| is_enough(sender, leaf)),
            });
        let lacking = Vec::from_iter(lacking.map(|sender| sender.name.spelled()));
        let fault = KeyFault::PartitionSendsLess(lacking.first()?.clone());
        let statements =
            lacking.iter().map(|it| text!["ALTER TABLE ", it, " REPLICA IDENTITY FULL"]);
        let mend =
            self.can_send_whole_rows().then(|| Mend::OnPublisher(Text::join(statements, "; ")));
        let (table, published) = (target.name.spelled(), theirs.name.clone());
        Some(KeyProblem { relid: Some(target.oid), table, published, fault, mend })
    }

    fn send_whole_rows(&self) -> Option<Text> {
        let tree = self.both.theirs.tables.tree(self.each.theirs);
        let statements = (tree.iter().filter(|table| table.identity() != Identity::Full))
            .map(|table| text!["ALTER TABLE ", table.name.spelled(), " REPLICA IDENTITY FULL"]);
        self.can_send_whole_rows().then(|| Text::join(statements, "; "))
    }

    /// Has apply find the rows of `leaf` by the publisher's key.
    fn adopt_key(&self, leaf: &Table) -> Option<Text> {
        let theirs = self.each.theirs;
        let key = Vec::from_iter(theirs.numbered(theirs.search_key()));
        let is_here =
            |column: &&Column| self.each.sends(column) && leaf.column(&column.name).is_some();
        if key.is_empty() || !key.iter().all(is_here) {
            return None;
        }
        let alter = text!["ALTER TABLE ", leaf.name.spelled()];
        let list = theirs.list(theirs.search_key());
        if leaf.search_key().is_empty() && !leaf.has_deferrable_key {
            return Some(text![alter, " ADD PRIMARY KEY (", list, ")"]);
        }
        let not_null =
            key.iter().map(|it| text![" ALTER ", identifier(&it.name), " SET NOT NULL,"]);
        let index = identity_index_name(leaf);
        let unique = text![" ADD CONSTRAINT ", index, " UNIQUE (", list, ")"];
        let identity = text![" REPLICA IDENTITY USING INDEX ", index];
        Some(text![alter, Text::join(not_null, ""), unique, "; ", alter, identity])
    }
}

fn identifies(table: &Table, identity: Identity<'_>, column: &Text) -> bool {
    match identity {
        Identity::Nothing => false,
        Identity::Key(key) => table.numbered(key).any(|each| each.name == *column),
        Identity::Full => true,
    }
}

/// The table's name may be too long to be part of it.
pub(super) fn identity_index_name(table: &Table) -> Text {
    text!["replica_identity_", table.oid.to_u32()]
}
