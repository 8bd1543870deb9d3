//! Decides which rank writes which shard.
//!
//! Each shard has a *registrar*, a rank that gives the shard an owner when ranks first claim it. A rank
//! remembers the owners of the shards for which it has had chunks, and hears of no other shards. A step that is
//! like the one before therefore asks no registrar.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::comm::{Communicator, from_bytes, to_bytes};
use crate::error::Result;

/// A dataset's number, and the number of one of its shards.
pub(super) type ShardId = (usize, u64);

/// The number of chunks that a rank has for each of some shards.
pub(super) type Claims = BTreeMap<ShardId, u64>;

/// The earlier version of a shard, from which a new version takes the chunks that are not written again. This
/// information travels over MPI, because a rank that looked for the file could be misled by its host's
/// caches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Earlier {
    None,
    /// The new version's owner has also written the earlier one, and knows all about it.
    OfOwner,
    /// Rank 0 has found the earlier version in the store.
    InStore {
        size: u64,
    },
}

/// What the owners depend on of a store's arrays.
pub(super) trait Shards {
    /// Returns whether the store may have a version of the shard that no rank knows of.
    fn may_be_stored(&self, shard: ShardId) -> bool;

    /// Returns the size of the shard's file in the store, if there is one. Only rank 0 calls this, since it
    /// alone changes the files that readers can see.
    fn find(&self, shard: ShardId) -> Result<Option<u64>>;
}

#[derive(Default)]
pub(super) struct Owners {
    /// The owners of the shards that this rank has claimed.
    known: HashMap<ShardId, usize>,
    /// The owners of the shards whose registrar this rank is.
    registered: HashMap<ShardId, usize>,
    /// The earlier versions of the shards that this rank owns.
    earlier: HashMap<ShardId, Earlier>,
}

/// Collective. Sends each item to the rank that it is paired with. Returns the items that have arrived, each
/// with its sender, in the order of the senders.
pub(super) fn deliver<T: Serialize + DeserializeOwned>(
    comm: &Communicator,
    items: impl IntoIterator<Item = (usize, T)>,
) -> Result<Vec<(usize, T)>> {
    let mut lists = BTreeMap::<usize, Vec<T>>::new();
    items.into_iter().for_each(|(rank, item)| lists.entry(rank).or_default().push(item));
    let mut outgoing = vec![Vec::new(); comm.size()];
    for (rank, list) in lists {
        outgoing[rank] = to_bytes(&list)?;
    }
    let mut arrived = Vec::new();
    for (rank, bytes) in comm.exchange(outgoing)?.iter().enumerate().filter(|(_, bytes)| !bytes.is_empty()) {
        arrived.extend(from_bytes::<Vec<T>>(bytes)?.into_iter().map(|item| (rank, item)));
    }
    Ok(arrived)
}

/// Returns one of `count` places, so that neighbouring shards and datasets get different ones.
fn spread((dataset, shard): ShardId, count: usize) -> usize {
    (shard.wrapping_add(dataset as u64) % count as u64) as usize
}

/// Returns the rank that has most of a shard's chunks, so that as little as possible has to be sent. `claims`
/// are ranks, each with its number of chunks.
fn best_owner(shard: ShardId, claims: &[(usize, u64)]) -> usize {
    let most = claims.iter().map(|claim| claim.1).max();
    let tied = Vec::from_iter(claims.iter().filter(|claim| Some(claim.1) == most));
    tied[spread(shard, tied.len())].0
}

impl Owners {
    pub fn get(&self, shard: ShardId) -> Option<usize> {
        self.known.get(&shard).copied()
    }

    /// Collective. Learns the owners of the shards that this rank `claims`. All ranks get the outer error, but
    /// only a registrar gets the inner one, and its shards then have no owners.
    pub fn ask(&mut self, comm: &Communicator, claims: Claims, shards: &impl Shards) -> Result<Result<()>> {
        let registrar = |shard| if shards.may_be_stored(shard) { 0 } else { spread(shard, comm.size()) };
        let mut claimants = BTreeMap::<ShardId, Vec<(usize, u64)>>::new();
        for (rank, (shard, chunks)) in
            deliver(comm, claims.into_iter().map(|claim| (registrar(claim.0), claim)))?
        {
            claimants.entry(shard).or_default().push((rank, chunks));
        }
        let mut answers = Vec::new();
        let outcome = claimants.into_iter().try_for_each(|(shard, claims)| {
            let may_exist = shards.may_be_stored(shard) && !self.registered.contains_key(&shard);
            let size = if may_exist { shards.find(shard)? } else { None };
            let owner = *self.registered.entry(shard).or_insert_with(|| best_owner(shard, &claims));
            answers.extend(claims.iter().map(|&(rank, _)| (rank, (shard, owner, size))));
            Ok(())
        });
        for (_, (shard, owner, size)) in deliver(comm, answers)? {
            self.known.insert(shard, owner);
            if let Some(size) = size.filter(|_| owner == comm.rank()) {
                self.earlier.insert(shard, Earlier::InStore { size });
            }
        }
        Ok(outcome)
    }

    /// Records that this rank begins a version of a shard that later epochs can write again. Returns the
    /// version before that.
    pub fn begin_version(&mut self, shard: ShardId) -> Earlier {
        self.earlier.insert(shard, Earlier::OfOwner).unwrap_or(Earlier::None)
    }

    /// Frees the shards of the datasets that `is_freed` picks from their owners. All ranks must do the same, and
    /// any such shard that can be written again must be committed.
    pub fn forget(&mut self, is_freed: impl Fn(usize) -> bool) {
        self.known.retain(|shard, _| !is_freed(shard.0));
        self.registered.retain(|shard, _| !is_freed(shard.0));
        self.earlier.retain(|shard, _| !is_freed(shard.0));
    }
}
