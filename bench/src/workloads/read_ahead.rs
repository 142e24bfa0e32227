//! What reading ahead costs where no page comes from the disk.

use super::backlogs::{self, drain, time};
use crate::backlog::Recipe;
use crate::lab::Lab;
use crate::report::Row;
use crate::variant::Variant;

/// A run starts with empty buffers, so each page comes from the kernel's cache at least once.
pub fn cached(lab: &Lab) -> Vec<Row> {
    let updates = backlogs::scattered_updates(lab.scale, lab.scale.of(300_000));
    let few_buffers =
        Recipe { subscriber_settings: vec![("shared_buffers", "32MB")], ..updates.clone() };
    let pgbench = backlogs::pgbench(lab.scale, 10, lab.scale.of(60_000));
    let ours = || Variant::workers(4);
    vec![
        cost(lab, "scattered updates", updates, ours()),
        cost(lab, "scattered updates, 32MB of buffers", few_buffers, ours().tagged("32mb")),
        cost(lab, "pgbench, single commits", pgbench, ours().ungrouped()),
    ]
}

fn cost(lab: &Lab, case: &str, recipe: Recipe, variant: Variant) -> Row {
    let variants = [variant.clone().without_read_ahead(), variant];
    let runs = drain(lab, recipe, &variants.map(Variant::alone));
    time(case, &runs[0], &runs[1]).against("off").target(0.97)
}
