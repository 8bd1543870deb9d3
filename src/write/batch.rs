//! Sorting chunks into batches.

use crate::codec::{ChunkFormat, Part, Source};
use crate::layout::Region;

/// What a rank encodes with one sequence of launches: chunks of any datasets that have one codec.
#[derive(Default)]
pub(super) struct Batch<'a> {
    /// For each part, its dataset, and the box of cells that each of its sources gives.
    pub cells: Vec<(usize, Vec<Region>)>,
    pub parts: Vec<Part<'a>>,
    pub load: Load,
}

/// What a batch holds, or the most that it may.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub chunks: u64,
    pub footprint: u64,
}

impl Load {
    /// How many more chunks fit within `limit`. An empty batch takes at least one.
    pub fn room(self, format: &ChunkFormat, limit: Self) -> u64 {
        let by_memory = limit.footprint.saturating_sub(self.footprint) / format.footprint();
        by_memory.min(limit.chunks.saturating_sub(self.chunks)).max((self.chunks == 0).into())
    }

    pub fn add(&mut self, format: &ChunkFormat, chunks: u64) {
        self.chunks += chunks;
        self.footprint += chunks * format.footprint();
    }
}

impl<'a> Batch<'a> {
    pub fn room(&self, format: &ChunkFormat, limit: Load) -> u64 {
        let suits = self.parts.first().is_none_or(|part| part.format.codec == format.codec);
        if suits { self.load.room(format, limit) } else { 0 }
    }

    pub fn add(&mut self, dataset: usize, format: &ChunkFormat, cells: Region, source: Source<'a>) {
        self.load.add(format, cells.volume());
        match self.cells.last_mut().zip(self.parts.last_mut()) {
            Some(((last, boxes), part)) if *last == dataset => {
                boxes.push(cells);
                part.sources.push(source);
            }
            _ => {
                self.cells.push((dataset, vec![cells]));
                self.parts.push(Part { format: *format, sources: vec![source] });
            }
        }
    }
}
