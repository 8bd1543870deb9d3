//! Tells the kernels where each chunk's elements lie.

use std::collections::HashMap;

use crate::codec::ChunkFormat;
use crate::cuda::abi::{GW_MAX_PLANES, GwAxis, GwChunk, GwGeometry};
use crate::layout::{Dims, Order, Strides};
use crate::view::View;

/// A batch's chunks. Most lie alike, so they share a few geometries.
#[derive(Default)]
pub(super) struct Descriptions {
    pub chunks: Vec<GwChunk>,
    pub geometries: Vec<GwGeometry>,
}

/// Whether the kernels can read a view where it is: they load whole elements, or halves of 16.
pub(super) fn is_aligned(view: &View<'_>) -> bool {
    let bits = view.strides().iter().fold(view.address(), |bits, &stride| bits | stride as u64);
    bits % (view.element_bytes() as u64).min(GW_MAX_PLANES.into()) == 0
}

impl Descriptions {
    pub fn of(format: &ChunkFormat, views: &[View<'_>]) -> Self {
        let mut all = Self::default();
        let mut known = HashMap::<(Dims, Strides), usize>::new();
        for alike in views.chunk_by(|a, b| a.shape() == b.shape() && a.strides() == b.strides()) {
            let index = *known.entry((alike[0].shape(), alike[0].strides())).or_insert_with(|| {
                all.geometries.push(geometry(format, &alike[0]));
                all.geometries.len() - 1
            });
            let row = all.geometries[index].axes[0];
            let is_dense =
                row.stride == format.element_bytes as i64 && format.element_bytes <= GW_MAX_PLANES as usize;
            all.chunks.extend(alike.iter().map(|view| GwChunk {
                origin_dev: view.address(),
                geometry: index as u32,
                dense: if is_dense && view.address() % 16 == 0 { row.present } else { 0 },
            }));
        }
        all
    }
}

/// The chunk's axes, joined wherever the array has all of one and the next follows without a gap.
fn geometry(format: &ChunkFormat, view: &View<'_>) -> GwGeometry {
    let mut axes: Vec<GwAxis> = Vec::new();
    for axis in Order::C.axes(format.shape.len()).filter(|&axis| format.shape[axis] > 1) {
        let (length, present, stride) =
            (format.shape[axis] as u32, view.shape()[axis] as u32, view.strides()[axis]);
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
