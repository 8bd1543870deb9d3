//! Choosing a chunk shape that suits the ranks' blocks.
//!
//! Each length along an axis has a cost, as a rough share of the time that it adds to a write. The
//! costs of the axes add up, so the best shape of each size is found one axis at a time. `cubes` uses the
//! same search with other costs.

use std::collections::{BTreeMap, BTreeSet};

use super::chunking::{SEGMENT_ELEMENTS, wanted_elements};
use super::outline::{AxisOutline, Outline, gcd};
use super::{Dims, automatic_chunks, volume};

/// The costs per element that goes to another rank, that is in a chunk with several pieces, or that is
/// padding.
const SENT: f64 = 8.0;
const ASSEMBLED: f64 = 0.5;
const PADDING: f64 = 1.0;
/// The cost of having to exchange or assemble anything at all.
const CUT: f64 = 0.1;
/// The share of those two costs of assembling that small blocks are charged along each axis.
const JOINED: f64 = 0.1;
/// The cost of one more piece of a small block, as a number of elements.
const PIECE: f64 = 2048.0;
/// The cost of a chunk that is smaller than a segment, for each time that it fits into the rest of the segment.
const SMALL: f64 = 0.25;
/// No chunk is smaller than this share of a segment, whatever has to be exchanged.
pub(super) const FLOOR: f64 = 0.125;
/// The cost of an unusual size. It is multiplied by the square of the number of octaves (doublings) between a
/// chunk's size and the usual size.
const SIZE: f64 = 0.02;
/// Shapes whose sizes differ by less than an eighth of an octave compete with each other.
const CLASSES_PER_OCTAVE: f64 = 8.0;
/// The most borders along an axis against which each length is tried.
const MOST_BORDERS: usize = 256;

/// Returns a chunk shape that no block's border cuts, if there is one that is not too small. Otherwise the shape
/// joins blocks of the same rank, and leaves the ranks little to exchange.
pub(crate) fn fitted_chunks(shape: &[u64], element_bytes: usize, max_bytes: u64, blocks: &Outline) -> Dims {
    fitted_above(FLOOR, shape, element_bytes, max_bytes, blocks)
}

/// Works like [`fitted_chunks`], for the blocks of a dataset's first write. A few blocks may be no more than a
/// patch, which must not leave tiny chunks to all later writes.
pub(crate) fn chunks_for_first_blocks(
    shape: &[u64],
    element_bytes: usize,
    max_bytes: u64,
    blocks: &Outline,
) -> Dims {
    const FEW: f64 = 8.0;
    let floor = if blocks.elements() < FEW * blocks.mean_volume() { 1.0 } else { FLOOR };
    fitted_above(floor, shape, element_bytes, max_bytes, blocks)
}

fn fitted_above(floor: f64, shape: &[u64], element_bytes: usize, max_bytes: u64, blocks: &Outline) -> Dims {
    let plain = automatic_chunks(shape, element_bytes, max_bytes);
    if blocks.lines_up_with(&plain) {
        return plain;
    }
    let wanted = wanted_elements(shape, element_bytes, max_bytes);
    let search = ShapeSearch { shape, blocks, wanted, floor, limit: max_bytes / element_bytes as u64 };
    search.run(0..shape.len(), |axis, chunk| slab_cost(shape, axis, chunk), |_, _| 0.0).unwrap_or(plain)
}

/// A search for the cheapest chunk shape. It counts the costs of borders, of padding and of an unusual size.
pub(super) struct ShapeSearch<'s> {
    pub shape: &'s [u64],
    pub blocks: &'s Outline,
    /// The usual number of elements in a chunk.
    pub wanted: u64,
    /// The least share of a segment that a chunk may have.
    pub floor: f64,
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
            let whole = self.shape[axis];
            let borders = Borders::along(self.shape, self.blocks, axis);
            let cost = |length: u64| {
                let padding = (whole.next_multiple_of(length) - whole) as f64 / whole as f64;
                PADDING * padding
                    + borders.as_ref().map_or(0.0, |borders| borders.cost(length))
                    + length_cost(axis, length)
            };
            let tried = candidates(whole, self.blocks.along(axis), most);
            let lengths = cheapest(tried.map(|length| (cost(length), length, ())));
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
        let segment = SEGMENT_ELEMENTS.min(self.wanted).min(volume(self.shape)) as f64;
        best.retain(|&(_, elements, _)| elements as f64 >= self.floor * segment);
        let total = |&(cost, elements, _): &(f64, u64, Dims)| {
            let small = (segment / elements as f64 - 1.0).max(0.0);
            cost + SMALL * small + SIZE * (elements as f64 / self.wanted as f64).log2().powi(2)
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
fn candidates(length: u64, blocks: Option<&AxisOutline>, most: u64) -> impl Iterator<Item = u64> {
    const TRIED: u64 = 1024;
    let spans = blocks.into_iter().flat_map(|blocks| {
        [blocks.outer.positions().next().unwrap_or(0), blocks.outer.grain, blocks.grain()]
    });
    let spans: BTreeSet<u64> = spans.filter(|&span| span > 0).chain([length]).collect();
    let parts = spans.into_iter().flat_map(move |span| {
        (span.div_ceil(most)..).take(TRIED as usize).map(move |count| span.div_ceil(count))
    });
    let all: BTreeSet<u64> = (1..=TRIED).chain((10..32).map(|power| 1 << power)).chain(parts).collect();
    all.into_iter().filter(move |&part| part <= length.min(most))
}

/// The blocks' borders along one axis.
struct Borders {
    /// Each position between blocks of one rank, with the share of all the blocks' elements that one layer there
    /// has.
    inner: Vec<(u64, f64)>,
    /// The same for the positions at which a rank's blocks end.
    outer: Vec<(u64, f64)>,
    grain: u64,
    /// The number of the dataset's elements for each element of the blocks.
    sparseness: f64,
    /// The blocks' mean length, and the cost of cutting each in two, if they fill at most half a segment.
    small_blocks: Option<(u64, f64)>,
}

impl Borders {
    fn along(shape: &[u64], blocks: &Outline, axis: usize) -> Option<Self> {
        let outline = blocks.along(axis)?;
        // A border between two blocks has two faces.
        let share = |(at, area): (u64, f64)| (at, area / (2.0 * blocks.elements()));
        let are_small = blocks.mean_volume() <= SEGMENT_ELEMENTS as f64 / 2.0;
        Some(Self {
            inner: outline.inner.sample(MOST_BORDERS).into_iter().map(share).collect(),
            outer: outline.outer.sample(MOST_BORDERS).into_iter().map(share).collect(),
            grain: outline.grain(),
            sparseness: (volume(shape) as f64 / blocks.elements()).max(1.0),
            small_blocks: are_small.then(|| (blocks.mean_shape()[axis], PIECE / blocks.mean_volume())),
        })
    }

    /// Returns the cost of the borders that cut chunks of this length, and of the chunks that cut small blocks.
    fn cost(&self, chunk: u64) -> f64 {
        let pieces = self.small_blocks.map_or(0.0, |(length, cost)| {
            cost * length.saturating_sub(gcd(chunk, self.grain)) as f64 / chunk as f64
        });
        if self.grain.is_multiple_of(chunk) {
            return pieces;
        }
        // Small blocks have to be joined along some axis, and joining them along more axes costs no more.
        let weight = if self.small_blocks.is_some() { JOINED } else { 1.0 };
        let cutting = self.inner.iter().chain(&self.outer).filter(|(at, _)| at % chunk > 0);
        let assembled: f64 = cutting.map(|(_, layer)| layer * chunk as f64).sum();
        // Where no rank has a block beyond a border, the rest of the chunk is filled in. That counts as sending.
        let beyond = |&(at, layer): &(u64, f64)| layer * (at % chunk).min(chunk - at % chunk) as f64;
        let sent: f64 = self.outer.iter().map(beyond).sum();
        pieces + weight * (CUT + ASSEMBLED * assembled.min(1.0)) + SENT * sent.min(self.sparseness)
    }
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
    use crate::layout::{Grid, Region};

    /// Splits `shape` evenly among the ranks. The first ranks along an axis take one more element.
    pub fn split(shape: &[u64], ranks: &[u64]) -> Vec<Region> {
        let start =
            |axis: usize, at: u64| at * (shape[axis] / ranks[axis]) + at.min(shape[axis] % ranks[axis]);
        let block = |at: Dims| Region::from_bounds(shape.len(), |a| (start(a, at[a]), start(a, at[a] + 1)));
        Region::whole(ranks.iter().copied().collect()).points().map(block).collect()
    }

    /// Outlines `blocks`, of which `rank_of` gives each one's rank from its number.
    fn shared_out(shape: &[u64], blocks: &[Region], rank_of: impl Fn(usize) -> usize) -> Outline {
        let mut ranks = BTreeMap::<usize, Vec<Region>>::new();
        for (number, &block) in blocks.iter().enumerate() {
            ranks.entry(rank_of(number)).or_default().push(block);
        }
        Outline::of_all(&Vec::from_iter(ranks.values().map(|own| Outline::of_rank(shape, own))))
    }

    /// Outlines `blocks`, each of which is on a rank of its own.
    pub fn one_each(shape: &[u64], blocks: &[Region]) -> Outline {
        shared_out(shape, blocks, |number| number)
    }

    /// Returns the chunks for cubes of this `side` that cover 256³ elements.
    fn for_boxes(side: u64, rank_of: impl Fn(&Region) -> u64) -> Vec<u64> {
        let shape = [256; 3];
        let boxes = split(&shape, &[256 / side; 3]);
        let outline = shared_out(&shape, &boxes, |number| rank_of(&boxes[number]) as usize);
        fitted_chunks(&shape, 4, u64::MAX, &outline).to_vec()
    }

    #[test]
    fn boxes_that_fill_a_segment_are_chunks() {
        for side in [32, 64] {
            assert_eq!(for_boxes(side, |_| 0), [side; 3]);
            let scattered = for_boxes(side, |block| block.start.iter().sum::<u64>() / side % 5);
            assert_eq!(scattered, [side; 3]);
        }
    }

    #[test]
    fn smaller_boxes_are_joined_within_a_rank() {
        let joins_whole_boxes = |chunk: &[u64], side: u64| {
            volume(chunk) >= SEGMENT_ELEMENTS && chunk.iter().all(|length| length.is_multiple_of(side))
        };
        for side in [8, 16] {
            let alone = for_boxes(side, |_| 0);
            assert!(joins_whole_boxes(&alone, side), "{alone:?}");
            for part in [32, 64, 128] {
                let chunk = for_boxes(side, |block| block.start.iter().map(|at| at / part).sum::<u64>() % 7);
                let stays = chunk.iter().all(|&length| part.is_multiple_of(length));
                assert!(joins_whole_boxes(&chunk, side) && stays, "{side} in {part}: {chunk:?}");
            }
        }
        assert_eq!(for_boxes(16, |block| block.start.iter().sum::<u64>() / 16 % 5), [16; 3]);
    }

    #[test]
    fn tiny_blocks_do_not_make_tiny_chunks() {
        for (shape, counts) in [(&[320_000][..], &[160_000][..]), (&[400, 800], &[400, 400])] {
            for ranks in [1, 3] {
                let outline = shared_out(shape, &split(shape, counts), |number| number % ranks);
                let chunk = fitted_chunks(shape, 4, u64::MAX, &outline);
                assert!(volume(&chunk) >= SEGMENT_ELEMENTS, "{shape:?} on {ranks}: {chunk:?}");
            }
        }
    }

    #[test]
    fn a_few_boxes_in_a_huge_level_get_small_chunks() {
        let shape = [1024; 3];
        for (side, expected) in [(32, 32), (16, 16), (4, 16)] {
            let at = |number: u64, axis: usize| (number * [7, 11, 13][axis] % 31) * 32 + side;
            let block = |number| Region::from_bounds(3, |axis| (at(number, axis), at(number, axis) + side));
            let outline = Outline::of_rank(&shape, &Vec::from_iter((0..20).map(block)));
            let chunk = fitted_chunks(&shape, 4, u64::MAX, &outline);
            assert!((4096..=2 * u64::pow(expected, 3)).contains(&volume(&chunk)), "{side}: {chunk:?}");
        }
    }

    /// Returns the chunk shape, and the share of the elements that lie in chunks which a border cuts.
    fn fit(shape: &[u64], ranks: &[u64]) -> (Dims, f64) {
        let blocks = split(shape, ranks);
        let grid = Grid::new(
            shape.iter().copied().collect(),
            fitted_chunks(shape, 4, u64::MAX, &one_each(shape, &blocks)),
        );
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
            let chunk = fitted_chunks(&shape, 8, limit, &one_each(&shape, &split(&shape, &ranks)));
            assert!(
                volume(&chunk) * 8 <= limit && chunk.iter().zip(&shape).all(|(c, n)| (1..=*n).contains(c))
            );
        }
    }
}
