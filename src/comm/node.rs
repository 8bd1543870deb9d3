//! What a rank shares with the others on its machine.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use rustix::thread::{CpuSet, sched_getaffinity};

use super::Communicator;
use crate::error::Result;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Node {
    /// This rank's number among the ranks on its machine.
    pub local_rank: usize,
    /// The number of threads that this rank may run without taking another rank's cores.
    pub threads: usize,
    /// The alignment of the ranks' ranges in a file. Network file systems cache whole pages, so ranks on
    /// different machines must not write to the same page.
    pub alignment: u64,
}

/// Returns a number that tells this host from all others, and is never 0. Containers on different machines
/// may have the same host name, so the kernel's random boot identifier counts too.
pub(crate) fn host_id() -> u64 {
    static ID: LazyLock<u64> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        rustix::system::uname().nodename().hash(&mut hasher);
        std::fs::read("/proc/sys/kernel/random/boot_id").ok().hash(&mut hasher);
        hasher.finish().max(1)
    });
    *ID
}

impl Node {
    pub fn spans_machines(&self) -> bool {
        self.alignment > 1
    }

    pub fn survey(comm: &Communicator) -> Result<Self> {
        let host = host_id();
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let ranks = comm.share("starting", Ok((host, cores.clone(), rustix::param::page_size() as u64)))?;

        let here = || ranks.iter().enumerate().filter(|(_, other)| other.0 == host);
        let rivals = here().filter(|(_, other)| other.1.iter().any(|core| cores.contains(core))).count();
        // This count respects a container's CPU quota as well as the affinity.
        let available = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            local_rank: here().filter(|(rank, _)| *rank < comm.rank()).count(),
            threads: (available / rivals.max(1)).max(1),
            alignment: if here().count() == ranks.len() {
                1
            } else {
                ranks.iter().map(|rank| rank.2).fold(1, u64::max)
            },
        })
    }
}
