//! Divides chunks that are too large for the working memory into smaller ones, *sub-chunks*.

use super::Definition;
use crate::codec::Budget;
use crate::layout::Grid;

const SUB_CHUNK_BYTES: u64 = 2 << 20;

impl Definition {
    /// Returns this definition with sub-chunks as its chunks. Each sub-chunk is one contiguous run of a
    /// chunk's elements. The exception is a chunk whose length has no divisor that is large enough: some
    /// sub-chunks then reach into the next chunk.
    pub fn in_sub_chunks(&self, budget: Budget) -> Self {
        let mut elements_left = SUB_CHUNK_BYTES.min(budget.batch() / 4) / self.format.element_bytes as u64;
        let mut shape = self.grid.chunk;
        for length in shape.iter_mut().rev() {
            let (whole, most) = (*length, elements_left.min(*length));
            *length = (most.div_ceil(4)..=most).rev().find(|part| whole % part == 0).unwrap_or(most);
            elements_left = if *length == whole { elements_left / whole } else { 1 };
        }
        self.with_grid(Grid::new(self.grid.shape, shape))
    }
}
