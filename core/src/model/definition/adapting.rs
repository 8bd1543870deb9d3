//! Chooses the automatic chunks again at a dataset's first write, if its definition gave nothing to go by.
//!
//! Chunks with whole fast axes suit slabs, planes and rows. A small box, however, touches dozens of them and fills
//! none. And each step of particles writes the last chunk again, so that chunk must not be far larger than a step.

use super::{DatasetSpec, Definition, Kind, MOST_CHUNKS, automatic_limit};
use crate::codec::Budget;
use crate::layout::{Census, Dims, Grid, Outline, chunks_for_first_blocks, chunks_for_first_rows, volume};

/// Any write to a dataset of fewer bytes is quick in any chunks.
const LEAST_BYTES: u64 = 4 << 20;
/// A first write of fewer elements says too little about the later ones.
const LEAST_ELEMENTS: u64 = 4096;
/// A block that is thinner than this along an axis is a plane or a row, which the usual chunks suit.
const LEAST_LENGTH: u64 = 4;
/// The chunks of particles are changed only by this factor or more.
const LEAST_FACTOR: u64 = 3;

impl DatasetSpec {
    /// Returns whether the chunks that this request gets are only a guess. `ranks` outlines each rank's blocks.
    pub(crate) fn leaves_chunks_open(&self, ranks: &[Outline]) -> bool {
        let has_estimate = self.kind == Kind::Particles && self.shape.first() != Some(&0);
        // The predictor's chunks are near cubes already, and nvCOMP's encoders are prepared for one size.
        let is_free = !self.predictor && !self.codec.must_be_prepared();
        self.chunks.is_none() && ranks.iter().all(Outline::is_empty) && !has_estimate && is_free
    }
}

impl Definition {
    fn limit(&self, budget: Budget) -> u64 {
        automatic_limit(self.format.codec, self.bytes(), budget)
    }

    fn chunks_for_rows(&self, first: &Census, budget: Budget) -> Dims {
        chunks_for_first_rows(
            &self.grid.with_length(first.lengths[0]).shape,
            self.dtype.size(),
            self.limit(budget),
        )
    }

    /// Returns whether other chunks are likely to suit writes like the `first` much better.
    pub(crate) fn is_worth_adapting(&self, first: &Census, budget: Budget) -> bool {
        if self.kind == Kind::Particles {
            let [old, new] =
                [self.grid.chunk, self.chunks_for_rows(first, budget)].map(|chunk| volume(&chunk));
            return old.max(new) >= LEAST_FACTOR * old.min(new);
        }
        let is_cut = |&(sum, &length): &(&u64, &u64)| (LEAST_LENGTH..length).contains(&(sum / first.blocks));
        first.has_borders
            && self.bytes() >= LEAST_BYTES
            && first.elements >= LEAST_ELEMENTS
            && first.lengths.iter().zip(&self.grid.shape).filter(is_cut).count() >= 2
    }

    /// Returns this definition with the chunks for writes like the `first`, which has these `blocks`. Returns
    /// `None` if there are no better chunks.
    pub(crate) fn adapted(&self, first: &Census, blocks: &Outline, budget: Budget) -> Option<Self> {
        let mut shape = self.grid.shape;
        let mut chunk = match self.kind {
            Kind::Particles => {
                let chunk = self.chunks_for_rows(first, budget);
                shape[0] = chunk[0];
                chunk
            }
            _ => chunks_for_first_blocks(&shape, self.dtype.size(), self.limit(budget), blocks),
        };
        // A dataset with steps must have room for many of them. Chunks that are doubled still line up with the blocks.
        let most_chunks = if self.kind == Kind::Steps { MOST_CHUNKS.div_ceil(4096) } else { MOST_CHUNKS };
        while Grid::new(shape, chunk).chunk_count() > most_chunks {
            let shortest = (0..chunk.len())
                .rev()
                .filter(|&axis| chunk[axis] < shape[axis])
                .min_by_key(|&axis| chunk[axis])?;
            chunk[shortest] = shape[shortest].min(2 * chunk[shortest]);
            if volume(&chunk) >= volume(&self.grid.chunk) {
                return None;
            }
        }
        (chunk != self.grid.chunk).then(|| self.with_grid(Grid::new(shape, chunk)))
    }
}
