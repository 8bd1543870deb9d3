//! Chooses a shard's shape, and finds the shard that holds a chunk.

use std::collections::BTreeSet;

use crate::codec::Budget;
use crate::format::zarr::MOST_CHUNK_BYTES;
use crate::layout::{Dims, Grid, Outline, volume};
use crate::model::definition::{Definition, Kind};

const MIB: u64 = 1 << 20;

/// The size below which a shard is not worth a rank of its own.
const SMALL_BYTES: u64 = 4 * MIB;

/// The limits on the number of chunks in a shard. A reader loads a whole index to find one chunk, and each
/// slot takes 16 bytes on the disk, used or not. A grid with more chunks than `DENSE_CHUNKS` may well be
/// sparse, so it gets the lower limit.
const MOST_SLOTS: u64 = 1024;
const SPARSE_SLOTS: u64 = 64;
const DENSE_CHUNKS: u64 = 1 << 20;

/// Returns a shard's length in chunks along each axis. `blocks` are the blocks that the `ranks` say they will
/// write, and `rows` is the estimated number of particles in a step.
pub(crate) fn choose_shards(definition: &Definition, blocks: &Outline, rows: u64, ranks: usize) -> Dims {
    let mut grid = definition.grid;
    let chunk_bytes = definition.format.bytes();
    let mut small = SMALL_BYTES / chunk_bytes;
    if definition.kind == Kind::Particles {
        // Each step copies the last shard of the step before, so shards are kept small compared with a step.
        grid = grid.with_length((rows / 2).max(16 * ranks as u64 * grid.chunk[0]));
        small = 0;
    }
    let chunks = grid.chunk_count().max(1);
    let bytes = (chunks.saturating_mul(chunk_bytes) / 1024).clamp(256 * MIB, 4096 * MIB);
    let most = (bytes / chunk_bytes).clamp(1, if chunks > DENSE_CHUNKS { SPARSE_SLOTS } else { MOST_SLOTS });
    let share = chunks.div_ceil(ranks as u64).max(small);
    let mut slots_left = if blocks.is_empty() { share.div_ceil(share.div_ceil(most)) } else { most };

    let mut shard: Dims = grid.counts;
    for axis in (0..grid.ndim()).rev() {
        shard[axis] = along(&grid, axis, blocks, slots_left);
        slots_left /= shard[axis];
    }
    for axis in (0..grid.ndim()).rev() {
        let others = volume(&shard) / shard[axis];
        let times = (small.min(most) / volume(&shard)).max(1);
        shard[axis] = (shard[axis] * times).min(grid.counts[axis].max(1)).min(most / others);
    }
    shard
}

/// Turns chunks that are too large for Blosc or for the memory into shards, rounded up to whole sub-chunks.
/// Returns the definition and the shard shape to use.
pub(crate) fn shard_large_chunks(wanted: Definition, shard: Dims, budget: Budget) -> (Definition, Dims) {
    if wanted.kind == Kind::Particles || wanted.fits(budget) && wanted.format.bytes() <= MOST_CHUNK_BYTES {
        return (wanted, shard);
    }
    let sub_chunks = wanted.in_sub_chunks(budget);
    let shard = Grid::new(wanted.grid.chunk, sub_chunks.grid.chunk).counts;
    (sub_chunks, shard)
}

/// Returns a shard's length in chunks along `axis`. The length is at most `slots_left` and, if possible, makes
/// shards end where the ranks' blocks do.
fn along(grid: &Grid, axis: usize, blocks: &Outline, slots_left: u64) -> u64 {
    let (count, chunk) = (grid.counts[axis].max(1), grid.chunk[axis]);
    let outer = blocks.along(axis).map(|outline| &outline.outer);
    let ends = outer.into_iter().flat_map(|cuts| cuts.positions());
    let cuts: BTreeSet<u64> =
        ends.map(|at| (at + chunk / 2) / chunk).filter(|&cut| cut > 0 && cut < count).collect();
    let span = count.div_ceil(cuts.len() as u64 * outer.map_or(1, |cuts| cuts.sampling()) + 1);
    let even = span.div_ceil(span.div_ceil(slots_left));
    let fits = |length: &u64| cuts.iter().all(|cut| cut % length == 0);
    (even.div_ceil(4)..=span.min(slots_left)).rev().find(fits).filter(|_| !cuts.is_empty()).unwrap_or(even)
}

/// The shards of one step, as a grid whose *elements* are chunks.
#[derive(Clone, Copy)]
pub(super) struct Sharding(Grid);

impl Sharding {
    pub fn new(chunks: &Grid, shard: Dims) -> Self {
        Self(Grid::new(chunks.counts, shard))
    }

    pub fn slots(&self) -> u64 {
        volume(&self.0.chunk)
    }

    /// Returns the shard number and the slot of the chunk at the chunk coordinates `coords`.
    pub fn find(&self, coords: &[u64]) -> (u64, u64) {
        let slot = coords.iter().zip(&self.0.chunk).fold(0, |slot, (at, length)| slot * length + at % length);
        (self.0.number_at(coords), slot)
    }

    /// Returns the first coordinate of a shard's first chunk.
    pub fn first_chunk(&self, shard: u64) -> u64 {
        self.0.coords(shard)[0] * self.0.chunk[0]
    }

    /// Returns a shard's coordinates in the grid of shards.
    pub fn coords(&self, shard: u64) -> impl Iterator<Item = u64> {
        self.0.coords(shard).into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::DType;
    use crate::layout::Region;
    use crate::model::definition::DatasetSpec;

    fn shards(shape: &[u64], chunks: &[u64], blocks: &[Region], ranks: usize) -> Vec<u64> {
        let spec = DatasetSpec::new("x", shape, DType::Float64).chunks(chunks);
        let blocks =
            Outline::of_all(&Vec::from_iter(blocks.iter().map(|&own| Outline::of_rank(shape, &[own]))));
        choose_shards(&Definition::new(&spec, &[], Budget(1 << 31)).unwrap(), &blocks, 0, ranks).to_vec()
    }

    #[test]
    fn shards_end_where_the_ranks_parts_do() {
        assert_eq!(shards(&[4000, 256, 512], &[1, 256, 512], &[], 4), [250, 1, 1]);
        let cubes = Region::whole(Dims::from_iter([2, 2, 2])).points();
        let cubes = cubes.map(|at| Region::from_bounds(3, |axis| (at[axis] * 384, at[axis] * 384 + 384)));
        assert_eq!(shards(&[768; 3], &[1, 384, 384], &cubes.collect::<Vec<_>>(), 8), [192, 1, 1]);
    }

    #[test]
    fn a_small_dataset_is_one_file() {
        assert_eq!(shards(&[100, 100], &[10, 10], &[], 7), [10, 10]);
    }

    #[test]
    fn a_huge_grid_has_short_indexes() {
        assert!(volume(&shards(&[31, 262_143, 1_048_575], &[1, 50, 10_000], &[], 1)) <= 64);
    }
}
