//! Finds the part of a chunk that a destination takes.

use std::ops::Range;

use crate::buffer::{Cut, ReadTarget, strides_of};

/// Returns, for each axis, the range of `target`'s elements that lie in the chunk with coordinates `coords`.
pub(super) fn part_in(target: &ReadTarget<'_>, coords: &[u64], chunk: &[u64]) -> Vec<Range<u64>> {
    let axes = target.selection().0.iter().zip(coords).zip(chunk);
    axes.map(|((run, &coords), &chunk)| run.within(coords, chunk)).collect()
}

/// The way in which a dataset's decoded chunks lie in memory.
pub(super) struct ChunkLayout<'c> {
    shape: &'c [u64],
    /// The axes, the fastest first.
    order: &'c [usize],
    /// The distance along each axis, in bytes.
    strides: Vec<u64>,
}

impl<'c> ChunkLayout<'c> {
    pub fn new(shape: &'c [u64], order: &'c [usize], element_bytes: usize) -> Self {
        Self { shape, order, strides: strides_of(shape, order, element_bytes) }
    }

    /// Describes the copy from the chunk with coordinates `coords` to `target`.
    pub fn cut<'r>(&self, target: &ReadTarget<'r>, coords: &[u64]) -> Cut<'r> {
        let part = part_in(target, coords, self.shape);
        let runs = &target.selection().0;
        let first = |axis: usize| {
            runs[axis].start + part[axis].start * runs[axis].step - coords[axis] * self.shape[axis]
        };
        let from = (0..coords.len()).map(|axis| first(axis) * self.strides[axis]).sum();
        // A step that is longer than the chunk is never taken within it, and may be of any size, so it is
        // capped.
        let step = |axis: usize| runs[axis].step.min(self.shape[axis]) * self.strides[axis];
        target.cut(&part, from, self.order, step)
    }
}
