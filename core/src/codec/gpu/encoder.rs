//! The GPU's encoder. It queues a batch's kernels, and fetches the sizes and the summaries when they have
//! run.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::later_filters::LaterFilters;
use super::staging::Staging;
use super::tables::Tables;
use super::transfer::{DevicePayload, Downloader};
use super::{Launch, Launched, SUMMARY_BYTES, WARPS, nvcomp, range};
use crate::buffer::View;
use crate::codec::encoder::Encoded;
use crate::codec::{Budget, ChunkFormat, Encoder, Encoding, Part, Payload, Summary, ValueRange};
use crate::cuda::abi::{GwBatch, GwSummary};
use crate::cuda::{DeviceBuffer, Event, Gpu, Memory, argument};
use crate::error::{Error, Result};
use crate::system::pool::Lease;

pub(crate) struct GpuEncoder {
    gpu: Arc<Gpu>,
    transfer: Arc<Mutex<Downloader>>,
    budget: Budget,
    /// The working memory that a prepared codec takes in the place of batches that would be queued. The size
    /// is kept, so that every batch finds the same buffer.
    workspace_bytes: u64,
}

/// A batch whose kernels are queued. Dropping it waits for them, since they read the caller's array.
struct QueuedBatch {
    gpu: Arc<Gpu>,
    /// See [`Launched::places`].
    places: Option<Vec<Range<u64>>>,
    chunks: usize,
    /// Each chunk's summary, if any chunk is numeric, and then each chunk's stored size.
    results: Lease<DeviceBuffer>,
    summary_bytes: usize,
    started: Event,
    ended: Event,
}

impl Drop for QueuedBatch {
    fn drop(&mut self) {
        let _ = self.ended.wait_since(&self.started);
    }
}

impl GpuEncoder {
    pub fn new(gpu: Arc<Gpu>, budget: Budget) -> Result<Self> {
        gpu.set_budget(budget.0);
        let transfer = Arc::new(Mutex::new(Downloader::new(&gpu.context, budget.transfer())?));
        Ok(Self { gpu, transfer, budget, workspace_bytes: 0 })
    }

    fn queue(&self, parts: &[Part<'_>]) -> Result<(QueuedBatch, Lease<DeviceBuffer>)> {
        let gpu = &self.gpu;
        let space = |part: &Part<'_>| part.format.bound().next_multiple_of(16) * part.chunk_count() as u64;
        let output = gpu.take(parts.iter().map(space).sum())?;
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

        let codec = parts[0].format.codec;
        let launch = Launch {
            gpu,
            codec,
            tables: &tables,
            batch,
            output: &output,
            workspace_bytes: self.workspace_bytes,
        };
        let Launched { started, places } = codec.implementation().gpu().queue(&launch)?;
        if shares.is_some() {
            // SAFETY: the earlier kernels have written the shares, and `results` has a summary for each
            // chunk.
            unsafe { gpu.stream.launch("gw_summarise", chunks.div_ceil(WARPS), &mut [argument(&batch)]) }?;
        }
        let ended = gpu.stream.mark()?;
        let (chunks, summary_bytes) = (chunks as usize, summary_bytes as usize);
        Ok((QueuedBatch { gpu: gpu.clone(), places, chunks, results, summary_bytes, started, ended }, output))
    }
}

impl Encoder for GpuEncoder {
    fn prepare(&mut self, format: &ChunkFormat) -> Result<()> {
        let wanted = format.codec.implementation().gpu().prepare(&self.gpu, self.budget, format)?;
        self.workspace_bytes = self.workspace_bytes.max(wanted);
        Ok(())
    }

    fn start(&mut self, parts: &[Part<'_>]) -> Result<Encoding> {
        if parts.iter().any(|part| part.format.batch_key() != parts[0].format.batch_key()) {
            return Err(Error::internal("the chunks of one batch have different filters"));
        }
        // After a failure too, no kernel may be left reading the caller's array.
        let (queued, output) = self.queue(parts).inspect_err(|_| drop(self.gpu.stream.synchronize()))?;
        let transfer = self.transfer.clone();
        let later_filters = LaterFilters::of(parts, self.budget.transfer());
        Ok(Box::new(move || {
            let queued = queued;
            let mut results = vec![0u8; queued.summary_bytes + queued.chunks * size_of::<u32>()];
            queued.gpu.stream.download(&queued.results, 0, &mut results)?;
            let kernel_time = queued.ended.wait_since(&queued.started)?;
            let (summaries, sizes) = results.split_at(queued.summary_bytes);
            let mut sizes: Vec<u32> =
                sizes.chunks(size_of::<u32>()).map(bytemuck::pod_read_unaligned).collect();
            nvcomp::check_sizes(&sizes)?;
            let summary = |bytes| Summary::from(bytemuck::pod_read_unaligned::<GwSummary>(bytes));
            let summaries = summaries.chunks(SUMMARY_BYTES as usize).map(summary).collect();
            let mut payload: Box<dyn Payload> =
                Box::new(DevicePayload::new(output, &sizes, queued.places.as_deref(), transfer));
            if let Some(filters) = later_filters {
                payload = filters.around(payload, &mut sizes);
            }
            Ok(Encoded { sizes, summaries, payload, kernel_time })
        }))
    }

    fn has_capacity(&self, footprint: u64) -> bool {
        self.gpu.held() + self.workspace_bytes + footprint <= self.budget.0 / Budget::BATCHES * Budget::QUEUED
    }

    fn range(&mut self, format: &ChunkFormat, views: &[View<'_>]) -> Result<ValueRange> {
        let (on_device, on_host): (Vec<_>, Vec<_>) =
            views.iter().partition(|view| view.memory() == Memory::Device);
        Ok(format.range_on_host(&on_host).and(range::on_device(&self.gpu, format, &on_device)?))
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
