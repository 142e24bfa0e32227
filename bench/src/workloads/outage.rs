//! An active-active pair that is cut in two for a minute, while pgbench goes on at both nodes.

use std::fmt;
use std::time::{Duration, Instant};

use pg_test::Subscription;

use super::hot_rows::PGBENCH_HOT_TABLES;
use super::retention::pair;
use crate::check::Expected;
use crate::lab::Lab;
use crate::live::{Clients, Live, Load, Templates, Throughput};
use crate::report::{Row, Unit};
use crate::schema::{self, Bank};
use crate::variant::Variant;

/// The pair has caught up once a transaction goes across, and then one back, within this time.
const ROUND_TRIP: Duration = Duration::from_secs(1);

/// Longer than any recovery. The clients are told when it is over.
const UNTIL_TOLD: u64 = 3600;

/// What each node did in a stretch of time, and the size of its hot tables at the end.
struct Phase {
    clients: [Throughput; 2],
    kilobytes: [f64; 2],
}

struct Run {
    before: Phase,
    outage: Phase,
    recovery: Phase,
    seconds: f64,
}

impl Phase {
    fn measure(
        live: &Live,
        clients: Clients,
        end: impl FnOnce([Load; 2]) -> [Throughput; 2],
    ) -> Self {
        let nodes = [&live.source, &live.target];
        let clients = end(nodes.map(|node| clients.start(node)));
        let size = |node| schema::kilobytes(node, PGBENCH_HOT_TABLES).expect("there are tables");
        Self { clients, kilobytes: nodes.map(size) }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "caught up in {:.1} s", self.seconds)?;
        let phases =
            [("before", &self.before), ("outage", &self.outage), ("recovery", &self.recovery)];
        phases.into_iter().try_for_each(|(name, Phase { clients: [one, other], kilobytes })| {
            write!(out, "\n    {name:<9}{one}, {other}, {kilobytes:?} kB in hot tables")
        })
    }
}

fn run(lab: &Lab, live: &Live, clients: Clients) -> Run {
    live.subscriptions.iter().for_each(|each| each.wait_for_status("retention_active"));
    let timed = |seconds| {
        Phase::measure(live, Clients { seconds, ..clients }, |loads| loads.map(Load::wait))
    };
    let before = timed(lab.scale.of(4));
    live.subscriptions.iter().for_each(Subscription::disable);
    let outage = timed(clients.seconds);

    let start = Instant::now();
    let mut seconds = 0.0;
    let recovery = Phase::measure(live, Clients { seconds: UNTIL_TOLD, ..clients }, |loads| {
        live.subscriptions.iter().for_each(Subscription::enable);
        let round_trip = || {
            let sent = Instant::now();
            live.catch_up();
            sent.elapsed()
        };
        lab.measured(|| while round_trip() > ROUND_TRIP {});
        seconds = start.elapsed().as_secs_f64();
        loads.map(Load::finish)
    });
    Run { before, outage, recovery, seconds }
}

pub fn one_minute(lab: &Lab) -> Vec<Row> {
    let bank = Bank { branches: 10, accounts_per_branch: lab.scale.at_most(100_000) };
    let seconds = lab.scale.of(60);
    let clients = Clients {
        bank,
        count: 4,
        seconds,
        schema: "public",
        synchronous_commit: "local",
        rate: None,
    };
    let templates = Templates::new(lab, &bank.tables());
    let variants = [Variant::workers(4).last_update_wins().grouped()];
    let runs = lab.alternate(&variants, |variant| {
        let live = templates.connect(variant, &pair());
        let run = run(lab, &live, clients);
        live.catch_up();
        Expected::of_schemas(&live.source, &["public"]).assert_matches(&live.target);
        let [one, other] = &run.outage.clients;
        live.finish(variant, one.transactions.min(other.transactions));
        run
    });

    let times: Vec<_> = runs[0].iter().map(|run| run.seconds).collect();
    let time = Row::new("time to catch up", Unit::Seconds, &[seconds as f64], &times, |t| Some(*t));
    let (before, recovery): (Vec<_>, Vec<_>) =
        runs[0].iter().map(|run| (&run.before, &run.recovery)).unzip();
    let nodes = ["first", "second"].into_iter().enumerate().flat_map(|(node, name)| {
        let (rate, size) =
            (format!("the {name} node's TPS"), format!("the {name} node's hot tables"));
        [
            Row::new(&rate, Unit::PerSecond, &before, &recovery, |p| {
                Some(p.clients[node].per_second)
            }),
            Row::new(&size, Unit::Kilobytes, &before, &recovery, |p| Some(p.kilobytes[node])),
        ]
    });
    let time = time.against("the outage").target(1.0);
    std::iter::once(time).chain(nodes.map(|row| row.against("before"))).collect()
}
