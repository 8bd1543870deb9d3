//! The GPU back end: the host's side of the kernels in `kernels/`.
//!
//! To encode a batch, `staging` makes its chunks readable on the device, and `tables` describes them to the
//! kernels. Then `deflate`, `nvcomp` or `plain` queues the kernels, and `transfer` brings the result to the
//! host. `decoder` is for reading.

mod decoder;
mod deflate;
mod geometry;
mod matching;
mod nvcomp;
mod plain;
mod staging;
mod tables;
mod transfer;

use std::ops::Range;
use std::sync::{Arc, Mutex};

pub(crate) use self::decoder::GpuDecoder;
pub(super) use self::deflate::stream_bound;
use self::nvcomp::Workspace;
use self::staging::Staging;
use self::tables::Tables;
use self::transfer::{DevicePayload, Transfer};
use super::{Budget, ChunkFormat, Codec, Encoded, Encoder, Encoding, Part, Plugin, Summary};
use crate::cuda::abi::{GW_BLOCK_THREADS, GW_MAX_PLANES, GW_SEGMENT_BYTES, GwBatch, GwSummary};
use crate::cuda::{DeviceBuffer, Event, Gpu, argument};
use crate::error::Result;
use crate::layout::{Memory, View};
use crate::system::pool::Lease;

const WARPS: u64 = GW_BLOCK_THREADS as u64 / 32;
const SUMMARY_BYTES: u64 = size_of::<GwSummary>() as u64;

fn segments(format: &ChunkFormat) -> u64 {
    format.elements().div_ceil(GW_SEGMENT_BYTES.into()) * format.element_bytes as u64
}

/// Returns the number of thread blocks that encode one chunk.
fn blocks(format: &ChunkFormat) -> u64 {
    segments(format) / (format.element_bytes as u64).min(GW_MAX_PLANES.into())
}

/// Returns the device memory that one chunk of a batch takes besides its output.
pub(super) fn scratch_bytes(format: &ChunkFormat) -> u64 {
    let of_codec = match format.codec {
        Codec::Deflate => deflate::scratch_bytes(format),
        Codec::None => 0,
        Codec::Zstd | Codec::Lz4 => nvcomp::scratch_bytes(format.bytes()),
    };
    of_codec + blocks(format) * WARPS * SUMMARY_BYTES
}

pub(crate) struct GpuEncoder {
    gpu: Arc<Gpu>,
    transfer: Arc<Mutex<Transfer>>,
    budget: Budget,
    workspace: Workspace,
}

/// A batch whose kernels are queued. Dropping it waits for them, since they read the caller's array.
struct Queued {
    gpu: Arc<Gpu>,
    /// Where each chunk is in the output, if they do not simply follow each other.
    places: Option<Vec<Range<u64>>>,
    chunks: usize,
    /// Each chunk's summary, if any chunk is numeric, and then each chunk's stored size.
    results: Lease<DeviceBuffer>,
    summary_bytes: usize,
    started: Event,
    ended: Event,
}

impl Drop for Queued {
    fn drop(&mut self) {
        let _ = self.ended.wait_since(&self.started);
    }
}

impl GpuEncoder {
    pub fn new(gpu: Arc<Gpu>, budget: Budget) -> Result<Self> {
        gpu.set_budget(budget.0);
        let transfer = Arc::new(Mutex::new(Transfer::new(&gpu.context, budget.transfer())?));
        Ok(Self { gpu, transfer, budget, workspace: Workspace::default() })
    }

    fn queue(&self, parts: &[Part<'_>]) -> Result<(Queued, Lease<DeviceBuffer>)> {
        let gpu = &self.gpu;
        let room = |part: &Part<'_>| part.format.bound().next_multiple_of(16) * part.chunk_count() as u64;
        let output = gpu.take(parts.iter().map(room).sum())?;
        let mut staging = Staging::new(gpu);
        let mut tables = Tables::of(&staging.make_readable(parts)?);
        let mut batch = GwBatch { output_dev: output.address(), ..GwBatch::default() };
        let _tables = tables.upload(gpu, &mut batch)?;

        let chunks = tables.chunks.len() as u64;
        let summary_bytes = if tables.is_numeric() { chunks * SUMMARY_BYTES } else { 0 };
        let results = gpu.take(summary_bytes + chunks * size_of::<u32>() as u64)?;
        (batch.summaries_dev, batch.sizes_dev) = (results.address(), results.address() + summary_bytes);
        let shares =
            tables.is_numeric().then(|| gpu.take(u64::from(tables.blocks()) * WARPS * SUMMARY_BYTES));
        let shares = shares.transpose()?;
        batch.shares_dev = shares.as_ref().map_or(0, |shares| shares.address());

        let (started, places) = match parts[0].format.codec {
            Codec::Deflate => (deflate::queue(gpu, &tables, batch)?, None),
            Codec::Zstd => (self.workspace.queue(gpu, Plugin::Zstd, &tables, batch, &output)?, None),
            Codec::Lz4 => (self.workspace.queue(gpu, Plugin::Lz4, &tables, batch, &output)?, None),
            Codec::None => {
                let places = plain::places(&tables);
                (plain::queue(gpu, &tables, batch, &places, false)?, Some(places))
            }
        };
        if shares.is_some() {
            // SAFETY: the earlier kernels have written the shares, and `results` has a summary for each
            // chunk.
            unsafe { gpu.stream.launch("gw_summarise", chunks.div_ceil(WARPS), &mut [argument(&batch)]) }?;
        }
        let (chunks, summary_bytes, ended) = (chunks as usize, summary_bytes as usize, gpu.stream.mark()?);
        Ok((Queued { gpu: gpu.clone(), places, chunks, results, summary_bytes, started, ended }, output))
    }
}

impl Encoder for GpuEncoder {
    fn prepare(&mut self, format: &ChunkFormat) -> Result<()> {
        let prepare = |plugin| self.workspace.prepare(&self.gpu, self.budget, plugin, format.bytes());
        format.codec.plugin().map_or(Ok(()), prepare)
    }

    fn start(&mut self, parts: &[Part<'_>]) -> Result<Encoding> {
        // After a failure too, no kernel may be left reading the caller's array.
        let (queued, output) = self.queue(parts).inspect_err(|_| drop(self.gpu.stream.synchronize()))?;
        let transfer = self.transfer.clone();
        Ok(Box::new(move || {
            let queued = queued;
            let mut results = vec![0u8; queued.summary_bytes + queued.chunks * size_of::<u32>()];
            queued.gpu.stream.download(&queued.results, 0, &mut results)?;
            let kernel_time = queued.ended.wait_since(&queued.started)?;
            let (summaries, sizes) = results.split_at(queued.summary_bytes);
            let sizes: Vec<u32> = sizes.chunks(size_of::<u32>()).map(bytemuck::pod_read_unaligned).collect();
            nvcomp::check_sizes(&sizes)?;
            let summary = |bytes| Summary::from(bytemuck::pod_read_unaligned::<GwSummary>(bytes));
            let summaries = summaries.chunks(SUMMARY_BYTES as usize).map(summary).collect();
            let payload = Box::new(DevicePayload::new(output, &sizes, queued.places.as_deref(), transfer));
            Ok(Encoded { sizes, summaries, payload, kernel_time })
        }))
    }

    fn has_room(&self, footprint: u64) -> bool {
        self.gpu.held() + self.workspace.bytes() + footprint
            <= self.budget.0 / Budget::BATCHES * Budget::QUEUED
    }

    fn download(&mut self, views: &[View<'_>], bytes: &mut Vec<u8>) -> Result<()> {
        for views in views.chunk_by(|a, b| a.memory() == b.memory()) {
            match views[0].memory() {
                Memory::Host => views.iter().for_each(|view| view.append_to(bytes)),
                Memory::Device => Staging::new(&self.gpu).download(views, bytes)?,
            }
        }
        Ok(())
    }
}
