//! Choosing a chunk shape for the predictor, which gains from neighbours along up to three axes.
//!
//! The costs here add to those of `fitting`, and are also rough shares of the time of a write.

use super::chunking::bytes_for_a_short_index;
use super::fitting::{FLOOR, ShapeSearch};
use super::{Dims, Outline, automatic_chunks, volume};

const USUAL_BYTES: u64 = 1 << 20;
/// The most axes along which a chunk is predicted.
const PREDICTED_AXES: usize = 3;
/// An axis of at most this length is taken to hold the components of a vector or of a tensor.
const MOST_COMPONENTS: u64 = 9;
/// The longest rows, and the largest planes, that the GPU's kernels keep in shared memory.
const NEAR_ROW: u64 = 1024;
const NEAR_PLANE: u64 = 4096;

/// The cost per element on a face, where an element lacks its neighbour along one axis and takes more bits.
const FACE: f64 = 0.5;
/// The cost of dividing an axis of components.
const SPLIT_COMPONENTS: f64 = 0.1;
/// The cost of a row or a plane that is too large for shared memory.
const FAR: f64 = 0.03;
/// The costs of rows that are no multiple of the 4 elements that a lane loads, or of the 32 that it predicts.
const RAGGED_QUADS: f64 = 0.02;
const RAGGED_STRIPS: f64 = 0.005;

/// Returns the shape of chunks of about 1 MiB, and of at most `max_bytes`, that are near cubes. The shape lines
/// up with the `blocks` of all ranks, unless that makes chunks so thin that an exchange costs less.
pub fn cubic_chunks(shape: &[u64], element_bytes: usize, max_bytes: u64, blocks: &Outline) -> Dims {
    let limit = max_bytes / element_bytes as u64;
    let usual_bytes = USUAL_BYTES.max(bytes_for_a_short_index(volume(shape) * element_bytes as u64));
    let wanted = (usual_bytes / element_bytes as u64).min(limit).max(1);
    if volume(shape) <= wanted && blocks.lines_up_with(shape) {
        return shape.iter().map(|&length| length.max(1)).collect();
    }

    // An axis of length 1 has no effect on how the elements lie.
    let fastest_first = Vec::from_iter((0..shape.len()).rev().filter(|&axis| shape[axis] != 1));
    let length_cost = |axis: usize, chunk: u64| {
        let row = if fastest_first.first() == Some(&axis) { row_cost(shape[axis], chunk) } else { 0.0 };
        row + prediction_cost(shape, axis, chunk)
    };
    let size_cost = |axis: usize, elements: u64| {
        let is_far = match fastest_first[..] {
            [row, _, ..] if axis == row => elements > NEAR_ROW,
            [_, plane, _, ..] if axis == plane => elements > NEAR_PLANE,
            _ => false,
        };
        if is_far { FAR } else { 0.0 }
    };
    ShapeSearch { shape, blocks, wanted, floor: FLOOR, limit }
        .run(fastest_first.iter().copied(), length_cost, size_cost)
        .unwrap_or_else(|| automatic_chunks(shape, element_bytes, max_bytes))
}

/// Returns the cost of the ratio that is lost by dividing `axis` into chunks of this length.
fn prediction_cost(shape: &[u64], axis: usize, chunk: u64) -> f64 {
    let length = shape[axis];
    let split = if length <= MOST_COMPONENTS && chunk < length { SPLIT_COMPONENTS } else { 0.0 };
    let faster = shape[axis + 1..].iter().filter(|&&length| length > MOST_COMPONENTS).count();
    if faster >= PREDICTED_AXES {
        return split;
    }
    // The step from the values to the padding costs as much as another face.
    let faces = length.div_ceil(chunk) + u64::from(!length.is_multiple_of(chunk));
    split + FACE * faces as f64 / length as f64
}

/// Returns the cost of the speed that is lost on rows of `chunk` elements, along a fastest axis of `length`.
fn row_cost(length: u64, chunk: u64) -> f64 {
    let ragged = |multiple: u64, cost: f64| if chunk.is_multiple_of(multiple) { 0.0 } else { cost };
    // Short rows are slow to gather, unless they are whole and so follow each other in memory.
    let gathering = if chunk < length { 0.25 / chunk as f64 } else { 0.0 };
    gathering + ragged(4, RAGGED_QUADS) + ragged(32, RAGGED_STRIPS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Grid;
    use crate::layout::fitting::tests::{one_each, split};

    fn chunks(shape: &[u64]) -> Vec<u64> {
        cubic_chunks(shape, 4, u64::MAX, &Outline::default()).to_vec()
    }

    #[test]
    fn chunks_are_cubes_along_the_three_fastest_axes() {
        assert_eq!(chunks(&[512, 512, 512]), [64, 64, 64]);
        assert_eq!(chunks(&[100, 512, 512, 1, 512]), [1, 64, 64, 1, 64]);
        assert_eq!(chunks(&[4096, 4096]), [512, 512]);
        assert_eq!(chunks(&[1 << 30]), [1 << 18]);
        assert_eq!(chunks(&[5, 7]), [5, 7]);
        assert_eq!(chunks(&[0, 7]), [1, 7]);
        assert!(chunks(&[]).is_empty());
    }

    #[test]
    fn components_stay_whole() {
        for (shape, axis) in [(&[3, 256, 256, 256][..], 0), (&[256, 256, 256, 5], 3), (&[1 << 24, 3], 1)] {
            assert_eq!(chunks(shape)[axis], shape[axis], "{shape:?}");
        }
    }

    #[test]
    fn awkward_shapes_get_little_padding_and_rows_that_suit_the_gpu() {
        for shape in [[500, 500, 500], [100, 500, 500], [1000, 1000, 1000], [257, 513, 1025], [90, 721, 1440]]
        {
            let chunk = chunks(&shape);
            let padded = shape.iter().zip(&chunk).map(|(length, &part)| length.next_multiple_of(part));
            assert!(padded.product::<u64>() <= volume(&shape) / 100 * 105, "{shape:?}: {chunk:?}");
            assert!(chunk.iter().all(|&length| length >= 25), "{shape:?}: {chunk:?}");
            assert!(chunk[2].is_multiple_of(4) && chunk[1] * chunk[2] <= NEAR_PLANE, "{shape:?}: {chunk:?}");
        }
    }

    #[test]
    fn chunks_line_up_where_the_blocks_are_even() {
        let cases: [(&[u64], &[u64]); 6] = [
            (&[1000, 1000, 1000], &[4, 2, 2]),
            (&[768, 768, 768], &[4, 4, 4]),
            (&[510, 510, 510], &[3, 3, 3]),
            (&[512, 512, 512], &[64, 1, 1]),
            (&[6000, 9000], &[2, 3]),
            (&[3_000_000_000], &[1000]),
        ];
        for (shape, ranks) in cases {
            let blocks = split(shape, ranks);
            let grid = Grid::new(
                shape.iter().copied().collect(),
                cubic_chunks(shape, 4, u64::MAX, &one_each(shape, &blocks)),
            );
            let whole: u64 = blocks.iter().map(|block| grid.elements_in(&grid.covered(block)).volume()).sum();
            let chunk = grid.chunk;
            assert_eq!(whole, volume(shape), "{shape:?}: {chunk:?}");
            assert!(volume(&chunk) >= 1 << 16 && chunk.iter().all(|&n| n >= 8), "{shape:?}: {chunk:?}");
        }
    }

    #[test]
    fn little_is_exchanged_where_the_blocks_are_uneven() {
        for (shape, ranks) in [([1000, 1000, 1000], [3, 1, 1]), ([997, 1009, 1013], [3, 3, 3])] {
            let blocks = split(&shape, &ranks);
            let chunk = cubic_chunks(&shape, 4, u64::MAX, &one_each(&shape, &blocks));
            for (axis, length) in chunk.into_iter().enumerate() {
                let is_near = |at: u64| (at % length).min(length - at % length) <= 3;
                let mut cuts = blocks.iter().map(|block| block.start[axis]);
                assert!(length >= 8 && cuts.all(is_near), "{shape:?}: {chunk:?}");
            }
        }
    }

    #[test]
    fn the_limit_holds_for_any_blocks() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..100 {
            let shape: Vec<u64> = (0..random.usize(1..5)).map(|_| random.u64(1..3000)).collect();
            let ranks: Vec<u64> = shape.iter().map(|_| random.u64(1..4)).collect();
            let limit = random.u64(8..1 << 21);
            let chunk = cubic_chunks(&shape, 8, limit, &one_each(&shape, &split(&shape, &ranks)));
            assert!(
                volume(&chunk) * 8 <= limit && chunk.iter().zip(&shape).all(|(c, n)| (1..=*n).contains(c))
            );
        }
    }
}
