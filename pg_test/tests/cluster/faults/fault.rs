//! The faults, and how each is brought about.

use fastrand::Rng;
use pg_test::{Footprint, Shutdown, Signal, signal, wait_for, wait_until};

use super::ledger::Mode;
use super::rig::Rig;
use crate::copy;

const FAILPOINTS: &str = "parallel_apply.failpoints";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    Launcher,
    Host,
    Leader,
    Worker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Signal(Process, Signal),
    SubscriberRestart(Shutdown),
    PublisherRestart(Shutdown),
    CutConnection,
    SilentPublisher,
    /// A point and an action.
    Failpoint(&'static str, &'static str),
}

impl Fault {
    pub fn signals() -> Vec<Self> {
        let processes = [Process::Launcher, Process::Host, Process::Leader, Process::Worker];
        let signals = [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGINT];
        processes.into_iter().flat_map(|to| signals.map(|sent| Self::Signal(to, sent))).collect()
    }

    pub fn outages() -> Vec<Self> {
        let restarts = [Shutdown::Fast, Shutdown::Immediate]
            .into_iter()
            .flat_map(|mode| [Self::SubscriberRestart(mode), Self::PublisherRestart(mode)]);
        restarts.chain([Self::CutConnection, Self::SilentPublisher]).collect()
    }

    /// Those that a subscription in `mode` reaches.
    pub fn failpoints(mode: Mode) -> Vec<Self> {
        let common = ["before_commit", "after_commit", "before_flush", "in_abort", "mid_retry"];
        let special: &[_] = match mode {
            Mode::TwoPhase => &["before_prepare", "after_prepare"],
            Mode::TableSync => &["table_sync_pause"],
            Mode::SetAside => &["mid_set_aside"],
        };
        common.iter().chain(special).flat_map(|point| Self::at(point)).collect()
    }

    pub fn in_copy() -> Vec<Self> {
        copy::POINTS.into_iter().flat_map(Self::at).collect()
    }

    pub fn at(point: &'static str) -> [Self; 3] {
        ["error", "terminate", "kill"].map(|action| Self::Failpoint(point, action))
    }

    /// Whether the like of it is an error in stock's apply loop, and so trips `disable_on_error`.
    fn is_an_apply_error(self) -> bool {
        matches!(
            self,
            Self::Signal(Process::Host, Signal::SIGINT)
                | Self::PublisherRestart(_)
                | Self::CutConnection
                | Self::SilentPublisher
                | Self::Failpoint(_, "error")
        )
    }

    /// Brings the fault about, and fails unless apply comes back with a sound ledger.
    pub fn strike(self, rig: &Rig, rng: &mut Rng) {
        eprintln!("{self:?}");
        let log = rig.pair.subscriber.log().from_now();
        match self {
            Self::Signal(process, sent) => send(rig, process, sent, rng),
            Self::SubscriberRestart(mode) => rig.pair.subscriber.restart(mode),
            Self::PublisherRestart(mode) => rig.pair.publisher.restart(mode),
            Self::CutConnection => rig.proxy.cut(),
            Self::SilentPublisher => {
                rig.proxy.silence(&rig.subscription.name);
                rig.set("wal_receiver_timeout", "500ms");
                log.wait_for("terminating logical replication worker due to timeout");
                rig.set("wal_receiver_timeout", "1min");
            }
            Self::Failpoint(point, action) => trip(rig, point, action),
        }
        // Until the postmaster learns of the death, apply can go on and seem to have recovered.
        if matches!(self, Self::Signal(_, Signal::SIGKILL) | Self::Failpoint(_, "kill")) {
            log.wait_for("all server processes terminated; reinitializing");
        }
        rig.assert_recovers(self.is_an_apply_error());
        // Stock drops a copy's slot before it records that, and is stuck after a crash in between.
        if Self::in_copy().contains(&self) {
            rig.subscription.wait_for_sync();
            rig.pair.subscriber.execute("CHECKPOINT");
        }
    }
}

fn send(rig: &Rig, process: Process, sent: Signal, rng: &mut Rng) {
    let of_type = |name| {
        format!("SELECT pid FROM pg_stat_activity WHERE backend_type = 'parallel_apply {name}'")
    };
    let list = match process {
        Process::Launcher => of_type("launcher"),
        Process::Host => "SELECT pid FROM pg_stat_subscription WHERE relid IS NULL".to_owned(),
        Process::Leader => of_type("leader"),
        Process::Worker => of_type("worker"),
    };
    let pid = wait_for(&format!("a {process:?}"), || {
        let pids = rig.pair.subscriber.query(&list);
        let pid = rng.choice(pids.lines().collect::<Vec<_>>()).and_then(|pid| pid.parse().ok());
        pid.filter(|pid| signal(*pid, sent)).ok_or(pids)
    });
    // A worker that is ahead of its turn takes a cancel as a reason to redo its work.
    if (process, sent) != (Process::Worker, Signal::SIGINT) {
        wait_until("the process to exit", || Footprint::of(pid).is_none());
    }
}

fn trip(rig: &Rig, point: &str, action: &str) {
    let setting = match point {
        "in_abort" | "mid_retry" => format!("ahead=error, {point}={action}"),
        _ => format!("{point}={action}"),
    };
    if point == "table_sync_pause" {
        hold_before_hand_over(rig);
    } else if copy::POINTS.contains(&point) {
        hold_in_copy(rig, point);
    }
    let log = rig.pair.subscriber.log().from_now();
    // A server that crashes at every start could not confirm the setting.
    rig.pair.subscriber.set(FAILPOINTS, setting);
    rig.pair.subscriber.request_reload();
    log.wait_for(&format!("failpoint {point}={action} reached"));
    rig.set(FAILPOINTS, "deal=always");
}

fn hold_in_copy(rig: &Rig, point: &str) {
    rig.subscription.wait_for_sync();
    let log = rig.pair.subscriber.log().from_now();
    rig.set(FAILPOINTS, &format!("{point}=hold"));
    rig.copy_again();
    log.wait_for(&format!("failpoint {point}=hold reached"));
}

/// Stops the host in the pause in which it would let a finished copy catch up.
fn hold_before_hand_over(rig: &Rig) {
    let wait_for_copy = |state| {
        let sql = "SELECT srsubstate FROM pg_subscription_rel WHERE srrelid = 'echo'::regclass";
        rig.pair.subscriber.wait_for(sql, state);
    };
    rig.subscription.wait_for_sync();
    // The copy's slot cannot be created while this is open.
    let obstacle = rig.pair.publisher.begin("SELECT pg_current_xact_id()");
    rig.copy_again();
    wait_for_copy("d");
    let log = rig.pair.subscriber.log().from_now();
    rig.set(FAILPOINTS, "table_sync_pause=hold");
    log.wait_for("failpoint table_sync_pause=hold reached");
    drop(obstacle);
    wait_for_copy("f");
}
