//! The demo and the benchmarks. `docs/performance.md` describes the method.

mod backlog;
mod check;
mod copy;
mod demo;
mod disk;
mod lab;
mod listener;
mod live;
mod neighbours;
mod profiler;
mod replay;
mod report;
mod schema;
mod server;
mod sink;
mod throttle;
mod usage;
mod variant;
mod wire;
mod workloads;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::slice;
use std::time::Instant;

use clap::{Parser, Subcommand};

use lab::{Lab, Plan, Scale};
use profiler::Profiler;
use report::{Results, Section};

/// Compares parallel_apply with stock apply, on throwaway servers.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Multiplies the size of each backlog and the length of each timed run
    #[arg(long, global = true, default_value = "1")]
    scale: Scale,
}

#[derive(Subcommand)]
enum Action {
    /// Copies one table and drains one backlog, with and without parallel_apply
    Demo,
    /// Lists the workloads
    List,
    /// Measures workloads, and writes a table and plots to target/bench
    Run {
        /// Names, or their first parts such as "bulk"; all by default
        workloads: Vec<String>,
        /// How often to run each variant
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
        repeats: u32,
        /// Runs the workloads that docs/performance.md quotes, besides any that are named, and
        /// replaces all of its figures, or those of one section
        #[arg(long, require_equals = true, value_name = "SECTION")]
        write_docs: Option<Option<Section>>,
    },
    /// Runs one variant of a workload once, under a profiler
    Profile {
        workload: String,
        /// As `run` prints it, such as "stock" or "4w+batch"
        variant: String,
        /// Runs beside the measured part and then gets SIGINT; without it, waits for Enter instead
        #[arg(last = true)]
        command: Vec<String>,
    },
}

fn main() -> ExitCode {
    let Arguments { action, scale } = Arguments::parse();
    match perform(action, scale) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn perform(action: Action, scale: Scale) -> Result<(), Box<dyn Error>> {
    match action {
        Action::Demo => demo::run(scale),
        Action::List => {
            for workload in workloads::ALL {
                println!("{:<22} {}", workload.name, workload.summary);
            }
        }
        Action::Run { workloads, repeats, write_docs } => {
            let sections = match &write_docs {
                Some(None) => Section::ALL,
                Some(section) => section.as_slice(),
                None => &[],
            };
            measure(&workloads, scale, repeats, sections)?;
        }
        Action::Profile { workload, variant, command } => {
            let selected = workloads::select(slice::from_ref(&workload), |_| false)?;
            let named = selected.into_iter().find(|one| one.name == workload);
            let workload = named.ok_or("profile takes one workload, by its full name")?;
            let lab = Lab::start(scale, Plan::Profile(Profiler::new(variant, command)));
            (workload.run)(&lab);
            lab.profiler().map_or(Ok(()), Profiler::confirm_ran)?;
        }
    }
    Ok(())
}

fn measure(
    names: &[String],
    scale: Scale,
    repeats: u32,
    sections: &[Section],
) -> Result<(), Box<dyn Error>> {
    let write_docs = !sections.is_empty();
    let selected = workloads::select(names, |name| {
        if write_docs {
            sections.iter().any(|section| section.needs(name))
        } else {
            names.is_empty()
        }
    })?;
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().ok_or("no workspace")?;
    let output = root.join("target/bench");
    let lab = Lab::start(scale, Plan::Repeat(repeats));
    let mut results = Results::new(lab.conditions());
    for workload in selected {
        eprintln!("{}: {}", workload.name, workload.summary);
        let start = Instant::now();
        results.add(workload.name, (workload.run)(&lab));
        eprintln!("  done in {:.0} s", start.elapsed().as_secs_f64());
        // After each workload, so that a failure or Ctrl-C loses only the one under way.
        report::write_all(&results, &output)?;
    }
    println!("\n{results}\nThis table, the plots and every sample are in {}", output.display());
    if write_docs {
        report::manual::write(&results, sections, &root.join("docs"))?;
    }
    Ok(())
}
