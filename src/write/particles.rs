//! Rows that follow those of earlier writes, each rank's after those of the ranks below it.

use super::{Held, Write, part_of};
use crate::definition::MOST_CHUNKS;
use crate::error::{Error, Result};
use crate::layout::{Region, checked_shape};
use crate::view::View;

/// How far a dataset of particles has come. All ranks agree on it, but for the bytes of the tail.
pub(crate) struct Rows {
    pub count: u64,
    /// The rows of the last chunk, which is not full, on rank 0. It adds them to the next write, so
    /// that this need not wait for the chunk to reach the file and read it back. None if not known.
    tail: Option<Vec<u8>>,
}

impl Rows {
    /// Of which nothing is known but their number.
    pub fn stored(count: u64) -> Self {
        Self { count, tail: None }
    }
}

impl Write<'_> {
    pub(super) fn write_particles(
        &mut self,
        mut held: Vec<Held<'_>>,
        mut all: Vec<Vec<Region>>,
    ) -> Result<()> {
        let (definition, rank) = (&self.target.definition, self.engine.group.rank());
        let (before, mut end) = (self.target.rows.count, self.target.rows.count);
        for region in all.iter_mut().flatten() {
            (region.start[0], end) = (end, end.saturating_add(region.shape[0]));
        }
        held.iter_mut().zip(&all[rank]).for_each(|(block, region)| block.0 = *region);
        let (grid, element_bytes) = (definition.grid.with_length(end), definition.dtype.size());
        checked_shape(&grid.shape, element_bytes)?;
        if grid.chunk_count() > MOST_CHUNKS {
            return Err(Error::invalid(format!(
                "it would have over {MOST_CHUNKS} chunks; go on in a new file"
            )));
        }
        if end == before {
            return Ok(());
        }

        let last_chunk_of = |rows: u64| {
            let mut region = Region::whole(grid.shape);
            (region.start[0], region.shape[0]) = (rows - rows % grid.chunk[0], rows % grid.chunk[0]);
            region
        };
        let (old_region, new_region) = (last_chunk_of(before), last_chunk_of(end));
        let old_tail = self.target.rows.tail.take();
        let keeps_tail = (old_tail.is_some() || new_region.start[0] >= before)
            && new_region.volume() * element_bytes as u64 <= self.engine.budget.batch() / 2;
        let mut held: Vec<Held<'_>> = held;
        if let Some(bytes) = &old_tail {
            all[0].insert(0, old_region);
            if rank == 0 {
                held.insert(0, (old_region, View::packed(bytes, old_region.shape, element_bytes)));
            }
        }
        let tail = keeps_tail.then(|| self.gather_rows(&held, &new_region)).transpose()?;
        self.target.rows = Rows { count: end, tail };
        if let Some(catalog) = &mut self.pipeline.store.catalog {
            catalog.grow(self.target.index, end);
        }
        self.write_regions(grid, &held, &all)
    }

    /// Collective. Gives rank 0 the rows of all ranks' blocks that lie in `region`.
    fn gather_rows(&mut self, held: &[Held<'_>], region: &Region) -> Result<Vec<u8>> {
        let views: Vec<View<'_>> =
            held.iter().filter_map(|block| Some(part_of(block, &block.0.intersection(region)?))).collect();
        let mut bytes = Vec::new();
        let downloaded = self.engine.encoder.download(&views, &mut bytes);
        self.engine.group.agree(super::DOING, downloaded)?;
        Ok(self.engine.group.gather(&bytes)?.concat())
    }
}
