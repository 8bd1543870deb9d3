//! Launches the GPU's deflate encoder on a batch of chunks, and recognises the streams that the GPU decodes.

use std::ops::Range;

use super::{is_zlib_header, matching};
use crate::codec::ChunkFormat;
use crate::codec::gpu::{GpuCodec, Launch, Launched, StoredContent, Tables, WARPS, blocks, segments};
use crate::cuda::abi::{
    GW_AS_ZLIB, GW_BY_SEGMENTS, GW_SEGMENT_OVERHEAD, GW_STREAM_ALIGNMENT, GW_UNIT_BYTES, GwBatch, GwCode,
    GwSegment, GwSums,
};
use crate::cuda::{Event, Gpu, argument};
use crate::error::Result;

pub(super) struct DeflateKernels;

impl GpuCodec for DeflateKernels {
    fn scratch_bytes(&self, format: &ChunkFormat) -> u64 {
        let matched =
            matching::distances(format).map_or(0, |_| matching::scratch_bytes(&format.for_kernels()));
        let segments = segments(format.elements(), format.element_bytes);
        matched + scratch_parts(1, blocks(format), segments).iter().sum::<u64>()
    }

    fn queue(&self, launch: &Launch<'_>) -> Result<Launched> {
        Ok(Launched { started: queue(launch.gpu, launch.tables, launch.batch)?, places: None })
    }

    fn content(&self, head: &[u8], stream: Range<u64>, _: u64) -> Option<StoredContent> {
        /// The start of our own streams: the zlib header, and the first of the empty blocks that follow it.
        const OURS: [u8; 6] = [0x78, 1, 2, 8, 0x20, 0x80];
        let is_zlib = is_zlib_header(*head.first_chunk()?);
        let is_ours = head.starts_with(&OURS) && stream.start.is_multiple_of(GW_STREAM_ALIGNMENT.into());
        is_zlib.then_some(StoredContent::Deflate {
            stream,
            route: if is_ours { GW_BY_SEGMENTS } else { GW_AS_ZLIB },
        })
    }
}

pub(super) fn stream_bound(elements: u64, element_bytes: usize) -> u64 {
    let overhead = segments(elements, element_bytes) * u64::from(GW_SEGMENT_OVERHEAD);
    elements * element_bytes as u64 + overhead + 2 * u64::from(GW_UNIT_BYTES)
}

/// Returns the size of each array of the scratch space. The arrays are in order of falling alignment, which
/// keeps them all aligned.
fn scratch_parts(chunks: u64, blocks: u64, segments: u64) -> [u64; 5] {
    [
        segments * size_of::<GwCode>() as u64,
        chunks * size_of::<u64>() as u64,
        blocks * WARPS * size_of::<GwSums>() as u64,
        segments * size_of::<GwSegment>() as u64,
        chunks * size_of::<u32>() as u64,
    ]
}

/// Queues the kernels, and returns the event of their start. `batch` has the tables, the sizes, and an output
/// with `stream_bound` bytes for each chunk.
fn queue(gpu: &Gpu, tables: &Tables, mut batch: GwBatch) -> Result<Event> {
    let chunks = u64::from(batch.chunk_count);
    let parts = scratch_parts(chunks, tables.blocks().into(), tables.segments.into());
    let scratch = gpu.take(matching::lay_out(tables, 0).1 + parts.iter().sum::<u64>())?;
    let (matchings, mut next) = matching::lay_out(tables, scratch.address());
    let matchings =
        matchings.iter().any(|entry| entry.scratch_dev != 0).then(|| gpu.upload(&matchings)).transpose()?;
    [batch.codes_dev, batch.offsets_dev, batch.sums_dev, batch.segments_dev, batch.adlers_dev] =
        parts.map(|bytes| {
            next += bytes;
            next - bytes
        });

    let launch = |kernel: &str, first_block: u32, blocks: u64| {
        // SAFETY: every array of the batch has the size that `abi.h` gives it, and the tables describe
        // live views. Buffers that go back to the pool are only reused by later work on this stream.
        unsafe { gpu.stream.launch(kernel, blocks, &mut [argument(&GwBatch { first_block, ..batch })]) }
    };
    let launch_if_high = |kernel: &str| {
        let Some(matchings) = &matchings else { return Ok(()) };
        let (blocks, address) = (tables.blocks().into(), matchings.address());
        // SAFETY: as above, and each entry has the scratch space that `abi.h` gives it.
        unsafe { gpu.stream.launch(kernel, blocks, &mut [argument(&batch), argument(&address)]) }
    };
    let started = gpu.stream.mark()?;
    for (class, blocks) in &tables.launches {
        let kind = class.rounding_suffix().unwrap_or(if class.is_numeric { "_summed" } else { "" });
        launch(&format!("gw_measure{kind}_{}", class.planes), blocks.start, blocks.len() as u64)?;
    }
    launch_if_high(if tables.is_guarded() { "gw_match_guarded" } else { "gw_match" })?;
    launch("gw_size", 0, chunks.div_ceil(WARPS))?;
    launch("gw_place", 0, 1)?;
    // The classes are packed in reverse order, since the last is what the first pass has left in the cache.
    for (class, blocks) in tables.launches.iter().rev() {
        let kind = class.rounding_suffix().unwrap_or_default();
        launch(&format!("gw_pack{kind}_{}", class.planes), blocks.start, blocks.len() as u64)?;
    }
    launch_if_high("gw_copy_matched")?;
    Ok(started)
}
