//! Which rank writes which shard. Rank 0 decides that.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

/// A dataset, and the number of one of its shards.
pub(super) type ShardId = (usize, u64);

/// What a rank has for one shard, in one batch.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Claim {
    pub chunks: u64,
    pub bytes: u64,
}

pub(super) type Claims = BTreeMap<ShardId, Claim>;

/// What a shard is between two checkpoints.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Version {
    pub owner: usize,
    /// The name of its file while that is staged.
    pub serial: u64,
    /// That of the version before, unless that is known to be committed.
    pub earlier: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    /// Of each shard that any rank has claimed, and whether it has only now been opened.
    pub versions: BTreeMap<ShardId, (Version, bool)>,
    /// For each batch, the exchanges in which its chunks reach their owners.
    pub exchanges: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Owners {
    open: HashMap<ShardId, Version>,
    /// With the checkpoint that has ended each. Its owner keeps the shard until that is committed, since
    /// no other rank knows when the file is whole.
    sealed: HashMap<ShardId, (Version, u64)>,
    /// How many shards each rank has been given.
    loads: HashMap<usize, u64>,
    serials: u64,
}

impl Owners {
    /// `ranks` has the claims of each rank's batches. No owner is to get much over `most` bytes at once.
    pub fn assign(&mut self, ranks: &[Vec<Claims>], most: u64) -> Assignment {
        let mut holders = BTreeMap::<ShardId, BTreeMap<usize, u64>>::new();
        for (rank, batches) in ranks.iter().enumerate() {
            for (shard, claim) in batches.iter().flatten() {
                *holders.entry(*shard).or_default().entry(rank).or_default() += claim.chunks;
            }
        }
        let version = |(shard, holders)| match self.open.get(&shard) {
            Some(open) => (shard, (*open, false)),
            None => (shard, (self.begin(shard, holders), true)),
        };
        let versions: BTreeMap<_, _> = holders.into_iter().map(version).collect();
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
        Assignment { versions, exchanges }
    }

    /// A shard goes to the rank with most of its chunks, so that the least has to be sent.
    fn begin(&mut self, shard: ShardId, holders: BTreeMap<usize, u64>) -> Version {
        let earlier = self.sealed.get(&shard).map(|sealed| sealed.0);
        let load = |rank: usize| self.loads.get(&rank).copied().unwrap_or(0);
        let best = holders.into_iter().min_by_key(|&(rank, chunks)| (std::cmp::Reverse(chunks), load(rank)));
        let owner = earlier.map(|earlier| earlier.owner).or(best.map(|best| best.0)).unwrap_or(0);
        *self.loads.entry(owner).or_default() += 1;
        self.serials += 1;
        let version = Version { owner, serial: self.serials, earlier: earlier.map(|earlier| earlier.serial) };
        self.open.insert(shard, version);
        version
    }

    /// Ends checkpoint `number`. Only the datasets that `last` have the same shards after it.
    pub fn seal(&mut self, number: u64, committed: u64, lasts: impl Fn(usize) -> bool) {
        self.sealed.retain(|_, sealed| sealed.1 > committed);
        let lasting = self.open.drain().filter(|(shard, _)| lasts(shard.0));
        self.sealed.extend(lasting.map(|(shard, version)| (shard, (version, number))));
    }
}
