//! Looks for the hazards of a subscription that resolves conflicts, or whose publisher does.
//!
//! `last_update_wins` is for a pair, so a subscription that has it is held to all that a pair needs,
//! even before the other half exists. Any other is told only if the way back does not go with it.

use std::cmp::Ordering;
use std::time::Duration;

use hashbrown::HashSet;
use pgoutput::Timestamp;
use schedule::resolution::Resolution;

use super::both::{Both, Match};
use super::hazard::{Hazard, LoneColumn};
use super::indexes::Indexes;
use super::side::{Here, Side};
use super::tables::{Column, Table};
use super::unique::Uniqueness;
use super::way_back::{self, WayBack};
use super::{fed, overlap};
use crate::pg::catalog::DroppedColumns;
use crate::pg::subscription::Subscription;
use crate::pg::text::text;
use crate::pg::{process, query};
use crate::publisher::session::{Failure, Session, invalid_answer};
use crate::settings::Settings;

/// Clocks that NTP keeps in step are far closer than this.
const TOLERANCE: Duration = Duration::from_millis(100);

/// `matches` are those that are subscribed.
pub(super) fn find(
    session: &mut Session,
    subscription: &Subscription,
    both: &Both,
    matches: &[Match<'_>],
) -> Result<Vec<Hazard>, Failure> {
    let ours = way_back::setup_here(subscription, &Settings::load(subscription.oid));
    let tables = &both.ours.tables;
    let targets = || matches.iter().filter_map(|each| each.target());
    let mut ways_back = WayBack::all(session)?;
    let has_way_back = !ways_back.is_empty();
    ways_back.retain(|back| {
        targets().flat_map(|table| tables.leaves(table)).any(|leaf| back.has(tables, leaf))
    });
    let mut hazards =
        Vec::from_iter(ways_back.iter().flat_map(|back| way_back::hazards(&ours, &back.setup)));
    if ours.resolution == Resolution::Stock {
        return Ok(hazards);
    }

    let our_indexes = Indexes::read(&mut Here, tables)?;
    let their_indexes = Indexes::read(session, &both.theirs.tables)?;
    let fed = fed::find(session, both, matches, &our_indexes)?;
    let uniqueness = Uniqueness { both, matches, our_indexes, their_indexes, fed: &fed };
    if ours.resolution == Resolution::ApplyRemote {
        hazards.extend(uniqueness.only_here(session)?);
        return Ok(hazards);
    }

    hazards.extend(match has_way_back {
        true => one_way(both, matches, &ways_back),
        false => Some(Hazard::NoWayBack),
    });
    let rank = rank(session)?;
    hazards.extend(rank.is_eq().then_some(Hazard::SameSystem));
    hazards.extend(clock(session)?);
    hazards.extend(overlap::find(session, &fed, rank)?);
    hazards.extend(uniqueness.keyless());
    hazards.extend(uniqueness.second_indexes());
    hazards.extend(lone_columns(both, matches, &ways_back));
    Ok(hazards)
}

fn one_way(both: &Both, matches: &[Match<'_>], ways_back: &[WayBack]) -> Option<Hazard> {
    let tables = &both.ours.tables;
    let goes_back = |leaf: &Table| {
        let sent = Vec::from_iter(ways_back.iter().map(|back| back.gets(tables, leaf)));
        (0..3).all(|kind| sent.iter().any(|operations| operations[kind]))
    };
    let targets = matches.iter().filter_map(|each| each.target());
    let stranded = targets.filter(|table| !tables.leaves(table).all(goes_back));
    let stranded = Vec::from_iter(stranded.map(|table| (table.oid, table.name.spelled())));
    (!stranded.is_empty()).then_some(Hazard::OneWay(stranded))
}

/// How this server's system identifier compares to the publisher's.
fn rank(session: &mut Session) -> Result<Ordering, Failure> {
    let rows = session.ask(text!["SELECT system_identifier FROM pg_control_system()"])?;
    let theirs =
        rows.first().and_then(|[it]| query::number::<i64>(it)).ok_or_else(invalid_answer)?;
    Ok(process::system_identifier().cmp(&theirs.cast_unsigned()))
}

/// The publisher reads its clock at some time between the question and the answer. Only what lies
/// outside of that counts, so a slow answer can hide an offset, but cannot make one.
fn clock(session: &mut Session) -> Result<Option<Hazard>, Failure> {
    let asked = process::now();
    let rows = session.ask(text![
        "SELECT (extract(epoch FROM clock_timestamp() - '2000-01-01 00:00+00') * 1000000)::bigint"
    ])?;
    let answered = process::now();
    let theirs = rows.first().and_then(|[it]| query::number(it)).ok_or_else(invalid_answer)?;
    let (ahead, behind) = (Timestamp(theirs).since(answered), asked.since(Timestamp(theirs)));
    let offset = ahead.max(behind);
    Ok((offset > TOLERANCE).then_some(Hazard::Clock { offset, is_ahead: ahead > behind }))
}

/// One that the publisher sends, and that is not here, is a difference for any subscription.
fn lone_columns(both: &Both, matches: &[Match<'_>], ways_back: &[WayBack]) -> Vec<Hazard> {
    let (tables, mut seen, mut hazards) = (&both.ours.tables, HashSet::new(), Vec::new());
    for &each in matches {
        let Some(table) = each.target() else { continue };
        let root = tables.lineage(table).last().unwrap_or(table);
        let lacks =
            |table: &Table, it: &Column| !it.is_generated && table.column(&it.name).is_none();
        let here = table.columns.iter().filter(|it| lacks(each.theirs, it));
        let there = each.theirs.columns.iter().filter(|it| lacks(table, it) && !each.sends(it));
        for (column, is_here) in here.map(|it| (it, true)).chain(there.map(|it| (it, false))) {
            // One that is being dropped has a finding of its own.
            if !seen.insert((root.oid, &column.name))
                || DroppedColumns::listed(table.oid).contains(column.name.as_bytes())
            {
                continue;
            }
            let is_sent = |back: &WayBack| {
                tables.leaves(table).any(|leaf| back.gets_column(tables, leaf, &column.name))
            };
            hazards.push(Hazard::LoneColumn(LoneColumn {
                relid: root.oid,
                table: root.name.spelled(),
                column: column.name.clone(),
                is_here,
                is_sent: is_here && (ways_back.is_empty() || ways_back.iter().any(is_sent)),
            }));
        }
    }
    hazards
}
