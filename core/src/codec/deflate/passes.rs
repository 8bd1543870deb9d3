//! The two passes of the GPU's deflate encoder, and their scratch space.

use std::ops::Range;

use super::matching::{self, Distances};
use crate::codec::ChunkFormat;
use crate::codec::gpu::{KernelClass, Tables, WARPS, blocks, segments};
use crate::cuda::abi::{GwBatch, GwCode, GwSegment, GwSums};
use crate::cuda::{DeviceBuffer, Event, Gpu, argument};
use crate::error::Result;
use crate::system::pool::Lease;

/// Returns the scratch space that the passes take for one chunk.
pub(super) fn scratch_bytes(format: &ChunkFormat, has_matches: bool) -> u64 {
    let matched = if has_matches { matching::scratch_bytes(&format.for_kernels()) } else { 0 };
    let segments = segments(format.elements(), format.element_bytes);
    matched + Counts { chunks: 1, blocks: blocks(format), segments }.scratch_bytes()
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
    /// The table of the settings for matches, if any chunk is searched for them.
    matchings: Option<Lease<DeviceBuffer>>,
    _scratch: Lease<DeviceBuffer>,
}

impl<'b> Passes<'b> {
    /// `batch` has the tables, the sizes, and an output with `stream_bound` bytes for each chunk.
    pub fn new(gpu: &'b Gpu, tables: &'b Tables, batch: GwBatch) -> Result<Self> {
        let distances: Vec<_> = tables.descriptions.iter().map(matching::distances).collect();
        Self::with_distances(gpu, tables, batch, &distances)
    }

    /// Does what `new` does, given the distances at which each format's matches are tried.
    pub(super) fn with_distances(
        gpu: &'b Gpu,
        tables: &'b Tables,
        mut batch: GwBatch,
        distances: &[Option<Distances>],
    ) -> Result<Self> {
        let counts = Counts {
            chunks: batch.chunk_count.into(),
            blocks: tables.blocks().into(),
            segments: tables.segments.into(),
        };
        let scratch = gpu.take(matching::lay_out(tables, distances, 0).1 + counts.scratch_bytes())?;
        let (matchings, end) = matching::lay_out(tables, distances, scratch.address());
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

    fn launch_if_matching(&self, kernel: &str) -> Result<()> {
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
        self.measure_segments()?;
        self.launch_on_chunks("gw_size")
    }

    pub(super) fn measure_segments(&self) -> Result<()> {
        for (class, blocks) in self.classes() {
            let kind = class.rounding_suffix().unwrap_or(if class.is_numeric { "_summed" } else { "" });
            self.launch(&format!("gw_measure{kind}_{}", class.planes), blocks.clone())?;
        }
        self.launch_if_matching(if self.tables.is_guarded() { "gw_match_guarded" } else { "gw_match" })
    }

    /// Queues a kernel that takes each chunk with one warp.
    pub(super) fn launch_on_chunks(&self, kernel: &str) -> Result<()> {
        self.launch(kernel, 0..self.batch.chunk_count.div_ceil(WARPS as u32))
    }

    /// Queues the kernels that size, report and place the measured chunks, and then the second pass. Returns the
    /// event of the report's end. The batch must have space for the reports.
    pub(super) fn report_and_pack(&self) -> Result<Event> {
        /// One thread block takes this many chunks in less time than another launch would need.
        const FEW_CHUNKS: u32 = 2 * WARPS as u32;
        if self.batch.chunk_count <= FEW_CHUNKS {
            self.launch("gw_conclude", 0..1)?;
            // An event between the kernels would delay so short a pass by more than the host could gain.
            self.pack()?;
            return self.gpu.stream.mark();
        }
        self.launch_on_chunks("gw_conclude")?;
        let reported = self.gpu.stream.mark()?;
        self.place_and_pack().map(|()| reported)
    }

    /// Queues the kernel that gives the chunks their offsets, and then the second pass.
    pub(super) fn place_and_pack(&self) -> Result<()> {
        self.launch("gw_place", 0..1)?;
        self.pack()
    }

    /// Queues the second pass, which writes each chunk that has a size to its offset.
    pub fn pack(&self) -> Result<()> {
        // The classes are packed in reverse order, since the last is what the first pass has left in the cache.
        for (class, blocks) in self.classes().rev() {
            let kind = class.rounding_suffix().unwrap_or_default();
            self.launch(&format!("gw_pack{kind}_{}", class.planes), blocks.clone())?;
        }
        self.launch_if_matching("gw_copy_matched")
    }
}
