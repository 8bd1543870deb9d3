//! A compact list of regions.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Region;

/// Regions that all have the same number of axes. Unlike a `Vec<Region>`, the list has no space for absent axes,
/// so it is quick to fill, to copy and to compare.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Regions {
    count: usize,
    ndim: usize,
    /// The start and then the shape of each region.
    numbers: Vec<u64>,
}

impl Regions {
    pub fn with_capacity(count: usize, ndim: usize) -> Self {
        Self { numbers: Vec::with_capacity(2 * ndim * count), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline]
    pub fn push(&mut self, region: &Region) {
        self.push_box(&region.start, &region.shape);
    }

    /// `start` and `shape` must have the same length.
    #[inline]
    pub fn push_box(&mut self, start: &[u64], shape: &[u64]) {
        self.count += 1;
        self.ndim = shape.len();
        // A loop is quicker than a call of `memcpy` for so few numbers.
        for part in [start, shape] {
            part.iter().for_each(|&number| self.numbers.push(number));
        }
    }

    /// Appends a range of the regions in `other`.
    pub fn extend_from(&mut self, other: &Self, range: Range<usize>) {
        self.count += range.len();
        self.ndim = other.ndim;
        self.numbers
            .extend_from_slice(&other.numbers[2 * other.ndim * range.start..2 * other.ndim * range.end]);
    }

    #[inline]
    pub fn start(&self, index: usize) -> &[u64] {
        &self.numbers[2 * self.ndim * index..][..self.ndim]
    }

    #[inline]
    pub fn shape(&self, index: usize) -> &[u64] {
        &self.numbers[(2 * index + 1) * self.ndim..][..self.ndim]
    }

    #[inline]
    pub fn get(&self, index: usize) -> Region {
        Region {
            start: self.start(index).iter().copied().collect(),
            shape: self.shape(index).iter().copied().collect(),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Region> {
        (0..self.count).map(|index| self.get(index))
    }
}

impl FromIterator<Region> for Regions {
    fn from_iter<I: IntoIterator<Item = Region>>(regions: I) -> Self {
        let mut all = Self::default();
        regions.into_iter().for_each(|region| all.push(&region));
        all
    }
}
