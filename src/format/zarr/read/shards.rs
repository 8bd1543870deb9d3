//! The chunks in a shard: <https://zarr-specs.readthedocs.io/en/latest/v3/codecs/sharding-indexed/>.
//!
//! A *slot* is a chunk's place in its shard's index.

use super::array::Sharding;
use crate::codec::decode::{Checked, Decoder, resize};
use crate::format::reading::Entry;
use crate::layout::{Cells, Selection};
use crate::storage::{Stored, StoredFile};

const ABSENT: [u64; 2] = [u64::MAX; 2];
const SLOT_BYTES: u64 = 16;

/// An array's shards.
pub(super) struct Shards<'s> {
    sharding: &'s Sharding,
    /// The array's chunks.
    chunks: &'s Cells,
    /// The number of chunks in one shard, along each axis.
    across: Vec<u64>,
}

impl<'s> Shards<'s> {
    pub fn new(sharding: &'s Sharding, chunks: &'s Cells, shard: &[u64]) -> Self {
        Self {
            sharding,
            chunks,
            across: shard.iter().zip(&chunks.chunk).map(|(shard, chunk)| shard / chunk).collect(),
        }
    }

    pub fn slots(&self) -> u64 {
        self.across.iter().fold(1, |slots, &along| slots.saturating_mul(along))
    }

    /// Returns the coordinates of the shard that has the chunk with coordinates `cell`.
    pub fn shard_of(&self, cell: &[u64]) -> Vec<u64> {
        cell.iter().zip(&self.across).map(|(at, across)| at / across).collect()
    }

    /// Returns the coordinates of the chunk in a slot of the shard at `shard`, if that chunk is inside the
    /// array.
    pub fn cell(&self, shard: &[u64], mut slot: u64) -> Option<Vec<u64>> {
        let mut cell = vec![0; shard.len()];
        for &axis in &self.sharding.order {
            cell[axis] = shard[axis] * self.across[axis] + slot % self.across[axis];
            slot /= self.across[axis];
        }
        self.chunks.contains(&cell).then_some(cell)
    }

    /// Returns the number and the location of each chunk of the shard that any of `wanted` has elements in.
    /// The shard's file has `length` bytes.
    pub fn find(
        &self,
        shard: &[u64],
        file: &StoredFile,
        length: u64,
        wanted: &[&Selection],
    ) -> Checked<Vec<(u64, Entry)>> {
        let (coding, bytes) = (&self.sharding.index, self.slots().saturating_mul(SLOT_BYTES));
        let size = coding.size_after(0, coding.filters.len(), bytes).filter(|&size| size <= length);
        let size = size.ok_or("it is too short to have its index")?;
        let (mut stored, mut index) = (Vec::new(), Vec::new());
        resize(&mut stored, size).and_then(|()| resize(&mut index, bytes))?;
        let address = if self.sharding.is_at_start { 0 } else { length - size };
        Stored::File { file, address, size }.read(&mut stored)?;
        Decoder::default()
            .undo(coding, 0, &stored, &mut index)
            .map_err(|fault| format!("its index is damaged: {fault}"))?;

        let here = |selection: &&&Selection| {
            let lengths: Vec<u64> =
                self.across.iter().zip(&self.chunks.chunk).map(|(across, chunk)| across * chunk).collect();
            selection.touches(shard, &lengths)
        };
        let wanted: Vec<&Selection> = wanted.iter().filter(here).copied().collect();
        let entries =
            (0..).zip(index.chunks(SLOT_BYTES as usize).map(bytemuck::pod_read_unaligned::<[u64; 2]>));
        let found = entries.filter(|(_, entry)| *entry != ABSENT).filter_map(|(slot, [address, size])| {
            let cell = self.cell(shard, slot)?;
            let is_wanted = wanted.iter().any(|selection| selection.touches(&cell, &self.chunks.chunk));
            is_wanted.then(|| (self.chunks.number(&cell), Entry { address, size, mask: 0 }))
        });
        Ok(found.collect())
    }
}
