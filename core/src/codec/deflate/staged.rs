//! The GPU's encoder for pipelines in which deflate does not simply follow the shuffle. The chunks are first
//! staged: they are gathered, rounded and filtered into scratch space, which the two passes then read.

use super::matching::{self, Distances};
use super::passes::{self, Passes};
use crate::buffer::View;
use crate::codec::filter_order::{Step, Steps};
use crate::codec::gpu::{KernelClass, Launch, Launched, Readable, Tables, WARPS, plain};
use crate::codec::{Budget, Checksum, ChunkFormat, Codec};
use crate::cuda::abi::{GwBatch, GwChecked, GwFletcher};
use crate::cuda::{Gpu, Memory, argument};
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::{Dims, Order};

/// The number of bytes that one thread block adds to a checksum, on average.
const SUMMED_BYTES: u64 = 32 << 10;

/// The way in which one format's chunks are staged.
pub(super) struct Staged {
    /// The staged chunk with its checksum, as the passes take it.
    format: ChunkFormat,
    distances: Option<Distances>,
    /// Whether the chunk is staged as byte planes. The passes shuffle it otherwise, if its format has elements
    /// of several bytes.
    in_planes: bool,
    /// The value of [`GwChecked::planes`], if the chunk gets a checksum.
    checked_planes: Option<u32>,
}

impl Staged {
    /// Returns `None` for a format whose chunks the passes can read where they are.
    pub fn of(format: &ChunkFormat) -> Option<Self> {
        let order = format.order.filter(|_| format.codec == Codec::Deflate)?;
        let steps = Some(order.before).filter(|&steps| steps != Steps::SHUFFLE)?;
        let is_shuffled = steps.has(Step::Shuffle);
        let is_checked_first = steps.iter().next() == Some(Step::Fletcher32);
        // The shuffle takes a checksum before it as more elements, or leaves it at the end if it is too short.
        let dtype = match format.element_bytes {
            2 if is_shuffled && is_checked_first => DType::UInt16,
            4 if is_shuffled && is_checked_first => DType::UInt32,
            _ => DType::UInt8,
        };
        let in_planes = is_shuffled && dtype == DType::UInt8;
        let elements = (format.bytes() + steps.growth() as u64) / dtype.size() as u64;
        let planes = if in_planes && is_checked_first { format.element_bytes as u32 } else { 1 };
        Some(Self {
            format: ChunkFormat::lossless(Dims::from_iter([elements]), dtype),
            // Without the shuffle, even a constant array has no runs, so it needs matches at any effort.
            distances: match is_shuffled {
                true => matching::distances(format),
                false => matching::to_neighbours(format, format.element_bytes as u64),
            },
            in_planes,
            checked_planes: steps.has(Step::Fletcher32).then_some(planes),
        })
    }

    /// Returns one chunk's share of the scratch space, in which the queued batches take turns.
    pub fn scratch_bytes(&self) -> u64 {
        let of_passes = passes::scratch_bytes(&self.format, self.distances.is_some());
        (self.format.bytes().next_multiple_of(16) + of_passes).div_ceil(Budget::QUEUED + 1)
    }
}

/// Queues the encoding of a batch. `formats` has an entry for each format in the batch's tables.
pub(super) fn queue(launch: &Launch<'_>, formats: &[Staged]) -> Result<Launched> {
    let Launch { gpu, tables, batch, .. } = *launch;
    let of_chunks = || tables.chunks.iter().map(|chunk| &formats[chunk.format as usize]);
    let places = plain::places_of(of_chunks().map(|staged| staged.format.bytes()));
    let scratch = gpu.take(places.last().map_or(0, |last| last.end))?;

    let mut sources = Vec::with_capacity(places.len());
    let mut checked = Vec::new();
    for (Staged { format, checked_planes, .. }, place) in of_chunks().zip(&places) {
        let address = scratch.span(place.start, format.bytes() as usize);
        let strides = Order::C.strides(&format.shape, format.element_bytes);
        // SAFETY: the chunk is staged at this place before any kernel reads it.
        let view = unsafe { View::new(address, format.shape, strides, format.element_bytes, Memory::Device) };
        sources.push(Readable { format, view, is_assembled: true });
        if let Some(planes) = *checked_planes {
            let bytes = (format.bytes() - Checksum::BYTES as u64) as u32;
            checked.push(GwChecked { bytes_dev: address, bytes, planes });
        }
    }
    let mut staged_tables = Tables::of(&sources);
    let mut staged_batch =
        GwBatch { sizes_dev: batch.sizes_dev, output_dev: batch.output_dev, ..GwBatch::default() };
    let _uploaded = staged_tables.upload(gpu, &mut staged_batch)?;
    let distances: Vec<_> = formats.iter().map(|staged| staged.distances).collect();
    let passes = Passes::with_distances(gpu, &staged_tables, staged_batch, &distances)?;

    let to_scratch = GwBatch { output_dev: scratch.address(), ..batch };
    // Formats of one class have the same filters, and elements that are staged alike.
    let in_planes = |class: KernelClass| {
        tables.classes.iter().zip(formats).any(|(&its_class, staged)| its_class == class && staged.in_planes)
    };
    let started = plain::queue(gpu, tables, to_scratch, &places, in_planes)?;
    // SAFETY: each entry is a place in the scratch space, which ends with space for the checksum.
    unsafe { append_checksums(gpu, &checked) }?;
    passes.measure_segments()?;
    passes.launch_on_chunks("gw_mark_fill")?;
    passes.launch_on_chunks("gw_size")?;
    // The statistics are those of the launch's own batch, and not of the staged one.
    let reported = launch.report()?;
    passes.place_and_pack()?;
    Ok(Launched { started, reported, places: None })
}

/// # Safety
/// The chunks must be as `abi.h` describes them, and stay valid until the stream has done this work.
unsafe fn append_checksums(gpu: &Gpu, chunks: &[GwChecked]) -> Result<()> {
    if chunks.is_empty() {
        return Ok(());
    }
    let count = chunks.len() as u64;
    let blocks_each =
        chunks.iter().map(|chunk| u64::from(chunk.bytes)).sum::<u64>().div_ceil(count * SUMMED_BYTES);
    let table = gpu.upload(chunks)?;
    let shares = gpu.take(count * blocks_each * WARPS * size_of::<GwFletcher>() as u64)?;
    let [table_dev, shares_dev] = [table.address(), shares.address()];
    let [each, chunk_count] = [blocks_each as u32, count as u32];
    let mut arguments =
        [argument(&table_dev), argument(&each), argument(&shares_dev), argument(&chunk_count)];
    // SAFETY: the caller vouches for the chunks, and each warp has a share. Buffers that go back to the pool are
    // only reused by later work on this stream.
    unsafe {
        gpu.stream.launch("gw_sum_staged", count * blocks_each, &mut arguments[..3])?;
        gpu.stream.launch("gw_seal_staged", count.div_ceil(WARPS), &mut arguments)
    }
}
