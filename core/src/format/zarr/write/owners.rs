//! Decides, on rank 0, which rank writes which shard.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::error::Result;

/// A dataset's number, and the number of one of its shards.
pub(super) type ShardId = (usize, u64);

/// The number of chunks and bytes that a rank has for one shard in one batch.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Claim {
    pub chunks: u64,
    pub bytes: u64,
}

pub(super) type Claims = BTreeMap<ShardId, Claim>;

/// The earlier version of a shard, from which a new version takes the chunks that are not written again. This
/// information travels over MPI, because a rank that looked for the file could be misled by its host's
/// caches.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Earlier {
    None,
    /// The new version's owner has also written the earlier one, and knows all about it.
    OfOwner,
    /// Rank 0 has found the earlier version in the store.
    InStore {
        size: u64,
    },
}

/// The version of a shard that is written during one epoch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Version {
    pub owner: usize,
    /// The name of the shard's file in the staging directory.
    pub serial: u64,
    pub earlier: Earlier,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ShardAssignment {
    /// The version of each shard that any rank has claimed, and whether this assignment has opened it.
    pub versions: BTreeMap<ShardId, (Version, bool)>,
    /// For each batch, the number of exchanges that it takes for the chunks to reach their owners.
    pub exchanges: Vec<u64>,
}

pub(super) struct Owners {
    open: HashMap<ShardId, Version>,
    /// The owners of the shards that a later epoch can write again. A rank keeps such a shard, since no other
    /// rank knows what the shard holds.
    lasting: HashMap<ShardId, usize>,
    /// The number of shards that each rank has been given.
    loads: HashMap<usize, u64>,
    last_serial: u64,
}

impl Owners {
    pub fn new() -> Self {
        // Serials start at a unique number, since no host can have cached anything about a name that no
        // earlier job has used.
        let last_serial = crate::system::unique_number() / 2;
        Self { open: HashMap::new(), lasting: HashMap::new(), loads: HashMap::new(), last_serial }
    }

    /// Gives every claimed shard an owner. `ranks` holds the claims of each rank's batches. No owner is to
    /// receive much more than `most` bytes in one exchange. `find` looks in the store for a shard that has no
    /// owner yet.
    pub fn assign(
        &mut self,
        ranks: &[Vec<Claims>],
        most: u64,
        find: impl Fn(ShardId) -> Result<Earlier>,
    ) -> Result<ShardAssignment> {
        let mut holders = BTreeMap::<ShardId, BTreeMap<usize, u64>>::new();
        for (rank, batches) in ranks.iter().enumerate() {
            for (shard, claim) in batches.iter().flatten() {
                *holders.entry(*shard).or_default().entry(rank).or_default() += claim.chunks;
            }
        }
        let version = |(shard, holders)| match self.open.get(&shard) {
            Some(open) => Ok((shard, (*open, false))),
            None => Ok((shard, (self.begin(shard, holders, &find)?, true))),
        };
        let versions: BTreeMap<_, _> = holders.into_iter().map(version).collect::<Result<_>>()?;
        let exchanges = |batch: usize| {
            let mut arriving = HashMap::<usize, u64>::new();
            for (rank, batches) in ranks.iter().enumerate() {
                for (shard, claim) in batches.get(batch).into_iter().flatten() {
                    let owner = versions[shard].0.owner;
                    if owner != rank {
                        *arriving.entry(owner).or_default() += claim.bytes;
                    }
                }
            }
            arriving.into_values().max().map_or(0, |bytes| bytes.div_ceil(most).max(1))
        };
        let exchanges = (0..ranks.iter().map(Vec::len).max().unwrap_or(0)).map(exchanges).collect();
        Ok(ShardAssignment { versions, exchanges })
    }

    /// Opens a new version of a shard. A shard without an owner goes to the rank that has most of its chunks,
    /// so that as little as possible has to be sent.
    fn begin(
        &mut self,
        shard: ShardId,
        holders: BTreeMap<usize, u64>,
        find: impl Fn(ShardId) -> Result<Earlier>,
    ) -> Result<Version> {
        let load = |rank: usize| self.loads.get(&rank).copied().unwrap_or(0);
        let best = holders.into_iter().min_by_key(|&(rank, chunks)| (std::cmp::Reverse(chunks), load(rank)));
        let (owner, earlier) = match self.lasting.get(&shard) {
            Some(&owner) => (owner, Earlier::OfOwner),
            None => (best.map_or(0, |(rank, _)| rank), find(shard)?),
        };
        *self.loads.entry(owner).or_default() += 1;
        self.last_serial += 1;
        let version = Version { owner, serial: self.last_serial, earlier };
        self.open.insert(shard, version);
        Ok(version)
    }

    /// Ends an epoch. A shard keeps its owner only if `lasts` says that later epochs write to the same shards
    /// of its dataset.
    pub fn seal(&mut self, lasts: impl Fn(usize) -> bool) {
        let lasting = self.open.drain().filter(|(shard, _)| lasts(shard.0));
        self.lasting.extend(lasting.map(|(shard, version)| (shard, version.owner)));
    }

    /// Frees all shards from their owners. Everything must be committed.
    pub fn forget(&mut self) {
        self.lasting.clear();
    }
}
