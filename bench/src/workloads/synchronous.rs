//! Workloads that measure a publisher whose commits wait until they are applied.

use std::fmt;
use std::time::Instant;

use crate::check::Expected;
use crate::lab::Lab;
use crate::live::{Clients, Live, Templates, Throughput, Topology};
use crate::report::{Row, Unit};
use crate::schema::{self, Bank};
use crate::variant::{Receiver, Variant};

fn topology() -> Topology {
    Topology {
        parameters: "synchronous_commit = local, streaming = parallel",
        is_synchronous: true,
        ..Topology::default()
    }
}

/// Commits wait for no one until the standby has reported a position.
fn connect<'a>(templates: &Templates<'a>, variant: &Variant, topology: &Topology) -> Live<'a> {
    let live = templates.connect(variant, topology);
    live.source.wait_until("SELECT sync_state = 'sync' FROM pg_stat_replication");
    live
}

/// The seconds that each statement took.
struct Times(Vec<f64>);

impl fmt::Display for Times {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|seconds| write!(out, "{seconds:6.2} s"))
    }
}

/// A statement that fits in `work_mem` is not streamed, so nothing overlaps with its execution. At
/// 64MB, it takes `--scale 10` to outgrow that.
pub fn bulk(lab: &Lab, work_mem: &'static str) -> Vec<Row> {
    let rows = lab.scale.of(100_000);
    let mut statements = vec![
        ("insert".to_owned(), schema::insert_items(1, rows)),
        ("update".to_owned(), schema::UPDATE_ITEMS.to_owned()),
        ("delete".to_owned(), schema::DELETE_ITEMS.to_owned()),
    ];
    for (round, percent) in (1..).zip([10, 20, 30, 50]) {
        let (first, last) = (round * rows + 1, (round + 1) * rows);
        let kept = last - rows * percent / 100;
        let (keep, undo) =
            (schema::insert_items(first, kept), schema::insert_items(kept + 1, last));
        statements.push((
            format!("insert, {percent}% rolled back"),
            format!("BEGIN; {keep}; SAVEPOINT part; {undo}; ROLLBACK TO part; COMMIT"),
        ));
    }

    let templates = Templates::new(lab, schema::ITEMS);
    let runs = lab.alternate(&[Variant::stock(), Variant::workers(4).batched()], |variant| {
        let mut topology =
            Topology { settings: vec![("logical_decoding_work_mem", work_mem)], ..topology() };
        if !variant.uses_extension() {
            topology.parameters = "synchronous_commit = local, streaming = on";
        }
        let live = connect(&templates, variant, &topology);
        let mut client = live.source.session();
        client.execute("SET synchronous_commit = remote_apply");
        let time = |(_, statement): &(String, String)| {
            let start = Instant::now();
            client.execute(statement);
            let seconds = start.elapsed().as_secs_f64();
            Expected::of_schemas(&live.source, &["public"]).assert_matches(&live.target);
            seconds
        };
        let times = lab.measured(|| Times(statements.iter().map(time).collect()));
        live.finish(variant, statements.len() as u64);
        times
    });

    let row = |(index, (case, _)): (usize, &(String, String))| {
        let case = format!("{case}, {rows} rows, `batch_sends`");
        Row::new(&case, Unit::Seconds, &runs[0], &runs[1], |times| Some(times.0[index]))
            .against("stock `streaming = on`")
            .target(2.0)
    };
    statements.iter().enumerate().map(row).collect()
}

fn pgbench(
    lab: &Lab,
    count: u32,
    topology: &Topology,
    variants: &[Variant],
) -> Vec<Vec<Throughput>> {
    let bank = Bank::wide(lab.scale);
    let clients = Clients {
        bank,
        count,
        seconds: lab.scale.of(3),
        schema: "public",
        synchronous_commit: "remote_apply",
        rate: None,
    };
    let templates = Templates::new(lab, &bank.tables());
    lab.alternate(variants, |variant| {
        let live = connect(&templates, variant, topology);
        let throughput = lab.measured(|| clients.start(&live.source).wait());
        // With no wait to catch up, this also shows that the commits did wait.
        Expected::of_schemas(&live.source, &["public"]).assert_matches(&live.target);
        live.finish(variant, throughput.transactions);
        throughput
    })
}

fn rate(case: &str, baseline: &[Throughput], ours: &[Throughput]) -> Row {
    Row::new(case, Unit::PerSecond, baseline, ours, |run| Some(run.per_second))
}

pub fn slow_rows(lab: &Lab) -> Vec<Row> {
    const WORKERS: [u32; 4] = [2, 8, 16, 40];
    let variants = [&[Variant::stock()][..], &WORKERS.map(Variant::workers)].concat();
    let topology =
        Topology { subscriber_script: schema::slow_rows(schema::ACCOUNTS), ..topology() };
    let runs = pgbench(lab, 40, &topology, &variants);
    let rows = WORKERS.into_iter().zip(&runs[1..]).map(|(workers, ours)| {
        let row = rate(&format!("{workers} workers"), &runs[0], ours);
        let row = row.simulated().scaling("remote_apply, 40 clients", workers);
        if workers == 40 { row.target(5.5) } else { row }
    });
    rows.collect()
}

/// Decoding and apply take cores from the clients, where a physical standby needs few.
pub fn many_clients(lab: &Lab) -> Vec<Row> {
    let variants = [Variant::new(Receiver::PhysicalStandby), Variant::stock(), Variant::workers(4)];
    let runs = pgbench(lab, 40, &topology(), &variants);
    vec![
        rate("stock apply", &runs[0], &runs[1]).against("physical standby"),
        rate("4 workers", &runs[0], &runs[2]).against("physical standby").target(0.9),
        rate("4 workers, against stock", &runs[1], &runs[2]),
    ]
}

pub fn one_client(lab: &Lab) -> Vec<Row> {
    let runs = pgbench(lab, 1, &topology(), &[Variant::stock(), Variant::workers(4)]);
    vec![rate("4 workers", &runs[0], &runs[1]).target(0.9)]
}
