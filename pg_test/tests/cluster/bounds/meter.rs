//! Measures the memory of a subscription's processes.

use std::fs;
use std::time::Duration;

use pg_test::{Footprint, Node, Subscription, timeout, wait_for, wait_within};

use super::{MEMORY_LIMIT_MB, WORKERS};

pub const PROCESS_KB: u64 = 8 << 10;

/// The host, the leader and the workers of the one subscription. None may restart.
pub struct Meter<'a> {
    subscriber: &'a Node,
    pids: Vec<u32>,
    peaks_kb: Vec<u64>,
    segments_kb: u64,
}

impl<'a> Meter<'a> {
    pub fn new(subscriber: &'a Node) -> Self {
        let list = "SELECT pid FROM pg_stat_subscription
                    UNION ALL SELECT leader_pid FROM parallel_apply.status
                    UNION ALL SELECT pid FROM parallel_apply.workers";
        subscriber.wait_until(&format!("SELECT count(pid) = {WORKERS} + 2 FROM ({list}) pids"));
        let pids: Vec<_> = subscriber.rows(list).iter().map(|pid| pid.parse().unwrap()).collect();
        Self { subscriber, peaks_kb: vec![0; pids.len()], pids, segments_kb: 0 }
    }

    pub fn footprints(&self) -> Vec<Footprint> {
        self.pids.iter().map(|pid| Footprint::of(*pid).expect("apply has not restarted")).collect()
    }

    fn sample(&mut self) {
        for (footprint, peak) in self.footprints().iter().zip(&mut self.peaks_kb) {
            *peak = footprint.peak_kb.max(*peak);
        }
        self.segments_kb = self.segments_kb.max(segments_kb(self.subscriber));
    }

    /// Measures until all that the publisher has written is applied.
    pub fn watch(&mut self, subscription: &Subscription) {
        let end = subscription.publisher.query("SELECT pg_current_wal_lsn()");
        let applied =
            subscription.select(&format!("applied_lsn >= '{end}'"), "parallel_apply.status");
        let mut session = self.subscriber.session();
        wait_within(long_timeout(), "apply to catch up", || {
            self.sample();
            (session.query(&applied) == "t").then_some(()).ok_or_else(String::new)
        });
        self.sample();
    }

    /// Fails if the peaks add up to more than `memory_limit`, 8 MB a process and `exempt_kb`.
    #[track_caller]
    pub fn assert_within_limit(&self, exempt_kb: u64) {
        let allowed = self.allowed_kb() + exempt_kb;
        let used = self.peaks_kb.iter().sum::<u64>() + self.segments_kb;
        let report = format!(
            "{used} kB of {allowed} kB: host, leader and workers {:?}, segments {}",
            self.peaks_kb, self.segments_kb
        );
        eprintln!("{report}");
        assert!(used <= allowed, "{report}");
    }

    /// Waits until the processes hold no more than their limit and `exempt_kb`.
    #[track_caller]
    pub fn wait_to_shrink(&self, exempt_kb: u64) {
        wait_for("memory to be given back", || {
            let held: Vec<_> = self.footprints().iter().map(|held| held.private_kb).collect();
            let fits = held.iter().sum::<u64>() <= self.allowed_kb() + exempt_kb;
            fits.then_some(()).ok_or_else(|| format!("host, leader and workers hold {held:?} kB"))
        });
    }

    fn allowed_kb(&self) -> u64 {
        (MEMORY_LIMIT_MB << 10) + PROCESS_KB * self.pids.len() as u64
    }
}

/// All dynamic shared memory of the server, of which the queues are a part.
pub fn segments_kb(node: &Node) -> u64 {
    let segments = fs::read_dir(node.data_dir().join("pg_dynshmem")).unwrap();
    segments.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len() >> 10)).sum()
}

fn long_timeout() -> Duration {
    timeout() * super::size(1, 10)
}
