//! Choosing a chunk shape that suits the ranks' blocks.
//!
//! Each length along an axis has a cost, as a rough share of the time that it adds to a write. The
//! costs of the axes add up, so the best shape of each size is found one axis at a time. `cubes` uses the
//! same search with other costs.

use std::collections::{BTreeMap, BTreeSet};

use super::chunking::wanted_elements;
use super::{Dims, Region, automatic_chunks};

/// The costs per element that goes to another rank, that is in a chunk with several pieces, or that is
/// padding.
const SENT: f64 = 8.0;
const ASSEMBLED: f64 = 0.5;
const PADDING: f64 = 1.0;
/// The cost of having to exchange anything at all, which makes the host wait for the GPU.
const EXCHANGE: f64 = 0.1;
/// The cost of an unusual size. It is multiplied by the square of the number of octaves (doublings) between a
/// chunk's size and the usual size.
const SIZE: f64 = 0.02;
/// Shapes whose sizes differ by less than an eighth of an octave compete with each other.
const CLASSES_PER_OCTAVE: f64 = 8.0;

/// Returns a chunk shape that no block's border cuts, if there is one, and otherwise a shape that leaves the
/// ranks little to exchange.
pub(crate) fn fitted_chunks(shape: &[u64], element_bytes: usize, max_bytes: u64, blocks: &[Region]) -> Dims {
    let plain = automatic_chunks(shape, element_bytes, max_bytes);
    let cuts = cuts(shape, blocks);
    if cuts.iter().zip(plain).all(|(cuts, chunk)| cuts.iter().all(|at| at % chunk == 0)) {
        return plain;
    }
    let wanted = wanted_elements(shape, element_bytes, max_bytes);
    let search = ShapeSearch { shape, cuts: &cuts, wanted, limit: max_bytes / element_bytes as u64 };
    search.run(0..shape.len(), |axis, chunk| slab_cost(shape, axis, chunk), |_, _| 0.0).unwrap_or(plain)
}

/// Returns for each axis the places, inside the dataset, at which a block starts or ends.
pub(super) fn cuts(shape: &[u64], blocks: &[Region]) -> Vec<BTreeSet<u64>> {
    let along = |axis: usize| {
        let ends = blocks.iter().filter(|block| !block.is_empty()).flat_map(|b| [b.start[axis], b.end(axis)]);
        ends.filter(|&at| at > 0 && at < shape[axis]).collect()
    };
    (0..shape.len()).map(along).collect()
}

/// A search for the cheapest chunk shape. It counts the costs of borders, of padding and of an unusual size.
pub(super) struct ShapeSearch<'s> {
    pub shape: &'s [u64],
    pub cuts: &'s [BTreeSet<u64>],
    /// The usual number of elements in a chunk.
    pub wanted: u64,
    /// The most elements that a chunk may have.
    pub limit: u64,
}

impl ShapeSearch<'_> {
    /// Chooses a length for each of `axes`, in that order. `length_cost` is the further cost of a length along
    /// an axis. `size_cost` is the further cost of the product of the lengths up to and including an axis.
    /// Returns `None` if the dataset is empty.
    pub fn run(
        &self,
        axes: impl Iterator<Item = usize>,
        length_cost: impl Fn(usize, u64) -> f64,
        size_cost: impl Fn(usize, u64) -> f64,
    ) -> Option<Dims> {
        let most = (2 * self.wanted).min(self.limit).max(1);
        let mut best = vec![(0.0, 1, self.shape.iter().map(|_| 1).collect::<Dims>())];
        for axis in axes {
            let (whole, cuts) = (self.shape[axis], &self.cuts[axis]);
            let cost = |length| fitting_cost(whole, cuts, length) + length_cost(axis, length);
            let lengths = cheapest(candidates(whole, cuts, most).map(|length| (cost(length), length, ())));
            let size_cost = &size_cost;
            let longer = best.iter().flat_map(|&(so_far, elements, chunk)| {
                let fitting = lengths.iter().filter(move |option| elements * option.1 <= most);
                fitting.map(move |&(cost, length, ())| {
                    let mut chunk = chunk;
                    chunk[axis] = length;
                    (so_far + cost + size_cost(axis, elements * length), elements * length, chunk)
                })
            });
            best = cheapest(longer);
        }
        let total = |&(cost, elements, _): &(f64, u64, Dims)| {
            cost + SIZE * (elements as f64 / self.wanted as f64).log2().powi(2)
        };
        best.into_iter().min_by(|a, b| total(a).total_cmp(&total(b))).map(|found| found.2)
    }
}

/// Returns the cheapest option in each class of sizes. An option is a cost, a size and any other value.
fn cheapest<T: Copy>(options: impl Iterator<Item = (f64, u64, T)>) -> Vec<(f64, u64, T)> {
    let mut classes = BTreeMap::new();
    for option in options {
        let kept = classes.entry(((option.1 as f64).log2() * CLASSES_PER_OCTAVE) as u32).or_insert(option);
        if option.0 < kept.0 {
            *kept = option;
        }
    }
    classes.into_values().collect()
}

/// Returns the chunk lengths to try along an axis: all short lengths, the powers of two, and the lengths that
/// divide the axis, its first part or all its parts nearly evenly.
fn candidates(length: u64, cuts: &BTreeSet<u64>, most: u64) -> impl Iterator<Item = u64> {
    const TRIED: u64 = 1024;
    let gcd = |mut a: u64, mut b: u64| {
        while b > 0 {
            (a, b) = (b, a % b);
        }
        a
    };
    let spans =
        [length, cuts.first().copied().unwrap_or(length), cuts.iter().copied().reduce(gcd).unwrap_or(length)];
    let parts = spans.into_iter().flat_map(move |span| {
        (span.div_ceil(most)..).take(TRIED as usize).map(move |count| span.div_ceil(count))
    });
    let all: BTreeSet<u64> = (1..=TRIED).chain((10..32).map(|power| 1 << power)).chain(parts).collect();
    all.into_iter().filter(move |&part| part <= length.min(most))
}

/// Returns the cost of the padding, and of the borders that cut chunks, along an axis of `length`.
fn fitting_cost(length: u64, cuts: &BTreeSet<u64>, chunk: u64) -> f64 {
    let share = |elements: u64| elements as f64 / length as f64;
    let cut = |into: u64| ASSEMBLED * share(chunk) + SENT * share(into.min(chunk - into));
    let borders: f64 = cuts.iter().map(|at| at % chunk).filter(|&into| into > 0).map(cut).sum();
    let padding = PADDING * share(length.next_multiple_of(chunk) - length);
    padding + if borders > 0.0 { EXCHANGE + borders } else { 0.0 }
}

/// Returns the cost of a length to a codec that reads a chunk as one run of bytes.
fn slab_cost(shape: &[u64], axis: usize, chunk: u64) -> f64 {
    let length = shape[axis];
    // Other things being equal, slow axes are split first.
    let mut cost = 0.002 * axis as f64 * (length as f64 / chunk as f64).log2();
    if axis + 1 == shape.len() && chunk < length {
        // Short rows are slow to gather and compress badly, and lanes load four elements at a time.
        cost += 8.0 / chunk as f64 + if chunk.is_multiple_of(4) { 0.0 } else { 0.02 };
    }
    cost
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::layout::{Grid, volume};

    /// Splits `shape` evenly among the ranks. The first ranks along an axis take one more element.
    pub fn split(shape: &[u64], ranks: &[u64]) -> Vec<Region> {
        let start =
            |axis: usize, at: u64| at * (shape[axis] / ranks[axis]) + at.min(shape[axis] % ranks[axis]);
        let block = |at: Dims| Region::from_bounds(shape.len(), |a| (start(a, at[a]), start(a, at[a] + 1)));
        Region::whole(ranks.iter().copied().collect()).points().map(block).collect()
    }

    /// Returns the chunk shape, and the share of the elements that lie in chunks which a border cuts.
    fn fit(shape: &[u64], ranks: &[u64]) -> (Dims, f64) {
        let blocks = split(shape, ranks);
        let grid = Grid::new(shape.iter().copied().collect(), fitted_chunks(shape, 4, u64::MAX, &blocks));
        let whole: u64 = blocks.iter().map(|block| grid.elements_in(&grid.covered(block)).volume()).sum();
        (grid.chunk, 1.0 - whole as f64 / volume(shape) as f64)
    }

    #[test]
    fn chunks_line_up_where_a_regular_grid_can() {
        let cases: [(&[u64], &[u64]); 5] = [
            (&[1000, 1000, 1000], &[3, 2, 2]),
            (&[768, 768, 768], &[4, 4, 4]),
            (&[1009, 600, 600], &[7, 3, 3]),
            (&[6000, 9000], &[2, 3]),
            (&[3_000_000_000], &[1000]),
        ];
        for (shape, ranks) in cases {
            let (chunk, cut) = fit(shape, ranks);
            assert!(cut == 0.0 && (1 << 15..=1 << 19).contains(&volume(&chunk)), "{shape:?}: {chunk:?}");
        }
    }

    #[test]
    fn few_chunks_are_cut_where_it_cannot() {
        for (shape, ranks) in [(&[1000, 1000, 1000], &[2, 2, 3]), (&[997, 1009, 1013], &[3, 3, 3])] {
            let (chunk, cut) = fit(shape, ranks);
            assert!(cut < 0.3 && volume(&chunk) >= 1 << 16, "{shape:?}: {chunk:?} cuts {cut}");
        }
    }

    #[test]
    fn the_limit_holds_for_any_blocks() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..100 {
            let shape: Vec<u64> = (0..random.usize(1..5)).map(|_| random.u64(1..3000)).collect();
            let ranks: Vec<u64> = shape.iter().map(|_| random.u64(1..4)).collect();
            let limit = random.u64(8..1 << 21);
            let chunk = fitted_chunks(&shape, 8, limit, &split(&shape, &ranks));
            assert!(
                volume(&chunk) * 8 <= limit && chunk.iter().zip(&shape).all(|(c, n)| (1..=*n).contains(c))
            );
        }
    }
}
