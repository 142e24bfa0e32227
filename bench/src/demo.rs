//! One table and one backlog, copied and drained by stock PostgreSQL and by the extension.

use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use pg_test::Session;

use crate::backlog::Backlog;
use crate::copy::Original;
use crate::lab::{Lab, Plan, Scale};
use crate::server::Server;
use crate::variant::Variant;
use crate::workloads::{backlogs, copies};

const ROWS: u64 = 1_500_000;

/// Each gives the rows so far, the rows expected, and what is going on.
const STOCK_PROGRESS: &str = "SELECT tuples_processed, NULL, 'copying' FROM pg_stat_progress_copy";
const OUR_PROGRESS: &str = "
    SELECT rows_copied, rows_estimated,
           concat(sync_state, ', copy workers: ' || nullif(copy_workers, 0))
    FROM parallel_apply.tables";

/// The harness removes the servers when this process ends, however it does.
pub fn run(scale: Scale) {
    let (lab, stock) = step("Starting a publisher and two subscribers", || {
        (Lab::start(scale, Plan::Repeat(1)), Server::start("stock-subscriber"))
    });
    copy(&lab, &stock);
    println!();
    catch_up(&lab, &stock);
}

fn copy(lab: &Lab, stock: &Server) {
    let rows = lab.scale.of(ROWS);
    let writing = format!("Writing {} rows into a table with three indexes", HumanCount(rows));
    let original = step(&writing, || {
        Original::for_subscribers(
            lab,
            vec![stock, &lab.subscriber],
            copies::indexed_purchases(rows),
        )
    });

    let runs = [
        ("stock copy", stock, Variant::stock(), STOCK_PROGRESS),
        ("parallel_apply, 4 workers", &lab.subscriber, Variant::workers(4), OUR_PROGRESS),
    ];
    let outcomes = runs.map(|(label, server, variant, progress)| {
        let bar = bar(label);
        let copied = original.copy_into(server, &variant, |subscriber| {
            if bar.length().is_none() {
                bar.reset_elapsed();
                bar.set_length(rows);
            }
            show(subscriber, progress, &bar);
        });
        // The checks have taken time since.
        bar.with_elapsed(Duration::from_secs_f64(copied.seconds)).finish_with_message("ready");
        (label, copied.seconds, rows as f64 / copied.seconds)
    });
    compare(&outcomes, "rows/s");
}

fn show(subscriber: &mut Session, progress: &str, bar: &ProgressBar) {
    let row = subscriber.query(progress);
    let [copied, expected, state] = row.split('|').collect::<Vec<_>>()[..] else { return };
    if let Ok(expected) = expected.parse() {
        bar.set_length(expected);
    }
    if let Ok(copied) = copied.parse() {
        bar.set_position(copied);
    }
    bar.set_message(state.to_owned());
}

fn catch_up(lab: &Lab, stock: &Server) {
    let scale = lab.scale;
    let recipe = backlogs::pgbench(scale, 10, scale.of(backlogs::TRANSACTIONS));
    let writing = format!("Writing {} pgbench transactions", HumanCount(recipe.transactions));
    let backlog =
        step(&writing, || Backlog::for_subscribers(lab, vec![stock, &lab.subscriber], recipe));

    let runs = [
        ("stock apply", stock, Variant::stock()),
        ("parallel_apply, 4 workers", &lab.subscriber, Variant::workers(4)),
        ("  and batch_sends", &lab.subscriber, Variant::workers(4).batched()),
    ];
    let outcomes = runs.map(|(label, server, variant)| {
        let drain = backlog.drain_into(server, &variant, &bar(label));
        (label, drain.seconds, drain.per_second)
    });
    compare(&outcomes, "transactions/s");
}

fn bar(label: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:26} {bar:40} {percent:>3}% {elapsed} {msg}")
        .expect("the template is valid");
    ProgressBar::no_length().with_style(style).with_prefix(label)
}

/// Each outcome has a label, a time and a rate. The first is the baseline.
fn compare(outcomes: &[(&str, f64, f64)], unit: &str) {
    println!("\nAfter each run, the subscriber's tables were equal to the publisher's.\n");
    let (_, baseline, _) = outcomes[0];
    for (label, seconds, rate) in outcomes {
        let rate = HumanCount(*rate as u64).to_string();
        println!("{label:<26} {seconds:6.2} s {rate:>9} {unit:<14} {:5.1}x", baseline / seconds);
    }
}

fn step<T>(message: &str, work: impl FnOnce() -> T) -> T {
    let spinner = ProgressBar::new_spinner().with_message(message.to_owned());
    spinner.enable_steady_tick(Duration::from_millis(100));
    let result = work();
    spinner.finish_and_clear();
    println!("{message}: done");
    result
}
