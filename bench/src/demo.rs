//! One backlog, drained by stock apply and by the extension.

use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::backlog::Backlog;
use crate::lab::{Lab, Plan, Scale};
use crate::server::Server;
use crate::variant::Variant;
use crate::workloads::backlogs;

/// The harness removes the servers when this process ends, however it does.
pub fn run(scale: Scale) {
    let (lab, stock) = step("Starting a publisher and two subscribers", || {
        (Lab::start(scale, Plan::Repeat(1)), Server::start("stock-subscriber"))
    });
    let recipe = backlogs::pgbench(scale, 10, scale.of(backlogs::TRANSACTIONS));
    let writing = format!("Writing {} pgbench transactions", HumanCount(recipe.transactions));
    let backlog =
        step(&writing, || Backlog::for_subscribers(&lab, vec![&stock, &lab.subscriber], recipe));

    let runs = [
        ("stock apply", &stock, Variant::stock()),
        ("parallel_apply, 4 workers", &lab.subscriber, Variant::workers(4)),
        ("  and batch_sends", &lab.subscriber, Variant::workers(4).batched()),
    ];
    let style = ProgressStyle::with_template("{prefix:26} {bar:40} {percent:>3}% {elapsed}")
        .expect("the template is valid");
    let drains = runs.map(|(label, server, variant)| {
        let bar = ProgressBar::no_length().with_style(style.clone()).with_prefix(label);
        (label, backlog.drain_into(server, &variant, &bar))
    });

    println!("\nAfter each run, the subscriber's tables were equal to the publisher's.\n");
    let baseline = drains[0].1.seconds;
    for (label, drain) in drains {
        println!(
            "{label:<26} {:6.2} s {:>9} transactions/s {:5.1}x",
            drain.seconds,
            HumanCount(drain.per_second as u64).to_string(),
            baseline / drain.seconds
        );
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
