//! The servers that all workloads share, and the order in which variants run on them.

use std::fmt::Display;
use std::str::FromStr;
use std::thread;

use crate::profiler::Profiler;
use crate::server::Server;
use crate::variant::Variant;

/// A factor on the default sizes.
#[derive(Clone, Copy)]
pub struct Scale(f64);

impl Scale {
    pub fn of(self, default: u64) -> u64 {
        (default as f64 * self.0).ceil() as u64
    }

    /// For a size that a workload's definition fixes. Only a trial run makes it smaller.
    pub fn at_most(self, default: u64) -> u64 {
        self.of(default).min(default)
    }

    pub fn is_trial(self) -> bool {
        self.0 < 1.0
    }
}

impl FromStr for Scale {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let factor = text.parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 0.0);
        factor.map(Self).ok_or("expected a number above zero")
    }
}

pub enum Plan {
    Repeat(u32),
    Profile(Profiler),
}

pub struct Lab {
    pub subscriber: Server,
    pub publisher: Server,
    pub scale: Scale,
    plan: Plan,
}

impl Lab {
    pub fn start(scale: Scale, plan: Plan) -> Self {
        let (publisher, subscriber) = (Server::start("publisher"), Server::start("subscriber"));
        Self { subscriber, publisher, scale, plan }
    }

    pub fn profiler(&self) -> Option<&Profiler> {
        match &self.plan {
            Plan::Repeat(_) => None,
            Plan::Profile(profiler) => Some(profiler),
        }
    }

    /// Runs the part that counts, under the profiler if there is one.
    pub fn measured<T>(&self, body: impl FnOnce() -> T) -> T {
        match self.profiler() {
            Some(profiler) => profiler.around(&self.publisher, &self.subscriber, body),
            None => body(),
        }
    }

    /// Runs all variants in turn, again and again, and returns the outcomes of each.
    ///
    /// Every other round goes backwards, so that drift in the machine falls on all alike. The first
    /// variant is the baseline, and is spared the first run on fresh files.
    pub fn alternate<T: Display>(
        &self,
        variants: &[Variant],
        mut run: impl FnMut(&Variant) -> T,
    ) -> Vec<Vec<T>> {
        let mut outcomes: Vec<Vec<T>> = variants.iter().map(|_| Vec::new()).collect();
        let mut order: Vec<usize> = (0..variants.len()).collect();
        let rounds = match &self.plan {
            Plan::Repeat(rounds) => *rounds,
            Plan::Profile(profiler) => {
                order.retain(|&index| profiler.wants(&variants[index]));
                1
            }
        };
        for _ in 0..rounds {
            order.reverse();
            for &index in &order {
                let outcome = run(&variants[index]);
                eprintln!("  {:<32} {outcome}", variants[index].name());
                outcomes[index].push(outcome);
            }
        }
        outcomes
    }

    /// What a reader needs to know to repeat the figures.
    pub fn conditions(&self) -> String {
        let version = self.subscriber.query("SELECT split_part(version(), ' ', 2)");
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let processor = crate::usage::processor().unwrap_or_else(|| "an unknown processor".into());
        let repeats = match self.plan {
            Plan::Repeat(repeats) => repeats,
            Plan::Profile(_) => 1,
        };
        format!(
            "PostgreSQL {version}, {cores} cores of {processor}, `--scale {} --repeats {repeats}`",
            self.scale.0
        )
    }
}
