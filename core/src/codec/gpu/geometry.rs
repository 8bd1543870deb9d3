//! Tells the kernels where each chunk's elements lie.

use crate::buffer::View;
use crate::codec::ChunkFormat;
use crate::cuda::abi::{GW_MAX_PLANES, GwAxis, GwGeometry};
use crate::layout::{Dims, Order, Strides};

/// The geometries of a batch's chunks. Most chunks lie alike in memory, so they share a few geometries.
#[derive(Default)]
pub(super) struct Geometries {
    pub all: Vec<GwGeometry>,
    /// The inputs of each geometry: the chunk's shape, how much of the chunk is present, and its
    /// strides.
    layouts: Vec<(Dims, Dims, Strides)>,
}

/// Returns whether the kernels can read a view where it is. They load whole elements, or the halves of
/// 16-byte elements.
pub(super) fn is_aligned(view: &View<'_>) -> bool {
    let bits = view.strides().iter().fold(view.address(), |bits, &stride| bits | stride as u64);
    bits.trailing_zeros() >= view.element_bytes().min(GW_MAX_PLANES as usize).trailing_zeros()
}

impl Geometries {
    /// Returns the index of a chunk's geometry, which is added unless it is a recent one, and its fastest
    /// axis.
    pub fn index_of(&mut self, format: &ChunkFormat, present: &Dims, strides: &Strides) -> (u32, GwAxis) {
        // A box has two kinds of chunk along each axis, so the same few geometries keep coming back.
        const REMEMBERED: usize = 16;
        let is_same = |known: &(Dims, Dims, Strides)| {
            known.1.iter().eq(present) && known.2.iter().eq(strides) && known.0.iter().eq(&format.shape)
        };
        let recent = self.layouts.iter().rev().take(REMEMBERED).position(is_same);
        if recent.is_none() {
            self.layouts.push((format.shape, *present, *strides));
            self.all.push(geometry(format, present, strides));
        }
        let index = self.all.len() - 1 - recent.unwrap_or(0);
        (index as u32, self.all[index].axes[0])
    }
}

/// Returns the chunk's axes, joined wherever the array has all of one axis and the next follows without a
/// gap.
fn geometry(format: &ChunkFormat, present: &[u64], strides: &[i64]) -> GwGeometry {
    let mut axes: Vec<GwAxis> = Vec::new();
    for axis in Order::C.axes(format.shape.len()).filter(|&axis| format.shape[axis] > 1) {
        let (length, present, stride) = (format.shape[axis] as u32, present[axis] as u32, strides[axis]);
        match axes.last_mut() {
            Some(inner)
                if inner.present == inner.length && stride == inner.stride * i64::from(inner.length) =>
            {
                inner.present *= present;
                inner.length *= length;
            }
            _ => axes.push(GwAxis { length, present, stride, reciprocal: 0 }),
        }
    }
    let mut geometry = GwGeometry { ndim: axes.len().max(1) as u64, ..GwGeometry::default() };
    geometry.axes[0] = GwAxis { length: 1, present: 1, stride: 0, reciprocal: 0 };
    for (slot, axis) in geometry.axes.iter_mut().zip(axes) {
        *slot = GwAxis { reciprocal: u64::MAX / u64::from(axis.length) + 1, ..axis };
    }
    geometry
}
