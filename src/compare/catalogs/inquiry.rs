//! The course of a comparison.

use std::time::Instant;

use hashbrown::{HashMap, HashSet};

use super::both::{Both, Match};
use super::difference::{Comparison, Difference};
use super::needs::Needs;
use super::side::PATIENCE;
use super::tables::Identity;
use super::{columns, dropped, keys, left_out, missing, pair, required};
use crate::compare::published::Published;
use crate::pg::subscription::Subscription;
use crate::pg::text::text;
use crate::pg::{Oid, catalog};
use crate::publisher::session::{Failure, Session};

/// The first version that can send values in binary.
const FIRST_WITH_BINARY: i32 = 14;

/// A comparison that the publisher has begun to work on.
pub struct Inquiry(Result<Session, Failure>);

impl Inquiry {
    /// One for each subscription. All connect at once, and are then asked at once for all that a lock
    /// could hold up. So the waits for those that do not answer overlap.
    pub fn begin(subscriptions: &[&Subscription]) -> Vec<Self> {
        let (all, name) = (subscriptions.iter().copied(), c"parallel_apply findings");
        let sessions = Session::open_all(all, name, Instant::now() + PATIENCE);
        let begin = |(session, subscription): (Result<Session, Failure>, &&Subscription)| {
            let mut session = session?;
            session.deadline = Some(Instant::now() + PATIENCE);
            session.send(text![
                "SELECT FROM pg_inherits, pg_partitioned_table, pg_enum, pg_publication_rel,
                             pg_largeobject_metadata LIMIT 0;
                 SELECT FROM (SELECT count(*) FROM (SELECT pg_get_publication_tables(pubname::text)
                              FROM pg_publication WHERE pubname IN (",
                subscription.publication_list(),
                ") OFFSET 0) listed OFFSET 0) counted"
            ])?;
            Ok(session)
        };
        sessions.into_iter().zip(subscriptions).map(begin).map(Self).collect()
    }

    /// `subscribed` has the subscription's tables, each with whether its copy is committed.
    pub fn finish(
        self,
        subscription: &Subscription,
        subscribed: &HashMap<Oid, bool>,
    ) -> Result<Comparison, Failure> {
        let session = &mut self.0?;
        session.receive::<0>()?;
        session.deadline = Some(Instant::now() + PATIENCE);
        let published = Published::read(session, subscription)?;
        let both = &Both::read(session, &published.tables)?;
        let matches = both.matches(&published.tables);

        let (names, mut needs) = (subscription.publication_list(), Needs::new(both));
        let is_copied = |table| subscribed.get(&table) == Some(&true);
        let tables = missing::find(session, both, &matches, &mut needs)?;
        let is_binary = subscription.binary && session.major_version() >= FIRST_WITH_BINARY;
        let mut columns = columns::compare(both, &matches, is_copied, is_binary, &mut needs);
        columns.extend(required::find(both, &matches));
        columns.extend(dropped::find(session, subscription, both, &matches)?);
        let keys = keys::check(session, subscription, &names, both, &matches)?;
        let left_out = left_out::find(session, &names, both, &matches)?;

        let absent = published.missing_publications.iter().cloned();
        let mut differences = Vec::from_iter(absent.map(Difference::MissingPublication));
        differences.extend([needs.differences, tables, columns, keys].into_iter().flatten());
        differences.extend(matches.iter().filter_map(|each| {
            let other = each.ours.filter(|ours| !ours.is_table())?;
            Some(Difference::NotATable { relid: other.oid, table: other.name.spelled() })
        }));
        differences.extend(unsubscribed(both, &matches, subscribed));
        if published.missing_publications.is_empty() {
            differences.extend(unpublished(both, &matches, subscribed));
        }
        differences.extend(left_out);
        let sends_old_rows = matches.iter().filter_map(|each| {
            Some((each.target()?.oid, each.theirs.identity() == Identity::Full))
        });
        let withholds_toast = matches.iter().filter_map(|&each| {
            Some((each.target()?.oid, keys::without_toast(session, both, each)))
        });
        let withholds_toast = withholds_toast.collect();
        let is_subscribed =
            |each: &Match<'_>| each.target().is_some_and(|it| subscribed.contains_key(&it.oid));
        let applied = Vec::from_iter(matches.iter().copied().filter(is_subscribed));
        Ok(Comparison {
            differences,
            hazards: pair::find(session, subscription, both, &applied)?,
            sends_old_rows: sends_old_rows.collect(),
            withholds_toast,
        })
    }
}

fn unsubscribed(
    both: &Both,
    matches: &[Match<'_>],
    subscribed: &HashMap<Oid, bool>,
) -> Option<Difference> {
    let targets = matches.iter().filter_map(|each| each.target());
    let tables = Vec::from_iter(targets.filter(|table| !subscribed.contains_key(&table.oid)));
    let mut leaves = tables.iter().flat_map(|table| both.ours.tables.leaves(table));
    let have_rows = leaves.any(|leaf| catalog::may_hold_rows(leaf.oid));
    let tables = Vec::from_iter(tables.iter().map(|table| (table.oid, table.name.spelled())));
    (!tables.is_empty()).then_some(Difference::Unsubscribed { tables, have_rows })
}

fn unpublished(
    both: &Both,
    matches: &[Match<'_>],
    subscribed: &HashMap<Oid, bool>,
) -> Option<Difference> {
    let targets = matches.iter().filter_map(|each| each.target());
    let published: HashSet<_> =
        targets.flat_map(|target| both.ours.tables.tree(target)).map(|table| table.oid).collect();
    let others = subscribed.keys().filter(|table| !published.contains(*table));
    let mut tables = Vec::from_iter(others.map(|table| (*table, catalog::spelled(*table))));
    // One that has just been dropped has no name.
    tables.retain(|(_, name)| !name.is_empty());
    tables.sort_by(|(_, one), (_, other)| one.cmp(other));
    (!tables.is_empty()).then_some(Difference::Unpublished(tables))
}
