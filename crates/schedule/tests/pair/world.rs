//! Interleaves the two nodes, and injects the faults.

use fastrand::Rng;

use crate::bug::Bug;
use crate::check::{Checkers, Promise, Verdict};
use crate::node::Node;
use crate::row::{ChangeId, Row, RowKey};
use crate::run::Run;
use crate::settings::{Settings, TABLES, percent, pick};
use crate::worker::Worker;

/// Later writes would mend a row that has come apart, so the nodes are compared after each burst.
const BURSTS: usize = 10;
const MOST_STEPS_TO_DRAIN: usize = 300_000;

struct World {
    nodes: [Node; 2],
    run: Run,
}

pub fn simulate(seed: u64, bug: Option<Bug>) -> Verdict {
    let mut world = World::new(seed, bug);
    let has_drained = (0..BURSTS).all(|_| {
        world.burst();
        world.drain()
    });
    if !has_drained {
        world.run.checkers.breach(Promise::Drains, || "apply does not catch up".to_owned());
    } else if !world.run_until(|nodes| nodes.iter().all(Node::retains_nothing)) {
        world.run.checkers.breach(Promise::Drains, || "a horizon does not catch up".to_owned());
    }
    world.run.checkers.verdict
}

impl World {
    fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let settings = Settings::new(&mut rng, bug);
        let keys =
            (0..TABLES).flat_map(|table| (0..settings.ids).map(move |id| RowKey { table, id }));
        let rows: Vec<_> =
            keys.map(|key| Row { key, side: rng.bool(), value: ChangeId::default() }).collect();
        let checkers = Checkers::new(&rows);
        Self {
            nodes: [0, 1].map(|node| Node::new(node, &rows, &settings)),
            run: Run::new(rng, settings, checkers),
        }
    }

    fn burst(&mut self) {
        let rng = &mut self.run.rng;
        for subscription in self.nodes.iter_mut().flat_map(|node| &mut node.subscriptions) {
            subscription.speed_percent = pick(rng, &[0, 20, 100, 100]);
        }
        let fault_rarity = pick(rng, &[100, 500, u32::MAX]);
        for _ in 0..pick(rng, &[100, 200, 400, 1_500]) {
            if self.run.rng.u32(..fault_rarity) == 0 {
                self.fault();
            }
            self.step([true; 2]);
        }
    }

    fn drain(&mut self) -> bool {
        for subscription in self.nodes.iter_mut().flat_map(|node| &mut node.subscriptions) {
            subscription.speed_percent = pick(&mut self.run.rng, &[30, 100, 100]);
        }
        // The backlog of an outage must meet local writes too, which the other node does not mend.
        let writer = self.run.rng.usize(..2);
        for _ in 0..self.run.rng.usize(..800) {
            self.step([writer == 0, writer == 1]);
            // These come with a backlog, and are too brief for a burst's faults to find them.
            let is_brief = |worker: &Worker| worker.is_in_a_deal() || worker.is_reading();
            if self.run.rng.u8(..25) == 0 && self.nodes.iter().any(|node| node.any_worker(is_brief))
            {
                self.fault();
            }
        }
        if percent(&mut self.run.rng, 20) {
            self.fault();
        }
        let has_drained = self.run_until(|[east, west]| {
            east.has_caught_up(&west.database) && west.has_caught_up(&east.database)
        });
        if has_drained {
            self.run.checkers.compare(self.nodes.each_ref().map(|node| &node.database));
        }
        has_drained
    }

    fn run_until(&mut self, is_over: impl Fn(&[Node; 2]) -> bool) -> bool {
        (0..MOST_STEPS_TO_DRAIN).any(|_| {
            self.step([false; 2]);
            is_over(&self.nodes)
        })
    }

    fn step(&mut self, may_write: [bool; 2]) {
        let run = &mut self.run;
        let (node, other) = either_way(&mut self.nodes, &mut run.rng);
        match run.rng.u8(..100) {
            0..5 if percent(&mut run.rng, run.settings.tick_percent) => {
                node.database.clock.0 += 1;
                other.database.clock.0 += 1;
            }
            0..5 => {}
            5 => node.vacuum(run),
            6 => node.database.flush(),
            7 | 8 => node.detect_deadlock(run),
            9..30 => node.run_session(may_write[node.database.node], run),
            _ => node.run_subscription(&other.database, run),
        }
    }

    fn fault(&mut self) {
        let run = &mut self.run;
        let (node, other) = either_way(&mut self.nodes, &mut run.rng);
        let subscription = run.rng.usize(..node.subscriptions.len());
        match run.rng.u8(..6) {
            0 => {
                node.crash(run);
                other.stop_all();
            }
            1 => node.stop(subscription),
            2 => node.slow_down(subscription),
            3 => node.resize(subscription, run),
            4 => node.abort_a_worker(run),
            // A clock may run fast for a while, but is never set back.
            _ => node.database.clock.0 += run.rng.i64(1..4),
        }
    }
}

fn either_way<'a>([east, west]: &'a mut [Node; 2], rng: &mut Rng) -> (&'a mut Node, &'a mut Node) {
    if rng.bool() { (east, west) } else { (west, east) }
}
