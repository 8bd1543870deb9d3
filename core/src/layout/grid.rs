//! A dataset's grid of chunks.

use std::ops::DerefMut;

use serde::{Deserialize, Serialize};

use super::{Dims, Region};

/// A grid of chunks, whose lists of one number for each axis have the type `Axes`. A chunk's *coordinates*
/// are its position in the grid, and its *number* is its index in C order.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ChunkGrid<Axes> {
    pub shape: Axes,
    pub chunk: Axes,
    /// The number of chunks along each axis.
    pub counts: Axes,
}

/// The grid of a dataset that gpuwrite can write. It never allocates.
pub type Grid = ChunkGrid<Dims>;

/// The grid of any writer's dataset, which may have any number of axes and of chunks.
pub(crate) type WideGrid = ChunkGrid<Vec<u64>>;

impl<Axes: Clone + DerefMut<Target = [u64]> + FromIterator<u64>> ChunkGrid<Axes> {
    fn of(shape: Axes, chunk: Axes) -> Self {
        let counts = shape.iter().zip(&*chunk).map(|(length, &chunk)| length.div_ceil(chunk)).collect();
        Self { shape, chunk, counts }
    }

    pub fn ndim(&self) -> usize {
        self.shape.len()
    }

    /// Returns the number of chunks, or `u64::MAX` if there are more.
    pub fn chunk_count(&self) -> u64 {
        self.counts.iter().fold(1, |count, &along| count.saturating_mul(along))
    }

    pub fn contains(&self, coords: &[u64]) -> bool {
        coords.iter().zip(&*self.counts).all(|(at, count)| at < count)
    }

    pub fn number(&self, coords: &[u64]) -> u64 {
        coords.iter().zip(&*self.counts).fold(0, |number, (at, count)| number * count + at)
    }

    /// Returns the coordinates of the chunk with this number. Numbers beyond the grid continue its first
    /// axis.
    pub fn coords(&self, mut number: u64) -> Axes {
        let mut coords = self.counts.clone();
        if let Some((first, others)) = coords.split_first_mut() {
            for at in others.iter_mut().rev() {
                let count = *at;
                *at = number % count;
                number /= count;
            }
            *first = number;
        }
        coords
    }

    /// Returns the number of a chunk's elements that come before the one at this position in the array, in C order.
    pub fn offset_in_chunk(&self, position: &[u64]) -> u64 {
        position.iter().zip(self.chunk.iter()).fold(0, |offset, (at, length)| offset * length + at % length)
    }

    /// Returns the position of the first element of the chunk with this number.
    pub fn chunk_origin(&self, number: u64) -> Axes {
        let mut origin = self.coords(number);
        origin.iter_mut().zip(&*self.chunk).for_each(|(at, length)| *at *= length);
        origin
    }
}

impl WideGrid {
    pub fn new(shape: &[u64], chunk: &[u64]) -> Self {
        Self::of(shape.to_vec(), chunk.to_vec())
    }
}

impl Grid {
    pub fn new(shape: Dims, chunk: Dims) -> Self {
        Self::of(shape, chunk)
    }

    /// Returns the number of the chunk that has this element.
    pub fn number_at(&self, element: &[u64]) -> u64 {
        self.number(&element.iter().zip(&self.chunk).map(|(at, chunk)| at / chunk).collect::<Dims>())
    }

    /// Returns the grid of a dataset whose first axis has this length. The chunks keep their shape and
    /// numbers.
    pub fn with_length(&self, length: u64) -> Self {
        let mut shape = self.shape;
        shape[0] = length;
        Self::new(shape, self.chunk)
    }

    /// Returns the dataset's elements in the chunk with these coordinates.
    pub fn chunk_region(&self, coords: &[u64]) -> Region {
        self.elements_between(|axis| (coords[axis], coords[axis] + 1))
    }

    /// Returns the dataset's elements in a box of chunk coordinates.
    pub fn elements_in(&self, chunks: &Region) -> Region {
        self.elements_between(|axis| (chunks.start[axis], chunks.end(axis)))
    }

    fn elements_between(&self, chunks: impl Fn(usize) -> (u64, u64)) -> Region {
        Region::from_bounds(self.ndim(), |axis| {
            let (first, end) = chunks(axis);
            (first * self.chunk[axis], (end * self.chunk[axis]).min(self.shape[axis]))
        })
    }

    /// Returns the coordinates of the chunks in which `region` has elements. The region must not be empty.
    pub fn touched(&self, region: &Region) -> Region {
        Region::from_bounds(self.ndim(), |axis| {
            (region.start[axis] / self.chunk[axis], region.end(axis).div_ceil(self.chunk[axis]))
        })
    }

    /// Returns the coordinates of the chunks of which `region` has every element.
    pub fn covered(&self, region: &Region) -> Region {
        Region::from_bounds(self.ndim(), |axis| {
            let end = match region.end(axis) {
                end if end == self.shape[axis] => self.counts[axis],
                end => end / self.chunk[axis],
            };
            (region.start[axis].div_ceil(self.chunk[axis]), end)
        })
    }
}
