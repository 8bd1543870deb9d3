//! The codecs that nvCOMP has. It compresses shuffled chunks, and `kernels/plugin.cuh` frames them.

use std::ops::Range;

use bytesize::ByteSize;
use nvcomp_sys::Nvcomp;

use super::{GpuCodec, Launch, Launched, StoredContent, WARPS, plain};
use crate::codec::{Budget, Checksum, ChunkFormat, Codec};
use crate::cuda::abi::{
    GW_FAILED, GW_LZ4_BLOCK_BYTES, GW_SPAN_BYTES, GwBatch, GwFletcher, GwFrame, GwFraming, GwItems, GwSpan,
};
use crate::cuda::{Compressor, Decompressor, Event, Gpu, ItemSizes, argument};
use crate::error::{Error, ErrorKind, Result};

/// The number of copies of a chunk on the device: shuffled, as nvCOMP leaves it, and framed.
const COPIES: u64 = 3;

/// One of nvCOMP's algorithms.
pub(in crate::codec) struct NvcompCodec {
    pub compressor: fn(&Nvcomp) -> &nvcomp_sys::Compressor,
    pub decompressor: fn(&Nvcomp) -> &nvcomp_sys::Decompressor,
    /// The size of the blocks that are compressed separately and framed as for LZ4. Without it, a chunk is
    /// one frame.
    pub block_bytes: Option<u64>,
    /// See [`GpuCodec::content`].
    pub content: fn(&[u8], Range<u64>, u64) -> Option<StoredContent>,
}

impl GpuCodec for NvcompCodec {
    /// Returns the size of the other two copies, and the chunk's share of the tables.
    fn scratch_bytes(&self, format: &ChunkFormat) -> u64 {
        (COPIES - 1) * format.bytes() + format.bytes() / 128 + 256
    }

    /// Loads nvCOMP, and returns the size of a workspace for full batches, as far as the budget allows. For
    /// zstd, most of the workspace depends on the size of the GPU and not of the input (1.05 GiB on an H100),
    /// so it is no part of a chunk's footprint.
    fn prepare(&self, gpu: &Gpu, budget: Budget, format: &ChunkFormat) -> Result<u64> {
        // The workspace may take this many eighths of the budget. With the pool's rounding, that leaves
        // enough for one batch and its staging.
        const EIGHTHS: u64 = 5;
        let compressor = Compressor::load(self.compressor)?;
        let allowed = budget.0 / 8 * EIGHTHS;
        let bytes = format.bytes();
        let largest = bytes.min(self.item_bytes()) as usize;
        let least = compressor.scratch_bytes(gpu, ItemSizes { count: 1, largest, total: largest })?;
        if least > allowed {
            return Err(Error::invalid(format!(
                "nvCOMP's {} takes {} of scratch space on this GPU, too much for {} of working memory; \
                 set memory = \"{} MiB\" if the GPU has that free, or use codec = \"deflate\"",
                format.codec.name(),
                ByteSize(least),
                ByteSize(budget.0),
                (least.div_ceil(EIGHTHS) * 8).div_ceil(1 << 20)
            )));
        }
        let total = (budget.batch() / COPIES).max(bytes) as usize;
        // Items of under half an LZ4 block may take several calls.
        let count = total.div_ceil(GW_LZ4_BLOCK_BYTES as usize / 2);
        let wanted = compressor.scratch_bytes(gpu, ItemSizes { count, largest, total })?;
        Ok(wanted.clamp(least, allowed))
    }

    fn queue(&self, launch: &Launch<'_>) -> Result<Launched> {
        let Launch { gpu, tables, batch, .. } = *launch;
        let places = plain::places(tables);
        let planes = gpu.take(places.last().map_or(0, |last| last.end.next_multiple_of(16)))?;
        let chunks: Vec<(u64, u64)> =
            places.iter().map(|place| (planes.address() + place.start, place.end - place.start)).collect();
        let shuffle = || {
            plain::queue(gpu, tables, GwBatch { output_dev: planes.address(), ..batch }, &places, |_| true)
        };
        // SAFETY: the places are aligned and within `planes`, and the batch has a size for each.
        let started = unsafe { self.compress(launch, &chunks, shuffle) }?;
        Ok(Launched { started, reported: launch.report()?, places: None })
    }

    fn content(&self, head: &[u8], stream: Range<u64>, bytes: u64) -> Option<StoredContent> {
        (self.content)(head, stream, bytes)
    }

    fn decompressor(&self) -> Option<Decompressor> {
        Decompressor::load(self.decompressor)
    }

    fn block_bytes(&self) -> Option<u64> {
        self.block_bytes
    }
}

impl NvcompCodec {
    /// The size of the largest chunk. Both nvCOMP and the LZ4 plugin count in signed 32-bit integers.
    pub const MOST_BYTES: u64 = i32::MAX as u64;

    /// Lowers the size limit for automatic chunks, since the GPU holds a chunk three times over.
    pub fn automatic_limit(most: u64, _total: u64) -> u64 {
        Self::MOST_BYTES.min(most / 2)
    }

    /// Returns the most bytes that nvCOMP gets as one input.
    fn item_bytes(&self) -> u64 {
        self.block_bytes.unwrap_or(Self::MOST_BYTES)
    }

    /// Queues the encoding of shuffled `chunks`, each given as an address on the device and a length in
    /// bytes. A chunk whose size in the batch is 0 is not stored; the others get their stored sizes there,
    /// for [`check_sizes`]. The streams follow each other in `output`, which is large enough for their
    /// bounds. `shuffle` queues the work that makes the chunks. It is called after the last allocation and
    /// upload, either of which could otherwise wait for that work.
    ///
    /// # Safety
    /// The chunks must be aligned to 16 bytes, and the batch must have a size for each. The chunks and the
    /// sizes must stay valid until the stream has done this work.
    unsafe fn compress(
        &self,
        launch: &Launch<'_>,
        chunks: &[(u64, u64)],
        shuffle: impl FnOnce() -> Result<Event>,
    ) -> Result<Event> {
        let Launch { gpu, codec, batch, output, workspace_bytes, .. } = *launch;
        let compressor = Compressor::load(self.compressor)?;
        let division = Division::new(self, codec, compressor, chunks)?;
        let (items, spans) = (division.inputs.len() as u64, division.spans.len() as u64);
        let (slots, scratch) = (gpu.take(division.slot_bytes)?, gpu.take(workspace_bytes)?);

        let outputs: Vec<u64> = division.slots.iter().map(|offset| slots.address() + offset).collect();
        let given = gpu.upload(&[&division.inputs[..], &division.input_bytes, &outputs].concat())?;
        let (frames, span_table) = (gpu.upload(&division.frames)?, gpu.upload(&division.spans)?);
        let found = gpu.take(16 * items + spans * WARPS * size_of::<GwFletcher>() as u64)?;
        let space = u32::try_from(
            chunks
                .iter()
                .map(|chunk| codec.implementation().bound(chunk.1, 1) + Checksum::BYTES as u64)
                .sum::<u64>(),
        );
        let framing = GwFraming {
            items: GwItems {
                inputs_dev: given.address(),
                input_bytes_dev: given.address() + 8 * items,
                outputs_dev: given.address() + 16 * items,
                output_bytes_dev: found.address(),
                statuses_dev: found.address() + 8 * items,
            },
            offsets_dev: found.address() + 12 * items,
            shares_dev: found.address() + 16 * items,
            frames_dev: frames.address(),
            spans_dev: span_table.address(),
            sizes_dev: batch.sizes_dev,
            output_dev: output.span(0, space.map_err(Error::internal)? as usize),
            chunk_count: chunks.len() as u32,
            is_lz4: u32::from(self.block_bytes.is_some()),
        };

        // SAFETY: every array has the size that `plugin.h` gives it, and the caller vouches for the
        // chunks. Buffers that go back to the pool are only reused by later work on this stream.
        let launch = |kernel, blocks| unsafe { gpu.stream.launch(kernel, blocks, &mut [argument(&framing)]) };
        let warp_each = (chunks.len() as u64).div_ceil(WARPS);
        let started = shuffle()?;
        launch("gw_skip_fill", warp_each)?;
        let mut first = 0;
        while first < division.inputs.len() {
            let load = next_call(gpu, compressor, workspace_bytes, &division.input_bytes[first..])?;
            // SAFETY: as above, and each item has a slot of nvCOMP's bound.
            unsafe { compressor.compress(gpu, &framing.items, first, load, &scratch) }?;
            first += load.count;
        }
        launch("gw_size_frames", warp_each)?;
        launch("gw_place_frames", 1)?;
        launch("gw_pack_frames", spans)?;
        launch("gw_seal_frames", warp_each)?;
        Ok(started)
    }
}

/// Returns the item sizes of the next call to nvCOMP: all of `items`, halved until the workspace is large
/// enough.
fn next_call(
    gpu: &Gpu,
    compressor: Compressor,
    workspace_bytes: u64,
    mut items: &[u64],
) -> Result<ItemSizes> {
    loop {
        let (largest, total) = (items.iter().max().map_or(0, |&bytes| bytes), items.iter().sum::<u64>());
        let load = ItemSizes { count: items.len(), largest: largest as usize, total: total as usize };
        if items.len() == 1 || compressor.scratch_bytes(gpu, load)? <= workspace_bytes {
            return Ok(load);
        }
        items = &items[..items.len().div_ceil(2)];
    }
}

/// Fails if any size is `GW_FAILED`, which says that nvCOMP reported an error for a chunk, or made an unfit
/// frame.
pub(super) fn check_sizes(sizes: &[u32]) -> Result<()> {
    match sizes.iter().filter(|&&size| size == GW_FAILED).count() {
        0 => Ok(()),
        failed => Err(Error::new(
            ErrorKind::Device,
            format!(
                "nvCOMP failed on {failed} of {} chunks; codec = \"deflate\" does not use it",
                sizes.len()
            ),
        )),
    }
}

/// How a batch's chunks are cut into items for nvCOMP, and the items into spans for packing.
#[derive(Default)]
struct Division {
    frames: Vec<GwFrame>,
    spans: Vec<GwSpan>,
    inputs: Vec<u64>,
    input_bytes: Vec<u64>,
    /// The offset of each item's output, in a buffer of `slot_bytes`.
    slots: Vec<u64>,
    slot_bytes: u64,
}

impl Division {
    fn new(
        algorithm: &NvcompCodec,
        codec: Codec,
        compressor: Compressor,
        chunks: &[(u64, u64)],
    ) -> Result<Self> {
        let mut division = Self::default();
        for (chunk, &(address, bytes)) in (0..).zip(chunks) {
            let (first_item, first_span) = (division.inputs.len() as u32, division.spans.len() as u32);
            for (item, start) in (first_item..).zip((0..bytes).step_by(algorithm.item_bytes() as usize)) {
                let input_bytes = algorithm.item_bytes().min(bytes - start);
                let bound = compressor.output_bound(input_bytes)?;
                let most_stored = if algorithm.block_bytes.is_some() { input_bytes } else { bound };
                if most_stored > codec.implementation().bound(input_bytes, 1) {
                    return Err(Error::internal(format!("nvCOMP may make {bound} bytes of {input_bytes}")));
                }
                let starts = (0..most_stored as u32).step_by(GW_SPAN_BYTES as usize);
                division.spans.extend(starts.map(|start| GwSpan { chunk, item, start }));
                division.inputs.push(address + start);
                division.input_bytes.push(input_bytes);
                division.slots.push(division.slot_bytes);
                division.slot_bytes += bound.next_multiple_of(16);
            }
            division.frames.push(GwFrame {
                bytes: bytes as u32,
                first_item,
                item_count: division.inputs.len() as u32 - first_item,
                first_span,
                span_count: division.spans.len() as u32 - first_span,
                offset: 0,
            });
        }
        Ok(division)
    }
}
