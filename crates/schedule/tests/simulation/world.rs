//! Runs one seed: picks who moves next, injects faults for a while, then waits for the drain.

use std::time::Duration;

use fastrand::Rng;
use pgoutput::Lsn;
use schedule::{Event, WorkerId};

use crate::bug::Bug;
use crate::check::{Checkers, Promise, Situation, Verdict};
use crate::leader::{Leader, MOST_WORKERS, Settings, limits};
use crate::server::Server;
use crate::worker::{Failure, Worker};
use crate::workload::{self, Published, percent, pick, position_after};

/// Many times the moves that the slowest sound run needs.
const PATIENCE: usize = 100_000;

#[derive(Clone, Copy, Debug)]
enum Move {
    Receive,
    ReadFinished,
    Collect,
    Dispatch,
    Feedback,
    Watch,
    FlushLog,
    Work(WorkerId),
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    LostConnection,
    SpuriousYield,
    OverdueWait,
    Overrun,
    Deadlock,
    Meet(Event),
    StreamAbort,
    Pause,
    Resize,
    NewLimits,
}

struct World<'a> {
    rng: Rng,
    settings: Settings,
    server: Server,
    leader: Leader<'a>,
    checkers: Checkers<'a>,
    /// The flush position of the publisher's slot.
    confirmed: Lsn,
}

pub fn simulate(seed: u64, bug: Option<Bug>) -> Verdict {
    let mut rng = Rng::with_seed(seed);
    let is_backlog = percent(&mut rng, 35);
    let history = workload::generate(&mut rng, is_backlog);
    let mut world = World::new(rng, &history, is_backlog, bug);
    world.run();
    world.checkers.verdict
}

/// Repeats each choice by a weight of its own, so that a seed has fast parts and slow ones.
fn weigh<T: Copy>(rng: &mut Rng, choices: &[T], weights: &[usize]) -> Vec<T> {
    choices.iter().flat_map(|choice| std::iter::repeat_n(*choice, pick(rng, weights))).collect()
}

impl<'a> World<'a> {
    fn new(mut rng: Rng, history: &'a [Published], is_backlog: bool, bug: Option<Bug>) -> Self {
        let efforts: &[_] = if is_backlog { &[0, 0, 100] } else { &[0, 100, 3_000, 30_000] };
        let settings = Settings {
            workers: rng.usize(1..=MOST_WORKERS),
            is_backlog,
            limits: limits(&mut rng, is_backlog),
            hashes: pick(&mut rng, &[1, 5, u64::MAX, u64::MAX]),
            effort: Duration::from_micros(pick(&mut rng, efforts)),
            bug,
        };
        let synchronous = percent(&mut rng, 25);
        let failing = percent(&mut rng, 20).then(|| rng.usize(..history.len()));
        let server = Server { synchronous, failing, ..Server::default() };
        let confirmed = server.origin();
        let leader = Leader::connect(history, settings, server.origin(), confirmed);
        let checkers = Checkers { history, verdict: Verdict::default() };
        Self { rng, settings, server, leader, checkers, confirmed }
    }

    fn run(&mut self) {
        let (moves, faults) = (self.choose_moves(), self.choose_faults());
        let latest = 60 * self.checkers.history.len();
        let faults_end = if faults.is_empty() { 0 } else { self.rng.usize(..latest) };
        let fault_chance = self.rng.u32(1..=6);
        for time in 0..faults_end + PATIENCE {
            if time < faults_end && percent(&mut self.rng, fault_chance) {
                let fault = pick(&mut self.rng, &faults);
                self.inject(fault);
            } else if time == faults_end {
                self.leader.scheduler.paused = false;
            }
            let next = pick(&mut self.rng, &moves);
            if let Err(failure) = self.make(next) {
                if let Failure::In(index) = failure {
                    self.checkers.error(&self.server, index);
                    if self.server.failing.take() != Some(index) {
                        return;
                    }
                    self.checkers.saw(Situation::RealError);
                }
                self.reconnect();
            }
            if matches!(next, Move::Feedback) && self.is_drained() {
                return self.checkers.drained(&self.server);
            }
        }
        let detail = format!("{:?}, {:#?}", self.server.order, self.leader.workers);
        self.checkers.breach(Promise::Drains, detail);
    }

    fn choose_moves(&mut self) -> Vec<Move> {
        use Move::*;
        let leader = [ReadFinished, Collect, Dispatch, Feedback, Watch, FlushLog];
        let workers: [_; MOST_WORKERS] = std::array::from_fn(|id| Work(WorkerId(id)));
        [
            weigh(
                &mut self.rng,
                &[Receive],
                if self.settings.is_backlog { &[10, 30] } else { &[1, 3, 10] },
            ),
            weigh(&mut self.rng, &leader, &[1, 1, 2]),
            weigh(&mut self.rng, &workers[..self.settings.workers], &[2, 4, 10]),
            workers[self.settings.workers..].to_vec(),
        ]
        .concat()
    }

    fn choose_faults(&mut self) -> Vec<Fault> {
        use Fault::*;
        let mild = [SpuriousYield, OverdueWait, Overrun, StreamAbort, Pause, Resize, NewLimits];
        let in_a_worker = [
            Deadlock,
            Meet(Event::StalePlan),
            Meet(Event::NeedsOrder),
            Meet(Event::NeedsOwnCommit),
        ];
        [
            weigh(&mut self.rng, &[Crash, LostConnection], &[0, 1]),
            weigh(&mut self.rng, &mild, &[0, 0, 2, 5]),
            weigh(&mut self.rng, &in_a_worker, &[0, 0, 0, 2]),
        ]
        .concat()
    }

    /// Only a keepalive takes the slot past the last transaction.
    fn is_drained(&self) -> bool {
        self.confirmed > position_after(self.checkers.history.len()) && self.leader.is_idle()
    }

    fn make(&mut self, next: Move) -> Result<(), Failure> {
        let Self { rng, server, leader, checkers, .. } = self;
        match next {
            Move::Receive => leader.receive(rng, server),
            Move::ReadFinished => leader.read_finished(server),
            Move::Collect => leader.collect(rng, server, checkers),
            Move::Dispatch => leader.dispatch(checkers),
            Move::Feedback => {
                let positions = leader.feedback(server);
                checkers.feedback(server, positions);
                self.confirmed = self.confirmed.max(positions.flushed);
            }
            Move::Watch => leader.watch(server, false, checkers),
            Move::FlushLog if percent(rng, 25) => {
                server.flushed = rng.usize(server.flushed..=server.log.len());
            }
            Move::FlushLog => {}
            Move::Work(id) => {
                if let Some(worker) = &mut leader.workers[id.0] {
                    worker.run(server, checkers)?;
                }
            }
        }
        Ok(())
    }

    fn inject(&mut self, fault: Fault) {
        let Self { rng, server, leader, checkers, .. } = self;
        let victim = leader.workers[rng.usize(..MOST_WORKERS)].iter_mut();
        match fault {
            Fault::Crash => {
                let records = rng.usize(server.flushed..=server.log.len());
                if records < server.log.len() {
                    checkers.saw(Situation::CrashLostCommits);
                }
                checkers.saw_if(leader.any_worker(Worker::is_in_a_deal), Situation::CrashInADeal);
                checkers
                    .saw_if(leader.any_worker(Worker::is_reading), Situation::CrashWhileReading);
                server.recover(records);
                self.reconnect();
            }
            Fault::LostConnection => self.reconnect(),
            Fault::SpuriousYield => victim.for_each(|worker| worker.told_to_yield = true),
            Fault::Deadlock => victim.for_each(|worker| worker.is_deadlock_victim = true),
            Fault::Meet(event) => victim.for_each(|worker| worker.interpose(event)),
            Fault::OverdueWait => leader.watch(server, true, checkers),
            Fault::Overrun => victim.for_each(Worker::dawdle),
            Fault::StreamAbort => leader.abort_stream(server, checkers),
            Fault::Pause => leader.scheduler.paused ^= true,
            Fault::Resize => leader.resize(WorkerId(rng.usize(1..MOST_WORKERS)), checkers),
            Fault::NewLimits => leader.scheduler.limits = limits(rng, self.settings.is_backlog),
        }
    }

    /// The log is not flushed first, so that feedback alone must keep the unflushed part safe.
    fn reconnect(&mut self) {
        if self.server.flushed < self.server.log.len() {
            self.checkers.saw(Situation::ReconnectedUnflushed);
        }
        self.server.stop_apply();
        let (history, origin) = (self.checkers.history, self.server.origin());
        self.leader = Leader::connect(history, self.settings, origin, self.confirmed);
    }
}
