//! The host memory that a rank may take besides its working memory.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// By default, the ranks of a host together take at most one part in this many of its free memory.
const PARTS_OF_FREE_MEMORY: u64 = 4;

/// A rank's budget of host memory for bytes that wait: compressed chunks for storage, and partial chunks for
/// the rest of their elements.
pub struct HostBudget {
    /// The limit that the user has set. Without one, the limit follows the memory that is free.
    limit: Option<u64>,
    /// The limit that holds in place of `limit` for now, or `u64::MAX` if there is none.
    overriding: AtomicU64,
    ranks_on_host: u64,
    claimed: AtomicU64,
}

/// A part of a [`HostBudget`], which goes back when the claim is dropped.
pub struct Claim {
    budget: Arc<HostBudget>,
    bytes: u64,
}

impl HostBudget {
    pub fn new(limit: Option<u64>, ranks_on_host: usize) -> Arc<Self> {
        let ranks_on_host = ranks_on_host.max(1) as u64;
        Arc::new(Self {
            limit,
            overriding: AtomicU64::new(u64::MAX),
            ranks_on_host,
            claimed: AtomicU64::new(0),
        })
    }

    /// Gives later claims another limit, or with None the budget's own again.
    pub fn override_limit(&self, limit: Option<u64>) {
        self.overriding.store(limit.map_or(u64::MAX, |limit| limit.min(u64::MAX - 1)), Ordering::Relaxed);
    }

    /// Returns the most that the claims may add up to now. The solver's own use of memory changes, so the
    /// default is worked out afresh for each claim.
    pub fn limit(&self) -> u64 {
        let overriding = Some(self.overriding.load(Ordering::Relaxed)).filter(|&limit| limit != u64::MAX);
        overriding.or(self.limit).unwrap_or_else(|| {
            let without_ours = free_bytes(Path::new("/")) / self.ranks_on_host + self.claimed();
            without_ours / PARTS_OF_FREE_MEMORY
        })
    }

    pub fn claimed(&self) -> u64 {
        self.claimed.load(Ordering::Relaxed)
    }

    /// Claims `bytes`, unless that would exceed the budget.
    pub fn claim(self: &Arc<Self>, bytes: u64) -> Option<Claim> {
        let limit = self.limit();
        let add = |claimed: u64| claimed.checked_add(bytes).filter(|&sum| sum <= limit);
        self.claimed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(Claim { budget: self.clone(), bytes })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.budget.claimed.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// The names that one version of the memory cgroup uses.
struct CgroupFiles {
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// The entries of `memory.stat` for the page cache, which the kernel gives up when memory is needed.
    cache: [&'static str; 2],
}

const VERSION_1: CgroupFiles = CgroupFiles {
    mount: "sys/fs/cgroup/memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};

const VERSION_2: CgroupFiles = CgroupFiles {
    mount: "sys/fs/cgroup",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    cache: ["active_file", "inactive_file"],
};

fn text_of(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// Returns the number after `key` in a table that has a key and a number on each line.
fn entry(table: &str, key: &str) -> Option<u64> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|&word| word == key).and_then(|_| words.next()?.parse().ok())
    })
}

impl CgroupFiles {
    /// Returns the memory that the cgroup in `folder` can still take, if it has a limit.
    fn free_bytes(&self, folder: &Path) -> Option<u64> {
        let number = |name: &str| text_of(&folder.join(name)).trim().parse::<u64>().ok();
        let limit = self.limits.iter().filter_map(|name| number(name)).min()?;
        let table = text_of(&folder.join("memory.stat"));
        let cache: u64 = self.cache.iter().filter_map(|key| entry(&table, key)).sum();
        Some(limit.saturating_sub(number(self.usage)?.saturating_sub(cache)))
    }
}

/// Returns the least memory that is free on the host, in this process's cgroup, or in any cgroup above that.
/// Slurm sets its limit on the job, which lies some levels above a task. `root` is the file system's root.
fn free_bytes(root: &Path) -> u64 {
    let mut free = entry(&text_of(&root.join("proc/meminfo")), "MemAvailable:").unwrap_or(0) << 10;
    for line in text_of(&root.join("proc/self/cgroup")).lines() {
        let (files, cgroup) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", cgroup] => (VERSION_2, cgroup),
            [_, controllers, cgroup] if controllers.split(',').any(|name| name == "memory") => {
                (VERSION_1, cgroup)
            }
            _ => continue,
        };
        let folders = Path::new(cgroup.trim_start_matches('/')).ancestors();
        free = folders
            .filter_map(|folder| files.free_bytes(&root.join(files.mount).join(folder)))
            .fold(free, u64::min);
    }
    free
}

#[cfg(test)]
mod tests {
    use super::*;

    fn free_with(files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("proc/meminfo", "MemFree: 1 kB\nMemAvailable:   1000 kB\n")].iter().chain(files)
        {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        free_bytes(root.path())
    }

    #[test]
    fn the_tightest_limit_above_the_process_counts() {
        assert_eq!(free_with(&[]), 1_024_000);
        let version_2 = [
            ("proc/self/cgroup", "0::/job_7/step_0/task_3\n"),
            ("sys/fs/cgroup/job_7/step_0/task_3/memory.max", "max\n"),
            ("sys/fs/cgroup/job_7/step_0/task_3/memory.current", "100\n"),
            ("sys/fs/cgroup/job_7/memory.max", "9000\n"),
            ("sys/fs/cgroup/job_7/memory.current", "8000\n"),
            (
                "sys/fs/cgroup/job_7/memory.stat",
                "anon 5000\ninactive_file 2000\nactive_file 500\nshmem 500\n",
            ),
        ];
        assert_eq!(free_with(&version_2), 3500);
        // In a container, the mount shows the container's own cgroup as its root.
        let version_1 = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/a\n4:memory:/docker/1f\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "8000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 300\n"),
        ];
        assert_eq!(free_with(&version_1), 1300);
    }

    #[test]
    fn claims_stay_within_the_limit_and_come_back() {
        let budget = HostBudget::new(Some(100), 8);
        let first = budget.claim(70).unwrap();
        assert!(budget.claim(31).is_none());
        drop(first);
        budget.override_limit(Some(0));
        assert!(budget.claim(1).is_none());
        budget.override_limit(None);
        assert!(budget.claim(100).is_some());
        assert!(HostBudget::new(None, 1).claim(free_bytes(Path::new("/")) / 2).is_none());
    }
}
