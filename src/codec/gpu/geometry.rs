//! Tells the kernels where each chunk's elements lie.

use crate::codec::ChunkFormat;
use crate::cuda::abi::{GW_MAX_PLANES, GwAxis, GwChunk, GwGeometry};
use crate::layout::{Dims, Order, Strides};
use crate::view::View;

/// A batch's chunks. Most lie alike, so they share a few geometries.
#[derive(Default)]
pub(super) struct Descriptions {
    pub chunks: Vec<GwChunk>,
    pub geometries: Vec<GwGeometry>,
    /// What each geometry was made from.
    layouts: Vec<(Dims, Strides)>,
}

/// Whether the kernels can read a view where it is: they load whole elements, or halves of 16.
pub(super) fn is_aligned(view: &View<'_>) -> bool {
    let bits = view.strides().iter().fold(view.address(), |bits, &stride| bits | stride as u64);
    bits % (view.element_bytes() as u64).min(GW_MAX_PLANES.into()) == 0
}

impl Descriptions {
    /// The caller waits while this runs, so it does little for each chunk.
    pub fn of(format: &ChunkFormat, views: &[View<'_>]) -> Self {
        let mut all = Self::default();
        for view in views {
            all.add(format, view, 0, view.address(), view.shape());
        }
        all
    }

    /// Adds the chunks that start at `origin` in all axes before `axis`, and have `present`
    /// elements along those.
    fn add(&mut self, format: &ChunkFormat, view: &View<'_>, axis: usize, origin: u64, mut present: Dims) {
        let Some(&chunk) = format.shape.get(axis) else {
            let geometry = self.geometry_of(format, present, view.strides());
            let row = self.geometries[geometry].axes[0];
            let is_dense = row.stride == format.element_bytes as i64
                && format.element_bytes <= GW_MAX_PLANES as usize
                && origin.is_multiple_of(16);
            let dense = if is_dense { row.present } else { 0 };
            return self.chunks.push(GwChunk { origin_dev: origin, geometry: geometry as u32, dense });
        };
        let (length, stride) = (present[axis], view.strides()[axis]);
        for start in (0..length).step_by(chunk as usize) {
            present[axis] = chunk.min(length - start);
            self.add(format, view, axis + 1, origin.wrapping_add_signed(start as i64 * stride), present);
        }
    }

    fn geometry_of(&mut self, format: &ChunkFormat, present: Dims, strides: Strides) -> usize {
        // A box has two kinds of chunk along each axis, so the same few keep coming back.
        const REMEMBERED: usize = 16;
        let recent =
            self.layouts.iter().rev().take(REMEMBERED).position(|known| *known == (present, strides));
        if recent.is_none() {
            self.layouts.push((present, strides));
            self.geometries.push(geometry(format, &present, &strides));
        }
        self.layouts.len() - 1 - recent.unwrap_or(0)
    }
}

/// The chunk's axes, joined wherever the array has all of one and the next follows without a gap.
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
