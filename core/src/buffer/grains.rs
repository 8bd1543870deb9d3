//! Describes strided copies to the kernels. A grain is what one GPU thread moves at once.

use crate::cuda::abi::GwCopy;
use crate::layout::{CopyAxis, StridedCopy};

/// Describes a copy of fewer than 2^32 grains. `choose` gives their size, from the widest of up to 16 bytes
/// that the alignment allows.
pub(crate) fn in_grains(copy: &StridedCopy, element_bytes: usize, choose: impl Fn(u64) -> u64) -> GwCopy {
    let (run, outer) = copy.runs(element_bytes);
    let bits = copy.from | copy.to | run | 16;
    let bits = outer.iter().fold(bits, |bits, axis| bits | axis.from as u64 | axis.to as u64);
    let grain = choose(1 << bits.trailing_zeros());
    let grains = CopyAxis { length: run / grain, from: grain as i64, to: grain as i64 };
    along_axes(copy, grain, [grains].iter().chain(outer))
}

/// Describes a copy whose grains are its elements, which have `element_bytes` in the source.
pub(super) fn in_elements(copy: &StridedCopy, element_bytes: usize) -> GwCopy {
    along_axes(copy, element_bytes as u64, copy.axes.iter())
}

fn along_axes<'a>(copy: &StridedCopy, grain: u64, axes: impl Iterator<Item = &'a CopyAxis>) -> GwCopy {
    let mut described = GwCopy {
        from_dev: copy.from,
        to_dev: copy.to,
        grain_bytes: grain as u32,
        grains: 1,
        ..GwCopy::default()
    };
    for (index, axis) in axes.enumerate() {
        described.length[index] = axis.length as u32;
        described.from_stride[index] = axis.from;
        described.to_stride[index] = axis.to;
        described.grains *= axis.length;
        described.ndim += 1;
    }
    described
}
