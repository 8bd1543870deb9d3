//! A destination that has been checked against its dataset.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;

use super::cut::Cut;
use super::streams::Streams;
use crate::cuda::Memory;
use crate::layout::{CopyAxis, Selection, StridedCopy};

/// Memory that can be written for as long as `'a`, with a place for each element of a selection. A *part* of
/// a target is a range of its elements along each axis.
pub(crate) struct ReadTarget<'a> {
    /// The elements of the dataset to read, including the axis of steps if there is one.
    pub(super) selection: Selection,
    /// The address of the first element that is not a ghost cell.
    pub(super) address: u64,
    /// The stride of each axis, in bytes.
    pub(super) strides: Vec<i64>,
    pub(super) element_bytes: usize,
    pub(super) memory: Memory,
    /// The stream to wait for. It is None for a slice, which no stream can be using.
    pub(super) stream: Option<*mut c_void>,
    pub(super) destination: PhantomData<&'a mut [u8]>,
}

/// Returns the strides in bytes of an array whose axes are in `order`, the fastest first.
pub(crate) fn strides_of(shape: &[u64], order: &[usize], element_bytes: usize) -> Vec<u64> {
    let (mut strides, mut stride) = (vec![0; shape.len()], element_bytes as u64);
    for &axis in order {
        strides[axis] = stride;
        stride *= shape[axis];
    }
    strides
}

impl<'a> ReadTarget<'a> {
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    pub fn memory(&self) -> Memory {
        self.memory
    }

    pub fn add_stream_to(&self, streams: &mut Streams) {
        if let Some(stream) = self.stream {
            streams.note(stream, self.memory);
        }
    }

    /// Returns the part that is the whole target.
    pub fn whole(&self) -> Vec<Range<u64>> {
        self.selection.0.iter().map(|run| 0..run.count).collect()
    }

    /// Describes the copy to `part` from a chunk whose axes are in `order`, the fastest first. `from` is the
    /// offset of the first element in the chunk, and `step` gives the distance to the next along an axis.
    pub fn cut(
        &self,
        part: &[Range<u64>],
        from: u64,
        order: &[usize],
        step: impl Fn(usize) -> u64,
    ) -> Cut<'a> {
        let mut to = self.address;
        for ((range, run), stride) in part.iter().zip(&self.selection.0).zip(&self.strides) {
            assert!(range.start < range.end && range.end <= run.count);
            to = to.wrapping_add_signed(range.start as i64 * stride);
        }
        let mut is_seen = 0u32;
        let axes = order.iter().map(|&axis| {
            let from = step(axis) as i64;
            assert!(from >= 0 && is_seen & 1 << axis == 0);
            is_seen |= 1 << axis;
            CopyAxis { length: part[axis].end - part[axis].start, from, to: self.strides[axis] }
        });
        // SAFETY: the part lies within the selection, and each of its axes is taken at most once.
        unsafe { Cut::new(StridedCopy::new(from, to, axes), self.element_bytes, self.memory) }
    }

    /// Describes the copy to `part` from an array that holds only that part, in C order.
    pub fn packed(&self, part: &[Range<u64>]) -> Cut<'a> {
        let shape: Vec<u64> = part.iter().map(|part| part.end - part.start).collect();
        let order: Vec<usize> = (0..part.len()).rev().collect();
        let strides = strides_of(&shape, &order, self.element_bytes);
        self.cut(part, 0, &order, |axis| strides[axis])
    }

    /// Describes the copy of one element to all of `part`.
    pub fn repeated(&self, part: &[Range<u64>]) -> Cut<'a> {
        self.cut(part, 0, &Vec::from_iter((0..part.len()).rev()), |_| 0)
    }
}
