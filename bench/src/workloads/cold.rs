//! Backlogs whose pages come from the disk, each beside what that disk gains from more readers.

use std::cell::LazyCell;
use std::time::Duration;

use super::backlogs::{self, drain, time};
use crate::backlog::{Drain, Recipe};
use crate::disk::{Probe, Reads};
use crate::lab::Lab;
use crate::report::{Row, Unit};
use crate::schema;
use crate::variant::{Receiver, Variant};

const WORKERS: u32 = 16;
const ROWS: u64 = 30_000;

const PLAIN: &str = "16 workers";

pub fn pgbench(lab: &Lab) -> Vec<Row> {
    let ours = || Variant::workers(WORKERS);
    let recipe = backlogs::pgbench(lab.scale, 10, lab.scale.of(15_000));
    let runs = drain_cold(lab, recipe, [Variant::stock(), ours(), ours().ungrouped()]);
    let disk = disk_gain(lab);
    let target = target(disk.measured_ratio());
    vec![
        time(PLAIN, &runs[0], &runs[1]).target(target),
        time("16 workers, single commits", &runs[0], &runs[2]).target(target),
        disk,
    ]
}

pub fn update(lab: &Lab) -> Vec<Row> {
    let ours = || Variant::workers(WORKERS);
    let variants = [Variant::stock(), ours(), Variant::workers(4), ours().without_read_ahead()];
    let runs =
        drain_cold(lab, backlogs::scattered_updates(lab.scale, lab.scale.of(ROWS)), variants);
    let disk = disk_gain(lab);
    vec![
        time(PLAIN, &runs[0], &runs[1]).target(target(disk.measured_ratio())),
        time("4 workers", &runs[0], &runs[2]),
        time("16 workers, `read_ahead` off", &runs[0], &runs[3]),
        disk,
    ]
}

pub fn insert(lab: &Lab) -> Vec<Row> {
    let present = lab.scale.at_most(1_500_000);
    let insert = schema::insert_purchases(present + 1, present + lab.scale.of(ROWS));
    let recipe = backlogs::one_transaction(schema::indexed_purchases(present), insert);
    let runs = drain_cold(lab, recipe, [Variant::stock(), Variant::workers(WORKERS)]);
    vec![time(PLAIN, &runs[0], &runs[1]), disk_gain(lab)]
}

fn drain_cold<const N: usize>(
    lab: &Lab,
    recipe: Recipe,
    variants: [Variant; N],
) -> Vec<Vec<Drain>> {
    let subscriber_settings = vec![("debug_io_direct", "data"), ("shared_buffers", "32MB")];
    drain(lab, Recipe { subscriber_settings, ..recipe }, &variants.map(Variant::alone))
}

/// As many readers as there are workers, against one.
fn disk_gain(lab: &Lab) -> Row {
    let probe = LazyCell::new(|| {
        Probe::create(&lab.subscriber.data_dir(), lab.scale.at_most(256))
            .expect("the subscriber's storage has room, and allows direct I/O")
    });
    let duration = Duration::from_millis(lab.scale.at_most(1000));
    let variants = [1, WORKERS].map(|readers| Variant::new(Receiver::Readers(readers)));
    let runs = lab.alternate(&variants, |variant| {
        let Receiver::Readers(readers) = variant.receiver else {
            unreachable!("each variant has readers");
        };
        let probe = LazyCell::force(&probe);
        lab.measured(|| probe.read(readers, duration))
    });
    let reads = |reads: &Reads| Some(reads.per_second);
    Row::new("the disk, 16 readers", Unit::ReadsPerSecond, &runs[0], &runs[1], reads)
        .against("one reader")
}

/// Apply cannot gain much more from overlapping reads than the disk does.
fn target(disk_gain: Option<f64>) -> f64 {
    disk_gain.filter(|gain| *gain < 2.7).map_or(2.0, |gain| gain * 0.75)
}
