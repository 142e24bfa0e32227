//! Findings about the two nodes of a pair, and their subscriptions to each other.

use std::time::Duration;

use options::{Name, Options};
use schedule::resolution::Resolution;

use super::code::Code;
use super::finding::{Finding, Severity, Subject, some_of};
use super::pair_tables;
use crate::compare::catalogs::{Hazard, Setup};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, query};

pub(super) fn finding(subject: &Subject, hazard: Hazard) -> Finding {
    match hazard {
        Hazard::NoWayBack => Finding::new(
            Code::NoSubscriptionBack,
            Severity::Warning,
            "the publisher has no subscription to this database, so writes here never reach it, and \
             last_update_wins leaves the two different",
            "Publish the tables here, and subscribe the other node to them with origin = none and \
             last_update_wins. For a one-way copy, set conflict_resolution to apply_remote or stock.",
        ),
        Hazard::Resolutions { ours, theirs } => resolutions(&ours, &theirs),
        Hazard::BackWaits(back) => {
            let problem =
                text![named(&back), " applies nothing, since it lacks what last_update_wins needs"];
            mended(Code::SubscriptionBackWaiting, problem, &back, false)
        }
        Hazard::BackDisabled(back) => {
            // Both start so.
            let severity =
                if subject.subscription.enabled { Severity::Warning } else { Severity::Info };
            let problem =
                text![named(&back), " is disabled, so writes here do not reach that node"];
            there(Code::SubscriptionBackDisabled, severity, problem, text![alter(&back), " ENABLE"])
        }
        Hazard::Echo(back) => there(
            Code::SubscriptionBackOrigin,
            Severity::Error,
            text![named(&back), " has origin = any, so it asks for that node's own changes back"],
            text![alter(&back), " SET (origin = none)"],
        ),
        Hazard::OneWay(tables) => one_way(&tables),
        Hazard::SameSystem => Finding::new(
            Code::SameSystemIdentifier,
            Severity::Warning,
            "both nodes have the same system identifier, so of two changes with the same commit time \
             each keeps its own",
            "Make one of the nodes anew with initdb, and not from a physical copy of the other.",
        ),
        Hazard::Clock { offset, is_ahead } => clock(offset, is_ahead),
        Hazard::SharedValues(shared) => pair_tables::shared_values(shared),
        Hazard::SecondIndex(index) => pair_tables::second_index(index),
        Hazard::NoKey { relid, table, has_unfit_key } => {
            pair_tables::no_key(&table, has_unfit_key).about(relid)
        }
        Hazard::LoneColumn(column) => pair_tables::lone_column(column),
        Hazard::IndexOnlyHere { relid, table, index } => {
            pair_tables::index_only_here(subject, &table, &index).about(relid)
        }
    }
}

fn named(back: &Setup) -> Text {
    text!["the other node's subscription \"", back.name, "\""]
}

fn alter(setup: &Setup) -> Text {
    text!["ALTER SUBSCRIPTION ", query::identifier(&setup.name)]
}

fn there(code: Code, severity: Severity, problem: Text, statement: Text) -> Finding {
    let hint = text!["On the other node, run ", statement, "."];
    Finding::new(code, severity, problem, hint).on_publisher(statement)
}

fn resolutions(ours: &Setup, theirs: &Setup) -> Finding {
    let [here, there] = [ours, theirs].map(|setup| {
        let options = Options { conflict_resolution: Some(setup.resolution), ..Options::default() };
        options.show(Name::ConflictResolution).unwrap_or_default()
    });
    let why = if theirs.is_preloaded { "" } else { ", whose server has not loaded parallel_apply" };
    let sides = text!["conflict_resolution is ", here, " here and ", there, " in ", named(theirs)];
    let problem = text![sides, why, ", so a conflict can leave the nodes different"];
    match (ours.resolution, theirs.resolution) {
        (Resolution::LastUpdateWins, _) => mended(Code::ResolutionMismatch, problem, theirs, false),
        (_, Resolution::LastUpdateWins) => mended(Code::ResolutionMismatch, problem, ours, true),
        _ => Finding::new(
            Code::ResolutionMismatch,
            Severity::Warning,
            problem,
            "If both nodes take writes, set conflict_resolution to last_update_wins on both.",
        ),
    }
}

/// An error that ends once `setup` applies with `last_update_wins`.
fn mended(code: Code, problem: Text, setup: &Setup, is_here: bool) -> Finding {
    let unmet = |steps: &[(bool, Text)], separator| {
        let unmet = steps.iter().filter(|(is_met, _)| !is_met);
        Text::join(unmet.map(|(_, step)| step.clone()), separator)
    };
    let name = query::literal(&setup.name);
    let set = |option| text!["SELECT parallel_apply.set_option(", name, ", ", option, ")"];
    let by_hand = [
        (
            setup.is_preloaded,
            text!["add parallel_apply to \"shared_preload_libraries\" and restart"],
        ),
        (setup.tracks_commits, text!["turn \"track_commit_timestamp\" on and restart"]),
        (setup.is_switched_on, text!["turn \"parallel_apply.enabled\" on"]),
        (!setup.two_phase, text!["replace the subscription with one that has two_phase = false"]),
    ];
    let statements = [
        (setup.has_functions, text!["CREATE EXTENSION IF NOT EXISTS parallel_apply"]),
        (setup.origin_none, text![alter(setup), " SET (origin = none)"]),
        (setup.has_workers, text!["SELECT parallel_apply.set_workers(", name, ", 4)"]),
        (setup.retains, set("'retain_dead_tuples', true")),
        (
            setup.resolution == Resolution::LastUpdateWins,
            set("'conflict_resolution', 'last_update_wins'"),
        ),
    ];
    let (by_hand, statement) = (unmet(&by_hand, ", "), unmet(&statements, "; "));
    let steps = match (by_hand.is_empty(), statement.is_empty()) {
        (true, _) => text!["run ", statement],
        (false, true) => by_hand.clone(),
        (false, false) => text![by_hand, ", and then run ", statement],
    };
    let hint = text![if is_here { "On this node, " } else { "On the other node, " }, steps, "."];
    let finding = Finding::new(code, Severity::Error, problem, hint);
    match (by_hand.is_empty(), is_here) {
        (true, true) => finding.here(statement),
        (true, false) => finding.on_publisher(statement),
        (false, _) => finding,
    }
}

fn one_way(tables: &[(Oid, Text)]) -> Finding {
    let (relid, names) = some_of(tables);
    let noun = if relid.is_some() { "table " } else { "tables " };
    Finding::new(
        Code::OneWayTable,
        Severity::Warning,
        text!["not all writes to ", noun, names, " here reach the other node"],
        "Publish their inserts, updates and deletes here, and refresh the other node's subscription. \
         Keep a table that is meant to go one way in a subscription without last_update_wins.",
    )
    .about(relid)
}

fn clock(offset: Duration, is_ahead: bool) -> Finding {
    let side = if is_ahead { "ahead of" } else { "behind" };
    Finding::new(
        Code::ClockSkew,
        Severity::Warning,
        format!(
            "the other node's clock is at least {:.1} s {side} this one's, so an earlier write can \
             win over a later one, and the node that is behind applies late",
            offset.as_secs_f64()
        ),
        "Keep both clocks in step with NTP. Slew a clock that is ahead, and do not set it back.",
    )
}
