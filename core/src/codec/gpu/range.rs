//! Finds the range of the values in views of device memory.

use super::WARPS;
use super::geometry::is_aligned;
use crate::buffer::{View, download, in_grains};
use crate::codec::{ChunkFormat, ValueRange};
use crate::cuda::abi::{GW_BLOCK_THREADS, GwCopy};
use crate::cuda::{Gpu, argument};
use crate::error::Result;
use crate::layout::{Dims, volume};

/// The size of the boxes that views are cut into, which bounds the number of a box's grains.
const BOX_BYTES: u64 = 1 << 30;
/// The size of the boxes in which a misaligned view goes to the host.
const DOWNLOAD_BYTES: u64 = 4 << 20;
/// The number of thread blocks that fill a large GPU. More would only add results to be fetched.
const AMPLE_BLOCKS: u64 = 2048;

pub(super) fn on_device(gpu: &Gpu, format: &ChunkFormat, views: &[View<'_>]) -> Result<ValueRange> {
    let mut range = ValueRange::EMPTY;
    let mut aligned = Vec::new();
    for view in views {
        if is_aligned(view) {
            aligned.extend(view.boxes(BOX_BYTES).iter().map(|view| describe(format, view)));
            continue;
        }
        for view in view.boxes(DOWNLOAD_BYTES) {
            let mut bytes = Vec::new();
            download(Some(gpu), &[view], &mut bytes)?;
            let packed = View::packed(&bytes, Dims::from_iter([volume(&view.shape())]), view.element_bytes());
            range = range.and(format.range_on_host(&[packed]));
        }
    }
    for boxes in aligned.chunks(1 << 15) {
        range = range.and(launch(gpu, format, boxes)?);
    }
    Ok(range)
}

/// Describes a view as a box whose grains are 16 bytes, or else single numbers.
fn describe(format: &ChunkFormat, view: &View<'_>) -> GwCopy {
    let copy = view.copy_to(0, &view.packed_strides());
    let number_bytes = format.dtype.part().size() as u64;
    in_grains(&copy, view.element_bytes(), |widest| if widest == 16 { 16 } else { number_bytes })
}

fn launch(gpu: &Gpu, format: &ChunkFormat, boxes: &[GwCopy]) -> Result<ValueRange> {
    const GRAINS_PER_BLOCK: u64 = 16 * GW_BLOCK_THREADS as u64;
    let count = boxes.len() as u64;
    let most_grains = boxes.iter().map(|each| each.grains).max().unwrap_or(1);
    let total: u64 = boxes.iter().map(|each| each.grains).sum();
    let blocks_each = most_grains.div_ceil(GRAINS_PER_BLOCK.max(total / AMPLE_BLOCKS));
    let blocks_each = blocks_each.min((8 * AMPLE_BLOCKS).div_ceil(count)) as u32;
    let blocks = count * u64::from(blocks_each);

    let mut ranges = vec![[0f64; 2]; (blocks * WARPS) as usize];
    let (table, results) = (gpu.upload(boxes)?, gpu.take(size_of_val(&ranges[..]) as u64)?);
    let (ranging, table_address, results_address) = (format.ranging(), table.address(), results.address());
    let arguments = &mut [
        argument(&ranging),
        argument(&table_address),
        argument(&blocks_each),
        argument(&results_address),
    ];
    // SAFETY: each box describes a live view that is aligned to its grains, and `results` has a range for each
    // warp. The download waits for the kernel.
    unsafe { gpu.stream.launch("gw_range", blocks, arguments) }?;
    gpu.stream.download(&results, 0, bytemuck::cast_slice_mut::<_, u8>(&mut ranges))?;
    Ok(ranges
        .into_iter()
        .map(|[low, high]| ValueRange { low, high })
        .fold(ValueRange::EMPTY, ValueRange::and))
}
