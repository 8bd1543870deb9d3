//! Sharing out a dataset that no simulation has already divided among the ranks.

use std::ops::Range;

use super::{Grid, Order, Region};

/// A rank's part of a dataset: consecutive whole chunks, counted in the order of the source. All ranks' parts
/// are within one chunk of each other in size, and each is nearly one stretch of the source.
#[derive(Clone, Debug)]
pub struct Slab {
    grid: Grid,
    order: Order,
    chunks: Range<u64>,
}

impl Slab {
    /// Returns a rank's slab of the job's dataset with this `index`. Datasets with fewer chunks than there
    /// are ranks go to the ranks in turn.
    pub fn of_dataset(index: usize, grid: Grid, order: Order, rank: usize, ranks: usize) -> Self {
        let turn = if grid.chunk_count() < ranks as u64 { index % ranks } else { 0 };
        Self::of_rank(grid, order, (rank + ranks - turn) % ranks, ranks)
    }

    /// Returns the slab of the chunks with these numbers.
    pub fn of_chunks(grid: Grid, chunks: Range<u64>) -> Self {
        Self { grid, order: Order::C, chunks }
    }

    fn of_rank(grid: Grid, order: Order, rank: usize, ranks: usize) -> Self {
        let share = |n: usize| (u128::from(grid.chunk_count()) * n as u128).div_ceil(ranks as u128);
        Self { grid, order, chunks: share(rank) as u64..share(rank + 1) as u64 }
    }

    pub fn chunk_count(&self) -> u64 {
        self.chunks.end - self.chunks.start
    }

    /// Returns the slab as boxes of elements, each of at most `max_chunks` chunks.
    pub fn boxes(&self, max_chunks: u64) -> impl Iterator<Item = Region> + use<> {
        let Self { grid, order, mut chunks } = self.clone();
        std::iter::from_fn(move || {
            let most = (chunks.end - chunks.start).min(max_chunks);
            let coords = (most > 0).then(|| Region::whole(grid.counts).stretch(chunks.start, most, order))?;
            chunks.start += coords.volume();
            Some(grid.elements_in(&coords))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::layout::{Dims, volume};

    #[test]
    fn the_ranks_boxes_hold_every_element_once() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let shape: Dims = (0..random.usize(0..5)).map(|_| random.u64(0..9)).collect();
            let grid = Grid::new(shape, shape.iter().map(|_| random.u64(1..4)).collect());
            let order = if random.bool() { Order::C } else { Order::Fortran };
            let (ranks, max_chunks) = (random.usize(1..9), random.u64(1..40));
            let mut seen = HashSet::new();
            for rank in 0..ranks {
                let slab = Slab::of_rank(grid, order, rank, ranks);
                assert!(slab.chunk_count() <= grid.chunk_count().div_ceil(ranks as u64));
                for region in slab.boxes(max_chunks) {
                    assert_eq!(grid.touched(&region), grid.covered(&region));
                    assert!(grid.touched(&region).volume() <= max_chunks);
                    assert!(region.points().all(|point| seen.insert(point)));
                }
            }
            assert_eq!(seen.len() as u64, volume(&shape));
        }
    }
}
