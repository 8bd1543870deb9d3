//! Finds the chunks in an array's shards, and their statistics.

use std::collections::HashMap;

use crate::codec::Statistics;
use crate::codec::decode::Checked;
use crate::format::reading::{ChunkFile, ChunkLocation, Located};
use crate::format::zarr::array::ParsedArray;
use crate::format::zarr::shard::{IndexFormat, ShardIndex};
use crate::layout::{Selection, WideGrid};
use crate::storage::Stored;

/// An array's shards.
pub(super) struct Shards<'s> {
    index: &'s IndexFormat,
    /// The shape of a shard, in elements.
    shape: &'s [u64],
    /// The array's chunks.
    chunks: &'s WideGrid,
    /// The number of chunks in one shard, along each axis.
    across: Vec<u64>,
}

fn read_at(file: &dyn ChunkFile) -> impl Fn(u64, &mut [u8]) -> Checked {
    move |address, to| Stored::File { file, address, size: to.len() as u64 }.read(to)
}

impl<'s> Shards<'s> {
    /// Returns the array's shards, if it has shards.
    pub fn of(array: &'s ParsedArray, chunks: &'s WideGrid) -> Option<Self> {
        let shape = array.description.shards.as_ref()?;
        let across = shape.iter().zip(&chunks.chunk).map(|(shard, chunk)| shard / chunk).collect();
        Some(Self { index: array.index.as_ref()?, shape, chunks, across })
    }

    fn slots(&self) -> u64 {
        self.across.iter().fold(1, |slots, &along| slots.saturating_mul(along))
    }

    /// Returns the size of one shard's index.
    pub fn index_bytes(&self) -> u64 {
        self.index.stored_bytes(self.slots())
    }

    /// Returns the coordinates of the chunk in a slot of the shard at `shard`, if that chunk is inside the
    /// array.
    fn chunk_coords(&self, shard: &[u64], mut slot: u64) -> Option<Vec<u64>> {
        let mut coords = vec![0; shard.len()];
        for &axis in &self.index.order {
            coords[axis] = shard[axis] * self.across[axis] + slot % self.across[axis];
            slot /= self.across[axis];
        }
        self.chunks.contains(&coords).then_some(coords)
    }

    fn read_index(&self, file: &dyn ChunkFile) -> Checked<ShardIndex> {
        self.index.read(&read_at(file), file.size(), self.slots())
    }

    /// Returns the number and the location of each chunk of the shard at `shard` that any of `wanted` has
    /// elements in.
    pub fn find(
        &self,
        shard: &[u64],
        file: &dyn ChunkFile,
        wanted: &[&Selection],
    ) -> Checked<Vec<(u64, ChunkLocation)>> {
        let wanted = Vec::from_iter(wanted.iter().filter(|selection| selection.touches(shard, self.shape)));
        let mut found = Vec::new();
        for (slot, [address, size]) in self.read_index(file)?.chunks() {
            if let Some(coords) = self.chunk_coords(shard, slot)
                && wanted.iter().any(|selection| selection.touches(&coords, &self.chunks.chunk))
            {
                found.push((self.chunks.number(&coords), ChunkLocation { address, size, mask: 0 }));
            }
        }
        Ok(found)
    }

    /// Returns the statistics in the shards of `located` by chunk number, and the space that they take. No
    /// value depends on the statistics, so a fault only means that nothing is known of that shard.
    pub fn statistics(&self, located: &Located) -> (HashMap<u64, Statistics>, u64) {
        let mut all = HashMap::new();
        let mut stored_bytes = 0;
        let one_chunk_of_each: HashMap<usize, u64> =
            located.chunks.iter().map(|chunk| (chunk.file, chunk.number)).collect();
        for (file, number) in one_chunk_of_each {
            let file = &*located.files[file];
            let Ok(statistics) = self.read_index(file).and_then(|index| index.statistics(&read_at(file)))
            else {
                continue;
            };
            stored_bytes += statistics.stored_bytes;
            let shard = Vec::from_iter(
                self.chunks.coords(number).iter().zip(&self.across).map(|(at, across)| at / across),
            );
            for (slot, statistics) in statistics.by_slot {
                if let Some(coords) = self.chunk_coords(&shard, slot) {
                    all.insert(self.chunks.number(&coords), statistics);
                }
            }
        }
        (all, stored_bytes)
    }
}
