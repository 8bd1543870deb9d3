//! Which part of a set of files holds which chunk of a dataset.
//!
//! All coordinates here are those of chunks, without any axis of steps, so every step is divided alike.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Dims, Grid, Region};

/// The greatest depth of a tree, which bounds every recursion here.
const DEEPEST: usize = 64;
/// The number of boxes that a tree may have in any case. Each box costs other readers time in every read.
const ALWAYS_ALLOWED_BOXES: usize = 1024;
/// The number of boxes that a tree may have for each part, if that allows more.
const BOXES_PER_PART: usize = 4;
/// The number of rounds of stripes up to which [`Assignment::pieces`] lists each stripe.
const MOST_LISTED_ROUNDS: u64 = 16;

/// The division of a dataset's chunks among the parts. This is a stored format: variants may be added at the
/// end, and nothing else may change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Assignment {
    /// A k-d tree in preorder, whose leaves cover the grid.
    Boxes(Vec<Branch>),
    /// Stripes of `length` chunks along the first axis, which go to the `parts` in turn.
    Stripes { length: u64, parts: u32 },
}

/// A node of a k-d tree. This is a stored format too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Branch {
    Part(u32),
    /// The chunks before `at` on `axis` belong to the next node, and the others to node number `upper`.
    Cut {
        axis: usize,
        at: u64,
        upper: usize,
    },
}

/// A box of chunks, after the part that has it or should have it.
pub type PartBox = (u32, Region);

impl Grid {
    /// Returns the coordinates of the chunks whose centres lie in `block`. Blocks that do not overlap get no
    /// chunk in common.
    pub fn centred_in(&self, block: &Region) -> Region {
        Region::from_bounds(self.ndim(), |axis| {
            let nearest = |element: u64| match element == self.shape[axis] {
                true => self.counts[axis],
                false => (element + self.chunk[axis] / 2) / self.chunk[axis],
            };
            (nearest(block.start[axis]), nearest(block.end(axis)))
        })
    }
}

fn halves(region: &Region, axis: usize, at: u64) -> [Region; 2] {
    let at = at.clamp(region.start[axis], region.end(axis));
    [region.along(axis, region.start[axis]..at), region.along(axis, at..region.end(axis))]
}

impl Assignment {
    /// Divides a grid of `counts` chunks so that the parts get the boxes that they have `wanted`, as far as a
    /// small tree allows. The other chunks go with the nearest box before them.
    pub fn following(counts: Dims, wanted: Vec<PartBox>, parts: u32) -> Self {
        let whole = Region::whole(counts);
        let covered: u64 = wanted.iter().map(|(_, region)| region.volume()).sum();
        // A small box of one part does not show where the other parts will write.
        if wanted.iter().all(|other| other.0 == wanted[0].0) && covered.saturating_mul(2) < whole.volume() {
            return Self::even(counts, parts);
        }
        let mut tree = Vec::new();
        follow(&mut tree, &whole, wanted, ALWAYS_ALLOWED_BOXES.max(BOXES_PER_PART * parts as usize), 1);
        Self::Boxes(tree)
    }

    /// Divides a grid of `counts` chunks into slabs of about the same size.
    pub fn even(counts: Dims, parts: u32) -> Self {
        let mut tree = Vec::new();
        slice(&mut tree, &Region::whole(counts), 0..parts);
        Self::Boxes(tree)
    }

    /// Returns stripes of which `rows` rows of chunks give about one to each part.
    pub fn striped(rows: u64, parts: u32) -> Self {
        Self::Stripes { length: (rows / u64::from(parts)).max(1), parts }
    }

    /// Returns whether a stored assignment suits a grid with `ndim` axes in a set of `parts`.
    pub fn is_sound(&self, ndim: usize, parts: u32) -> bool {
        /// Returns the number of the node after the subtree at `node`, if that subtree is sound.
        fn end(tree: &[Branch], node: usize, depth: usize, limits: (usize, u32)) -> Option<usize> {
            match *tree.get(node).filter(|_| depth <= DEEPEST)? {
                Branch::Part(part) => (part < limits.1).then_some(node + 1),
                Branch::Cut { axis, upper, .. } => {
                    let is_sound = axis < limits.0 && end(tree, node + 1, depth + 1, limits)? == upper;
                    end(tree, is_sound.then_some(upper)?, depth + 1, limits)
                }
            }
        }
        match self {
            Self::Boxes(tree) => end(tree, 0, 1, (ndim, parts)) == Some(tree.len()),
            &Self::Stripes { length, parts: own } => {
                ndim > 0 && own == parts && (1..=1 << 32).contains(&length)
            }
        }
    }

    /// Returns the parts that can hold chunks.
    pub fn parts(&self) -> BTreeSet<u32> {
        match self {
            Self::Boxes(tree) => {
                let part = |branch: &Branch| if let Branch::Part(part) = branch { Some(*part) } else { None };
                tree.iter().filter_map(part).collect()
            }
            Self::Stripes { parts, .. } => (0..*parts).collect(),
        }
    }

    /// Returns the part that holds the chunk at `coords`.
    pub fn part_of(&self, coords: &[u64]) -> u32 {
        let tree = match self {
            Self::Boxes(tree) => tree,
            &Self::Stripes { length, parts } => return (coords[0] / length % u64::from(parts)) as u32,
        };
        let mut node = 0;
        loop {
            match tree[node] {
                Branch::Part(part) => return part,
                Branch::Cut { axis, at, upper } => node = if coords[axis] < at { node + 1 } else { upper },
            }
        }
    }

    /// Returns the boxes of `chunks` that the parts hold. If `chunks` crosses very many stripes, each part is
    /// listed once, with all of `chunks`.
    pub fn pieces(&self, chunks: &Region) -> Vec<PartBox> {
        let tree = match self {
            _ if chunks.is_empty() => return Vec::new(),
            Self::Boxes(tree) => tree,
            &Self::Stripes { length, parts } => {
                let stripes = chunks.start[0] / length..chunks.end(0).div_ceil(length);
                if stripes.end - stripes.start > MOST_LISTED_ROUNDS * u64::from(parts) {
                    return (0..parts).map(|part| (part, *chunks)).collect();
                }
                let piece = |stripe: u64| {
                    let rows =
                        (stripe * length).max(chunks.start[0])..((stripe + 1) * length).min(chunks.end(0));
                    (self.part_of(&[rows.start]), chunks.along(0, rows))
                };
                return stripes.map(piece).collect();
            }
        };
        let mut pieces = Vec::new();
        let mut pending = vec![(0, *chunks)];
        while let Some((node, region)) = pending.pop() {
            match tree[node] {
                _ if region.is_empty() => {}
                Branch::Part(part) => pieces.push((part, region)),
                Branch::Cut { axis, at, upper } => {
                    let [low, high] = halves(&region, axis, at);
                    pending.extend([(upper, high), (node + 1, low)]);
                }
            }
        }
        pieces
    }
}

/// Adds a cut of `region` to `tree`. `add` adds the subtree of each half, and is told whether that is the upper
/// one.
fn cut(
    tree: &mut Vec<Branch>,
    region: &Region,
    (axis, at): (usize, u64),
    mut add: impl FnMut(&mut Vec<Branch>, &Region, bool),
) {
    let [low, high] = halves(region, axis, at);
    let node = tree.len();
    tree.push(Branch::Part(0));
    add(tree, &low, false);
    tree[node] = Branch::Cut { axis, at, upper: tree.len() };
    add(tree, &high, true);
}

/// Adds a subtree that shares `region` evenly among `parts`, by cutting the slowest axes first.
fn slice(tree: &mut Vec<Branch>, region: &Region, parts: Range<u32>) {
    let count = parts.end - parts.start;
    let Some(axis) = (0..region.ndim()).find(|&axis| count > 1 && region.shape[axis] > 1) else {
        return tree.push(Branch::Part(parts.start));
    };
    let length = u128::from(region.shape[axis]);
    let low_length = (length * u128::from(count / 2) / u128::from(count)).max(1);
    let middle = parts.start + ((u128::from(count) * low_length + length / 2) / length).max(1) as u32;
    cut(tree, region, (axis, region.start[axis] + low_length as u64), |tree, half, is_upper| {
        slice(tree, half, if is_upper { middle..parts.end } else { parts.start..middle });
    });
}

/// Adds a subtree of at most `most` leaves for `region`, in which all the `wanted` boxes lie.
fn follow(tree: &mut Vec<Branch>, region: &Region, wanted: Vec<PartBox>, most: usize, depth: usize) {
    let mut shares = BTreeMap::<u32, (Region, u64)>::new();
    for (part, region) in &wanted {
        let (hull, chunks) = shares.entry(*part).or_insert((*region, 0));
        *hull = hull.hull(region);
        *chunks += region.volume();
    }
    // A cut between whole parts is the best, because it adds no box.
    let hulls = Vec::from_iter(shares.iter().map(|(part, share)| (*part, share.0)));
    let between_parts = || best_cut(&hulls, hulls.len()).filter(|found| found.0 == 0);
    let may_cut = shares.len() > 1 && most > 1 && depth < DEEPEST;
    let Some((_, axis, at)) = may_cut.then(|| between_parts().or_else(|| best_cut(&wanted, 2))).flatten()
    else {
        let largest = shares.iter().rev().max_by_key(|(_, share)| share.1);
        return tree.push(Branch::Part(largest.map_or(0, |(part, _)| *part)));
    };
    let mut inside = halves(region, axis, at).map(|half| {
        Vec::from_iter(wanted.iter().filter_map(|(part, region)| Some((*part, region.intersection(&half)?))))
    });
    drop(wanted);
    let low_most = (most * inside[0].len() / (inside[0].len() + inside[1].len())).clamp(1, most - 1);
    cut(tree, region, (axis, at), |tree, half, is_upper| {
        let most = if is_upper { most - low_most } else { low_most };
        follow(tree, half, std::mem::take(&mut inside[usize::from(is_upper)]), most, depth + 1);
    });
}

/// Returns the number of boxes that the best cut goes through, and that cut's axis and place. A cut is at the
/// start of a box, and costs the boxes on its fuller side, plus `penalty` for each box that it goes through.
fn best_cut(boxes: &[PartBox], penalty: usize) -> Option<(usize, usize, u64)> {
    let mut cuts = Vec::new();
    for axis in 0..boxes.first()?.1.ndim() {
        let (mut starts, mut ends): (Vec<u64>, Vec<u64>) =
            boxes.iter().map(|(_, region)| (region.start[axis], region.end(axis))).unzip();
        starts.sort_unstable();
        ends.sort_unstable();
        for lower in (1..starts.len()).filter(|&index| starts[index - 1] < starts[index]) {
            let upper = ends.len() - ends.partition_point(|&end| end <= starts[lower]);
            let crossed = lower + upper - boxes.len();
            cuts.push((lower.max(upper) + penalty * crossed, (crossed, axis, starts[lower])));
        }
    }
    cuts.into_iter().min().map(|(_, found)| found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_covers(assignment: &Assignment, counts: Dims, parts: u32) {
        assert!(assignment.is_sound(counts.len(), parts));
        let pieces = assignment.pieces(&Region::whole(counts));
        assert_eq!(pieces.iter().map(|piece| piece.1.volume()).sum::<u64>(), Region::whole(counts).volume());
        for (part, region) in pieces {
            assert!(region.points().all(|coords| assignment.part_of(&coords) == part));
        }
    }

    #[test]
    fn each_part_gets_the_blocks_of_any_decomposition() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..200 {
            let counts: Dims = (0..random.usize(1..4)).map(|_| random.u64(1..10)).collect();
            let blocks = Grid::new(counts, counts.iter().map(|_| random.u64(1..5)).collect());
            let parts = random.u32(1..9);
            let block = |coords: Dims| (random.u32(..parts), blocks.chunk_region(&coords));
            let wanted: Vec<PartBox> = Region::whole(blocks.counts).points().map(block).collect();
            let assignment = Assignment::following(counts, wanted.clone(), parts);
            check_covers(&assignment, counts, parts);
            for (part, region) in wanted {
                assert!(region.points().all(|coords| assignment.part_of(&coords) == part));
            }
            check_covers(&Assignment::even(counts, parts), counts, parts);
            check_covers(&Assignment::striped(counts[0], parts), counts, parts);
        }
    }

    #[test]
    fn the_first_plane_of_each_slab_decides_for_all_of_it() {
        let counts = Dims::from_iter([12, 3]);
        let plane =
            |part: u32| (part, Region::whole(counts).along(0, u64::from(part) * 4..u64::from(part) * 4 + 1));
        assert_eq!(
            Assignment::following(counts, (0..3).map(plane).collect(), 3),
            Assignment::even(counts, 3)
        );
    }

    #[test]
    fn scattered_boxes_make_a_small_tree() {
        let counts = Dims::from_iter([100, 100]);
        let grid = Grid::new(counts, Dims::from_iter([1, 1]));
        let chunk = |coords: Dims| ((coords[0] + coords[1]) as u32 % 3, grid.chunk_region(&coords));
        let assignment =
            Assignment::following(counts, Region::whole(counts).points().map(chunk).collect(), 3);
        check_covers(&assignment, counts, 3);
        assert!(assignment.pieces(&Region::whole(counts)).len() <= ALWAYS_ALLOWED_BOXES);
    }

    #[test]
    fn a_damaged_tree_is_not_sound() {
        let tree = |axis, upper, part| {
            Assignment::Boxes(vec![Branch::Cut { axis, at: 1, upper }, Branch::Part(0), Branch::Part(part)])
        };
        assert!(tree(0, 2, 1).is_sound(1, 2));
        assert!(
            [tree(1, 2, 1), tree(0, 0, 1), tree(0, 3, 1), tree(0, 2, 2)]
                .iter()
                .all(|tree| !tree.is_sound(1, 2))
        );
    }
}
