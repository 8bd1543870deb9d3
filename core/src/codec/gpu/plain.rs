//! Launches the kernel that gathers and rounds a batch's chunks, and does not compress them.

use std::ops::Range;

use super::tables::{KernelClass, Tables};
use crate::cuda::abi::{GwBatch, GwChunk};
use crate::cuda::{Event, Gpu, argument};
use crate::error::Result;

/// Returns the range of the output that each chunk goes to. Each range starts at a multiple of 16.
pub(in crate::codec) fn places(tables: &Tables) -> Vec<Range<u64>> {
    let bytes = |chunk: &GwChunk| {
        let format = &tables.formats[chunk.format as usize];
        u64::from(format.chunk_elements) * u64::from(format.element_bytes)
    };
    places_of(tables.chunks.iter().map(bytes))
}

/// Returns such ranges for chunks of these sizes.
pub(in crate::codec) fn places_of(sizes: impl Iterator<Item = u64>) -> Vec<Range<u64>> {
    let mut next = 0;
    let place = |bytes| {
        let place: Range<u64> = next..next + bytes;
        next = place.end.next_multiple_of(16);
        place
    };
    sizes.map(place).collect()
}

/// Queues the kernels, and returns the event of their start. `batch` has the tables, an output that holds
/// `places`, and the sizes. A chunk's size becomes 0 if it holds only the fill value, and otherwise its
/// length in bytes.
pub(in crate::codec) fn queue(
    gpu: &Gpu,
    tables: &Tables,
    mut batch: GwBatch,
    places: &[Range<u64>],
    is_shuffled: impl Fn(KernelClass) -> bool,
) -> Result<Event> {
    let offsets = gpu.upload(&places.iter().map(|place| place.start).collect::<Vec<u64>>())?;
    batch.offsets_dev = offsets.address();
    // SAFETY: the batch has a size for each chunk.
    unsafe { gpu.stream.clear(batch.sizes_dev, places.len() * size_of::<u32>()) }?;
    let started = gpu.stream.mark_time()?;
    for (class, blocks) in &tables.launches {
        let (batch, shuffled) =
            (GwBatch { first_block: blocks.start, ..batch }, u32::from(is_shuffled(*class)));
        let kernel = format!("gw_plain{}_{}", if class.is_guarded { "_guarded" } else { "" }, class.planes);
        // SAFETY: as for the deflate kernels, and each chunk's place lies within the output.
        unsafe {
            gpu.stream.launch(&kernel, blocks.len() as u64, &mut [argument(&batch), argument(&shuffled)])
        }?;
    }
    Ok(started)
}
