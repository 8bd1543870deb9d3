//! Launches the GPU's deflate encoder on a batch of chunks, and recognises the streams that the GPU decodes.

use std::ops::Range;

use super::{is_zlib_header, matching};
use crate::codec::ChunkFormat;
use crate::codec::gpu::{
    GpuCodec, KernelClass, Launch, Launched, StoredContent, Tables, WARPS, blocks, segments,
};
use crate::cuda::abi::{
    GW_AS_ZLIB, GW_BY_SEGMENTS, GW_SEGMENT_OVERHEAD, GW_STREAM_ALIGNMENT, GW_UNIT_BYTES, GwBatch, GwCode,
    GwSegment, GwSums,
};
use crate::cuda::{DeviceBuffer, Gpu, argument};
use crate::error::Result;
use crate::system::pool::Lease;

pub(in crate::codec) struct DeflateKernels;

impl GpuCodec for DeflateKernels {
    fn scratch_bytes(&self, format: &ChunkFormat) -> u64 {
        let matched =
            matching::distances(format).map_or(0, |_| matching::scratch_bytes(&format.for_kernels()));
        let segments = segments(format.elements(), format.element_bytes);
        matched + Counts { chunks: 1, blocks: blocks(format), segments }.scratch_bytes()
    }

    fn queue(&self, launch: &Launch<'_>) -> Result<Launched> {
        let passes = Passes::new(launch.gpu, launch.tables, launch.batch)?;
        let started = launch.gpu.stream.mark()?;
        passes.measure()?;
        passes.launch("gw_place", 0..1)?;
        passes.pack()?;
        Ok(Launched { started, places: None })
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

pub(in crate::codec) fn stream_bound(elements: u64, element_bytes: usize) -> u64 {
    let overhead = segments(elements, element_bytes) * u64::from(GW_SEGMENT_OVERHEAD);
    elements * element_bytes as u64 + overhead + 2 * u64::from(GW_UNIT_BYTES)
}

/// The numbers that decide how much scratch space a batch needs.
#[derive(Clone, Copy)]
pub(in crate::codec) struct Counts {
    pub chunks: u64,
    pub blocks: u64,
    pub segments: u64,
}

impl Counts {
    /// Returns the size of each array of the scratch space. The arrays are in order of falling alignment,
    /// which keeps them all aligned.
    fn arrays(self) -> [u64; 5] {
        [
            self.segments * size_of::<GwCode>() as u64,
            self.chunks * size_of::<u64>() as u64,
            self.blocks * WARPS * size_of::<GwSums>() as u64,
            self.segments * size_of::<GwSegment>() as u64,
            self.chunks * size_of::<u32>() as u64,
        ]
    }

    pub fn scratch_bytes(self) -> u64 {
        self.arrays().iter().sum()
    }

    /// Points `batch` at scratch space from `address` on, which is a multiple of 16.
    pub fn lay_out(self, mut address: u64, batch: &mut GwBatch) {
        [batch.codes_dev, batch.offsets_dev, batch.sums_dev, batch.segments_dev, batch.adlers_dev] =
            self.arrays().map(|bytes| {
                address += bytes;
                address - bytes
            });
    }
}

/// The two passes over a batch's chunks, with their scratch space. They leave out the chunks that are rounded
/// to a lattice, which only the predictor encodes.
pub(in crate::codec) struct Passes<'b> {
    gpu: &'b Gpu,
    tables: &'b Tables,
    pub batch: GwBatch,
    /// The table of high effort's settings, if any chunk has that effort.
    matchings: Option<Lease<DeviceBuffer>>,
    _scratch: Lease<DeviceBuffer>,
}

impl<'b> Passes<'b> {
    /// `batch` has the tables, the sizes, and an output with `stream_bound` bytes for each chunk.
    pub fn new(gpu: &'b Gpu, tables: &'b Tables, mut batch: GwBatch) -> Result<Self> {
        let counts = Counts {
            chunks: batch.chunk_count.into(),
            blocks: tables.blocks().into(),
            segments: tables.segments.into(),
        };
        let scratch = gpu.take(matching::lay_out(tables, 0).1 + counts.scratch_bytes())?;
        let (matchings, end) = matching::lay_out(tables, scratch.address());
        let matchings = matchings
            .iter()
            .any(|entry| entry.scratch_dev != 0)
            .then(|| gpu.upload(&matchings))
            .transpose()?;
        counts.lay_out(end, &mut batch);
        Ok(Self { gpu, tables, batch, matchings, _scratch: scratch })
    }

    fn launch(&self, kernel: &str, blocks: Range<u32>) -> Result<()> {
        let batch = GwBatch { first_block: blocks.start, ..self.batch };
        // SAFETY: every array of the batch has the size that `abi.h` gives it, and the tables describe
        // live views. Buffers that go back to the pool are only reused by later work on this stream.
        unsafe { self.gpu.stream.launch(kernel, blocks.len() as u64, &mut [argument(&batch)]) }
    }

    fn launch_if_high(&self, kernel: &str) -> Result<()> {
        let Some(matchings) = &self.matchings else { return Ok(()) };
        let (blocks, address) = (self.tables.blocks().into(), matchings.address());
        // SAFETY: as in `launch`, and each entry has the scratch space that `abi.h` gives it.
        unsafe { self.gpu.stream.launch(kernel, blocks, &mut [argument(&self.batch), argument(&address)]) }
    }

    fn classes(&self) -> impl DoubleEndedIterator<Item = &(KernelClass, Range<u32>)> {
        self.tables.launches.iter().filter(|(class, _)| !class.is_on_lattice)
    }

    /// Queues the first pass, which gives each chunk its size.
    pub fn measure(&self) -> Result<()> {
        for (class, blocks) in self.classes() {
            let kind = class.rounding_suffix().unwrap_or(if class.is_numeric { "_summed" } else { "" });
            self.launch(&format!("gw_measure{kind}_{}", class.planes), blocks.clone())?;
        }
        self.launch_if_high(if self.tables.is_guarded() { "gw_match_guarded" } else { "gw_match" })?;
        self.launch("gw_size", 0..self.batch.chunk_count.div_ceil(WARPS as u32))
    }

    /// Queues the second pass, which writes each chunk that has a size to its offset.
    pub fn pack(&self) -> Result<()> {
        // The classes are packed in reverse order, since the last is what the first pass has left in the cache.
        for (class, blocks) in self.classes().rev() {
            let kind = class.rounding_suffix().unwrap_or_default();
            self.launch(&format!("gw_pack{kind}_{}", class.planes), blocks.clone())?;
        }
        self.launch_if_high("gw_copy_matched")
    }
}
