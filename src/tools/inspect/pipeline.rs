//! What `verify` expects of a dataset's chunks, and its verdict on each.

use serde::{Deserialize, Serialize};

use crate::codec::decode::{Checked, ChunkSize, FilterPipeline};
use crate::format::reading::Description;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Verdict {
    Sound,
    /// No damage shows, but some kinds of damage would go unnoticed.
    Unchecked(Gap),
    Damaged(String),
}

/// Why a chunk's values cannot be vouched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Gap {
    NoChecksum,
    /// gpuwrite lacks the filter at this index in the pipeline.
    Lacking(usize),
    /// The chunk only points to its values, which lie in HDF5's global heap.
    InHeap,
    /// A writer has replaced the file that held the chunk.
    Replaced,
}

/// How a dataset's chunks are stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Pipeline {
    pub coding: FilterPipeline,
    /// The size of a decoded chunk, if its elements have a fixed size.
    pub bytes: Option<u64>,
    /// The largest size that a decoded chunk is assumed to have.
    most: u64,
    /// Whether the chunks only point to their values, which lie in an HDF5 file's global heap.
    points_to_heap: bool,
}

impl Pipeline {
    pub fn new(dataset: &Description, is_hdf5: bool) -> Self {
        let bytes = dataset.bytes_of(&dataset.chunk);
        // A record with pointers is taken to be under 4 KiB, and a chunk of strings under 1 GiB.
        let guess = dataset.chunk.iter().fold(4096, |bytes: u64, &length| bytes.saturating_mul(length));
        let most = bytes.unwrap_or(if is_hdf5 { guess } else { 1 << 30 });
        Self { coding: dataset.coding.clone(), bytes, most, points_to_heap: is_hdf5 && bytes.is_none() }
    }

    pub fn check_size(&self, size: u64, mask: u32) -> Checked {
        match self.bytes {
            None if size <= self.most => Ok(()),
            _ => self.coding.check_size(mask, size, self.most),
        }
    }

    pub fn size(&self) -> ChunkSize {
        self.bytes.map_or(ChunkSize::AtMost(FilterPipeline::bound(self.most)), ChunkSize::Exactly)
    }

    /// Returns the verdict on a chunk in which no damage has shown.
    pub fn verdict(&self, has_checksum: bool, mask: u32) -> Verdict {
        match self.coding.lacking(mask) {
            Some((place, _)) => Verdict::Unchecked(Gap::Lacking(place)),
            None if !has_checksum => Verdict::Unchecked(Gap::NoChecksum),
            None if self.points_to_heap => Verdict::Unchecked(Gap::InHeap),
            None => Verdict::Sound,
        }
    }
}
