//! Faults in a row, under load: each of them once, and then at random.
//!
//! After the first failpoint, all that can be is dealt out. The seed fixes the faults and each
//! writer's transactions, but not the moments at which they meet.

use std::collections::BTreeMap;
use std::time::Instant;

use fastrand::Rng;
use pg_test::{Signal, is_soak, seeds};

use super::fault::{Fault, Process};
use super::ledger::Mode;
use super::rig::Rig;
use crate::copy::{self, Report};

fn strike_each(mode: Mode, faults: &[Fault]) {
    let (rig, mut rng) = (Rig::start(mode, 0), Rng::with_seed(0));
    for fault in faults {
        fault.strike(&rig, &mut rng);
    }
    rig.finish();
}

#[test]
fn apply_comes_back_after_each_signal_to_each_process() {
    strike_each(Mode::TwoPhase, &Fault::signals());
}

#[test]
fn a_session_that_outlived_its_launcher_still_restarts() {
    let victims = [Process::Leader, Process::Worker, Process::Host];
    let victims = victims.into_iter().flat_map(|victim| [Process::Launcher, victim]);
    let faults: Vec<_> = victims.map(|victim| Fault::Signal(victim, Signal::SIGTERM)).collect();
    strike_each(Mode::TwoPhase, &faults);
}

#[test]
fn apply_comes_back_after_each_outage_of_a_server_or_the_network() {
    strike_each(Mode::TwoPhase, &Fault::outages());
}

#[test]
fn apply_comes_back_after_a_fault_at_each_point_of_a_worker() {
    strike_each(Mode::TwoPhase, &Fault::failpoints(Mode::TwoPhase));
}

#[test]
fn apply_comes_back_after_a_fault_in_the_pause_for_table_sync() {
    strike_each(Mode::TableSync, &Fault::at("table_sync_pause"));
}

/// `copy::crashes` has the other faults at these points, without the load.
#[test]
fn a_copy_starts_again_after_an_error_at_each_of_its_points() {
    strike_each(Mode::TableSync, &copy::POINTS.map(|point| Fault::Failpoint(point, "error")));
}

#[test]
fn random_faults_lose_nothing_of_prepared_transactions() {
    storm(Mode::TwoPhase, if is_soak() { 500 } else { 10 });
}

#[test]
fn random_faults_lose_nothing_while_a_table_is_copied() {
    storm(Mode::TableSync, if is_soak() { 150 } else { 10 });
}

#[test]
fn random_faults_leave_each_bad_transaction_in_the_log_once() {
    storm(Mode::SetAside, if is_soak() { 300 } else { 10 });
}

fn storm(mode: Mode, count: u32) {
    let mut kinds = vec![Fault::signals(), Fault::outages(), Fault::failpoints(mode)];
    if mode == Mode::TableSync {
        kinds.push(Fault::in_copy());
    }
    for seed in seeds(1, 1) {
        let (rig, mut rng) = (Rig::start(mode, seed), Rng::with_seed(seed));
        let (start, mut tally) = (Instant::now(), BTreeMap::<String, u32>::new());
        for _ in 0..count {
            if rng.u32(..5) == 0 {
                vary_options(&rig, &mut rng);
            }
            if mode == Mode::SetAside && rng.u32(..5) == 0 {
                let streaming = rng.choice(["off", "on", "parallel"]).unwrap();
                rig.subscription.alter(&format!("SET (streaming = {streaming})"));
                rig.assert_recovers(false);
            }
            if mode == Mode::TableSync && rng.bool() {
                rig.copy_again();
            }
            let kind = rng.choice(&kinds).unwrap();
            let fault = rng.choice(kind).unwrap();
            fault.strike(&rig, &mut rng);
            *tally.entry(format!("{fault:?}")).or_default() += 1;
        }
        if mode == Mode::TableSync {
            rig.copy_again();
            rig.subscription.wait_for_sync();
            let report = Report::of(rig.pair.subscriber.log(), "echo");
            assert!(report.rows > 0 && report.has_workers, "{report:?}");
        }
        let entries = rig.pair.publisher.query("SELECT count(*) FROM journal");
        rig.finish();
        eprintln!("{count} faults, {entries} transactions, {:.0?}: {tally:#?}", start.elapsed());
    }
}

fn vary_options(rig: &Rig, rng: &mut Rng) {
    rig.subscription.set_workers(rng.u32(2..=6));
    rig.subscription.set_option("group_transactions", rng.choice(["on", "off"]).unwrap());
    rig.subscription.set_option("memory_limit", rng.choice(["1MB", "256MB"]).unwrap());
}
