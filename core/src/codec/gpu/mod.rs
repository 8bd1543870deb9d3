//! The GPU back end: the host's side of the kernels in `kernels/`.
//!
//! To encode a batch, `staging` makes its chunks readable on the device, and `tables` describes them to the
//! kernels. Then the codec queues its kernels, through the trait in this file: its own, or those of `nvcomp`
//! or `plain`. `encoder` runs these steps, and `transfer` brings the result to the host, where
//! `later_filters` applies any filters that follow the codec. `spill` has the host memory in which results wait for storage. `range` measures
//! the values before a write, and `decoder` is for reading.

#[allow(unsafe_code)]
mod decoder;
mod encoder;
mod geometry;
mod later_filters;
#[allow(unsafe_code)]
mod nvcomp;
#[allow(unsafe_code)]
pub(super) mod plain;
#[allow(unsafe_code)]
mod range;
#[allow(unsafe_code)]
mod spill;
#[allow(unsafe_code)]
mod staging;
mod tables;
#[allow(unsafe_code)]
mod transfer;

use std::ops::Range;

pub(super) use self::decoder::GpuDecoder;
pub(crate) use self::encoder::GpuEncoder;
pub(super) use self::nvcomp::NvcompCodec;
pub(super) use self::tables::{KernelClass, Readable, Tables};
use super::{Budget, ChunkFormat, Codec};
use crate::cuda::abi::{
    GW_BLOCK_THREADS, GW_MAX_PLANES, GW_SEGMENT_BYTES, GwBatch, GwPredictedHeader, GwRoute, GwSummary,
};
use crate::cuda::{Decompressor, DeviceBuffer, Event, Gpu, argument};
use crate::error::Result;

pub(super) const WARPS: u64 = GW_BLOCK_THREADS as u64 / 32;
const SUMMARY_BYTES: u64 = size_of::<GwSummary>() as u64;

/// The GPU's side of a byte codec.
pub(super) trait GpuCodec {
    /// Returns the device memory that one chunk of a batch takes besides its output.
    fn scratch_bytes(&self, format: &ChunkFormat) -> u64;

    /// Gets ready for such chunks, or says why this GPU cannot encode them. Returns the working memory that
    /// each batch takes, whatever its size.
    fn prepare(&self, _gpu: &Gpu, _budget: Budget, _format: &ChunkFormat) -> Result<u64> {
        Ok(0)
    }

    /// Queues the kernels that gather, round and encode a batch, and the report as soon as the sizes are known.
    fn queue(&self, launch: &Launch<'_>) -> Result<Launched>;

    /// Returns what the GPU has to decode in the range `stream` of a stored chunk, to get `bytes` bytes.
    /// `head` is the start of that range. `None` leaves the chunk to the CPU.
    fn content(&self, _head: &[u8], _stream: Range<u64>, _bytes: u64) -> Option<StoredContent> {
        None
    }

    /// Returns nvCOMP's decompressor for the codec's frames or blocks, if nvCOMP is installed.
    fn decompressor(&self) -> Option<Decompressor> {
        None
    }

    /// Returns the decoded size of our blocks, if the codec's content is [`StoredContent::Blocks`].
    fn block_bytes(&self) -> Option<u64> {
        None
    }
}

/// A batch that is ready for its codec's kernels.
pub(super) struct Launch<'l> {
    pub gpu: &'l Gpu,
    pub codec: Codec,
    pub tables: &'l Tables,
    /// The device addresses of the tables, of `output`, and of the sizes, which the kernels have to set.
    pub batch: GwBatch,
    /// The buffer for the encoded chunks, which has [`ChunkFormat::bound`] bytes for each.
    pub output: &'l DeviceBuffer,
    /// The most that [`GpuCodec::prepare`] has returned.
    pub workspace_bytes: u64,
}

impl Launch<'_> {
    /// Queues the kernel that tells the host the chunks' sizes and statistics, and returns the event of its end.
    #[allow(unsafe_code)]
    pub fn report(&self) -> Result<Event> {
        let blocks = u64::from(self.batch.chunk_count).div_ceil(WARPS);
        // SAFETY: the batch has a size and a report for each chunk, and shares for those that are numeric.
        unsafe { self.gpu.stream.launch("gw_report", blocks, &mut [argument(&self.batch)]) }?;
        self.gpu.stream.mark()
    }
}

pub(super) struct Launched {
    /// The event of the first kernel's start, which has a time.
    pub started: Event,
    /// The event that [`Launch::report`] has returned.
    pub reported: Event,
    /// The range of the output that each chunk has, if the chunks do not simply follow each other.
    pub places: Option<Vec<Range<u64>>>,
}

/// The streams that a stored chunk holds. The ranges are offsets in the stored chunk.
#[derive(Debug)]
pub(super) enum StoredContent {
    Plain,
    /// A stream for our own kernels.
    Deflate {
        stream: Range<u64>,
        route: GwRoute,
    },
    /// A predicted chunk, whose streams start at `start`. `route` suits the first of them.
    Predicted {
        header: GwPredictedHeader,
        start: u64,
        route: GwRoute,
    },
    /// One frame for nvCOMP.
    Frame(Range<u64>),
    /// Blocks for nvCOMP, each with its decoded size. A block whose stored size equals that is not
    /// compressed.
    Blocks(Vec<(Range<u64>, u64)>),
}

/// Returns the number of segments in a chunk. A segment is a stretch of one byte plane.
pub(super) fn segments(elements: u64, element_bytes: usize) -> u64 {
    elements.div_ceil(GW_SEGMENT_BYTES.into()) * element_bytes as u64
}

/// Returns the number of thread blocks that encode one chunk.
pub(super) fn blocks(format: &ChunkFormat) -> u64 {
    segments(format.elements(), format.element_bytes)
        / (format.element_bytes as u64).min(GW_MAX_PLANES.into())
}

impl ChunkFormat {
    /// Returns the device memory that one chunk of a batch takes besides its output.
    pub(super) fn gpu_scratch_bytes(&self) -> u64 {
        self.codec.implementation().gpu().scratch_bytes(self) + blocks(self) * WARPS * SUMMARY_BYTES
    }
}
