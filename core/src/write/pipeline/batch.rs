//! Sorting chunks into batches.

use crate::codec::{ChunkFormat, ChunkSource, Part};
use crate::layout::Region;

/// The chunks that a rank encodes with one sequence of launches. They may belong to any datasets that have
/// the same codec.
#[derive(Default)]
pub(super) struct Batch<'a> {
    /// For each entry of `parts`, the index of its dataset, and a box of chunk coordinates for each
    /// of its sources.
    pub chunk_boxes: Vec<(usize, Vec<Region>)>,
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

    pub fn add(
        &mut self,
        dataset: usize,
        format: &ChunkFormat,
        chunk_boxes: Region,
        source: ChunkSource<'a>,
    ) {
        self.load.add(format, chunk_boxes.volume());
        match self.chunk_boxes.last_mut().zip(self.parts.last_mut()) {
            Some(((last, boxes), part)) if *last == dataset && part.format.rounding == format.rounding => {
                boxes.push(chunk_boxes);
                part.sources.push(source);
            }
            _ => {
                self.chunk_boxes.push((dataset, vec![chunk_boxes]));
                self.parts.push(Part { format: *format, sources: vec![source] });
            }
        }
    }
}
