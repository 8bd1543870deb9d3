//! Launches the deflate encoder on a batch of chunks.

use super::geometry::Descriptions;
use crate::codec::{ChunkFormat, Codec};
use crate::cuda::abi::{
    GW_BLOCK_THREADS, GW_MAX_PLANES, GW_SEGMENT_BYTES, GW_SEGMENT_OVERHEAD, GW_UNIT_BYTES, GwBatch, GwCode,
    GwSegment, GwSums,
};
use crate::cuda::{Event, Gpu, argument};
use crate::error::Result;
use crate::view::View;

const WARPS: u64 = GW_BLOCK_THREADS as u64 / 32;

fn tiles(format: &ChunkFormat) -> u64 {
    format.elements().div_ceil(GW_SEGMENT_BYTES.into())
}

fn segments(format: &ChunkFormat) -> u64 {
    tiles(format) * format.element_bytes as u64
}

/// The planes that one block encodes.
fn planes(format: &ChunkFormat) -> u64 {
    (format.element_bytes as u64).min(GW_MAX_PLANES.into())
}

pub(in crate::codec) fn stream_bound(format: &ChunkFormat) -> u64 {
    format.bytes() + segments(format) * u64::from(GW_SEGMENT_OVERHEAD) + 2 * u64::from(GW_UNIT_BYTES)
}

/// What one chunk adds to each array of the scratch space. Falling alignment keeps all aligned.
fn scratch_parts(format: &ChunkFormat) -> [u64; 5] {
    let codes = segments(format) * size_of::<GwCode>() as u64;
    let sums = segments(format) / planes(format) * WARPS * size_of::<GwSums>() as u64;
    let segments = segments(format) * size_of::<GwSegment>() as u64;
    let (offset, adler) = (size_of::<u64>() as u64, size_of::<u32>() as u64);
    [codes, offset, sums, segments, adler]
}

pub(in crate::codec) fn scratch_bytes(format: &ChunkFormat) -> u64 {
    if format.codec == Codec::Deflate { scratch_parts(format).iter().sum() } else { 0 }
}

/// Queues the kernels for the chunks in `views`, which are on the device. `batch`
/// has the output, of `stream_bound` a chunk, and the sizes. Returns the event of their start.
pub(super) fn queue(
    gpu: &Gpu,
    format: &ChunkFormat,
    views: &[View<'_>],
    mut batch: GwBatch,
) -> Result<Event> {
    let chunks = u64::from(batch.chunk_count);
    let descriptions = Descriptions::of(format, views);
    let (sources, geometries) = (gpu.upload(&descriptions.chunks)?, gpu.upload(&descriptions.geometries)?);
    (batch.chunks_dev, batch.geometries_dev) = (sources.address(), geometries.address());
    batch.tiles_per_chunk = tiles(format) as u32;

    let scratch = gpu.take(scratch_bytes(format) * chunks)?;
    let mut next = scratch.address();
    [batch.codes_dev, batch.offsets_dev, batch.sums_dev, batch.segments_dev, batch.adlers_dev] =
        scratch_parts(format).map(|bytes| {
            next += bytes * chunks;
            next - bytes * chunks
        });

    let planes = planes(format);
    let blocks = chunks * segments(format) / planes;
    let started = gpu.stream.mark()?;
    for (kernel, blocks) in [
        (format!("gw_measure_{planes}"), blocks),
        ("gw_size".into(), chunks.div_ceil(WARPS)),
        ("gw_place".into(), 1),
        (format!("gw_pack_{planes}"), blocks),
    ] {
        // SAFETY: every array of the batch has the size that `abi.h` gives it, and the chunks lie
        // within `views`. Buffers that go back to the pool are only reused by later work on this stream.
        unsafe { gpu.stream.launch(&kernel, blocks, &mut [argument(&batch)]) }?;
    }
    Ok(started)
}
