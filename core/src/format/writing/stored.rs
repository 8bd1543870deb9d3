//! Where a dataset's chunks are, in a format where rank 0 hands out addresses.
//!
//! All ranks wait while rank 0 places chunks, and most chunks are never looked at again. So a list of new chunks
//! is kept as it came, and costs one bit for each chunk. The lists become a table only when a chunk is read
//! back or written again.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Tally;
use super::slots::{Author, ChunkSlots, Rules, Slot};
use crate::storage::Extent;

/// The most bits for the chunks of one dataset. Chunk numbers wrap round at this limit.
const MOST_BITS: u64 = 1 << 23;

/// Some chunks of one dataset, in the order of their bytes.
#[derive(Serialize, Deserialize)]
pub struct NumberedChunks {
    pub numbers: Vec<Range<u64>>,
    /// The stored size of each chunk in bytes, or 0 for a chunk that holds only the fill value.
    pub sizes: Vec<u32>,
}

impl NumberedChunks {
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.numbers.iter().cloned().flatten()
    }

    /// Returns the number and extent of each stored chunk, if the chunks follow each other from `address` on.
    pub fn packed_at(&self, mut address: u64) -> impl Iterator<Item = (u64, Extent)> {
        self.numbers().zip(&self.sizes).filter(|(_, size)| **size > 0).map(move |(number, &size)| {
            let extent = Extent { address, size };
            address += u64::from(size);
            (number, extent)
        })
    }
}

/// New chunks that follow each other from an address on.
struct Packed {
    chunks: Arc<NumberedChunks>,
    address: u64,
    author: Author,
}

/// The stored chunks of one dataset that can still be written again. HDF5 could be asked instead, but only once
/// the metadata thread has caught up.
#[derive(Default)]
pub struct StoredChunks {
    is_compressed: bool,
    /// A bit for each chunk, which is set if the chunk may be stored.
    touched: Vec<u64>,
    /// The chunks that are not in `table` yet.
    packed: Vec<Packed>,
    table: HashMap<u64, ChunkSlots>,
    tally: Tally,
}

fn bit_of(number: u64) -> (usize, u64) {
    ((number % MOST_BITS / 64) as usize, 1 << (number % 64))
}

impl StoredChunks {
    pub fn new(is_compressed: bool) -> Self {
        Self { is_compressed, ..Self::default() }
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// Notes that the chunks with these `numbers` are being written. Returns whether any may be stored already.
    pub fn touch(&mut self, numbers: &[Range<u64>]) -> bool {
        let mut earlier = 0;
        for range in numbers {
            for (word, bit) in range.clone().map(bit_of) {
                if word >= self.touched.len() {
                    self.touched.resize(word + 1, 0);
                }
                earlier |= self.touched[word] & bit;
                self.touched[word] |= bit;
            }
        }
        earlier != 0
    }

    /// Adds chunks that [`touch`](Self::touch) has found to be new. They take `bytes` from `address` on.
    pub fn add_packed(&mut self, chunks: Arc<NumberedChunks>, address: u64, bytes: u64, author: Author) {
        self.tally.chunks += chunks.sizes.iter().filter(|&&size| size > 0).count() as u64;
        self.tally.bytes += bytes;
        self.packed.push(Packed { chunks, address, author });
    }

    /// Adds a chunk that is not stored yet.
    pub fn add(&mut self, number: u64, extent: Extent, author: Author) -> &mut ChunkSlots {
        self.touch(std::slice::from_ref(&(number..number + 1)));
        self.tally = self.tally.with(&extent);
        self.table.entry(number).insert_entry(ChunkSlots::new(extent, author, self.is_compressed)).into_mut()
    }

    /// Enters the packed chunks from number `first` on in the table, and forgets the other packed chunks.
    fn unpack(&mut self, first: u64) {
        while let Some(Packed { chunks, address, author }) = self.packed.pop() {
            if chunks.numbers.iter().any(|range| range.end > first) {
                let kept = chunks.packed_at(address).filter(|chunk| chunk.0 >= first);
                let slots = |extent| ChunkSlots::new(extent, author, self.is_compressed);
                self.table.extend(kept.map(|(number, extent)| (number, slots(extent))));
            }
        }
    }

    pub fn find(&mut self, number: u64) -> Option<Extent> {
        let (word, bit) = bit_of(number);
        if self.touched.get(word)? & bit == 0 {
            return None;
        }
        self.unpack(0);
        self.table.get(&number).map(ChunkSlots::extent)
    }

    /// Does [`ChunkSlots::rewrite`] for a chunk, if it is stored. Returns the chunk and that call's result.
    pub fn rewrite(
        &mut self,
        number: u64,
        size: u32,
        rules: &Rules<'_>,
        allocate: impl FnOnce(u8) -> Slot,
    ) -> Option<(&ChunkSlots, bool)> {
        self.unpack(0);
        let chunk = self.table.get_mut(&number)?;
        self.tally.bytes = self.tally.bytes + u64::from(size) - u64::from(chunk.extent().size);
        let is_reused = chunk.rewrite(size, rules, allocate);
        Some((chunk, is_reused))
    }

    /// Forgets the chunks whose numbers are below `first`, and returns their tally.
    pub fn forget_before(&mut self, first: u64) -> Tally {
        self.unpack(first);
        self.table.retain(|&number, _| number >= first);
        self.table.shrink_to(1024);
        self.touched.clear();
        let before = std::mem::take(&mut self.tally);
        for (number, extent) in Vec::from_iter(self.table.iter().map(|(&at, chunk)| (at, chunk.extent()))) {
            self.touch(std::slice::from_ref(&(number..number + 1)));
            self.tally = self.tally.with(&extent);
        }
        Tally {
            chunks: before.chunks - self.tally.chunks,
            bytes: before.bytes - self.tally.bytes,
            error: 0.0,
        }
    }
}
