//! A summary of where the ranks' blocks lie, from which chunks and shards are chosen. Its size is bounded, so
//! that rank 0 need not hear of every block.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Dims, Region};

/// The most positions that a set of [`Cuts`] keeps.
const MOST_POSITIONS: usize = 4096;

/// The blocks of one rank, or of all ranks, of one dataset.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outline {
    /// The number of blocks that are not empty.
    blocks: u64,
    /// The number of elements in those blocks.
    elements: f64,
    /// The outline along each axis. The list is empty if there are no blocks.
    axes: Vec<AxisOutline>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct AxisOutline {
    /// The faces beyond which the same rank has another block.
    pub inner: Cuts,
    /// The faces beyond which another rank has a block, or no rank has one.
    pub outer: Cuts,
    /// The sum of the blocks' lengths.
    lengths: f64,
}

/// The places along one axis, inside the dataset, at which blocks start or end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cuts {
    /// The greatest common divisor of all positions, or 0 if there are none.
    pub grain: u64,
    /// The total area of the blocks' faces at each position that is in the sample.
    areas: BTreeMap<u64, f64>,
    /// The sample has about one in 2 to this power of all positions. A hash of the position decides, so all
    /// ranks keep the same ones.
    halvings: u32,
}

pub(super) fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b > 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// Mixes `value` into `hash`.
fn mixed(hash: u64, value: u64) -> u64 {
    let product = u128::from(hash ^ value ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

fn is_sampled(position: u64, halvings: u32) -> bool {
    mixed(mixed(0, position), 0).leading_zeros() >= halvings
}

impl Cuts {
    fn add(&mut self, position: u64, area: f64) {
        self.grain = gcd(position, self.grain);
        if is_sampled(position, self.halvings) {
            *self.areas.entry(position).or_default() += area;
            self.thin_to(MOST_POSITIONS);
        }
    }

    fn merge(&mut self, other: &Self) {
        self.grain = gcd(other.grain, self.grain);
        while self.halvings < other.halvings {
            self.halve();
        }
        for (&position, &area) in &other.areas {
            self.add(position, area);
        }
    }

    fn halve(&mut self) {
        self.halvings += 1;
        self.areas.retain(|&position, _| is_sampled(position, self.halvings));
    }

    fn thin_to(&mut self, most: usize) {
        while self.areas.len() > most {
            self.halve();
        }
    }

    /// Returns the positions in rising order. Of very many positions, it returns a sample.
    pub fn positions(&self) -> impl Iterator<Item = u64> {
        self.areas.keys().copied()
    }

    /// Returns the number of positions that each one in the sample stands for.
    pub fn sampling(&self) -> u64 {
        1 << self.halvings
    }

    /// Returns at most `most` positions, each with the area of the faces that it stands for.
    pub fn sample(&self, most: usize) -> Vec<(u64, f64)> {
        let mut cuts = self.clone();
        cuts.thin_to(most);
        cuts.areas.iter().map(|(&position, area)| (position, area * cuts.sampling() as f64)).collect()
    }
}

impl AxisOutline {
    /// Returns the greatest common divisor of all places at which blocks start or end, or 0 if there are none.
    pub fn grain(&self) -> u64 {
        gcd(self.inner.grain, self.outer.grain)
    }

    /// Outlines one rank's `blocks` along `axis`, which has this `length`. `solid` is the box that the blocks
    /// fill, if they leave no gap.
    fn of(blocks: &[&Region], solid: Option<Region>, axis: usize, length: u64) -> Self {
        let mut outline = Self::default();
        // Where there are gaps, a face counts as inner only if another block has exactly the same face.
        let mut faces = Vec::new();
        for block in blocks {
            outline.lengths += block.shape[axis] as f64;
            let area = (block.volume() / block.shape[axis]) as f64;
            for at in [block.start[axis], block.end(axis)].into_iter().filter(|&at| at > 0 && at < length) {
                match solid {
                    Some(hull) if at == hull.start[axis] || at == hull.end(axis) => {
                        outline.outer.add(at, area)
                    }
                    Some(_) => outline.inner.add(at, area),
                    None => {
                        let face = block.along(axis, at..at);
                        faces.push((face.start.into_iter().chain(face.shape).fold(0, mixed), at, area));
                    }
                }
            }
        }
        faces.sort_unstable_by_key(|&(hash, at, _)| (hash, at));
        for same in faces.chunk_by(|a, b| a == b) {
            let (_, at, area) = same[0];
            let cuts = if same.len() > 1 { &mut outline.inner } else { &mut outline.outer };
            cuts.add(at, area * same.len() as f64);
        }
        outline
    }
}

impl Outline {
    /// Outlines one rank's `blocks`, which lie inside a dataset of this `shape`.
    pub(crate) fn of_rank(shape: &[u64], blocks: &[Region]) -> Self {
        let blocks = Vec::from_iter(blocks.iter().filter(|block| !block.is_empty()));
        let Some(hull) = blocks.iter().map(|block| **block).reduce(|hull, block| hull.hull(&block)) else {
            return Self::default();
        };
        let elements = blocks.iter().fold(0, |sum: u64, block| sum.saturating_add(block.volume()));
        let solid = (elements == hull.volume()).then_some(hull);
        let axes = (0..shape.len()).map(|axis| AxisOutline::of(&blocks, solid, axis, shape[axis])).collect();
        Self { blocks: blocks.len() as u64, elements: elements as f64, axes }
    }

    /// Joins the outlines of several ranks.
    pub(crate) fn of_all(ranks: &[Self]) -> Self {
        let mut all = Self::default();
        for rank in ranks.iter().filter(|rank| !rank.is_empty()) {
            all.blocks += rank.blocks;
            all.elements += rank.elements;
            all.axes.resize_with(rank.axes.len(), AxisOutline::default);
            for (all, own) in all.axes.iter_mut().zip(&rank.axes) {
                all.inner.merge(&own.inner);
                all.outer.merge(&own.outer);
                all.lengths += own.lengths;
            }
        }
        all
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.blocks == 0
    }

    /// Returns the outline along `axis`, or `None` if there are no blocks.
    pub(crate) fn along(&self, axis: usize) -> Option<&AxisOutline> {
        self.axes.get(axis)
    }

    /// Returns whether chunks of this shape have no block's face inside them.
    pub(super) fn lines_up_with(&self, chunk: &[u64]) -> bool {
        self.axes.iter().zip(chunk).all(|(axis, &length)| axis.grain().is_multiple_of(length))
    }

    pub(super) fn elements(&self) -> f64 {
        self.elements
    }

    /// Returns the mean number of elements in a block.
    pub(super) fn mean_volume(&self) -> f64 {
        self.elements / self.blocks.max(1) as f64
    }

    /// Returns the blocks' mean length along each axis.
    pub(super) fn mean_shape(&self) -> Dims {
        self.axes.iter().map(|axis| (axis.lengths / self.blocks as f64).round() as u64).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn squares(corners: &[[u64; 2]]) -> Outline {
        let square = |at: &[u64; 2]| Region::from_bounds(2, |axis| (at[axis], at[axis] + 8));
        Outline::of_rank(&[64, 64], &Vec::from_iter(corners.iter().map(square)))
    }

    #[test]
    fn a_face_is_inner_only_between_blocks_of_one_rank() {
        let all = Outline::of_all(&[
            squares(&[[0, 0], [0, 8], [8, 8]]),
            squares(&[]),
            squares(&[[0, 16], [0, 24]]),
        ]);
        let across = all.along(1).unwrap();
        assert_eq!(across.inner.sample(9), [(8, 16.0), (24, 16.0)]);
        assert_eq!(across.outer.sample(9), [(8, 8.0), (16, 24.0), (32, 8.0)]);
        assert_eq!((across.grain(), all.mean_volume()), (8, 64.0));
    }

    #[test]
    fn very_many_blocks_make_a_small_outline_with_an_exact_grain() {
        let block = |number: u64| Region::from_bounds(1, |_| (6 * number, 6 * number + 3));
        let outline = Outline::of_rank(&[1 << 20], &Vec::from_iter((0..100_000).map(block)));
        let outer = &outline.along(0).unwrap().outer;
        assert!(outer.positions().count() <= MOST_POSITIONS && outer.grain == 3);
        let area: f64 = outer.sample(1000).iter().map(|face| face.1).sum();
        assert!((170_000.0..230_000.0).contains(&area), "{area}");
    }
}
