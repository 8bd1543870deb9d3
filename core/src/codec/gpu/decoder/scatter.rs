//! Tells `gw_scatter` how decoded bytes become the elements of a destination.

use crate::cuda::abi::{GW_SCATTER_GRAINS, GwScatter, GwStride};
use crate::layout::{CopyAxis, StridedCopy};

/// A chunk's decompressed elements on the device, which may still be shuffled or big-endian.
#[derive(Clone, Copy)]
pub(super) struct Decoded {
    pub address: u64,
    pub bytes: u64,
    pub element_bytes: u64,
    pub in_planes: bool,
    /// The size of each number if the numbers are big-endian, and otherwise 0.
    pub swap: u64,
    /// The device address of the chunk's `GwRoute`, or 0, as in [`GwScatter`]. A refused chunk is not
    /// scattered.
    pub route_dev: u64,
}

/// The table for one launch of `gw_scatter`.
#[derive(Default)]
pub(super) struct Scatters {
    pub all: Vec<GwScatter>,
    pub first_blocks: Vec<u32>,
    pub blocks: u64,
}

impl Scatters {
    pub const BYTES_EACH: u64 = (size_of::<GwScatter>() + size_of::<u32>()) as u64;

    pub fn add(&mut self, decoded: Decoded, cut: &StridedCopy) {
        let scatter = scatter(decoded, cut);
        self.first_blocks.push(self.blocks as u32);
        self.blocks += u64::from(scatter.grains.div_ceil(GW_SCATTER_GRAINS));
        self.all.push(scatter);
    }
}

fn scatter(decoded: Decoded, cut: &StridedCopy) -> GwScatter {
    let size = decoded.element_bytes as i64;
    // In the chunk, `step` is the distance between elements, and `plane` that between the bytes of one
    // element.
    let (step, plane) =
        if decoded.in_planes && size > 1 { (1, decoded.bytes as i64 / size) } else { (size, 1) };
    let number = if decoded.swap > 1 { decoded.swap as i64 } else { size };
    let (first_byte, byte_stride) = if decoded.swap > 1 { (number - 1, -plane) } else { (0, plane) };
    let from = decoded.address.wrapping_add_signed(cut.from as i64 / size * step + first_byte * plane);

    // A run is bytes that follow each other in the destination, and are evenly spaced in the chunk.
    let mut run = number;
    let numbers = CopyAxis { length: (size / number) as u64, from: number * plane, to: number };
    let elements = cut.axes.iter().map(|axis| CopyAxis { from: axis.from / size * step, ..*axis });
    let mut axes = [numbers].into_iter().chain(elements).filter(|axis| axis.length > 1).peekable();
    while let Some(axis) = axes.next_if(|axis| (axis.from, axis.to) == (run * byte_stride, run)) {
        run *= axis.length as i64;
    }

    let bits = axes.clone().fold(cut.to as i64 | run, |bits, axis| bits | axis.to);
    let is_whole =
        byte_stride == 1 && axes.clone().fold(bits | from as i64, |bits, axis| bits | axis.from) % 16 == 0;
    let grain = if is_whole { 16 } else { 1 << (bits | 8).trailing_zeros() };
    let grains = CopyAxis { length: (run / grain) as u64, from: grain * byte_stride, to: grain };

    let mut scatter = GwScatter {
        from_dev: from,
        to_dev: cut.to,
        route_dev: decoded.route_dev,
        byte_stride: byte_stride as i32,
        grain_bytes: grain as u32,
        grains: 1,
        ndim: 1,
        ..GwScatter::default()
    };
    for (index, axis) in [grains].into_iter().filter(|axis| axis.length > 1).chain(axes).enumerate() {
        let (reciprocal, length) = (u64::MAX / axis.length + 1, axis.length as u32);
        scatter.axes[index] = GwStride { reciprocal, to: axis.to, from: axis.from as i32, length };
        (scatter.grains, scatter.ndim) = (scatter.grains * length, index as u32 + 1);
    }
    scatter
}
