//! What a rank shares with the others on its machine.

use std::sync::LazyLock;

use rustix::thread::{CpuSet, sched_getaffinity};

use super::Communicator;
use super::collectives::hash;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// This rank's number among the ranks on its machine.
    pub local_rank: usize,
    /// The number of ranks on this rank's machine.
    pub local_ranks: usize,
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
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").ok();
        hash((rustix::system::uname().nodename(), boot)).max(1)
    });
    *ID
}

impl Node {
    pub fn spans_machines(&self) -> bool {
        self.alignment > 1
    }

    /// Collective. Finds the ranks that share this rank's machine, and those that share its cores.
    pub fn survey(comm: &Communicator) -> Result<Self> {
        Self::survey_as(comm, host_id())
    }

    pub(super) fn survey_as(comm: &Communicator, host: u64) -> Result<Self> {
        // The least complement is the complement of the greatest value.
        let mine = [host as i64, !host as i64, !(rustix::param::page_size() as i64)];
        let [least_host, host_complement, page_complement] = comm.minima("starting", Ok(mine))?;
        let spans_machines = least_host != !host_complement;

        // Splitting keeps each rank from receiving the core lists of the whole job. Several hosts may get one
        // color, so the hosts are compared as well.
        let part = if spans_machines { comm.split(host as u16)? } else { None };
        let near = part.as_deref().unwrap_or(comm);
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let ranks = near.share("starting", Ok((host, cores.clone())))?;

        let here = || ranks.iter().enumerate().filter(|(_, other)| other.0 == host);
        let rivals = here().filter(|(_, other)| other.1.iter().any(|core| cores.contains(core))).count();
        // This count respects a container's CPU quota as well as the affinity.
        let available = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            local_rank: here().filter(|(rank, _)| *rank < near.rank()).count(),
            local_ranks: here().count(),
            threads: (available / rivals.max(1)).max(1),
            alignment: if spans_machines { !page_complement as u64 } else { 1 },
        })
    }
}
