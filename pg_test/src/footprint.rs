//! What a server process holds, as Linux reports it.

use std::fs;

/// The memory and the files of one process.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Resident memory that is neither shared nor a file's.
    pub private_kb: u64,
    /// The most private memory that it is known to have had. Shared pages that it first touched
    /// after its peak make this too low, so take it often.
    pub peak_kb: u64,
    /// Open file descriptors, other than those of tables, indexes and WAL, which PostgreSQL caches.
    pub files: usize,
}

impl Footprint {
    /// Measures `pid`, unless it has exited.
    pub fn of(pid: u32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let kb = |field: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(field))?;
            line.trim_end_matches("kB").trim().parse::<u64>().ok()
        };
        let (private_kb, shared_kb) = (kb("RssAnon:")?, kb("RssFile:")? + kb("RssShmem:")?);
        let peak_kb = private_kb.max(kb("VmHWM:")?.saturating_sub(shared_kb));

        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?;
        let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        let files = targets.filter(|target| {
            let has = |directory| target.iter().any(|part| part == directory);
            has("pgsql_tmp") || !(has("base") || has("global") || has("pg_wal"))
        });
        Some(Self { private_kb, peak_kb, files: files.count() })
    }
}
