//! Which ranks write which part. A *team* is the ranks that share a leader, and the leader keeps the part's index.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::format::hdf5::set::SetRecord;
use crate::storage::Files;

#[derive(Serialize, Deserialize)]
pub(super) struct Teams {
    /// The rank that leads each part. Rank 0 leads part 0.
    pub leaders: Vec<usize>,
    /// The part that each rank prefers for its chunks.
    pub homes: Vec<u32>,
}

impl Teams {
    /// Forms the teams of the ranks on these `hosts`, for a new set of `files` or a set that has `found` parts.
    pub fn new(hosts: &[u64], files: Files, found: Option<u32>) -> Self {
        let ranks = hosts.len();
        let mut numbers = HashMap::new();
        let mut leaders = Vec::new();
        let number = |(rank, host): (usize, &u64)| {
            *numbers.entry(*host).or_insert_with(|| {
                leaders.push(rank);
                leaders.len() as u32 - 1
            })
        };
        let homes = hosts.iter().enumerate().map(number).collect();
        let wanted = match files {
            Files::Count(count) => ranks.min(count as usize),
            Files::Node => leaders.len(),
            Files::Rank => ranks,
        };
        let parts = found.map_or(wanted.min(SetRecord::MOST_PARTS as usize), |found| found as usize);
        if parts == leaders.len() {
            return Self { leaders, homes };
        }
        // Each rank starts or shares a run of parts, and each part a run of ranks.
        let (leaders, homes) = match parts <= ranks {
            true => (
                (0..parts).map(|part| (part * ranks).div_ceil(parts)).collect(),
                (0..ranks).map(|rank| (rank * parts / ranks) as u32).collect(),
            ),
            false => (
                (0..parts).map(|part| part * ranks / parts).collect(),
                (0..ranks).map(|rank| (rank * parts).div_ceil(ranks) as u32).collect(),
            ),
        };
        Self { leaders, homes }
    }

    pub fn parts(&self) -> u32 {
        self.leaders.len() as u32
    }

    /// Returns the rank that leads `part`. The number after the last part stands for the main file.
    pub fn leader_of(&self, part: u32) -> usize {
        self.leaders.get(part as usize).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_leader_is_the_first_rank_of_its_team() {
        for (ranks, parts) in (1..20).flat_map(|ranks| (1..20).map(move |parts| (ranks, parts))) {
            let teams = Teams::new(&vec![7; ranks], Files::Rank, Some(parts));
            assert_eq!((teams.parts(), teams.leaders[0]), (parts, 0));
            let leader = |rank: usize| teams.leader_of(teams.homes[rank]);
            assert!(teams.homes.iter().all(|&home| home < parts));
            assert!((0..ranks).all(|rank| leader(rank) <= rank && leader(leader(rank)) == leader(rank)));
            assert!(teams.leaders.iter().all(|&rank| leader(rank) == rank));
        }
    }

    #[test]
    fn hosts_share_no_part_even_if_their_ranks_alternate() {
        let teams = Teams::new(&[5, 9, 5, 9, 3], Files::Node, None);
        assert_eq!((teams.leaders, teams.homes), (vec![0, 1, 4], vec![0, 1, 0, 1, 2]));
    }
}
