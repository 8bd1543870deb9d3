//! What `verify` expects of a dataset's chunks, and its verdict on each.

use serde::{Deserialize, Serialize};

use gpuwrite_core::codec::decode::{Checked, ChunkSize, FilterPipeline};
use gpuwrite_core::format::reading::listing::ListedDataset;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ChunkVerdict {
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
    /// The chunk only points to its values, which lie in a heap.
    InHeap,
    /// A writer has replaced the file that held the chunk.
    Replaced,
}

/// How a dataset's chunks are stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Expectation {
    pub pipeline: FilterPipeline,
    /// The size of a decoded chunk, if its elements have a fixed size.
    pub bytes: Option<u64>,
    /// The largest size that a decoded chunk is assumed to have.
    most: u64,
    /// Whether the chunks only point to their values, which lie in a heap.
    points_to_heap: bool,
}

impl Expectation {
    pub fn new(dataset: &ListedDataset) -> Self {
        let bytes = dataset.bytes_of(&dataset.chunk);
        // A record with pointers is taken to be under 4 KiB, and a chunk of strings under 1 GiB.
        let guess = dataset.chunk.iter().fold(4096, |bytes: u64, &length| bytes.saturating_mul(length));
        let most = bytes.unwrap_or(if dataset.points_to_heap { guess } else { 1 << 30 });
        Self { pipeline: dataset.pipeline.clone(), bytes, most, points_to_heap: dataset.points_to_heap }
    }

    pub fn check_size(&self, size: u64, mask: u32) -> Checked {
        match self.bytes {
            None if size <= self.most => Ok(()),
            _ => self.pipeline.check_size(mask, size, self.most),
        }
    }

    pub fn size(&self) -> ChunkSize {
        self.bytes.map_or(ChunkSize::AtMost(FilterPipeline::bound(self.most)), ChunkSize::Exactly)
    }

    /// Returns the verdict on a chunk in which no damage has shown.
    pub fn verdict(&self, has_checksum: bool, mask: u32) -> ChunkVerdict {
        match self.pipeline.lacking(mask) {
            Some((place, _)) => ChunkVerdict::Unchecked(Gap::Lacking(place)),
            None if !has_checksum => ChunkVerdict::Unchecked(Gap::NoChecksum),
            None if self.points_to_heap => ChunkVerdict::Unchecked(Gap::InHeap),
            None => ChunkVerdict::Sound,
        }
    }
}
