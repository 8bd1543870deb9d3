//! Sorting chunks into batches.

use crate::codec::{ChunkFormat, ChunkSource, Part};
use crate::layout::{Region, Regions};

/// The chunks that a rank encodes with one sequence of launches. They may belong to any datasets that have
/// the same codec.
#[derive(Default)]
pub(super) struct Batch<'a> {
    /// For each entry of `parts`, the index of its dataset, and a box of chunk coordinates for each
    /// of its sources.
    pub chunk_boxes: Vec<(usize, Regions)>,
    pub parts: Vec<Part<'a>>,
    pub load: Load,
    /// The errors of the chunks that were rounded before they got here, each after the chunk's place in the
    /// batch.
    pub errors: Vec<(usize, f64)>,
}

/// The number of chunks in a batch and the working memory that they take, or the limits on these.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub chunks: u64,
    pub footprint: u64,
}

impl Load {
    /// Returns how many more chunks fit within `limit`. An empty batch takes at least one.
    pub fn capacity(self, format: &ChunkFormat, limit: Self) -> u64 {
        let by_memory = limit.footprint.saturating_sub(self.footprint) / format.footprint();
        by_memory.min(limit.chunks.saturating_sub(self.chunks)).max((self.chunks == 0).into())
    }

    pub fn add(&mut self, format: &ChunkFormat, chunks: u64) {
        self.chunks += chunks;
        self.footprint += chunks * format.footprint();
    }
}

impl<'a> Batch<'a> {
    pub fn capacity(&self, format: &ChunkFormat, limit: Load) -> u64 {
        let suits = self.parts.first().is_none_or(|part| part.format.codec == format.codec);
        if suits { self.load.capacity(format, limit) } else { 0 }
    }

    /// Counts this many more `chunks`, and returns the lists to which their coordinates and sources must be added.
    pub fn extend(
        &mut self,
        dataset: usize,
        format: &ChunkFormat,
        chunks: u64,
    ) -> (&mut Regions, &mut Vec<ChunkSource<'a>>) {
        self.load.add(format, chunks);
        let last = self.chunk_boxes.last().zip(self.parts.last());
        if last.is_none_or(|((last, _), part)| *last != dataset || part.format.rounding != format.rounding) {
            self.chunk_boxes.push((dataset, Regions::default()));
            self.parts.push(Part { format: *format, sources: Vec::new() });
        }
        let last = self.parts.len() - 1;
        (&mut self.chunk_boxes[last].1, &mut self.parts[last].sources)
    }

    pub fn add(
        &mut self,
        dataset: usize,
        format: &ChunkFormat,
        chunk_boxes: Region,
        source: ChunkSource<'a>,
    ) {
        let (boxes, sources) = self.extend(dataset, format, chunk_boxes.volume());
        boxes.push(&chunk_boxes);
        sources.push(source);
    }
}

/// Returns a batch's boxes of chunk coordinates as a [`ChunkList`](crate::format::writing::ChunkList) has them.
pub(super) fn listed(chunk_boxes: &[(usize, Regions)]) -> Vec<(usize, Vec<Region>)> {
    chunk_boxes.iter().map(|(dataset, boxes)| (*dataset, boxes.iter().collect())).collect()
}
