//! Shares out the chunks that the input stores among the ranks.

use std::ops::Range;

use super::passes::Slice;
use crate::copy_loop::Assignment;
use crate::input::Wanted;
use crate::ranks::JobRanks;
use gpuwrite_core::error::{Error, Result};
use gpuwrite_core::format::copying::Transfer;
use gpuwrite_core::layout::{Grid, Region, Slab, checked_shape, volume};
use gpuwrite_core::model::definition::Definition;
use gpuwrite_core::read::DatasetInfo;
use gpuwrite_core::write::file::{Dataset, File};

/// The bytes that a rank reads in one round, while its previous round goes to the file. More would only delay
/// the first write.
const ROUND_BYTES: u64 = 64 << 20;

/// Returns this rank's boxes of a `slice` of a transfer, which goes from `input` to `handle` in `file`.
pub(super) fn assignments(
    ranks: &JobRanks,
    slice: &Slice,
    transfer: &Transfer,
    input: &DatasetInfo,
    file: &File,
    handle: Dataset,
) -> Result<Vec<Assignment>> {
    // A job may have added steps since the survey, but nothing else may differ.
    let holds = |region: &Region| Region::inside(input.shape(), &region.start, &region.shape).is_ok();
    if input.dtype() != Some(transfer.dtype) || !slice.stored.iter().all(holds) {
        return Err(Error::input("the input changed while the job ran").in_dataset(&transfer.source));
    }
    let index = slice.transfer;
    let whole = Region::whole(checked_shape(input.shape(), 1)?);
    let Definition { grid, format, .. } = *file.definition(handle);
    // Every round that touches a chunk of the input decodes all of it, so large chunks get larger rounds.
    let chunk_bytes =
        input.chunks().map_or(0, |chunk| volume(chunk).saturating_mul(transfer.dtype.size() as u64));
    let round_bytes = ROUND_BYTES.max(chunk_bytes.saturating_mul(4)).min(ranks.budget.batch());
    let most_chunks =
        (round_bytes / format.bytes()).clamp(1, ranks.budget.batch_chunks(&format, ranks.size) as u64);
    // Datasets of few chunks go to the ranks in turn.
    let rows = share(chunk_numbers(&grid, &slice.stored), (ranks.rank + index) % ranks.size, ranks.size);
    let boxes = rows.into_iter().flat_map(|row| Slab::of_chunks(grid, row).boxes(most_chunks));
    let boxes = boxes.filter_map(|region| region.intersection(&whole)?.intersection(&slice.region));
    Ok(boxes
        .map(|region| Assignment { wanted: Wanted { dataset: index, region }, handle, round_bytes })
        .collect())
}

/// Returns the numbers of the chunks that `boxes` reach into, as ranges in rising order.
fn chunk_numbers(grid: &Grid, boxes: &[Region]) -> Vec<Range<u64>> {
    let mut rows = Vec::new();
    for mut chunks in boxes.iter().map(|region| grid.touched(region)) {
        let whole =
            (0..chunks.ndim()).rev().take_while(|&axis| chunks.shape[axis] == grid.counts[axis]).count();
        let inner = chunks.ndim().saturating_sub(whole + 1);
        let length = volume(&chunks.shape[inner..]);
        chunks.shape[inner..].fill(1);
        rows.extend(chunks.points().map(|coords| grid.number(&coords)).map(|first| first..first + length));
    }
    rows.sort_by_key(|row| row.start);
    rows.dedup_by(|row, before| {
        let is_joined = row.start <= before.end;
        before.end = if is_joined { before.end.max(row.end) } else { before.end };
        is_joined
    });
    rows
}

/// Returns the part of `rows`, which are ranges of chunk numbers, that falls to `rank`.
fn share(mut rows: Vec<Range<u64>>, rank: usize, ranks: usize) -> Vec<Range<u64>> {
    let total: u64 = rows.iter().map(|row| row.end - row.start).sum();
    let [first, end] = [rank, rank + 1].map(|n| (total * n as u64).div_ceil(ranks as u64));
    let mut before = 0;
    rows.retain_mut(|row| {
        let length = row.end - row.start;
        let [from, to] = [first, end].map(|count| row.start + count.saturating_sub(before).min(length));
        *row = from..to;
        before += length;
        from < to
    });
    rows
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use gpuwrite_core::layout::Dims;

    #[test]
    fn the_ranks_share_exactly_the_chunks_that_boxes_reach_into() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let shape: Dims = (0..random.usize(0..4)).map(|_| random.u64(1..9)).collect();
            let grid = Grid::new(shape, shape.iter().map(|_| random.u64(1..4)).collect());
            let mut random_box = |_| {
                let start: Dims =
                    shape.iter().map(|&length| random.u64(0..length) * random.u64(0..2)).collect();
                Region {
                    shape: start.iter().zip(&shape).map(|(at, length)| random.u64(1..=length - at)).collect(),
                    start,
                }
            };
            let boxes: Vec<Region> = (0..3).map(&mut random_box).collect();
            let expected: BTreeSet<u64> =
                boxes.iter().flat_map(|region| region.points()).map(|at| grid.number_at(&at)).collect();
            let ranks = random.usize(1..6);
            let shares = (0..ranks).flat_map(|rank| share(chunk_numbers(&grid, &boxes), rank, ranks));
            assert_eq!(Vec::from_iter(shares.flatten()), Vec::from_iter(expected));
        }
    }
}
