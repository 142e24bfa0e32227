//! The CPU time and the memory of a subscriber's apply processes, where there is a `/proc`.

use std::fs;
use std::path::PathBuf;

use pg_test::Session;

/// Linux reports CPU time in these units, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

fn apply_processes(subscriber: &mut Session) -> Vec<String> {
    subscriber.rows(
        "SELECT pid FROM pg_stat_activity
         WHERE backend_type ~ '^(logical replication|parallel_apply) '",
    )
}

/// The CPU seconds of the apply processes that are running, and of all processes that have exited.
///
/// Between two readings only apply processes should exit.
pub fn cpu_seconds(postmaster: u32, subscriber: &mut Session) -> Option<f64> {
    let running = apply_processes(subscriber);
    let own: u64 = running.iter().filter_map(|pid| ticks(pid)).map(|[own, _]| own).sum();
    let [_, exited] = ticks(&postmaster.to_string())?;
    Some((own + exited) as f64 / TICKS_PER_SECOND)
}

/// Ends a session, and waits until its CPU time is among that of the processes that have exited.
pub fn close(mut session: Session) {
    let process = PathBuf::from(format!("/proc/{}", session.pid()));
    drop(session);
    pg_test::wait_until("a backend to exit", || !process.exists());
}

/// The user and system time of a process, and that of the children that it has waited for.
fn ticks(pid: &str) -> Option<[u64; 2]> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, after_name) = stat.rsplit_once(") ")?;
    let mut times = after_name.split(' ').skip(11).map(|field| field.parse::<u64>().ok());
    let mut pair = || Some(times.next()?? + times.next()??);
    Some([pair()?, pair()?])
}

/// Private memory and dynamic shared memory. The buffer pool is the server's, and is left out.
pub fn megabytes(subscriber: &mut Session) -> Option<f64> {
    megabytes_of(&apply_processes(subscriber))
}

/// The same, of the processes that copy tables.
pub fn copy_megabytes(subscriber: &mut Session) -> Option<f64> {
    // Before 17, a table sync worker has the apply worker's `backend_type`.
    megabytes_of(&subscriber.rows(
        "SELECT pid FROM pg_stat_subscription WHERE relid IS NOT NULL
         UNION SELECT pid FROM pg_stat_activity WHERE backend_type = 'parallel_apply copy worker'",
    ))
}

fn megabytes_of(running: &[String]) -> Option<f64> {
    let maps =
        running.iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/smaps")).ok());
    maps.map(|maps| kilobytes(&maps) as f64 / 1024.0).reduce(|sum, more| sum + more)
}

fn kilobytes(maps: &str) -> u64 {
    let (mut total, mut is_dynamic_shared) = (0, false);
    for line in maps.lines() {
        let mut words = line.split_whitespace();
        match words.next() {
            Some("Anonymous:") => {}
            Some("Pss:") if is_dynamic_shared => {}
            Some(range) if !range.ends_with(':') => {
                is_dynamic_shared = line.contains("/dev/shm/PostgreSQL.");
                continue;
            }
            _ => continue,
        }
        total += words.next().and_then(|size| size.parse().ok()).unwrap_or(0);
    }
    total
}

/// The sum of the most that each running process has had resident, shared memory included.
///
/// Unlike samples, it misses no short peak.
pub fn high_water_megabytes(subscriber: &mut Session) -> Option<f64> {
    let high_water = |pid: &String| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let size = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(size.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
    };
    apply_processes(subscriber).iter().filter_map(high_water).reduce(|sum, more| sum + more)
}

pub fn processor() -> Option<String> {
    let info = fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = info.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(": ")?.1.to_owned())
}
